"""Small certificates from the library's own builders, in which a teacher's table is also the model."""

import json
from functools import cache
from typing import ClassVar

import dncm
from dncm.core.step_limit import StepLimit
from dncm.core.timeline import Timeline
from dncm.machines.npi.continuous.hidden import HiddenFields, format_hidden_setting
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.verification import certificate as npi_certificate
from dncm.machines.npi.verification.reachable import OutlineGraph, explore_calls
from dncm.machines.npi.verification.teacher_policy import CompiledPolicy
from dncm.machines.npi.verification.unconstrained import UnconstrainedCalls
from dncm.machines.ntm.tape import TapeLayout
from dncm.machines.ntm.verification import comparison
from dncm.machines.ntm.verification.teacher_table import TeacherTable

END = 2
MOVE, WRITE, TOGGLE = range(3)
TASK_OPTIONS = {
    "alphabet": [0, 1],
    "sizes": range(1, 4),
    "generate": lambda rng, size: rng.integers(2, size=size),
    "specification": list,
}


def reverse_with_parity(ntm):
    """The assertion holds on every real tape, but gives the table error entries."""
    parity = 0
    while ntm.symbol is not None:
        parity ^= ntm.symbol
        ntm.step(write=+1, read=+1, store=ntm.symbol)
    ntm.step()
    assert ntm.value is not None or not parity
    while ntm.value is not None:
        ntm.step(read=-1, emit=ntm.value ^ parity)


class BitRow(dncm.Outlined):
    name = "bits"
    fields: ClassVar = {"bit": 3, "parity": 2}

    def __init__(self, problem, parity=0):
        self.bits = list(problem)
        self.parity = parity
        self.output = []

    def observe(self):
        return self.bits[0] if self.bits else END, self.parity

    def act(self, action, value, _):
        if action == MOVE:
            del self.bits[:1]
        elif action == WRITE:
            self.output.append(value)
        else:
            self.parity ^= 1

    def answer(self):
        return self.output

    def outline(self):
        return self.observe()

    @classmethod
    def witnesses(cls, outline):
        bit, parity = outline
        return [cls(bits, parity) for bits in ([()] if bit == END else [(bit,), (bit, 0), (bit, 1)])]

    @classmethod
    def small_problems(cls):
        return [(), (0,), (1,)]


def scan_row(npi):
    if npi.seen.bit != END:
        npi.call("ADD")
        npi.call("SCAN")
        npi.tail_call(dncm.ACT, WRITE, npi.seen.parity)


def add_bit(npi):
    assert npi.seen.bit != END
    if npi.seen.bit:
        npi.call(dncm.ACT, TOGGLE)
    npi.tail_call(dncm.ACT, MOVE)


@cache
def build_ntm_table():
    task = dncm.Task(**TASK_OPTIONS)
    layout = TapeLayout(1, False, Timeline(task.inputs, task.outputs, waits=True), task.inputs, StepLimit())
    return TeacherTable(layout, task, reverse_with_parity)


def build_ntm_certificate(get_rule):
    table = build_ntm_table()
    return json.loads(
        json.dumps(comparison.build_certificate(table, comparison.compare_with_teacher(table, get_rule)))
    )


def build_npi_certificate(is_outlined):
    teacher = dncm.Programs(SCAN=scan_row, ADD=add_bit)
    task = dncm.ProgramTask(
        **TASK_OPTIONS,
        environment=BitRow,
        run_limit=lambda length: 20 * length + 20,
        slots=["SCAN", "ADD"],
        teachers={dncm.NPI: teacher},
    )
    if is_outlined:
        source = OutlineGraph(BitRow)
        hidden = None
        starts = explore_calls(Interpreter(task, CompiledPolicy(teacher, task, task.slots)), source, "SCAN")
    else:
        source = UnconstrainedCalls(task, teacher, task.slots)
        starts = list(source.roots.values())
        hidden = format_hidden_setting(BitRow, source.varied_fields)
    nodes = list(starts)
    for node in nodes:
        nodes += node.children.values()
    decisions = {node: node.decision for node in nodes}
    built = npi_certificate.build_certificate(task, starts, decisions, source, HiddenFields(hidden, BitRow))
    return json.loads(json.dumps(built))


@cache
def get_certificate(kind):
    """Return the JSON data of a valid certificate, which the caller must not modify."""
    if kind == "ntm":
        return build_ntm_certificate(build_ntm_table().get_rule)
    return build_npi_certificate(is_outlined=kind == "outlined")
