"""Training with hints on a small_spec fixed examples."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import are_arrays_identical, list_batch_examples, make_batch_source, make_spec

import dncm
from dncm.datasets.batches.few_traces import draw_traced_cases
from dncm.registry import find_task


def test_ntm_generalises_from_three_traces_and_teacher_sees_only_those():
    task = find_task("ntm/repeat-copy-twice")
    traced_problems = []

    def record_and_teach(ntm):
        traced_problems.append(ntm._problem)
        task.teachers[dncm.NTM](ntm)

    model = dncm.train(replace(task, teachers={dncm.NTM: record_and_teach}), traces=3, progress=False)
    assert sorted(traced_problems) == sorted(
        {case.problem for case in draw_traced_cases(task, model.settings)}
    )
    assert len(traced_problems) <= 3
    assert dncm.evaluate(model, [500], count=10)["accuracy"].item() == 1


def test_nram_generalises_from_three_traces():
    model = dncm.train("nram/permutation", traces=3, progress=False)
    assert dncm.evaluate(model, [200], count=10)["accuracy"].item() == 1


@pytest.mark.parametrize(("task", "hints"), [("ntm/flip3rd", "corner"), ("nram/swap", "single-hint")])
def test_traces_fill_half_of_batch_and_other_rows_match_baseline(task, hints):
    rows = list_batch_examples(make_batch_source(task, traces=2, hints=hints, hint_noise=0.5), 400, 20)
    baseline = list_batch_examples(make_batch_source(task, hints="none"), 400, 20)
    is_hinted = [bool(row.subtrace.places()) for row in rows]
    assert is_hinted == ([True] * 8 + [False] * 8) * 20
    assert len({str(row.subtrace) for row in rows[::16]}) == 2
    assert all(
        are_arrays_identical(row.example, baseline_row.example)
        for row, baseline_row, hinted in zip(rows, baseline, is_hinted, strict=True)
        if not hinted
    )


def test_hint_noise_changes_hints_but_not_example():
    noisy, clean = (
        list_batch_examples(make_batch_source("ntm/copy", traces=2, hint_noise=rate), 0)[0] for rate in (1, 0)
    )
    noisy_hints = noisy.subtrace.channels["read"]
    clean_hints = clean.subtrace.channels["read"]
    assert set((noisy_hints.values != clean_hints.values)[clean_hints.weights > 0]) == {True}
    assert are_arrays_identical(noisy.example, clean.example)


def test_warmup_uses_only_traces_and_repeats_after_restart():
    batches = make_batch_source("nram/copy", traces=2)
    assert [list_batch_examples(batches, step)[0].forced is not None for step in (0, 300, 600, 900)] == [
        True,
        False,
    ] * 2
    assert all(row.subtrace.places() for row in list_batch_examples(batches, 600))


def test_trace_count_selects_prefix_and_excludes_density():
    assert not any(
        row.subtrace.places() for row in list_batch_examples(make_batch_source("ntm/copy", traces=0), 0)
    )
    small_spec, large_spec = (make_spec("ntm/flip3rd", traces=count) for count in (3, 200))
    cases = draw_traced_cases(large_spec.task, large_spec.settings)
    assert draw_traced_cases(small_spec.task, small_spec.settings) == cases[:3]
    assert {len(case.problem) for case in cases} == set(range(1, 17))
    with pytest.raises(dncm.UserError, match="both select the examples that get hints"):
        make_batch_source("ntm/copy", traces=3, density=0.5)


def test_five_hinted_rows_generalise_to_ten_times_their_length(tmp_path):
    def reverse_word(ntm):
        while ntm.symbol is not None:
            ntm.step(write=+1, read=+1, store=ntm.symbol)
        ntm.step()
        while ntm.value is not None:
            ntm.step(read=-1, emit=ntm.value)

    letters = list("abcdefghijkl")
    task = dncm.Task(
        alphabet=letters,
        sizes=range(1, 11),
        generate=lambda rng, size: rng.choice(letters, size),
        specification=lambda word: word[::-1],
        teachers={dncm.NTM: reverse_word},
    )
    path = dncm.export(task, tmp_path / "words.jsonl", count=300, traces=5)
    assert path.read_text().count('"hints"') == 5
    word = "".join(np.random.default_rng(0).choice(letters, 100))
    assert dncm.run(dncm.train("ntm", data=path, progress=False), word) == word[::-1]
