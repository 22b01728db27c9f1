import json

import pytest
from hypothesis import given, strategies as st

import dncm
from dncm.core.step_limit import StepLimit

LENGTHS = [1, 2, 3, 7, 100, 841, 5000, 999_999]


@given(st.lists(st.integers(0, 50), min_size=4, max_size=4).filter(any), st.integers(1, 8))
def test_stored_polynomial_bounds_the_rule(coefficients, divisor):
    def count_steps(n):
        return sum(factor * n**power for power, factor in enumerate(coefficients)) // divisor

    stored = StepLimit.read(StepLimit.covering(count_steps).written() or 0)
    assert all(count_steps(n) <= stored(n) for n in LENGTHS)
    assert divisor > 1 or all(count_steps(n) == stored(n) for n in LENGTHS)


@pytest.mark.parametrize(
    "rule",
    [
        lambda n: n * n.bit_length(),
        lambda n: (5 + 5 * (n % 2)) * n,
        lambda n: 2 ** min(n, 70),
        lambda n: max(n, 3 * n - 9000),
    ],
)
def test_non_polynomial_rule_is_covered(rule):
    assert all(rule(n) <= StepLimit.covering(rule)(n) for n in LENGTHS)


@pytest.mark.parametrize(
    "get_answer_length", [lambda n: 1, lambda n: 3 * n, lambda n: n * n // 4, lambda n: (n - 3) * min(n, 6)]
)
def test_limit_from_short_examples_covers_long_inputs(get_answer_length):
    limit = StepLimit.for_answers((n, get_answer_length(n)) for n in range(3, 11))
    assert all(n + get_answer_length(n) + 2 <= limit(n) for n in LENGTHS[2:])


@pytest.mark.parametrize("get_answer_length", [lambda n: 1, lambda n: n, lambda n: 3 * n])
def test_limit_is_linear_for_linear_answers(get_answer_length):
    limit = StepLimit.for_answers((n, get_answer_length(n)) for n in range(3, 11))
    assert limit(10**6) < 10**7


def test_file_run_stores_limit_for_superlinear_answers(tmp_path):
    rows = [{"input": [0] * n, "output": [0] * (n * n // 4)} for n in range(2, 11)]
    (tmp_path / "squares.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dncm.train("ntm", data=tmp_path / "squares.jsonl", out=tmp_path / "run", steps=0, progress=False)
    stored = json.loads((tmp_path / "run/config.json").read_text())["step_limits"]["all"]
    assert dncm.load(tmp_path / "run").runner(soft=False).step_limit(60) == StepLimit.read(stored)(60) > 962


def test_eval_counts_stopped_runs_and_accepts_step_limit(command, copy_run, tmp_path):
    (tmp_path / "short.py").write_text(
        "import dataclasses, dncm.registry\n"
        "task = dataclasses.replace(dncm.registry.find_task('ntm/copy'), name='short', step_limit=40)"
    )
    assert command("train short.py:task --steps 600 --out run")[0] == 0
    eval_command = "eval run --task short.py:task --sizes 8 30 --count 9"
    status, output, _ = command(eval_command)
    assert (status, [row.split()[-1] for row in output.splitlines()[:3]]) == (0, ["stopped", "0", "9"])
    assert "Does not generalise" in output
    assert "--step-limit" in output
    assert "Generalises" in command(f"{eval_command} --step-limit 3n")[1].splitlines()[-1]


def test_quadratic_limit_lets_nram_sort_100_elements():
    def sort_memory(nram):
        index, element, swaps, is_fresh, started = nram.registers(5)
        nram.step({index: 1, started: 1})
        nram.step({element: nram.read(index), index: index - 1, is_fresh: 1})
        while element:
            left = nram.read(index)
            changes = {swaps: element < left, element: nram.min(element, left), is_fresh: 0}
            nram.step(changes, write=(index + 1, nram.max(element, left)))
            if swaps:
                nram.step({element: 0, swaps: 0}, write=(index, element))
            else:
                nram.step({element: 0, index: index + 2})
            nram.step({element: nram.read(index), index: index - 1, is_fresh: 1})

    task = dncm.Task(
        sizes=range(1, 5),
        generate=lambda rng, n: [0, *rng.integers(1, n + 3, n), 0, 0],
        specification=lambda memory: [0, *sorted(memory[1:-2]), 0, 0],
        teachers={dncm.NRAM: sort_memory},
        step_limit=lambda cells: 3 * cells**2,
        settings={dncm.NRAM: {"registers": 5}},
    )
    model = dncm.train(task, progress=False)
    assert dncm.run(model, [0, *range(100, 0, -1), 0, 0]) == [0, *range(1, 101), 0, 0]
