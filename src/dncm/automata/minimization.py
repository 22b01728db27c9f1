"""Reducing the number of states of a Mealy machine, which may be incompletely specified."""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

type StateRows[Observation, Action] = dict[Observation, tuple[Action, int]]
"""The transitions of one state: the action and the next state for each observation."""


class Minimized[Observation, Action](NamedTuple):
    """The result of `minimize_states`. States keep their numbers, so merged ones become unreachable.

    Attributes:
        rows: The transitions of each state. Those of a representative cover all the states of its class.
        representatives: For each state, the state that it was merged into, or itself.
    """

    rows: list[StateRows[Observation, Action]]
    representatives: list[int]


def list_reachable_states[Observation, Action](
    rows: Sequence[StateRows[Observation, Action]], preferred_keys: Container[tuple[int, Observation]] = ()
) -> list[int]:
    """Return the states that state 0 reaches, breadth first. Those reached by `preferred_keys` come first."""
    order = [0]
    visited = {0}
    for is_preferred_only in (True, False):
        for state in order:
            for observation, (_, next_state) in rows[state].items():
                is_allowed = not is_preferred_only or (state, observation) in preferred_keys
                if is_allowed and next_state not in visited:
                    order.append(next_state)
                    visited.add(next_state)
    return order


def minimize_states[Observation, Action](
    rows: Sequence[StateRows[Observation, Action]], order: Sequence[int], labels: Sequence[Hashable]
) -> Minimized[Observation, Action]:
    """Merge each state into the first compatible state that has the same label.

    Two states are compatible if they give equal actions on each sequence of observations that both define.
    The result is minimal for a complete machine. For an incomplete one the minimum is NP-hard to find
    (Pfleeger 1973), and this is a greedy approximation.

    Args:
        rows: The transitions of each state. They are not modified.
        order: All reachable states, as from `list_reachable_states`. Earlier ones become representatives.
        labels: A label for each state. The successors that a merge forces together are merged regardless.
    """
    merged_rows = list(rows)
    parents = list(range(len(rows)))  # a union-find forest
    ranks = {state: rank for rank, state in enumerate(order)}

    def find_representative(state: int, new_parents: dict[int, int]) -> int:
        while state != (parent := new_parents.get(state, parents[state])):
            state = parent
        return state

    def try_merge(pairs: list[tuple[int, int]]) -> bool:
        """Merge `pairs` and their successors. If two actions conflict, change nothing and return False."""
        new_parents: dict[int, int] = {}
        new_rows: dict[int, StateRows[Observation, Action]] = {}
        for pair in pairs:
            roots = (find_representative(state, new_parents) for state in pair)
            first, second = sorted(roots, key=ranks.__getitem__)
            if first == second:
                continue
            first_rows, second_rows = (new_rows.get(state, merged_rows[state]) for state in (first, second))
            for observation in first_rows.keys() & second_rows.keys():
                first_action, first_next = first_rows[observation]
                second_action, second_next = second_rows[observation]
                if first_action != second_action:
                    return False
                pairs.append((first_next, second_next))
            new_parents[second] = first
            new_rows[first] = second_rows | first_rows
        for state, parent in new_parents.items():
            parents[state] = parent
        for state, state_rows in new_rows.items():
            merged_rows[state] = state_rows
        return True

    roots: list[int] = []
    for state in order:
        if parents[state] == state and not any(
            labels[root] == labels[state] and try_merge([(root, state)]) for root in roots
        ):
            roots.append(state)
    representatives = [find_representative(state, {}) for state in range(len(rows))]
    redirected_rows = [
        {observation: (action, representatives[state]) for observation, (action, state) in state_rows.items()}
        for state_rows in merged_rows
    ]
    return Minimized(redirected_rows, representatives)
