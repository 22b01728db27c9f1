"""The Abbadingo layout: a line of counts, then rows of `label length symbols…`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dncm.datasets.files.columns import Row, count_filled_width
from dncm.datasets.files.validation_errors import ErrorCollector

DEFAULT_COLUMNS = ("3-", "1")
PREFIX_WIDTH = 2  # the label and the length


class CountLine(NamedTuple):
    """The line that declares a file's number of rows and its alphabet size."""

    line: int
    row_count: int


def find_count_line(rows: Sequence[Row], max_title_count: int) -> CountLine | None:
    """Return the line of two counts, if most of the `rows` below it declare their own length."""
    for index, (line, cells) in enumerate(rows[: max_title_count + 1]):
        if has_declared_length(cells):
            return None
        if count_filled_width(cells) == 2 and all(map(_is_count, cells[:2])):
            body = [cells for _, cells in rows[index + 1 :]]
            if 2 * sum(map(has_declared_length, body)) <= len(body):
                return None
            has_symbols = any(count_filled_width(cells) > PREFIX_WIDTH for cells in body)
            return CountLine(line, int(cells[0])) if has_symbols else None
    return None


def has_declared_length(cells: Sequence[str]) -> bool:
    """Return whether the second cell is the number of cells that follow it."""
    return len(cells) > 1 and cells[1].strip() == str(count_filled_width(cells) - PREFIX_WIDTH)


def check_lengths(rows: Iterable[Row], errors: ErrorCollector) -> Iterator[Row]:
    """Yield the `rows` whose declared length is correct, and add an error for each other row."""
    for row in rows:
        line, cells = row
        is_unpadded_match = len(cells) > 1 and cells[1] == str(len(cells) - PREFIX_WIDTH) and cells[-1]
        if is_unpadded_match or has_declared_length(cells):  # the first test is the fast path
            yield row
        elif (symbol_count := count_filled_width(cells) - PREFIX_WIDTH) < 0:
            errors.add_error(line, "The length is missing. Write a label, a length and the symbols.")
        else:
            errors.add_error(
                line, f"Column 2 declares the length {cells[1]}, but the length is {symbol_count}."
            )


def _is_count(cell: str) -> bool:
    return cell.strip().isdecimal() and len(cell) < 19
