"""The benchmark of Delétang et al. (2023), with that paper's test protocol."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dncm.core.step_limit import StepLimit
from dncm.core.types import SettingValue
from dncm.experiments.papers.experiment import Comparison, Experiment, add_bar_legend
from dncm.experiments.reports import charts
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results
from dncm.experiments.sweeps.seed_statistics import compute_means
from dncm.models.evaluation import evaluate
from dncm.models.model import Model
from dncm.registry import TASKS

TASK_NAMES = [name for name in TASKS if name.startswith("chomsky/")]
UNSOLVED_TASKS = ("chomsky/solve-equation", "chomsky/multiplication", "chomsky/sqrt")  # their section 5.1
MIN_SOLVED_SCORE = 90
LENGTHS = tuple(range(41, 501))
SOFT_STEP_LIMIT = StepLimit((17, 12))  # a soft step visits every cell, so a run that never halts takes long
VARIANTS: dict[str, dict[str, SettingValue]] = {
    "imitation": {"hints": "imitation"},
    # This batch has 16 whole problems, where imitation's has 64 single steps.
    "no hints": {"hints": "none", "discrete": True, "batch_size": 16},
}
DIFFERENCES = (
    "A score is the accuracy by symbol over lengths 41 to 500, in percent. Ours are the mean of the "
    "seeds and, "
    "in brackets, the best. The paper's is the best of 30 to 180 runs of any of its networks. The settings "
    "differ: they train without hints on lengths up to 40, for a million updates, and allow 3n steps and the "
    "answer's. We train on lengths up to 20, for at most 2,000 updates, imitate a teacher, and allow more "
    "steps than it takes. Without hints, each seed counts with the better of its rounded and its soft score."
)


def measure_soft_score(model: Model) -> dict[str, float]:
    """Score an unhinted model without rounding, which may break it, on one problem of each length."""
    if model.traces:
        return {}
    table = evaluate(replace(model, step_limits={"all": SOFT_STEP_LIMIT}), LENGTHS, count=1, soft=True)
    return {"soft": table["symbol_accuracy"].mean()}


def compute_seed_scores(results: Results, task: str, variant: str) -> np.ndarray:
    """Return each seed's score in percent: the higher of its rounded and its soft symbol accuracy."""
    rows = results.scores[(results.scores["task"] == task) & (results.scores["variant"] == variant)]
    return 100 * rows.groupby("seed")[["symbol_accuracy", *results.measures]].mean().max(axis=1).to_numpy()


def compare_scores(results: Results) -> Comparison:
    for task in TASK_NAMES:
        measured = (compute_seed_scores(results, task, variant) for variant in VARIANTS)
        published = f"below {MIN_SOLVED_SCORE}" if task in UNSOLVED_TASKS else f"{MIN_SOLVED_SCORE} or more"
        yield task, published, *(f"{seeds.mean():.1f} ({seeds.max():.1f})" for seeds in measured)


def draw_scores(results: Results, figure: Figure) -> pd.DataFrame:
    numbers = []
    names = [name.removeprefix("chomsky/") + (" *" if name in UNSOLVED_TASKS else "") for name in TASK_NAMES]
    for axes, variant in zip(figure.subplots(1, 2), VARIANTS, strict=True):
        seeds = [
            (name, seed, score / 100)
            for name, task in zip(names, TASK_NAMES, strict=True)
            for seed, score in enumerate(compute_seed_scores(results, task, variant))
        ]
        table = charts.to_percent(
            compute_means(pd.DataFrame(seeds, columns=["label", "seed", "score"]), ["label"], "score")
        )
        plotted = charts.draw_bars(
            axes, table, "right symbols at lengths 41 to 500, %", are_baselines=variant == "no hints"
        )
        numbers.append(plotted.assign(variant=variant))
        axes.axvline(MIN_SOLVED_SCORE, color="k", linestyle=":", label="counts as solved")
        axes.set_title(variant)
    add_bar_legend(figure)
    return pd.concat(numbers)


EXPERIMENTS = {
    "chomsky": Experiment(
        "The 15 tasks of the Chomsky-hierarchy benchmark",
        [Grid(TASK_NAMES, {"steps": 2000}, VARIANTS)],
        Scoring(sizes=LENGTHS, count=4),
        compare_scores,
        draw_scores,
        measure=measure_soft_score,
        inches=(10, 4.8),
        published_finding="The paper: its best network solves all but the three tasks with a star.",
        extra_columns=("no hints",),
        note=DIFFERENCES,
    )
}
