"""The table and the curves of Reed and de Freitas's slides on the NPI (2016)."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.experiments.papers.experiment import (
    Comparison,
    Experiment,
    PublishedValue,
    add_bar_legend,
    format_accuracy,
    make_size_plotter,
)
from dncm.experiments.reports import charts
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results
from dncm.experiments.sweeps.seed_statistics import compute_means
from dncm.models.evaluation import evaluate
from dncm.models.model import Model
from dncm.models.runner import iterate_predictions
from dncm.tasks.npi.cars.turning import CarTask, list_pose_pairs
from dncm.training.api import train

NPI_VARIANTS = {"NPI": {"teacher": "looping"}, "recursive NPI": {"teacher": "recursive"}}
SEQ2SEQ_VARIANT = {"Seq2Seq": {"machine": "seq2seq"}}
ENCODING_VARIANTS = {
    f"Seq2Seq, {encoding}": {"machine": "seq2seq", "encoding": encoding} for encoding in ("stacked", "easy")
}
# From 1,280 sums, Seq2Seq learns only the shortest lengths. It needs these settings to learn all.
LONG_TRAINING_OPTIONS = {
    **ENCODING_VARIANTS["Seq2Seq, stacked"],
    **{"steps": 60_000, "learning_rate": 0.005, "decay": 0.6, "curriculum": 0.4, "curriculum_mix": True},
}
SORTING_TASKS = ["npi/bubblesort"]
EXAMPLE_COUNTS = [2, 8, 32, 256, 2048]
PUBLISHED_TABLE: dict[str, tuple[float | None, ...]] = {
    "addition": (100.0, 97.0, 97.0),
    "sorting": (100.0, 100.0, 100.0),
    "seen cars": (89.5, 91.4, 91.4),
    "unseen cars": (88.7, 89.9, 89.9),
    "maximum": (None, None, 100.0),
}
TABLE_COLUMNS = ["single", "multi", "+ MAX"]


def measure_table_scores(model: Model) -> dict[str, float]:
    """Return the table's entries for `model`. A multitask model is also extended with MAX, and rescored."""
    if len(model.task.members()) == 1:
        return {f"{name}, single": score for name, score in _score_programs(model)}
    extended = train("npi/max", seed=model.settings.seed, extend=model, progress=False)
    columns = {"multi": model, "+ MAX": extended}
    return {
        f"{name}, {column}": score for column in columns for name, score in _score_programs(columns[column])
    }


def _score_programs(model: Model) -> Iterator[tuple[str, float]]:
    """Yield percentages on 10-digit sums, arrays of 5, and all paths of up to 4 moves to (0°, 15°)."""
    rows_by_program = {"ADD": ("addition", 10), "BUBBLESORT": ("sorting", 5), "MAX": ("maximum", 5)}
    paths = [path for path in list_pose_pairs(4) if path[2:] == (0, 15) and path[:2] != (0, 15)]
    for program, task in model.task.programs().items():
        if program in rows_by_program:
            name, size = rows_by_program[program]
            yield name, 100 * evaluate(model, [size], count=1000, program=program)["accuracy"].item()
        for split, part in task.splits().items():
            runner = model.runner(soft=False, task=part)
            cases = [part.solve((car, *path)) for car in cast(CarTask, part).cars for path in paths]
            for name, test_cases in {
                "": cases,
                " on any path": draw_evaluation_cases(part, 14, 1000, 0),
            }.items():
                yield (
                    f"{split} cars{name}",
                    100
                    * fmean(prediction.is_exact for prediction in iterate_predictions(runner, test_cases)),
                )


def _build_table(results: Results) -> pd.DataFrame:
    """Return the mean of each entry. A failed run scores 0 on each entry that its task's other seeds have."""
    runs = results.runs
    rows = []
    for row in (*PUBLISHED_TABLE, "seen cars on any path", "unseen cars on any path"):
        for column, published in zip(TABLE_COLUMNS, PUBLISHED_TABLE.get(row, [None] * 3), strict=True):
            if (name := f"{row}, {column}") in results.measures:
                task_runs = runs[runs["task"].isin(runs["task"][runs[name].notna()])]
                scores = task_runs.assign(label=name, score=task_runs[name].fillna(0) / 100)
                rows.append(
                    compute_means(scores, ["label"], "score").assign(
                        paper=np.nan if published is None else published
                    )
                )
    return charts.to_percent(pd.concat(rows))


def compare_table(results: Results) -> Comparison:
    for row in _build_table(results).to_dict("records"):
        yield row["label"], "" if pd.isna(row["paper"]) else f"{row['paper']}%", f"{row['mean']:.1f}%"


def draw_table(results: Results, figure: Figure) -> pd.DataFrame:
    numbers = charts.draw_bars(
        figure.subplots(), _build_table(results).dropna(subset="paper"), "exact answers, %"
    )
    add_bar_legend(figure)
    return numbers


def draw_efficiency(results: Results, figure: Figure) -> pd.DataFrame:
    axes = figure.add_subplot(title="Sorting 20 digits")
    return charts.draw_curves(axes, results.scores, "examples", "variant")


def make_comparison(
    axis: str, positions: list[int], published: dict[tuple[str, int], str]
) -> Callable[[Results], Comparison]:
    """Return a function that compares the accuracy at `positions` on `axis` with the `published` claims."""

    def compare_accuracy(results: Results) -> Comparison:
        for variant in results.cells["variant"].unique():
            for position in positions:
                measured = format_accuracy(results.scores, variant=variant, **{axis: position})
                yield (
                    f"{variant}: accuracy at {axis} {position}",
                    published.get((variant, position), ""),
                    measured,
                )

    return compare_accuracy


EXPERIMENTS: dict[str, Experiment] = {
    "npi-table": Experiment(
        "One core for addition, sorting and cars, and MAX on it once it is frozen",
        [Grid(["npi/multitask", "npi/cars"], {"meshes": None}), Grid(["npi/add", *SORTING_TASKS])],
        Scoring(sizes=(5,)),
        compare_table,
        draw_table,
        measure=measure_table_scores,
        inches=(7, 4.4),
    ),
    "npi-data-efficiency": Experiment(
        "Sorting 20 digits, by the number of training examples",
        [
            Grid(SORTING_TASKS, {"sizes": [20], "examples": EXAMPLE_COUNTS, "steps": 2000}, NPI_VARIANTS),
            # A batch of whole problems gains nothing from copies.
            *(
                Grid(
                    SORTING_TASKS,
                    {"sizes": [20], "examples": count, "batch_size": min(count, 32)},
                    SEQ2SEQ_VARIANT,
                )
                for count in EXAMPLE_COUNTS
            ),
        ],
        Scoring(sizes=(20,), count=50),
        make_comparison(
            "examples", EXAMPLE_COUNTS, {("NPI", 8): "nearly perfect", ("Seq2Seq", 256): "begins to learn"}
        ),
        draw_efficiency,
        published_finding="The paper: the NPI is nearly perfect from 8 examples, "
        "and Seq2Seq needs over 250 to begin.",
    ),
    "npi-sorting": Experiment(
        "Sorting longer arrays than the 1,216 of training",
        [Grid(SORTING_TASKS, {"sizes": "2-20", "examples": 1216}, NPI_VARIANTS | SEQ2SEQ_VARIANT)],
        Scoring(sizes=(2, 5, 10, 15, 20, 25, 30, 60, 70), count=25),
        make_comparison(
            "size", [20, 25, 30, 60, 70], {("NPI", 60): "its limit", ("Seq2Seq", 25): "its limit"}
        ),
        make_size_plotter("Sorting", 20),
        published_finding="The paper: the NPI sorts up to 60 digits, and Seq2Seq up to 25.",
    ),
    "npi-addition": Experiment(
        "Adding longer numbers than those of training",
        [
            Grid(["npi/add"], {"examples": 1280}, NPI_VARIANTS | SEQ2SEQ_VARIANT | ENCODING_VARIANTS),
            Grid(["npi/add"], {}, {"Seq2Seq, stacked, 1.9M sums": LONG_TRAINING_OPTIONS}),
        ],
        Scoring(sizes=(*range(1, 21), 22, 25, 30, 100, 1000, 3000), count=50),
        make_comparison(
            "size",
            [5, 10, 20, 25, 1000, 3000],
            {("NPI", 3000): "100%", ("Seq2Seq, stacked", 5): "its limit", ("Seq2Seq, easy", 3000): "fails"},
        ),
        make_size_plotter("Addition", 20, PublishedValue("NPI", 100, 3000)),
        inches=(9, 4),
        published_finding="The paper: the NPI holds to 3,000 digits. Seq2Seq fails near 5 when stacked, "
        "and near 2,000 with the easy encoding.",
    ),
}
