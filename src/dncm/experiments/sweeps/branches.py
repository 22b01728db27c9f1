"""Finds the branches of a teacher that some traces never take, with coverage.py."""

import ast
import linecache
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

lazy import coverage

from dncm.core.task import Case
from dncm.runtime.user_code import is_user_file

_BUILTIN_TASKS = Path(__file__).resolve().parents[2] / "tasks"
_RETURN = 0  # the `target` of a branch that leaves its function


class Branch(NamedTuple):
    """A transfer of control from `line` to the line `target` in a teacher's `file`."""

    file: str
    line: int
    target: int

    def __str__(self) -> str:
        source, target = (linecache.getline(self.file, line).strip() for line in (self.line, self.target))
        action = "returns" if self.target == _RETURN else f"goes on to line {self.target}, `{target}`"
        return f"{Path(self.file).name}, line {self.line}: `{source}` never {action}"


def find_untaken_branches(
    run_teacher: Callable[[Case], object], traced_cases: Iterable[Case], other_cases: Iterable[Case]
) -> list[Branch]:
    """Return the branches that only `other_cases` take, from lines that `traced_cases` reach.

    A choice within one line is not detected, nor is one in code that has no file name.
    """
    taken = _measure_arcs(run_teacher, traced_cases)
    possible = taken | _measure_arcs(run_teacher, other_cases)
    target_counts = Counter((arc.file, arc.line) for arc in possible)
    reached_forks = {(arc.file, arc.line) for arc in taken if target_counts[arc.file, arc.line] > 1}
    return sorted(arc for arc in possible - taken if (arc.file, arc.line) in reached_forks)


def _measure_arcs(run_teacher: Callable[[Case], object], cases: Iterable[Case]) -> set[Branch]:
    """Return the arcs that `run_teacher` takes on `cases`, in the user's files and the built-in tasks.

    It reads no configuration and writes no data file. A measurement that is active is paused meanwhile.
    """
    cases = list(cases)  # so that a lazy generator of problems is not measured
    # By default, coverage.py omits installed packages, and with them the built-in tasks.
    measurement = coverage.Coverage(data_file=None, config_file=False, branch=True, include="*")
    # This core nests in another measurement. It records the arcs as they are executed, without source.
    measurement.set_option("run:core", "ctrace")
    previous_tracer = sys.gettrace()
    previous_thread_tracer = threading.gettrace()
    with warnings.catch_warnings(action="ignore", category=coverage.exceptions.CoverageWarning):
        try:
            with measurement.collect():
                for case in cases:
                    run_teacher(case)
        finally:  # coverage.py restores only its own tracers, and not a debugger's
            if sys.gettrace() is None:
                sys.settrace(previous_tracer)
            threading.settrace(previous_thread_tracer)
        data = measurement.get_data()

    arcs = set()
    for file in data.measured_files():
        if is_user_file(file) or Path(file).is_relative_to(_BUILTIN_TASKS):
            spans = _find_anonymous_functions(file)
            # A negative line is the entry or the exit of the function that starts at that line.
            arcs |= {
                Branch(file, line, max(target, _RETURN))
                for line, target in data.arcs(file) or ()
                if line > 0 and not any(line in span and abs(target) in span for span in spans)
            }
    return arcs


def _find_anonymous_functions(file: str) -> list[range]:
    """Return the lines of each lambda and generator expression, whose arcs are not a teacher's branches."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:  # the file was edited after it was loaded
        return []
    return [
        range(node.lineno, (node.end_lineno or node.lineno) + 1)
        for node in nodes
        if isinstance(node, ast.Lambda | ast.GeneratorExp)
    ]
