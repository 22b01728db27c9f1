"""Rejecting a precondition that bounds the memory size, or a quantity that may be the problem's size.

A `Proof` does not say which term is the size, so each integer term of the precondition is a candidate, and
so is the difference between the sides of each comparison. A candidate must be constant, small or unbounded.
A small one, such as a flag or a byte, is left to the tests: if it grew with the size, they would exceed it.

Each `Every` is instantiated at finitely many indices. So a bound that is found is real, while one that only
induction over a range would show is missed.
"""

from collections.abc import Iterator

import z3

from dncm.machines.nram.circuit import MIN_CELL_COUNT
from dncm.machines.nram.verification.conditions import (
    instantiate_precondition,
    is_uninterpreted,
    iterate_subterms,
)
from dncm.machines.nram.verification.formatting import format_term
from dncm.machines.nram.verification.proof import INDEX, Every, M, Proof, old, to_z3, within
from dncm.machines.nram.verification.solver import NoProofError, create_context, create_solver

_MAX_SMALL_VALUE = 256
_UNBOUNDED_VALUE = 2**64
_COMPARISONS = (z3.Z3_OP_LE, z3.Z3_OP_LT, z3.Z3_OP_GE, z3.Z3_OP_GT, z3.Z3_OP_EQ, z3.Z3_OP_DISTINCT)


def check_unbounded(proof: Proof) -> None:
    """Raise `NoProofError` if the precondition bounds M or another candidate, or if Z3 cannot tell."""
    context = create_context()
    solver = create_solver(context)
    solver.add(_encode_precondition(proof).translate(context))

    def is_satisfiable(quantity: z3.ExprRef, *assumptions: z3.ExprRef) -> bool:
        result = solver.check(z3.And(*assumptions).translate(context))
        if result == z3.unknown:
            raise NoProofError(
                "Z3 could not show within its resource limit that the precondition leaves "
                f"{format_term(quantity)} unbounded"
            )
        return bool(result == z3.sat)

    if not is_satisfiable(M, M > _UNBOUNDED_VALUE):
        raise NoProofError("the precondition bounds the memory size M")
    for quantity, guard in _iterate_candidates(proof):
        if is_satisfiable(quantity, guard, _exceeds_magnitude(quantity, _UNBOUNDED_VALUE)):
            continue
        if is_satisfiable(quantity, guard, _exceeds_magnitude(quantity, _MAX_SMALL_VALUE)):
            value = solver.model().eval(quantity.translate(context), model_completion=True).as_long()
            if is_satisfiable(quantity, guard, quantity != value):
                raise NoProofError(
                    f"the precondition bounds {format_term(quantity)}, which may limit the problem's size. "
                    f"A term that can exceed {_MAX_SMALL_VALUE} must be constant, or able to grow with M"
                )


def _exceeds_magnitude(quantity: z3.ExprRef, magnitude: int) -> z3.ExprRef:
    return z3.Or(quantity > magnitude, quantity < -magnitude)


def _encode_precondition(proof: Proof) -> z3.ExprRef:
    """Return the precondition at `INDEX`, at the ends of each range, and at the ground facts' indices."""
    indices = [INDEX, *(term.arg(0) for term in _find_applications(*instantiate_precondition(proof, [])))]
    for fact in proof.requires:
        if isinstance(fact, Every):
            indices += [to_z3(fact.start), to_z3(fact.stop - 1)]
    facts = instantiate_precondition(proof, list({index.get_id(): index for index in indices}.values()))
    reads = [term for term in _find_applications(*facts) if term.decl().eq(old)]
    cell_ranges = [z3.Implies(within(0, read.arg(0), M), within(0, read, M)) for read in reads]
    return z3.And(M >= MIN_CELL_COUNT, *facts, *cell_ranges)


def _find_applications(*formulas: z3.ExprRef) -> list[z3.ExprRef]:
    return [
        term
        for term in iterate_subterms(*formulas)
        if term.num_args() and is_uninterpreted(term) and z3.is_int(term.arg(0))
    ]


def _iterate_candidates(proof: Proof) -> Iterator[tuple[z3.ExprRef, z3.ExprRef]]:
    """Yield each candidate with the condition under which it is read. Subterms precede differences."""
    differences = []
    for fact in proof.requires:
        formula = fact.at(INDEX) if isinstance(fact, Every) else to_z3(fact)
        guard = formula.arg(0) if isinstance(fact, Every) else z3.BoolVal(True)
        for term in reversed(list(iterate_subterms(formula))):
            if z3.is_int(term) and not z3.is_int_value(term):
                yield term, guard
            elif term.decl().kind() in _COMPARISONS and term.num_args() == 2 and z3.is_int(term.arg(0)):
                differences.append((term.arg(0) - term.arg(1), guard))
    yield from differences
