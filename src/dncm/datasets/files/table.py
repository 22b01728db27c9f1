"""Reads any source (a file, two files, a pipe, a DataFrame or pairs) into a table of untokenised cells."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TypedDict

lazy import pandas as pd

from dncm.core.errors import UserError, brief, format_ranges
from dncm.core.symbols import SYMBOL_TYPES, Symbol, Word, as_word
from dncm.core.types import Json
from dncm.datasets.files.abbadingo import CountLine
from dncm.datasets.files.columns import Column, ColumnSelection, LayoutOptions, to_columns_option
from dncm.datasets.files.delimited import read_delimited, read_parallel_files
from dncm.datasets.files.extras import EXTRA_FIELD_TYPES, Extras
from dncm.datasets.files.json_array import is_json_array, parse_json_array
from dncm.datasets.files.records import enumerate_python_records, parse_json_lines, read_records
from dncm.datasets.files.rows import RowStream
from dncm.datasets.files.schema import Layout
from dncm.datasets.files.text_file import (
    BOM,
    STANDARD_INPUT,
    check_lines,
    format_source_name,
    get_format_suffix,
    read_chunks,
    read_lines,
)
from dncm.datasets.files.validation_errors import ErrorCollector
from dncm.runtime.files import is_readable_by_all

MAX_FILE_BYTES = 10_000_000_000
MAX_EXAMPLES = 5_000_000
# The head is the start of a file, from which its layout is detected.
_MIN_HEAD_LINES = 21
_MAX_HEAD_LINES = 1000
_MAX_HEAD_CHARACTERS = 200_000
_MAX_LISTED_COLUMNS = 12
_PLACEHOLDER_LABELS = (-1, "?")  # in the unlabelled test files of Abbadingo and StaMinA
_STRING_TYPES = frozenset({str})
_JSON_START = re.compile(r'\s*\[?\s*\{\s*"|[\[{]\s*$')

type Cell = str | Word
type FilePath = str | PathLike[str]
type DataSource = FilePath | pd.DataFrame | Iterable[object] | Table


@dataclass(frozen=True)
class Table:
    """The selected cells of a source. `str(table)` describes how it was read.

    Attributes:
        errors: The errors in single rows, which have not been raised yet.
        lines: Each row's line number.
        cells: One list of cells for each of `columns.selectors`.
        extras: The hints, calls and setup.
        layout: The detected layout, for reading similar tables.
        dropped_columns: The unused columns, in the syntax of `--columns`.
        title_lines: The lines that were skipped above the table.
        blank_lines: The lines that were skipped because they have only separators.
        is_public: Whether every user of this computer can read the source.
        count_line: The line of counts that was skipped, if any.
        stored_layout: The layout of the run that the table was read for, if any.
    """

    errors: ErrorCollector
    lines: Sequence[int]
    cells: list[list[Cell]]
    columns: ColumnSelection
    extras: Extras
    layout: Layout
    dropped_columns: Sequence[str]
    title_lines: Sequence[int]
    blank_lines: Sequence[int]
    is_public: bool
    count_line: CountLine | None = None
    stored_layout: Layout | None = None

    @property
    def name(self) -> str:
        return self.errors.name

    def find_placeholder(self) -> Symbol | None:
        """Return the label that marks all rows as unlabelled, or None. Only a table with a range has one."""
        outputs = self.cells[-1]
        if self.columns.has_ranges and outputs:
            for placeholder in _PLACEHOLDER_LABELS:
                if all(cell == str(placeholder) for cell in outputs):
                    return placeholder
        return None

    def require_labels(self) -> None:
        """Raise `UserError` if the rows are unlabelled."""
        if placeholder := self.find_placeholder():
            raise UserError(
                f"Every label in {self.name} is {placeholder}, which marks a row as unlabelled. "
                "To predict the labels, use run --data."
            )

    def __str__(self) -> str:
        row_count = len(self.lines)
        inputs = _format_column(self.columns.format_selectors(self.columns.inputs))
        outputs = _format_column(self.columns.format_selectors(self.columns.outputs))
        noun = "row" if row_count == 1 else "rows"
        text = f"Read {row_count:,} {noun} of {self.name}: inputs from {inputs}, outputs from {outputs}."
        if dropped := self.dropped_columns:
            ellipsis = ", ..." if len(dropped) > _MAX_LISTED_COLUMNS else ""
            text += f" Dropped {', '.join(map(_format_column, dropped[:_MAX_LISTED_COLUMNS]))}{ellipsis}."
        if self.title_lines:
            text += f" Skipped a title on line {format_ranges(self.title_lines)}."
        if self.count_line:
            text += f" Skipped the counts on line {self.count_line.line}"
            declared_count = self.count_line.row_count
            text += "." if declared_count == row_count else f", which declare {declared_count:,} rows."
        if blank_lines := self.blank_lines:
            text += f" Skipped {len(blank_lines):,} with empty cells only, from line {blank_lines[0]}."
        return text


def _format_column(column: str) -> str:
    return f"column {column}" if re.fullmatch(r"[0-9+-]+", column) else brief(column)


class Reading(TypedDict, total=False):
    """Options for reading an example file: the optional keywords of the functions that take `data`.

    Attributes:
        outputs: A file with the output for each line of `data`, which then contains only inputs.
        columns: The columns of the input and the output, by name or by number from 1, as in
            ("lemma", "form"). "1+3" or [1, 3] joins columns, and "1-8" is a range with one symbol in each.
            The open range "3-" extends to the end of each row.
        separator: The text between columns. By default a comma, a semicolon, a tab or a bar is detected.
        encoding: The file's text encoding. By default UTF-8.
        header: Whether the table's first row names its columns. It is required only if that is ambiguous.
        labels: Whether each output is one symbol, such as TRUE. By default it is inferred from the outputs.
    """

    outputs: FilePath | None
    columns: Sequence[Column] | None
    separator: str | None
    encoding: str | None
    header: bool | None
    labels: bool | None


def read_table(
    data: DataSource,
    outputs: FilePath | None = None,
    columns: Sequence[Column] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    labels: bool | None = None,
    stored_layout: Layout | None = None,
) -> Table:
    """Read `data` into cells, with the options that `Reading` describes. A `Table` is returned unchanged.

    Errors in single rows are collected in `Table.errors`, for the caller to raise together with its own.
    `stored_layout`, the layout of a run's training table, is tried before the defaults, but after options.
    """
    if isinstance(data, Table):
        return data
    if separator is not None and (not separator or "\n" in separator):
        raise UserError(
            f"The separator cannot be {brief(separator)}. Pass the text between input and output."
        )
    for name, flag in (("header", header), ("labels", labels)):
        if flag is not None and not isinstance(flag, bool):
            raise UserError(f"`{name}` cannot be {brief(flag)}. Pass True or False.")
    options = LayoutOptions(
        to_columns_option(columns), "\t" if separator in ("\\t", "tab") else separator, header
    )
    paths = [Path(source) for source in (data, outputs) if isinstance(source, str | PathLike)]
    extras = Extras()
    if not isinstance(data, str | PathLike):
        if outputs is not None or separator or encoding or header is not None:
            raise UserError("`outputs`, `separator`, `encoding` and `header` apply only to files. Omit them.")
        errors = ErrorCollector("the DataFrame" if hasattr(data, "itertuples") else "the data", "row")
        stream = read_records(enumerate_python_records(data, options), options, stored_layout, errors, extras)
    elif outputs is not None:
        if options.columns or options.separator or options.header or paths[0] == paths[1]:
            raise UserError(
                "--outputs is a second file, with a line for each input. Omit either it, or --columns, "
                "--separator and --header."
            )
        names = list(map(format_source_name, paths))
        errors = ErrorCollector(" and ".join(names))
        input_lines, output_lines = (read_lines(path, MAX_FILE_BYTES, encoding) for path in paths)
        stream = read_parallel_files(input_lines, output_lines, names)
    else:
        errors = ErrorCollector(format_source_name(paths[0]))
        stream = _read_file(paths[0], encoding, options, stored_layout, errors, extras)

    lines, cells = _collect_columns(stream, errors)
    return Table(
        errors,
        lines=lines,
        cells=cells,
        columns=stream.columns,
        extras=extras,
        # Two parallel files imply nothing about the layout of a table.
        layout=_make_layout(stream, labels) if outputs is None else Layout(labels=labels),
        dropped_columns=_list_dropped_columns(stream, extras),
        title_lines=stream.title_lines,
        blank_lines=stream.blank_lines,
        is_public=bool(paths) and all(path != STANDARD_INPUT and is_readable_by_all(path) for path in paths),
        count_line=stream.count_line,
        stored_layout=stored_layout,
    )


def _make_layout(stream: RowStream, labels: bool | None) -> Layout:
    columns = stream.columns
    return Layout(
        columns=(columns.format_selectors(columns.inputs), columns.format_selectors(columns.outputs)),
        separator=stream.separator,
        header=bool(columns.names),
        width=columns.width if columns.has_ranges else None,
        labels=labels,
    )


def _list_dropped_columns(stream: RowStream, extras: Extras) -> list[str]:
    indices = [*stream.columns.unused_indices, *sorted(stream.extra_columns)]
    names = [stream.columns.format_selectors([index]) for index in indices] + extras.dropped_fields
    return [name for name in dict.fromkeys(names) if name.lower() not in EXTRA_FIELD_TYPES]


def _read_file(
    path: Path,
    encoding: str | None,
    options: LayoutOptions,
    stored_layout: Layout | None,
    errors: ErrorCollector,
    extras: Extras,
) -> RowStream:
    """Parse a JSON array, JSON Lines or delimited text, depending on the suffix and the first lines."""
    chunks = read_chunks(path, MAX_FILE_BYTES, encoding)
    peeked_chunks = list[str]()
    first_lines = list[str]()
    for chunk in islice(chunks, _MAX_HEAD_LINES):
        peeked_chunks.append(chunk)
        if (line := chunk.removeprefix(BOM)).strip():
            first_lines.append(line)
        if len(first_lines) == 2:
            break
    suffix = get_format_suffix(path)
    is_json = suffix in (".jsonl", ".json", ".ndjson") or any(map(_JSON_START.match, first_lines[:1]))
    is_json = is_json and not options.separator
    if is_json and is_json_array(first_lines, suffix):
        errors.unit = "example"
        peeked_chunks[0] = peeked_chunks[0].removeprefix(BOM)
        records = parse_json_array(chain(peeked_chunks, chunks), errors)
        return read_records(records, options, stored_layout, errors, extras)
    lines = check_lines(chain(peeked_chunks, chunks), errors.name)
    if is_json:
        return read_records(parse_json_lines(lines, errors), options, stored_layout, errors, extras)
    head = list[str]()
    character_count = 0
    for line in islice(lines, _MAX_HEAD_LINES):
        head.append(line)
        character_count += len(line)
        if character_count > _MAX_HEAD_CHARACTERS and len(head) >= _MIN_HEAD_LINES:
            break
    return read_delimited(head, lines, suffix, options, stored_layout, errors)


def _collect_columns(stream: RowStream, errors: ErrorCollector) -> tuple[Sequence[int], list[list[Cell]]]:
    """Consume `stream`, and return each valid row's line number and the cells by column."""
    lines = array("q")
    flat_cells = list[Cell]()
    roles = ["input"] * len(stream.columns.inputs) + ["output"] * len(stream.columns.outputs)
    for line, cells in islice(stream.rows, MAX_EXAMPLES):
        try:
            if _STRING_TYPES.issuperset(map(type, cells)):
                flat_cells += cells
            else:
                flat_cells += list(map(_to_cell, cells, roles, strict=True))  # all of the row or none
            lines.append(line)
        except UserError as error:
            errors.add_error(line, str(error))
    if next(stream.rows, None):
        raise UserError(f"{errors.name} exceeds the limit of {MAX_EXAMPLES:,} examples. Split it.")
    return lines, [flat_cells[index :: len(roles)] for index in range(len(roles))]


def _to_cell(value: Json, role: str) -> Cell:
    """Convert a record's `value` to text or a word. A scalar number becomes text, as it is in a CSV."""
    if type(value) is str:
        return value
    if type(value) is list and SYMBOL_TYPES.issuperset(map(type, value)):
        return tuple(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return str(value)
    if value is None or value != value:
        raise UserError(
            f'The {role} is null. Write "" if it is empty, as pandas reads it with keep_default_na=False.'
        )
    if isinstance(value, int | float):
        return str(_normalize_scalar(value))
    if isinstance(value, list | tuple | range):
        word = tuple(map(_normalize_scalar, as_word(value)))
        if SYMBOL_TYPES.issuperset(map(type, word)):
            return word
    raise UserError(f"The {role} must be text, or a flat list of integers and strings.")


def _normalize_scalar(value: Json) -> Json:
    """Convert a boolean to a string and an integral float to an integer."""
    if isinstance(value, bool):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
