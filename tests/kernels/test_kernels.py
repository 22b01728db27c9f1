"""Each fused kernel against its reference implementation in JAX."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from helpers import are_arrays_identical, list_arrays, make_spec

import dncm
from dncm.core.controllers import FeedForward
from dncm.kernels.updates import FusedUpdates
from dncm.registry import find_task
from dncm.training.gradient.trainer import GradientTrainer
from dncm.training.method import TrainingContext
from dncm.training.update import JaxBackend


def copy_with_variable_delay(ntm):
    while ntm.symbol is not None:
        ntm.step(write=+1, store=ntm.symbol, write3=-1, store3=0, read2=ntm.symbol)
    ntm.step(read=+1)
    while ntm.value is not None:
        if ntm.value:
            ntm.step(read3=+1)
        ntm.step(read=+1, emit=ntm.value)


NOISE_SETTINGS = {"state_noise": 0.3, "feedback_noise": 0.1, "gradient_noise": 1e-4}
CASES = {
    "gated, every channel": (
        "ntm/flip3rd",
        {"hints": "addr+val", "density": 0.6, "batch_size": 7, **NOISE_SETTINGS},
    ),
    "LSTM, content, bits": (
        "ntm/associative-recall",
        {"width": 21, "depth": 2, "cell_width": 11, "batch_size": 5, **NOISE_SETTINGS},
    ),
    "feed-forward, output hints, one cell short of a block": (
        replace(find_task("ntm/copy"), memory_size=15),
        {"controller": "feedforward", "hints": "output", "width": 70, "batch_size": 1, "clip_norm": 0.01},
    ),
    "three pairs of heads, content, waiting": (
        dncm.Task(
            alphabet=[0, 1],
            sizes=range(1, 10),
            generate=lambda rng, size: rng.integers(2, size=size),
            specification=list,
            teachers={dncm.NTM: copy_with_variable_delay},
        ),
        {
            "hints": "addr+val",
            "density": 0.5,
            "content": True,
            "cell_width": 5,
            "batch_size": 9,
            **NOISE_SETTINGS,
        },
    ),
    "soft circuits": (
        "nram/permutation",
        {
            "hints": "single-step",
            "hint_weight": 0.3,
            "backprop_clip": 0.05,
            "batch_size": 6,
            **NOISE_SETTINGS,
        },
    ),
    "warm-up": ("nram/merge", {"density": 0.7, "warmup": 600, "controller": "gated", **NOISE_SETTINGS}),
    "two tracks": (
        "npi/add",
        {"machine": "seq2seq", "encoding": "easy", "sizes": [1, 4], "width": 20, **NOISE_SETTINGS},
    ),
    "calls": (
        "npi/bubblesort",
        {"teacher": "looping", "sizes": [2, 3], "width": 36, "drills": 3, **NOISE_SETTINGS},
    ),
}


def create_trainer(task, settings, *, fused):
    return GradientTrainer(make_spec(task, **settings, fused=fused), TrainingContext())


def run_updates(trainer, learner, chunk, update_count):
    prepared = trainer.updates.prepare_chunk(chunk._replace(update_count=np.array(update_count, np.int32)))
    trainer.updates.compile_chunk(learner, prepared)
    return trainer.updates.start_chunk(learner, prepared)()


def perturb_weights(machine):
    """Add noise to all weights. Initial biases are 0, which would hide an error in their handling."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jax.device_put(np.float32(leaf + 0.1 * rng.normal(size=leaf.shape))), machine
    )


def assert_close(actual_tree, expected_tree, tolerance):
    for actual, expected in zip(list_arrays(actual_tree), list_arrays(expected_tree), strict=True):
        np.testing.assert_allclose(
            actual, expected, atol=tolerance * np.abs(expected).max(initial=0) + 1e-12, equal_nan=False
        )


@pytest.mark.parametrize("name", CASES)
def test_losses_gradients_and_updates_match_reference(name):
    task, settings = CASES[name]
    fused = create_trainer(task, settings, fused=True)
    reference = create_trainer(task, settings, fused=False)
    assert (type(fused.updates), type(reference.updates)) == (FusedUpdates, JaxBackend)
    fused.set_machine(perturb_weights(fused.machine))
    learner = fused.state.learner
    chunk = fused.create_chunk(400)
    has_noise = "gradient_noise" in settings
    for deviation in (0 * chunk.gradient_deviation, chunk.gradient_deviation) if has_noise else [None]:
        chunk = chunk._replace(gradient_deviation=deviation)
        actual, actual_losses = run_updates(fused, learner, chunk, 1)
        expected, expected_losses = run_updates(reference, learner, chunk, 1)
        assert_close(actual_losses, expected_losses, 1e-5)
        assert_close(actual.optimiser, expected.optimiser, 3e-4)  # Adam's first mean is the clipped gradient

    updated_learner = expected
    chunk = chunk._replace(learning_rate_factor=np.linspace(0.3, 0, len(chunk.steps), dtype=np.float32))
    actual, actual_losses = run_updates(fused, updated_learner, chunk, 5)
    expected, expected_losses = run_updates(reference, updated_learner, chunk, 5)
    assert_close(actual_losses, expected_losses, 1e-4)
    assert_close(actual.machine, expected.machine, 1e-3)
    assert not are_arrays_identical(actual.machine, learner.machine)


def test_weights_are_independent_of_thread_count(monkeypatch):
    def train_machine(thread_count):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        options = {"hints": "address", "batch_size": 70, "gradient_noise": 0.01, "curriculum": 0}
        return dncm.train("ntm/flip3rd", steps=150, progress=False, **options).machine

    expected = train_machine(1)
    assert all(are_arrays_identical(expected, train_machine(thread_count)) for thread_count in (2, 5))


class UserNTM(dncm.NTM):
    pass


class UserController(FeedForward):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"fused": False},
        {"machine": UserNTM},
        {"controller": UserController},
        {"hint_loss": lambda channels, trace, subtrace: 0.0},
        {"optimiser": optax.sgd(0.1)},
    ],
    ids="".join,
)
def test_unsupported_options_fall_back_to_jax(options):
    spec = make_spec("ntm/copy", sizes=[1], **options)
    assert isinstance(GradientTrainer(spec, TrainingContext()).updates, JaxBackend)
