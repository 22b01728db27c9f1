"""Describing the state that Z3 found as a counterexample to a proof obligation."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import z3

from dncm.machines.nram.verification.conditions import (
    instantiate_precondition,
    is_uninterpreted,
    iterate_subterms,
)
from dncm.machines.nram.verification.proof import M, Memory, Phase, Proof, Term, done, old, to_z3

_MAX_PRINTED_CELL_COUNT = 16


class SymbolicStep(NamedTuple):
    """A step from `phase`, and the state after it. If `phase` is None, the initial state."""

    phase: Phase | None
    registers: Sequence[Term]
    memory: Memory
    halts: bool


def get_skolem_address(disjunct_index: int) -> z3.ArithRef:
    """Return the address at which one disjunct of a goal compares two memories.

    If they differ, Z3's model assigns it a cell in which they do.
    """
    return z3.Int(f"#cell{disjunct_index}")


class ObligationCounterexample:
    """A model of the satisfiable `solver` of a failed obligation, with a small memory if one exists."""

    def __init__(self, proof: Proof, solver: z3.Solver) -> None:
        self._proof = proof
        self._model = solver.model()
        for max_cell_count in (_MAX_PRINTED_CELL_COUNT // 2, _MAX_PRINTED_CELL_COUNT):
            if solver.check((max_cell_count >= M).translate(solver.ctx)) == z3.sat:
                self._model = solver.model()
                break
        self._cell_count = self._evaluate_term(M)
        reads = (term for term in iterate_subterms(*solver.assertions()) if term.decl().name() == old.name())
        self._read_addresses = {self._evaluate_term(term.arg(0)) for term in reads if term.num_args()}

    def describe_step(self, step: SymbolicStep, step_limit: Term) -> str:
        """Return indented lines with the states before and after `step`, and what the proof requires."""
        lines = [f"unknowns: {', '.join(self._format_unknowns(step))}"]
        if phase := step.phase:
            lines.append(f"before: {self._format_state(phase.registers, phase.memory)}")
        label = "after" if phase else "at the start"
        lines.append(f"{label}: {self._format_state(step.registers, step.memory)}")
        if step.halts:
            lines.append(f"but `result` {self._describe_memory_mismatch(step.memory, self._proof.result, 0)}")
        else:
            counters = [self._evaluate_term(done) + increment for increment in (0, 1)] if phase else [0]
            max_steps_left = self._evaluate_term(phase.steps_left - 1 if phase else step_limit)
            for index, (next_phase, counter) in enumerate(product(self._proof.phases, counters)):
                mismatch = self._describe_mismatch(step, next_phase, counter, max_steps_left, index)
                lines.append(f"not in '{next_phase.name}' with done = {counter}: {mismatch}")
        lines.append("If no run gets into that state, `when` or `requires` must rule it out")
        return "\n".join(f"  {line}" for line in lines)

    def _evaluate_term(self, term: Term, counter: int | None = None) -> int:
        """Return the value of `term` in the model, with `done` replaced by `counter` unless that is None."""
        expression = to_z3(term)
        if counter is not None:
            expression = z3.substitute(expression, (done, z3.IntVal(counter)))
        if expression.ctx is not self._model.ctx:
            expression = expression.translate(self._model.ctx)
        value = self._model.eval(expression, model_completion=True)
        return value.as_long() if z3.is_int_value(value) else z3.is_true(value)

    def _format_unknowns(self, step: SymbolicStep) -> Iterator[str]:
        """Yield "name = value" for the variables and sequence elements in the phase and the ground facts."""
        yield f"M = {self._cell_count}"
        phase = step.phase
        phase_terms = [phase.when, phase.steps_left, *phase.registers, done] if phase else []
        values = {}
        for term in iterate_subterms(*phase_terms, *instantiate_precondition(self._proof, [])):
            if is_uninterpreted(term) and not term.eq(M):
                arguments = ", ".join(str(self._evaluate_term(child)) for child in term.children())
                name = f"{term.decl().name()}({arguments})" if arguments else term.decl().name()
                values[name] = self._evaluate_term(term)
        yield from (f"{name} = {value}" for name, value in sorted(values.items()))

    def _format_state(self, registers: Sequence[Term], memory: Memory) -> str:
        addresses = range(min(self._cell_count, _MAX_PRINTED_CELL_COUNT))
        cells = " ".join(self._format_cell(memory, address) for address in addresses)
        values = " ".join(str(self._evaluate_term(register)) for register in registers)
        suffix = " and more" if self._cell_count > _MAX_PRINTED_CELL_COUNT else ""
        return f"registers {values}, memory {cells}{suffix}"

    def _format_cell(self, memory: Memory, address: int) -> str:
        """Return the value at `address`, or "?" if it is unchanged and the obligation leaves it free."""
        value = self._evaluate_term(memory(z3.IntVal(address)))
        is_unchanged = value == self._evaluate_term(old(address))
        is_constrained = address in self._read_addresses and 0 <= value < self._cell_count
        return "?" if is_unchanged and not is_constrained else str(value)

    def _describe_mismatch(
        self, step: SymbolicStep, phase: Phase, counter: int, max_steps_left: int, disjunct_index: int
    ) -> str:
        """Return the first reason that the state after `step` is not in `phase` with done = `counter`."""
        if not self._evaluate_term(phase.when, counter):
            return "its `when` is false"
        for register, (expected, actual) in enumerate(zip(phase.registers, step.registers, strict=True)):
            if (expected_value := self._evaluate_term(expected, counter)) != self._evaluate_term(actual):
                return f"it has {expected_value} in register {register}"
        if not 1 <= (steps_left := self._evaluate_term(phase.steps_left, counter)) <= max_steps_left:
            return f"its `steps_left` is {steps_left}, and must be from 1 to {max_steps_left}"
        return f"it {self._describe_memory_mismatch(step.memory, phase.memory, disjunct_index, counter)}"

    def _describe_memory_mismatch(
        self, actual: Memory, expected: Memory, disjunct_index: int, counter: int | None = None
    ) -> str:
        address = z3.IntVal(self._evaluate_term(get_skolem_address(disjunct_index)))
        expected_value = self._evaluate_term(expected(address), counter)
        return f"has {expected_value} in cell {address}, not {self._evaluate_term(actual(address))}"
