import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import create_untrained_run, list_arrays, list_batch_examples, pad_tree
from jax.flatten_util import ravel_pytree

import dncm
from dncm.core.chunk import Batch
from dncm.core.execution import Noise
from dncm.training.update import compute_losses


@eqx.filter_jit
def compute_loss_and_gradient(machine, row, noise=None):
    return eqx.filter_value_and_grad(lambda ntm: compute_losses(ntm, row, 0.7, dncm.hint_loss, noise).loss)(
        machine
    )


def test_hint_loss_is_the_weighted_mean_of_equations_11_and_12():
    task, machine, _ = create_untrained_run("ntm/copy")
    example = machine.example(task, task.solve([1, 0]))
    subtrace = dncm.Subtrace.of(
        read=([0, 3], [1, 2], [1, 0.5]),
        write=([1], [5], [0]),
        tape=([2], [[1, 0]], [2]),
        output=([4], [2], [3]),
    )
    trace = dncm.unroll(machine, example.episode, ("read", "write", "tape", "output"))
    expected_hint_loss = -(
        1 * np.log(trace["read"][0, 1])
        + 0.5 * np.log(trace["read"][3, 2])
        + 2 * jax.nn.log_softmax(machine.decoder(trace["tape"][2, 1]))[0]
        + 3 * jax.nn.log_softmax(trace["output"][4])[2]
    ) / (1 + 0.5 + 2 + 3)
    task_loss = -np.mean(jax.nn.log_softmax(trace["output"])[np.array([3, 4, 5]), np.array([1, 0, 2])])

    losses = compute_losses(machine, Batch(example, subtrace), 0.3, dncm.hint_loss)
    assert losses.hint_loss == pytest.approx(float(expected_hint_loss), rel=1e-5)
    assert losses.loss == pytest.approx(float(0.3 * expected_hint_loss + task_loss), rel=1e-5)


def test_zero_weight_hints_have_no_effect():
    _, machine, batches = create_untrained_run("ntm/copy", hints="addr+val")
    example, subtrace, _ = list_batch_examples(batches, 3000)[0]
    zero_weight = Batch(example, subtrace.keeping(lambda name, hints: False))
    assert compute_losses(machine, zero_weight, 1, dncm.hint_loss).hint_loss == 0
    baseline = compute_loss_and_gradient(machine, Batch(example, dncm.Subtrace({})))
    for actual, expected in zip(
        list_arrays(compute_loss_and_gradient(machine, zero_weight)), list_arrays(baseline), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize(
    "settings",
    [
        {"controller": "gated"},
        {"controller": "feedforward", "heads": 2},
        {"controller": "lstm", "content": True},
    ],
    ids=str,
)
def test_gradient_matches_finite_differences(settings):
    with jax.enable_x64():
        _, machine, batches = create_untrained_run("ntm/copy", hints="addr+val", width=6, **settings)
        row = list_batch_examples(batches, 3000)[0]
        weights, unravel = ravel_pytree(machine)
        gradient, _ = ravel_pytree(compute_loss_and_gradient(machine, row)[1])
        for direction in np.random.default_rng(0).normal(size=(4, len(weights))):
            above, below = (
                compute_loss_and_gradient(unravel(weights + epsilon * direction), row)[0]
                for epsilon in (1e-6, -1e-6)
            )
            assert gradient @ direction == pytest.approx(float(above - below) / 2e-6, rel=1e-5)


def test_padding_changes_no_loss_gradient_or_answer():
    task, machine, batches = create_untrained_run("ntm/flip3rd", hints="addr+val", content=True)
    row = list_batch_examples(batches, 3000)[0]
    noise = Noise(jax.random.key(1), jnp.array(0.2), jnp.array(0.3))
    unpadded, with_padding = (
        compute_loss_and_gradient(machine, example, noise) for example in (row, pad_tree(row, 7))
    )
    for actual, expected in zip(list_arrays(unpadded), list_arrays(with_padding), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)

    episode = machine.episode(task, (0, 1, 1))
    for runner in (machine, machine.rounded()):
        unpadded = dncm.execute(runner, episode)
        with_padding = dncm.execute(runner, pad_tree(episode, 300))
        assert unpadded.steps == with_padding.steps
        np.testing.assert_array_equal(
            unpadded.emitted[: unpadded.steps], with_padding.emitted[: with_padding.steps]
        )
        np.testing.assert_allclose(
            unpadded.state.memory.tape[:8], with_padding.state.memory.tape[:8], atol=1e-5
        )


def test_only_tape_hints_train_the_decoder():
    for kind, trained in (("address", False), ("value", True)):
        _, machine, batches = create_untrained_run("ntm/copy", hints=kind)
        _, gradient = compute_loss_and_gradient(machine, list_batch_examples(batches, 0)[0])
        assert bool(np.any(gradient.decoder.weight)) == trained


def test_gradient_is_finite_for_saturated_weights():
    _, machine, batches = create_untrained_run("ntm/copy", hints="addr+val", content=True)
    saturated = eqx.tree_at(lambda ntm: ntm.readout.weight, machine, 300 * machine.readout.weight)
    assert all(
        np.isfinite(array).all()
        for array in list_arrays(compute_loss_and_gradient(saturated, list_batch_examples(batches, 3000)[0]))
    )


def test_trace_records_only_requested_channels():
    task, machine, _ = create_untrained_run("ntm/copy")
    trace = dncm.unroll(machine, pad_tree(machine.example(task, task.solve([1])).episode, 2), ("read",))
    assert list(trace.channels) == ["read"]
    assert trace.live.tolist() == [True] * 4 + [False] * 2


def test_bit_vectors_are_scored_as_independent_bits():
    codes = dncm.Alphabet(range(8), bits=3).codes()
    output = np.array([0.3, -1.0, 2.0])
    one = 1 / (1 + np.exp(-2 * output))
    assert jax.nn.softmax(codes @ output)[0b101] == pytest.approx(one[0] * (1 - one[1]) * one[2], rel=1e-5)
