"""`sweep`: trains and scores every cell of a grid with several seeds."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal

import pandas as pd
from pydantic import ValidationError
from rich.console import Console

from dncm.core.errors import UserError, brief
from dncm.core.machine import Machine
from dncm.core.task import Task
from dncm.core.types import SettingValue
from dncm.datasets.files.table import DataSource, FilePath, read_table
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.job import Measure
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.results import Results
from dncm.experiments.sweeps.session import ExecutionOptions, open_session
from dncm.registry import find_task_or_machine
from dncm.runs.digest import compute_digest
from dncm.runs.request import pop_reading_options


def sweep(
    tasks: str | Task | type[Machine] | Sequence[str | Task | type[Machine]],
    *,
    out: str | PathLike[str],
    seeds: int = 3,
    first_seed: int = 0,
    variants: str | Mapping[str, Mapping[str, SettingValue]] | None = None,
    data: DataSource | None = None,
    test: DataSource | None = None,
    test_outputs: FilePath | None = None,
    keep: bool = False,
    test_sizes: Sequence[int] = (),
    count: int = 100,
    soft: bool = False,
    criterion: Literal["exact", "paper"] = "exact",
    measure: Measure | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **options: SettingValue,
) -> pd.DataFrame:
    """Train and score every combination of the tasks, the variants and the options, with several seeds.

    The same call again runs only what is missing or failed, so it resumes a sweep or extends it.

    Args:
        tasks: One task or a list of them, each as for `train`.
        out: The sweep directory.
        seeds: The number of seeds for each combination.
        first_seed: The first of the consecutive seeds. Tune on other seeds than you report.
        variants: A dict from names to options of `train`, such as your own controller, or
            "path/to/file.py:name" of one. A variant's options override `options`.
        data: Examples to train on, as for `train`. Without a task, runs are scored on the part held out.
        test: Examples to score on instead of the held-out part. They are read with the options of `data`.
        test_outputs: Their outputs, if those are in a second file.
        keep: Keep each run's directory, for `load`. The column `folder` has its path relative to `out`.
        test_sizes: The sizes to score at. By default those of `evaluate`.
        count: The number of problems of each size.
        soft: Score the machines as trained, rather than rounded.
        criterion: When a run succeeds: "exact" on every problem, or by the "paper"'s test, as in `verdict`.
        measure: A function from a model to a dict of numbers, which become additional columns.
        workers: The number of local worker processes. By default one per core, or one for a GPU.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        progress: Show progress on standard error.
        options: `machine`, `method`, `hints` and any setting, as for `train`. A list is several values.
            With `data`, also the options of `Reading`.

    Returns:
        The table that `out` keeps as results.csv, with a row for each run and size. Its `attrs["errors"]`
        has the message of each run of this call that crashed.

    Examples:
        >>> table = dncm.sweep("ntm/copy", hints=["none", "read"], out="sweeps/copy")  # doctest: +SKIP
    """
    scoring = _create_scoring(
        sizes=test_sizes,
        count=count,
        soft=soft,
        criterion=criterion,
        measure=measure and compute_digest(measure),
    )
    subjects: Sequence[SettingValue] = tasks if isinstance(tasks, list | tuple) else [tasks]
    examples = test_examples = None
    if data is not None and subjects:
        reading = pop_reading_options(options, find_task_or_machine(subjects[0], None)[1], has_data=True)
        examples = read_table(data, **reading)
        if test is not None:
            reading["outputs"] = test_outputs
            test_examples = read_table(test, **reading, stored_layout=examples.layout)
    grid = Grid(subjects, options, variants, examples, test_examples)
    if (test is not None or test_outputs) and not grid.test:
        raise UserError(
            "--test scores runs on a file, and --test-outputs goes with it. Give --data and --test."
        )
    seed_range = make_seed_range(first_seed, seeds)
    execution = ExecutionOptions(workers, scheduler, progress, keep)
    all_results, requested_results = run_grids(
        [grid], SweepDirectory(out), seed_range, scoring, measure, execution
    )
    table = all_results.table
    table.attrs["errors"] = requested_results.errors
    return table


def _create_scoring(**fields: SettingValue) -> Scoring:
    try:
        scoring = Scoring(**fields)
    except ValidationError as error:
        details = error.errors()[0]
        raise UserError(
            f"The {details['loc'][0]} to test on cannot be {brief(details['input'])}. {details['msg']}."
        ) from None
    return scoring.model_copy(update={"sizes": tuple(sorted(set(scoring.sizes)))})


def make_seed_range(first_seed: SettingValue, count: SettingValue) -> range:
    """Return `count` consecutive seeds from `first_seed`, or raise `UserError` if they are invalid."""
    are_integers = isinstance(first_seed, int) and isinstance(count, int)
    if not (are_integers and 0 <= first_seed < first_seed + count <= 2**32):
        raise UserError(
            f"Cannot take {brief(count)} seeds from first_seed={brief(first_seed)}. "
            "Give 1 or more seeds, all from 0 to 2**32 - 1."
        )
    return range(first_seed, first_seed + count)


def run_grids(
    grids: Sequence[Grid],
    directory: SweepDirectory,
    seeds: range,
    scoring: Scoring,
    measure: Measure | None,
    execution: ExecutionOptions,
) -> tuple[Results, Results]:
    """Train the runs of `grids` that `directory` lacks.

    Returns:
        All results in `directory`, and those of `grids` and `seeds`.
    """
    planned, notes = plan_cells(grids, len(seeds), scoring, directory)
    with open_session(directory, planned, scoring, measure, execution) as session:
        for note in notes:
            Console(stderr=True, markup=False, highlight=False, soft_wrap=True).print(note)
        requested_results = session.run_cells(planned, seeds)
    return Results(session.results.values()), Results(requested_results)
