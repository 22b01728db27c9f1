"""The NRAM's hints in example files: the channel is a wire's name, and the value is its source's name."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Bool

from dncm.core.channels import Channel
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.hint_format import HintColumn, HintFormat
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.task import Case, Task
from dncm.core.types import Json
from dncm.machines.nram.circuit import UNWIRED, CircuitLayout, Computer
from dncm.machines.nram.demonstrations import build_demonstration
from dncm.machines.nram.reference import CircuitStep


def count_required_registers(hints: Iterable[tuple[str, Json]]) -> int:
    """Return one more than the highest register index in the (channel, value) pairs `hints`, or 0."""
    names = (part for hint in hints for part in hint if isinstance(part, str))
    return max((int(name[1]) + 1 for name in names if re.fullmatch(r"r[0-9]", name)), default=0)


class WireHintFormat(HintFormat):
    """Maps a file's hint such as ("ADD.a", "r0") to the channel "wires", with a wire and a source index."""

    def __init__(self, channels: Mapping[str, Channel], layout: CircuitLayout) -> None:
        super().__init__(channels)
        self._layout = layout
        self.names = [*layout.wires, "halt"]

    def read(self, name: str, value: Json) -> tuple[str, int | tuple[int, ...]]:
        if name not in self.names:
            raise unknown_name("channel", name, self.names)
        if name == "halt":
            return super().read(name, value)
        if value not in self._layout.sources:
            raise unknown_name("source", value, self._layout.sources)
        wire = self._layout.wires.index(name)
        source = self._layout.sources.index(value)
        if source >= self._layout.source_counts[wire]:
            raise UserError(
                f"The wire {name} cannot have the source {brief(value)}. "
                "Use a register, or a module that runs earlier."
            )
        return "wires", (wire, source)

    def write(self, channel: str, numbers: Json) -> tuple[str, Json]:
        if channel == "halt":
            return super().write(channel, numbers)
        wire, source = numbers
        return self._layout.wires[wire], self._layout.sources[source]

    def impossible(
        self, task: Task, columns: Mapping[str, HintColumn]
    ) -> Iterator[tuple[str, Bool[np.ndarray, " hints"], str]]:
        """Yield, for each channel, a mask of the hints that come after their example's halting step."""
        if "halt" not in columns:
            return
        halt_column = columns["halt"]
        is_halting = halt_column.values == 1
        example_count = max(column.examples.max(initial=0) for column in columns.values()) + 1
        last_steps = np.full(example_count, np.iinfo(np.int32).max)
        np.minimum.at(last_steps, halt_column.examples[is_halting], halt_column.steps[is_halting])
        for name, column in columns.items():
            yield name, column.steps > last_steps[column.examples], "is past the end: an earlier step halts"

    def replay(self, case: Case, subtrace: Subtrace) -> Demonstration | None:
        """Return the run in `subtrace`, or None unless it hints every live wire and yields `case.answer`."""
        wire_hints, halt_hints = map(subtrace.channels.get, ("wires", "halt"))
        if wire_hints is None or halt_hints is None or not halt_hints.values.any():
            return None
        last_step = int(halt_hints.steps[halt_hints.values == 1].min())
        hinted_sources = np.full((last_step + 1, len(self._layout.wires)), UNWIRED)
        hinted_sources[wire_hints.steps, wire_hints.values[:, 0]] = wire_hints.values[:, 1]
        computer = Computer(self._layout, case.problem)
        steps = []
        for step, sources in enumerate(hinted_sources.tolist()):
            circuit = self._layout.prune_circuit([max(source, 0) for source in sources], step == last_step)
            pairs = zip(circuit.sources, sources, strict=True)
            if any(pruned not in (UNWIRED, hinted) for pruned, hinted in pairs):  # a live wire has no hint
                return None
            steps.append(CircuitStep(computer.flags, circuit))
            computer.execute_circuit(circuit)
        return build_demonstration(steps, case.answer) if tuple(computer.memory) == case.answer else None
