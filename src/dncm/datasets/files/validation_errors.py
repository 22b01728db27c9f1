"""Collects the validation errors of a data source, so that one exception reports them all."""

from array import array
from bisect import insort

from dncm.core.errors import UserError

MAX_REPORTED_ERRORS = 20


class ErrorCollector:
    """Counts a source's errors, and stores the `MAX_REPORTED_ERRORS` with the lowest line numbers.

    Attributes:
        name: The source's name in messages, such as a path.
        unit: What a line number counts: "line", "row" for Python data, or "example" for a JSON array.
    """

    def __init__(self, name: str, unit: str = "line") -> None:
        self.name = name
        self.unit = unit
        self._error_count = 0
        self._reported: list[tuple[int, int, str]] = []  # sorted (line, insertion order, message)
        self._positions = array("q")  # the line and the column of each element of a JSON array

    def record_position(self, line: int, column: int) -> None:
        """Record where the next element of a JSON array starts."""
        self._positions.extend((line, column))

    def format_location(self, number: int) -> str:
        """Format the source location of the line, row or array element with this `number`."""
        if not self._positions:
            return f"{self.unit} {number}"
        line, column = self._positions[2 * number - 2 : 2 * number]
        return f"{self.unit} {number} (line {line}, column {column})"

    def make_empty_error(self) -> UserError:
        """Return the error for a source without examples."""
        fix = "Its array is empty." if self.unit == "example" else f"Write one example per {self.unit}."
        return UserError(f"{self.name} contains no examples. {fix}")

    def add_error(self, line: int, message: str) -> None:
        """Record an error, unless it duplicates a stored one."""
        if any((line, message) == (other_line, text) for other_line, _, text in self._reported):
            return
        self._error_count += 1
        insort(self._reported, (line, self._error_count, message))
        del self._reported[MAX_REPORTED_ERRORS:]

    def add_unreported(self, error_count: int) -> None:
        """Count errors that come too late in the source to be reported."""
        self._error_count += error_count

    def raise_if_errors(self) -> None:
        """Raise a `UserError` that lists the recorded errors, if there are any."""
        lines = [f"{self.format_location(line)}: {message}" for line, _, message in self._reported]
        if self._error_count == 1:
            raise UserError(f"{self.name}, {lines[0]}")
        if self._error_count > MAX_REPORTED_ERRORS:
            lines.append(f"and {self._error_count - MAX_REPORTED_ERRORS:,} more")
        if self._error_count:
            raise UserError("\n  ".join([f"{self.name} has {self._error_count:,} errors:", *lines]))
