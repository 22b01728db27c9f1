"""Hint kinds, density, noise and caching in generated batches."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import are_arrays_identical, create_untrained_run, list_batch_examples, make_batch_source

import dncm
from dncm.core.padding import stack_padded
from dncm.datasets.batches.example_cache import ExampleCache
from dncm.datasets.batches.generated import SharedCache
from dncm.registry import find_task


def to_hint_dict(subtrace):
    """Return the hints as {channel: {step: value}}."""
    hints = {}
    for name, row in subtrace.places():
        steps, values, _ = subtrace.channels[name]
        hints.setdefault(name, {})[int(steps[row])] = values[row].tolist()
    return hints


def draw_rows(task="ntm/flip3rd", **settings):
    _, _, batches = create_untrained_run(task, **settings)
    return list_batch_examples(batches, 2000, 60)


READ = dict(enumerate([0, 0, 0, 1, 2, 3, 4, 4]))
WRITE = dict(enumerate([1, 2, 3, 4, 0, 0, 0, 0]))
TAPE = {0: [1, 0], 1: [2, 1], 2: [3, 1], 3: [4, 2]}
CORNERS = [0, 3, 4, 7]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("read", {"read": READ}),
        ("write", {"write": WRITE}),
        ("address", {"read": READ, "write": WRITE}),
        ("corner", {"read": {t: READ[t] for t in CORNERS}, "write": {t: WRITE[t] for t in CORNERS}}),
        ("value", {"tape": TAPE}),
        ("addr+val", {"read": READ, "write": WRITE, "tape": TAPE}),
        ("output", {"output": {4: 0, 5: 1, 6: 1, 7: 2}}),
    ],
)
def test_hint_kind_selects_expected_hints(kind, expected):
    task, machine, _ = create_untrained_run("ntm/flip3rd")
    demonstration = machine.demonstrate(task, task.teachers[dncm.NTM], (0, 1, 0))
    assert (
        to_hint_dict(machine.hint_kinds()[kind].select(demonstration, np.random.default_rng(0))) == expected
    )


def test_step_weight_applies_to_all_channels():
    def teach_with_weights(ntm):
        ntm.step(write=+1, store=ntm.symbol, weight=2)
        ntm.step(read=+1, weight=3)
        ntm.step(emit=ntm.value, weight=0.5)

    task, machine, _ = create_untrained_run("ntm/copy")
    channels = machine.demonstrate(task, teach_with_weights, (1,)).hints.channels
    assert channels["read"].weights[:3].tolist() == channels["write"].weights[:3].tolist() == [2, 3, 0.5]
    assert (channels["tape"].weights[0], channels["output"].weights[0]) == (2, 0.5)


def test_examples_depend_on_seed_and_chunk():
    def draw_examples(seed, step):
        return [
            row.example
            for row in list_batch_examples(make_batch_source("ntm/copy", seed=seed, curriculum=0), step)
        ]

    assert are_arrays_identical(draw_examples(0, 0), draw_examples(0, 0))
    assert not are_arrays_identical(draw_examples(0, 0), draw_examples(1, 0))
    assert not are_arrays_identical(draw_examples(0, 0), draw_examples(0, 100))


def test_hint_settings_do_not_change_examples_or_initial_weights():
    hint_settings = {"hints": "corner", "density": 0.3, "hint_noise": 0.5}
    assert are_arrays_identical(
        [row.example for row in draw_rows(hints="none")], [row.example for row in draw_rows(**hint_settings)]
    )
    assert are_arrays_identical(
        create_untrained_run("ntm/flip3rd", hints="none")[1],
        create_untrained_run("ntm/flip3rd", **hint_settings)[1],
    )


def test_density_sets_hinted_fraction_and_masks_are_nested():
    sparse_mask, dense_mask = (
        [bool(row.subtrace.places()) for row in draw_rows(density=density)] for density in (0.1, 0.5)
    )
    assert np.mean(sparse_mask) == pytest.approx(0.1, abs=0.03)
    assert np.mean(dense_mask) == pytest.approx(0.5, abs=0.05)
    assert all(np.less_equal(sparse_mask, dense_mask))


@pytest.mark.parametrize("settings", [{"hints": "none"}, {"density": 0}])
def test_teacher_is_not_called_without_hints(settings):
    def fail_if_called(ntm):
        raise AssertionError("The teacher must not be called.")

    task = replace(find_task("ntm/copy"), teachers={dncm.NTM: fail_if_called})
    assert not any(row.subtrace.places() for row in draw_rows(task, **settings))


def count_wrong_hints(noisy, clean):
    actual = to_hint_dict(noisy.subtrace)
    expected = to_hint_dict(clean.subtrace)
    return sum(actual[name][step] != value for name in expected for step, value in expected[name].items())


def test_hint_noise_replaces_fraction_of_hints_with_valid_values():
    clean = draw_rows(hints="addr+val")
    noisy = draw_rows(hints="addr+val", hint_noise=0.1)
    total = sum(len(row.subtrace.places()) for row in clean)
    assert sum(map(count_wrong_hints, noisy, clean, strict=True)) / total == pytest.approx(0.1, abs=0.01)
    for (episode, _), subtrace, _ in noisy:
        assert subtrace.channels["read"].values.max() < episode.setup.sum()
        assert subtrace.channels["tape"].values[:, 1].max() < 3


def test_hint_noise_per_trace_changes_one_hint():
    noisy = draw_rows(**dncm.Hints("address").noise(0.2, per="trace").settings())
    counts = list(map(count_wrong_hints, noisy, draw_rows(), strict=True))
    assert set(counts) == {0, 1}
    assert np.mean(counts) == pytest.approx(0.2, abs=0.04)


def test_example_noise_changes_one_symbol_and_no_hints():
    pairs = list(zip(draw_rows(example_noise=0.25), draw_rows(), strict=True))
    counts = [np.sum(noisy.example.target.sign != clean.example.target.sign) for noisy, clean in pairs]
    assert set(counts) == {0, 1}
    assert np.mean(counts) == pytest.approx(0.25, abs=0.04)
    assert all(are_arrays_identical(noisy.subtrace, clean.subtrace) for noisy, clean in pairs)


def test_hint_kind_without_hints_is_rejected():
    with pytest.raises(dncm.UserError, match="gives no hints of the kind 'value'"):
        create_untrained_run(replace(find_task("ntm/dyck"), marks=()), hints="value")


def test_curriculum_reaches_all_sizes():
    _, _, batches = create_untrained_run("ntm/flip3rd", batch_size=200)
    first, last = (
        {row.example.episode.setup.sum() // 2 - 1 for row in list_batch_examples(batches, step)}
        for step in (0, 800)
    )
    assert first == set(range(1, 5))
    assert last == set(range(1, 17))


class FirstTwoStepsKind(dncm.HintKind):
    def select(self, demonstration, rng):
        return super().select(demonstration, rng).at(np.arange(len(demonstration.corners)) < 2)


class CustomKindsNTM(dncm.NTM):
    def hint_kinds(self):
        return {"address": FirstTwoStepsKind(("read",)), "write": dncm.HintKind(("write",))}


def test_custom_hint_kind_receives_single_demonstrations():
    batches = make_batch_source("ntm/copy", machine=CustomKindsNTM, density=0.5)
    assert {str(to_hint_dict(row.subtrace)) for row in list_batch_examples(batches, 0, 4)} == {
        "{}",
        "{'read': {0: 0, 1: 0}}",
        "{'read': {0: 0, 1: 1}}",
    }


@pytest.mark.parametrize("density", [0, 1])
def test_custom_loss_receives_only_selected_channels(density):
    batches = make_batch_source("ntm/copy", hint_loss=dncm.hint_loss, hints="read", density=density)
    assert list(list_batch_examples(batches, 0)[0].subtrace.channels) == ["read"]


def test_shared_cache_does_not_change_batches():
    cache = SharedCache(caches_problems=True)
    for settings in [
        {},
        {"hints": "value", "hint_noise": 0.5},
        {"example_noise": 0.5},
        {},
        {"seed": 1},
        {"sizes": [3]},
    ]:
        cached = make_batch_source("ntm/copy", cache, **settings)
        uncached = make_batch_source("ntm/copy", **settings)
        assert are_arrays_identical(cached.draw_batches(range(9)), uncached.draw_batches(range(9)))


def test_example_cache_matches_stack(monkeypatch):
    monkeypatch.setattr("dncm.datasets.batches.example_cache._MAX_ROWS", 6)

    def make_tree(key):
        return np.arange(key), np.array(key)

    template = np.zeros((1, 8), int), np.zeros(1, int)
    rng = np.random.default_rng(0)
    cache = ExampleCache(make_tree, template)
    for keys in rng.integers(10, size=(200, 3)).tolist():
        assert are_arrays_identical(
            cache.gather_rows(keys), stack_padded(list(map(make_tree, keys)), min_shapes=template)
        )
