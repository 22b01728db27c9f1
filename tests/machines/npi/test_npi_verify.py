from dataclasses import replace

import equinox as eqx
import numpy as np
import pytest
from helpers import assert_counterexample_fails, make_spec, make_teacher_interpreter

import dncm
from dncm.core.protocols import Evidence
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.npi.verification.reachable import OutlineGraph, explore_calls
from dncm.machines.npi.verification.teacher_policy import UnboundedError
from dncm.registry import find_task

PROVABLE_TASKS = ["npi/add", "npi/bubblesort", "npi/max"]


@pytest.mark.parametrize("name", PROVABLE_TASKS)
def test_concrete_traces_are_subset_of_enumerated_traces(name):
    task = find_task(name)
    abstract_interpreter = make_teacher_interpreter(name)
    concrete_interpreter = make_teacher_interpreter(name)
    explore_calls(abstract_interpreter, OutlineGraph(task.environment), task.slots[0])
    for size in (1, 2, 3, 4, 7, 40):
        for case in draw_evaluation_cases(task, size, 200 // size + 12, seed=5):
            concrete_interpreter(case.problem)
    traces = set(concrete_interpreter.iterate_finished_calls())
    assert len(traces) > 1000
    assert traces <= set(abstract_interpreter.iterate_finished_calls())


@pytest.mark.parametrize("name", PROVABLE_TASKS[:2])
def test_outline_successors_cover_random_actions(name):
    """Use random actions, not the teacher's: the enumeration's completeness depends on all actions."""
    task = find_task(name)
    rng = np.random.default_rng(0)
    checked_count = 0
    outlines = OutlineGraph(task.environment)
    for size in rng.integers(1, 9, 1500):
        pad = task.start(task.draw(rng, size).problem)
        assert pad.outline() in outlines.starts
        for action in rng.integers([0, 1, 0], [3, 5, 3], (30, 3)).tolist():
            if (previous_outline := pad.outline()) is None:
                break
            assert {witness.observe() for witness in task.environment.witnesses(previous_outline)} == {
                pad.observe()
            }
            pad.act(*action)
            assert pad.outline() in outlines.get_successors(previous_outline, tuple(action))
            checked_count += 1
    assert checked_count > 5000


@pytest.mark.parametrize("name", PROVABLE_TASKS)
def test_looping_teacher_raises_unbounded_error(name):
    task = find_task(name)
    with pytest.raises(UnboundedError, match="loops"):
        explore_calls(
            make_teacher_interpreter(name, "looping"), OutlineGraph(task.environment), task.slots[0]
        )


@pytest.mark.parametrize("name", PROVABLE_TASKS)
def test_default_models_are_equivalent_to_their_teachers(name, train_npi_model):
    verification = dncm.verify(train_npi_model(name))
    assert (verification.verdict, "of any size" in verification.claim) == ("equivalent", True)


def build_evidence(task):
    return Evidence({size: list(draw_evaluation_cases(task, size, 10, seed=0)) for size in (1, 3)})


@pytest.mark.parametrize(
    ("method", "message"),
    [("witnesses", "no witness of .* gets there"), ("small_problems", "starts in the outline")],
)
def test_concrete_step_outside_outlines_raises_user_error(method, message, train_npi_model):
    model = train_npi_model("npi/bubblesort")
    environment = model.task.environment
    truncated_method = classmethod(lambda _, *outline: list(getattr(environment, method)(*outline))[:1])
    task = replace(model.task, environment=type("Incomplete", (environment,), {method: truncated_method}))
    with pytest.raises(dncm.UserError, match=rf"test_npi_verify.py, line \d+: .*{message}"):
        model.machine.prove(task, build_evidence(task))


def test_model_of_teacher_wrong_on_long_problems_is_refuted():
    """The teacher counts sweeps in an argument, which stops at 9. Problems have up to 20 elements."""
    sorter = find_task("npi/bubblesort")

    def run_bubblesort(npi):
        npi.call("BUBBLE")
        npi.call("RESET")
        if (sweep := npi.arguments[0]) < 9:
            npi.tail_call("BUBBLESORT", sweep + 1)

    def run_bubble(npi):
        npi.call(dncm.ACT, 1, 2)
        npi.tail_call("BSTEP")

    task = replace(
        sorter,
        sizes=range(1, 12),
        test_sizes=(),
        edge_cases=lambda size: (),
        generate=lambda rng, size: rng.choice(20, size, replace=False) % 10,
        run_limit=lambda length: 200 * length + 200,
        teachers={
            dncm.NPI: sorter.teachers_of(dncm.NPI)["recursive"].but(
                BUBBLESORT=run_bubblesort, BUBBLE=run_bubble
            )
        },
    )
    model = dncm.train(task, progress=False)
    assert_counterexample_fails(model, verification := dncm.verify(model))
    assert len(verification.counterexample.split()) > 11


@pytest.mark.parametrize("name", PROVABLE_TASKS[:2])
def test_undertrained_model_is_refuted(name, train_npi_model):
    train_npi_model(name)  # shares its compilation
    model = dncm.train(name, steps=100, progress=False)
    assert_counterexample_fails(model, dncm.verify(model))
    assert "differs from the teacher" in model.machine.prove(model.task, build_evidence(model.task)).statement


def test_one_mismatched_decision_prevents_proof(train_npi_model):
    model = train_npi_model("npi/add")
    teacher = model.task.teachers_of(dncm.NPI)["recursive"]

    def run_add1(npi):
        if npi.seen[:3] == (7, 10, 1):
            npi.tail_call("ACT", 2, 4, 9)
        teacher(npi)

    attempt = model.machine.prove(
        replace(model.task, teachers={dncm.NPI: teacher.but(ADD1=run_add1)}), build_evidence(model.task)
    )
    assert attempt.verdict == "checked"
    assert "on 1 of " in attempt.statement
    assert "(7, 10, 1, 10)" in attempt.statement


def test_multitask_verdict_is_worst_of_its_programs(train_npi_model):
    model = train_npi_model("npi/max")
    sorter = replace(train_npi_model("npi/bubblesort").task, test_sizes=(5,))
    minimum = replace(model.task, specification=lambda array: [min(array)])
    multitask = dncm.Multitask(name="both", sizes=sorter.sizes, tasks=[sorter, minimum])
    verdict, claim, counterexample = dncm.verify(replace(model, task=multitask))
    assert (verdict, "BUBBLESORT is equivalent" in claim, "MAX is refuted" in claim) == (
        "refuted",
        True,
        True,
    )
    assert len(set(counterexample.split())) > 1


def test_small_logit_margin_prevents_proof(train_npi_model):
    model = train_npi_model("npi/bubblesort")
    scaled_machine = eqx.tree_at(lambda npi: npi.memory.keys, model.machine, model.machine.memory.keys * 1e-6)
    assert dncm.run(replace(model, machine=scaled_machine), "3 1 2") == "1 2 3"
    assert "agrees too narrowly" in scaled_machine.prove(model.task, build_evidence(model.task)).statement


def test_step_limit_option_raises_per_call_limit():
    task = find_task("npi/bubblesort")
    model = dncm.Model(task, eqx.filter_eval_shape(make_spec(task).initialize_machine), None, 0)
    assert model.runner(soft=False).limited_task.step_limits(10) == (2100, 56)
    assert model.with_step_limit(90).runner(soft=False).limited_task.step_limits(10) == (2100, 90)
