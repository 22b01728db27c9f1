"""Normalisation, validation and traversal of the Z3 terms in a `Proof`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import z3

from dncm.machines.nram.verification.proof import INDEX, Every, Memory, Phase, Proof, Term, done, to_z3
from dncm.machines.nram.verification.solver import NoProofError


def normalize_proof(proof: Proof) -> Proof:
    """Return `proof` with every value converted to a Z3 term. The rest of the prover requires this form.

    Each memory function is called once, on `INDEX`. Otherwise a Python `if` in it could give one cell
    different values in different obligations.
    """

    def normalize_memory(memory: Memory) -> Memory:
        term = to_z3(memory(INDEX))
        return lambda cell: z3.substitute(term, (INDEX, to_z3(cell)))

    def normalize_phase(phase: Phase) -> Phase:
        registers = list(map(to_z3, phase.registers))
        steps_left = to_z3(phase.steps_left)
        return Phase(phase.name, registers, steps_left, z3.And(phase.when), normalize_memory(phase.memory))

    phases = list(map(normalize_phase, proof.phases))
    requires = [fact if isinstance(fact, Every) else to_z3(fact) for fact in proof.requires]
    proof = replace(proof, requires=requires, result=normalize_memory(proof.result), phases=phases)
    combine_conditions(proof)  # raises if a term has the wrong sort
    return proof


def check_supported(proof: Proof) -> None:
    """Raise `NoProofError` if `proof` has a term that the prover does not support."""
    phases = proof.phases
    values = [term for phase in phases for term in (*phase.registers, phase.steps_left, phase.memory(INDEX))]
    if not all(map(z3.is_int, [*values, proof.result(INDEX)])):
        raise NoProofError("a register, a cell or a count of steps is not an integer")
    for term in iterate_subterms(combine_conditions(proof), *values, *(phase.when for phase in phases)):
        if not z3.is_app(term) or term.decl().kind() == z3.Z3_OP_RECURSIVE:
            raise NoProofError(
                "the proof has a quantifier or a recursive function. State such facts with `Every`"
            )
    if any(map(done.eq, iterate_subterms(combine_conditions(proof)))):
        raise NoProofError("`done` occurs outside the invariant")


def instantiate_precondition(proof: Proof, indices: Sequence[Term]) -> list[z3.BoolRef]:
    """Return the conjuncts of the precondition, with each `Every` instantiated only at `indices`."""
    return [
        instance
        for fact in proof.requires
        for instance in (map(fact.at, indices) if isinstance(fact, Every) else [fact])
    ]


def combine_conditions(proof: Proof) -> z3.BoolRef:
    """Return a term that contains every subterm of the precondition and the postcondition, for traversal."""
    return z3.And(*instantiate_precondition(proof, [INDEX]), proof.result(INDEX) == 0)


def iterate_subterms(*formulas: z3.ExprRef) -> Iterator[z3.ExprRef]:
    """Yield each distinct subterm of `formulas` once, depth first, including `formulas` themselves."""
    visited_ids = set()
    stack = list(formulas)
    while stack:
        term = stack.pop()
        if term.get_id() not in visited_ids:
            visited_ids.add(term.get_id())
            stack += term.children()
            yield term


def is_uninterpreted(term: z3.ExprRef) -> bool:
    """Return whether `term` is a variable, or applies a function that Z3 does not define, such as `old`."""
    return term.decl().kind() == z3.Z3_OP_UNINTERPRETED
