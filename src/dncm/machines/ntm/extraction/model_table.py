"""Extracting a discrete controller's table from its weights, and minimising it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dncm.automata.minimization import StateRows, list_reachable_states, minimize_states
from dncm.automata.rules import INITIAL_STATE, ControllerState, Rule, Rules, TransitionKey
from dncm.automata.table import Numbering
from dncm.automata.variables import LINE, VARIANT, Variables
from dncm.core.errors import UserError
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.core.timeline import evaluate_step_limit
from dncm.machines.ntm.discrete.table import RuleTable
from dncm.machines.ntm.steps import Action, Observation, make_end_action
from dncm.machines.ntm.tape import TapeLayout
from dncm.machines.ntm.verification.paths import Outcome, explore_paths
from dncm.teachers.states import StateLimitError

type Rows = StateRows[Observation, Action]

_MAX_ROWS = 50_000
_SIZE_FACTORS = (2, 4)  # of the longer problems, relative to the largest training size
_PROBLEMS_PER_SIZE = 50


class TableState(NamedTuple):
    """One state of a `ModelTable`.

    Attributes:
        rows: The row for each possible observation. Those that a sampled problem visited come first. An end
            token whose next state is 0 halts. Any other end token halts only once the answer is due.
        visited_count: The number of rows that a sampled problem visited.
        variables: The values of the model's variables in this state, if it has any.
    """

    rows: Rows
    visited_count: int
    variables: Variables


class ModelTable(NamedTuple):
    """A model as a finite table, which starts in state 0.

    Attributes:
        warning: Why the table may differ from the model, and on which problems they were compared, or "".
        disagreement: On how many of those problems their answers differ, or "".
    """

    layout: TapeLayout
    states: Sequence[TableState]
    warning: str
    disagreement: str = ""


def extract_discrete_table(
    task: Task, layout: TapeLayout, get_rule: Callable[[TransitionKey], Rule], samples: Iterable[Word]
) -> ModelTable:
    """Return a table of all reachable rows or, beyond `_MAX_ROWS`, of those that sampled problems visit."""
    problems = list(samples)
    rules: Rules = {}

    def record_rule(state: ControllerState, observation: Observation) -> Outcome[ControllerState]:
        action, next_state = rules[state, observation] = get_rule((state, observation))
        stored = [value for value in action.stored if value is not None]
        return None if _is_halting(task, layout, observation, action) else (next_state, stored)

    try:
        explore_paths(layout, INITIAL_STATE, record_rule, _MAX_ROWS)
    except StateLimitError:
        problems += sample_longer_problems(task)
        visited_keys = collect_visited_keys(task, layout, get_rule, problems)
        warning = (
            f"The whole table has more than {_MAX_ROWS:,} rows, so this one has those that the model used "
            f"on {describe_problems(problems)}. On those the two agree, and elsewhere it guesses."
        )
        return build_model_table(
            task, layout, {key: get_rule(key) for key in visited_keys}, visited_keys, warning
        )
    return build_model_table(task, layout, rules, collect_visited_keys(task, layout, get_rule, problems), "")


def sample_longer_problems(task: Task) -> list[Word]:
    """Return problems beyond the training sizes, as far as the task's generator supports such sizes."""
    problems = []
    rng = np.random.default_rng(0)
    with suppress(UserError):
        for size in (factor * max(task.sizes) for factor in _SIZE_FACTORS if task.generates):
            problems += [task.draw(rng, size).problem for _ in range(_PROBLEMS_PER_SIZE)]
    return problems


def describe_problems(problems: Sequence[Word]) -> str:
    """Format the number of `problems` and the range of their lengths."""
    return f"{len(problems):,} problems of {min(map(len, problems))} to {max(map(len, problems))} symbols"


def collect_visited_keys(
    task: Task, layout: TapeLayout, get_rule: Callable[[TransitionKey], Rule | None], problems: Iterable[Word]
) -> set[TransitionKey]:
    """Run the rules on `problems`, and return the keys whose rules were used."""
    table = RuleTable(task, layout, get_rule, covered_keys=())
    return set().union(
        *(table.run_problem(problem, evaluate_step_limit(task, len(problem)))[2] for problem in problems)
    )


def _is_halting(task: Task, layout: TapeLayout, observation: Observation, action: Action) -> bool:
    """Return whether `action` halts every run. An end token is ignored until the answer is due."""
    is_due = observation.token_id > len(layout.timeline.inputs) and not task.silent_steps
    return is_due and action.token_id == layout.timeline.end


def build_model_table(
    task: Task, layout: TapeLayout, rules: Rules, visited_keys: Collection[TransitionKey], warning: str
) -> ModelTable:
    """Minimise `rules`, and order the states and rows so that those in `visited_keys` come first."""
    nodes, rows, visited = _split_states(task, layout, rules, visited_keys)
    is_reading = [flag for _, flag in nodes]
    rows, representatives = minimize_states(rows, list_reachable_states(rows, visited), is_reading)
    visited = {(representatives[state], observation) for state, observation in visited}
    common_variables: dict[int, Variables] = {}
    for ((variables, _), _), state in zip(nodes, representatives, strict=True):
        common_variables[state] = tuple(
            pair for pair in common_variables.get(state, variables) if pair in variables
        )

    visited_states = {state for state, _ in visited}
    order = list_reachable_states(rows, visited)
    order.sort(key=lambda state: (state > 0, state not in visited_states, not is_reading[state]))
    indices = {state: index for index, state in enumerate(order)}

    def build_state(state: int) -> TableState:
        ranks = {each: ((state, each) not in visited, each.token_id, repr(each)) for each in rows[state]}
        state_rows: Rows = {}
        for observation in sorted(ranks, key=ranks.__getitem__):
            action, next_state = rows[state][observation]
            state_rows[observation] = action, indices[next_state]
        visited_count = sum((state, observation) in visited for observation in state_rows)
        variables = tuple(pair for pair in common_variables[state] if pair[0] not in (LINE, VARIANT))
        return TableState(state_rows, visited_count, variables)

    return ModelTable(layout, list(map(build_state, order)), warning)


def _split_states(
    task: Task, layout: TapeLayout, rules: Rules, visited_keys: Collection[TransitionKey]
) -> tuple[list[tuple[ControllerState, bool]], list[Rows], set[tuple[int, Observation]]]:
    """Split each state into one that reads the input and one that runs after the delimiter, and number them.

    Returns:
        For each number, the original state with whether it reads the input, and its rows. Then `visited_keys`
        with numbers for states.
    """
    delimiter = len(layout.timeline.inputs)
    halting_row = make_end_action(layout), 0
    numbers = Numbering[tuple[ControllerState, bool]]({(INITIAL_STATE, True): 0})
    rows: dict[int, Rows] = {}
    visited: set[tuple[int, Observation]] = set()
    for (state, observation), (action, next_state) in sorted(rules.items(), key=repr):
        is_reading = observation.token_id <= delimiter
        number = numbers[state, is_reading]
        if is_reading:
            action = action._replace(token_id=layout.timeline.wait)
        rows.setdefault(number, {})[observation] = (
            halting_row
            if _is_halting(task, layout, observation, action)
            else (action, numbers[next_state, observation.token_id < delimiter])
        )
        if (state, observation) in visited_keys:
            visited.add((number, observation))
    # An approximate table may lead to a state that has no rule. Such a state halts.
    blank = Observation(delimiter + 1, (None,) * layout.pair_count)
    return list(numbers), [rows.get(number, {blank: halting_row}) for number in numbers.values()], visited
