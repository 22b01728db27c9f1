"""Writing an NTM's table as a standalone Python program."""

import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import jinja2

from dncm.core.errors import UserError
from dncm.core.step_limit import StepLimit
from dncm.core.task import Task, as_step_limit, evaluate_at_length
from dncm.machines.ntm.extraction.clauses import Clause, build_clauses, list_parameter_names
from dncm.machines.ntm.extraction.model_table import ModelTable, TableState
from dncm.machines.ntm.steps import MOVE_LITERALS
from dncm.machines.ntm.tape import MOVES, TapeLayout, list_head_names, list_numbered_names

_MAX_LISTED_LENGTH = 1000
# Additional lengths at which a task's rule must equal a polynomial to be written as one.
_PROBE_LENGTHS = (1024, 4097, 10_000, 65_537, 100_000, 999_999, 1_000_000)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dncm.machines.ntm.extraction", ""),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def generate_program(task: Task, table: ModelTable) -> str:
    """Return the source of a program that runs `table`. `ascii` escapes all of the user's text in it."""
    layout = table.layout
    limit = as_step_limit(task.step_limit)
    lookup_tables = dict[str, str]()
    min_length = 0 if 0 in task.sizes else 1

    def format_length_rule(name: str, rule: Callable[[int], int]) -> str:
        """Return `rule` as a polynomial in `n`, or else as a lookup in a new list called `name`."""
        counts: dict[int, int] = {}
        with suppress(UserError):  # a rule may reject some lengths
            counts.update(
                (length, rule(length))
                for length in [*range(min_length, _MAX_LISTED_LENGTH + 1), *_PROBE_LENGTHS]
            )
        polynomial = StepLimit.covering(rule)
        if all(polynomial.polynomial(length) == count for length, count in counts.items()):
            return polynomial.written("n", " * ", "**") or "0"
        listed = [*[None] * min_length, *counts.values()][: _MAX_LISTED_LENGTH + 1]
        lookup_tables[name] = textwrap.fill(str(listed), 110, subsequent_indent="    ")
        return f"{name}[n]"

    return _TEMPLATES.get_template("program.py.jinja").render(
        title=ascii(task.name),
        warning=table.warning and textwrap.fill(f"This is an approximation. {table.warning}", 110),
        alphabet=ascii(layout.timeline.inputs.symbols),
        spaced=[symbol for symbol in map(str, layout.timeline.inputs.symbols) if " " in symbol],
        parameters=list_parameter_names(layout),
        heads=list_head_names(layout.pair_count),
        stores=list_numbered_names("store", layout.pair_count),
        states=[_format_function(layout, state) for state in table.states],
        cells=format_length_rule("CELLS", partial(layout.count_cells, task)),
        silent=task.silent_steps
        and format_length_rule("SILENT_STEPS", partial(evaluate_at_length, task.silent_steps)),
        limit=None if limit.rules else limit.written("n", " * ", "**"),
        lookup_tables=lookup_tables,
        min_length=min_length,
    )


def format_variables(state: TableState) -> str:
    """Format the variables of `state` as one line of ASCII, such as `carry = 1`."""
    return ", ".join(f"{ascii(name)[1:-1]} = {value!a}" for name, value in state.variables)


def _format_function(layout: TapeLayout, state: TableState) -> dict[str, str]:
    *tested, _ = clauses = build_clauses(layout, state)
    names = [
        name for name in list_parameter_names(layout) if any(name in clause.patterns for clause in tested)
    ]
    lines = [f"match {', '.join(names)}:"] if tested else []
    for previous, clause in zip([None, *clauses], tested, strict=False):
        if not clause.is_visited and (not previous or previous.is_visited):
            lines.append("    # No sampled problem needed the rest.")
        pattern = ", ".join(clause.patterns.get(name, "_") for name in names)
        lines.append(f"    case {pattern}: {_format_statement(layout, clause)}")
    lines.append(_format_statement(layout, clauses[-1]))
    return {"comment": format_variables(state), "body": textwrap.indent("\n".join(lines), "    ")}


def _format_statement(layout: TapeLayout, clause: Clause) -> str:
    if clause.emitted == "END" and not clause.next_state:
        return "return END"
    moves = zip(
        list_head_names(layout.pair_count),
        (MOVE_LITERALS.get(MOVES[move]) for move in clause.moves),
        strict=True,
    )
    keywords = [
        *moves,
        *zip(list_numbered_names("store", layout.pair_count), clause.stored, strict=True),
        ("emit", clause.emitted),
    ]
    arguments = [f"{name}={value}" for name, value in keywords if value not in (None, "None")]
    return f"return step({', '.join([f'state{clause.next_state}', *arguments])})"
