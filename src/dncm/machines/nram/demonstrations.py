"""Conversion of an NRAM's run to hints, and the check that a stateless controller can learn them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from dncm.core.errors import UserError
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.symbols import Word
from dncm.machines.nram.circuit import UNWIRED
from dncm.machines.nram.reference import CircuitStep


def build_demonstration(steps: Sequence[CircuitStep], answer: Word) -> Demonstration:
    """Return a demonstration with hints on every live wire and on halting.

    The hints of step t have the weight 1 / (t + 1)², since later steps depend on earlier ones.
    """
    return _convert_steps(tuple(steps))._replace(answer=answer)


@lru_cache(maxsize=1024)  # many problems take the same branches
def _convert_steps(steps: tuple[CircuitStep, ...]) -> Demonstration:
    sources, halts = map(np.array, zip(*(step.circuit for step in steps), strict=True))
    step_indices = np.arange(len(steps))
    weights = (step_indices + 1.0) ** -2
    hint_steps, hint_wires = np.nonzero(sources != UNWIRED)
    wire_values = np.array([hint_wires, sources[hint_steps, hint_wires]]).T
    hints = Subtrace.of(
        wires=(hint_steps, wire_values, weights[hint_steps]), halt=(step_indices, halts, weights)
    )
    feedback = 1 - np.array([step.flags for step in steps], np.float32)
    return Demonstration((), hints, halts | (step_indices == 0), feedback)


def check_function_of_flags(demonstrations: Iterable[Demonstration]) -> None:
    """Raise `UserError` if two steps with the same flags differ in a wire's source or in halting."""
    # From the zero registers and a wire, or None for halting, to the first such step and its choice.
    first_decisions: dict[tuple[tuple[int, ...], int | None], tuple[int, int]] = {}
    for _, hints, _, feedback in demonstrations:
        wire_hints = hints.channels["wires"]
        wire_decisions = zip(wire_hints.steps, *wire_hints.values.T, strict=True)
        halt_decisions = [(step, None, halts) for step, halts in enumerate(hints.channels["halt"].values)]
        zero_registers = [tuple(np.flatnonzero(row).tolist()) for row in np.asarray(feedback)]
        for step, wire, choice in [*wire_decisions, *halt_decisions]:
            key = zero_registers[step], wire
            first_step, first_choice = first_decisions.setdefault(key, (step, choice))
            if choice != first_choice:
                names = ", ".join(f"r{index}" for index in zero_registers[step]) or "no registers"
                raise UserError(
                    f"The teacher executes different circuits at steps {first_step} and {step}, but the "
                    f"controller's input is the same at both: {names} are 0. Distinguish the steps with an "
                    "additional register, or use the lstm controller."
                )
