"""Parses text tables: CSV, TSV, custom separators, `IN: … OUT: …` lines, and two parallel files."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from dncm.core.errors import UserError
from dncm.datasets.files.abbadingo import (
    DEFAULT_COLUMNS,
    PREFIX_WIDTH,
    check_lengths,
    find_count_line,
    has_declared_length,
)
from dncm.datasets.files.columns import (
    ColumnSelection,
    LayoutOptions,
    Row,
    count_filled_width,
    find_columns,
    get_columns_option,
    get_max_width,
    has_names,
    list_candidate_options,
    select_columns,
)
from dncm.datasets.files.headers import clean_names, find_table_start
from dncm.datasets.files.ranges import reject_truncated_rows
from dncm.datasets.files.row_selection import select_cells
from dncm.datasets.files.rows import RowStream
from dncm.datasets.files.schema import Layout
from dncm.datasets.files.splitting import (
    CSV_SEPARATORS,
    DEFAULT_SEPARATORS,
    MAX_TITLE_LINES,
    LineSplitter,
    are_quotes_symbols,
    detect_splitter,
    escape_quote_symbols,
)
from dncm.datasets.files.text_file import MAX_LINE_CHARACTERS
from dncm.datasets.files.validation_errors import ErrorCollector


def read_delimited(
    head: list[str],
    remaining_lines: Iterator[str],
    suffix: str,
    options: LayoutOptions,
    stored_layout: Layout | None,
    errors: ErrorCollector,
) -> RowStream:
    """Detect a text table's layout from its first lines, `head`, and stream its rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    separators = _list_separators(options, stored_layout)
    if options.header is not False and (header := _find_header(head, separators, options, stored_layout)):
        splitter, start, names = header
        title_lines = [line for line, _ in splitter.split_rows(head[: start - 1])]
        width = len(names)
    elif stream := _read_abbadingo(head, remaining_lines, options, stored_layout, errors):
        return stream
    else:
        splitter = detect_splitter(head, separators, suffix, errors.name)
        title_lines, start, names, width = find_table_start(
            list(splitter.split_rows(head)), splitter.separator, options, stored_layout, errors.name
        )
    lines: Iterable[str] = chain(head[start:], remaining_lines)
    has_quoted_header = start > 0 and head[start - 1].startswith('"')
    if splitter.separator == "\t" and not has_quoted_header:
        if are_quotes_symbols(head[start:], width):
            splitter = replace(splitter, has_quoting=False)
        else:
            lines = escape_quote_symbols(lines)
    sample = [cells for _, cells in splitter.split_rows(head[start:])]
    if names and _has_row_names(sample, len(names), has_quoted_header):
        names = ["", *names]
        width = len(names)
    range_width = max(map(count_filled_width, sample), default=0)
    columns = select_columns(errors.name, options.columns, stored_layout, names, width, range_width)
    if not options.columns and "hints" in map(str.lower, names):
        raise UserError(f"{errors.name}, line {start}: A CSV cannot contain hints. Use JSON Lines.")
    blank_lines = list[int]()
    extra_columns = set[int]()
    rows = splitter.split_rows(lines, start + 1, errors, blank_lines)
    if columns.has_ranges:
        rows = reject_truncated_rows(rows, sample, columns, get_max_width(options, stored_layout), errors)
    rows = select_cells(rows, sample, columns, splitter.separator, options, errors, extra_columns)
    custom_separator = None if splitter.separator in DEFAULT_SEPARATORS else splitter.separator
    return RowStream(rows, columns, custom_separator, title_lines, blank_lines, extra_columns)


def _list_separators(options: LayoutOptions, stored_layout: Layout | None) -> list[str]:
    if options.separator:
        return [options.separator]
    if stored_layout and stored_layout.separator:
        return [stored_layout.separator, *DEFAULT_SEPARATORS]
    return list(DEFAULT_SEPARATORS)


def _read_abbadingo(
    head: list[str],
    remaining_lines: Iterator[str],
    options: LayoutOptions,
    stored_layout: Layout | None,
    errors: ErrorCollector,
) -> RowStream | None:
    """Read rows of `label length symbols…`, or return None if `head` has another layout.

    Without a line of counts, the layout is recognised only if a range of columns selects the symbols.
    """
    option = get_columns_option(options, stored_layout)
    selection = option and find_columns(option, [], PREFIX_WIDTH + 1)
    selects_symbols = bool(selection and selection.has_ranges and selection.min_width == PREFIX_WIDTH)
    for separator in [options.separator] if options.separator else CSV_SEPARATORS:
        splitter = LineSplitter(separator)
        if not any(
            has_declared_length(cells) for _, cells in splitter.split_rows(head[: 2 * MAX_TITLE_LINES])
        ):
            continue
        head_rows = list(splitter.split_rows(head))
        count_line = find_count_line(head_rows, MAX_TITLE_LINES)
        is_headerless = selects_symbols and not options.header
        if count_line or (is_headerless and all(has_declared_length(cells) for _, cells in head_rows)):
            break
    else:
        return None
    start = count_line.line if count_line else 0
    sample = [cells for line, cells in head_rows if line > start]
    width = max(PREFIX_WIDTH + 1, *map(count_filled_width, sample))
    option = option if options.columns or selects_symbols else DEFAULT_COLUMNS
    columns = select_columns(errors.name, option, None, [], width)
    if not columns.has_ranges and width > PREFIX_WIDTH + 1:
        raise UserError(
            f"The rows of {errors.name} are a label, a length and symbols, which single columns would "
            f"truncate. Pass --columns {' '.join(DEFAULT_COLUMNS)}"
        )
    rows = splitter.split_rows(chain(head[start:], remaining_lines), start + 1, errors)
    if count_line:
        rows = check_lengths(rows, errors)
    rows = reject_truncated_rows(rows, sample, columns, PREFIX_WIDTH, errors)
    extra_columns = set[int]()
    rows = select_cells(rows, sample, columns, separator, options, errors, extra_columns)
    title_lines = [line for line, _ in head_rows if line < start]
    custom_separator = None if separator in DEFAULT_SEPARATORS else separator
    return RowStream(rows, columns, custom_separator, title_lines, (), extra_columns, count_line)


def _find_header(
    head: list[str], separators: Sequence[str], options: LayoutOptions, stored_layout: Layout | None
) -> tuple[LineSplitter, int, list[str]] | None:
    """Find the first line that some separator splits into the requested, stored or default column names.

    Returns:
        A splitter for that separator, the line's number, and all its names. None if there is no such line.
    """
    candidates = list(filter(has_names, list_candidate_options(options.columns, stored_layout, True)))
    for line_number, line in enumerate(head[:MAX_TITLE_LINES], start=1):
        for separator in separators:
            for _, cells in LineSplitter(separator, skips_spaces=True).split_rows([line]):
                names = clean_names(cells)
                if any(find_columns(option, names, len(names)) for option in candidates):
                    return LineSplitter(separator, skips_spaces=f"{separator} " in line), line_number, names
    return None


def _has_row_names(sample: list[Sequence[str]], header_width: int, has_quoted_header: bool) -> bool:
    """Return whether rows are numbered from 1 in a column that has no header cell, as R writes them."""
    is_numbered = all(
        len(cells) == header_width + 1 and cells[0] == str(number)
        for number, cells in enumerate(sample, start=1)
    )
    return is_numbered and len(sample) > (0 if has_quoted_header else 2)


def read_parallel_files(inputs: Iterator[str], outputs: Iterator[str], names: Sequence[str]) -> RowStream:
    """Pair the lines of two files. An empty line is an example, unless the other file has ended."""

    def iterate_rows() -> Iterator[Row]:
        for line, (problem, answer) in enumerate(zip_longest(inputs, outputs), start=1):
            if problem is not None and answer is not None:
                yield line, (problem.removesuffix("\n"), answer.removesuffix("\n"))
            elif (problem or answer or "").strip():
                longer, shorter = names if answer is None else names[::-1]
                raise UserError(
                    f"{longer} has a line {line}, and {shorter} has none. Pass files with equal line counts."
                )

    return RowStream(iterate_rows(), ColumnSelection([0], [1], names, 2))
