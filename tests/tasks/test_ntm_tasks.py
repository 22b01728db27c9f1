from functools import cache
from itertools import accumulate

import numpy as np
import pytest
from helpers import create_untrained_run
from hypothesis import given, strategies as st

import dncm
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.registry import TASKS, find_task

NTM_TASKS = [name for name in TASKS if name.startswith("ntm/")]
get_untrained_machine = cache(create_untrained_run)


@pytest.mark.parametrize(
    ("name", "problem", "answer"),
    [
        ("copy", "0 1 1", "0 1 1"),
        ("flip3rd", "0 1 0 0", "0 1 1 0"),
        ("flip3rd", "0 1", "0 1"),
        ("repeat-flip3rd", "0 0 0 0 0 0 0", "0 0 1 0 0 1 0"),
        ("repeat-copy-twice", "0 1", "0 1 0 1"),
        ("dyck", "0 0 1 1", "1"),
        ("dyck", "0 1 1 0", "0"),
        ("dyck", "0 0 1", "0"),
        ("bit-copy", "7 200", "7 200"),
        ("associative-recall", "1 2 3 | 4 5 6 | 7 8 9 | 4 5 6 ?", "7 8 9"),
    ],
)
def test_specification_matches_known_answers(name, problem, answer):
    task = find_task(f"ntm/{name}")
    assert task.solve(task.read(problem)).answer == task.outputs.parse(answer)


@pytest.mark.parametrize("name", NTM_TASKS)
@given(size=st.integers(1, 80), seed=st.integers(0, 2**31))
def test_teacher_agrees_with_specification(name, size, seed):
    task, machine, _ = get_untrained_machine(name)
    for case in draw_evaluation_cases(task, max(size, task.sizes[0]), 16, seed):
        demonstration = machine.demonstrate(task, task.teachers[dncm.NTM], task.read(case.problem))
        assert demonstration.answer == case.answer
        assert len(demonstration.corners) == machine.example(task, case).episode.steps


def test_dyck_generator_class_proportions():
    task = find_task("ntm/dyck")
    rng = np.random.default_rng(0)
    cases = [task.draw(rng, size) for size in task.sizes for _ in range(300)]
    unbalanced_words = [case.problem for case in cases if case.answer == (0,)]
    assert len(unbalanced_words) / len(cases) == pytest.approx(0.5, abs=0.03)
    assert np.mean([2 * sum(word) == len(word) for word in unbalanced_words]) == pytest.approx(0.5, abs=0.03)


def test_dyck_is_evaluated_on_the_deepest_word():
    cases = list(draw_evaluation_cases(find_task("ntm/dyck"), 500, 100, 0))
    depths = [max(accumulate(1 - 2 * bit for bit in case.problem)) for case in cases if case.answer == (1,)]
    assert max(depths) == 250
    assert {len(case.problem) for case in cases} == {500}


@pytest.mark.parametrize(
    "problem", ["1 2 3", "1 2 | 4 5 6 | 1 2 ?", "1 2 3 | 4 5 6 | 4 5 6 ?", "1 2 3 | 1 2 3 | 1 2 3 ?", "?"]
)
def test_associative_recall_rejects_invalid_problem(problem):
    with pytest.raises(dncm.UserError, match="query"):
        find_task("ntm/associative-recall").read(problem)
