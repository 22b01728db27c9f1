import runpy
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import NRAM_TASKS
from hypothesis import given, strategies as st

import dncm
from dncm.cli.main import main
from dncm.core.step_limit import StepLimit
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.machines.nram.circuit import CircuitLayout, Computer
from dncm.machines.nram.discrete.program import render_program
from dncm.machines.nram.discrete.rules import run_rules


def run_program(source, text, directory):
    """Run `source` with `text` as input and without site-packages. Return its exit code and output."""
    (directory / "program.py").write_text(source, encoding="utf-8")
    process = subprocess.run(
        [sys.executable, "-IS", directory / "program.py"], input=text.encode(), capture_output=True
    )
    return process.returncode, process.stdout.decode().replace("\r", "")


@pytest.mark.parametrize("name", NRAM_TASKS)
def test_program_output_matches_run_command(name, train_nram_model, nram_runs, tmp_path, capsys):
    model = train_nram_model(name)
    cases = [case for size in (2, 3, 9, 30) for case in draw_evaluation_cases(model.task, size, 25, seed=7)]
    text = "\ufeff" + "".join(",".join(map(str, case.problem)) + "\r\n\r\n" for case in cases)
    (tmp_path / "problems.txt").write_bytes(text.encode())
    status = main(["run", str(nram_runs / name), "--input-file", str(tmp_path / "problems.txt")])
    assert run_program(dncm.extract(model), text, tmp_path) == (status, capsys.readouterr().out)
    assert status == 0


def test_program_matches_model_on_invalid_layouts(train_nram_model, tmp_path):
    model = train_nram_model("nram/merge")
    rng = np.random.default_rng(0)
    model = replace(model, task=replace(model.task, validate=lambda memory: None))
    (tmp_path / "program.py").write_text(dncm.extract(model))
    run = runpy.run_path(tmp_path / "program.py")["run"]
    for cell_count in rng.integers(3, 12, 300):
        memory = rng.integers(cell_count, size=cell_count).tolist()
        try:
            expected = dncm.run(model, memory)
        except dncm.DidNotHalt:
            expected = None
        assert run(memory) == expected


@given(register_count=st.integers(1, 4), seed=st.integers(0, 2**31), sample_count=st.integers(1, 5))
def test_program_is_equivalent_to_random_rules(register_count, seed, sample_count):
    layout = CircuitLayout(register_count)
    rng = np.random.default_rng(seed)
    rules = cache(
        lambda flags: layout.prune_circuit(
            rng.integers(layout.source_counts).tolist(), any(flags) and rng.random() < 0.15
        )
    )
    memories = [rng.integers(cell_count, size=cell_count).tolist() for cell_count in rng.integers(3, 8, 30)]
    namespace = {"__name__": "program"}
    exec(render_program("rules", layout, rules, StepLimit((2, 1)), memories[:sample_count]), namespace)
    for memory in memories:
        computer = Computer(layout, memory)
        halted = rules(list(run_rules(rules, computer, len(memory) + 2))[-1]).halts
        assert (namespace["run"](memory) is not None, memory) == (halted, computer.memory)


def test_copy_program_is_simplified(train_nram_model):
    source = dncm.extract(train_nram_model("nram/copy"))
    assert "r0 = r1 = (memory[0] - 1) % M" in source
    assert "memory[(r0 + r1) % M] = memory[r0]" in source
    assert source.count("memory[") == 3


def test_program_reports_invalid_input_and_step_limit(train_nram_model, tmp_path):
    assert run_program(dncm.extract(train_nram_model("nram/copy")), "2 1 0 0\n2 9 0 0\n", tmp_path) == (2, "")
    assert run_program(dncm.extract(train_nram_model("nram/copy")), "\n", tmp_path) == (2, "")
    assert run_program(dncm.extract(train_nram_model("nram/copy")), "2,1,,0,0\n", tmp_path) == (2, "")
    assert run_program(dncm.extract(train_nram_model("nram/copy")), "2.0;1.0;0;0;;\n", tmp_path) == (
        0,
        "2 1 1 0\n",
    )
    layout = CircuitLayout(1)
    nonterminating_source = render_program(
        "x",
        layout,
        lambda flags: layout.prune_circuit([0] * len(layout.wires), False),
        StepLimit((16, 4)),
        [(0, 0, 0)],
    )
    assert run_program(nonterminating_source, "0 0 0\n", tmp_path) == (1, "\n")


def test_task_name_is_escaped(train_nram_model, tmp_path):
    model = train_nram_model("nram/copy")
    renamed_model = replace(model, task=replace(model.task, name='coding: nope """\nraise SystemExit(7)'))
    assert run_program(dncm.extract(renamed_model), "2 1 0 0", tmp_path) == (0, "2 1 1 0\n")
