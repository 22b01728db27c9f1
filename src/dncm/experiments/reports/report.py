"""`report`: writes a page about a sweep, or about the learning curves of some runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from dncm.core.errors import UserError, format_percentage
from dncm.core.hints import NO_HINTS
from dncm.experiments.reports import charts
from dncm.experiments.reports.page import Chart, Section, TextTable, write_page
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.formatting import find_varying_axes, format_label
from dncm.experiments.sweeps.records import HELD_OUT, Result, Scoring
from dncm.experiments.sweeps.results import Results, read_latest_results
from dncm.runs.directory import CONFIG_FILENAME, RunDirectory

_MAX_LINE_COUNT = 8
_MAX_BAR_COUNT = 100
_MAX_PANEL_COUNT = 24
_MAX_COLUMN_COUNT = 24
_CURVE_TITLES = {"task_loss": "task loss", "hint_loss": "hint loss", "accuracy": "exact batches"}
_CRITERION_DESCRIPTIONS = {
    "exact": "exact on every problem at every size tested",
    "paper": "perfect to 1.5 times its largest training size, and at least 90% right to twice that size",
}


def report(*folders: str | PathLike[str]) -> Path:
    """Write report.html into the first directory, with each of its figures and tables as a file beside it.

    Args:
        folders: One sweep directory, or several run directories, whose learning curves are drawn together.

    Returns:
        The path of the page.
    """
    paths = list(map(Path, folders))
    for path in paths:
        if not (SweepDirectory(path).is_sweep() or RunDirectory(path).has_file(CONFIG_FILENAME)):
            raise UserError(f"{path} is neither a sweep nor a run. Name a directory that one wrote to.")
    if not paths or (len(paths) > 1 and any(SweepDirectory(path).is_sweep() for path in paths)):
        raise UserError("Give one sweep directory, or else one or more run directories.")
    if not (directory := SweepDirectory(paths[0])).is_sweep():
        return _write_runs_report(paths)
    scoring = directory.read_scoring()
    results = Results(read_latest_results(directory))
    if not results.results:
        raise UserError(f"No run of {directory.path} has finished. Run the sweep again.")
    return write_sweep_report(directory.path, scoring, results)


def write_sweep_report(
    directory: Path, scoring: Scoring, results: Results, leading_sections: Sequence[Section] = ()
) -> Path:
    """Write the report on a sweep's `results` after any `leading_sections`, and return the page's path."""
    cells = results.cells
    sections = list(leading_sections)
    if cells["task"].nunique() > 1:
        row_axes = find_varying_axes(cells, results.axes)[1:] or ["hints"]
        sections.append(Section("All tasks", _build_heat_map("all", cells, row_axes, ["task"])))
    counted = (
        cells[cells["traces"].notna() | (cells["hints"] == NO_HINTS)] if "traces" in cells else cells[:0]
    )
    if len(counted) > counted["task"].nunique() and not counted.duplicated(["task", "traces"]).any():
        draw = _bind_chart(charts.draw_rates_by_traces, counted)
        sections.append(
            Section("Traces", [Chart("traces", "Success by the number of traces.", (8, 4), draw)])
        )
    sections += [_build_task_section(str(task), part, results) for task, part in cells.groupby("task")]
    introduction = (
        f"{len(results.runs):,} runs, of which {cells['failed'].sum():,} ended in an error and so failed. "
        f"A run succeeds if its {'soft' if scoring.soft else 'rounded'} model is "
        f"{_CRITERION_DESCRIPTIONS[scoring.criterion]}, on {_describe_test_problems(scoring)}."
    )
    if not scoring.data and any(map(_is_validated_at_test_size, results.results)):
        introduction += " Restarts were chosen at some of these sizes, so only larger ones are a clean test."
    return write_page(directory, f"Sweep {directory.resolve().name}", introduction, sections)


def _describe_test_problems(scoring: Scoring) -> str:
    if scoring.test:
        is_held_out = scoring.test == HELD_OUT
        return "the examples that were held out" if is_held_out else "the file of test examples"
    return f"{scoring.count:,} problems a size"


def _is_validated_at_test_size(result: Result) -> bool:
    """Return whether the validation that selects among restarts covers a size that the run is tested at."""
    settings = result.cell.settings
    can_restart = 0 < 2 * settings["restart_after"] <= settings["steps"]
    return can_restart and result.scores[0].size <= settings["check_reach"] * settings["sizes"][-1]


def build_summary_table(cells: pd.DataFrame, measures: Sequence[str] = ()) -> pd.DataFrame:
    """Return a row of text for each of `cells`, with its mean `measures`. Empty columns are omitted."""
    rows = []
    for cell in cells.to_dict("records"):
        row = {
            "cell": cell["label"],
            "successes": f"{cell['successes']}/{cell['runs']}",
            "95% interval": f"{100 * cell['low']:.0f}–{cell['high']:.0%}",
            "accuracy": format_percentage(cell["accuracy"]),
            "updates": "never" if math.isinf(cell["updates"]) else f"{cell['updates']:.0f}",
            **{name: "" if math.isnan(cell[name]) else f"{cell[name]:.3g}" for name in measures},
            "restarts": f"{cell['restarts']:.1f}" if cell["restarts"] else "",
            "fell back": str(cell["fell_back"] or ""),
            "errors": str(cell["failed"] or ""),
        }
        if not math.isnan(cell["p"]):
            row["baseline"] = cells["label"][cell["against"]]
            row |= {"won": f"{cell['wins']:.0f}", "lost": f"{cell['losses']:.0f}", "p": f"{cell['p']:.2g}"}
        rows.append(row)
    texts = pd.DataFrame(rows).fillna("")
    return texts.loc[:, (texts != "").any()]


def _build_task_section(task: str, cells: pd.DataFrame, results: Results) -> Section:
    axes = find_varying_axes(cells, results.axes)
    items: list[Chart | TextTable] = _build_heat_map(task, cells, axes[:1] or ["hints"], axes[1:])
    if len(axes) < 2 and results.cells["task"].nunique() > 1:  # it would repeat a column of "All tasks"
        items = []
    if len(cells) <= _MAX_BAR_COUNT:
        inches: tuple[float, float] = 8, 0.9 + 0.24 * len(cells)
        caption = "Success rates, with Wilson's 95% intervals."
        items.append(Chart(f"{task} success", caption, inches, _bind_chart(charts.draw_rate_bars, cells)))
    scores = results.scores[results.scores["task"] == task].join(cells["label"], on="cell")
    panels = [scores]
    if len(cells) > _MAX_LINE_COUNT:
        panels = [part for _, part in scores.groupby(axes[: max(len(axes) - 1, 1)], dropna=False)]
    if len(panels) <= _MAX_PANEL_COUNT + 1:
        shape = math.ceil(len(panels) / 2), min(len(panels), 2)
        caption = "Accuracy by size: the mean of the seeds, with Student's 95% interval."
        inches = (8, 4) if len(panels) == 1 else (5.5 * shape[1], 2.8 * shape[0])
        items.append(Chart(f"{task} sizes", caption, inches, partial(_draw_panels, panels, shape)))
    caption = (
        "Updates: the median until 99% of the training batches are exact. Restarts: the mean. "
        "Won, lost: the seeds on which only this cell or only its baseline succeeds. "
        "p: McNemar's exact test, not corrected for many cells."
    )
    items.append(TextTable(f"{task} table", caption, build_summary_table(cells, results.measures)))
    failed = results.runs[(results.runs["task"] == task) & (results.runs["error"] != "")]
    if len(failed):
        texts = failed.assign(cell=failed["cell"].map(cells["label"]))[["cell", "seed", "error"]]
        items.append(TextTable(f"{task} errors", "Runs that ended in an error.", texts))
    return Section(task, items)


def _build_heat_map(
    name: str, cells: pd.DataFrame, rows: Sequence[str], columns: Sequence[str]
) -> list[Chart | TextTable]:
    """Return the heat map of the success rates of `cells`, or nothing if it is trivial or too large."""
    grid = charts.build_rate_grid(cells, rows, columns)
    row_count = grid["row"].nunique()
    column_count = grid["column"].nunique()
    if row_count > _MAX_BAR_COUNT or column_count > _MAX_COLUMN_COUNT or len(grid) == 1:
        return []
    caption = "Successful seeds in percent, with Wilson's 95% intervals."
    inches = 2.5 + 0.62 * column_count, 1 + 0.42 * row_count
    return [Chart(f"{name} heat map", caption, inches, _bind_chart(charts.draw_heat_map, grid))]


def _bind_chart(
    chart: Callable[[Axes, pd.DataFrame], pd.DataFrame], table: pd.DataFrame
) -> Callable[[Figure], pd.DataFrame]:
    """Return a function that fills a figure with the `chart` of `table`."""
    return lambda figure: chart(figure.subplots(), table)


def _draw_panels(panels: Sequence[pd.DataFrame], shape: tuple[int, int], figure: Figure) -> pd.DataFrame:
    return pd.concat(
        charts.draw_curves(figure.add_subplot(*shape, index + 1), panel) for index, panel in enumerate(panels)
    )


def _write_runs_report(paths: Sequence[Path]) -> Path:
    rows = []
    curves = {}
    for path in dict.fromkeys(paths):
        directory = RunDirectory(path)
        config = directory.read_config()
        step = directory.read_checkpoint().step
        curves[str(path)] = metrics = pd.DataFrame(
            [report.model_dump() for report in directory.read_metrics(step)]
        )
        amount_setting = "density" if config.settings.get("traces") is None else "traces"
        hints = format_label(
            {name: config.settings.get(name) for name in ("hints", amount_setting, "hint_weight", "seed")}
        )
        seconds = f"{metrics['seconds'].iloc[-1]:.1f}" if len(metrics) else ""
        rows.append((str(path), config.task, config.machine, hints, step, seconds))
    texts = pd.DataFrame(rows, columns=["run", "task", "machine", "hints", "updates", "seconds"])
    caption = "Means over the training batches, on the soft machine with its noise."
    chart = Chart("learning curves", caption, (11, 3.4), partial(_draw_learning_curves, curves))
    section = Section("Runs", [chart, TextTable("runs", "The runs.", texts)])
    return write_page(paths[0], "Learning curves", "`dncm eval` says how these runs generalise.", [section])


def _draw_learning_curves(curves: Mapping[str, pd.DataFrame], figure: Figure) -> pd.DataFrame:
    started = {name: metrics for name, metrics in curves.items() if len(metrics)}
    for axes, (column, title) in zip(figure.subplots(1, 3), _CURVE_TITLES.items(), strict=True):
        for index, (name, metrics) in enumerate(started.items()):
            values = metrics[column].astype(float)
            values = 100 * values if column == "accuracy" else values.where(values > 0)
            style = charts.get_line_style(index) | {"markersize": 5, "markevery": 1 + len(values) // 12}
            axes.plot(metrics["step"], values, label=f" {name}", **style)
        axes.set(title=title, xlabel="update")
        if column == "accuracy":
            axes.set(ylim=(-4, 104), ylabel="%")
        elif any((line.get_ydata() > 0).any() for line in axes.lines):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(LogFormatter())
    if started:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    rows = [{"run": name, **row} for name, metrics in started.items() for row in metrics.to_dict("records")]
    numbers = pd.DataFrame(rows, columns=["run", "step", *_CURVE_TITLES])
    return numbers.assign(accuracy=100 * numbers["accuracy"].astype(float))
