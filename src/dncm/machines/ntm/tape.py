"""The discrete tape, on which teachers, tables of rules, replayed traces and recordings all run.

discrete/table_kernel.py is its kernel. The soft tape and the rounded tape are in continuous/processor.py.
"""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, repeat
from typing import Final, NamedTuple

from dncm.automata.rules import ControllerState, TransitionKey
from dncm.core.alphabet import Alphabet
from dncm.core.errors import UserError
from dncm.core.limits import require_memory
from dncm.core.step_limit import StepLimit
from dncm.core.task import MIN_BYTES_PER_ITEM, Task, get_allocation_count
from dncm.core.timeline import Timeline


class _Rewind(enum.Enum):
    REWIND = "rewind"


REWIND: Final = _Rewind.REWIND
"""The move that puts an NTM's head back on cell 0, as in `ntm.step(read=dncm.REWIND)`."""

type Shift = int | _Rewind
"""A head's offset in cells, or `REWIND`."""

MOVES: Final[tuple[Shift, ...]] = (-1, 0, +1, REWIND)
"""The shifts that a controller can choose. Actions, commands and certificates index this tuple."""


type LinkedRow[Value] = tuple[
    tuple[Shift, ...], tuple[Value | None, ...], int | None, LinkedState[Value], TransitionKey | None
]
"""The shifts, the stores, the output token id unless it waits, the next state, and the key if uncovered.

It is a bare tuple, since CPython unpacks those faster than a `NamedTuple`.
"""


@dataclass(eq=False, slots=True)
class LinkedState[Value]:
    """A controller's state for `DiscreteTape.run_table`, whose rows refer to their next states directly.

    Attributes:
        rows: By input token id, and then by the tuple of the values read, or by the value if there is one.
    """

    controller_state: ControllerState
    rows: dict[int, dict[object, LinkedRow[Value]]]


class RunStatus(enum.Enum):
    """Why a run of a table ended."""

    HALTED = enum.auto()
    NO_RULE = enum.auto()


class DiscreteTape[Value]:
    """A ring of cells with `pair_count` read heads and as many write heads, which all start on cell 0.

    Attributes:
        cells: The value of each cell. None is a blank.
        heads: The cell index of each read head, then of each write head.
    """

    __slots__ = ("_pair_count", "cells", "heads")

    def __init__(self, cell_count: int, pair_count: int) -> None:
        self._pair_count = pair_count
        self.cells: list[Value | None] = [None] * cell_count
        self.heads = [0] * (2 * pair_count)

    def read_cells(self) -> tuple[Value | None, ...]:
        """Return the value under each read head."""
        return tuple([self.cells[head] for head in self.heads[: self._pair_count]])

    def take_step(self, shifts: Sequence[Shift], stored: Sequence[Value | None]) -> tuple[Value | None, ...]:
        """Move the heads, then write, and return the value under each read head.

        Args:
            shifts: The shift of each read head, then of each write head.
            stored: The value for each write head. None leaves its cell unchanged. If two heads write to one
                cell, the later head wins.
        """
        cells = self.cells
        heads = self.heads
        if self._pair_count == 1:  # the loops below, unrolled, which is several times as fast
            read_shift, write_shift = shifts
            if read_shift:
                heads[0] = 0 if read_shift is REWIND else (heads[0] + read_shift) % len(cells)
            if write_shift:
                heads[1] = 0 if write_shift is REWIND else (heads[1] + write_shift) % len(cells)
            if stored[0] is not None:
                cells[heads[1]] = stored[0]
            return (cells[heads[0]],)
        for head, shift in enumerate(shifts):
            if shift:
                heads[head] = 0 if shift is REWIND else (heads[head] + shift) % len(cells)
        for head, value in enumerate(stored, self._pair_count):
            if value is not None:
                cells[heads[head]] = value
        return self.read_cells()

    def run_table(
        self,
        state: LinkedState[Value],
        get_row: Callable[[LinkedState[Value], int, tuple[Value | None, ...]], LinkedRow[Value] | None],
        token_ids: Sequence[int],
        answer_step: int,
        end_token_id: int,
        stops: Iterable[int],
        answer: list[int],
        uncovered_keys: set[TransitionKey],
    ) -> Iterator[tuple[int, object]]:
        """Take the steps that a table prescribes from `state`, and add to `answer` and `uncovered_keys`.

        Args:
            get_row: Returns a row that a state's `rows` lack, by token id and values read, or None.
            token_ids: The input of each step. The last one repeats.
            answer_step: The first step whose output counts.
            stops: Increasing step counts, the last of which is the limit.

        Yields:
            At each of `stops`, the step count and a snapshot of the state, the heads and the cells. If the
            run ends before, its step count and a `RunStatus`.
        """
        cells = self.cells
        cell_count = len(cells)
        is_single_pair = self._pair_count == 1
        reader, writer = self.heads[0], self.heads[-1]
        read: object = cells[reader] if is_single_pair else self.read_cells()
        inputs = chain(token_ids, repeat(token_ids[-1]))
        step_count = 0
        for stop in stops:
            for step, token_id in zip(range(step_count, stop), inputs, strict=False):
                try:
                    row = state.rows[token_id][read]
                except KeyError:
                    new_row = get_row(
                        state, token_id, (cells[reader],) if is_single_pair else self.read_cells()
                    )
                    if new_row is None:
                        yield step + 1, RunStatus.NO_RULE
                        return
                    row = state.rows.setdefault(token_id, {})[read] = new_row
                shifts, stored, output_id, state, uncovered_key = row
                if uncovered_key is not None:
                    uncovered_keys.add(uncovered_key)
                if output_id is not None and step >= answer_step:
                    if output_id == end_token_id:
                        yield step + 1, RunStatus.HALTED
                        return
                    answer.append(output_id)
                if is_single_pair:  # `take_step` inlined, since calling it makes a run about 40% slower
                    read_shift, write_shift = shifts
                    reader = 0 if read_shift is REWIND else (reader + read_shift) % cell_count
                    writer = 0 if write_shift is REWIND else (writer + write_shift) % cell_count
                    if stored[0] is not None:
                        cells[writer] = stored[0]
                    read = cells[reader]
                else:
                    read = self.take_step(shifts, stored)
            if is_single_pair:
                self.heads[:] = reader, writer
            step_count = stop
            yield stop, [state, *self.heads, *cells]


class TapeLayout(NamedTuple):
    """The properties of an NTM that do not depend on its weights.

    Attributes:
        pair_count: The number of pairs of a read head and a write head.
        content: Whether the heads can address by content.
        timeline: The input and output alphabets, with their token ids.
        alphabet: The symbols that a hint on a cell can name.
        ring: The cell count as a polynomial in the input's length, unless the task has a `memory_size`.
    """

    pair_count: int
    content: bool
    timeline: Timeline
    alphabet: Alphabet
    ring: StepLimit

    def count_cells(self, task: Task, length: int) -> int:
        """Return the size of the tape for an input of `length` symbols."""
        if task.memory_size is None:
            count = self.ring.polynomial(length)
            require_memory(
                MIN_BYTES_PER_ITEM * count, lambda: f"A ring of {count:,} cells", "Lower `ring_cells`."
            )
        elif (count := get_allocation_count(task, "memory_size", length)) < 1:
            raise UserError(f"The `memory_size` of {task.name} is 0 at length {length}. Make it 1 or more.")
        return count

    def create_tape[Value](self, task: Task, length: int) -> DiscreteTape[Value]:
        """Return a blank tape for an input of `length` symbols."""
        return DiscreteTape(self.count_cells(task, length), self.pair_count)


def list_numbered_names(prefix: str, pair_count: int) -> list[str]:
    """Return one name for each pair of heads, such as `store`, `store2` and `store3`."""
    return [prefix, *(f"{prefix}{number}" for number in range(2, pair_count + 1))]


@cache
def list_head_names(pair_count: int) -> tuple[str, ...]:
    """Return the channel names of the read heads, then of the write heads."""
    return *list_numbered_names("read", pair_count), *list_numbered_names("write", pair_count)
