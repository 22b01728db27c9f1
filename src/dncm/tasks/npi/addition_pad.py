"""The addition pad: four rows of digits, with a pointer on each."""

from collections.abc import Hashable, Iterator
from itertools import product
from typing import ClassVar, Self, cast

from dncm import ACT, Call, Observation, Outlined, PadRow, Scene, Word

from .numerals import PLUS, split_numbers
from .pads import CHANGE, LEFT, RIGHT, describe_move

BLANK = 10
ROWS = FIRST, SECOND, CARRY, OUTPUT = 1, 2, 3, 4
WRITE = CHANGE
_ROW_NAMES = {FIRST: "input 1", SECOND: "input 2", CARRY: "carry", OUTPUT: "output"}
_EDGE = -1  # in an outline: the carry pointer has no cell to its right


class AdditionPad(Outlined):
    """Columns are indexed from the units digit. Rows extend with blanks to the left, without limit."""

    name: ClassVar = "addition"
    fields: ClassVar = dict.fromkeys(("first", "second", "carry", "output"), BLANK + 1)

    def __init__(self, problem: Word) -> None:
        first, second = split_numbers(problem)
        self._rows = [first[::-1], second[::-1], [BLANK], [BLANK]]
        self._columns = [0] * len(ROWS)

    def observe(self) -> Observation:
        (first, second, carry, output) = self._rows
        (a, b, c, d) = self._columns
        return first[a], second[b], carry[c], output[d]

    def act(self, action: int, row: int, digit: int, /) -> None:
        if row not in ROWS:
            return
        cells = self._rows[row - 1]
        column = self._columns[row - 1]
        if action == WRITE:
            cells[column] = digit
        elif action == RIGHT:
            self._columns[row - 1] = max(column - 1, 0)
        elif action == LEFT:
            self._columns[row - 1] = column + 1
            if column + 1 == len(cells):
                cells.append(BLANK)

    def answer(self) -> Word:
        """Return the output row. A blank between its digits becomes an underscore."""
        return tuple(
            cell if cell == "_" else int(cell) for cell in _format_row(self._rows[-1], "_").lstrip("_")
        )

    def scene(self) -> Scene:
        width = max(map(len, self._rows))
        rows = zip(_ROW_NAMES.values(), self._rows, self._columns, strict=True)
        return Scene(
            [
                PadRow(name, _format_row(row, " ").rjust(width), [width - 1 - column])
                for name, row, column in rows
            ]
        )

    def describe(self, call: Call) -> str:
        action, row, digit = call.arguments
        if call.program == ACT and action == WRITE and row in ROWS:
            return f"ACT write {digit} to {_ROW_NAMES[row]}"
        return describe_move(call, _ROW_NAMES)

    def outline(self) -> Hashable | None:
        """Return the four digits under the pointers, and the two neighbours of the carry pointer's cell.

        A state has an outline only if three invariants hold. Left of an input's pointer, no digit follows a
        blank. The carry row contains only ones, at most one cell left of its pointer. The output is blank
        left of its pointer.
        """
        first, second, carry, output = (
            row[column:] for row, column in zip(self._rows, self._columns, strict=True)
        )
        tails = [row[row.index(BLANK) :] for row in (first, second) if BLANK in row]
        if {*carry[2:], *output[1:], *(cell for row in tails for cell in row)} - {BLANK}:
            return None
        if set(self._rows[2]) - {BLANK, 1}:
            return None
        right = self._rows[2][self._columns[2] - 1] if self._columns[2] else _EDGE
        return self.observe(), right, [*carry, BLANK][1]

    @classmethod
    def witnesses(cls, outline: Hashable) -> Iterator[Self]:
        """Yield pads with this `outline`. An action reveals at most one cell, so all rows share `unknown`."""
        (first, second, carry, output), right, left = cast(tuple[Observation, int, int], outline)
        for unknown, column in [(BLANK, 0), *product(range(BLANK + 1), [1])]:
            pad = cls((0, PLUS, 0))
            passed_carries = [] if right == _EDGE else [*[[], [1], [BLANK]][unknown % 3], right]
            passed_cells = [unknown] * column
            inputs = [
                [*passed_cells, digit, BLANK if digit == BLANK else unknown] for digit in (first, second)
            ]
            pad._rows = [*inputs, [*passed_carries, carry, left], [*passed_cells, output]]
            pad._columns = [column, column, len(passed_carries), column]
            yield pad

    @classmethod
    def small_problems(cls) -> Iterator[Word]:
        return ((first, PLUS, second) for first, second in product(range(10), repeat=2))


def _format_row(cells: list[int], blank: str) -> str:
    """Return the row `cells` as text, most significant digit first, with `blank` for each blank cell."""
    return "".join(blank if cell == BLANK else str(cell) for cell in reversed(cells))
