"""An error in user code is reported with its source line."""

import re

import pytest
from helpers import DOCS, TEACHER_FILE, find_line_number

MANUAL = (DOCS / "how-to/custom-machine.md").read_text("utf-8")
STACK_MACHINE_FILE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1].replace("reverse =", "task =")


@pytest.mark.parametrize(
    ("source", "old", "new", "line_fragment", "message"),
    [
        (TEACHER_FILE, "while ntm.symbol is not None", "while sys.exit()", "while", "It calls exit"),
        (TEACHER_FILE, "import sys, dncm", "import sys; sys.exit(0)", "import", "It calls exit"),
        (TEACHER_FILE, "return []", "raise SystemExit(0)", "raise", "It calls exit"),
        (TEACHER_FILE, "        ntm.step()", "        ntm.step(store={}['oops'])", "oops", "KeyError"),
        (TEACHER_FILE, "        ntm.step()", "        ntm.step(write=5)", "write=5", "moves a head by 5"),
        (TEACHER_FILE, "return []", "return ['b']", "def teacher", "the specification says"),
        (TEACHER_FILE, "return []", "return [[0.5]]", "def specification", "flat sequence"),
        (TEACHER_FILE, '["a"] * n', '["c"] * n', "def generate", "Unknown symbol"),
        (TEACHER_FILE, "silent_steps=0", "silent_steps=lambda n: n / 2", "silent_steps", "whole number"),
        (STACK_MACHINE_FILE, "input_size + WIDTH", "input_size", "features, state =", "TypeError"),
        (STACK_MACHINE_FILE, "state, output\n", "state, output[:2]\n", "def control", "output of the shape"),
        (STACK_MACHINE_FILE, "}, state, output", "}, output", "def control", "must return"),
        (
            STACK_MACHINE_FILE,
            "return stack[0], stack ",
            "return stack[0], stack[1:] ",
            "def __call__",
            "Keep its shapes",
        ),
    ],
    ids=lambda value: "" if len(value) > 99 else value.strip(),
)
def test_user_error_exits_2_with_source_line(command, tmp_path, source, old, new, line_fragment, message):
    (tmp_path / "mine.py").write_text(source := source.replace(old, new))
    status, stdout, stderr = command("train mine.py:task --out run")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert f"mine.py, line {find_line_number(line_fragment, source)}: " in stderr
    assert message in stderr
    assert (
        command("train ntm/copy --steps 0 --out run")[0] == 0
    )  # the failure left no files that block a new run
