"""A rounded, stateless controller as a finite table of rules, from the registers' flags to a circuit."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from dncm.core.machine import Machine
from dncm.machines.nram.circuit import UNWIRED, Circuit, CircuitLayout, Computer, Flags
from dncm.machines.nram.expressions import evaluate_symbolically

type Rules = Callable[[Flags], Circuit]


def extract_rules(nram: Machine, layout: CircuitLayout) -> Rules:
    """Return a cached function from flags to the controller's argmax circuit."""
    compute_logits = _compile_controller(nram)

    @cache
    def select_circuit(flags: Flags) -> Circuit:
        wire_logits, halt_logit = compute_logits(flags)
        return layout.prune_circuit(np.argmax(wire_logits, axis=-1).tolist(), halt_logit > 0)

    return select_circuit


def build_margin_function(nram: Machine, layout: CircuitLayout) -> Callable[[Flags], float]:
    """Return a function from flags to the smallest logit margin among the live wires and halting."""
    compute_logits = _compile_controller(nram)
    rules = extract_rules(nram, layout)

    def compute_margin(flags: Flags) -> float:
        wire_logits, halt_logit = compute_logits(flags)
        sorted_logits = np.sort(wire_logits[np.array(rules(flags).sources) != UNWIRED], axis=-1)
        return float(np.min([*(sorted_logits[:, -1] - sorted_logits[:, -2]), abs(halt_logit)]))

    return compute_margin


def _compile_controller(nram: Machine) -> Callable[[Flags], tuple[Float[np.ndarray, "wires sources"], float]]:
    """Return a function from flags to the wires' log-probabilities and the halt logit."""
    control = eqx.filter_jit(nram.control)

    def compute_logits(flags: Flags) -> tuple[Float[np.ndarray, "wires sources"], float]:
        feedback = jnp.asarray(np.logical_not(flags), float)
        wire_logits, _, halt_logit = control(feedback, jnp.zeros(0), np.False_)
        return np.asarray(wire_logits), float(halt_logit)

    return compute_logits


def run_rules(rules: Rules, computer: Computer, step_limit: int) -> Iterator[Flags]:
    """Run `rules` on `computer` until they halt or reach `step_limit`. Yield the flags before each step."""
    for _ in range(step_limit):
        flags = computer.flags
        yield flags
        circuit = rules(flags)
        computer.execute_circuit(circuit)
        if circuit.halts:
            return


class RuleGroup(NamedTuple):
    """Flag `patterns` whose rules all have the effect of `circuit`."""

    circuit: Circuit
    patterns: list[Flags]

    @property
    def zero_registers(self) -> frozenset[int]:
        """The indices of the registers that are 0 in every pattern."""
        columns = zip(*self.patterns, strict=True)
        return frozenset(register for register, flags in enumerate(columns) if not any(flags))


def group_rules(layout: CircuitLayout, rules: Rules, patterns: Iterable[Flags]) -> list[RuleGroup]:
    """Group `patterns` by the effect of their circuits, in order of first occurrence."""
    groups: dict[object, RuleGroup] = {}
    for flags in patterns:
        circuit = rules(flags)
        address, value, registers = evaluate_symbolically(layout, circuit)
        write = None if value == ("READ", address) else (address, value)
        effect = write, "halts" if circuit.halts else tuple(registers)
        groups.setdefault(effect, RuleGroup(circuit, [])).patterns.append(flags)
    return list(groups.values())


def list_reachable_patterns(layout: CircuitLayout, rules: Rules) -> list[Flags]:
    """Return a superset of the flag patterns that `rules` reach from any memory."""
    patterns = [(False,) * layout.register_count]
    for flags in patterns:
        if not rules(flags).halts:
            successors = _iterate_successors(layout, rules(flags), flags)
            patterns += [successor for successor in successors if successor not in patterns]
    return patterns


def _iterate_successors(layout: CircuitLayout, circuit: Circuit, flags: Flags) -> Iterator[Flags]:
    """Yield each pattern that may follow `flags`, assuming that any operation may be zero or nonzero."""
    values = evaluate_symbolically(layout, circuit, RuleGroup(circuit, [flags]).zero_registers).registers
    operations = list(dict.fromkeys(value for value in values if isinstance(value, tuple)))
    for assignment in product([False, True], repeat=len(operations)):
        # A register's name is true, as it must be: the zero registers have been replaced by 0.
        yield tuple(
            assignment[operations.index(value)] if isinstance(value, tuple) else bool(value)
            for value in values
        )
