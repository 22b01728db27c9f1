"""Testing, with Z3, that a proof's precondition and postcondition agree with the task's cases."""

from collections.abc import Callable, Sequence
from functools import cache

import z3

from dncm.core.alphabet import format_word
from dncm.core.protocols import Evidence
from dncm.core.symbols import Word
from dncm.core.task import Case
from dncm.machines.nram.verification.conditions import (
    combine_conditions,
    instantiate_precondition,
    iterate_subterms,
)
from dncm.machines.nram.verification.proof import Every, M, Proof
from dncm.machines.nram.verification.solver import NoProofError, create_context, create_solver

_CELL_BUDGET_PER_SIZE = 300
_MAX_PRINTED_CELL_COUNT = 40


def check_sampled_cases(proof: Proof, evidence: Evidence) -> dict[int, list[Case]]:
    """Test `proof` on a sample of each size in `evidence` and on its unusual cases. Return the samples.

    Raises:
        NoProofError: A problem violates the precondition, the postcondition does not give its answer, or the
            conditions contain a constant that is too large for the sample to test.
    """
    samples = {size: _subsample_cases(cases) for size, cases in evidence.by_size.items()}
    cases = [case for sample in samples.values() for case in sample]
    max_cell_count = max(len(case.problem) for case in cases)
    # Simplification folds a constant such as 99 * 99.
    integers = (z3.simplify(term) for term in iterate_subterms(combine_conditions(proof)) if z3.is_int(term))
    for constant in (abs(term.as_long()) for term in integers if z3.is_int_value(term)):
        if constant >= max_cell_count:
            raise NoProofError(
                f"its conditions name the number {constant:,}, and they could be compared with the task only "
                f"on memories of up to {max_cell_count:,} cells"
            )
    check_case = build_case_checker(proof)
    for problem, answer in (*evidence.unusual, *cases):
        if len(answer) != len(problem) or check_case(problem, answer) != z3.sat:
            raise NoProofError(describe_disagreement(problem, check_case(problem, None)))
    return samples


def _subsample_cases(cases: Sequence[Case]) -> list[Case]:
    """Return one or more evenly spaced `cases`, with about `_CELL_BUDGET_PER_SIZE` cells in total."""
    max_count = 1 + _CELL_BUDGET_PER_SIZE // len(cases[-1].problem)
    stride = -(-len(cases) // max_count)
    return list(cases[::stride])


def describe_disagreement(problem: Word, precondition_result: z3.CheckSatResult) -> str:
    """Return why the conditions fail on `problem`, given Z3's result for the precondition alone."""
    if len(problem) > _MAX_PRINTED_CELL_COUNT:
        text = f'"{format_word(problem[: _MAX_PRINTED_CELL_COUNT // 2])} ...", of {len(problem):,} cells'
    else:
        text = f'"{format_word(problem)}"'
    if precondition_result == z3.sat:
        return f"the postcondition does not give the specification's answer to {text}"
    failure = "refuses" if precondition_result == z3.unsat else "is too hard for Z3 on"
    return f"the precondition {failure} the valid problem {text}"


def build_case_checker(proof: Proof) -> Callable[[Word, Word | None], z3.CheckSatResult]:
    """Return a function of a problem and an answer, which asks Z3 for values of the unknowns.

    Its result is `sat` if some values satisfy the precondition on the problem and, unless the answer is None,
    make the postcondition equal to the answer.
    """
    context = create_context()
    final_memory = z3.Function("#new", z3.IntSort(), z3.IntSort())
    ranges = [(fact.start, fact.stop) for fact in proof.requires if isinstance(fact, Every)]

    @cache
    def build_conditions(cell_count: int, low: int, high: int) -> tuple[z3.BoolRef, z3.BoolRef]:
        """Return both conditions. Each `Every` is instantiated on range(low, high), and must lie in it."""
        indices = list(map(z3.IntVal, range(low, high)))
        bounds = [z3.Or(start >= stop, z3.And(start >= low, stop <= high)) for start, stop in ranges]
        precondition = z3.And(cell_count == M, *bounds, *instantiate_precondition(proof, indices))
        addresses = indices[-low : cell_count - low]
        postcondition = z3.And([proof.result(cell) == final_memory(cell) for cell in addresses])
        return precondition.translate(context), postcondition.translate(context)

    def check_case(problem: Word, answer: Word | None) -> z3.CheckSatResult:
        declarations = "(declare-fun old (Int) Int) (declare-fun |#new| (Int) Int)"
        assertions = [f"(assert (= (old {cell}) {value}))" for cell, value in enumerate(problem)]
        assertions += [f"(assert (= (|#new| {cell}) {value:d}))" for cell, value in enumerate(answer or ())]
        cell_count = len(problem)
        for window in ((0, cell_count), (-cell_count, 3 * cell_count)):
            solver = create_solver(context)
            solver.set(auto_config=False, case_split=3)  # in the facts' order, which follows a recurrence
            solver.from_string(declarations + "".join(assertions))
            solver.add(build_conditions(cell_count, *window)[: 1 if answer is None else 2])
            if (result := solver.check()) != z3.unsat:
                break
        return result

    return check_case
