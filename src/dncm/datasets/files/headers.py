"""Heuristics that distinguish a text table's titles and header from its first example."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from dncm.core.errors import UserError
from dncm.datasets.files.columns import (
    DEFAULT_NAME_PAIRS,
    LayoutOptions,
    Row,
    get_columns_option,
    has_names,
    has_range,
)
from dncm.datasets.files.schema import Layout
from dncm.datasets.files.splitting import DEFAULT_SEPARATORS, MAX_TITLE_LINES

_COMMON_COLUMN_NAMES = {
    *chain.from_iterable(DEFAULT_NAME_PAIRS),
    *["in", "out", "label", "labels", "text", "sequence", "question", "answer", "problem", "solution"],
    *["lemma", "form", "tags", "command", "commands", "action", "actions", "word", "id", "index"],
}
_LETTER = re.compile(r"(?!(?<=[0-9])[eE][+-][0-9])[^\W\d_]")  # excludes the e of 1.0e+00


class TableStart(NamedTuple):
    """What precedes a table's examples, and its number of columns."""

    title_lines: list[int]
    skipped_line_count: int
    names: list[str]  # empty without a header
    width: int


def clean_names(cells: Sequence[str]) -> list[str]:
    """Return a header's names without pandas' "Unnamed: 0" placeholders and NumPy's "# " prefix."""
    return [re.sub(r"^Unnamed: \d+$|^# +", "", cell.strip()) for cell in cells]


def find_table_start(
    rows: list[Row],
    separator: str | None,
    options: LayoutOptions,
    stored_layout: Layout | None,
    source_name: str,
) -> TableStart:
    """Find the titles and the header among a table's first `rows`.

    Raises:
        UserError: A row could be either a header or an example.
    """
    width = _infer_width(rows)
    title_lines = list[int]()
    may_lack_header = bool(
        options.columns or separator not in DEFAULT_SEPARATORS or (stored_layout and not stored_layout.header)
    )
    option = get_columns_option(options, stored_layout)
    is_ragged = bool(option and has_range(option))
    for row_index, (line, cells) in enumerate(rows[: min(MAX_TITLE_LINES, len(rows) - 1)]):
        if options.header is False:
            break
        later_rows = [later_cells for _, later_cells in rows[row_index + 1 :]]
        # With a range, a row with only a label is an example whose input is empty.
        is_label = is_ragged and any(cells[0] == row[0] for row in later_rows)
        if not is_label and _is_title(cells, later_rows, width):
            title_lines.append(line)
            continue
        is_header = options.header or _is_header(cells, later_rows, may_lack_header or width > 2)
        if is_header is None and _is_numbering(cells) and stored_layout and not options.columns:
            is_header = stored_layout.header
        if is_header is False and width > 2 and not options.columns and _has_unnamed_header(stored_layout):
            is_header = _has_row_count(cells, later_rows) or None
        if is_header is None and not (_is_numbering(cells) and may_lack_header and separator != ","):
            raise UserError(
                f"{source_name}, line {line}: The row could be a header or an example. "
                "Pass --header yes or --header no."
            )
        if is_header:
            return TableStart(title_lines, line, clean_names(cells), max(width, len(cells)))
        break
    return TableStart(title_lines, title_lines[-1] if title_lines else 0, [], width)


def _infer_width(rows: list[Row]) -> int:
    """Return the most frequent cell count below any titles, without trailing columns that are empty."""
    body = [cells for _, cells in rows[min(MAX_TITLE_LINES, len(rows) // 2) :]]
    width_counts = Counter(len(cells) for cells in body if len(cells) > 1)
    width = max(width_counts, key=width_counts.__getitem__, default=2)
    while width > 2 and not any("".join(cells[width - 1 :]).strip() for cells in body):
        width -= 1
    return width


def _has_unnamed_header(layout: Layout | None) -> bool:
    """Return whether the training table had a header that did not name the selected columns."""
    return bool(layout and layout.header and layout.columns and not has_names(layout.columns))


def _has_row_count(cells: Sequence[str], later_rows: list[Sequence[str]]) -> bool:
    """Return whether one of `cells` is the number of `later_rows`, in a column whose other values repeat."""
    for index, cell in enumerate(cells):
        counts = Counter(row[index] for row in later_rows if index < len(row))
        if cell == str(len(later_rows)) and cell not in counts and min(counts.values(), default=0) > 2:
            return True
    return False


def _is_numbering(cells: Sequence[str]) -> bool:
    """Return whether `cells` are 0, 1, 2 and so on, which are pandas' default column names."""
    return len(cells) > 1 and list(cells) == list(map(str, range(len(cells))))


def _has_only_new_words(cells: Sequence[str], later_rows: list[Sequence[str]]) -> bool:
    """Return whether each non-empty cell has a letter, and a word that is in none of `later_rows`."""
    later_words = {word for row in later_rows for cell in row for word in cell.split()}
    return all(
        _LETTER.search(cell) and not later_words.issuperset(cell.split()) for cell in cells if cell.strip()
    )


def _has_text_above_numbers(cells: Sequence[str], later_rows: list[Sequence[str]]) -> bool:
    """Return whether some cell has a letter, and the column below it has none."""
    body = later_rows[min(MAX_TITLE_LINES, len(later_rows) // 2) :]
    return any(
        _LETTER.search(cell) and not any(_LETTER.search("".join(row[index : index + 1])) for row in body)
        for index, cell in enumerate(cells)
    )


def _is_title(cells: Sequence[str], later_rows: list[Sequence[str]], width: int) -> bool:
    """Return whether the row is a title.

    A spreadsheet pads a title with empty cells, so that it resembles an example with an empty output.
    """
    if len(cells) == 1:
        return True
    if not cells[0].strip() or "".join(cells[1:]).strip() or not _has_only_new_words(cells, later_rows):
        return False
    body = later_rows[MAX_TITLE_LINES // 4 :]
    has_empty_outputs = any(row[1:] and not "".join(row[1:]).strip() for row in body)
    # If no input has spaces, every row may be a new word.
    has_spaces = any(" " in row[0].strip() for row in (cells, *later_rows))
    return _has_text_above_numbers(cells, later_rows) or width > 2 or (has_spaces and not has_empty_outputs)


def _is_header(cells: Sequence[str], later_rows: list[Sequence[str]], may_lack_header: bool) -> bool | None:
    """Return whether the row is a header, or None if that is ambiguous.

    Unless the table `may_lack_header`, any row of distinct new words is ambiguous.
    """
    filled = [cell.strip().lower() for cell in cells if cell.strip()]
    has_index = not cells[0].strip() and all(row[0] == str(index) for index, row in enumerate(later_rows))
    common_names = _COMMON_COLUMN_NAMES.intersection(filled)
    if len(common_names) > 1 or (has_index and len(cells) > 2):
        return True
    names = cells
    if _is_numbering(cells[:2]):  # as in 0,1,2,label
        names = [cell for index, cell in enumerate(cells) if cell != str(index)]
    if _has_only_new_words(names, later_rows) and _has_text_above_numbers(cells, later_rows):
        return True
    if _is_numbering(cells):
        return True if len(cells) > 2 and not set(chain.from_iterable(later_rows)).issuperset(cells) else None
    resembles_header = _has_only_new_words(cells, later_rows) and len(set(filled)) == len(filled) > 1
    return None if resembles_header and (common_names or not may_lack_header) else False
