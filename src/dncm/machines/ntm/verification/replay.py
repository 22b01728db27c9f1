"""Testing each row of a compiled teacher against the teacher itself, as CPython runs it."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from types import SimpleNamespace
from typing import Literal

from dncm.core.task import Teacher
from dncm.machines.ntm.steps import Observation, to_step_arguments
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers.frames import to_hashable

type _RunResult = dict[str, object] | Literal["early", "error", "return"]


class _PathEnd(BaseException):
    """Stops the teacher at the last step of a path."""


def find_disagreement(table: TeacherTable) -> tuple[int, Observation] | None:
    """Return a key at which the teacher in CPython differs from `table`, or None."""
    get_attributes = cache(partial(table.make_machine_attributes, is_exported=True))
    with redirect_stdout(io.StringIO()):
        for state, observation in (*table.rows, *table.errors):
            path = (*table.paths[state], observation)
            outcome = _run_path(table.teacher, list(map(get_attributes, path)))
            if not _is_expected(table, (state, observation), outcome):
                return state, observation
    return None


def _run_path(teacher: Teacher, path: Sequence[dict[str, object]]) -> _RunResult:
    """Show the teacher each observation of `path`, and return the arguments of its step after the last.

    Otherwise return "early" if it ended before that observation, or else "return" or "error".
    """
    remaining = list(path[:0:-1])

    def take_step(*positional: object, **keywords: object) -> None:
        if not remaining:
            raise _PathEnd(keywords)
        vars(machine).update(remaining.pop())

    machine = SimpleNamespace(step=take_step, **path[0])
    try:
        teacher(machine)
    except _PathEnd as end:
        return end.args[0]
    except Exception, SystemExit:  # noqa: BLE001, since a teacher may raise any error
        return "early" if remaining else "error"
    return "early" if remaining else "return"


def _is_expected(table: TeacherTable, key: tuple[int, Observation], outcome: _RunResult) -> bool:
    if key in table.errors:
        return outcome == "error" if key in table.raising else outcome not in ("early", "error")
    action = table.rows[key].action
    if action.token_id == table.layout.timeline.end:
        return outcome == "return"
    if isinstance(outcome, str):
        return False
    expected = to_step_arguments(
        table.layout, action._replace(stored=tuple(map(table.export_value, action.stored)))
    )
    actual = {
        name: value
        for name, value in outcome.items()
        if name != "weight" and value is not None and (name.startswith(("store", "emit")) or value != 0)
    }
    store_names = [name for name in expected if name.startswith("store")]
    return actual == expected and all(
        to_hashable(actual[name]) == to_hashable(expected[name]) for name in store_names
    )
