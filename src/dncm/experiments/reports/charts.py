"""The kinds of chart in reports and in the papers' figures.

Each `draw_` function returns the plotted numbers, in percent. Series differ in marker, hatching and
lightness, so that they can be printed in greyscale.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from dncm.core.hints import NO_HINTS
from dncm.experiments.sweeps.formatting import format_label
from dncm.experiments.sweeps.seed_statistics import compute_means

_PERCENT_COLUMNS = ["mean", "low", "high"]
_PAPER_COLUMN = "paper"  # optional: the published value
_HINT_AMOUNT_AXES = ("density", "traces", "hint_weight", "hint_noise")
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "osv^D<>pPX"
_LINE_STYLES = ("-", "--", ":", "-.")
_MAX_TICK_COUNT = 10
_MAX_MARKER_COUNT = 30


def get_line_style(index: int) -> dict[str, Any]:
    """Return the `plot` arguments of series `index`. Marker sizes differ, so that equal lines are visible."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 9 - 0.8 * (index % 7),
        "fillstyle": "none",
    }


def add_legend(axes: Axes) -> None:
    """Put the legend to the right of `axes`, where it covers no line."""
    axes.legend(fontsize=9, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=3)


def to_percent(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the columns `mean`, `low` and `high` from fractions to percentages."""
    return table.assign(**{name: 100 * table[name].astype(float) for name in _PERCENT_COLUMNS})


def _add_rate_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Return `cells` with their success rates as `mean`, and their Wilson intervals, in percent."""
    return to_percent(cells.assign(mean=cells["rate"], seeds=cells["runs"]))


def build_rate_grid(cells: pd.DataFrame, row_axes: Sequence[str], column_axes: Sequence[str]) -> pd.DataFrame:
    """Return the success rates of `cells` by `row` and `column` label, for `draw_heat_map`.

    A baseline fills all columns that differ only in their amount of hints.
    """
    grid: dict[tuple[str, str], dict[Hashable, object]] = {}
    records = _add_rate_columns(cells).to_dict("records")
    hinted = [cell for cell in records if cell["hints"] != NO_HINTS]
    for cell in sorted(records, key=lambda cell: cell["hints"] != NO_HINTS):
        row = format_label({name: cell[name] for name in row_axes})
        positions = [
            cell | {name: other[name] for name in _HINT_AMOUNT_AXES if name in other} for other in hinted
        ]
        for position in positions if cell["hints"] == NO_HINTS and positions else [cell]:
            grid[row, format_label({name: position[name] for name in column_axes})] = cell
    names = ["seeds", *_PERCENT_COLUMNS]
    numbers = [(*labels, *(cell[name] for name in names)) for labels, cell in grid.items()]
    return pd.DataFrame(numbers, columns=["row", "column", *names])


def draw_heat_map(axes: Axes, grid: pd.DataFrame) -> pd.DataFrame:
    """Draw the `mean` and any interval at each `row` and `column` of `grid`, on a scale from 0 to 100."""
    row_indices, rows = pd.factorize(grid["row"])
    column_indices, columns = pd.factorize(grid["column"])
    values = np.full((len(rows), len(columns)), np.nan)
    values[row_indices, column_indices] = grid["mean"]
    axes.imshow(values, cmap=colormaps["Blues"].with_extremes(bad="#ddd"), vmin=0, vmax=100, aspect="auto")
    for y, x, entry in zip(
        row_indices.tolist(), column_indices.tolist(), grid.to_dict("records"), strict=True
    ):
        colour = "w" if entry["mean"] > 55 else "k"
        alignment = "baseline" if "low" in entry else "center"
        axes.text(x, y, f"{entry['mean']:.0f}", va=alignment, ha="center", color=colour)
        if "low" in entry:
            interval = f"{entry['low']:.0f}–{entry['high']:.0f}"
            axes.text(x, y + 0.1, interval, va="top", size=7, ha="center", color=colour)
    axes.set_yticks(range(len(rows)), list(rows))
    names = [name.replace("density ", "density\n").replace(", ", "\n") for name in columns]
    axes.set_xticks(range(len(names)), names, size=8)
    axes.tick_params(length=0)
    return grid


def draw_bars(
    axes: Axes, table: pd.DataFrame, x_label: str, *, are_baselines: ArrayLike = False
) -> pd.DataFrame:
    """Draw a bar for each `label` of `table`, with its interval and any published value.

    The bars for which `are_baselines` is true are hatched.
    """
    positions = np.arange(len(table))
    bars = axes.barh(positions, table["mean"], 0.7, color="#9ecae1")
    for bar, is_baseline in zip(bars, np.broadcast_to(are_baselines, len(table)), strict=True):
        if is_baseline:
            bar.set(facecolor="#eee", edgecolor="#aaa", hatch="///", linewidth=0.5)
    label = "ours, with its 95% interval"
    errors = _compute_error_bars(table)
    axes.errorbar(table["mean"], positions, xerr=errors, fmt="k.", capsize=2, lw=1, zorder=4, label=label)
    if _PAPER_COLUMN in table:
        published = table[_PAPER_COLUMN].astype(float)
        axes.plot(published, positions, "D", mec="k", mfc="#e69f00", ms=8, zorder=3, label="the paper")
    axes.set_yticks(positions, table["label"])
    axes.set(xlim=(-3, 103), ylim=(len(table) - 0.4, -0.6), xlabel=x_label)
    return table[[name for name in ("label", "seeds", *_PERCENT_COLUMNS, _PAPER_COLUMN) if name in table]]


def draw_rate_bars(axes: Axes, cells: pd.DataFrame) -> pd.DataFrame:
    """Draw the success rates of `cells` with their Wilson intervals, the baselines first."""
    cells = _add_rate_columns(cells.sort_values("hints", key=lambda hints: hints != NO_HINTS, kind="stable"))
    numbers = draw_bars(axes, cells, "successful seeds, %", are_baselines=cells["hints"] == NO_HINTS)
    names = [f"{cell.label}  {cell.successes}/{cell.runs}" for cell in cells.itertuples()]
    axes.set_yticks(range(len(cells)), names)
    return numbers


def draw_curves(axes: Axes, scores: pd.DataFrame, x: str = "size", by: str = "label") -> pd.DataFrame:
    """Draw the mean accuracy against the column `x` for each value of `by`, with 95% intervals over seeds."""
    numbers = to_percent(compute_means(scores, [by, x], "accuracy"))
    for index, (name, series) in enumerate(numbers.groupby(by, sort=False)):
        series = series.sort_values(x)
        style = get_line_style(index)
        positions = series[x].to_numpy(float)
        stride = 1 + len(series) // _MAX_MARKER_COUNT
        has_marker = np.arange(len(series))[::-1] % stride == 0  # the last point always has one
        # The space is needed because Matplotlib omits a label that starts with an underscore.
        axes.plot(positions, series["mean"], label=f" {name}", markevery=has_marker, **style)
        axes.errorbar(
            positions,
            series["mean"],
            _compute_error_bars(series),
            errorevery=has_marker,
            capthick=0.6,
            fmt="none",
            ecolor=style["color"],
            elinewidth=0.6,
            capsize=2 + index % 3,
        )
    ticks = sorted(set(scores[x]))
    scale = "log" if ticks[-1] > 40 * ticks[0] else "linear"
    axes.set(xlabel=x, ylabel="exact answers, %", ylim=(-4, 104), xscale=scale)
    if len(ticks) <= _MAX_TICK_COUNT and _are_separated(np.log(ticks) if scale == "log" else np.array(ticks)):
        axes.set_xticks(ticks, map(str, ticks), size=8)
        axes.minorticks_off()
    elif scale == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:  # the default labels are TeX, which is disabled because names may contain dollar signs
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    add_legend(axes)
    return numbers


def draw_rates_by_traces(axes: Axes, cells: pd.DataFrame) -> pd.DataFrame:
    """Draw for each task the success rate against the number of traces, which is 0 for the baseline."""
    cells = cells.assign(traces=cells["traces"].where(cells["hints"] != NO_HINTS, 0)).dropna(subset="traces")
    cells = _add_rate_columns(cells.sort_values("traces"))
    counts = sorted(set(cells["traces"]))
    for index, (task, series) in enumerate(cells.groupby("task")):
        offset = 0.06 * (index - (cells["task"].nunique() - 1) / 2)
        positions = [counts.index(count) + offset for count in series["traces"]]
        errors = _compute_error_bars(series)
        axes.errorbar(
            positions, series["mean"], errors, elinewidth=0.5, label=f" {task}", **get_line_style(index)
        )
    axes.set_xticks(range(len(counts)), map(str, counts))
    axes.set(xlabel="traces", ylabel="successful seeds, % (95% interval)", ylim=(-4, 104))
    add_legend(axes)
    return cells[["task", "traces", "seeds", *_PERCENT_COLUMNS]]


def _compute_error_bars(table: pd.DataFrame) -> np.ndarray:
    """Return each interval's extent below and above its mean. A rounding error may make either negative."""
    return np.abs([table["mean"] - table["low"], table["high"] - table["mean"]])


def _are_separated(positions: np.ndarray) -> bool:
    """Return whether the sorted tick `positions` are far enough apart for each to have a label."""
    return bool(np.all(np.diff(positions) > 0.04 * np.ptp(positions)))
