"""Figures 7 and 8 of Mirman et al. (2018), on the NRAM."""

from statistics import fmean

import pandas as pd
from matplotlib.figure import Figure

from dncm.datasets.batches.base import Stream
from dncm.experiments.papers.experiment import (
    Comparison,
    Experiment,
    PublishedValue,
    add_bar_legend,
    draw_size_curves,
    format_accuracy,
    format_rate,
    make_size_plotter,
)
from dncm.experiments.reports import charts
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results
from dncm.experiments.sweeps.seed_statistics import compute_means
from dncm.models.model import Model
from dncm.models.runner import iterate_predictions
from dncm.tasks.nram import merge

HINT_KINDS = ["none", "single-hint", "corner", "single-step", "full"]
# At most 5,000 examples, each seen once. The paper names no λ, and its μ gives a loop that starts at step 5
# 1/36 of the first step's weight. With a lower `hint_weight`, the gradient noise dominates that.
PROTOCOL = {"steps": 312, "batch_size": 16, "restart_after": 0, "repeats": 1, "hint_weight": 1000}
DNGPU_OPTIONS = {"machine": "dngpu", "examples": 10_000, "steps": 20_000}
SCORING = Scoring(soft=True, criterion="paper", count=50)
MAX_TRAINING_SIZE = 6
MAX_TRAINING_VALUE = 20  # in Merge, at the training sizes
FIGURE_7_TASKS = ["nram/swap", "nram/increment", "nram/permutation", "nram/list-k", "nram/merge"]
MERGE_SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12)
MERGE_PROBLEM_COUNT = 200
NOISY_HINTS = {"hints": "full", "hint_noise": 0.2, "hint_noise_per": "trace"}


def make_hint_variants(*kinds: str, prefix: str = "") -> dict[str, dict[str, str]]:
    return {prefix + hints: {"hints": hints} for hints in kinds}


def format_error_rate(results: Results, **values: str) -> str:
    return f"{1 - results.get_cell(**values)['accuracy']:.0%}"


def compare_figure_7(results: Results) -> Comparison:
    published = {"none": "poor", "full": "consistently good"}
    for task in FIGURE_7_TASKS:
        for hints in HINT_KINDS:
            measured = format_error_rate(results, task=task, hints=hints)
            success_rate = format_rate(results.get_cell(task=task, hints=hints))
            yield f"{task}, hints {hints}: error", published.get(hints, ""), measured, success_rate


def draw_figure_7(results: Results, figure: Figure) -> pd.DataFrame:
    runs = results.runs.assign(wrong=1 - results.runs["accuracy"], label=results.runs["hints"])
    numbers = []
    for index, task in enumerate(FIGURE_7_TASKS):
        errors = charts.to_percent(compute_means(runs[runs["task"] == task], ["label"], "wrong"))
        errors = errors.set_index("label").loc[HINT_KINDS].reset_index()
        axes = figure.add_subplot(2, 3, index + 1, title=task)
        plotted = charts.draw_bars(axes, errors, "wrong answers, %", are_baselines=errors["label"] == "none")
        numbers.append(plotted.assign(task=task))
    add_bar_legend(figure)
    return pd.concat(numbers)


def measure_known_values(model: Model) -> dict[str, float]:
    """Return Merge's accuracy by size with only values from training, so that only the length is new."""

    def replace_large_values(values: list[int]) -> list[int]:
        return [
            value if value <= MAX_TRAINING_VALUE else int(rng.integers(MAX_TRAINING_VALUE)) + 1
            for value in values
        ]

    runner = model.runner(soft=True)
    scores = {}
    for size in MERGE_SIZES:
        rng = Stream.EVALUATION.create_rng(0, size)
        slacks = rng.integers(4 + size // 4, size=MERGE_PROBLEM_COUNT).tolist()
        cases = [
            model.task.solve(merge.generate_memory(rng, size, slack, replace_large_values))
            for slack in slacks
        ]
        scores[f"known values, size {size}"] = fmean(
            prediction.is_exact for prediction in iterate_predictions(runner, cases)
        )
    return scores


def _get_known_value_scores(results: Results) -> pd.DataFrame:
    """Return the scores of `measure_known_values`, by run and size. A run that failed scores 0."""
    runs = results.runs.reindex(
        columns=["variant", "seed", *(f"known values, size {n}" for n in MERGE_SIZES)]
    )
    runs = runs.set_axis(["variant", "seed", *MERGE_SIZES], axis=1).fillna(0)
    return runs.melt(["variant", "seed"], var_name="size", value_name="accuracy").astype({"size": int})


def compare_figure_8a(results: Results) -> Comparison:
    published = {
        "DNGPU": ("good", "drops rapidly"),
        "NRAM, full": ("", "above the DNGPU"),
        "NRAM, none": ("", "does not generalise"),
    }
    tests = results.scores, _get_known_value_scores(results)
    for variant in results.cells["variant"]:
        within, beyond = published.get(variant, ("", ""))
        yield (
            f"{variant}: accuracy at the training sizes",
            within,
            *(
                format_accuracy(scores[scores["size"] <= MAX_TRAINING_SIZE], variant=variant)
                for scores in tests
            ),
        )
        for size, claim in {MAX_TRAINING_SIZE: within, 8: beyond, 2 * MAX_TRAINING_SIZE: beyond}.items():
            measured = (format_accuracy(scores, variant=variant, size=size) for scores in tests)
            yield f"{variant}: accuracy at size {size}", claim, *measured


def draw_figure_8a(results: Results, figure: Figure) -> pd.DataFrame:
    tests = {
        "values up to M - 2": results.scores,
        "values up to 20, as in training": _get_known_value_scores(results),
    }
    panels = zip(figure.subplots(2), tests.items(), strict=True)
    return pd.concat(
        draw_size_curves(axes, scores, f"Merge, with {test}", MAX_TRAINING_SIZE).assign(test=test)
        for axes, (test, scores) in panels
    )


def compare_figure_8b(results: Results) -> Comparison:
    for hints, published in {"none": "does not converge", "corner": "about 25%", "full": ""}.items():
        yield f"hints {hints}: error", published, format_error_rate(results, hints=hints)


def compare_figure_8c(results: Results) -> Comparison:
    for variant in results.cells["variant"]:
        for size in (MAX_TRAINING_SIZE, 4 * MAX_TRAINING_SIZE):
            published = "above full" if (variant, size) == ("noisy full", MAX_TRAINING_SIZE) else ""
            measured = format_accuracy(results.scores, variant=variant, size=size)
            yield f"{variant}: accuracy at size {size}", published, measured


EXPERIMENTS: dict[str, Experiment] = {
    "fig7": Experiment(
        "The NRAM's error at sizes to 12 after 5,000 examples, by task and hint kind",
        [Grid(FIGURE_7_TASKS, PROTOCOL | {"hints": HINT_KINDS})],
        SCORING,
        compare_figure_7,
        draw_figure_7,
        seeds=10,
        inches=(11, 4.8),
        extra_columns=("seeds that generalise",),
        published_finding="The paper: poor without hints, and consistently good with full ones. On Swap and "
        "Increment, fewer hints are better.",
    ),
    "fig8a": Experiment(
        "Merge on the NRAM and on the DNGPU",
        [
            Grid(["nram/merge"], {}, {"DNGPU": DNGPU_OPTIONS}),
            Grid(
                ["nram/merge"], PROTOCOL, make_hint_variants("none", "single-step", "full", prefix="NRAM, ")
            ),
        ],
        Scoring(soft=True, sizes=MERGE_SIZES, count=MERGE_PROBLEM_COUNT),
        compare_figure_8a,
        draw_figure_8a,
        measure=measure_known_values,
        inches=(8, 6.5),
        extra_columns=("with values up to 20",),
        published_finding="The paper: the DNGPU does well within its training length and then "
        "drops rapidly, below the NRAM with full hints. "
        "Without hints the NRAM does not generalise.",
    ),
    "fig8b": Experiment(
        "Permutation with one wrong symbol in 10% of the examples",
        [
            Grid(
                ["nram/permutation"],
                PROTOCOL | {"example_noise": 0.1},
                make_hint_variants("none", "corner", "full"),
            )
        ],
        Scoring(soft=True, sizes=(1, 2, 3, 4, 6, 8, 10, 12), count=50),
        compare_figure_8b,
        make_size_plotter(
            "Permutation from noisy examples", MAX_TRAINING_SIZE, PublishedValue("corner, over all sizes", 75)
        ),
        seeds=10,
        published_finding="The paper: without hints it does not converge, "
        "and corner hints leave about 25% wrong.",
    ),
    "fig8c": Experiment(
        "Increment by hint kind, and with one wrong hint in 20% of the traces",
        [Grid(["nram/increment"], PROTOCOL, {**make_hint_variants(*HINT_KINDS), "noisy full": NOISY_HINTS})],
        Scoring(soft=True, sizes=(1, 3, 6, 9, 12, 18, 24), count=50),
        compare_figure_8c,
        make_size_plotter("Increment", MAX_TRAINING_SIZE),
        seeds=10,
        published_finding="The paper: on short inputs, noisy full hints do better than clean ones.",
    ),
}
