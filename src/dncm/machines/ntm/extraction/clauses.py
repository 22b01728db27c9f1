"""Compressing a state's rows to the cases of a `match` statement, of which the first that matches applies.

A clause starts as one row, and its pattern is widened while one action still fits all the rows that it
matches. An action may copy an observed value, as in `store=symbol`. Sets of rows are bitmasks.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from dncm.machines.ntm.extraction.model_table import TableState
from dncm.machines.ntm.steps import Action, Observation
from dncm.machines.ntm.tape import TapeLayout, list_numbered_names

type ItemPath = tuple[int, ...]  # the indices that lead to an item within nested tuples
# The tags that each path may have. A tag is a scalar, or (n,) for a tuple of length n.
type Pattern = dict[ItemPath, list[Hashable]]


class Clause(NamedTuple):
    """One case of a state's function. Every string is Python source.

    Attributes:
        patterns: The pattern for each parameter that the clause tests, by name.
        moves: As in an `Action`.
        stored: An expression for each write head. "None" stores nothing.
        emitted: An expression for the output. "None" waits, and "END" ends the answer.
        next_state: An index into `ModelTable.states`.
        is_visited: Whether a sampled problem visited one of its rows.
    """

    patterns: dict[str, str]
    moves: tuple[int, ...]
    stored: list[str]
    emitted: str
    next_state: int
    is_visited: bool


def list_parameter_names(layout: TapeLayout) -> list[str]:
    """Return the parameters of a state's function: `symbol`, then a cell for each read head."""
    return ["symbol", *list_numbered_names("cell", layout.pair_count)]


def build_clauses(layout: TapeLayout, state: TableState) -> list[Clause]:
    """Return clauses that reproduce the rows of `state`. An observation without a row may match any."""
    names = list_parameter_names(layout)
    clauses = []
    inputs = [dict(_iterate_items(_list_input_values(layout, observation))) for observation in state.rows]
    outputs = [dict(_iterate_items(_list_output_values(layout, action))) for action, _ in state.rows.values()]
    rows_by_input = defaultdict[tuple[ItemPath, Hashable], int](int)
    rows_by_output = defaultdict[tuple[ItemPath, Hashable], int](int)
    rows_by_kind = defaultdict[Hashable, int](int)  # a kind is the moves, whether it ends, and the next state
    # For a path in the output and a path in the input: the rows in which both have the same value.
    copying_rows = defaultdict[ItemPath, defaultdict[ItemPath, int]](lambda: defaultdict(int))
    for row, (action, next_state) in enumerate(state.rows.values()):
        rows_by_kind[action.moves, action.token_id == layout.timeline.end, next_state] |= 1 << row
        for path, value in inputs[row].items():
            rows_by_input[path, _get_tag(value)] |= 1 << row
        for output_path, output in outputs[row].items():
            rows_by_output[output_path, _get_tag(output)] |= 1 << row
            for path in (path for path, value in inputs[row].items() if path and value == output):
                copying_rows[output_path][path] |= 1 << row

    def match_rows(pattern: Pattern) -> int:
        """Return the remaining rows that `pattern` matches."""
        rows = remaining_rows
        for path, tags in pattern.items():
            rows &= sum(rows_by_input[path, tag] for tag in tags)
        return rows

    def find_expression(output_path: ItemPath, rows: int) -> str | None:
        """Return one expression for the values of all `rows` at `output_path`, or None if there is none."""
        value = outputs[row][output_path]
        constant = None
        if rows & rows_by_output[output_path, _get_tag(value)] == rows:
            constant = ascii(value)
            if isinstance(value, tuple):
                items = [find_expression((*output_path, index), rows) for index in range(len(value))]
                constant = None if None in items else _format_tuple(list(map(str, items)))
        if constant is not None and (not isinstance(value, tuple) or constant == ascii(value)):
            return constant
        for (parameter, *indices), equal_rows in copying_rows[output_path].items():
            if rows & equal_rows == rows:
                return names[parameter] + "".join(f"[{index}]" for index in indices)
        return constant

    def is_valid_pattern(pattern: Pattern) -> bool:
        rows = match_rows(pattern)
        return rows & kind_rows == rows and all(
            find_expression((index,), rows) for index in range(layout.pair_count + 1)
        )

    remaining_rows = (1 << len(inputs)) - 1
    rules = list(state.rows.values())
    while remaining_rows:
        action, next_state = rules[row := (remaining_rows & -remaining_rows).bit_length() - 1]
        kind_rows = rows_by_kind[action.moves, action.token_id == layout.timeline.end, next_state]
        pattern = {path: [_get_tag(value)] for path, value in inputs[row].items() if path}
        for dropped in sorted(pattern, key=len):
            wider = {path: tags for path, tags in pattern.items() if path[: len(dropped)] != dropped}
            pattern = wider if is_valid_pattern(wider) else pattern
        for path, tag in list(rows_by_input):
            if path in pattern and not any(other[:-1] == path for other in pattern):
                wider = pattern | {path: [*pattern[path], tag]}
                matches_more = tag not in pattern[path] and match_rows(wider) != match_rows(pattern)
                pattern = wider if matches_more and is_valid_pattern(wider) else pattern
        *stored, emitted = (
            str(find_expression((index,), match_rows(pattern))) for index in range(layout.pair_count + 1)
        )
        tests = {
            name: _format_pattern(pattern, (index,))
            for index, name in enumerate(names)
            if (index,) in pattern
        }
        emitted = "END" if action.token_id == layout.timeline.end else emitted
        clauses.append(Clause(tests, action.moves, stored, emitted, next_state, row < state.visited_count))
        remaining_rows &= ~match_rows(pattern)
    return clauses


def _list_input_values(layout: TapeLayout, observation: Observation) -> tuple[Hashable, ...]:
    symbols = layout.timeline.inputs.symbols
    return symbols[observation.token_id] if observation.token_id < len(symbols) else None, *observation.values


def _list_output_values(layout: TapeLayout, action: Action) -> tuple[Hashable, ...]:
    symbols = layout.timeline.outputs.symbols
    return *action.stored, symbols[action.token_id] if action.token_id < len(symbols) else None


def _iterate_items(value: Hashable, path: ItemPath = ()) -> Iterator[tuple[ItemPath, Hashable]]:
    """Yield `value` and every item nested in it, each with its path."""
    yield path, value
    for index, item in enumerate(value if isinstance(value, tuple) else ()):
        yield from _iterate_items(item, (*path, index))


def _get_tag(value: Hashable) -> Hashable:
    return (len(value),) if isinstance(value, tuple) else value


def _format_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _format_pattern(pattern: Pattern, path: ItemPath) -> str:
    options = (
        _format_tuple([_format_pattern(pattern, (*path, index)) for index in range(tag[0])])
        if isinstance(tag, tuple)
        else ascii(tag)
        for tag in pattern.get(path, ())
    )
    return " | ".join(options) or "_"
