"""Parses examples from records: JSON objects or lists, the rows of a DataFrame, or Python pairs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, repeat
from operator import itemgetter

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from dncm.core.errors import UserError, brief
from dncm.core.types import Json
from dncm.datasets.files.columns import (
    DEFAULT_NAME_PAIRS,
    FIRST_TWO_COLUMNS,
    ColumnSelection,
    LayoutOptions,
    Row,
    get_columns_option,
    get_max_width,
    has_names,
    has_range,
    select_columns,
)
from dncm.datasets.files.extras import EXTRA_FIELD_TYPES, Extras, format_validation_error, is_typo
from dncm.datasets.files.ranges import RangedFields, reject_truncated_rows
from dncm.datasets.files.rows import RowStream
from dncm.datasets.files.schema import Layout
from dncm.datasets.files.validation_errors import ErrorCollector

type NumberedRecord = tuple[int, Json]

_SAMPLE_SIZE = 1000
_MAX_DROPPED_FIELDS = 100
_INVALID_RECORD_MESSAGE = (
    'The value is not an example. Write an object, such as {"input": [0, 1], "output": [1]}.'
)


def parse_json_lines(lines: Iterable[str], errors: ErrorCollector) -> Iterator[NumberedRecord]:
    """Yield each non-blank line's number and value, and add invalid JSON to `errors`."""
    is_first = True
    for line_number, line in enumerate(lines, start=1):
        if not line or line.isspace():
            continue
        if is_first and _is_document_start(line):
            raise UserError(
                f"{errors.name} is one JSON document, but not an array of examples. Write an array, as "
                'pandas does with to_json(orient="records"), or one whole example per line.'
            )
        is_first = False
        try:
            yield line_number, from_json(line)
        except ValueError as error:
            cause = str(error).partition(" at line")[0]
            errors.add_error(
                line_number, f"The line is not valid JSON ({cause}). Write one whole example per line."
            )


def _is_document_start(line: str) -> bool:
    if line.strip() == "{":
        return True
    with suppress(ValueError):  # by default, pandas writes each column as an object
        return isinstance(value := from_json(line), dict) and set(map(type, value.values())) == {dict}
    return False


def enumerate_python_records(data: Json, options: LayoutOptions) -> Iterator[NumberedRecord]:
    """Return the rows of a DataFrame or of any other iterable as records, numbered from 1."""
    if hasattr(data, "itertuples"):
        rows = data.astype(object).where(data.notna(), None).itertuples(index=False, name=None)
        if any(isinstance(name, str) for name in data):
            rows = map(dict, map(zip, repeat(list(map(str, data))), rows))
        return enumerate(rows, start=1)
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes):
        fix = "Pass a file's path, a DataFrame, or pairs of input and output."
        raise UserError(f"`data` cannot be {brief(data)}. {fix}")
    uses_names = bool(options.columns and has_names(options.columns))
    return enumerate((row if type(row) is dict else _to_record(row, uses_names) for row in data), start=1)


def _to_record(row: Json, uses_names: bool) -> Json:
    """Convert a row from pandas' `itertuples` or `iterrows` to a dict, and an array to a list.

    Any other named tuple of two fields stays a pair, unless the `columns` option `uses_names`.
    """
    if fields := getattr(row, "_fields", None):
        is_pair = len(fields) == 2 and fields[0] != "Index" and fields[::-1] not in DEFAULT_NAME_PAIRS
        return row if is_pair and not uses_names else row._asdict()
    if type(row) is tuple and len(row) == 2 and hasattr(row[1], "iloc") and row[1].name == row[0]:
        return row[1].dropna().to_dict() if isinstance(row[1].index[0], str) else list(row[1])
    return list(row) if isinstance(row, np.ndarray) else row


def read_records(
    records: Iterator[NumberedRecord],
    options: LayoutOptions,
    stored_layout: Layout | None,
    errors: ErrorCollector,
    extras: Extras,
) -> RowStream:
    """Stream the selected fields of `records`. The first valid record defines the fields and their order.

    Hints, calls and the setup are added to `extras` as the stream is consumed.
    """
    is_python_data = errors.unit == "row"
    option = get_columns_option(options, stored_layout)
    sample_size = _SAMPLE_SIZE if option and has_range(option) else 0
    for line, first_record in records:
        if isinstance(first_record, Mapping):
            names = list(map(str, first_record))
            while sample_size and names and names[-1].lower() in EXTRA_FIELD_TYPES:  # no range includes these
                names.pop()
            # The first record may lack every field of a range, if its input is empty.
            head = [(line, first_record), *islice(records, sample_size)]
            range_width = max(len(record) for _, record in head if isinstance(record, Mapping))
            columns = select_columns(
                errors.name, options.columns, stored_layout, names, len(names), range_width
            )
            columns = replace(columns, width=len(names))
            return RowStream(_read_mappings(chain(head, records), columns, errors, extras), columns)
        accepts_lists = errors.unit != "line" or (option and not has_names(option))
        if accepts_lists and isinstance(first_record, list | tuple):
            width = len(first_record)
            head = [(line, first_record), *islice(records, sample_size)]
            sample = [record for _, record in head if isinstance(record, list | tuple)]
            option = options.columns or (FIRST_TWO_COLUMNS if is_python_data and width == 2 else None)
            columns = select_columns(errors.name, option, stored_layout, [], width, max(map(len, sample)))
            rows = _check_lists(chain(head, records), columns, errors)
            if columns.has_ranges:
                max_width = get_max_width(options, stored_layout)
                rows = reject_truncated_rows(rows, sample, columns, max_width, errors)
            get_cells = columns.make_cell_getter()
            return RowStream(((number, get_cells(cells)) for number, cells in rows), columns)
        if is_python_data:
            errors.add_error(
                line, f"{brief(first_record)} is not a pair. For two files, pass `data` and `outputs`."
            )
        else:
            errors.add_error(line, _INVALID_RECORD_MESSAGE)
    errors.raise_if_errors()
    raise errors.make_empty_error()


def _check_lists(
    records: Iterable[NumberedRecord], columns: ColumnSelection, errors: ErrorCollector
) -> Iterator[Row]:
    """Yield the records that are lists of a valid length. With a range, lengths may differ."""
    is_ragged = columns.has_ranges
    min_width = columns.min_width
    expected = f"at least {min_width} fields" if is_ragged else f"{columns.width} fields, as the first is"
    for line, record in records:
        is_list = isinstance(record, list | tuple)
        if is_list and (len(record) >= min_width if is_ragged else len(record) == columns.width):
            yield line, record
        else:
            errors.add_error(line, f"{brief(record)} is not a list of {expected}.")


def _read_mappings(
    records: Iterable[NumberedRecord], columns: ColumnSelection, errors: ErrorCollector, extras: Extras
) -> Iterator[Row]:
    """Yield the selected fields of each valid mapping, and add its other fields to `extras`."""
    unused_indices = columns.unused_indices
    used_names = [name for index, name in enumerate(columns.names) if index not in unused_indices]
    canonical_names = {name.lower(): name for name in (*EXTRA_FIELD_TYPES, *used_names)}
    known_names = {*used_names, *EXTRA_FIELD_TYPES}
    is_first = True
    ranged_fields = RangedFields(columns, EXTRA_FIELD_TYPES) if columns.has_ranges else None
    get_cells = (
        ranged_fields.select_cells
        if ranged_fields
        else itemgetter(*columns.make_cell_getter()(columns.names))
    )
    for line, record in records:
        try:
            if type(record) is not dict and not isinstance(record, Mapping):
                raise UserError(_INVALID_RECORD_MESSAGE)
            if not known_names.issuperset(record):
                for name in ranged_fields.add_fields(record) if ranged_fields else ():
                    known_names.add(name)
                    canonical_names[name.strip().lower()] = name
                record = _normalize_names(record, canonical_names, known_names, extras.dropped_fields)
            cells = get_cells(record)
            if ranged_fields or len(record) > len(used_names):
                extras.add_record(line, record, is_first)
            yield line, cells
        except KeyError as error:
            errors.add_error(line, f"The field {error} is missing.")
        except UserError as error:
            errors.add_error(line, str(error))
        except ValidationError as error:
            for message in dict.fromkeys(map(format_validation_error, error.errors(include_url=False))):
                errors.add_error(line, message)
        is_first = False


def _normalize_names(
    record: Mapping[Json, Json],
    canonical_names: Mapping[str, str],
    known_names: set[str],
    dropped_fields: list[str],
) -> dict[str, Json]:
    """Return `record` with its field names in the first record's letter case.

    Args:
        canonical_names: From each used name in lower case to that name in the first record.
        known_names: The names that need no normalisation. It receives unused names that are not typos.
        dropped_fields: Receives the unused names.

    Raises:
        UserError: A field's name and type suggest a typo for `hints`, `calls` or `setup`.
    """
    for name, value in record.items():
        if name not in known_names and (lowercase := str(name).strip().lower()) not in canonical_names:
            suggestion = next((field for field in EXTRA_FIELD_TYPES if is_typo(lowercase, field)), None)
            if suggestion and suggestion not in record and isinstance(value, EXTRA_FIELD_TYPES[suggestion]):
                raise UserError(f"Unknown field {brief(name)}. Did you mean {suggestion!r}?")
            if not suggestion:
                known_names.add(name)
            if len(dropped_fields) < _MAX_DROPPED_FIELDS and str(name) not in dropped_fields:
                dropped_fields.append(str(name))
    return {canonical_names.get(str(name).strip().lower(), name): value for name, value in record.items()}


def format_json_line(row: Mapping[str, Json]) -> str:
    """Format `row` as a line of JSON Lines, with its line feed and without escaping non-ASCII text."""
    return json.dumps(row, ensure_ascii=False) + "\n"
