"""A sweep's results as tables: by run and size, by run, and by cell."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from dncm.core.hints import NO_HINTS
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.formatting import HINT_AXES, format_labels, to_scalar
from dncm.experiments.sweeps.records import FORMAT, Cell, Result
from dncm.experiments.sweeps.seed_statistics import compute_mcnemar_p, compute_wilson_interval

_LEADING_AXES = ["task", "machine", "variant", "hints", "density", "hint_weight"]
_SCORES = ["seed", "size", "accuracy", "symbol_accuracy", "error"]
_OPTIONAL = ["program", "split", "problems", "folder", "traces_used", "fell_back"]  # if some run has them
_OUTCOME = ["success", "updates", "restarts"]
_RATES = ["runs", "successes", "rate", "low", "high", "failed"]
_COMPARISON = ["wins", "losses", "p", "against"]
RESERVED_COLUMNS = (
    *_LEADING_AXES,
    *_SCORES,
    *_OPTIONAL,
    *_OUTCOME,
    *_RATES,
    *_COMPARISON,
    "method",
    "cell",
    "label",
)


class Results:
    """The tables of some finished runs.

    Attributes:
        results: The runs.
        axes: The columns that identify a cell: six fixed ones, and then the method and settings that vary.
        measures: The additional columns that a `measure` returned.
        errors: The error message of each run that failed with one.
    """

    def __init__(self, results: Iterable[Result]) -> None:
        self.results = list(results)
        cells = {result.cell.key: result.cell for result in self.results}.values()
        values = defaultdict(set)
        for cell in cells:
            for name, value in cell.settings.items():
                values[name].add(to_scalar(value))
        values["traces"].add(None)  # without this column, a few traces would read as hints on every example
        self._varied_axes = sorted(name for name in values.keys() - _LEADING_AXES if len(values[name]) > 1)
        # A sweep that is entirely of format 1 keeps the columns that it was written with.
        records_method = any(result.format == FORMAT for result in self.results)
        if records_method and len({cell.method for cell in cells}) > 1:
            self._varied_axes.insert(0, "method")
        self.axes = [*_LEADING_AXES, *self._varied_axes]
        self.measures = sorted({name for result in self.results for name in result.measures})
        self.errors = [result.error for result in self.results if result.error]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each run, sorted. `cell` numbers the cells, and the index points into `results`."""
        rows = []
        for result in self.results:
            values = {**result.cell.settings, **result.cell.model_dump(include={*_LEADING_AXES, "method"})}
            weights = [score.problems or 1 for score in result.scores]
            row = {name: to_scalar(values.get(name)) for name in self.axes}
            row |= result.model_dump(
                include={"seed", "error", "folder", "traces_used", "fell_back", *_OUTCOME}
            )
            row["accuracy"] = np.average([score.accuracy for score in result.scores], weights=weights)
            row["cell"] = result.cell.key
            rows.append(row | {name: result.measures.get(name) for name in self.measures})
        runs = pd.DataFrame(rows).sort_values([*self.axes, "seed"], na_position="first")
        runs = runs.astype(
            {"updates": "Int64", "traces_used": "Int64", **dict.fromkeys(self.measures, float)}
        )
        runs[self._varied_axes] = runs[self._varied_axes].convert_dtypes()
        return runs.assign(cell=pd.factorize(runs["cell"])[0])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each run and size."""
        rows = [(index, score) for index, result in enumerate(self.results) for score in result.scores]
        scores = pd.DataFrame([vars(score) for _, score in rows], index=[index for index, _ in rows])
        joined = self.runs.drop(columns="accuracy").join(scores)
        return joined.sort_values(["cell", "seed", "program", "split", "size"], ignore_index=True)

    @property
    def table(self) -> pd.DataFrame:
        """The columns of `scores` that results.csv stores."""
        optional = [name for name in _OPTIONAL if self.scores[name].any()]
        return self.scores[
            [*_LEADING_AXES, *_SCORES, *self._varied_axes, *optional, *_OUTCOME, *self.measures]
        ]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each cell: its successes, and the seeds on which it beat or lost to its baseline."""
        by_cell = self.runs.groupby("cell")
        cells = self.runs.drop_duplicates("cell").set_index("cell")[self.axes]
        cells = cells.assign(runs=by_cell.size(), successes=by_cell["success"].sum())
        cells["rate"] = cells["successes"] / cells["runs"]
        cells[["low", "high"]] = list(
            map(compute_wilson_interval, cells["successes"], cells["runs"], strict=True)
        )
        cells["fell_back"] = by_cell["fell_back"].sum()
        cells["failed"] = by_cell["error"].agg(lambda errors: errors.astype(bool).sum())
        updates = self.runs["updates"].astype(float).fillna(np.inf)
        cells["updates"] = updates.groupby(self.runs["cell"]).median()
        averaged = ["accuracy", "restarts", *self.measures]
        cells[averaged] = by_cell[averaged].mean()
        cells["label"] = pd.concat(format_labels(part, self.axes) for _, part in cells.groupby("task"))

        outcomes = {cell: dict(zip(runs["seed"], runs["success"], strict=True)) for cell, runs in by_cell}
        comparisons = {}
        for cell, baseline in self._find_baselines(cells).items():
            seeds = outcomes[cell].keys() & outcomes[baseline].keys()
            if differences := [int(outcomes[cell][seed]) - int(outcomes[baseline][seed]) for seed in seeds]:
                wins = differences.count(1)
                losses = differences.count(-1)
                comparisons[cell] = wins, losses, compute_mcnemar_p(wins, losses), baseline
        return cells.join(pd.DataFrame(comparisons.values(), list(comparisons), _COMPARISON, float))

    def _find_baselines(self, cells: pd.DataFrame) -> dict[int, int]:
        """Return by cell number the cell to compare it with.

        For a hinted cell, that is the unhinted one with the same other settings, preferably of the same
        method. Otherwise it is the task's first unhinted cell, or else the task's first cell.
        """
        baselines = {}
        setting_axes = [axis for axis in self.axes if axis not in (*HINT_AXES, "method")]
        for _, part in cells.groupby("task"):
            settings = part[setting_axes].map(str).agg(tuple, axis=1)
            methods = part.get("method", pd.Series("", part.index))
            unhinted = part.index[part["hints"] == NO_HINTS]
            by_settings = {settings[cell]: cell for cell in reversed(unhinted)}
            by_method = {(settings[cell], methods[cell]): cell for cell in unhinted}
            first = [*unhinted, part.index[0]][0]
            for cell in part.index:
                match = by_method.get((settings[cell], methods[cell]), by_settings.get(settings[cell], first))
                baselines[cell] = first if cell in unhinted else match
        return {cell: baseline for cell, baseline in baselines.items() if cell != baseline}

    def get_cell(self, **values: object) -> pd.Series:
        """Return the one row of `cells` that has these `values` in the columns of those names."""
        matches = self.cells[(self.cells[list(values)] == pd.Series(values)).all(axis=1)]
        (row,) = (row for _, row in matches.iterrows())
        return row


def read_latest_results(directory: SweepDirectory, planned_cells: Sequence[Cell] = ()) -> list[Result]:
    """Return one result for each run in `directory`. `planned_cells` are as for `read_results`.

    A kill can leave two files of a run that was repeated. The one without an error, or else the one with a
    model, counts.
    """
    latest: dict[tuple[str, int], Result] = {}
    results = directory.read_results(planned_cells)
    for result in sorted(results, key=lambda result: (not result.error, bool(result.folder))):
        key = result.cell.key, result.seed
        if key in latest:
            result = result.model_copy(update={"file_stems": (*latest[key].file_stems, *result.file_stems)})
        latest[key] = result
    return list(latest.values())
