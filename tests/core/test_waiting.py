import itertools

import jax
import numpy as np
import pytest

import dncm
from dncm.core.step_limit import StepLimit
from dncm.core.timeline import FreeTimingTarget

TIMELINE = dncm.Timeline(dncm.Alphabet([0]), dncm.Alphabet("ab"), waits=True)


@pytest.mark.parametrize("answer", [[], [0], [1, 1], [0, 1, 0]])
def test_loss_sums_over_all_timings(answer):
    outputs = np.random.default_rng(0).normal(size=(7, TIMELINE.output_size)).astype(np.float32)
    probabilities = np.asarray(jax.nn.softmax(outputs))
    token_ids = [*answer, TIMELINE.end]
    total = 0
    for steps in itertools.combinations(range(2, 6), len(token_ids)):
        emitted = dict(zip(steps, token_ids, strict=True))
        total += np.prod([probabilities[t, emitted.get(t, TIMELINE.wait)] for t in range(2, steps[-1] + 1)])
    target = FreeTimingTarget(
        np.array([*token_ids, 0, 0]), np.array(len(token_ids)), np.isin(range(7), range(2, 6))
    )
    assert TIMELINE.score(outputs, target).loss == pytest.approx(-np.log(total) / len(token_ids), rel=1e-5)


@pytest.mark.parametrize(
    ("emitted", "expected"), [([3, 1, 3, 2, 0], True), ([1, 1, 2, 3, 3], False), ([3, 1, 3, 3, 3], False)]
)
def test_exactness_is_independent_of_timing(emitted, expected):
    target = FreeTimingTarget(np.array([1, TIMELINE.end]), np.array(2), np.ones(5, bool))
    assert TIMELINE.score(np.eye(4, dtype=np.float32)[emitted], target).exact == expected


@pytest.mark.parametrize("hints", ["read", "write", "address", "corner", "value", "addr+val", "output"])
def test_every_hint_kind_accepts_waiting_teacher(hints):
    model = dncm.train("chomsky/odds-first", hints=hints, sizes=[1, 2], steps=0, progress=False)
    assert model.shape.waits


def test_continuous_ntm_learns_to_wait_from_few_traces():
    def drop_zeros(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, store=ntm.symbol)
        ntm.step(write=dncm.REWIND, read=+1)
        while ntm.value is not None:
            ntm.step(write=dncm.REWIND, read=+1, emit=ntm.value or None)

    task = dncm.Task(
        alphabet=range(3),
        sizes=range(1, 6),
        generate=lambda rng, size: rng.integers(3, size=size),
        specification=lambda word: word[word > 0],
        teachers={dncm.NTM: drop_zeros},
    )
    model = dncm.train(task, hints="address", traces=10, steps=800, progress=False)
    assert dncm.evaluate(model, [20], count=20)["accuracy"].item() == 1


@pytest.mark.parametrize("power", [1, 2, 3])
@pytest.mark.parametrize("max_length", [7, 20])
def test_fitted_limit_keeps_safety_factor_at_any_length(power, max_length):
    def count_steps(length):
        return (length + 2) ** power + 9

    limit = StepLimit.for_runs({length: count_steps(length) for length in range(1, max_length + 1)}, 3)
    assert all(limit(length) > 2 * count_steps(length) for length in (1, 20, 500, 10**6))
