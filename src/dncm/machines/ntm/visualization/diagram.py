"""An NTM's table as a state diagram: a box for each state, with an arrow from each of its clauses."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from dncm.machines.ntm.extraction.clauses import Clause, build_clauses
from dncm.machines.ntm.extraction.model_table import ModelTable
from dncm.machines.ntm.extraction.program import format_variables
from dncm.machines.ntm.tape import MOVES, REWIND, list_head_names, list_numbered_names
from dncm.visualization.labels import escape_missing_glyphs
from dncm.visualization.picture import Picture, render_page
from dncm.visualization.rich_text import truncate_text

_ARROWS = {-1: "←", 0: "", +1: "→", REWIND: "↤ 0"}
_READ_COLOUR = "#b85c00"
_WRITE_COLOUR = "#1f5fa8"
_TEXT_COLOUR = "#333333"
_MAX_LINES = 120  # in a figure. A page has no limit
_MAX_TEXT_LENGTH = 80  # characters in a column of a figure
_LINE_HEIGHT = 0.2  # inches
_CHARACTER_WIDTH = 0.076  # inches
_LANE_WIDTH = 2  # characters


class StateBox(NamedTuple):
    """One state. Each of its `lines` has a text for each column, and the next state or None."""

    heading: str
    lines: list[tuple[list[str], int | None]]


@dataclass(frozen=True, eq=False, repr=False)
class StateDiagram(Picture):
    """A diagram of the states and the clauses of `table` that a sampled problem visited."""

    title: str
    table: ModelTable

    def __repr__(self) -> str:
        return f"<Picture of {self.title}: {len(self.boxes)} states>"

    @cached_property
    def columns(self) -> list[str]:
        pair_count = self.table.layout.pair_count
        return ["if", *list_head_names(pair_count), *list_numbered_names("store", pair_count), "emit", "next"]

    @cached_property
    def boxes(self) -> list[StateBox]:
        boxes = []
        for number, state in enumerate(state for state in self.table.states if state.visited_count):
            clauses = [clause for clause in build_clauses(self.table.layout, state) if clause.is_visited]
            name = "state 0 (start)" if number == 0 else f"state {number}"
            heading = f"{name}   {format_variables(state)}".strip()
            boxes.append(StateBox(heading, [_format_clause(clause, len(clauses) == 1) for clause in clauses]))
        return boxes

    @cached_property
    def caption(self) -> str:
        warning = self.table.warning and f"An approximation. {self.table.warning} "
        return (
            f"{warning}In each state, the first line that matches counts. None is a blank cell, or the "
            "input's end, and ↤ 0 rewinds. Lines that no sampled problem needed are in `extract` alone."
        )

    @cached_property
    def _drawn_boxes(self) -> list[StateBox]:
        """The `boxes` that fit in a figure, with their texts truncated."""
        boxes = []
        remaining_lines = _MAX_LINES
        for heading, lines in self.boxes:
            if remaining_lines <= 0:
                break
            truncated = [
                ([escape_missing_glyphs(truncate_text(text, _MAX_TEXT_LENGTH)) for text in texts], next_state)
                for texts, next_state in lines[:remaining_lines]
            ]
            boxes.append(StateBox(heading, truncated))
            remaining_lines -= len(lines) + 2
        return boxes

    @cached_property
    def _column_edges(self) -> list[float]:
        """The left edge of each column and the right edge of the last, in characters."""
        edges = [1.0]
        for texts in zip(
            self.columns, *(texts for box in self._drawn_boxes for texts, _ in box.lines), strict=True
        ):
            edges.append(edges[-1] + max(map(len, texts)) + 2)
        return edges

    @cached_property
    def _box_tops(self) -> list[float]:
        """The top of each box and the bottom of the last, in lines."""
        tops = [0.0]
        for box in self._drawn_boxes:
            tops.append(tops[-1] + len(box.lines) + 1.8)
        return tops

    @cached_property
    def _lanes(self) -> dict[int, tuple[int, list[float]]]:
        """For each target state: the vertical lane of its arrows, and the heights at which they start."""
        starts: dict[int, list[float]] = {}
        for state, box in enumerate(self._drawn_boxes):
            for index, (_, next_state) in enumerate(box.lines, start=1):
                if next_state is not None and next_state != state and next_state < len(self._drawn_boxes):
                    starts.setdefault(next_state, []).append(self._box_tops[state] + index)
        spans = {
            state: [bound(self._box_tops[state], *heights) for bound in (min, max)]
            for state, heights in starts.items()
        }
        lanes: dict[int, int] = {}
        for state, (top, bottom) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
            occupied = {
                lane for other, lane in lanes.items() if spans[other][0] <= bottom and top <= spans[other][1]
            }
            lanes[state] = min(set(range(1, len(occupied) + 2)) - occupied)
        return {state: (lane, starts[state]) for state, lane in lanes.items()}

    @property
    def _width(self) -> float:
        return max(
            self._column_edges[-1]
            + _LANE_WIDTH * (2 + max((lane for lane, _ in self._lanes.values()), default=0)),
            64,
        )

    @property
    def _footnote(self) -> list[str]:
        omitted_count = len(self.boxes) - len(self._drawn_boxes)
        note = f" {omitted_count:,} more states are on the page (.html)." if omitted_count else ""
        return textwrap.wrap(self.caption + note, int(1.2 * self._width))

    @property
    def inches(self) -> tuple[float, float]:
        return _CHARACTER_WIDTH * self._width + 0.2, _LINE_HEIGHT * (
            self._box_tops[-1] + len(self._footnote) + 4
        ) + 0.1

    def draw_on(self, figure: FigureBase) -> None:
        axes = figure.add_subplot()
        axes.set(xlim=(-0.5, self._width), ylim=(self._box_tops[-1] + len(self._footnote), -4))
        axes.axis("off")
        _draw_text(axes, 0, -3.2, truncate_text(self.title, int(0.8 * self._width)), family="sans", size=11)
        _draw_text(
            axes, 0, self._box_tops[-1] - 0.4, "\n".join(self._footnote), family="sans", size=8, va="top"
        )
        self._draw_line(axes, -1.4, self.columns, weight="bold")
        for (heading, lines), top in zip(self._drawn_boxes, self._box_tops, strict=False):
            for height, fill in ((len(lines) + 1.1, "#f7f7f7"), (1.05, "#dfe3ea")):
                style = "round,pad=0,rounding_size=0.3"
                axes.add_patch(
                    FancyBboxPatch(
                        (0, top - 0.55), self._column_edges[-1], height, style, fc=fill, ec=_TEXT_COLOUR
                    )
                )
            _draw_text(axes, 1, top, truncate_text(heading, int(self._column_edges[-1]) - 2), weight="bold")
            for index, (texts, _) in enumerate(lines, start=1):
                self._draw_line(axes, top + index, texts)
        for state, (lane, starts) in self._lanes.items():
            near = self._column_edges[-1]
            far = self._column_edges[-1] + _LANE_WIDTH * (lane + 0.5)
            top = self._box_tops[state]
            for start in starts:
                corners = Path([(near, start), (far, start), (far, top), (near, top)])
                axes.add_patch(
                    FancyArrowPatch(path=corners, arrowstyle="-|>", mutation_scale=9, color=_TEXT_COLOUR)
                )
                axes.plot(far, start, ".", color=_TEXT_COLOUR, markersize=4)

    def _draw_line(self, axes: Axes, height: float, texts: Sequence[str], weight: str = "normal") -> None:
        for name, left, text in zip(self.columns, self._column_edges, texts, strict=False):
            colour = {"read": _READ_COLOUR, "write": _WRITE_COLOUR, "store": _WRITE_COLOUR}.get(
                name.rstrip("2345678"), _TEXT_COLOUR
            )
            _draw_text(axes, left, height, text, color=colour, weight=weight)

    def html(self) -> str:
        values = {"columns": self.columns, "boxes": self.boxes, "caption": self.caption}
        return render_page("machines/ntm/visualization/diagram.html", self.title, None, **values)


def _format_clause(clause: Clause, is_only_clause: bool) -> tuple[list[str], int | None]:
    tests = " and ".join(f"{name} is {pattern}" for name, pattern in clause.patterns.items())
    expressions = ["" if text == "None" else text for text in (*clause.stored, clause.emitted)]
    next_state = None if clause.emitted == "END" else clause.next_state
    arrows = (_ARROWS[MOVES[move]] for move in clause.moves)
    return [
        tests or ("always" if is_only_clause else "otherwise"),
        *arrows,
        *expressions,
        "" if next_state is None else str(next_state),
    ], next_state


def _draw_text(axes: Axes, left: float, height: float, text: str, **style: object) -> None:
    style = {"family": "monospace", "size": 9, "va": "center", "color": _TEXT_COLOUR} | style
    if text:
        axes.text(left, height, text, parse_math=False, in_layout=False, **style)  # type: ignore[arg-type]
