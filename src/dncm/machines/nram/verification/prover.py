"""Proving a table of rules correct at every memory size, by induction over its steps.

The initial state is in a phase. From any state of a phase, the rule for its flags either halts with the
specified memory, or enters a phase with fewer steps left. An `Every` is instantiated only at the indices that
an obligation mentions, so the queries are quantifier-free. That is sound: fewer facts cannot prove more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import z3

from dncm.core.errors import UserError, brief, format_ranges
from dncm.core.machine import Machine
from dncm.core.protocols import MIN_RELIABLE_MARGIN, Evidence, ProofAttempt
from dncm.core.task import Task
from dncm.machines.nram.circuit import (
    MIN_CELL_COUNT,
    CircuitLayout,
    Flags,
    build_arithmetic_modules,
    format_flags,
)
from dncm.machines.nram.discrete.rules import Rules, build_margin_function, extract_rules
from dncm.machines.nram.verification.case_checks import check_sampled_cases
from dncm.machines.nram.verification.certificate import SolverQuery, format_certificate
from dncm.machines.nram.verification.conditions import (
    check_supported,
    instantiate_precondition,
    is_uninterpreted,
    iterate_subterms,
    normalize_proof,
)
from dncm.machines.nram.verification.counterexample import (
    ObligationCounterexample,
    SymbolicStep,
    get_skolem_address,
)
from dncm.machines.nram.verification.formatting import format_postcondition, format_precondition
from dncm.machines.nram.verification.large_memories import check_large_memories
from dncm.machines.nram.verification.proof import (
    M,
    Memory,
    Phase,
    Proof,
    Term,
    done,
    old,
    to_z3,
    with_cell,
    within,
)
from dncm.machines.nram.verification.size_bounds import check_unbounded
from dncm.machines.nram.verification.solver import NoProofError, create_context, create_solver
from dncm.runtime.user_code import call_user_code


class _Obligation(NamedTuple):
    """The statement that `facts` and the precondition imply `goal`. `flags` is empty for the base case."""

    name: str
    flags: Flags
    facts: list[Term]
    goal: z3.BoolRef
    step: SymbolicStep


def prove_nram(
    nram: Machine, layout: CircuitLayout, task: Task, proof: object, evidence: Evidence
) -> ProofAttempt:
    """Try to prove the rounded `nram` correct, and return the verdict `proved` or `checked`.

    The induction proves only the conditions that `proof` states, so they are then tested against `task`.

    Args:
        nram: A machine with a stateless controller.
        layout: Its sources and wires.
        task: The task.
        proof: The task's entry in `proofs`. Anything but a `Proof` is a `UserError`.
        evidence: The cases that the model has passed.
    """
    rules = extract_rules(nram, layout)
    compute_margin = build_margin_function(nram, layout)
    limit = nram.default_step_limit(task)
    if not isinstance(proof, Proof):
        raise UserError(f"The NRAM's proof in {task.name} must be a `Proof`, but it is {brief(proof)}.")
    try:
        if not proof.is_for(task):
            raise NoProofError(
                "its proof was written for another specification or `validate`. Make a new `Proof`"
            )
        normalized = call_user_code(
            normalize_proof, proof, describe_call=lambda: f"Reading the proof of {task.name}"
        )
        check_supported(normalized)
        queries: list[SolverQuery] = []
        used_patterns = prove_invariant(normalized, layout, rules, limit.polynomial(M), queries)
        min_margin = np.min(list(map(compute_margin, dict.fromkeys(used_patterns))))
        if not min_margin > MIN_RELIABLE_MARGIN:  # also if it is NaN
            raise NoProofError(
                f"a decision is won by {min_margin:.2g} in the logits, which rounding could reverse"
            )
        samples = check_sampled_cases(normalized, evidence)
        check_unbounded(normalized)
        large_report = check_large_memories(normalized, task, evidence)
    except NoProofError as reason:
        return ProofAttempt("checked", str(reason))
    statement = [
        "For every memory size M and every memory that meets the precondition, the rounded model "
        f"halts within {limit.written('M')} steps and meets the postcondition. "
        f"Z3 showed {len(queries)} obligations.",
        f"Precondition, where old(i) is cell i at the start: {format_precondition(normalized)}.",
        f"Postcondition: {format_postcondition(normalized)}.",
        f"The closest decision that the proof uses is won by {min_margin:.3g} in the logits.",
    ]
    cases = [*evidence.unusual, *(case for sample in samples.values() for case in sample)]
    assumptions = [
        "The proof holds only under the precondition. "
        f"Tested, not proved: valid problems meet it, {large_report.coverage}.",
        f"Tested, not proved: on {len(cases):,} problems of sizes {format_ranges(samples)}, with up to "
        f"{max(len(case.problem) for case in cases):,} cells, the postcondition gives the specification's "
        f"answer.{large_report.describe_comparison()}",
        f"The task's words for the postcondition, which nothing checks: {proof.claim!r}.",
    ]
    certificate = format_certificate(normalized, queries, [f"Task: {task.name}", *statement, *assumptions])
    return ProofAttempt("proved", "\n".join(statement), assumptions, certificate)


def prove_invariant(
    proof: Proof,
    layout: CircuitLayout,
    rules: Rules,
    step_limit: Term,
    queries: list[SolverQuery] | None = None,
) -> list[Flags]:
    """Prove the base case and every inductive step, and return the flags of each step's obligation.

    Args:
        proof: A result of `normalize_proof`.
        layout: The machine's sources and wires.
        rules: The circuit for each flag pattern.
        step_limit: The step limit, as a term in `M`.
        queries: A list to which each query is appended, including one that fails. Its formula is in the main
            context: a term that stayed alive in the solvers' context could change their resource use.

    Raises:
        NoProofError: An obligation is false, or exceeds Z3's resource limit.
    """
    queries = [] if queries is None else queries
    if any(len(phase.registers) > layout.register_count for phase in proof.phases):
        raise NoProofError(f"the invariant needs more than {layout.register_count} registers")
    phases = []
    for phase in proof.phases:
        padding = [0] * (layout.register_count - len(phase.registers))  # unlisted registers must stay 0
        phases.append(replace(phase, registers=list(map(to_z3, [*phase.registers, *padding]))))
    proof = replace(proof, phases=phases)
    context = create_context()
    used_patterns = []
    for name, flags, facts, goal, step in _iterate_obligations(
        proof, layout, rules, step_limit, context, queries
    ):
        formula = _instantiate_facts(proof, [*facts, z3.Not(goal)])
        queries.append(SolverQuery(name, formula))
        solver = _load_solver(formula, context)
        if (result := solver.check()) == z3.sat:
            state = ObligationCounterexample(proof, solver).describe_step(step, step_limit)
            raise NoProofError(f"Z3 could not show that {name}. This state breaks it:\n{state}")
        if result != z3.unsat:
            raise NoProofError(f"Z3 could not show within its resource limit that {name}")
        if flags:
            used_patterns.append(flags)
    if not used_patterns:
        raise NoProofError("no memory meets the precondition")
    return used_patterns


def _iterate_obligations(
    proof: Proof,
    layout: CircuitLayout,
    rules: Rules,
    step_limit: Term,
    context: z3.Context,
    queries: list[SolverQuery],
) -> Iterator[_Obligation]:
    """Yield the base case, and then one obligation for each flag pattern that a phase allows.

    The query that a phase has no additional flag pattern is decided here, and appended to `queries`.
    """
    initial = SymbolicStep(None, [0] * layout.register_count, old, halts=False)
    base_goal = _encode_invariant(proof, initial.registers, old, [z3.IntVal(0)], step_limit + 1)
    yield _Obligation("the start lies in the invariant, within the step limit", (), [], base_goal, initial)

    for phase in proof.phases:
        registers = list(phase.registers)
        # Modules and WRITE keep every value in 0..M-1, so that needs no invariant.
        state_facts = [phase.when, phase.steps_left >= 1, *(within(0, value, M) for value in registers)]
        state_facts += [within(0, phase.memory(value), M) for value in registers]
        formula = _instantiate_facts(proof, state_facts)
        patterns: dict[Flags, None] = {}
        for flags in _iterate_flag_patterns(_load_solver(formula, context), registers):
            patterns[flags] = None
            circuit = rules(flags)
            modules = build_arithmetic_modules(M, z3.If) | {"READ": phase.memory}
            address, value, next_registers = layout.evaluate_circuit(circuit, registers, modules)
            next_memory = with_cell(address, value, phase.memory)
            name = f"the step from phase '{phase.name}' with flags {format_flags(flags)}"
            facts = [*state_facts, _encode_flags(registers, flags)]
            if circuit.halts:
                name += " halts with the specified memory"
                goal = _encode_memory_equality(next_memory, proof.result)
            else:
                name += " keeps the invariant and nears the end"
                goal = _encode_invariant(
                    proof, next_registers, next_memory, [done, done + 1], phase.steps_left
                )
            step = SymbolicStep(phase, next_registers, next_memory, circuit.halts)
            yield _Obligation(name, flags, facts, goal, step)
        pattern_list = ", ".join(map(format_flags, patterns)) or "none"
        exclusions = [z3.Not(_encode_flags(registers, flags)) for flags in patterns]
        name = f"the flag patterns of phase '{phase.name}' are complete: {pattern_list}"
        queries.append(SolverQuery(name, z3.And(formula, *exclusions)))


def _encode_invariant(
    proof: Proof, registers: Sequence[Term], memory: Memory, counters: list[Term], steps_left_bound: Term
) -> z3.BoolRef:
    """Return the condition that `registers` and `memory` are a state of some phase.

    In that phase, `done` must be one of `counters`, and `steps_left` must be below `steps_left_bound`.
    """

    def encode_phase(disjunct_index: int, phase: Phase, counter: Term) -> z3.BoolRef:
        def bind_counter(term: Term) -> z3.ExprRef:
            return z3.substitute(to_z3(term), (done, counter))

        register_pairs = zip(phase.registers, registers, strict=True)
        return z3.And(
            bind_counter(phase.when),
            within(1, bind_counter(phase.steps_left), steps_left_bound),
            *(bind_counter(expected) == actual for expected, actual in register_pairs),
            _encode_memory_equality(memory, lambda cell: bind_counter(phase.memory(cell)), disjunct_index),
        )

    return z3.Or([encode_phase(index, *pair) for index, pair in enumerate(product(proof.phases, counters))])


def _encode_memory_equality(actual: Memory, expected: Memory, disjunct_index: int = 0) -> z3.BoolRef:
    """Return equality in every cell. It is valid only in a goal, whose negation has a free address."""
    address = get_skolem_address(disjunct_index)
    return z3.Implies(within(0, address, M), actual(address) == expected(address))


def _iterate_flag_patterns(solver: z3.Solver, registers: list[z3.ExprRef]) -> Iterator[Flags]:
    """Yield every flag pattern of `registers` that is consistent with `solver`, which is modified."""
    registers = [value.translate(solver.ctx) for value in registers]
    while (result := solver.check()) != z3.unsat:
        if result != z3.sat:  # the resource limit is exceeded, so any pattern may occur
            yield from product([False, True], repeat=len(registers))
            return
        model = solver.model()
        flags = tuple(z3.is_true(model.eval(value != 0, model_completion=True)) for value in registers)
        yield flags
        solver.add(z3.Not(_encode_flags(registers, flags)))


def _encode_flags(registers: Sequence[Term], flags: Flags) -> z3.BoolRef:
    return z3.And([(value != 0) == flag for value, flag in zip(registers, flags, strict=True)])


def _instantiate_facts(proof: Proof, facts: list[Term]) -> z3.BoolRef:
    """Return the conjunction of `facts`, and of the precondition at each index that they mention."""
    ground = z3.And(M >= MIN_CELL_COUNT, *facts, *instantiate_precondition(proof, []))
    applications = (term for term in iterate_subterms(ground) if term.num_args() and is_uninterpreted(term))
    indices = [term.arg(0) for term in applications if z3.is_int(term.arg(0))]
    return z3.And(ground, *instantiate_precondition(proof, indices))


def _load_solver(formula: z3.BoolRef, context: z3.Context) -> z3.Solver:
    """Return a new solver in `context`, with `formula` asserted."""
    solver = create_solver(context)
    solver.add(formula.translate(context))
    return solver
