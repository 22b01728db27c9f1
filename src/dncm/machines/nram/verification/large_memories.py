"""Testing a proof's precondition and postcondition on generated problems at sizes that double to 10,000."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import z3

from dncm.core.errors import UserError
from dncm.core.large_problems import DRAW_COUNT, EDGE_CASE_COUNT, SEED, Coverage, iterate_large_problems
from dncm.core.protocols import Evidence
from dncm.core.symbols import Word
from dncm.core.task import Case, Task
from dncm.machines.nram.verification.case_checks import build_case_checker, describe_disagreement
from dncm.machines.nram.verification.compiled_terms import NotEvaluableError
from dncm.machines.nram.verification.proof import Proof
from dncm.machines.nram.verification.solver import NoProofError
from dncm.machines.nram.verification.witness import WitnessSearch


@dataclass
class LargeMemoryReport:
    """The sizes at which the precondition was tested, and the extent of the postcondition's comparison."""

    coverage: Coverage
    compared_count: int = 0
    largest_compared_size: int = 0
    specification_failure: str = ""

    def describe_comparison(self) -> str:
        """Return the sentences to append to the assumption about the postcondition, each after a space."""
        if not self.compared_count:
            return self.specification_failure
        return (
            f" It also does on {self.compared_count:,} generated problems of sizes up to "
            f"{self.largest_compared_size:,}.{self.specification_failure}"
        )


def check_large_memories(proof: Proof, task: Task, evidence: Evidence) -> LargeMemoryReport:
    """Test the precondition and the postcondition at large sizes, and raise `NoProofError` if a test fails.

    Once the specification raises an error, only the precondition is tested.
    """
    report = LargeMemoryReport(Coverage(evidence))
    search = None
    with suppress(NotEvaluableError):
        search = WitnessSearch(proof)
    for size, problems in iterate_large_problems(task, evidence):
        answers: dict[Word, Word | None] = dict.fromkeys(problems)
        try:
            for problem, answer in () if report.specification_failure else _iterate_cases(task, size):
                answers[problem if problem in answers else task.read(problem)] = answer
        except UserError as error:
            report.specification_failure = (
                f" The specification raised {type(error.__cause__ or error).__name__} at size {size:,}, "
                "which ended the comparison."
            )
        try:
            compared_count = _check_problems(proof, search, answers)
        except NoProofError as reason:
            raise NoProofError(f"at size {size:,}, {reason}") from None
        report.coverage.record_run(size, is_complete=True)
        if compared_count:
            report.compared_count += compared_count
            report.largest_compared_size = size
    return report


def _iterate_cases(task: Task, size: int) -> Iterator[Case]:
    """Yield the problems of `iterate_large_problems` with their answers."""
    rng = np.random.default_rng([SEED, size])
    for _ in range(DRAW_COUNT):
        yield task.draw(rng, size)
    yield from task.extremes(size, EDGE_CASE_COUNT)


def _check_problems(proof: Proof, search: WitnessSearch | None, answers: dict[Word, Word | None]) -> int:
    """Test the problems of one size, and return how many were compared with their answer, if not None.

    One witness suffices: by the proof, every witness gives the model's final memory. Z3 takes seconds for a
    large memory, so it gets only the first problem without a witness, after which the rest are skipped, and
    the first whose postcondition is not evaluable.
    """
    compared_count = 0
    has_called_solver = False
    for problem, answer in answers.items():
        if not (search and search.has_witness(problem)):
            _check_with_solver(proof, problem, answer, search.describe_failure() if search else None)
            return compared_count + (answer is not None)
        if answer is None:
            continue
        try:
            if search.evaluate_postcondition() != answer:
                raise NoProofError(describe_disagreement(problem, z3.sat))
        except NotEvaluableError:
            if has_called_solver:
                continue
            _check_with_solver(proof, problem, answer, None)
            has_called_solver = True
        compared_count += 1
    return compared_count


def _check_with_solver(
    proof: Proof, problem: Word, answer: Word | None, failed_condition: str | None
) -> None:
    """Raise `NoProofError` unless Z3 finds a witness for `problem` that gives `answer` (if not None)."""
    check_case = build_case_checker(proof)
    result = check_case(problem, answer) if answer is None or len(answer) == len(problem) else z3.unsat
    if result == z3.sat:
        return
    precondition_result = result if answer is None else check_case(problem, None)
    if (precondition_result, result) == (z3.sat, z3.unknown):
        raise NoProofError(
            f"the postcondition is too hard for Z3 on a valid problem of {len(problem):,} cells"
        )
    reason = describe_disagreement(problem, precondition_result)
    if failed_condition and precondition_result != z3.sat:
        reason += f". The closest values of the unknowns fail the condition {failed_condition}"
    raise NoProofError(reason)
