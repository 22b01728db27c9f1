"""`advise`: finds the cheapest supervision that generalises, by successive halving."""

import math
import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

import equinox as eqx
import numpy as np
import pandas as pd

from dncm.core.errors import UserError, brief
from dncm.core.hints import NO_HINTS
from dncm.core.machine import Machine
from dncm.core.protocols import get_machine_method
from dncm.core.task import Case, Task
from dncm.core.types import Json, SettingValue
from dncm.datasets.batches.base import draw_trial_cases
from dncm.datasets.batches.few_traces import draw_traced_cases
from dncm.datasets.files.dataset import read_dataset
from dncm.datasets.files.hints import FileHints
from dncm.datasets.files.table import read_table
from dncm.experiments.sweeps.branches import Branch, find_untaken_branches
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import Grid, PlannedCell, plan_cells
from dncm.experiments.sweeps.records import Scoring
from dncm.experiments.sweeps.seed_statistics import compute_wilson_interval
from dncm.experiments.sweeps.session import ExecutionOptions, SweepSession, open_session
from dncm.experiments.sweeps.sweep import make_seed_range
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec
from dncm.training.selection import create_spec
from dncm.training.supervision import count_hints_per_trace, create_continuous_spec

# Numbers of traces, in tiers. A tier is tried only if the cheaper ones fail. None means every example.
_TRACE_COUNT_TIERS = ((1, 3, 10), (30, 100), (None,))
_SEED_COUNT = 16  # the winner runs on this many
_MIN_SUCCESS_RATE = 0.9
_MAX_SIZE_FACTOR = 30  # the largest test size, as a multiple of the largest training size


@dataclass
class Candidate:
    """One combination of a hint kind and a number of traces.

    Attributes:
        cost: The number of hints that it uses.
        outcomes: Whether each of its seeds so far has succeeded.
    """

    planned: PlannedCell
    cost: float
    outcomes: list[bool] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Json]:
        """Its `hints`, and its `traces` unless every example has one."""
        values = {name: self.planned.cell.settings[name] for name in ("hints", "traces")}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def is_reliable(self) -> bool:
        """Whether its success rate so far is high enough. It is true before any run."""
        return sum(self.outcomes) >= _MIN_SUCCESS_RATE * len(self.outcomes)

    def __str__(self) -> str:
        if not self.cost:
            return "no hints"
        traces = self.settings.get("traces", "all")
        return f"{self.settings['hints']} hints on {traces} {'trace' if traces == 1 else 'traces'}"


@dataclass(frozen=True)
class Advice:
    """The result of `advise`.

    Attributes:
        settings: The `hints` and `traces` to train with. Empty if no candidate was reliable.
        command: The same as a command line.
        finding: The evidence for the advice, as text.
        untaken: The teacher's branches that the traces never take.
        race: A row for each candidate that was run, cheapest first.
    """

    settings: dict[str, Json]
    command: str
    finding: str
    untaken: Sequence[Branch]
    race: pd.DataFrame

    def __str__(self) -> str:
        branches = [f"  {branch}" for branch in self.untaken]
        return "\n".join(filter(None, [self.finding, *branches, self.command]))


def advise(
    task: str | Task,
    *,
    out: str | PathLike[str],
    minutes: float = 9,
    data: str | PathLike[str] | None = None,
    first_seed: int = 1000,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **options: SettingValue,
) -> Advice:
    """Find the hint kind and number of traces with the fewest hints for which 90% of the seeds generalise.

    A run generalises if it is exact at 2 and 30 times its largest training size. The candidates are compared
    by successive halving.

    Args:
        task: A task with a teacher, as for `train`.
        out: The sweep directory for the runs. Calling again with the same arguments resumes the search.
        minutes: The time limit.
        data: An example file, whose hinted rows are the traces to look for untaken branches in. By default
            those are the traces that the advice would train on.
        first_seed: The first of the consecutive seeds. The default avoids those that `sweep` uses.
        workers: The number of local worker processes. By default one per core, or one for a GPU.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        progress: Show progress on standard error.
        options: `machine` and any setting, as for `train`.

    Returns:
        An object that prints as the advice. Its `settings` are the `hints` and `traces` to give to `train`,
        and are empty if nothing generalised, or if time ran out before a candidate had run on 16 seeds.
        `command` is the same as a command line, `finding` the evidence, `untaken` the teacher's branches
        that the traces miss, and `race` a table of the candidates that were run.
    """
    if not 0 < minutes < math.inf:
        raise UserError(f"minutes={brief(minutes)} is not a valid time limit. Give a finite number above 0.")
    deadline = time.monotonic() + 60 * minutes
    seeds = make_seed_range(first_seed, _SEED_COUNT)
    for name in options.keys() & {"hints", "traces", "density", "method"}:
        raise UserError(f"The setting {name} is what advise chooses. Drop it.")
    default_spec = create_spec(Request.from_options(task, options))
    hints_per_trace = count_hints_per_trace(default_spec)
    spec = create_continuous_spec(default_spec)
    machine = eqx.filter_eval_shape(spec.initialize_machine)
    file_cases = None if data is None else _read_hinted_cases(spec, machine, Path(data))

    max_size = spec.settings.sizes[-1]
    scoring = Scoring(sizes=(2 * max_size, _MAX_SIZE_FACTOR * max_size), count=25)
    trace_counts = [count for tier in _TRACE_COUNT_TIERS for count in tier]
    grid = Grid([task], {"hints": [NO_HINTS, *hints_per_trace], "traces": trace_counts}, {"default": options})
    directory = SweepDirectory(out)
    planned, _ = plan_cells([grid], 1, scoring, directory)
    example_count = (spec.settings.restart_after or spec.settings.steps) * spec.settings.batch_size
    candidates = []
    for entry in planned:
        trace_count = entry.cell.settings["traces"] or example_count
        candidates.append(
            Candidate(entry, hints_per_trace.get(entry.cell.settings["hints"], 0) * trace_count)
        )
    candidates.sort(key=lambda candidate: candidate.cost)
    winner = None
    active = [candidate for candidate in candidates if not candidate.cost]
    execution = ExecutionOptions(workers, scheduler, progress)
    with open_session(directory, planned, scoring, None, execution) as session:
        for tier in _TRACE_COUNT_TIERS:
            active += [
                candidate
                for candidate in candidates
                if candidate.cost and candidate.settings.get("traces") in tier
            ]
            winner = _run_successive_halving(session, active, seeds, deadline)
            if winner or time.monotonic() >= deadline:
                break
    table = _tabulate_candidates(candidate for candidate in candidates if candidate.outcomes)
    if winner is None:
        errors = [result.error for result in session.results.values() if result.error]
        return Advice({}, "", _describe_failure(candidates, errors), [], table)
    winner_spec = create_spec(Request.from_options(task, options | winner.settings))
    finding, branches = _describe_winner(winner, winner_spec, machine, file_cases, scoring.sizes[-1])
    return Advice(winner.settings, _format_command(task, options, winner.settings), finding, branches, table)


def _run_successive_halving(
    session: SweepSession, candidates: list[Candidate], seeds: range, deadline: float
) -> Candidate | None:
    """Return the cheapest candidate that is reliable on all `seeds`, or None if none is by `deadline`.

    Each round keeps the cheaper half of the reliable candidates, and doubles their seeds. If those fail, the
    candidates that were dropped only for their cost run again.
    """
    seed_count = 1
    max_leader_count = len(candidates)
    while True:
        reliable = [candidate for candidate in candidates if candidate.is_reliable]
        reliable.sort(key=lambda candidate: candidate.cost)
        if not reliable or len(reliable[0].outcomes) == len(seeds):
            return reliable[0] if reliable else None
        if time.monotonic() >= deadline:
            return None
        leaders = reliable[:max_leader_count]
        seed_count = min(seed_count, 2 * len(leaders[0].outcomes) or 1)
        noun = "seed" if seed_count == 1 else "seeds"
        session.console.print(f"{len(leaders)} in the race, with {seed_count} {noun} each")
        results = session.run_cells([leader.planned for leader in leaders], seeds[:seed_count], deadline)
        for leader in leaders:
            outcomes = [result.success for result in results if result.cell.key == leader.planned.cell.key]
            # An incomplete round is discarded: it has the fast successes and lacks the slow failures.
            if len(outcomes) == seed_count > len(leader.outcomes):
                leader.outcomes = outcomes
        seed_count = min(2 * seed_count, len(seeds))
        max_leader_count = max(len(leaders) // 2, 1)


def _describe_failure(candidates: Sequence[Candidate], errors: Sequence[str]) -> str:
    """Return why there is no winner: every candidate failed, or time ran out first."""
    remaining = [candidate for candidate in candidates if candidate.is_reliable]
    if not remaining:
        finding = "Nothing generalised reliably. Try a teacher with simpler moves."
    elif leader := next((candidate for candidate in remaining if candidate.outcomes), None):
        finding = (
            f"Inconclusive: time ran out. The cheapest candidate so far is {leader}, which has run on only "
            f"{len(leader.outcomes)} of {_SEED_COUNT} seeds. Run this again to continue."
        )
    else:
        finding = "Inconclusive: time ran out before any candidate generalised. Run this again to continue."
    return f"{finding} A run failed: {errors[0]}" if errors else finding


def _read_hinted_cases(spec: RunSpec, machine: Machine, path: Path) -> list[Case]:
    examples = read_dataset(read_table(path), type(machine), spec.task, None).examples
    FileHints(examples, spec.task, machine, ignore_hints=True)  # raises if the file has an error
    if not (rows := np.flatnonzero(np.diff(examples.hint_offsets)).tolist()):
        raise UserError(f"{path} has no hints. Drop --data.")
    return [examples.cases[row] for row in rows]


def _describe_winner(
    winner: Candidate, spec: RunSpec, machine: Machine, file_cases: list[Case] | None, test_size: int
) -> tuple[str, list[Branch]]:
    """Return the finding, and the teacher's branches that `file_cases`, or else the winner's traces, miss."""
    task = spec.task
    settings = spec.settings
    success_count = sum(winner.outcomes)
    run_count = len(winner.outcomes)
    low, high = compute_wilson_interval(success_count, run_count)
    summary = f"About {winner.cost:,.0f} hints do: {winner}" if winner.cost else "No hints are needed"
    finding = (
        f"{summary}. {success_count} of {run_count} seeds were exact at size {test_size:,} "
        f"(95% interval {low:.0%} to {high:.0%})."
    )
    cases = file_cases or (draw_traced_cases(task, settings) if settings.trace_choice == "random" else [])
    if not cases:
        return finding, []
    teacher = task.teachers_of(spec.machine)[str(settings.teacher)]
    demonstrate = partial(get_machine_method(machine, "demonstrate"), task, teacher)
    branches = find_untaken_branches(
        lambda case: demonstrate(case.problem), cases, draw_trial_cases(task, settings)
    )
    subject = "The file's traces" if file_cases else f"The traces of seed {settings.seed}"
    verdict = "never take these branches of the teacher:" if branches else "take every branch of the teacher."
    return f"{finding}\n{subject} {verdict}", branches


def _tabulate_candidates(candidates: Iterable[Candidate]) -> pd.DataFrame:
    rows = []
    for candidate in candidates:
        outcomes = candidate.outcomes
        traces = candidate.settings.get("traces", "all" if candidate.cost else 0)
        rows.append(
            (candidate.settings["hints"], traces, round(candidate.cost), sum(outcomes), len(outcomes))
        )
    return pd.DataFrame(rows, columns=["hints", "traces", "cost", "successes", "seeds"])


def _format_command(task: str | Task, options: dict[str, SettingValue], advised: dict[str, Json]) -> str:
    """Return the command that trains as `advised`, or a Python call if an argument is not plain text."""
    if not all(isinstance(value, str | int | float) for value in (task, *options.values())):
        arguments = [repr(task) if isinstance(task, str) else "task"]
        for name, value in (options | advised).items():
            arguments.append(f"{name}={getattr(value, '__name__', None) or repr(value)}")
        return f"dncm.train({', '.join(arguments)})"
    arguments = ["dncm", "train", str(task), "--out", "runs/advised"]
    for name, value in (advised | options).items():
        has_flag = name in ("hints", "traces", "machine")
        arguments += [f"--{name}", str(value)] if has_flag else ["--set", f"{name}={value}"]
    return shlex.join(arguments)
