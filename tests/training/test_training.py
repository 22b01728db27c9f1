import logging
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from helpers import are_arrays_identical, create_untrained_run, list_arrays

import dncm
from dncm.registry import find_task
from dncm.runs.request import Request
from dncm.training.selection import create_spec, should_use_gpu


def train_copy_model(**options):
    return dncm.train("ntm/copy", **{"steps": 100, "discrete": False, "progress": False, **options})


def test_hints_generalise_where_baseline_fails():
    hinted, baseline = (
        dncm.train("ntm/repeat-copy-twice", hints=hints, steps=1000, progress=False)
        for hints in (None, "none")
    )
    assert dncm.evaluate(hinted, [500], count=20)["accuracy"].item() == 1
    assert dncm.evaluate(baseline, [500], count=20)["accuracy"].item() < 0.5
    assert set(baseline.metrics.hint_loss) == {0}


@pytest.mark.parametrize("controller", ["feedforward", "lstm"])
def test_non_default_controller_learns(controller):
    model = train_copy_model(controller=controller, depth=1, learning_rate=0.01, steps=1000)
    assert dncm.evaluate(model, [40], count=20)["accuracy"].item() == 1


def test_loss_scales_hints_by_hint_weight():
    (losses,) = train_copy_model(hints=dncm.Hints("address").weight(0.3)).reports
    assert min(losses.hint_loss, losses.task_loss) > 0.1
    assert losses.loss == pytest.approx(0.3 * losses.hint_loss + losses.task_loss, rel=1e-4)


@pytest.mark.parametrize(
    "name",
    ["state_noise", "feedback_noise", "gradient_noise", "noise_ramp", "decay", "clip_norm", "learning_rate"],
)
def test_update_setting_changes_weights(name):
    assert not are_arrays_identical(
        train_copy_model(**{name: 0.01}).machine, train_copy_model(**{name: 0.02}).machine
    )


def test_seed_determines_weights():
    first, again, other = (train_copy_model(seed=seed).machine for seed in (1, 1, 2))
    assert are_arrays_identical(first, again)
    assert not are_arrays_identical(first, other)


def test_last_chunk_stops_at_step_budget(tmp_path):
    reports = []
    model = train_copy_model(steps=130, out=tmp_path, on_metrics=reports.append)
    assert [report.step for report in reports] == model.metrics.step.tolist() == [100, 130]
    saved = safetensors.numpy.load_file(tmp_path / "checkpoint.safetensors")
    assert [int(array) for key, array in saved.items() if key.endswith(".count")] == [130]
    assert list(model.metrics) == [
        "step",
        "loss",
        "task_loss",
        "hint_loss",
        "accuracy",
        "seconds",
        "restarts",
        "check",
        "traces",
        "paths",
    ]
    assert are_arrays_identical(train_copy_model(steps=0).machine, create_untrained_run("ntm/copy")[1])


def test_seed_and_hint_settings_cause_no_jax_recompilation(caplog):
    train_copy_model(fused=False)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        train_copy_model(
            fused=False, seed=5, steps=230, hints=dncm.Hints("value").density(0.1).weight(0.3).noise(0.1)
        )
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


def test_batched_seeds_match_sequential_runs():
    options = {"steps": 130, "hints": dncm.Hints("corner").density(0.5), "progress": False}
    together, sequential = (
        dncm.train_seeds("ntm/copy", [3, 4], together=choice, **options) for choice in (True, None)
    )
    assert are_arrays_identical(sequential[1].machine, train_copy_model(seed=4, **options).machine)
    for actual, expected in zip(together, sequential, strict=True):
        np.testing.assert_allclose(actual.metrics.loss, expected.metrics.loss, rtol=1e-3)
        for left, right in zip(list_arrays(actual.machine), list_arrays(expected.machine), strict=True):
            np.testing.assert_allclose(left, right, atol=1e-3)
    assert not np.allclose(together[0].metrics.loss, together[1].metrics.loss, rtol=1e-2)


def test_divergence_keeps_last_finite_checkpoint(tmp_path):
    def get_diverging_scale(step):
        return jnp.where(step < 150, -0.01, jnp.nan)

    with pytest.raises(dncm.Diverged, match="last good checkpoint is step 100"):
        train_copy_model(steps=300, out=tmp_path, optimiser=optax.scale_by_schedule(get_diverging_scale))
    model = dncm.load(tmp_path)
    assert model.step == 100
    assert all(np.isfinite(array).all() for array in list_arrays(model.machine))


class Wide(dncm.Controller):
    layer: eqx.nn.MLP
    state_size: int = eqx.field(static=True)

    def __init__(self, input_size, settings, *, key):
        self.layer = eqx.nn.MLP(input_size, settings.width, 16, 1, key=key)
        self.state_size = 0

    def __call__(self, seen, state):
        return self.layer(seen), state


def test_user_defined_controller_and_hint_loss(tmp_path):
    model = train_copy_model(
        controller=Wide, hint_loss=lambda channels, trace, subtrace: jnp.array(7.0), out=tmp_path
    )
    assert model.metrics.hint_loss.tolist() == [7]
    with pytest.raises(dncm.UserError, match=r"your own controller \(Wide\)"):
        dncm.load(tmp_path)
    assert are_arrays_identical(dncm.load(tmp_path, controller=Wide).machine, model.machine)
    with pytest.raises(dncm.UserError, match="your own hint_loss"):
        train_copy_model(controller=Wide, out=tmp_path, resume=True)


def test_silent_steps_named_teacher_and_empty_answer():
    def emit_parity(ntm):
        last = None
        while ntm.symbol is not None:
            last = ntm.symbol
            ntm.step(store=last)
        for _ in range(3):
            ntm.step()
        if last:
            ntm.step(emit="odd")

    task = replace(
        find_task("ntm/copy"),
        specification=lambda bits: ["odd"] if bits[-1] else [],
        output_alphabet=["odd"],
        silent_steps=2,
        teachers={dncm.NTM: {"broken": lambda ntm: None, "sound": emit_parity}},
    )
    model = dncm.train(task, teacher="sound", steps=400, progress=False)
    assert [dncm.run(model, bits) for bits in ([1, 0], [0, 1])] == [[], ["odd"]]


@pytest.mark.parametrize(
    ("options", "alone", "batched"),
    [
        ({}, False, False),
        ({"hints": "address"}, False, False),
        ({"hints": "address", "fused": False}, False, True),
        ({"machine": "lstm"}, False, True),
        ({"machine": "transformer"}, True, True),
    ],
)
def test_gpu_is_used_for_wide_or_batched_runs_without_kernel(options, alone, batched):
    spec = create_spec(Request.from_options("ntm/copy", options))
    assert (should_use_gpu(spec, 1), should_use_gpu(spec, 64)) == (alone, batched)


def test_repeats_reduce_draws_and_keep_sizes():
    def get_lengths_and_draw_count(repeats):
        task = find_task("ntm/flip3rd")
        drawn = []
        counted = replace(task, generate=lambda rng, size: drawn.append(size) or task.generate(rng, size))
        _, _, batches = create_untrained_run(counted, repeats=repeats, curriculum=0)
        drawn.clear()
        return batches.draw_batches(range(100))[0].example.episode.steps.tolist(), len(drawn)

    lengths, draw_count = get_lengths_and_draw_count(1)
    repeated_lengths, repeated_draw_count = get_lengths_and_draw_count(16)
    assert (lengths, draw_count) == (repeated_lengths, 1600)
    assert 100 <= repeated_draw_count <= 116


def test_memorising_controller_disables_repeats():
    def get_repeats(**options):
        return create_spec(Request.from_options("ntm/copy", {"hints": "address", **options})).settings.repeats

    assert [get_repeats(), get_repeats(controller="lstm"), get_repeats(content=True)] == [16, 1, 1]
    assert get_repeats(controller="lstm", repeats=4) == 4
