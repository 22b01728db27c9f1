import re
import shutil
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from helpers import FORMAT_1, are_arrays_identical, make_spec

import dncm
from dncm.registry import find_task
from dncm.training.validation import Validator

SHORT_RUN_OPTIONS = {"steps": 400, "restart_after": 100, "progress": False}


@pytest.fixture
def mock_scores(monkeypatch):
    """A function that mocks the validation scores, and returns the list of validated machines."""

    def set_scores(*scores):
        validated = []
        monkeypatch.setattr(
            Validator, "__call__", lambda _, machine: validated.append(machine) or scores[len(validated) - 1]
        )
        return validated

    return set_scores


def test_run_ends_at_first_passing_attempt(mock_scores, tmp_path):
    validated = mock_scores(0.5, 1.0)
    model = dncm.train("ntm/copy", out=tmp_path, **SHORT_RUN_OPTIONS)
    assert (model.step, model.restarts, model.finished) == (200, 1, True)
    assert model.metrics[["restarts", "check"]].to_numpy().tolist() == [[0, 0.5], [1, 1]]
    resumed = dncm.train("ntm/copy", out=tmp_path, resume=True, progress=False)
    assert are_arrays_identical([resumed.machine, dncm.load(tmp_path).machine], [validated[1]] * 2)
    assert (len(validated), resumed.step, dncm.load(tmp_path).finished) == (2, 200, True)


def test_attempts_start_from_distinct_weights(mock_scores):
    validated = mock_scores(0.1, 0.2, 0.3)
    dncm.train("ntm/copy", learning_rate=1e-9, **SHORT_RUN_OPTIONS)
    assert len(validated) == 3
    for one, other in combinations(validated, 2):
        assert not np.allclose(one.readout.weight, other.readout.weight, atol=1e-3)


@pytest.mark.parametrize("stop", [100, 300])
def test_best_attempt_is_retained_across_interrupt(mock_scores, command, stop):
    def raise_interrupt(report):
        if report.step == stop:
            raise KeyboardInterrupt

    validated = mock_scores(0.2, 0.7, 0.3)
    status, output, _ = command("train ntm/copy --steps 400 --set restart_after=100 --out whole")
    assert (status, "400 steps, with 2 restarts" in output, "Check: " in output) == (0, True, True)
    assert are_arrays_identical(dncm.load("whole").machine, validated[1])

    mock_scores(0.2, 0.7, 0.3)
    with pytest.raises(KeyboardInterrupt):
        dncm.train("ntm/copy", out="broken", on_metrics=raise_interrupt, **SHORT_RUN_OPTIONS)
    assert not dncm.load("broken").finished
    dncm.train("ntm/copy", out="broken", resume=True, progress=False)
    assert (
        Path("broken/checkpoint.safetensors").read_bytes()
        == Path("whole/checkpoint.safetensors").read_bytes()
    )


def test_batched_seeds_restart_individually(mock_scores):
    mock_scores(1.0, 0.1, 1.0)
    models = dncm.train_seeds("ntm/copy", [3, 4], together=True, hints="corner", **SHORT_RUN_OPTIONS)
    assert [(model.step, model.restarts, model.metrics.step.tolist()) for model in models] == [
        (100, 0, [100]),
        (200, 1, [100, 200]),
    ]


def test_validation_covers_up_to_twice_training_size(copy_model):
    sizes = []

    def truncate_and_record(bits):
        sizes.append(len(bits))
        return bits[:8]

    assert Validator(copy_model.task, copy_model.settings, None)(copy_model.machine) == 1
    assert (
        Validator(replace(copy_model.task, specification=truncate_and_record), copy_model.settings, None)(
            copy_model.machine
        )
        == 0.5
    )
    assert set(sizes) == set(range(1, 17))


def test_validation_excludes_held_out_rows(copy_model):
    """Held-out rows are the run's only test set, so they must not select among its attempts."""
    words = list(product([0, 1], repeat=6))
    held_out = {
        case.problem
        for case in make_spec("ntm/copy", data=[(word, word) for word in words])
        .dataset.select_stored_examples()
        .held_out
    }

    def compute_score(corrupted):
        spec = make_spec("ntm/copy", data=[(word, word[1:] if word in corrupted else word) for word in words])
        return Validator(spec.task, spec.settings, spec.dataset)(copy_model.machine)

    assert len(held_out) == 6
    assert (compute_score(held_out), compute_score(set(words) - held_out)) == (1, 0)


def test_advice_matches_failure_cause(copy_model, monkeypatch):
    def validate_model(model, **changes):
        return Validator(replace(model.task, **changes), model.settings, None).create_result(model, proof="")

    assert validate_model(copy_model).advice == ""
    assert "first fails at size 9." in validate_model(copy_model, specification=lambda bits: bits[:8]).advice
    assert "--step-limit" in validate_model(copy_model, step_limit=lambda length: 20).advice

    untrained = dncm.train("ntm/copy", steps=0, progress=False)
    assert "has not learned its training problems" in validate_model(untrained).advice
    untrained_rounded = untrained.machine.rounded()
    monkeypatch.setattr(dncm.NTM, "rounded", lambda _: untrained_rounded)
    soft_only = validate_model(copy_model)
    assert soft_only.rounded < 0.1 < 0.9 < soft_only.soft
    assert re.search(r"right rounded and .*% soft.*\n.*does not survive rounding", str(soft_only))


def test_only_correct_machine_passes_on_noisy_examples(copy_model):
    noisy = make_spec("ntm/copy", example_noise=0.1).settings
    assert Validator(copy_model.task, noisy, None)(copy_model.machine) == 1
    assert Validator(find_task("ntm/flip3rd"), noisy, None)(copy_model.machine) < 0.3


def test_format_1_run_has_no_restarts(tmp_path):
    shutil.copytree(FORMAT_1 / "ntm-copy", tmp_path / "old")
    assert dncm.load(tmp_path / "old").settings.restart_after == 0
