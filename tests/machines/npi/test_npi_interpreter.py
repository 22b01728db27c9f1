"""The interpreter and the pools of calls, with no trained model."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_teacher_interpreter

import dncm
from dncm.machines.npi.calls import RETURN, Call, Decision
from dncm.machines.npi.continuous.pools import TracedCall, compute_balanced_probabilities
from dncm.machines.npi.interpreter import Interpreter
from dncm.registry import find_task


def test_calls_are_balanced_by_program_decision_and_observation():
    act = (Decision(Call("ACT"), True),)
    calls = [
        TracedCall(1, (0, 0, 0), ((0,),), (RETURN,)),
        TracedCall(2, (0, 0, 0), ((0,),), (RETURN,)),
        TracedCall(2, (0, 0, 0), ((1,),), act),
        TracedCall(2, (0, 0, 0), ((2,), (0,)), act),
        TracedCall(2, (0, 0, 0), ((2,), (1,)), act),
    ]
    np.testing.assert_allclose(compute_balanced_probabilities(calls), [1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 16])


class ScriptedPolicy:
    """A policy whose state is the step index within its call, and which counts its queries."""

    initial_state = 0

    def __init__(self, choose_decision):
        self.choose_decision = choose_decision
        self.query_counts = Counter()

    def __call__(self, call, step_index, observation):
        self.query_counts[call, step_index, observation] += 1
        return self.choose_decision(call.program, step_index, observation), step_index + 1


def test_deep_recursion_restores_caller_state():
    def choose_decision(program, step, observation):
        """Move right by non-tail recursion, and advance the counter on each return."""
        if step == 0 and observation[3]:
            return RETURN
        calls = [Call("ACT", (1, 1, 0)), Call(program), Call("ACT", (1, 3, 0))]
        return Decision(calls[step], step == 2)

    task = find_task("npi/bubblesort")
    policy = ScriptedPolicy(choose_decision)
    pad = Interpreter(task, policy).run(task.start((5,) * 50_000), 50_000)
    assert pad.scene().rows[1].pointers == [49_999]
    assert policy.query_counts.total() < 20  # one query for each observation sequence


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (Decision(Call("BUBBLESORT"), False), "did not return within its limit of 280 steps"),
        (Decision(Call("BUBBLESORT"), True), "did not return within its limit of 280 steps"),
        (Decision(Call("ACT"), False), "BUBBLESORT did not return within its limit of 28 steps"),
    ],
)
def test_nonterminating_policy_raises_did_not_halt(decision, message):
    with pytest.raises(dncm.DidNotHalt, match=message):
        Interpreter(find_task("npi/bubblesort"), ScriptedPolicy(lambda *_: decision))((3, 1, 2))


def test_cache_eviction_preserves_answer():
    interpreter = make_teacher_interpreter("npi/bubblesort", "looping", capacity=7)
    assert interpreter((3, 9, 1, 0, 2, 2)) == (0, 1, 2, 2, 3, 9)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda npi: npi.call("CARY"), "Did you mean 'CARRY'"),
        (lambda npi: npi.call("ACT", 2, 4, 10), "each from 0 to 9"),
        (lambda npi: npi.seen.third, "test_npi_interpreter.py, line"),
        (lambda npi: None, "but the specification says"),
        (lambda npi: npi.tail_call("ADD1"), "passes its step limit"),
    ],
)
def test_invalid_teacher_raises_user_error(function, message):
    task = find_task("npi/add")
    teacher = task.teachers_of(dncm.NPI)["recursive"].but(ADD1=function)
    with pytest.raises(dncm.UserError, match=message):
        dncm.train(replace(task, teachers={dncm.NPI: teacher}), steps=0)
