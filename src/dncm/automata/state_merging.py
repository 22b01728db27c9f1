"""Inferring the rules of a finite automaton that reproduces a teacher's traces.

A state is the teacher's live variables. If those do not determine its actions, as when they are hidden or an
iterator holds a count, a state also has a number. That number is inferred by merging the nodes of the traces'
prefix tree (Lang, Pearlmutter and Price 1998).
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter

from dncm.automata.rules import INITIAL_STATE, Rules, TracedProblem
from dncm.automata.variables import LINE, Variables
from dncm.core.errors import UserError

MAX_INFERRED_STATES = 100  # with equal variables
_MAX_EVIDENCE = 300  # the size at which counting the nodes of a subtree stops


class ImitationError(UserError):
    """No small finite automaton reproduces the teacher. The message gives the cause."""


class TraceConflictError(ImitationError):
    """Two `traces` have different actions at `step`, but equal observations up to and including it."""

    def __init__(self, first: TracedProblem, second: TracedProblem, step: int) -> None:
        super().__init__("The teacher decides by something that the controller cannot see.")
        self.traces = first, second
        self.step = step


def infer_rules(traces: Sequence[TracedProblem], *, are_bounded: bool = False) -> tuple[Rules, set[str]]:
    """Infer rules that reproduce all `traces` from `INITIAL_STATE`.

    Args:
        traces: The teacher's traces.
        are_bounded: Whether all variables are known to be bounded. If not, those that grow are omitted.

    Returns:
        The rules, and the names of the variables that their states omit.

    Raises:
        TraceConflictError: The observations do not determine the actions.
        ImitationError: More than `MAX_INFERRED_STATES` states with equal variables are needed.
    """
    omitted_names = set() if are_bounded else _find_growing_variables(traces)
    while (rules := _build_rules_from_variables(traces, omitted_names)) is None:
        tree = _PrefixTree(traces, omitted_names, use_signature=False)
        if not tree.undetermined_names:
            return _infer_states(traces, omitted_names), omitted_names
        omitted_names |= tree.undetermined_names
    return rules, omitted_names


def _make_variable_filter(omitted_names: set[str]) -> Callable[[Variables], Variables]:
    return cache(lambda variables: tuple(pair for pair in variables if pair[0] not in omitted_names))


def _build_rules_from_variables(traces: Sequence[TracedProblem], omitted_names: set[str]) -> Rules | None:
    """Return the rules whose states are the variables alone, or None if two of them would conflict."""
    rules: Rules = {}
    filter_variables = _make_variable_filter(omitted_names)
    for trace in traces:
        state = INITIAL_STATE
        for observation, action, variables, _, _ in trace.transitions:
            rule = action, (filter_variables(variables), 0)
            if rules.setdefault((state, observation), rule) != rule:
                return None
            state = rule[1]
    return rules


def _find_growing_variables(traces: Sequence[TracedProblem]) -> set[str]:
    """Return the variables that take many values, and larger ones on the longest problems than on others."""
    max_length = max((len(trace.problem) for trace in traces), default=0)
    short_values = defaultdict[str, set[Hashable]](set)
    long_values = defaultdict[str, set[Hashable]](set)
    for problem, transitions in traces:
        values_by_name = short_values if 4 * len(problem) <= 3 * max_length else long_values
        for name, value in chain.from_iterable({step.variables for step in transitions}):
            values_by_name[name].add(value)

    def find_max_size(name: str, values: set[Hashable]) -> float:
        """The size of a value of `LINE` is the depth of the call stack."""
        sizes = (str(value).count("<") if name == LINE else _measure_size(value) for value in values)
        return max(sizes, default=0)

    min_value_count = 0.75 * min(max_length, 8)
    return {
        name
        for name, values in long_values.items()
        if short_values
        and len(values) >= min_value_count
        and find_max_size(name, values) > max(find_max_size(name, short_values[name]), 2)
    }


def _measure_size(value: Hashable) -> float:
    """Return the largest length or absolute value within `value`."""
    if isinstance(value, tuple):
        return max([len(value), *map(_measure_size, value)])
    if isinstance(value, str):
        return len(value)
    return abs(value) if isinstance(value, int | float) else 0


def _infer_states(traces: Sequence[TracedProblem], omitted_names: set[str]) -> Rules:
    """Run four variants of the greedy merging, and return the result that has the fewest rules."""
    results = [
        _PrefixTree(traces, omitted_names, use_signature).merge_states(candidate_count)
        for use_signature in (True, False)
        for candidate_count in (8, 1)
    ]
    if not any(results):
        raise ImitationError(
            f"The teacher keeps more than {MAX_INFERRED_STATES} states beside its bounded variables."
        )
    return min(filter(None, results), key=len)


class _PrefixTree:
    """The traces as a tree, with one node for each distinct sequence of observations.

    Only nodes with equal labels can be merged. A label is the variables, with the signature of the incoming
    action if `use_signature` is set.

    Attributes:
        undetermined_names: The variables that differ between two traces at one node, so that they are no
            function of the observations.
    """

    def __init__(self, traces: Sequence[TracedProblem], omitted_names: set[str], use_signature: bool) -> None:
        self._edges: list[dict[Hashable, tuple[Hashable, int]]] = [{}]  # observation: (action, child)
        self._labels: list[tuple[Variables, Hashable]] = [((), None)]
        self.undetermined_names: set[str] = set()
        filter_variables = _make_variable_filter(omitted_names)
        first_traces: dict[int, TracedProblem] = {}
        for trace in traces:
            node = 0
            for step, (observation, action, variables, signature, _) in enumerate(trace.transitions):
                first_action, node = self._edges[node].setdefault(observation, (action, len(self._edges)))
                if node == len(self._edges):
                    self._edges.append({})
                    self._labels.append((filter_variables(variables), signature if use_signature else None))
                    first_traces[node] = trace
                elif action != first_action:
                    raise TraceConflictError(first_traces[node], trace, step)
                elif filter_variables(variables) != self._labels[node][0]:
                    differing = set(filter_variables(variables)) ^ set(self._labels[node][0])
                    self.undetermined_names |= {name for name, _ in differing}

    def merge_states(self, candidate_count: int) -> Rules | None:
        """Merge the nodes in place by the red-blue algorithm. Return the rules, or None if too many remain.

        Red nodes are final states, and blue nodes are their other children. Each iteration tries the
        `candidate_count` blue nodes with the largest subtrees. It promotes one that fits no red node, or else
        performs the merge whose score exceeds that of the same node's second best by the largest margin.
        """
        edges = self._edges
        labels = self._labels
        states = {0: INITIAL_STATE}  # of the red nodes
        state_counts = Counter([INITIAL_STATE[0]])
        reds_by_label = defaultdict(list, {labels[0]: [0]})
        while blue_edges := [
            (red, observation)
            for red in states
            for observation, (_, child) in edges[red].items()
            if child not in states
        ]:
            merges: list[tuple[int, int, Hashable, int]] = []  # margin, parent, observation, target
            for parent, observation in heapq.nlargest(candidate_count, blue_edges, key=self._count_evidence):
                blue = edges[parent][observation][1]
                trials = [
                    (self._merge_edge(parent, observation, red, undo=True), red == parent, -red, red)
                    for red in reds_by_label[labels[blue]]
                ]
                if not (compatible := sorted(trial for trial in trials if trial[0] >= 0)):
                    variables = labels[blue][0]
                    states[blue] = variables, state_counts[variables]
                    state_counts[variables] += 1
                    reds_by_label[labels[blue]].append(blue)
                    if state_counts[variables] > MAX_INFERRED_STATES:
                        return None
                    break
                margin = compatible[-1][0] - (compatible[-2][0] if len(compatible) > 1 else 0)
                merges.append((margin, parent, observation, compatible[-1][-1]))
            else:
                _, parent, observation, target = max(merges, key=itemgetter(0))
                self._merge_edge(parent, observation, target, undo=False)
        return {
            (states[red], observation): (action, states[child])
            for red in states
            for observation, (action, child) in edges[red].items()
        }

    def _count_evidence(self, edge: tuple[int, Hashable]) -> int:
        """Return the number of nodes below `edge`. Counting stops once it exceeds `_MAX_EVIDENCE`."""
        parent, observation = edge
        subtree = [self._edges[parent][observation][1]]
        for node in subtree:
            if len(subtree) > _MAX_EVIDENCE:
                break
            subtree += [child for _, child in self._edges[node].values()]
        return len(subtree)

    def _merge_edge(self, parent: int, observation: Hashable, red: int, undo: bool) -> int:
        """Redirect an edge of `parent` to `red`, and fold its subtree into `red`. `undo` reverts both.

        Returns:
            The number of transitions that the two have in common, or -1 if any conflict.
        """
        edges = self._edges
        labels = self._labels
        old_edge = edges[parent][observation]
        edges[parent][observation] = old_edge[0], red
        pairs = [(red, old_edge[1])]
        added_edges = []
        is_compatible = True
        for target, source in pairs:
            for key, (action, child) in edges[source].items():
                if (existing := edges[target].get(key)) is None:
                    edges[target][key] = action, child
                    added_edges.append((target, key))
                elif is_compatible := existing[0] == action and labels[existing[1]] == labels[child]:
                    pairs.append((existing[1], child))
                else:
                    break
            if not is_compatible:
                break
        if undo:
            for node, key in added_edges:
                del edges[node][key]
            edges[parent][observation] = old_edge
        return len(pairs) - 1 if is_compatible else -1
