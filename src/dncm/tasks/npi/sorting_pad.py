"""The sorting pad: an array with two pointers on it, and a third that counts sweeps."""

from collections.abc import Hashable, Iterator
from itertools import product
from typing import ClassVar, Self, cast

from dncm import ACT, Call, Observation, Outlined, PadRow, Scene, Word

from .pads import CHANGE, LEFT, RIGHT, describe_move

POINTERS = FIRST, SECOND, COUNTER = 1, 2, 3
SWAP = CHANGE
_POINTER_NAMES = {FIRST: "pointer 1", SECOND: "pointer 2", COUNTER: "counter"}
_FLAGS = ("first_at_start", "first_at_end", "second_at_start", "second_at_end", "counter_at_end")


class SortingPad(Outlined):
    """Pointers start on the first cell and stop at both ends. No flag compares the two values."""

    name: ClassVar = "sorting"
    fields: ClassVar = {"first": 10, "second": 10, **dict.fromkeys(_FLAGS, 2)}

    def __init__(self, problem: Word) -> None:
        self._array = list(problem)
        self._last_index = len(problem) - 1
        self._positions = [0] * len(POINTERS)

    def observe(self) -> Observation:
        (first, second, counter) = self._positions
        array = self._array
        last = self._last_index
        return (
            array[first],
            array[second],
            not first,
            first == last,
            not second,
            second == last,
            counter == last,
        )

    def act(self, action: int, pointer: int, _: int, /) -> None:
        array = self._array
        positions = self._positions
        if action == SWAP:
            array[positions[0]], array[positions[1]] = array[positions[1]], array[positions[0]]
        elif pointer in POINTERS:
            if action == RIGHT and positions[pointer - 1] < self._last_index:
                positions[pointer - 1] += 1
            elif action == LEFT and positions[pointer - 1]:
                positions[pointer - 1] -= 1

    def answer(self) -> Word:
        return tuple(self._array)

    def scene(self) -> Scene:
        array = PadRow("array", "".join(map(str, self._array)), self._positions[:2])
        return Scene([array, PadRow("sweeps", " " * len(self._array), self._positions[2:])])

    def describe(self, call: Call) -> str:
        is_swap = call.program == ACT and call.arguments[0] == SWAP
        return "ACT swap" if is_swap else describe_move(call, _POINTER_NAMES)

    def outline(self) -> Hashable | None:
        """Return the observation and the second pointer's offset from the first, or None if it exceeds 1."""
        offset = self._positions[1] - self._positions[0]
        return (self.observe(), offset) if abs(offset) <= 1 else None

    @classmethod
    def witnesses(cls, outline: Hashable) -> Iterator[Self]:
        """Yield pads with this `outline`.

        A move reveals one new value and whether it is at an end, so two cells on each side are enough.
        """
        (first, second, *flags, counter_at_end), offset = cast(tuple[Observation, int], outline)
        middle = {0: [first], 1: [first, second], -1: [second, first]}[offset]
        margin_sizes = [(0,) if any(at_edge) else (1, 2) for at_edge in (flags[::2], flags[1::2])]
        for left_margin, right_margin, unknown, sweeps_left in product(
            *margin_sizes, range(10), (0,) if counter_at_end else (1, 2)
        ):
            pad = cls((*[unknown] * left_margin, *middle, *[unknown] * right_margin))
            pad._positions = [
                left_margin + (offset < 0),
                left_margin + (offset > 0),
                pad._last_index - sweeps_left,
            ]
            if sweeps_left <= pad._last_index:
                yield pad

    @classmethod
    def small_problems(cls) -> Iterator[Word]:
        return ((digit,) * length for digit, length in product(range(10), (1, 2)))


class MaximumPad(SortingPad):
    """A sorting pad whose answer is a single value."""

    def answer(self) -> Word:
        """Return the value under the first pointer, at whichever cell the model has left it."""
        return (self._array[self._positions[0]],)
