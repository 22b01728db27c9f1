"""Checks of a proof's conditions that need no model: size bounds, witnesses and large memories."""

import numpy as np
import pytest
import z3
from helpers import NRAM_TASKS

import dncm
from dncm import Every, M, old
from dncm.core.protocols import Evidence
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.nram.verification.case_checks import build_case_checker
from dncm.machines.nram.verification.conditions import normalize_proof
from dncm.machines.nram.verification.large_memories import check_large_memories
from dncm.machines.nram.verification.size_bounds import check_unbounded
from dncm.machines.nram.verification.solver import NoProofError
from dncm.machines.nram.verification.witness import WitnessSearch
from dncm.registry import find_task


def build_proof(*requires):
    return normalize_proof(dncm.Proof("", requires, old, []))


LENGTH = z3.Int("length")
OFFSET = z3.Int("offset")
SERIES = dncm.sequence("series")


@pytest.mark.parametrize(
    "requires",
    [
        [M < 10**12],
        [dncm.within(0, LENGTH, 20_000)],
        [dncm.within(0, old(0), M), old(0) < 20_000],
        [old(0) <= old(1), old(1) < old(0) + 20_000],
        [Every(0, LENGTH, lambda i: i < 20_000)],
        [LENGTH < M, Every(0, LENGTH, lambda i: old(i) < 20_000)],
        [Every(0, LENGTH, lambda i: dncm.within(0, SERIES(i), 20_000))],
    ],
)
def test_size_bound_in_precondition_is_rejected(requires):
    with pytest.raises(NoProofError, match="the precondition bounds"):
        check_unbounded(build_proof(*requires))


def test_constants_and_bytes_are_not_size_bounds():
    check_unbounded(build_proof(old(0) == 500, Every(1, LENGTH, lambda i: dncm.within(0, old(i), 256))))


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_witness_search_agrees_with_z3(name):
    task = find_task(name)
    rng = np.random.default_rng(0)
    proof = normalize_proof(task.proofs[dncm.NRAM])
    search = WitnessSearch(proof)
    check_case = build_case_checker(proof)
    for problem, _ in draw_evaluation_cases(task, 3, 20, seed=3):
        assert search.has_witness(problem)
        corrupted = list(problem)
        corrupted[rng.integers(len(problem))] = int(rng.choice([0, 1, len(problem) - 1]))
        assert not search.has_witness(corrupted) or check_case(corrupted, None) == z3.sat


def test_witness_search_handles_two_unknowns_and_deep_backward_recurrence():
    search = WitnessSearch(
        build_proof(
            old(LENGTH) == 0,
            SERIES(LENGTH) == 0,
            Every(0, LENGTH, lambda i: SERIES(i + 1) + old(i) == SERIES(i)),
            z3.And(OFFSET > LENGTH, old(OFFSET) == SERIES(0)),
        )
    )
    assert search.has_witness((*[1] * 5000, 0, 0, 5000))
    assert not search.has_witness((*[1] * 5000, 0, 0, 4999))


def build_length_task(specification):
    """Return a task that stores the array's length in cell 0. Above size 20, the array contains a 0."""

    def generate_memory(rng, size):
        return np.array([0, 1, int(size <= 20), *[1] * (size - 2), 0])

    return dncm.Task(sizes=[3], generate=generate_memory, specification=specification)


def build_length_proof(length=LENGTH):
    requires = [LENGTH >= 1, Every(1, LENGTH + 1, lambda i: old(i) != 0), old(LENGTH + 1) == 0]
    return normalize_proof(dncm.Proof("", requires, dncm.with_cell(0, length), []))


@pytest.mark.parametrize("length", [LENGTH, z3.ToInt(z3.ToReal(LENGTH))], ids=["compiled", "z3"])
def test_postcondition_mismatch_at_large_size_is_rejected(length):
    task = build_length_task(lambda memory: [memory.size - 2, *memory[1:]])
    with pytest.raises(NoProofError, match="at size 24, the postcondition does not give the specification's"):
        check_large_memories(build_length_proof(length), task, Evidence({}))


def test_specification_error_ends_only_the_comparison():
    def compute_answer(memory):
        if memory.size > 20:
            raise RecursionError
        return [memory.size - 2, *memory[1:]]

    report = check_large_memories(build_length_proof(), build_length_task(compute_answer), Evidence({}))
    assert "double to 10,000" in str(report.coverage)
    assert report.describe_comparison() == (
        " It also does on 2 generated problems of sizes up to 12."
        " The specification raised RecursionError at size 24, which ended the comparison."
    )
