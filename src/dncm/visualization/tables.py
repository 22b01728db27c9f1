"""Tables with a row for each step and a column for each channel, such as an example's hints."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from matplotlib.figure import FigureBase
from matplotlib.transforms import Bbox

from dncm.core.hint_format import HintFormat
from dncm.core.sequence import WAIT
from dncm.core.types import Json
from dncm.visualization.compression import encode_categories, pack_integers, pack_json
from dncm.visualization.labels import escape_missing_glyphs
from dncm.visualization.picture import Picture, render_page
from dncm.visualization.rich_text import (
    END_MARK,
    Phrase,
    format_phrase,
    format_symbol_value,
    format_symbols,
    get_font_style,
    make_symbol_phrase,
)

# These limits apply to a figure. A page shows everything.
_MAX_STEPS = 80
_MAX_SYMBOL_LENGTH = 24
_CHARACTER_WIDTH_INCHES = 0.08


class Entry(NamedTuple):
    """A channel's value at one step. `number` is a hint's weight, or an option's probability."""

    step: int
    channel: str
    phrase: Phrase
    number: float


@dataclass(frozen=True)
class StepTable:
    """A sparse table of steps by channels.

    Attributes:
        channels: The names of the columns.
        entries: The values, sorted by step. A cell may have any number of them.
        measure: The meaning of `Entry.number`.
    """

    channels: Sequence[str]
    entries: Sequence[Entry]
    measure: Literal["weight", "probability"]

    def prepend_channels(self, channels: Sequence[str]) -> StepTable:
        """Return a copy whose first columns are `channels`, even if those are empty."""
        return replace(self, channels=list(dict.fromkeys([*channels, *self.channels])))

    def as_json(self) -> dict[str, object]:
        """Return the argument of `stepTable` in table.js."""
        number_format = ".6g" if self.measure == "weight" else ".2f"
        values, value_codes = encode_categories((entry.channel, entry.phrase) for entry in self.entries)
        numbers, number_codes = encode_categories(
            format(entry.number, number_format) for entry in self.entries
        )
        return {
            "channels": list(self.channels),
            "measure": self.measure,
            "steps": pack_integers([entry.step for entry in self.entries]),
            "values": pack_json(values),
            "valueCodes": value_codes,
            "numbers": pack_json(numbers),
            "numberCodes": number_codes,
        }


def build_hint_table(hint_format: HintFormat, hints: Iterable[tuple[int, str, Json, float]]) -> StepTable:
    """Return the table of `hints`, each a step, a channel, a value and a weight as in an example file."""
    indexed_channels = {name for name, value_type in hint_format.types.items() if value_type.shape}

    def make_phrase(channel: str, value: Json) -> Phrase:
        if channel in indexed_channels:
            return f"{value[0]} holds ", format_symbol_value(value[1])
        return (
            make_option_phrase(value)
            if channel == "output"
            else make_symbol_phrase(_format_json_value(value))
        )

    entries = [
        Entry(step, channel, make_phrase(channel, value), weight) for step, channel, value, weight in hints
    ]
    entries.sort(key=lambda entry: entry.step)
    hinted_channels = dict.fromkeys(entry.channel for entry in entries)
    table = StepTable(list(hinted_channels), entries, "weight")
    return table.prepend_channels([name for name in hint_format.names if name in hinted_channels])


def make_option_phrase(option: object) -> Phrase:
    """Return the phrase for an option of a `Choice`: a label for None (the end) and `WAIT`, or a symbol."""
    if option is None:
        return END_MARK
    return ("wait",) if option == WAIT else make_symbol_phrase(option)


def _format_json_value(value: object) -> str:
    if type(value) in (str, int):
        return str(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


@runtime_checkable
class SupportsHintTable(Protocol):
    """A picture of an example that can also list its hints, including those that it does not draw."""

    def with_hints(self, hints: StepTable) -> Picture:
        """Return a copy of the picture whose page includes the table `hints`."""


@dataclass(frozen=True, eq=False, repr=False)
class HintPicture(Picture):
    """An example's hints as a table."""

    title: str
    problem: Sequence[str]
    answer: Sequence[str]
    hints: StepTable

    def __repr__(self) -> str:
        return f"<Picture of {self.title}: {self._step_count} steps>"

    @property
    def _step_count(self) -> int:
        return self.hints.entries[-1].step + 1 if self.hints.entries else 1

    @property
    def columns(self) -> list[str]:
        """The column headers."""
        return ["step", *self.hints.channels]

    @property
    def rows(self) -> list[list[str]]:
        """The cell texts of the figure, which has at most `_MAX_STEPS` rows."""
        row_count = min(self._step_count, _MAX_STEPS)
        rows = [[str(step), *[""] * len(self.hints.channels)] for step in range(row_count)]
        for (step, _, phrase, weight), column in self._list_figure_entries():
            text = format_phrase(phrase, _MAX_SYMBOL_LENGTH)
            if weight != 1:
                text += f" ×{weight:.3g}"
            rows[step][column] += f"; {text}" if rows[step][column] else text
        return rows

    def _list_figure_entries(self) -> list[tuple[Entry, int]]:
        """Return each entry that the figure shows, with the index of its column."""
        entries = (entry for entry in self.hints.entries if entry.step < _MAX_STEPS)
        return [(entry, 1 + self.hints.channels.index(entry.channel)) for entry in entries]

    @property
    def _column_widths(self) -> list[float]:
        columns = zip(self.columns, *self.rows, strict=True)
        return [
            _CHARACTER_WIDTH_INCHES * (2 + max(len(escape_missing_glyphs(text)) for text in texts))
            for texts in columns
        ]

    @property
    def inches(self) -> tuple[float, float]:
        return max(6, sum(self._column_widths)), 1.3 + 0.24 * min(self._step_count, _MAX_STEPS)

    def _format_heading(self) -> str:
        notes = []
        if self._step_count > _MAX_STEPS:
            notes.append(f"the first {_MAX_STEPS} of {self._step_count:,} steps")
        if any(entry.number != 1 for entry, _ in self._list_figure_entries()):
            notes.append("× marks a weight")
        heading = f"{self.title}\n{format_symbols(self.problem, 32)} → {format_symbols(self.answer, 32)}"
        return f"{heading}\n({'; '.join(notes)})" if notes else heading

    def draw_on(self, figure: FigureBase) -> None:
        figure.suptitle(self._format_heading(), fontsize=10, parse_math=False)
        axes = figure.add_subplot()
        axes.axis("off")
        table = axes.table(
            self.rows,
            colLabels=self.columns,
            colWidths=self._column_widths,
            cellLoc="center",
            bbox=Bbox.unit(),
        )
        table.auto_set_font_size(False)
        for cell in table.get_celld().values():
            cell.set(edgecolor="#ccc")
            cell.set_text_props(parse_math=False, fontsize=8)
        for entry, column in self._list_figure_entries():
            table[1 + entry.step, column].set_text_props(style=get_font_style(entry.phrase))
            table[1 + entry.step, column].set(facecolor="#ffd9a0")

    def html(self) -> str:
        words = [("input", list(self.problem)), ("answer", list(self.answer))]
        run = {"steps": self._step_count, "table": self.hints.as_json(), "words": words}
        return render_page("visualization/table.html", self.title, run)
