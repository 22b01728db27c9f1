"""The one-hot encoding of a discrete NTM's cells and state, which determines the shapes of its weights.

A field is a named discrete value, and an option is a pair of a field and one of its values (core/fields.py).
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dncm.automata.rules import ControllerState, Rules
from dncm.automata.state_merging import ImitationError
from dncm.core.fields import ABSENT, Option, iterate_options
from dncm.core.timeline import Timeline
from dncm.machines.ntm.tape import MOVES

INFERRED_FIELD = "<state>"  # the number that state merging adds to the teacher's variables
CELL_FIELD = "<cell>"
_MAX_OPTIONS = 1000


class Vocabulary(NamedTuple):
    """The options of a cell and of the state. A blank cell and the initial state are all zeros.

    Checkpoints store it as a JSON list, so the order of its fields is fixed.
    """

    pair_count: int
    cell: tuple[Option, ...] = ()
    state: tuple[Option, ...] = ()

    def cover_rules(self, rules: Rules) -> Vocabulary:
        """Return a copy that also has the options of the stored values and the states in `rules`."""
        values = dict.fromkeys(
            value for action, _ in rules.values() for value in action.stored if value is not None
        )
        states = dict.fromkeys(state for _, state in rules.values())
        cell = dict.fromkeys(chain(self.cell, *(iterate_options(CELL_FIELD, value) for value in values)))
        state = dict.fromkeys(chain(self.state, *map(iterate_state_options, states)))
        for verb, options in (("stores", cell), ("keeps in its variables", state)):
            if len(options) > _MAX_OPTIONS:
                raise ImitationError(f"The teacher {verb} more than {_MAX_OPTIONS:,} different values.")
        return Vocabulary(self.pair_count, tuple(cell), tuple(state))

    def list_inputs(self, timeline: Timeline) -> list[Option]:
        """Return the option of each input of the network: the token, each read head's cell, and the state."""
        cells = [(f"{head}{field}", value) for head in range(self.pair_count) for field, value in self.cell]
        return [*(("<input>", token_id) for token_id in range(timeline.input_size)), *cells, *self.state]

    def list_outputs(self, timeline: Timeline) -> list[Option]:
        """Return the option of each output of the network.

        They are the moves, the token, each write head's cell, the state, and `ABSENT` for each field of the
        last two.
        """
        moves = [
            (f"<move {head}>", move) for head in range(2 * self.pair_count) for move in range(len(MOVES))
        ]
        tokens = [("<output>", token_id) for token_id in range(timeline.output_size)]
        cells_and_state = self.list_inputs(timeline)[timeline.input_size :]
        absent = dict.fromkeys((field, ABSENT) for field, _ in cells_and_state)
        return [*moves, *tokens, *cells_and_state, *absent]


def iterate_state_options(state: ControllerState) -> Iterator[Option]:
    """Yield the options that are set in the encoding of `state`."""
    variables, number = state
    for name, value in variables:
        yield from iterate_options(name, value)
    if number > 0:
        yield from iterate_options(INFERRED_FIELD, number)


def iterate_cell_options(values: Sequence[Hashable]) -> Iterator[Option]:
    """Yield the options that are set in the encoding of `values`, which has a value or None for each head."""
    for head, value in enumerate(values):
        if value is not None:
            yield from iterate_options(f"{head}{CELL_FIELD}", value)
