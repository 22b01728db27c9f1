"""The statistics and the labels of a sweep's tables."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import MISSING_DIRECTORY, make_sweep_results

from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.records import Result, Scoring, SizeScore
from dncm.experiments.sweeps.results import Results
from dncm.experiments.sweeps.seed_statistics import compute_mcnemar_p, compute_means, compute_wilson_interval
from dncm.training.gradient.method import GradientDescent


@pytest.mark.parametrize(
    ("successes", "runs", "interval"),
    [(0, 20, (0, 0.1611)), (2, 2, (0.3424, 1)), (1, 29, (0.0061, 0.1718)), (81, 263, (0.2553, 0.3662))],
)
def test_wilson_interval(successes, runs, interval):
    assert compute_wilson_interval(successes, runs) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (3, 3), (4, 1), (1, 4), (9, 0), (2, 8)])
def test_mcnemar_p_matches_enumerated_coin_tosses(wins, losses):
    tosses = product([-1, 1], repeat=wins + losses)
    assert compute_mcnemar_p(wins, losses) == pytest.approx(
        np.mean([abs(sum(toss)) >= abs(wins - losses) for toss in tosses])
    )


def test_cells_are_paired_by_seed_and_errors_count_as_failures():
    results = Results(make_sweep_results()[::-1])
    columns = ["runs", "successes", "failed", "wins", "losses", "p", "updates"]
    assert results.get_cell(hints="corner")[columns].tolist() == [7, 6, 0, 4, 1, 0.375, 300]
    assert results.get_cell(hints="read")[columns].tolist() == [4, 0, 4, 0, 1, 1, np.inf]
    assert np.isnan(results.get_cell(hints="none")["p"])


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ([{"traces": 3}], ["imitation, traces 3"]),
        ([{"traces": None}, {"traces": 9}], ["imitation", "imitation, traces 9"]),
        (
            [{"hints": "corner"}, {"hints": "none"}, {"hints": "read", "density": 0.1}],
            ["corner, density 1", "none", "read, density 0.1"],
        ),
    ],
)
def test_labels_show_every_difference_in_hints(settings, labels):
    planned, _ = plan_cells(
        [Grid(["ntm/copy"], options) for options in settings], 1, Scoring(), MISSING_DIRECTORY
    )
    assert (
        Results(
            Result(cell=entry.cell, seed=0, scores=[SizeScore(size=1)]) for entry in planned
        ).cells.label.tolist()
        == labels
    )


def test_baseline_differs_only_in_hints():
    planned, _ = plan_cells(
        [Grid(["ntm/copy"], {"hints": ["none", "read"], "width": [8, 9]})], 1, Scoring(), MISSING_DIRECTORY
    )
    cells = Results(Result(cell=entry.cell, seed=0, scores=[SizeScore(size=1)]) for entry in planned).cells
    baselines = cells.loc[cells.against[cells.hints == "read"]]
    assert baselines[["hints", "width"]].to_numpy().tolist() == [["none", 8], ["none", 9]]


def test_mean_has_student_interval_over_seeds():
    scores = {"a": [0.4, 0.5, 0.6, 0.5, 0.5], "b": [1, 1, 0], "c": [0.3]}
    rows = [(name, seed, score) for name in scores for seed, score in enumerate(scores[name])] * 2
    table = compute_means(pd.DataFrame(rows, columns=["name", "seed", "score"]), ["name"], "score")
    assert table["seeds"].tolist() == [5, 3, 1]
    bounds = table[["low", "high"]].to_numpy().ravel().tolist()
    assert bounds == pytest.approx([0.4122, 0.5878, 0, 1, math.nan, math.nan], abs=1e-4, nan_ok=True)


def test_method_distinguishes_cells_and_is_a_column_only_if_it_varies():
    class Search(GradientDescent):
        name = "search"

    grid = Grid(["ntm/copy"], {"hints": ["none", "read"], "method": ["gradient", Search]})
    planned, _ = plan_cells([grid], 1, Scoring(), MISSING_DIRECTORY)
    runs = [Result(cell=entry.cell, seed=0, scores=[SizeScore(size=1)]) for entry in planned]
    assert planned[0].cell.settings == planned[1].cell.settings
    assert Results(runs).table["method"].tolist() == ["gradient", "search"] * 2
    cells = Results(runs).cells
    assert cells["label"][1] == "none, method search"
    assert cells["against"].tolist()[1:] == [0, 0, 1]
    assert "method" not in Results(runs[::2]).table
