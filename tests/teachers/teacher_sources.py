"""Loading a teacher from source text, and compiling it without a model."""

import ast
import linecache

import dncm
from dncm.core.step_limit import StepLimit
from dncm.core.timeline import Timeline
from dncm.machines.ntm.tape import TapeLayout
from dncm.machines.ntm.verification.teacher_table import TeacherTable

TASK = dncm.Task(
    alphabet=[0, 1],
    sizes=range(1, 4),
    generate=lambda rng, size: rng.integers(2, size=size),
    specification=list,
)
TIMELINE = Timeline(dncm.Alphabet([0, 1]), dncm.Alphabet([0, 1, 2]), waits=True)


def execute_source(source, filename, namespace=None, *, per_statement=False):
    """Register `source` in `linecache` under `filename`, execute it, and return its globals."""
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    tree = ast.parse(source)
    for unit in [ast.Module([statement], []) for statement in tree.body] if per_statement else [tree]:
        exec(compile(unit, filename, "exec"), namespace)
    return namespace


def compile_teacher(teacher, max_situations=0):
    layout = TapeLayout(1, False, TIMELINE, TIMELINE.inputs, StepLimit())
    return TeacherTable(layout, TASK, teacher, max_situations)
