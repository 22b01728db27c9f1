"""Enumerating every key that a controller can reach, on any input and any ring.

The input may be any word. A read head may read a blank, or any value that may have been stored by then. This
assumes nothing about the heads' positions, so it covers any number of heads, and wrapping around the ring.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from itertools import product

from dncm.machines.ntm.steps import Observation
from dncm.machines.ntm.tape import TapeLayout
from dncm.teachers.states import StateLimitError

# The next state and the stored values. None ends the path.
type Outcome[State] = tuple[State, Iterable[Hashable]] | None
# For a state and whether input remains: the values that a cell may hold there, as an ordered set.
type TapeContents[State] = dict[tuple[State, bool], dict[Hashable, None]]


def explore_paths[State: Hashable](
    layout: TapeLayout,
    initial_state: State,
    take_step: Callable[[State, Observation], Outcome[State]],
    max_keys: int,
) -> TapeContents[State]:
    """Call `take_step` once for each reachable key, shortest paths first. Return the possible cell values.

    Raises:
        StateLimitError: More than `max_keys` keys are reachable.
    """
    delimiter = len(layout.timeline.inputs)
    contents: TapeContents[State] = {(initial_state, True): {None: None}}
    queue = deque(contents)
    outcomes = dict[tuple[State, Observation], Outcome[State]]()
    queued = set(queue)
    while queue:
        queued.remove(node := queue.popleft())
        state, is_reading = node
        cell_values = dict(contents[node])
        stored_by_successor: TapeContents[State] = {}
        for token_id in range(delimiter + 1) if is_reading else [delimiter + 1]:
            for values in product(cell_values, repeat=layout.pair_count):
                if (key := (state, Observation(token_id, values))) not in outcomes:
                    if len(outcomes) == max_keys:
                        raise StateLimitError
                    outcomes[key] = take_step(*key)
                if outcome := outcomes[key]:
                    stored_by_successor.setdefault((outcome[0], token_id < delimiter), {}).update(
                        dict.fromkeys(outcome[1])
                    )
        for successor, stored in stored_by_successor.items():
            successor_values = contents.setdefault(successor, {})
            previous_count = len(successor_values)
            successor_values.update(cell_values | stored)
            if len(successor_values) > previous_count and successor not in queued:
                queue.append(successor)
                queued.add(successor)
    return contents
