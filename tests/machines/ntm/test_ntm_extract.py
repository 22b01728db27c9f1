import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from helpers import INJECTION_TEXT

import dncm
from dncm.machines.ntm.extraction import model_table as extraction
from dncm.registry import find_task


@cache
def train_model(name):
    return dncm.train(name, progress=False)


def load_program(model, **options):
    exec(dncm.extract(model, **options), namespace := {"__name__": "program"})
    return namespace["run"]


def run_model(model, problem):
    try:
        return dncm.run(model, problem)
    except dncm.DidNotHalt:
        return None


def is_program_equivalent(model, problems):
    run = load_program(model)
    return all(run(list(problem)) == run_model(model, problem) for problem in problems)


def list_words(model, max_length):
    return [word for n in range(1, max_length + 1) for word in product(model.task.inputs.symbols, repeat=n)]


@pytest.mark.parametrize("name", ["ntm/flip3rd", "chomsky/multiplication", "chomsky/brackets"])
def test_program_matches_model_on_long_and_invalid_inputs(name):
    model = train_model(name)
    model = replace(model, task=replace(model.task, validate=lambda problem: None, teachers={}))
    long_input = [model.task.draw(np.random.default_rng(seed), 101).problem for seed in range(3)]
    assert is_program_equivalent(model, long_input + list_words(model, 3))


def test_program_follows_weights_and_is_minimized():
    half_trained = dncm.train("chomsky/modular-arithmetic", steps=100, hints="imitation", progress=False)
    problems = [half_trained.task.draw(np.random.default_rng(seed), 9) for seed in range(50)]
    assert is_program_equivalent(half_trained, [case.problem for case in problems])
    assert any(run_model(half_trained, problem) != list(answer) for problem, answer in problems)
    assert dncm.extract(train_model("ntm/flip3rd")).count("def state") == 5
    assert "approximation" not in dncm.extract(train_model("ntm/flip3rd"))


def test_oversized_table_is_truncated_with_warning(monkeypatch):
    monkeypatch.setattr(extraction, "_MAX_ROWS", 10)
    model = train_model("ntm/flip3rd")
    assert "This is an approximation. The whole table has more than 10 rows" in dncm.extract(model)
    assert is_program_equivalent(model, list_words(model, 5))


def test_continuous_model_is_clustered_with_warning(copy_run, copy_model, command):
    status, _, errors = command(f"extract {copy_run} --out copy_model.py")
    assert status == 0
    assert "This is an approximation" in errors
    assert "of 1 to 32 symbols" in " ".join(errors.split())
    long_input = np.random.default_rng(0).integers(2, size=10_000).tolist()
    assert load_program(copy_model)(long_input) == long_input
    untrained = dncm.train("ntm/copy", hints="address", steps=0, progress=False)
    assert load_program(untrained, allow_inexact=True)(long_input[:9]) != long_input[:9]
    with pytest.raises(dncm.UserError, match="vectors of bits"):
        dncm.extract(dncm.train("ntm/bit-copy", steps=0, progress=False))


def copy_with_two_head_pairs(ntm):
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol, write2=-1, store2=(INJECTION_TEXT, ntm.symbol))
    for _ in range(2):
        ntm.step(read=dncm.REWIND)
    ntm.step(read=+1, read2=-1)
    while ntm.value is not None and not isinstance(ntm.values[0], tuple):
        ntm.step(read=+1, read2=-1, emit=ntm.values[1][1])


@pytest.fixture(scope="module")
def edge_case_model():
    symbols = ['"""', "a\\", "é"]
    task = dncm.Task(
        name=f"{INJECTION_TEXT}\n",
        alphabet=symbols,
        sizes=range(1, 6),
        generate=lambda rng, size: rng.choice(symbols, size),
        specification=list,
        teachers={dncm.NTM: copy_with_two_head_pairs},
        silent_steps=2,
        memory_size=lambda n: 2 * n + 3 + n.bit_length(),
    )
    return dncm.train(task, progress=False)


def test_program_supports_two_head_pairs_silent_steps_and_escaping(edge_case_model):
    assert is_program_equivalent(edge_case_model, list_words(edge_case_model, 3))
    assert load_program(edge_case_model)(["é", '"""']) == ["é", '"""']
    assert "CELLS[n]" in dncm.extract(edge_case_model)


def test_program_runs_as_standalone_script(tmp_path):
    (file := tmp_path / "flip.py").write_text(dncm.extract(train_model("ntm/flip3rd")))

    def run_script(text):
        result = subprocess.run([sys.executable, "-S", "-I", file], input=text.encode(), capture_output=True)
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    assert run_script("\ufeff0 1 0 0\r\n\n0100\n0,1,0,0\n") == (0, "0 1 1 0\n" * 3, "")
    assert run_script("0 1\n0 7\n") == (2, "", "Line 2 has an unknown symbol. Use these: 0 1\n")


def test_state_diagram_lists_all_states_and_heads(edge_case_model, tmp_path, open_html_file, command):
    picture = dncm.show(edge_case_model)
    texts = {text.get_text() for text in picture.figure().axes[0].texts}
    assert {"read", "read2", "write", "write2", "store2", "state 0 (start)", "cell2[1]"} <= texts
    page = open_html_file(picture.save(tmp_path / "states.html"))
    assert page.locator("tbody").count() == len(picture.boxes) > 2
    assert "onerror=alert(1)" in page.inner_text("table")
    assert len(set(dncm.show(edge_case_model, ["é"]).colours)) == 4
    dncm.train("ntm/copy", out="run", progress=False)
    assert command("show run --out states.svg")[0] == 0
    with pytest.raises(dncm.UserError, match="Give a problem"):
        dncm.show(find_task("ntm/copy"))


@pytest.mark.parametrize("memory_size", [None, lambda length: length + 2 + length % 2])
def test_blank_line_is_empty_problem_if_task_has_size_0(tmp_path, memory_size):
    task = replace(find_task("chomsky/reverse"), name="reverse", sizes=range(9), memory_size=memory_size)
    (file := tmp_path / "reverse.py").write_text(dncm.extract(dncm.train(task, progress=False)))
    result = subprocess.run([sys.executable, file], input="0 1\n\n1 1 0\n", capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1 0\n\n0 1 1\n", "")


def test_program_that_disagrees_is_written_only_on_request(copy_run, command, tmp_path, monkeypatch):
    monkeypatch.setattr("dncm.machines.ntm.extraction.clustering._CLUSTER_COUNTS", (1,))  # 0 and 1 merge
    status, _, errors = command(f"extract {copy_run} --out copy.py")
    assert (status, (tmp_path / "copy.py").exists()) == (1, False)
    assert re.search(r"agrees with the model on only \d+ of \d+ problems.*--allow-inexact", errors)
    assert command(f"extract {copy_run} --out copy.py --allow-inexact")[0] == 0
    assert "This is an approximation" in (tmp_path / "copy.py").read_text()
