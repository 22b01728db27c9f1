"""Column ranges over rows of different lengths, none of which may be truncated."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NoReturn

from dncm.core.errors import UserError, brief
from dncm.core.types import Json
from dncm.datasets.files.columns import ColumnSelection, Row, count_filled_width, is_filled
from dncm.datasets.files.validation_errors import ErrorCollector


def reject_truncated_rows(
    rows: Iterable[Row],
    sample: Sequence[Sequence[Json]],
    columns: ColumnSelection,
    max_width: int | None,
    errors: ErrorCollector,
) -> Iterator[Row]:
    """Yield `rows`, and raise `UserError` at the first that has a surplus cell after a closed range.

    A cell is surplus unless its column is selected, has a name, or is a separate column in `sample`: filled
    in every row, or detached from the range.

    Args:
        max_width: If not None, no unnamed column from this index on counts as a separate column.
    """
    if not (stops := [span.stop for span in columns.ranges if span.stop is not None]):
        yield from rows
        return
    is_open = len(stops) < len(columns.ranges)
    end = columns.selected_end if is_open else max(columns.width, columns.selected_end)
    unnamed = [
        index
        for index in columns.unused_indices
        if index >= min(stops) and not "".join(columns.names[index : index + 1])
    ]
    eligible = [index for index in unnamed if max_width is None or index < max_width]
    constant = [index for index in eligible if all(_has_value(row, index) for row in sample)]
    detached = [index for index in eligible if _is_detached(sample, columns, index)]
    surplus = sorted({*unnamed} - {*constant, *detached})
    min_width = max({*constant} - {*detached}, default=-1) + 1
    first_row = None
    for row in rows:
        cells = row[1]
        first_row = first_row or row
        for index in surplus:
            if _has_value(cells, index):
                _raise_truncation(row, index, columns, errors)
        if len(cells) > end and not is_open and count_filled_width(cells) > end:
            _raise_truncation(row, count_filled_width(cells) - 1, columns, errors)
        if len(cells) < min_width:  # only the sample has a constant width
            _raise_truncation(first_row, min_width - 1, columns, errors)
        yield row


def _has_value(cells: Sequence[Json], index: int) -> bool:
    return index < len(cells) and is_filled(cells[index])


def _is_detached(sample: Sequence[Sequence[Json]], columns: ColumnSelection, index: int) -> bool:
    """Return whether column `index` cannot be the continuation of a sequence.

    It cannot if it is filled after an empty cell, or if it follows a selected single column and shares no
    value with the columns before it.
    """
    rows = [row for row in sample if _has_value(row, index)]
    if not all(_has_value(row, index - 1) for row in rows):
        return True
    if not rows or index - 1 not in columns.single_indices:
        return False
    return {str(row[index]) for row in rows}.isdisjoint(str(cell) for row in sample for cell in row[:index])


def _raise_truncation(row: Row, index: int, columns: ColumnSelection, errors: ErrorCollector) -> NoReturn:
    line, cells = row
    preceding = [span for span in columns.ranges if span.stop is not None and span.stop <= index]
    closed_range = max(preceding, key=lambda span: span.stop)
    if option := columns.suggest_open_range(closed_range):
        fix = f"To read each row to its end, open the range: {option}"
    else:
        fix = "Correct --columns, or name that column in a header to drop it."
    raise UserError(
        f"{errors.name}, {errors.format_location(line)}: Column {index + 1} contains {brief(cells[index])}, "
        f"after the range {columns.format_selectors([closed_range])}, so the row would be truncated. {fix}"
    )


class RangedFields:
    """Selects ranges of fields from mappings. Fields are numbered in the order of their first occurrence."""

    def __init__(self, columns: ColumnSelection, reserved_names: Iterable[str]) -> None:
        self._reserved_names = list(reserved_names)
        self._ranges = columns.ranges
        self._get_cells = columns.make_cell_getter()
        self._names = list(columns.names)
        self._single_indices = columns.single_indices

    def add_fields(self, record: Mapping[Json, Json]) -> list[str]:
        """Number the new fields of `record`, and return those that a range selects."""
        known = {name.strip().lower() for name in (*self._names, *self._reserved_names)}
        added = [name for name in map(str, record) if name.strip().lower() not in known]
        self._names += added
        return [name for span in self._ranges for name in self._names[span] if name in added]

    def select_cells(self, record: Mapping[str, Json]) -> tuple[Json, ...]:
        """Return one cell for each selector. Only a field outside the ranges must be present."""
        for index in self._single_indices:
            if index >= len(self._names):
                raise UserError(f"Field {index + 1} is missing.")
            if self._names[index] not in record:
                raise KeyError(self._names[index])
        return self._get_cells([record.get(name) for name in self._names])
