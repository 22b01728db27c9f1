import re
import time
from dataclasses import replace

import numpy as np
import pytest

import dncm


def replace_specification(model, specification):
    return replace(model, task=replace(model.task, specification=specification))


def test_evaluate_scores_default_sizes(copy_model):
    scores = dncm.evaluate(copy_model)
    assert scores["size"].tolist() == [8, 12, 16, 80]
    assert set(scores.accuracy) == set(scores.symbol_accuracy) == {1}
    assert set(scores["mode"]) == {"rounded"}
    assert dncm.evaluate(copy_model, [8], soft=True).loc[0, ["mode", "accuracy"]].tolist() == ["soft", 1]
    assert dncm.mistakes(copy_model).empty


def test_problems_depend_on_evaluation_seed_only(copy_model):
    def list_problems(model, seed):
        return dncm.mistakes(replace_specification(model, lambda bits: []), [20], seed=seed)["input"].tolist()

    reseeded = replace(copy_model, settings=copy_model.settings.model_copy(update={"seed": 5}))
    assert list_problems(copy_model, 0) == list_problems(reseeded, 0) != list_problems(copy_model, 1)


def test_answer_of_wrong_length_is_wrong(copy_model):
    for specification, expected_accuracy in (
        (lambda bits: [*bits, 0], 4 / 5),
        (lambda bits: bits[:-1], 3 / 4),
    ):
        model = replace_specification(copy_model, specification)
        scores = dncm.evaluate(model, [4], count=10)
        assert (scores.accuracy.item(), scores.symbol_accuracy.item()) == (
            0,
            pytest.approx(expected_accuracy),
        )
        assert len(dncm.mistakes(model, [4], count=10)) == 10


@pytest.mark.parametrize(
    ("size", "error_count", "generalises"),
    [(1, 1, False), (12, 1, False), (13, 10, True), (16, 11, False), (17, 99, True)],
)
def test_verdict_applies_paper_thresholds(copy_model, size, error_count, generalises):
    errors = iter(range(error_count))
    model = replace_specification(
        copy_model, lambda bits: [] if len(bits) == size and next(errors, -1) >= 0 else bits
    )
    assert bool(dncm.verdict(model)) == generalises


def test_verdict_includes_provided_scores(copy_model):
    model = replace_specification(copy_model, lambda bits: bits[:50])
    assert dncm.verdict(model, scores=dncm.evaluate(model, [50]))
    assert "0.0% right at size 51" in dncm.verdict(model, scores=dncm.evaluate(model, [50, 51])).reason


def test_search_finds_smallest_counterexample(copy_model):
    model = replace_specification(copy_model, lambda bits: [] if len(bits) in (11, 13, 64) else bits)
    assert len(dncm.verify(model).counterexample.split()) == 11


def test_search_runs_every_edge_case(copy_model):
    edges = [[int(bit) for bit in f"{number:016b}"] for number in range(60)]
    task = replace(copy_model.task, edge_cases=lambda size: edges if size == 16 else [])
    model = replace_specification(
        replace(copy_model, task=task), lambda bits: [] if list(bits) == edges[-1] else bits
    )
    assert dncm.verify(model).counterexample == " ".join(map(str, edges[-1]))


def test_symbol_type_mismatch_raises_user_error(copy_model):
    with pytest.raises(dncm.UserError, match=r"test_evaluation.py, line \d+: .*integers in both"):
        dncm.verify(replace_specification(copy_model, lambda bits: map(str, bits)))


def test_generator_error_beyond_training_sizes_ends_search(copy_model):
    def limit_generator(max_size):
        task = replace(copy_model.task, generate=lambda rng, n: rng.choice(max_size, n, replace=False) % 2)
        return replace(copy_model, task=task)

    verdict, claim, _ = dncm.verify(limit_generator(10))
    assert (verdict, "sizes 1 to 10." in claim) == ("checked", True)
    assert re.search(r"ended at size 11.*test_evaluation.py, line \d+: ValueError", claim)
    with pytest.raises(dncm.UserError, match="problem of size 6"):
        dncm.verify(limit_generator(5))


def test_verdict_tests_sizes_absent_from_training(copy_model):
    model = replace_specification(copy_model, lambda bits: [] if len(bits) == 5 else bits)
    from_size_three = replace(
        copy_model,
        task=replace(copy_model.task, sizes=range(3, 9)),
        settings=copy_model.settings.model_copy(update={"sizes": (3, 8)}),
    )
    assert (
        "on samples of 100 problems a size, it is 100% right from size 3 to size 12"
        in dncm.verdict(from_size_three).reason
    )
    assert (
        "at size 5"
        in dncm.verdict(replace(model, settings=model.settings.model_copy(update={"sizes": (2, 8)}))).reason
    )


def test_run_uses_neither_teacher_nor_specification(copy_model):
    model = replace(
        copy_model,
        task=replace(
            copy_model.task, specification=lambda bits: 1 / 0, generate=lambda rng, size: 1 / 0, teachers={}
        ),
    )
    assert dncm.run(model, np.array([1, 0, 1])) == [1, 0, 1]
    assert dncm.run(model, "1, 0,1") == "1 0 1"


def test_non_halting_model_is_reported_and_scores_zero(copy_model):
    model = replace(
        copy_model, task=replace(copy_model.task, step_limit=lambda length: 2 * length + 1), step_limits={}
    )
    with pytest.raises(dncm.DidNotHalt, match=r"limit of 7 steps.*--step-limit"):
        dncm.run(model, [0, 1, 1])
    scores = dncm.evaluate(model, [3], count=4)
    assert scores.loc[0, ["accuracy", "symbol_accuracy", "stopped"]].tolist() == [0, 0, 4]
    assert "100 of 100 runs were stopped" in dncm.verdict(model).reason
    assert "passes its step limit" in dncm.verify(model).claim
    assert dncm.run(model.with_step_limit("2n + 2"), [0, 1, 1]) == [0, 1, 1]


def test_rounded_running_takes_linear_time(copy_model):
    bits = np.random.default_rng(0).integers(2, size=200_000).tolist()
    start_time = time.perf_counter()
    assert dncm.run(copy_model, bits) == bits
    assert time.perf_counter() - start_time < 60  # a copy of the tape at each step would take many minutes


@pytest.mark.parametrize(
    ("problem", "soft", "message"),
    [
        ([0, 2], False, "Unknown symbol 2 at position 2"),
        ([[0, 1]], False, "Unknown symbol"),
        ("0 01", False, "Unknown symbol '01'"),
        (5, False, "text or a list"),
        (range(10**12), False, "limit of 1,000,000"),
        ([0] * 10_001, True, "limit of 10,000 for soft running"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_problem_is_rejected(copy_model, problem, soft, message):
    with pytest.raises(dncm.UserError, match=message):
        dncm.run(copy_model, problem, soft=soft)


@pytest.mark.parametrize("soft", [False, True])
def test_batched_predictions_equal_single_predictions(copy_model, soft):
    half_trained = dncm.train("ntm/copy", steps=100, progress=False)
    for runner in (model.runner(soft=soft) for model in (copy_model, half_trained)):
        cases = [runner.task.draw(np.random.default_rng(size), size) for size in range(1, 20)]
        assert list(runner.predict_batch(cases)) == [next(runner.predict_batch([case])) for case in cases]
