"""A JSON file that is one array of examples, parsed incrementally so that it is never fully in memory."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

from pydantic_core import from_json

from dncm.core.errors import UserError
from dncm.core.types import Json
from dncm.datasets.files import text_file
from dncm.datasets.files.validation_errors import ErrorCollector

_MIN_READ_CHARACTERS = 100_000
_MAX_TOKEN_CHARACTERS = 16  # of a literal or an escape sequence
_NON_SPACE = re.compile(r"[^ \t\r\n]")
_ARRAY_START = re.compile(r"\s*\[\s*(?:\{|\]\s*$|$)")
_NESTED_START = re.compile(r"\s*\[\s*\[")
_DECODER = json.JSONDecoder(parse_int=str)  # only delimits values, so it need not convert integers


def is_json_array(first_lines: Sequence[str], suffix: str) -> bool:
    """Return whether the first two non-blank lines of a JSON file start an array rather than JSON Lines."""
    first, *others = first_lines or [""]
    if _ARRAY_START.match(first):
        return True
    is_json_lines = bool(others) and first.rstrip().endswith("]") and others[0].lstrip().startswith("[")
    return suffix == ".json" and bool(_NESTED_START.match(first)) and not is_json_lines


def parse_json_array(chunks: Iterator[str], errors: ErrorCollector) -> Iterator[tuple[int, Json]]:
    """Yield each element with its number from 1, and record its line and column in `errors`."""
    scanner = _ArrayScanner(chunks, errors.name)
    scanner.consume_character("[")
    number = 0
    while scanner.peek_character() != "]":
        if number:
            scanner.consume_character(",", "',' or ']'")
        number += 1
        scanner.peek_character()
        errors.record_position(*scanner.get_position())
        text = scanner.read_value()
        try:
            yield number, from_json(text)
        except ValueError as error:
            errors.add_error(
                number, f"The example is not valid JSON ({str(error).partition(' at line')[0]})."
            )
    scanner.consume_character("]")
    if scanner.peek_character():
        scanner.raise_error("Text follows the end of the array. Write one array, or one example per line.")


class _ArrayScanner:
    """A cursor over text chunks, which buffers only the text that it has not consumed."""

    def __init__(self, chunks: Iterator[str], source_name: str) -> None:
        self._chunks = chunks
        self._source_name = source_name
        self._buffer = ""
        self._index = 0
        self._is_complete = False  # whether the buffer reaches the end of the file
        self._line = 1
        self._line_start = 0  # negative if the line starts before the buffer

    def get_position(self) -> tuple[int, int]:
        """Return the cursor's line and column, both from 1."""
        return self._line, self._index - self._line_start + 1

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while not (match := _NON_SPACE.search(self._buffer, self._index)):
            self._advance_cursor(len(self._buffer))
            if not self._extend_buffer():
                return ""
        self._advance_cursor(match.start())
        return match[0]

    def consume_character(self, character: str, expected: str | None = None) -> None:
        if (actual := self.peek_character()) != character:
            cause = f"expected {expected or repr(character)}, not {repr(actual) if actual else 'the end'}"
            self.raise_error(f"The text is not valid JSON ({cause}).")
        self._index += 1

    def read_value(self) -> str:
        """Consume the value at the cursor, and return its text."""
        limit = text_file.MAX_LINE_CHARACTERS
        while (end := self._find_value_end()) is None and len(self._buffer) - self._index <= limit:
            self._is_complete = not self._extend_buffer()
        if end is None or end - self._index > limit:
            self.raise_error(f"The example exceeds the limit of {limit:,} characters.")
        text = self._buffer[self._index : end]
        self._advance_cursor(end)
        return text

    def _find_value_end(self) -> int | None:
        """Return the index after the value at the cursor, or None if the buffer may end within it."""
        try:
            _, end = _DECODER.raw_decode(self._buffer, self._index)
        except RecursionError:
            self.raise_error("The example is nested too deeply.")
        except json.JSONDecodeError as error:
            # The decoder reports a truncated string at its start, and any other token near the buffer's end.
            is_near_end = len(self._buffer) - error.pos < _MAX_TOKEN_CHARACTERS
            if (is_near_end or error.msg.startswith("Unterminated")) and not self._is_complete:
                return None
            self._advance_cursor(error.pos)
            self.raise_error(f"The text is not valid JSON ({error.msg.removesuffix(' at')}).")
        return end

    def raise_error(self, message: str) -> NoReturn:
        line, column = self.get_position()
        raise UserError(f"{self._source_name}, line {line}, column {column}: {message}") from None

    def _advance_cursor(self, index: int) -> None:
        if newline_count := self._buffer.count("\n", self._index, index):
            self._line += newline_count
            self._line_start = self._buffer.rindex("\n", self._index, index) + 1
        self._index = index

    def _extend_buffer(self) -> bool:
        """Double the unconsumed text, so that retries take linear time. Return False at EOF."""
        missing_count = max(len(self._buffer) - self._index, _MIN_READ_CHARACTERS)
        chunks = []
        while missing_count > 0 and (chunk := next(self._chunks, "")):
            chunks.append(chunk)
            missing_count -= len(chunk)
        if chunks:
            self._buffer = "".join([self._buffer[self._index :], *chunks])
            self._line_start -= self._index
            self._index = 0
        return bool(chunks)
