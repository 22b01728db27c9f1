from functools import cache

import numpy as np
import pytest
from helpers import NRAM_TASKS, create_untrained_run
from hypothesis import given, strategies as st

import dncm
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.nram.reference import run_nram_teacher
from dncm.registry import find_task

get_untrained_setup = cache(create_untrained_run)


@pytest.mark.parametrize("name", NRAM_TASKS)
@given(size=st.integers(1, 40), seed=st.integers(0, 2**31))
def test_teacher_matches_specification_and_depends_only_on_flags(name, size, seed):
    task, machine, _ = get_untrained_setup(name)
    rules = {}
    for case in draw_evaluation_cases(task, max(size, task.sizes[0]), 24, seed):
        steps, answer = run_nram_teacher(
            machine.board, task, task.teachers[dncm.NRAM], task.read(case.problem)
        )
        assert answer == case.answer
        assert all(rules.setdefault(flags, circuit) == circuit for flags, circuit in steps)


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_evaluation_includes_minimal_memory_and_training_varies_slack(name):
    task = find_task(name)
    rng = np.random.default_rng(0)
    with pytest.raises(dncm.UserError):
        task.read(next(draw_evaluation_cases(task, 5, 100, 0)).problem[:-1])
    assert len({len(task.draw(rng, 5).problem) for _ in range(50)}) >= 4


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("access", [0]),
        ("swap", [0, 1]),
        ("list-k", [0, 1]),
        ("list-search", [0]),
        ("merge", [1]),
        ("walk-bst", [0]),
    ],
)
def test_generator_varies_addresses_and_counts(name, cells):
    """If one of `cells` were constant, a model could pass without reading it."""
    task = find_task(f"nram/{name}")
    rng = np.random.default_rng(0)
    memories = [task.draw(rng, 6).problem for _ in range(100)]
    assert all(len({memory[cell] for memory in memories}) >= 5 for cell in cells)


def test_evaluation_includes_degenerate_tree():
    cases = draw_evaluation_cases(find_task("nram/walk-bst"), 1000, 100, 0)
    assert any(case.problem.index(0, 2) - 2 == 999 for case in cases)


@pytest.mark.parametrize(
    ("name", "memory", "message"),
    [
        ("copy", "3 5 2 0 0 0 0 8", "Cell 7 holds 8"),
        ("copy", "3 -1 2 0 0 0", "Cell 1 holds -1"),
        ("copy", "3 1.5 2 0 0 0", "Cell 1 holds '1.5'"),
        ("copy", "2,1,,0,0", "Cell 2 holds ''"),
        ("copy", "2 nan 0 0", "only whole numbers"),
        ("copy", "3 1 2 0 0", "at least 6 cells"),
        ("copy", "3 1 5 0 0 0", "cell 2 must hold a data value"),
        ("copy", "3 1 2 0 0 1", "cell 5 is unused"),
        ("access", "3 1 1 0 0", "address in the array"),
        ("increment", "0 0 0", "cell 0 must hold a data value"),
        ("increment", "1 1 1", "must end with a 0"),
        ("swap", "1 2 1 0 0", "addresses in the array"),
        ("permutation", "3 1 1 2 2 0", "must permute"),
        ("list-k", "3 0 0 3 1 0", "a second time"),
        ("list-k", "3 1 0 0 1 0", "fewer hops"),
        ("list-k", "3 0 0 0 1 0 1 0", "reachable"),
        ("list-search", "3 1 0 1 0", "point at a node"),
        ("list-search", "2 2 0 1 0", "some node must hold"),
        ("merge", "3 6 8 2 1 0 1 0 0 0 0 0", "ascend"),
        ("merge", "3 5 6 2 0 1 0 0 0 0", "must hold 3, 5 and 7"),
        ("walk-bst", "4 0 1 0 1 0 0 0", "leaves the tree"),
    ],
)
def test_invalid_layout_error_names_cause(name, memory, message):
    with pytest.raises(dncm.UserError, match=message):
        find_task(f"nram/{name}").read(memory)
