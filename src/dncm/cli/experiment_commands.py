"""The commands that train many runs or report on them."""

import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional

import dncm
from dncm.cli.options import Assignments, ReadingOptions, omit_none, parse_assignments
from dncm.cli.printing import print_note, print_table
from dncm.core.errors import UserError
from dncm.core.types import SettingValue
lazy from dncm.experiments.reports.report import build_summary_table
lazy from dncm.experiments.sweeps.directory import MODELS_DIRECTORY, TABLE_FILENAME, SweepDirectory
lazy from dncm.experiments.sweeps.grid import find_list_settings
lazy from dncm.experiments.sweeps.results import Results, read_latest_results
lazy from dncm.registry import find_task


@dataclass(frozen=True, kw_only=True)
class _ClusterOptions:
    out: Path
    """The sweep's directory. Repeating the command resumes or extends the sweep."""
    first_seed: int = 0
    """The first of the consecutive seeds."""
    workers: int | None = None
    """The number of local worker processes. By default one per core."""
    scheduler: str | None = None
    """The address of a Dask scheduler to use instead of local workers."""


@dataclass(frozen=True, kw_only=True)
class Sweep(ReadingOptions, _ClusterOptions):
    """Train and score every combination of the options, with several seeds."""

    tasks: Positional[Annotated[tuple[str, ...], tyro.conf.arg(metavar="TASK [TASK ...]")]]
    """Names from `dncm tasks`, or path/to/file.py:name. With --data, machines such as ntm or lstm."""
    data: Path | None = None
    """A file of examples to train on. Without a task, runs are scored on the held-out split."""
    tokens: Literal["words", "chars"] | None = None
    """How to split the file's text into symbols."""
    test: Path | None = None
    """A file of examples to score on instead, which is read with the same options as --data."""
    test_outputs: Path | None = None
    """The outputs of --test, if they are in a second file."""
    keep: bool = False
    """Keep each run's directory, for eval, run, show and verify."""
    seeds: int = 3
    """The number of seeds for each combination."""
    machine: tuple[str, ...] = ()
    """Machines, as for train."""
    variants: str | None = None
    """path/to/file.py:name of a dict from names to options of dncm.train."""
    hints: tuple[str, ...] = ()
    """Hint kinds; none is the baseline."""
    teacher: tuple[str, ...] = ()
    """The teachers that provide the hints."""
    density: tuple[float, ...] = ()
    """Fractions of the examples that get hints."""
    traces: tuple[int, ...] = ()
    """Numbers of examples that get hints, instead of --density."""
    hint_weight: tuple[float, ...] = ()
    """Weights of the hint loss (lambda)."""
    example_noise: tuple[float, ...] = ()
    """Fractions of the examples with one wrong symbol in the answer."""
    hint_noise: tuple[float, ...] = ()
    """Fractions of the hints that are wrong."""
    steps: tuple[int, ...] = ()
    """Numbers of updates."""
    batch_size: tuple[int, ...] = ()
    """Numbers of examples per update."""
    meshes: tuple[Path, ...] = ()
    """For cars: directories of meshes, which every worker must have."""
    set: Assignments = field(default_factory=list)
    """Any settings, as in: --set width=32,64 sizes=1-4 sizes=1-8."""
    sizes: tuple[int, ...] = ()
    """The sizes to test at. By default those of eval."""
    count: int = 100
    """The number of problems per size."""
    soft: bool = False
    """Test the continuous machines instead of the rounded ones."""
    criterion: Literal["exact", "paper"] = "exact"
    """A run succeeds if it is exact at every size, or by the paper's verdict as in eval."""

    def execute(self) -> int:
        if not self.tasks:
            raise UserError("There is no task to sweep. Pass one from `dncm tasks`.")
        options = {name: value for name, value in omit_none(**vars(self)).items() if value != ()}
        options |= self._get_reading_options()
        options["test_sizes"] = options.pop("sizes", ())
        settings = defaultdict[str, list[SettingValue]](list)
        list_valued_keys = {
            name for task in self.tasks if not self.data for name in find_list_settings(find_task(task))
        }
        for key, value in parse_assignments(options.pop("set"), options):
            values = [value] if key == "sizes" else value.split(",")  # one `sizes` value may have commas
            settings[key] += [values] if key in list_valued_keys else values
        options |= settings
        errors = dncm.sweep(**options).attrs["errors"]
        results = Results(read_latest_results(SweepDirectory(self.out)))
        texts = build_summary_table(results.cells).map(
            lambda text: text.replace("λ", "weight").replace("–", "-")
        )
        rows = zip(results.cells["task"], texts.to_numpy(), strict=True)
        print_table(["task", *texts.columns], ((task, *row) for task, row in rows))
        if self.keep:
            print(f"The models: {self.out / MODELS_DIRECTORY}, as the table's column `folder` says")
        print(f"Every run: {self.out / TABLE_FILENAME}\nFor pictures: dncm report {self.out}")
        return _report_errors(errors)


def _report_errors(errors: list[str]) -> int:
    """Print the first error of the runs that crashed, and return the exit code."""
    if errors:
        print_note(f"{len(errors):,} of the runs crashed. The first error: {errors[0]}")
    return int(bool(errors))


@dataclass(frozen=True)
class Report:
    """Write report.html, on a sweep or on the learning curves of runs, into the first directory."""

    directories: Positional[Annotated[tuple[Path, ...], tyro.conf.arg(metavar="DIR | RUN [RUN ...]")]]
    """A sweep's directory, or run directories."""

    def execute(self) -> int:
        print(dncm.report(*self.directories))
        return 0


@dataclass(frozen=True, kw_only=True)
class Reproduce(_ClusterOptions):
    """Run and draw one of the papers' figures, and print the published and the measured values."""

    name: Positional[Annotated[str, tyro.conf.arg(metavar="NAME")]]
    """fig1, fig4, fig5, fig6, fig7, fig8a, fig8b, fig8c, npi-table, npi-data-efficiency, npi-sorting,
    npi-addition or chomsky."""
    seeds: int | None = None
    """By default 10 for fig1 to fig7, fig8b and fig8c, and 5 for the rest."""
    steps: int | None = None
    """Override the number of updates of every run, for a quick preview."""
    meshes: Path | None = None
    """For npi-table: a directory of car meshes, instead of generated ones."""

    def execute(self) -> int:
        title, comparison, picture, page = dncm.reproduce(**omit_none(**vars(self)))
        print(f"{title}\n")
        print_table(list(comparison.columns), comparison.itertuples(index=False))
        if footnote := comparison.attrs["remark"]:
            print(f"\n{textwrap.fill(footnote, 100)}")
        print(f"\nThe figure: {picture}, and beside it as .pdf, .svg and .csv\nThe report: {page}")
        return _report_errors(comparison.attrs["errors"])


@dataclass(frozen=True, kw_only=True)
class Advise(_ClusterOptions):
    """Compare hint kinds and numbers of traces, and print the cheapest supervision that generalises."""

    task: Positional[Annotated[str, tyro.conf.arg(metavar="TASK")]]
    """A name from `dncm tasks`, or path/to/file.py:name."""
    minutes: float = 9
    """The time limit for the comparison."""
    first_seed: int = 1000
    """The first of the consecutive seeds. The default leaves the seeds from 0 for an independent test."""
    machine: str | None = None
    """The machine, as for train."""
    data: Path | None = None
    """A file whose hinted rows are checked for untaken branches. By default, the advised traces are."""
    set: Assignments = field(default_factory=list)
    """Any setting, as for train."""

    def execute(self) -> int:
        options = omit_none(**vars(self))
        options |= dict(parse_assignments(options.pop("set"), options))
        advice = dncm.advise(**options)
        print_table(list(advice.race.columns), advice.race.itertuples(index=False))
        print(f"\n{advice}")
        return 0 if advice.settings else 1
