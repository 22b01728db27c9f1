"""A teacher's traces, and the rules of a controller whose states are named variables."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from dncm.automata.variables import Variables
from dncm.core.symbols import Word


class Transition(NamedTuple):
    """One step of a teacher.

    Attributes:
        observation: The controller's whole input at this step.
        action: The controller's whole output at this step.
        variables: The teacher's live variables after the step.
        action_signature: The part of `action` that best predicts the next state, such as the moves.
        line: The line of the teacher's source that takes the step, or 0.
    """

    observation: Hashable
    action: Hashable
    variables: Variables
    action_signature: Hashable
    line: int = 0


class TracedProblem(NamedTuple):
    """A problem with the teacher's steps on it. The last step ends the answer."""

    problem: Word
    transitions: Sequence[Transition]


type ControllerState = tuple[Variables, int]  # the variables, and the inferred number
type TransitionKey = tuple[ControllerState, Any]  # a state, and an observation of the machine's own type
type Rule = tuple[Any, ControllerState]  # an action of the machine's own type, and the next state
type Rules = dict[TransitionKey, Rule]
INITIAL_STATE: ControllerState = ((), 0)
