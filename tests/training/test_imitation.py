import itertools
import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import FORMAT_1, MISSING_DIRECTORY, are_arrays_identical, make_bit_task, read_directory

import dncm
from dncm.core.execution import execute
from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.records import Scoring
from dncm.machines.ntm.discrete import table
from dncm.registry import TASKS, find_task

CHOMSKY_TASKS = [name for name in TASKS if name.startswith("chomsky/")]


def train_quietly(task, **options):
    return dncm.train(task, **{"progress": False, **options})


def is_exact(model, size=100):
    return dncm.evaluate(model, [size], count=10)["accuracy"].item() == 1


create_bit_task = partial(make_bit_task, range(1, 13))


@pytest.mark.parametrize("name", CHOMSKY_TASKS)
def test_chomsky_task_is_learned_with_defaults(name):
    model = train_quietly(name)
    assert (model.settings.hints, is_exact(model)) == ("imitation", True)


def test_multiplication_is_learned_without_variables():
    model = train_quietly("chomsky/multiplication", variables=False, traces=50, seed=100)
    assert is_exact(model)
    assert {field for field, _ in model.machine.code.state} == {"<state>"}


def test_trace_budget_counts_every_teacher_call():
    task = find_task("chomsky/cycle-navigation")
    traced_problems = set()

    def record_and_teach(ntm):
        traced_problems.add(ntm._problem)
        task.teachers[dncm.NTM](ntm)

    for budget, is_sufficient in ((4, False), (100, True)):
        traced_problems.clear()
        model = train_quietly(
            replace(task, teachers={dncm.NTM: record_and_teach}), hints="imitation", traces=budget
        )
        assert (len(traced_problems), is_exact(model)) == (model.traces, is_sufficient)
        assert model.traces < budget if is_sufficient else model.traces == budget
    assert len(min(traced_problems, key=len)) == 1


def test_network_execution_gives_correct_answers():
    model = train_quietly("chomsky/addition")
    task = model.runner(soft=False).limited_task
    machine = model.machine
    for seed in range(5):
        problem, answer = task.draw(np.random.default_rng(seed), 9)
        outcome = execute(machine, machine.episode(task, problem))
        assert machine.answer(task, problem, outcome.emitted[: outcome.steps], None) == answer
    assert not is_exact(train_quietly("chomsky/addition", steps=0), 9)


def count_and_wait(ntm):
    ones = 0
    while ntm.symbol is not None:
        ones += ntm.symbol
        ntm.step()
    ntm.step()
    for _ in range(ones % 3):
        ntm.step()
    ntm.step(emit=int(ones % 3 == 0))


def test_unbounded_variable_is_omitted_and_reported(capsys):
    model = dncm.train(create_bit_task(count_and_wait, lambda bits: [int(sum(bits) % 3 == 0)]))
    assert is_exact(model, 300)
    assert "controller: ones." in capsys.readouterr().err


def test_unreached_states_are_learned_from_paths(capsys):
    def count_to_twelve(ntm):
        ones = 0
        while ntm.symbol is not None:
            ones = (ones + ntm.symbol) % 12
            ntm.step()
        ntm.step()
        ntm.step(emit=ones)

    task = dncm.Task(
        alphabet=[0, 1],
        output_alphabet=range(12),
        sizes=range(1, 9),
        generate=lambda rng, n: rng.integers(2, size=n),
        specification=lambda bits: [sum(bits) % 12],
        teachers={dncm.NTM: count_to_twelve},
    )
    model = dncm.train(task)
    assert "Left out" not in "".join(capsys.readouterr())
    assert (dncm.run(model, [1] * 47), dncm.verify(model).verdict) == ([11], "equivalent")


def test_additional_heads_and_tuples_need_no_setting():
    def interleave_with_reverse(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, read2=+1, store=(ntm.symbol, ("kept",)))
        ntm.step(read=+1)
        while ntm.value is not None:
            ntm.step(emit=ntm.value[0])
            ntm.step(read=+1, read2=-1, emit=ntm.values[1][0])

    task = create_bit_task(
        interleave_with_reverse, lambda bits: [*itertools.chain(*zip(bits, bits[::-1], strict=True))]
    )
    assert is_exact(train_quietly(task))


def store_last_symbol(ntm):
    last = ntm._problem[-1]
    while ntm.symbol is not None:
        ntm.step(store=last)
    ntm.step()
    ntm.step(emit=ntm.value)


def test_lookahead_teacher_reports_conflict_and_falls_back(capsys, tmp_path):
    task = create_bit_task(store_last_symbol, lambda bits: bits[-1:])
    message = (
        r"test_imitation.py, line \d+: At step 0 the teacher does step\(store=\d\) in line \d+ on .* but step"
    )
    with pytest.raises(dncm.UserError, match=message):
        train_quietly(task, hints="imitation", out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    model = dncm.train(task, steps=300, out=tmp_path / "run")
    assert "on both so far" in capsys.readouterr().err
    assert (model.settings.hints, model.step) == ("address", 300)
    assert are_arrays_identical(dncm.load(tmp_path / "run", task=task).machine, model.machine)


@pytest.mark.parametrize(
    ("task", "options", "reason"),
    [("ntm/bit-copy", {}, "vectors of bits"), ("ntm/copy", {"density": 0.5}, "no use for density")],
)
def test_inapplicable_imitation_reports_reason(task, options, reason, capsys):
    assert dncm.train(task, steps=0, **options).settings.hints == "address"
    assert reason in capsys.readouterr().err
    with pytest.raises(dncm.UserError, match=reason):
        train_quietly(task, hints="imitation", **options)


def test_fallback_equals_address_hints_on_same_traces():
    actual, expected = (
        train_quietly("ntm/flip3rd", traces=1, steps=300, hints=hints) for hints in (None, "address")
    )
    assert are_arrays_identical(actual.machine, expected.machine)


@pytest.mark.parametrize("stop", [100, 300])
def test_interrupted_run_resumes_to_same_weights(stop, tmp_path):
    def raise_interrupt(report):
        if report.step == stop:
            raise KeyboardInterrupt

    uninterrupted = train_quietly("chomsky/addition", traces=30, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train_quietly("chomsky/addition", traces=30, out=tmp_path / "broken", on_metrics=raise_interrupt)
    assert not dncm.load(tmp_path / "broken").finished
    for _ in range(2):
        resumed = train_quietly("chomsky/addition", out=tmp_path / "broken", resume=True)
        assert resumed.metrics.drop(columns="seconds").equals(uninterrupted.metrics.drop(columns="seconds"))
    actual, expected = (read_directory(tmp_path / name) for name in ("broken", "whole"))
    assert all(actual[file] == expected[file] for file in ("checkpoint.safetensors", "config.json"))


@pytest.mark.parametrize(("subject", "variables"), [("ntm", True), ("chomsky/sqrt", True), ("ntm", False)])
def test_file_of_full_traces_trains_exact_model(subject, variables, tmp_path):
    name = "chomsky/sqrt" if variables else "chomsky/odds-first"
    file = dncm.export(name, tmp_path / "a.jsonl", count=100, variables=variables)
    assert ('"variables"' in file.read_text().splitlines()[1]) == variables
    test = dncm.export(name, tmp_path / "b.csv", count=5, sizes=[99])
    assert dncm.evaluate(train_quietly(subject, data=file), data=test)["accuracy"].item() == 1
    assert "steps" in repr(dncm.show_hints(subject, file, line=99))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channel": "read-move", "value": 2}, "line 2: A hint on read-move cannot be 2"),
        ({"channel": "store", "value": "other"}, "line 2: Two hints on store at step 0"),
        ({"channel": "output", "value": 0}, "line 2: With moves, the hints on output"),
    ],
)
def test_invalid_trace_is_rejected_with_line_number(change, message, tmp_path):
    file = dncm.export("ntm/copy", tmp_path / "a.jsonl", count=4)
    rows = list(map(json.loads, file.read_text().splitlines()))
    rows[1]["hints"].append({"t": 0, **change})
    file.write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(dncm.UserError, match=message):
        train_quietly("ntm", data=file)


def test_discrete_baseline_has_imitation_architecture():
    hinted = train_quietly("chomsky/reverse")
    baseline = train_quietly("chomsky/reverse", hints="none", discrete=True, steps=0)
    assert (baseline.machine.code, baseline.shape.width) == (hinted.machine.code, hinted.shape.width)


def test_format_1_sweep_keeps_default_hints(command, tmp_path):
    shutil.copytree(FORMAT_1 / "sweep", tmp_path / "old")
    for out, hints in (("old", "address"), ("new", "imitation")):
        line = (
            f"sweep ntm/copy --out {out} --steps 200 --sizes 4 8 --count 10 --seeds 1 --traces 5 --workers 1"
        )
        assert command(line)[0] == 0
        assert pd.read_csv(tmp_path / out / "results.csv").query("traces == 5")["hints"].unique() == [hints]


def test_value_hints_warn_about_omitted_values(capsys):
    for hints in ("address", "value"):
        dncm.train("chomsky/multiplication", hints=hints, sizes=[3], steps=0)
        assert ("such as (" in capsys.readouterr().err) == (hints == "value")


class BitHolder:
    def __init__(self, bit):
        self.bit = bit


@pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (lambda bit: True if bit else 1, lambda value: int(value is True)),
        (BitHolder, lambda mark: mark.bit),
        (lambda bit: [{"a[0]": None}, (0.5, ())][bit], lambda value: int(isinstance(value, tuple))),
    ],
)
def test_teacher_may_store_any_value(encode, decode, tmp_path):
    def copy_encoded(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, store=encode(ntm.symbol))
        ntm.step(read=+1)
        while ntm.value is not None:
            ntm.step(read=+1, emit=decode(ntm.value))

    task = create_bit_task(copy_encoded, list)
    train_quietly(task, hints="imitation", out=tmp_path)
    assert is_exact(dncm.load(tmp_path, task=task))


def test_object_state_is_hinted_without_unbounded_attribute():
    def compute_remainder(ntm):
        state = BitHolder(np.zeros(1, int))
        state.log = []
        while ntm.symbol is not None:
            state.bit = (2 * state.bit + ntm.symbol) % 11
            state.log.append(ntm.symbol)
            ntm.step()
        ntm.step()
        ntm.step(emit=int(state.bit[0] == 0))

    model = train_quietly(
        create_bit_task(compute_remainder, lambda bits: [int(int("".join(map(str, bits)), 2) % 11 == 0)])
    )
    assert is_exact(model)
    assert {field for field, _ in model.machine.code.state} == {"<line>", "state.bit", "state.bit[0]"}


def copy_through_list(ntm):
    word = []
    while ntm.symbol is not None:
        word.append(ntm.symbol)
        ntm.step(write=+1)
    ntm.step(read=+1, write=dncm.REWIND)
    for bit in word:
        ntm.step(read=+1, write=dncm.REWIND, emit=bit)


def test_memorisation_falls_back_to_continuous_ntm(tmp_path):
    task = replace(create_bit_task(copy_through_list, list), sizes=range(1, 7))
    file = dncm.export(task, tmp_path / "a.jsonl", count=24)
    for index, options in enumerate([{"examples": 24}, {"traces": 10, "width": 64}, {"data": file}]):
        options |= {"steps": 600, "out": tmp_path / str(index)}
        model = train_quietly(task, **options)
        assert (model.shape.discrete, model.settings.fallback) == (False, True)
        assert are_arrays_identical(train_quietly(task, resume=True, **options).machine, model.machine)


def test_file_of_full_traces_trains_continuous_ntm(tmp_path):
    file = dncm.export("chomsky/odds-first", tmp_path / "a.jsonl", count=9, hints="imitation", density=0.7)
    for options in ({"hints": "none"}, {"controller": "lstm"}, {"hint_noise": 0.5}):
        shape = train_quietly("ntm", data=file, steps=0, **options).shape
        assert (shape.discrete, shape.waits) == (False, True)
    with pytest.raises(dncm.UserError, match="no use for hint_noise"):
        train_quietly("ntm", data=file, discrete=True, hint_noise=0.5)


def test_density_sweep_keeps_one_architecture():
    planned, notes = plan_cells([Grid(["ntm/copy"], {"density": [0.5, 1]})], 1, Scoring(), MISSING_DIRECTORY)
    assert [entry.cell.settings["hints"] for entry in planned] == ["address", "address"]
    assert "no use for density" in notes[0]


@pytest.mark.parametrize(("name", "steps"), [("chomsky/multiplication", 25_000), ("chomsky/sqrt", 0)])
def test_compiled_table_matches_python_table(name, steps, monkeypatch):
    model = train_quietly(name, steps=steps, hints="imitation", heads=1 if steps else 3)
    problems = [model.task.draw(np.random.default_rng(size), size).problem for size in range(3, 40)]

    def run_problems(threshold):
        monkeypatch.setattr(table, "_STEPS_IN_PYTHON", threshold)
        rules = model.machine.make_model_runner(model.task)
        return [rules.run_problem(problem, 3000) for problem in problems], "_compiled" in vars(rules)

    (python_results, was_compiled) = run_problems(10**9)
    compiled = run_problems(100)
    assert (was_compiled, compiled) == (False, (python_results, True))
