"""The declaration of one figure, and the helpers that the papers' figures share."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dncm.experiments.reports import charts
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.job import Measure
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results

type Comparison = Iterable[
    tuple[str, ...]
]  # rows of: quantity, published value, measured value, extra columns
type Plotter = Callable[[Results, Figure], pd.DataFrame]  # returns the plotted numbers


@dataclass(frozen=True)
class Experiment:
    """One figure of a paper.

    Attributes:
        grids: The cells of its sweep.
        compare: Returns the published and the measured values, as rows of text.
        draw: Draws the results.
        seeds: The default number of seeds.
        inches: The figure's width and height.
        extra_columns: The names of any columns of `compare` after the first three.
        note: How the settings differ from the paper's.
        published_finding: The paper's result as text, where it gives a curve and no numbers.
    """

    title: str
    grids: Sequence[Grid]
    scoring: Scoring
    compare: Callable[[Results], Comparison]
    draw: Plotter
    seeds: int = 5
    measure: Measure | None = None
    inches: tuple[float, float] = (8, 4)
    extra_columns: tuple[str, ...] = ()
    note: str = ""
    published_finding: str = ""

    def draw_figure(self, results: Results, figure: Figure) -> pd.DataFrame:
        """Draw `results` below any `published_finding`, and return the plotted numbers."""
        if self.published_finding:
            title = textwrap.fill(self.published_finding, int(13.5 * self.inches[0]))
            figure.suptitle(title, size=9, style="italic")
        return self.draw(results, figure)


def format_rate(cell: pd.Series) -> str:
    """Format the success rate of a row of `Results.cells`, as in "50% (1/2)"."""
    return f"{cell['rate']:.0%} ({cell['successes']}/{cell['runs']})"


def format_accuracy(scores: pd.DataFrame, **values: object) -> str:
    """Format the mean accuracy of the `scores` that have these `values` in the columns of those names."""
    for name, value in values.items():
        scores = scores[scores[name] == value]
    return f"{scores['accuracy'].mean():.0%}"


class PublishedValue(NamedTuple):
    """An accuracy that the paper gives in its text: at one `size` or, if that is None, over all sizes."""

    name: str
    percent: float
    size: int | None = None


def make_size_plotter(title: str, max_training_size: int, published: PublishedValue | None = None) -> Plotter:
    """Return a function that draws accuracy by size, and marks any `published` value."""

    def draw_accuracy(results: Results, figure: Figure) -> pd.DataFrame:
        measured = draw_size_curves(axes := figure.subplots(), results.scores, title, max_training_size)
        if not published:
            return measured
        name = f"the paper: {published.name}"
        if published.size is None:
            axes.axhline(published.percent, color="#e69f00", linewidth=3, zorder=1, label=f" {name}")
        else:
            axes.plot(published.size, published.percent, "*", mec="k", mfc="#e69f00", ms=13, label=f" {name}")
        charts.add_legend(axes)
        rows = [
            *measured.to_dict("records"),
            {"variant": name, "size": published.size, "mean": published.percent},
        ]
        return pd.DataFrame(rows).astype({"size": "Int64", "seeds": "Int64"})

    return draw_accuracy


def draw_size_curves(axes: Axes, scores: pd.DataFrame, title: str, max_training_size: int) -> pd.DataFrame:
    """Draw accuracy by size for each variant, and shade the training sizes."""
    axes.axvspan(scores["size"].min(), max_training_size, color="#eee", label=" sizes in training")
    axes.set_title(title)
    return charts.draw_curves(axes, scores, by="variant")


def add_bar_legend(figure: Figure) -> None:
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
