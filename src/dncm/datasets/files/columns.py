"""Selects the columns of a table, or the fields of a record, that contain the input and the output."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from dncm.core.errors import UserError, brief
from dncm.core.symbols import parse_numeric_symbol
from dncm.core.types import Json
from dncm.datasets.files.schema import Layout

type Column = int | str | Sequence[int | str]
"""The input's or the output's columns in the Python API: a name, a number from 1, or several to join."""

type ColumnsOption = tuple[str, str]
"""The two values of `--columns`, such as ("1+3", "label")."""

type Selector = int | slice
"""A column index from 0, or a range of columns with one symbol in each. An open range has no stop."""

Row = tuple[int, Sequence[Json]]
"""A line number, and the cells of the row that starts there."""

DEFAULT_NAME_PAIRS = (("input", "output"), ("source", "target"), ("src", "tgt"), ("inputs", "outputs"))
FIRST_TWO_COLUMNS = ("1", "2")
_NUMBER_OR_RANGE = re.compile(r"([1-9]\d{0,8})(-([1-9]\d{0,8})?)?")


class LayoutOptions(NamedTuple):
    """The user's `--columns`, `--separator` and `--header`. None means that it is to be detected."""

    columns: ColumnsOption | None = None
    separator: str | None = None
    header: bool | None = None


@dataclass(frozen=True)
class ColumnSelection:
    """The columns of one table that form the input and the output.

    Attributes:
        names: The names of all columns. Empty if the table has no header.
        width: The number of all columns.
    """

    inputs: list[Selector]
    outputs: list[Selector]
    names: Sequence[str]
    width: int

    @property
    def selectors(self) -> list[Selector]:
        return [*self.inputs, *self.outputs]

    @property
    def ranges(self) -> list[slice]:
        return [selector for selector in self.selectors if isinstance(selector, slice)]

    @property
    def single_indices(self) -> list[int]:
        return [selector for selector in self.selectors if isinstance(selector, int)]

    @property
    def unused_indices(self) -> list[int]:
        indices = range(self.width)
        used = {*self.single_indices, *(index for span in self.ranges for index in indices[span])}
        return [index for index in indices if index not in used]

    @property
    def has_ranges(self) -> bool:
        return bool(self.ranges)

    @property
    def min_width(self) -> int:
        """The number of cells that every row needs. A range may be empty."""
        return max(1, *(index + 1 for index in self.single_indices), *(span.start for span in self.ranges))

    @property
    def selected_end(self) -> int:
        """The index after the last selected column, not counting the cells of an open range."""
        return max([self.min_width, *(span.stop or 0 for span in self.ranges)])

    def find_overlap(self, open_range: slice) -> int | None:
        """Return the first index in `open_range` that another selector includes, or None."""
        spans = [*self.ranges, *(slice(index, index + 1) for index in self.single_indices)]
        overlapping = [span for span in spans if span.stop is None or span.stop > open_range.start]
        indices = [max(span.start, open_range.start) for span in overlapping if span != open_range]
        return min(indices, default=None)

    def format_option(self, old_range: slice, new_range: slice) -> str:
        """Format the `--columns` option in which `new_range` replaces `old_range`."""
        sides = [
            [new_range if selector == old_range else selector for selector in side]
            for side in (self.inputs, self.outputs)
        ]
        return shlex.join(["--columns", *map(self.format_selectors, sides)])

    def suggest_open_range(self, closed_range: slice) -> str | None:
        """Return the option that opens `closed_range`, or None if that would overlap another selector."""
        open_range = slice(closed_range.start, None)
        selectors = [open_range if selector == closed_range else selector for selector in self.selectors]
        is_valid = replace(self, inputs=selectors, outputs=[]).find_overlap(open_range) is None
        return self.format_option(closed_range, open_range) if is_valid else None

    def make_cell_getter(self) -> Callable[[Sequence[Json]], tuple[Json, ...]]:
        """Return a function from a row's cells to one cell per selector. A range gives a list of symbols."""
        selectors = self.selectors
        if not self.has_ranges:
            return itemgetter(*selectors)
        return lambda row: tuple(
            [_parse_range(row[key]) if type(key) is slice else row[key] for key in selectors]
        )

    def format_selectors(self, selectors: Iterable[Selector]) -> str:
        """Format `selectors` as one value of `--columns`, by name where that is unambiguous."""
        return "+".join(map(self._format_selector, selectors))

    def _format_selector(self, selector: Selector) -> str:
        if isinstance(selector, slice):
            return f"{selector.start + 1}-{selector.stop or ''}"
        name = self.names[selector] if selector < len(self.names) else ""
        return name if name and not _NUMBER_OR_RANGE.fullmatch(name) and name != "0" else str(selector + 1)


def is_filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def count_filled_width(cells: Sequence[object]) -> int:
    """Return the number of `cells` without the empty ones that pad the row."""
    width = len(cells)
    while width and not is_filled(cells[width - 1]):
        width -= 1
    return width


def _parse_range(cells: Sequence[Json]) -> list[Json]:
    """Return the symbols in a range of `cells`, without the empty cells that pad a short row."""
    try:
        symbols: list[Json] = list(map(parse_numeric_symbol, map(str.strip, cells)))
    except TypeError:  # a record's cells need not be strings
        symbols = [parse_numeric_symbol(cell.strip()) if isinstance(cell, str) else cell for cell in cells]
    while symbols and symbols[-1] in ("", None):
        symbols.pop()
    return symbols


def to_columns_option(columns: Sequence[Column] | None) -> ColumnsOption | None:
    """Convert the `columns` argument of the Python API to the values of `--columns`."""
    if columns is None:
        return None
    if not isinstance(columns, list | tuple) or len(columns) != 2:
        raise UserError(f'`columns` cannot be {brief(columns)}. Pass two, as in ("source", "target").')
    inputs, outputs = (side if isinstance(side, list | tuple) else [side] for side in columns)
    return "+".join(map(str, inputs)), "+".join(map(str, outputs))


def has_names(option: ColumnsOption) -> bool:
    """Return whether `option` selects any column by name rather than by number."""
    return not all(_NUMBER_OR_RANGE.fullmatch(term.strip()) for text in option for term in text.split("+"))


def has_range(option: ColumnsOption) -> bool:
    """Return whether `option` selects a range of columns."""
    matches = (_NUMBER_OR_RANGE.fullmatch(term.strip()) for text in option for term in text.split("+"))
    return any(match and match[2] for match in matches)


def find_columns(
    option: ColumnsOption, names: Sequence[str], width: int, range_width: int = 0
) -> ColumnSelection | None:
    """Resolve `option` for a table with these `names` and this `width`. Return None if a column is missing.

    With a range, rows differ in length, and the table is `range_width` wide if that exceeds `width`.
    """
    width = max(width, range_width) if has_range(option) else width
    indices = {name.strip().lower(): index for index, name in reversed(list(enumerate(names)))}

    def parse_selector(term: str) -> Selector | None:
        if not (match := _NUMBER_OR_RANGE.fullmatch(term)):
            return indices.get(term) if term and term != "0" else None
        start = int(match[1]) - 1
        stop = int(match[3]) if match[3] else None
        if start >= min(width, stop or width):
            return None
        return slice(start, stop) if match[2] else start

    sides = []
    for text in (value.strip().lower() for value in option):
        terms = [text] if text in indices else text.split("+")
        selectors = [selector for term in terms if (selector := parse_selector(term.strip())) is not None]
        if len(selectors) < len(terms):
            return None
        sides.append(selectors)
    inputs, outputs = sides
    return ColumnSelection(inputs, outputs, names, width)


def list_candidate_options(
    requested: ColumnsOption | None, stored_layout: Layout | None, has_header: bool
) -> list[ColumnsOption]:
    """Return the options to try, in order. `stored_layout` is that of a run's training table."""
    if requested:
        return [requested]
    if not (stored_layout and stored_layout.columns):
        return list(DEFAULT_NAME_PAIRS)
    if stored_layout.header == has_header:
        return [stored_layout.columns, *DEFAULT_NAME_PAIRS]
    if has_names(stored_layout.columns):
        return list(DEFAULT_NAME_PAIRS)
    return [*DEFAULT_NAME_PAIRS, stored_layout.columns]


def get_columns_option(options: LayoutOptions, stored_layout: Layout | None) -> ColumnsOption | None:
    """Return the user's `--columns`, or else the training table's."""
    return options.columns or (stored_layout.columns if stored_layout else None)


def get_max_width(options: LayoutOptions, stored_layout: Layout | None) -> int | None:
    """Return the training table's width if its columns are reused: a range must not truncate a wider row."""
    return stored_layout.width if stored_layout and not options.columns else None


def select_columns(
    source_name: str,
    requested: ColumnsOption | None,
    stored_layout: Layout | None,
    names: Sequence[str],
    width: int,
    range_width: int = 0,
) -> ColumnSelection:
    """Resolve the `requested` columns, or else the stored or the default ones, as `find_columns` does.

    Raises:
        UserError: No candidate matches the table, or the match is ambiguous.
    """
    candidates = list_candidate_options(requested, stored_layout, bool(names))
    if not requested:  # two unnamed columns are unambiguous, also after pandas' index column
        if width == 2 and list(names) in ([], ["0", "1"]):
            candidates.append(FIRST_TWO_COLUMNS)
        if list(names) == ["", "0", "1"]:
            candidates.append(("2", "3"))
    for option in candidates:
        if columns := find_columns(option, names, width, range_width):
            if not requested or has_names(requested):
                _check_unique_names(source_name, columns)
            _check_open_ranges(source_name, columns)
            return columns
    actual = f"the columns {brief(', '.join(names), 200)}" if names else f"{width} columns and no header"
    cause = f"--columns {' '.join(requested)} does not match" if requested else "the selection is ambiguous"
    raise UserError(
        f"{source_name} has {actual}, so {cause}. Pass --columns IN OUT, by name or by number from 1."
    )


def _check_unique_names(source_name: str, columns: ColumnSelection) -> None:
    names = [name.strip().lower() for name in columns.names]
    for name in (names[index] for index in columns.single_indices if index < len(names)):
        if name and names.count(name) > 1:
            raise UserError(f"{source_name} has two columns named {name!r}. Select one by its number.")


def _check_open_ranges(source_name: str, columns: ColumnSelection) -> None:
    """Raise `UserError` if an open range includes another selected column, such as the output."""
    for span in columns.ranges:
        if span.stop is None and (index := columns.find_overlap(span)) is not None:
            fix = "Select each column once."
            if index > span.start:
                fix = f"Close the range: {columns.format_option(span, slice(span.start, index))}"
            raise UserError(
                f"In {source_name}, the open range {columns.format_selectors([span])} includes column "
                f"{index + 1}, which is selected separately. {fix}"
            )
