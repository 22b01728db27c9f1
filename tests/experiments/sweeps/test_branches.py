"""The branches of a teacher that some traces never take."""

import re
import runpy
import sys

import coverage
import equinox as eqx
import pytest
from helpers import make_spec

import dncm
from dncm.datasets.batches.base import draw_trial_cases
from dncm.experiments.sweeps.branches import find_untaken_branches

SOURCE = """\
def teach(word):
    is_long = len(word) > 1 and any(symbol for symbol in word)
    if is_long:
        print(end="")
"""


@pytest.fixture
def teacher(tmp_path):
    (tmp_path / "teacher.py").write_text(SOURCE)
    return runpy.run_path(str(tmp_path / "teacher.py"))["teach"]


def test_untaken_branch_of_builtin_teacher_is_reported():
    spec = make_spec("ntm/dyck", sizes=[2, 4])
    task = spec.task
    machine = eqx.filter_eval_shape(spec.initialize_machine)

    def run_teacher(case):
        return machine.demonstrate(task, task.teachers[dncm.NTM], case.problem)

    def describe_branches(*words):
        branches = find_untaken_branches(
            run_teacher, map(task.solve, words), draw_trial_cases(task, spec.settings)
        )
        return list(map(str, branches))

    (branch,) = describe_branches([0, 0, 1, 1])
    assert re.fullmatch(
        r"dyck.py, line \d+: `if status == FAILED or.*never goes on to line \d+, `ntm.step\(store=FAILED\)`",
        branch,
    )
    assert describe_branches([0, 1], [1, 1, 0, 0]) == []


def test_return_is_a_branch_and_generator_expression_is_not(teacher):
    (branch,) = find_untaken_branches(teacher, [[1]], [[0, 1]])
    assert str(branch) == 'teacher.py, line 3: `if is_long:` never goes on to line 4, `print(end="")`'
    (branch,) = find_untaken_branches(teacher, [[1, 1]], [[0, 0]])
    assert str(branch) == "teacher.py, line 3: `if is_long:` never returns"


@pytest.mark.parametrize("core", ["ctrace", "pytrace", "sysmon"])
def test_outer_coverage_run_continues_and_no_file_is_written(core, teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".coveragerc").write_text("[run]\nomit = *\n")
    outer = coverage.Coverage(data_file=None, config_file=False, include=str(tmp_path / "*"))
    outer.set_option("run:core", core)
    with outer.collect():
        assert len(find_untaken_branches(teacher, [[1]], [[0, 1]])) == 1
        teacher([1])
    assert sorted(outer.get_data().lines(str(tmp_path / "teacher.py"))) == [2, 3]
    assert {path.name for path in tmp_path.iterdir()} == {".coveragerc", "teacher.py"}


def test_debugger_trace_function_is_restored(teacher):
    def trace_frame(frame, event, argument):
        return None

    previous = sys.gettrace()
    sys.settrace(trace_frame)
    try:
        find_untaken_branches(teacher, [[1]], [[0, 1]])
        assert sys.gettrace() is trace_frame
    finally:
        sys.settrace(previous)
