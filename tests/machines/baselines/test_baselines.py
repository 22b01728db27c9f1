import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_spec, pad_tree

import dncm
from dncm.core.chunk import Batch
from dncm.core.execution import Noise
from dncm.training.update import compute_losses

SMALL_MODEL_OPTIONS = {"progress": False, "width": 24, "depth": 1, "batch_size": 16, "learning_rate": 0.01}


@pytest.mark.parametrize(
    ("task", "machine", "options"),
    [
        ("ntm/dyck", "lstm", {"hints": "state", "sizes": range(2, 7), "steps": 300}),
        ("ntm/copy", "memory-network", {"hints": "attention", "sizes": range(1, 5), "steps": 400}),
        ("ntm/copy", "transformer", {"sizes": range(1, 4), "steps": 400}),
        ("nram/increment", "dngpu", {"sizes": [1], "steps": 400}),
    ],
)
def test_baseline_learns_and_ignores_padding(task, machine, options):
    model = dncm.train(task, machine=machine, **SMALL_MODEL_OPTIONS | options)
    assert dncm.evaluate(model, [options["sizes"][-1]], count=40)["accuracy"].item() >= 0.9
    assert (model.metrics.hint_loss.iloc[0] > 2 * model.metrics.hint_loss.iloc[-1]) == ("hints" in options)

    example = model.machine.example(model.task, model.task.draw(np.random.default_rng(0), 2))
    losses = [
        compute_losses(model.machine, Batch(variant, dncm.Subtrace({})), 1, dncm.hint_loss).loss
        for variant in (example, pad_tree(example, 3))
    ]
    assert float(losses[0]) == pytest.approx(float(losses[1]), rel=1e-3, abs=1e-6)


def test_transformer_matches_causal_attention():
    spec = make_spec("ntm/copy", machine="transformer", width=24, depth=1)
    (block,) = spec.initialize_machine().processor.blocks
    tokens = jax.random.normal(jax.random.key(0), (3, 24))
    cache = jnp.ones((5, 2, 4, 6))
    actual = []
    for position, token in enumerate(tokens):
        result, cache = block(token, position, cache)
        actual.append(result)
    query, key, value = jax.vmap(block.project)(jax.nn.standardize(tokens)).reshape(3, 3, 4, 6).swapaxes(0, 1)
    with jax.numpy_rank_promotion("allow"):
        attended = jax.nn.dot_product_attention(query, key, value, is_causal=True).reshape(3, 24)
    expected = tokens + jax.vmap(block.merge)(attended)
    expected += jax.vmap(block.narrow)(jax.nn.relu(jax.vmap(block.widen)(jax.nn.standardize(expected))))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_dngpu_applies_dropout_only_in_training():
    spec = make_spec("nram/merge", machine="dngpu", width=24)
    machine = spec.initialize_machine()
    episode = machine.episode(spec.task, spec.task.draw(np.random.default_rng(0), 2).problem)
    clean, noisy = (
        dncm.unroll(machine, episode, ("state",), noise) for noise in (None, Noise(jax.random.key(0), 0, 0))
    )
    assert np.mean(noisy["state"][0] != clean["state"][0]) > 0.05
    assert episode.inputs.dropout_mask is None


def test_seq2seq_shape_matches_npi_core():
    npi_shape, seq2seq_shape = (make_spec("npi/add", machine=machine).shape for machine in ("npi", "seq2seq"))
    assert (npi_shape.controller, npi_shape.depth, npi_shape.width) == (
        seq2seq_shape.controller,
        seq2seq_shape.depth,
        seq2seq_shape.width,
    )


@pytest.mark.parametrize(
    ("encoding", "expected_tracks", "expected_output"),
    [
        ("plain", ["90+160X____"], "       250."),
        ("stacked", ["09_X____", "061X____"], "    250."),
        ("easy", ["09_X", "061X"], "052."),
    ],
)
def test_seq2seq_encodings_lay_out_tracks(encoding, expected_tracks, expected_output):
    spec = make_spec("npi/add", machine="seq2seq", encoding=encoding)
    task = spec.task
    machine = spec.initialize_machine()
    episode, target = machine.example(task, task.solve(task.read("90 160")))
    assert [
        "".join("0123456789+X_"[token_id] for token_id in track) for track in episode.inputs.sign.T
    ] == expected_tracks
    assert (
        "".join(
            "0123456789."[token_id] if is_scored else " " for token_id, is_scored in zip(*target, strict=True)
        )
        == expected_output
    )
    assert machine.answer(task, task.read("90 160"), target.sign, None) == (2, 5, 0)


def test_seq2seq_generalizes_only_with_many_examples():
    options = {"machine": "seq2seq", "sizes": [3], "steps": 400, "width": 48, "progress": False}
    large_data_model, small_data_model = (
        dncm.train("npi/bubblesort", examples=count, **options) for count in (2000, 4)
    )
    assert small_data_model.metrics.accuracy.iloc[-1] == 1
    assert (
        dncm.evaluate(small_data_model, [3])["accuracy"].item()
        < 0.2
        < 0.9
        < dncm.evaluate(large_data_model, [3])["accuracy"].item()
    )


def test_one_hot_dngpu_rejects_out_of_range_values():
    model = dncm.train("nram/access", machine="dngpu", width=6, steps=0, progress=False)
    assert len(dncm.run(model, [1, 5, 127, 7] + [0] * 196)) == 200
    with pytest.raises(dncm.UserError, match=r"Cell 2 holds 128, .*encoding=binary"):
        dncm.run(model, [1, 5, 128, 7] + [0] * 196)
    scores = dncm.evaluate(model, [200], count=4)
    assert scores[["accuracy", "stopped", "unknown"]].values.tolist() == [[0, 0, 4]]
    assert "encoding=binary" in scores.attrs["unknown"][0]
    assert dncm.mistakes(model, [200], count=4)["unknown"].str.contains("encoding=binary").all()
