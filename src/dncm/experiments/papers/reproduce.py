"""`reproduce`: runs and draws one of the papers' figures."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dncm.core.errors import UserError, unknown_name
from dncm.experiments.papers import deletang, mirman_nram, mirman_ntm, reed
from dncm.experiments.reports.page import FIGURES_DIRECTORY, Chart, Section, TextTable
from dncm.experiments.reports.report import write_sweep_report
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import Grid
from dncm.experiments.sweeps.session import ExecutionOptions
from dncm.experiments.sweeps.sweep import make_seed_range, run_grids
from dncm.runs.digest import compute_digest

EXPERIMENTS = mirman_ntm.EXPERIMENTS | mirman_nram.EXPERIMENTS | reed.EXPERIMENTS | deletang.EXPERIMENTS


class Reproduced(NamedTuple):
    """The result of `reproduce`.

    Attributes:
        title: What the figure shows.
        comparison: A table of text with the columns `what`, `paper` and `ours`, and `attrs` as from `sweep`.
            `attrs["remark"]` says how the settings differ, where they do.
        picture: The path of the figure as PNG. Beside it are a PDF, an SVG and its numbers as CSV.
        page: The path of the sweep's report.
    """

    title: str
    comparison: pd.DataFrame
    picture: Path
    page: Path


def reproduce(
    name: str,
    *,
    out: str | PathLike[str],
    seeds: int | None = None,
    first_seed: int = 0,
    steps: int | None = None,
    meshes: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Reproduced:
    """Run the sweep behind one of the papers' figures, draw it, and compare the numbers.

    Args:
        name: fig1, fig4, fig5, fig6, fig7, fig8a, fig8b, fig8c, npi-table, npi-data-efficiency,
            npi-sorting, npi-addition or chomsky.
        out: The sweep directory. Calling again with the same arguments resumes the sweep.
        seeds: The number of seeds. By default 10 for fig1 to fig7, fig8b and fig8c, and 5 for the rest.
        first_seed: The first of the consecutive seeds.
        steps: Overrides the number of updates of every run, for a quick preview.
        meshes: For npi-table, a directory of car meshes to use instead of the generated ones.
        workers: The number of local worker processes. By default one per core, or one for a GPU.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        progress: Show progress on standard error.

    Returns:
        A named tuple of the figure's `title`, a `comparison` table with the columns `what`, `paper` and
        `ours`, and the paths of the `picture` and of the report's `page`.
    """
    if name not in EXPERIMENTS:
        raise unknown_name("figure", name, EXPERIMENTS)
    experiment = EXPERIMENTS[name]
    directory = SweepDirectory(out)
    grids = experiment.grids
    if meshes is not None:
        if not any("meshes" in grid.options for grid in grids):
            raise UserError(f"There are no cars in {name}. Drop --meshes.")
        mesh_directory = str(Path(meshes).resolve())
        grids = [
            _override_options(grid, meshes=mesh_directory) if "meshes" in grid.options else grid
            for grid in grids
        ]
    if steps is not None:
        grids = [_override_options(grid, steps=steps) for grid in grids]
    measure = experiment.measure
    scoring = experiment.scoring.model_copy(update={"measure": measure and compute_digest(measure)})
    seed_range = make_seed_range(first_seed, experiment.seeds if seeds is None else seeds)
    execution = ExecutionOptions(workers, scheduler, progress)
    all_results, results = run_grids(grids, directory, seed_range, scoring, measure, execution)

    if len(results.errors) == len(results.results):
        raise UserError(f"Every run failed. The first error was: {results.errors[0]}")
    comparison = pd.DataFrame(
        experiment.compare(results), columns=["what", "paper", "ours", *experiment.extra_columns]
    )
    comparison.attrs.update(errors=results.errors, remark=experiment.note)
    chart = Chart(name, experiment.title + ".", experiment.inches, partial(experiment.draw_figure, results))
    caption = experiment.note or "The paper's figures, where its text gives them, and ours."
    section = Section(name, [chart, TextTable(f"{name} beside the paper", caption, comparison)])
    page = write_sweep_report(directory.path, scoring, all_results, [section])
    return Reproduced(experiment.title, comparison, directory.path / FIGURES_DIRECTORY / f"{name}.png", page)


def _override_options(grid: Grid, **options: object) -> Grid:
    return replace(grid, options={**grid.options, **options})
