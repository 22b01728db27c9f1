"""Figures 1, 4, 5 and 6 of Mirman et al. (2018), on the NTM."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import entr

from dncm.core.execution import unroll
from dncm.core.padding import pad_to_power_of_two
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.experiments.papers.experiment import Comparison, Experiment, add_bar_legend, format_rate
from dncm.experiments.reports import charts
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results
from dncm.machines.ntm.continuous.machine import NTM
from dncm.models.model import Model
from dncm.training.api import train
from dncm.training.preview import show

FLIP_TASK = "ntm/flip3rd"
REPEAT_COPY_TASK = "ntm/repeat-copy-twice"
FIGURE_4_TASKS = [FLIP_TASK, "ntm/repeat-flip3rd", REPEAT_COPY_TASK, "ntm/dyck"]
PROBLEM = "0 1 0 0 1 1 0 1 0 0 0 1 1 0 1 0 1 1 1 0 0 1 0 1"  # longer than any in training
HINT_KINDS = ["addr+val", "address", "value", "read", "write", "corner"]
DENSITIES = [1, 0.5, 0.1, 0.01]
HINT_WEIGHTS = [1, 0.3, 0.1, 0.03]
# Without the noise, the curriculum, the repeats and the restarts that dncm's defaults add.
# The paper names no budget.
PROTOCOL = {
    "hint_weight": 1,
    "state_noise": 0,
    "feedback_noise": 0,
    "curriculum": 0,
    "steps": 2000,
    "restart_after": 0,
    "repeats": 1,
}
# The paper names no controller. This task needs no state, and a recurrent one learns to count steps.
STATELESS = {"controller": "feedforward"}
SCORING = Scoring(soft=True, criterion="paper", count=50)

# The published success rates in percent, by hint kind, for each density and then each weight.
FIGURE_5_RATES = {
    "none": [45] * 16,
    "addr+val": [30, 50, 50, 50, 50, 50, 70, 80, 60, 80, 40, 40, 40, 60, 40, 10],
    "address": [0, 60, 40, 40, 20, 70, 80, 90, 90, 70, 60, 50, 50, 50, 60, 60],
    "value": [60, 50, 40, 60, 80, 70, 40, 10, 50, 10, 40, 70, 50, 30, 40, 60],
    "read": [40, 60, 70, 40, 30, 80, 90, 90, 100, 70, 80, 50, 30, 50, 60, 30],
    "write": [0, 30, 50, 20, 30, 40, 60, 20, 40, 40, 40, 40, 20, 50, 70, 50],
    "corner": [50, 70, 80, 80, 40, 40, 90, 70, 80, 70, 60, 40, 50, 60, 60, 40],
}
FIGURE_4_RATES: dict[tuple[str, str], float] = {
    **{(FLIP_TASK, hints): rates[0] for hints, rates in FIGURE_5_RATES.items()},
    **{("ntm/repeat-flip3rd", "none"): 5, ("ntm/repeat-flip3rd", "corner"): 40},
    **{(REPEAT_COPY_TASK, "none"): 15.5, (REPEAT_COPY_TASK, "corner"): 100},
}


def measure_heads(model: Model) -> dict[str, float]:
    """Return the heads' entropy in bits and agreement with the teacher at the largest training size."""
    task = model.task
    machine = cast(NTM, model.machine)
    teacher = task.teachers_of(type(machine))[str(model.settings.teacher)]
    names = "read", "write"
    entropies = []
    agreements = []
    for case in draw_evaluation_cases(task, model.settings.sizes[-1], 16, 0):
        trace = unroll(machine, pad_to_power_of_two(machine.example(task, case).episode), names)
        for name, hints in machine.demonstrate(task, teacher, case.problem).hints.on(names).channels.items():
            weights = np.asarray(trace[name])[hints.steps]
            entropies.append(entr(weights).sum(axis=1).mean() / np.log(2))
            agreements.append(np.mean(weights.argmax(axis=1) == hints.values))
    return {"entropy": float(np.mean(entropies)), "agreement": float(np.mean(agreements))}


def draw_runs(results: Results, figure: Figure, requested: Sequence[tuple[str, bool]]) -> pd.DataFrame:
    """Retrain and draw the first seed with each `requested` pair of a hint kind and a success.

    Returns:
        The measures of all seeds.
    """
    outcomes = {True: "generalises", False: "fails"}
    first_runs = results.runs[results.runs["error"] == ""].drop_duplicates(["hints", "success"])
    pairs = zip(first_runs["hints"], first_runs["success"], strict=True)
    indices = dict(zip(pairs, first_runs.index, strict=True))
    missing = [pair for pair in requested if pair not in indices]
    title = " ".join(f"With hints {hints}, no seed {outcomes[success]}." for hints, success in missing)
    figure.suptitle(title, size=9, style="italic")
    selected = [results.results[indices[pair]] for pair in requested if pair in indices]
    column_count = max(len(selected), 1)
    figure.set_figwidth(5.5 * column_count)
    for subfigure, run in zip(figure.subfigures(1, column_count, squeeze=False)[0], selected, strict=False):
        model = train(run.cell.task, seed=run.seed, progress=False, **run.cell.settings)
        show(model, PROBLEM, soft=True).draw_on(subfigure)
        subfigure.suptitle(f"hints {run.cell.settings['hints']}, seed {run.seed}: {outcomes[run.success]}")
    return results.runs[["hints", "seed", "success", "entropy", "agreement"]]


def compare_heads(results: Results, hint_kinds: Iterable[str]) -> Comparison:
    for hints in hint_kinds:
        cell = results.get_cell(hints=hints)
        published = "" if hints == "none" else "lower"
        yield f"hints {hints}: entropy of the heads", published, f"{cell['entropy']:.2f} bits"
        yield f"hints {hints}: heads where the teacher's are", "", f"{cell['agreement']:.0%}"


def compare_figure_1(results: Results) -> Comparison:
    yield "no hints: generalises", "45%", format_rate(results.get_cell(hints="none"))
    yield "read hints on 10% of examples: generalises", "100%", format_rate(results.get_cell(hints="read"))
    yield from compare_heads(results, ["none", "read"])


def compare_figure_4(results: Results) -> Comparison:
    published = {cell: f"{percent}%" for cell, percent in FIGURE_4_RATES.items()}
    for _, cell in results.cells.iterrows():
        task = cell["task"]
        hints = cell["hints"]
        yield f"{task}, hints {hints}", published.get((task, hints), ""), format_rate(cell)
    hinted = results.cells[results.cells["hints"] != "none"]
    better = (hinted["wins"] > hinted["losses"]).sum()
    worse = (hinted["wins"] < hinted["losses"]).sum()
    yield "cells better than their baseline", "all but 3", f"{better} of {len(hinted)}, and {worse} worse"


def draw_figure_4(results: Results, figure: Figure) -> pd.DataFrame:
    numbers = []
    for axes, task in zip(figure.subplots(2, 2).flat, FIGURE_4_TASKS, strict=True):
        cells = results.cells[results.cells["task"] == task]
        cells = cells.assign(paper=[FIGURE_4_RATES.get((task, hints), np.nan) for hints in cells["hints"]])
        numbers.append(charts.draw_rate_bars(axes, cells).assign(task=task))
        axes.set(title=task, xlabel="seeds that generalise, %")
    add_bar_legend(figure)
    return pd.concat(numbers)


def compare_figure_5(results: Results) -> Comparison:
    yield "no hints", "45%", format_rate(results.get_cell(hints="none"))
    for hints in HINT_KINDS:
        for published, (density, weight) in zip(
            FIGURE_5_RATES[hints], product(DENSITIES, HINT_WEIGHTS), strict=True
        ):
            cell = results.get_cell(hints=hints, density=density, hint_weight=weight)
            yield f"{hints}, density {density}, weight {weight}", f"{published}%", format_rate(cell)
    for index, density in enumerate(DENSITIES):
        mean = np.mean([FIGURE_5_RATES[hints][4 * index : 4 * index + 4] for hints in HINT_KINDS])
        measured = results.cells["rate"][results.cells["density"] == density].mean()
        yield f"mean at density {density}", f"{mean:.0f}%", f"{measured:.0%}"


def draw_figure_5(results: Results, figure: Figure) -> pd.DataFrame:
    cells = results.cells.sort_values(["density", "hint_weight"], ascending=False)
    grid = charts.build_rate_grid(cells, ["hints"], ["density", "hint_weight"]).set_index("row")
    grid = grid.loc[list(FIGURE_5_RATES)].reset_index().assign(paper=np.ravel(list(FIGURE_5_RATES.values())))
    measured, published = figure.subplots(2)
    charts.draw_heat_map(published, grid[["row", "column"]].assign(mean=grid["paper"]))
    measured.set_title("Ours: seeds that generalise in %, with 95% intervals")
    published.set_title("The paper's")
    return charts.draw_heat_map(measured, grid)


EXPERIMENTS: dict[str, Experiment] = {
    "fig1": Experiment(
        "The heads of NTMs on Flip3rd, without hints and with read hints on 10% of examples",
        [Grid([FLIP_TASK], PROTOCOL | {"hints": ["none", "read"], "density": 0.1})],
        SCORING,
        compare_figure_1,
        lambda results, figure: draw_runs(results, figure, [("none", False), ("none", True), ("read", True)]),
        seeds=10,
        measure=measure_heads,
        inches=(15, 5.5),
    ),
    "fig4": Experiment(
        "How often an NTM generalises, by task and hint kind",
        [
            Grid(
                [task],
                PROTOCOL | {"hints": ["none", *HINT_KINDS]} | (STATELESS if task == REPEAT_COPY_TASK else {}),
            )
            for task in FIGURE_4_TASKS
        ],
        SCORING,
        compare_figure_4,
        draw_figure_4,
        seeds=10,
        measure=measure_heads,
        inches=(10, 5.5),
    ),
    "fig5": Experiment(
        "Flip3rd by hint kind, density and weight",
        [
            Grid(
                [FLIP_TASK],
                PROTOCOL
                | {"hints": ["none", *HINT_KINDS], "density": DENSITIES, "hint_weight": HINT_WEIGHTS},
            )
        ],
        SCORING,
        compare_figure_5,
        draw_figure_5,
        seeds=10,
        inches=(11, 8),
    ),
    "fig6": Experiment(
        "What two NTMs that generalise on Flip3rd write, and where their heads are",
        [Grid([FLIP_TASK], PROTOCOL | {"hints": ["none", "corner"]})],
        SCORING,
        lambda results: compare_heads(results, ["none", "corner"]),
        lambda results, figure: draw_runs(results, figure, [("none", True), ("corner", True)]),
        seeds=10,
        measure=measure_heads,
        inches=(11, 5.5),
    ),
}
