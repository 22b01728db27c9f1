from itertools import product

import numpy as np
import pytest
from helpers import make_spec

import dncm
from dncm.machines.ntm.reference import extract_answer, run_teacher
from dncm.registry import TASKS, find_task

CHOMSKY_TASKS = [name for name in TASKS if name.startswith("chomsky/")]


def generate_mutated_words(task, rng):
    for size in range(task.sizes[0], 14):
        for _ in range(30):
            word = list(task.read(task.draw(rng, size).problem))
            index = rng.integers(len(word))
            word[index : index + rng.integers(2)] = rng.choice(task.inputs.symbols, rng.integers(2)).tolist()
            yield tuple(word)


@pytest.mark.parametrize("name", CHOMSKY_TASKS)
def test_teacher_matches_specification_on_valid_words(name):
    spec = make_spec(name, hints="imitation")
    task = spec.task
    layout = spec.initialize_machine().layout
    short_words = (word for length in (1, 2, 3) for word in product(task.inputs.symbols, repeat=length))
    accepted_count = 0
    for word in filter(None, [*short_words, *generate_mutated_words(task, np.random.default_rng(0))]):
        try:
            task.read(word)
        except dncm.UserError:
            continue
        steps, _ = run_teacher(layout, task, task.teachers[dncm.NTM], word)
        assert extract_answer(steps) == task.solve(list(word)).answer, word
        accepted_count += 1
    assert accepted_count > 50


@pytest.mark.parametrize(
    ("name", "problem", "message"),
    [
        ("multiplication", "1 1 2 0", r"result of \(1, 1, 2, 0\) is 0"),
        ("addition", "0 2 0", r"result of \(0, 2, 0\) is 0"),
        ("addition", "1 1", "not two numbers"),
        ("brackets", "1 5 2", "not an expression"),
        ("modular-arithmetic", "1 5", "not an expression"),
        ("solve-equation", "9 10", "not an equation"),
        ("missing-duplicate", "0 1 1 2", "not a duplicate"),
    ],
)
def test_invalid_problem_is_rejected(name, problem, message):
    with pytest.raises(dncm.UserError, match=message):
        find_task(f"chomsky/{name}").read(problem)
