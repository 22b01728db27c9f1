"""One step of a discrete NTM: its observation, its action, and the action as a teacher's call."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from dncm.core.symbols import Word
from dncm.machines.ntm.tape import MOVES, REWIND, Shift, TapeLayout, list_head_names, list_numbered_names

MOVE_LITERALS: dict[Shift, str] = {-1: "-1", +1: "+1", REWIND: "REWIND"}


class Observation(NamedTuple):
    """The controller's input: the input token, and the value that each read head read last."""

    token_id: int
    values: tuple[Hashable, ...]


class Action(NamedTuple):
    """The controller's output.

    Attributes:
        moves: An index into `MOVES` for each read head, then for each write head.
        stored: The value that each write head stores, or None.
        token_id: The output token: a symbol, the end or a wait.
    """

    moves: tuple[int, ...]
    stored: tuple[Hashable, ...]
    token_id: int

    @property
    def shifts(self) -> tuple[Shift, ...]:
        """The `moves` as `DiscreteTape.take_step` takes them."""
        return _decode_moves(self.moves)

    @property
    def signature(self) -> Hashable:
        """The moves and the number of heads that store nothing, by which state merging labels nodes."""
        return self.moves, self.stored.count(None)


@lru_cache(4096)
def _decode_moves(moves: tuple[int, ...]) -> tuple[Shift, ...]:
    return tuple(MOVES[index] for index in moves)


def make_end_action(layout: TapeLayout) -> Action:
    """Return the action that emits the end token, and neither moves nor stores."""
    return Action((MOVES.index(0),) * 2 * layout.pair_count, (None,) * layout.pair_count, layout.timeline.end)


def encode_input(layout: TapeLayout, problem: Word) -> list[int]:
    """Return the token ids of `problem`, the delimiter and the blank. The blank repeats from then on."""
    inputs = layout.timeline.inputs
    return [*inputs.indices(problem), len(inputs), len(inputs) + 1]


def to_step_arguments(layout: TapeLayout, action: Action) -> dict[str, Any]:
    """Return the keyword arguments with which `ExactNTM.step` takes `action`, without the defaults."""
    shifts = zip(list_head_names(layout.pair_count), action.shifts, strict=True)
    stores = zip(list_numbered_names("store", layout.pair_count), action.stored, strict=True)
    arguments: dict[str, object] = {name: shift for name, shift in shifts if shift != 0}
    arguments |= {name: value for name, value in stores if value is not None}
    symbols = layout.timeline.outputs.symbols
    if action.token_id < len(symbols):
        arguments["emit"] = symbols[action.token_id]
    return arguments


def format_step_call(layout: TapeLayout, action: Action) -> str:
    """Format `action` as a teacher's statement, such as `step(read=+1, emit=0)` or `return`."""
    if action.token_id == layout.timeline.end:
        return "return"
    arguments = [
        f"{name}={value!r}" if name.startswith(("store", "emit")) else f"{name}={MOVE_LITERALS[value]}"
        for name, value in to_step_arguments(layout, action).items()
    ]
    return f"step({', '.join(arguments)})"
