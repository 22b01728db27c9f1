"""Validates the rows of a text table against its layout, and extracts the selected cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from dncm.core.errors import UserError, brief
from dncm.datasets.files.columns import ColumnSelection, LayoutOptions, Row, count_filled_width
from dncm.datasets.files.headers import clean_names
from dncm.datasets.files.splitting import CSV_SEPARATORS, MAX_TITLE_LINES
from dncm.datasets.files.validation_errors import ErrorCollector

_UNCLOSED_QUOTE_MESSAGE = "A quote opens here and closes in a later row. Use JSON Lines for such text."


def select_cells(
    rows: Iterator[Row],
    sample: list[Sequence[str]],
    columns: ColumnSelection,
    separator: str | None,
    options: LayoutOptions,
    errors: ErrorCollector,
    extra_columns: set[int],
) -> Iterator[Row]:
    """Yield the selected cells of each valid row, skip repeated headers, and add other rows to `errors`.

    Args:
        sample: The cells of the first rows.
        separator: The table's separator, or None for lines of the form `IN: … OUT: …`.
        extra_columns: Receives the indices of dropped cells beyond the table's width.
    """
    names = [name.lower() for name in columns.names]
    width = columns.width
    get_cells = columns.make_cell_getter()
    last_index = columns.min_width - 1
    overflow_indices = [] if options.columns else _find_overflow_columns(columns, sample)
    is_tab_separated = separator == "\t"
    drops_extra_cells = is_tab_separated and bool(options.columns) and not names and not columns.has_ranges
    is_ragged = columns.has_ranges or drops_extra_cells
    # Concatenated files repeat the header. Comparing one cell first keeps the test for that cheap.
    last_name = names[last_index] if last_index < len(names) and not names[last_index].isdecimal() else None
    repeated_cells = {cell for cell, count in Counter(chain.from_iterable(sample)).items() if count > 1}

    def is_header(cells: Sequence[str]) -> bool:
        return [name.lower() for name in clean_names(cells)] == names

    def is_example(cells: Sequence[str]) -> bool:
        """Tell a row with an empty input from a comment: it has an index, or a label that other rows have."""
        return any(cell.isdecimal() or cell in repeated_cells for cell in cells if cell)

    for line, cells in rows:
        if len(cells) <= last_index:
            message = f"The column {columns.format_selectors([last_index])!r} is missing."
            errors.add_error(line, message if separator else "The line is not of the form IN: ... OUT: ...")
        elif len(cells) > width and not is_ragged and "".join(cells[width:]).strip():
            reference = "header" if names else "other rows"
            fix = "Quote a cell that contains" if separator in CSV_SEPARATORS else "No cell may contain"
            errors.add_error(line, f"The row has more cells than the {reference}. {fix} {separator!r}.")
        elif overflow_indices and (overflow := _find_first_filled(cells, overflow_indices)):
            raise UserError(
                f"{errors.name}, line {line}: {brief(overflow)} is in a column without a name. If the "
                f"symbols span several columns, pass their range, as in --columns 1-{width - 1} {width}. To "
                "drop that column, select the others with --columns."
            )
        elif last_name is None or cells[last_index].strip().lower() != last_name or not is_header(cells):
            selected = get_cells(cells)
            if drops_extra_cells and len(cells) > width:
                extra_columns.update(range(width, count_filled_width(cells)))
            if is_tab_separated and any(
                "\t" in cell and "\n" in cell for cell in selected if isinstance(cell, str)
            ):
                errors.add_error(line, _UNCLOSED_QUOTE_MESSAGE)
            elif selected[0] == [] and len(cells) == 1 and not is_example(cells):
                errors.add_error(
                    line, f"No other row has the label {brief(cells[0])}. If it is a note, delete it."
                )
            elif any(selected) or not separator or is_example(cells):
                yield line, selected
            else:
                errors.add_error(
                    line, "The row has neither an input nor an output. If it is a note, delete it."
                )


def _find_overflow_columns(columns: ColumnSelection, sample: list[Sequence[str]]) -> list[int]:
    """Return the unnamed columns after a selected one, which may continue a cell with unquoted separators.

    A column of row numbers or identifiers is excluded.
    """

    def is_row_identifier(index: int) -> bool:
        values = ["".join(cells[index : index + 1]).strip() for cells in sample]
        is_unique = len(set(values)) == len(values) > MAX_TITLE_LINES
        return is_unique or values == list(map(str, range(len(sample))))

    following = [index + 1 for index in columns.single_indices]
    unnamed = [index for index in following if columns.names[index : index + 1] == [""]]
    return [index for index in unnamed if index in columns.unused_indices and not is_row_identifier(index)]


def _find_first_filled(cells: Sequence[str], indices: Iterable[int]) -> str:
    return next(filter(None, (cells[index].strip() for index in indices if index < len(cells))), "")
