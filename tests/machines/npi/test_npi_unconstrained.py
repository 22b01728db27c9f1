"""Proofs for an environment without an outline."""

import io
import itertools
import random
from collections import deque
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache

import equinox as eqx
import numpy as np
import pytest
import user_tasks
from helpers import make_spec

import dncm
from dncm.cli.main import main
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.npi.calls import Call
from dncm.machines.npi.continuous.hidden import mask_observation
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.reference import TeacherPolicy
from dncm.machines.npi.verification.teacher_policy import CompiledPolicy
from dncm.machines.npi.verification.unconstrained import UnconstrainedCalls
from dncm.registry import find_task
from dncm.teachers.values import UnknownValueError
from dncm.training.gradient.trainer import GradientTrainer
from dncm.training.method import TrainingContext


@cache
def train_cached(name):
    """Train the task `name` of `user_tasks`. The two tasks that use this need few steps."""
    return dncm.train(getattr(user_tasks, name), progress=False, steps=1500)


@pytest.fixture(scope="module")
def checksum_run(tmp_path_factory):
    """A default run, reloaded from its directory, and the output of its `train` command."""
    run_directory = tmp_path_factory.mktemp("runs") / "checksum"
    with redirect_stdout(io.StringIO()) as output:
        assert main(["train", f"{user_tasks.__file__}:checksum", "--out", str(run_directory)]) == 0
    return dncm.load(run_directory, task=user_tasks.checksum), output.getvalue()


def attempt_proof(model, cases=([1],), environment=user_tasks.Row, **programs):
    """Return the prover's result for `model`, with `programs` replacing those of the teacher."""
    teacher = model.task.teachers_of(dncm.NPI)["default"].but(**programs)
    task = replace(model.task, environment=environment, teachers={dncm.NPI: teacher})
    return model.machine.prove(task, dncm.Evidence({len(row): [task.solve(row)] for row in cases}))


def remove_outline(task):
    names = ("name", "fields", "__init__", "observe", "act", "answer")
    parts = {name: getattr(task.environment, name) for name in names}
    return replace(task, environment=type("Unoutlined", (dncm.Environment,), parts))


@pytest.mark.parametrize("name", ["stuttering", "reversal"])
def test_task_without_outline_is_equivalent(name):
    verdict, claim, _ = dncm.verify(
        replace(train_cached(name), task=replace(train_cached(name).task, test_sizes=[50]))
    )
    assert verdict == "equivalent"
    assert "on every valid problem, of any size, on which the teacher ends" in claim


@pytest.mark.parametrize("name", ["npi/add", "npi/bubblesort"])
def test_concrete_decisions_match_enumerated_decisions(name):
    task = remove_outline(find_task(name))
    teacher = task.teachers_of(dncm.NPI)["recursive"]
    unconstrained = UnconstrainedCalls(task, teacher, task.slots)
    interpreter = Interpreter(task, TeacherPolicy(teacher, task.environment, task.slots))
    for case in (case for size in (1, 2, 9) for case in draw_evaluation_cases(task, size, 40, seed=0)):
        interpreter(case.problem)
    calls = list(interpreter.iterate_finished_calls())
    assert len(calls) > 500
    for call, history, decisions in calls:
        node = unconstrained.roots[call]
        for observation, fields, decision in zip(
            history, unconstrained.varied_fields[call.program], decisions, strict=False
        ):
            assert (node := node.children[mask_observation(observation, fields)]).decision == decision


def test_default_run_reports_paths_and_is_equivalent_after_load(checksum_run):
    model, output = checksum_run
    assert "on 1,290 traces, 10 of them synthetic paths" in output
    assert model.machine.hidden == "row/LUHN=00,11;row/ADD=00,11"
    assert dncm.verify(model).verdict == "equivalent"


@pytest.mark.parametrize(("budget", "is_within_budget"), [(430, False), (431, True), (500, True)])
def test_proof_paths_count_against_trace_budget(budget, is_within_budget):
    """The teacher can make 430 different calls."""
    drawn_sizes = []
    task = replace(
        user_tasks.checksum, generate=lambda rng, n: drawn_sizes.append(n) or rng.integers(10, size=n)
    )
    trainer = GradientTrainer(make_spec(task, traces=budget), TrainingContext())
    assert bool(trainer.spec.shape.hidden) == bool(trainer.batches.trace_counts) == is_within_budget
    if is_within_budget:
        counts = trainer.batches.trace_counts
        assert 0 < counts["paths"] == counts["traces"] - len(drawn_sizes)
        assert counts["traces"] <= budget


def test_default_steps_scale_with_path_count():
    class WideRow(user_tasks.Row):
        fields = {"digit": 11, "register": 15}  # noqa: RUF012

    def create_spec(**options):
        return GradientTrainer(
            make_spec(replace(user_tasks.checksum, environment=WideRow), **options), TrainingContext()
        ).spec

    assert [create_spec().settings.steps, create_spec(steps=3000).settings.steps] == [3200, 3000]
    unprepared = create_spec(hidden="none")
    assert (unprepared.shape.hidden, unprepared.settings.steps) == (None, 3000)


def test_outlined_task_has_no_hidden_fields_or_paths():
    trainer = GradientTrainer(make_spec("npi/add"), TrainingContext())
    assert (trainer.spec.shape.hidden, trainer.batches.trace_counts) == (None, {})


def test_one_changed_teacher_decision_prevents_proof(checksum_run):
    def run_add(npi):
        if (npi.arguments[0], *npi.seen) == (1, 7, 3):
            npi.call(dncm.ACT, user_tasks.SET_REGISTER, 0)
            npi.tail_call(dncm.ACT, user_tasks.MOVE)
        user_tasks.run_add(npi)

    verdict, reason = attempt_proof(checksum_run[0], ADD=run_add)
    assert (verdict, "on 1 of " in reason, "(7, 3)" in reason) == ("checked", True, True)


def test_model_perturbed_for_one_digit_is_not_equivalent():
    model = train_cached("reversal")
    weights = model.machine.encoders["row"].layer.weight
    weights = weights.at[:, 7].set(weights[:, 3])
    machine = eqx.tree_at(lambda npi: npi.encoders["row"].layer.weight, model.machine, weights)
    changed = replace(model, machine=machine)
    assert dncm.run(changed, [1, 7]) == [3, 1]
    assert attempt_proof(changed).verdict == "checked"


@pytest.mark.parametrize(
    "is_register_nine",
    [
        lambda observation: observation.register == 9,
        lambda observation: observation[-1] == 9,
        lambda observation: observation[1:] == (9,),
        lambda observation: observation == (4, 9),
        lambda observation: (4, 9) == observation,  # noqa: SIM300
        lambda observation: observation in {(4, 9)},
        lambda observation: sum(observation) == 18,
        lambda observation: observation._asdict()["register"] == 9,
        lambda observation: "register=9" in f"{observation}",
    ],
)
def test_hidden_field_is_varied_for_every_access_pattern(is_register_nine):
    def run_reverse(npi):
        if not is_register_nine(npi.seen):
            user_tasks.run_reverse(npi)

    verdict, reason = attempt_proof(train_cached("reversal"), REVERSE=run_reverse)
    assert (verdict, "differs from the teacher" in reason) == ("checked", True)


def test_field_that_a_library_call_rejects_as_unknown_is_required():
    def run_reverse(npi):
        next(map(deque, [()], (npi.seen.register for _ in "a"), strict=True))
        return 9 // npi.seen.register  # CPython fails too while the field is hidden as 0

    policy = CompiledPolicy(dncm.Programs(REVERSE=run_reverse), user_tasks.reversal, ["REVERSE"])
    with pytest.raises(UnknownValueError):
        policy.get_decision(dncm.Call("REVERSE"), ((4, None),))


def test_error_inside_the_compiler_requires_the_hidden_fields(monkeypatch):
    def reverse(npi):
        text = f"{npi.seen.digit}"
        return text * (9 // npi.seen.register)

    policy = CompiledPolicy(dncm.Programs(REVERSE=reverse), user_tasks.reversal, ["REVERSE"])
    monkeypatch.setattr("dncm.teachers.primitives.format_field", lambda *_: 1 // 0)
    with pytest.raises(UnknownValueError):
        policy.get_decision(dncm.Call("REVERSE"), ((4, None),))


def test_field_read_at_later_step_is_varied():
    def run_reverse(npi):
        first = npi.seen
        if first.digit != user_tasks.END:
            npi.call(dncm.ACT, user_tasks.MOVE)
            npi.call("REVERSE")
            npi.tail_call(dncm.ACT, user_tasks.WRITE, 0 if first.register == 9 else first.digit)

    assert (
        "differs from the teacher" in attempt_proof(train_cached("reversal"), REVERSE=run_reverse).statement
    )


THRESHOLD = 10**9
CALL_COUNT = 0


def count_in_global():
    global CALL_COUNT
    CALL_COUNT += 1
    return CALL_COUNT > THRESHOLD


def make_closure_counter():
    calls = 0

    def is_past_threshold():
        nonlocal calls
        calls += 1
        return calls > THRESHOLD

    return is_past_threshold


def make_iterator_counter(iterator):
    return lambda: next(iterator) > THRESHOLD


def count_in_default_argument(calls=[0]):  # noqa: B006
    calls[0] += 1
    return calls[0] > THRESHOLD


class ClassCounter:
    calls = 0

    def __call__(self):
        ClassCounter.calls += 1
        return self.calls > THRESHOLD


STATEFUL_PREDICATES = [
    count_in_global,
    make_closure_counter(),
    make_iterator_counter(itertools.count()),
    make_iterator_counter(iter(range(2 * THRESHOLD))),
    make_iterator_counter(number for number in range(2 * THRESHOLD)),
    count_in_default_argument,
    ClassCounter(),
    lambda: random.random() < 1 / THRESHOLD,
]


@pytest.mark.parametrize("is_past_threshold", STATEFUL_PREDICATES)
def test_stateful_teacher_is_not_equivalent(is_past_threshold):
    verdict, reason = attempt_proof(
        train_cached("reversal"), REVERSE=lambda npi: is_past_threshold() or user_tasks.run_reverse(npi)
    )
    assert (verdict, "cannot be compiled" in reason) == ("checked", True)


def test_stateful_teacher_is_not_equivalent_with_outline():
    def run_reverse(npi):
        if not count_in_global():
            user_tasks.run_reverse(npi)

    assert (
        "`global` is not supported"
        in attempt_proof(train_cached("reversal"), (), OutlinedRow, REVERSE=run_reverse).statement
    )


def test_counter_reset_after_each_run_counts_as_state():
    depth = [0]

    def run_reverse(npi):
        depth[0] = 0 if user_tasks.is_at_end(npi) else depth[0] + 1
        if depth[0] < THRESHOLD:
            user_tasks.run_reverse(npi)

    assert "reading `depth`" in attempt_proof(train_cached("reversal"), REVERSE=run_reverse).statement
    task = replace(user_tasks.reversal, teachers={dncm.NPI: dncm.Programs(REVERSE=run_reverse)})
    assert GradientTrainer(make_spec(task), TrainingContext()).spec.shape.hidden is None


def test_state_shared_with_environment_prevents_proof():
    shared = {"position": 0}

    class LeakingRow(user_tasks.Row):
        def observe(self):
            shared["position"] = self.position % len(self.digits)
            return super().observe()

    def run_reverse(npi):
        if shared["position"] < THRESHOLD:
            user_tasks.run_reverse(npi)

    assert (
        "reading `shared`"
        in attempt_proof(train_cached("reversal"), [[1, 2, 3]], LeakingRow, REVERSE=run_reverse).statement
    )


def test_error_that_a_large_problem_reaches_prevents_the_proof():
    class SizeMarkingRow(user_tasks.Row):
        def __init__(self, digits):
            super().__init__(digits)
            self.register = 9 * (len(digits) > 5000)

    def run_reverse(npi):
        if npi.seen.register == 9:
            raise ValueError
        user_tasks.run_reverse(npi)

    assert attempt_proof(train_cached("reversal"), [[1]], REVERSE=run_reverse).verdict == "equivalent"
    verdict, reason = attempt_proof(train_cached("reversal"), [[1]], SizeMarkingRow, REVERSE=run_reverse)
    assert (verdict, "fails on a valid problem of size" in reason) == ("checked", True)


def test_observation_fields_are_converted_to_int():
    field_types = []
    policy = TeacherPolicy(lambda npi: field_types.extend(map(type, npi.seen)), user_tasks.Row, [])
    policy(dncm.Call("ANY"), (), (True, np.uint8(3)))
    assert field_types == [int, int]


def loop_until_end(npi):
    while not user_tasks.is_at_end(npi):
        npi.call(dncm.ACT, user_tasks.MOVE)


def loop_forever(npi):
    while npi.seen.register == 9:
        pass
    user_tasks.run_reverse(npi)


def read_private_attribute(npi):
    if npi._history[0][1] != 9:
        user_tasks.run_reverse(npi)


def catch_type_error(npi):
    try:
        register = ((0,) + npi.seen)[2]  # noqa: RUF005
    except TypeError:
        register = 0
    if register != 9:
        user_tasks.run_reverse(npi)


def catch_base_exception(npi):
    try:
        while npi.seen.register == 9:
            pass
    except BaseException:
        pass
    user_tasks.run_reverse(npi)


def recurse_forever(npi):
    if npi.seen.register == 9:
        recurse_forever(npi)
    user_tasks.run_reverse(npi)


def read_all_fields(npi):
    for _ in range(3):
        npi.call(dncm.ACT, user_tasks.MOVE, sum(npi.seen) % 10)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (loop_until_end, "repeat by a tail call"),
        (loop_forever, "instructions a step"),
        (catch_base_exception, "`try` is not supported"),
        (recurse_forever, "nested calls"),
        (read_private_attribute, "attribute `_history`"),
        (read_all_fields, "more than 500 observation sequences"),
        (catch_type_error, "`try` is not supported"),
    ],
)
def test_failed_enumeration_reports_reason(program, reason, monkeypatch):
    monkeypatch.setattr("dncm.machines.npi.verification.unconstrained.MAX_SEQUENCE_COUNT", 500)
    verdict, statement = attempt_proof(train_cached("reversal"), REVERSE=program)
    assert (verdict, reason in statement) == ("checked", True)


def test_call_in_finally_does_not_replace_previous_call():
    def run_two_calls(npi):
        try:
            npi.call(dncm.ACT, user_tasks.WRITE, 0)
        finally:
            npi.tail_call(dncm.ACT, user_tasks.WRITE, 1)

    policy = TeacherPolicy(dncm.Programs(TWICE=run_two_calls), user_tasks.Row, ["TWICE"])
    decision, _ = policy(Call("TWICE"), (), (0,) * len(user_tasks.Row.fields))
    assert (decision.call.arguments[1], decision.returns) == (0, False)


def test_extension_inherits_hidden_fields():
    base = train_cached("reversal")

    def run_two_calls(npi):
        npi.call(dncm.ACT, user_tasks.MOVE)
        npi.tail_call("REVERSE")

    fields = {name: getattr(base.task, name) for name in ("sizes", "generate", "environment", "run_limit")}
    teacher = base.task.teachers_of(dncm.NPI)["default"].but(REST=run_two_calls)
    task = dncm.Extension(
        **fields,
        alphabet=range(10),
        specification=lambda row: row[:0:-1],
        slots=["REST"],
        bases=[base.task],
        teachers={dncm.NPI: teacher},
    )
    # `hidden=None` is what a base run without hidden fields passes.
    assert GradientTrainer(make_spec(task, hidden=None), TrainingContext()).spec.shape.hidden is None
    assert GradientTrainer(make_spec(task), TrainingContext()).spec.shape.hidden == base.machine.hidden


class OutlinedRow(user_tasks.Row, dncm.Outlined):
    def outline(self):
        return self.observe()

    @classmethod
    def witnesses(cls, outline):
        digit, register = outline
        for digits in (
            [()] if digit == user_tasks.END else [(digit,), *((digit, after) for after in range(10))]
        ):
            row = cls(digits)
            row.register = register
            yield row

    @classmethod
    def small_problems(cls):
        return [(digit,) for digit in range(10)]


def test_user_defined_outline_needs_only_public_api(checksum_run):
    verdict, claim = attempt_proof(checksum_run[0], [[4, 0, 7, 7]], OutlinedRow)
    assert (verdict, "that the outlines let" in claim) == ("equivalent", True)
