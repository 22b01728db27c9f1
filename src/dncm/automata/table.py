"""A finite automaton as a table from a state and an observation to an action and the next state."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple


class Row[Action = object](NamedTuple):
    """One transition. `line` is the line of a teacher's source that takes it, or 0."""

    action: Action
    next_state: int
    line: int = 0


@dataclass
class TransitionTable[Observation: Hashable = Hashable, Action = object]:
    """An automaton whose states are numbered from 0. A key is a pair of a state and an observation.

    Attributes:
        rows: The transition for each key at which the automaton takes a step.
        errors: The cause and its source location, for each key at which the automaton fails.
    """

    rows: dict[tuple[int, Observation], Row[Action]] = field(default_factory=dict)
    errors: dict[tuple[int, Observation], str] = field(default_factory=dict)


class Numbering[Key: Hashable](dict[Key, int]):
    """Assigns consecutive numbers to keys, in the order in which they are first looked up."""

    def __missing__(self, key: Key) -> int:
        self[key] = len(self)
        return self[key]
