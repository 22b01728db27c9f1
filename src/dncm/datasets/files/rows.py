"""The result that the parser of each format returns to `read_table`."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dncm.datasets.files.abbadingo import CountLine
from dncm.datasets.files.columns import ColumnSelection, Row


class RowStream(NamedTuple):
    """A source's rows, parsed lazily, and its detected layout.

    Attributes:
        rows: Each row's line number, with one cell for each of `columns.selectors`.
        separator: The separator to store in the `Layout`. None if it is detected without an option.
        title_lines: The lines that were skipped above the table.
        blank_lines: The lines with only separators. Complete once `rows` is exhausted.
        extra_columns: The indices of dropped cells beyond the table's width. Complete once `rows` is
            exhausted.
        count_line: The first line of the Abbadingo layout, if any.
    """

    rows: Iterator[Row]
    columns: ColumnSelection
    separator: str | None = None
    title_lines: Sequence[int] = ()
    blank_lines: Sequence[int] = ()
    extra_columns: Collection[int] = ()
    count_line: CountLine | None = None
