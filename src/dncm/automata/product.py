"""The synchronous product of two automata, which finds the paths on which they act differently."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from dncm.automata.table import Row, TransitionTable


class Difference[Observation, Action](NamedTuple):
    """At the last step of `path`, the reference has the row `expected` and the candidate does `actual`."""

    path: tuple[Observation, ...]
    expected: Row[Action]
    actual: Action


class ProductStep[State, Action](NamedTuple):
    """A transition of the product: the next pair of states, and the action of each automaton."""

    next_states: tuple[int, State]
    expected: Action
    actual: Action


class Product[State: Hashable, Observation: Hashable, Action]:
    """The product of a reference table and a candidate, built one transition at a time.

    A state is a pair of the reference's state and the candidate's. The caller explores it with `take_step`
    from `initial_states`, and so decides which observations can occur in each pair.

    Args:
        reference: The table that defines the expected behaviour. It starts in state 0.
        get_rule: Maps the candidate's (state, observation) to its (action, next state).
        initial_state: The candidate's initial state.
        are_equivalent: Whether an action of the reference and an action of the candidate count as equal.
        is_final: Whether an action of the candidate ends the run.

    Attributes:
        differences: The first difference at each key of the reference.
        agreed: The candidate's rules whose action was equivalent to the reference's.
        excluded: The visited keys for which the reference has no row. The candidate is unconstrained there.
    """

    def __init__(
        self,
        reference: TransitionTable[Observation, Action],
        get_rule: Callable[[tuple[State, Observation]], tuple[Action, State]],
        initial_state: State,
        are_equivalent: Callable[[Action, Action], bool],
        is_final: Callable[[Action], bool],
    ) -> None:
        self._reference = reference
        self._get_rule = get_rule
        self._are_equivalent = are_equivalent
        self._is_final = is_final
        self.initial_states = 0, initial_state
        self._paths: dict[tuple[int, State], tuple[Observation, ...]] = {self.initial_states: ()}
        self.differences: dict[tuple[int, Observation], Difference[Observation, Action]] = {}
        self.agreed: dict[tuple[State, Observation], tuple[Action, State]] = {}
        self.excluded: dict[tuple[int, Observation], None] = {}

    def take_step(
        self, states: tuple[int, State], observation: Observation, candidate_observation: Observation
    ) -> ProductStep[State, Action] | None:
        """Step both automata, record the outcome, and return the transition or None if the path ends.

        Args:
            states: `initial_states`, or the `next_states` of an earlier step.
            observation: The reference's observation.
            candidate_observation: The same observation in the candidate's encoding.
        """
        key = states[0], observation
        if (expected := self._reference.rows.get(key)) is None:
            self.excluded[key] = None
            return None
        candidate_key = states[1], candidate_observation
        action, next_state = rule = self._get_rule(candidate_key)
        path = (*self._paths[states], observation)
        if not self._are_equivalent(expected.action, action):
            self.differences.setdefault(key, Difference(path, expected, action))
            return None
        self.agreed[candidate_key] = rule
        if self._is_final(action):
            return None
        next_states = expected.next_state, next_state
        self._paths.setdefault(next_states, path)
        return ProductStep(next_states, expected.action, action)
