"""The figure and the page of an NRAM's run: each step's circuit, and the registers and memory after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path
from numpy.typing import ArrayLike

from dncm.core.machine import Machine
from dncm.core.symbols import Word
from dncm.core.task import Task, Teacher
from dncm.machines.nram.circuit import Circuit, CircuitLayout, Computer
from dncm.machines.nram.continuous.processor import SoftComputer
from dncm.machines.nram.reference import run_nram_teacher
from dncm.machines.nram.visualization.diagram import BOX_HALF_WIDTH, Diagram, build_circuit_diagram
from dncm.visualization.channels import record_run
from dncm.visualization.compression import encode_categories, pack_integers
from dncm.visualization.picture import Picture, render_page

# A figure has only the first and the last steps of a long run. A page has all.
_LEADING_STEP_COUNT = 9
_TRAILING_STEP_COUNT = 3
_CELLS_PER_ROW = 16
# The scale of a circuit on the page.
_COLUMN_PIXELS = 80
_ROW_PIXELS = 32


class ValueHistory(NamedTuple):
    """The most probable value of each register or cell, initially and after each step."""

    values: Int[np.ndarray, "snapshots cells"]
    probabilities: Float[np.ndarray, "snapshots cells"]

    def to_json(self) -> dict[str, object]:
        return {
            "values": pack_integers(self.values.T),
            "percents": pack_integers(np.rint(100 * self.probabilities.T)),
        }


@dataclass(frozen=True, eq=False, repr=False)
class CircuitPicture(Picture):
    """A run with one row for each step: its circuit, and the registers and the memory after it."""

    title: str
    circuit_layout: CircuitLayout
    circuits: Sequence[Circuit]
    registers: ValueHistory
    memory: ValueHistory
    is_soft: bool = False

    def __repr__(self) -> str:
        return f"<Picture of {self.heading}: {len(self.circuits)} steps>"

    @property
    def heading(self) -> str:
        if self.circuits[-1].halts:
            return self.title
        return f"{self.title} (did not halt in {len(self.circuits):,} steps)"

    @property
    def inches(self) -> tuple[float, float]:
        row_height = max(self.circuit_layout.register_count + 2, 1.6 * (1 + self._memory_row_count))
        return 11, 0.4 + len(self._figure_steps) * (0.35 + 0.24 * row_height)

    @property
    def _memory_row_count(self) -> int:
        return -(-self.memory.values.shape[1] // _CELLS_PER_ROW)

    @property
    def _figure_steps(self) -> list[int]:
        steps = range(len(self.circuits))
        return sorted({*steps[:_LEADING_STEP_COUNT], *steps[-_TRAILING_STEP_COUNT:]})

    def _format_step_title(self, step: int, previous_step: int) -> str:
        title = f"step {step}, which halts" if self.circuits[step].halts else f"step {step}"
        if step > previous_step + 1:
            title += f" (steps {previous_step + 1} to {step - 1} are in the .html picture)"
        return title

    def draw_on(self, figure: FigureBase) -> None:
        figure.suptitle(self.heading, parse_math=False)
        steps = self._figure_steps
        rows = figure.subplots(len(steps), 2, squeeze=False)
        for previous_step, step, (circuit_axes, state_axes) in zip([-1, *steps], steps, rows, strict=False):
            circuit_axes.set_title(self._format_step_title(step, previous_step), loc="left", size=10)
            _draw_diagram(circuit_axes, build_circuit_diagram(self.circuit_layout, self.circuits[step]))
            state_axes.set(xlim=(0, _CELLS_PER_ROW), ylim=(1.2 + self._memory_row_count, 0))
            _draw_cells(state_axes, self.registers, step, "r", top=0)
            _draw_cells(state_axes, self.memory, step, "", top=1.2)
            circuit_axes.set_axis_off()
            state_axes.set_axis_off()
        rows[0, 1].set_title("registers and memory after the step; changes are marked", loc="left", size=10)

    def html(self) -> str:
        distinct_circuits, circuit_indices = encode_categories(self.circuits)
        initial_memory, final_memory = (list(map(str, memory)) for memory in self.memory.values[[0, -1]])
        halts = bool(self.circuits[-1].halts)
        run = {
            "steps": len(self.circuits),
            "words": [("input", initial_memory), ("answer", final_memory if halts else None)],
            "halts": halts,
            "circuits": circuit_indices,
            "registers": self.registers.to_json(),
            "memory": self.memory.to_json(),
        }
        diagrams = [build_circuit_diagram(self.circuit_layout, circuit) for circuit in distinct_circuits]
        return render_page(
            "machines/nram/visualization/page.html",
            self.heading,
            run,
            diagrams=diagrams,
            is_soft=self.is_soft,
            column_pixels=_COLUMN_PIXELS,
            row_pixels=_ROW_PIXELS,
            height=_ROW_PIXELS * max(item.height for item in diagrams),
            box_half_width=BOX_HALF_WIDTH,
        )


def _draw_diagram(axes: Axes, shapes: Diagram) -> None:
    axes.set(xlim=(-0.4, max(shapes.width, 4) + 0.4), ylim=(max(shapes.height, 3) - 0.5, -0.5))
    for edge in shapes.edges:
        curve = Path(edge.points, [Path.MOVETO, *[Path.CURVE4] * (len(edge.points) - 1)])
        axes.add_patch(PathPatch(curve, fill=False, color=edge.color, linewidth=0.9))
        x, y = edge.points[-1]
        axes.text(x + 0.02, y, edge.label, size=5, va="center", color="#666666")
    for box in shapes.boxes:
        corner = box.x - BOX_HALF_WIDTH, box.y - 0.36
        axes.add_patch(Rectangle(corner, 2 * BOX_HALF_WIDTH, 0.72, fc=box.color, ec="#444444", lw=0.6))
        axes.text(box.x, box.y, box.label, size=7.5, ha="center", va="center_baseline")


def _draw_cells(axes: Axes, history: ValueHistory, step: int, label_prefix: str, top: float) -> None:
    """Draw the values after `step` from the row `top` down. Highlight changes, and fade uncertain values."""
    for index, value in enumerate(history.values[step + 1]):
        row, x = divmod(index, _CELLS_PER_ROW)
        y = top + row
        color = "#f2f2f2" if value == history.values[step, index] else "#ffd9a0"
        axes.add_patch(Rectangle((x, y), 1, 1, facecolor=color, edgecolor="white"))
        label = f"{label_prefix}{index}"
        axes.text(x + 0.5, y + 0.25, label, size=6, color="#777777", ha="center", va="center")
        opacity = min(0.2 + 0.8 * float(history.probabilities[step + 1, index]), 1)
        axes.text(x + 0.5, y + 0.68, str(value), size=9, alpha=opacity, ha="center", va="center")


def draw_model_run(
    nram: Machine, layout: CircuitLayout, task: Task, problem: Word, title: str
) -> CircuitPicture:
    """Run `nram` on `problem`, and return its picture. That of a soft run has the argmax wires and values."""
    is_soft = isinstance(nram.processor, SoftComputer)
    memory_size = len(problem) ** 2 if is_soft else len(problem)
    step_size = memory_size + len(layout.wires) * len(layout.sources)
    _, trace = record_run(nram, task, problem, ("wires", "halt", "registers", "memory"), step_size)
    sources = np.argmax(np.asarray(trace["wires"]), axis=-1).tolist()
    halts = (trace["halt"] > 0).tolist()
    circuits = list(map(layout.prune_circuit, sources, halts, strict=True))
    register_history = _build_history([0] * layout.register_count, trace["registers"])
    memory_history = _build_history(problem, trace["memory"])
    return CircuitPicture(title, layout, circuits, register_history, memory_history, is_soft)


def draw_teacher_run(
    layout: CircuitLayout, task: Task, teacher: Teacher, problem: Word, title: str
) -> CircuitPicture:
    """Run `teacher` on `problem` on the reference machine, and return its picture."""
    steps, _ = run_nram_teacher(layout, task, teacher, problem)
    circuits = [step.circuit for step in steps]
    computer = Computer(layout, problem)
    register_snapshots = []
    memory_snapshots = []
    for circuit in circuits:
        computer.execute_circuit(circuit)
        register_snapshots.append(computer.registers)
        memory_snapshots.append(list(computer.memory))
    register_history = _build_history([0] * layout.register_count, register_snapshots)
    return CircuitPicture(
        title, layout, circuits, register_history, _build_history(problem, memory_snapshots)
    )


def _build_history(initial_values: ArrayLike | Word, snapshots: ArrayLike) -> ValueHistory:
    """Combine `initial_values` with `snapshots`: [steps, cells] values or [steps, cells, M] distributions."""
    values = np.asarray(snapshots)
    if values.ndim == 3:
        probabilities = values.max(-1)
        values = values.argmax(-1)
    else:
        probabilities = np.ones(values.shape)
    return ValueHistory(
        np.vstack([np.asarray(initial_values), values]), np.vstack([np.ones(values.shape[1]), probabilities])
    )
