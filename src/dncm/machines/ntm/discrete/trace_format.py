"""Whole traces as the hints of an example file, from which a discrete NTM is trained."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, cast

from dncm.automata.rules import TracedProblem
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.limits import require_memory
from dncm.core.sequence import WAIT
from dncm.core.task import Case, Task
from dncm.core.timeline import get_answer_start
from dncm.core.types import Json
from dncm.machines.imitable import ParsedHints
from dncm.machines.ntm.discrete.traces import replay_actions
from dncm.machines.ntm.hint_format import VARIABLES_CHANNEL, list_move_channels
from dncm.machines.ntm.steps import Action
from dncm.machines.ntm.tape import MOVES, DiscreteTape, TapeLayout, list_head_names, list_numbered_names
from dncm.teachers.frames import to_hashable

_MOVE_VALUES = (-1, 0, 1, "rewind")  # `MOVES` as a file has them
_BYTES_PER_STEP = 500


def format_hints(layout: TapeLayout, task: Task, trace: TracedProblem) -> list[dict[str, Json]]:
    """Convert `trace` to hints. They include the heads' positions, on which a continuous NTM can train."""
    output_values = (*layout.timeline.outputs.symbols, None, WAIT)
    answer_step = get_answer_start(task, len(trace.problem))
    move_channels = list_move_channels(layout.pair_count)
    store_channels = list_numbered_names("store", layout.pair_count)
    tape: DiscreteTape[Hashable] = layout.create_tape(task, len(trace.problem))
    hints = []
    for step, transition in enumerate(trace.transitions):
        action = cast(Action, transition.action)
        tape.take_step(action.shifts, action.stored)
        values: dict[str, Json] = dict(zip(list_head_names(layout.pair_count), tape.heads, strict=True))
        moves = zip(move_channels, map(_MOVE_VALUES.__getitem__, action.moves), strict=True)
        values |= {channel: move for channel, move in moves if move != 0 or step == 0}
        stores = zip(store_channels, action.stored, strict=True)
        values |= {channel: value for channel, value in stores if value is not None}
        if step >= answer_step:
            values["output"] = output_values[action.token_id]
        if transition.variables:
            values[VARIABLES_CHANNEL] = dict(transition.variables)
        hints += [{"t": step, "channel": channel, "value": value} for channel, value in values.items()]
    return hints


def read_hint(layout: TapeLayout, channel: str, value: Json) -> Hashable:
    """Parse a hint's `value` to a move's index, an output token id, `Variables` or a cell's value.

    Hints on the heads' positions are accepted but not used, since the moves determine them.
    """
    move_channels = list_move_channels(layout.pair_count)
    store_channels = list_numbered_names("store", layout.pair_count)
    if channel in move_channels or channel == "output":
        options = _MOVE_VALUES if channel in move_channels else (*layout.timeline.outputs.symbols, None, WAIT)
        if str(value) not in (texts := list(map(str, options))):
            raise UserError(
                f"A hint on {channel} cannot be {brief(value)}. Give one of {brief(list(options))}."
            )
        return texts.index(str(value))
    if channel == VARIABLES_CHANNEL:
        if not isinstance(value, dict):
            raise UserError(
                f'A hint on {channel} cannot be {brief(value)}. Give them by name, as in {{"carry": 1}}.'
            )
        return tuple(sorted((str(name).replace("[", "("), to_hashable(item)) for name, item in value.items()))
    if channel not in (*store_channels, *list_head_names(layout.pair_count)):
        raise unknown_name("channel", channel, [*move_channels, *store_channels, "output", VARIABLES_CHANNEL])
    return to_hashable(value)


def group_hints_by_step(
    layout: TapeLayout, task: Task, case: Case, hints: ParsedHints
) -> dict[int, dict[str, Any]]:
    """Return the values of `hints` by step and channel. Raise `UserError` unless they are a whole trace."""
    timeline = layout.timeline
    steps: dict[int, dict[str, Hashable]] = defaultdict(dict)
    for step, (channel, value) in hints:
        if steps[step].setdefault(channel, value) != value:
            raise UserError(f"Two hints on {channel} at step {step} contradict each other.")
    last_step = max(steps)
    answer_step = get_answer_start(task, len(case.problem))
    output_steps = sorted(
        step for step, values in steps.items() if values.get("output", timeline.wait) != timeline.wait
    )
    actual = [steps[step]["output"] for step in output_steps]
    expected = [*timeline.outputs.indices(case.answer), timeline.end]
    if actual != expected or output_steps[0] < answer_step or output_steps[-1] < last_step:
        raise UserError(
            f"With moves, the hints on output must give the whole answer from step {answer_step} on, and "
            "null at the last step."
        )
    require_memory(
        _BYTES_PER_STEP * last_step, lambda: f"A trace of {last_step:,} steps", "Correct its last hint."
    )
    return steps


def parse_trace(layout: TapeLayout, task: Task, case: Case, hints: ParsedHints) -> TracedProblem:
    """Convert `hints` to a trace. Without a hint, a head neither moves nor stores, and the output waits."""
    values_by_step = group_hints_by_step(layout, task, case, hints)
    steps = [values_by_step.get(step, {}) for step in range(max(values_by_step) + 1)]
    move_channels = list_move_channels(layout.pair_count)
    store_channels = list_numbered_names("store", layout.pair_count)
    no_move = MOVES.index(0)
    actions = [
        Action(
            tuple(values.get(channel, no_move) for channel in move_channels),
            tuple(map(values.get, store_channels)),
            values.get("output", layout.timeline.wait),
        )
        for values in steps
    ]
    frames = [(values.get(VARIABLES_CHANNEL, ()), 0) for values in steps[:-1]]
    return replay_actions(layout, task, case.problem, actions, [*frames, ((), 0)])
