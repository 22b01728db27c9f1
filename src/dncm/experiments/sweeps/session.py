"""A sweep directory that is open for writing: it runs the missing cells, and stores their results."""

import hashlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import batched, product
from typing import NamedTuple

from dask.system import CPU_COUNT
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from dncm.core.errors import UserError
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.table import Table
from dncm.experiments.sweeps.cluster import MAX_WORKER_COUNT, Cluster, connect_cluster
from dncm.experiments.sweeps.consistency import check_code, check_settings
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.formatting import format_csv
from dncm.experiments.sweeps.grid import PlannedCell
from dncm.experiments.sweeps.job import Job, Measure
from dncm.experiments.sweeps.pickling import pickle_by_value
from dncm.experiments.sweeps.records import HELD_OUT, Result, Scoring
from dncm.experiments.sweeps.results import Results, read_latest_results
from dncm.runs.directory import CHECKPOINT_FILENAME
from dncm.runtime.devices import has_gpu

_MAX_SEEDS_PER_BATCH = 128
_TABLE_INTERVAL_SECONDS = 30  # between rewrites of results.csv, plus an amount that grows with its size
_LOG_INTERVAL_SECONDS = 10  # between lines of progress, if there is no terminal


class ExecutionOptions(NamedTuple):
    """The arguments of `sweep` that change no result."""

    workers: int | None = None
    scheduler: str | None = None
    progress: bool = True
    keep: bool = False


@contextmanager
def open_session(
    directory: SweepDirectory,
    planned: Sequence[PlannedCell],
    scoring: Scoring,
    measure: Measure | None,
    execution: ExecutionOptions,
) -> Iterator[SweepSession]:
    """Lock `directory`, and yield a session that can run the `planned` cells.

    Raises:
        UserError: An argument is invalid, or contradicts the stored sweep. No file has changed then.
    """
    workers, scheduler, *_ = execution
    if workers is not None and (scheduler or not 1 <= workers <= MAX_WORKER_COUNT):
        raise UserError(
            f"Give --workers from 1 to {MAX_WORKER_COUNT}, or else a --scheduler, which has its own workers."
        )
    payloads = {}  # each group's code is pickled once
    pickled_datasets: dict[int, bytes] = {}
    for group, entry in {entry.group: entry for entry in planned}.items():
        if (dataset := entry.request.dataset) and id(dataset) not in pickled_datasets:
            pickled_datasets[id(dataset)] = pickle_by_value((replace(dataset, task=None), entry.test))  # type: ignore[arg-type]
            scoring = _add_file_digests(scoring, dataset, entry.test, directory)
            if not dataset.origin.is_public:
                directory.restrict_to_owner()
        code = pickle_by_value((replace(entry.request, dataset=None), measure))
        payloads[group] = code, pickled_datasets.get(id(dataset), b"")
    directory.check_compatible(scoring)
    with directory.lock_for_writing(), ExitStack() as stack:
        directory.check_compatible(scoring)  # another process may have written before the lock was acquired

        @cache
        def get_cluster() -> Cluster:
            uses_one_gpu = not workers and all(entry.prefers_gpu for entry in planned) and has_gpu()
            return stack.enter_context(
                connect_cluster(scheduler, workers or (1 if uses_one_gpu else CPU_COUNT))
            )

        cells = [entry.cell for entry in planned]
        # Without `cells`, a machine setting that no result records is absent, so it may take a new value.
        check_settings(directory, read_latest_results(directory), cells)
        results = read_latest_results(directory, cells)
        check_code(directory, planned, scoring, measure)
        session = SweepSession(directory, results, scoring, payloads, get_cluster, execution)
        stack.callback(session.write_table)
        yield session


def _add_file_digests(
    scoring: Scoring, dataset: Dataset, test: Table | None, directory: SweepDirectory
) -> Scoring:
    """Return `scoring` with the digests of the examples to train on and to score on."""
    test_digest = None if dataset.task.generates else HELD_OUT
    if test:
        test_digest = hashlib.sha256(json.dumps(test.cells).encode()).hexdigest()
    if scoring.data and scoring.test != test_digest:
        raise UserError(
            "A task is scored by size, and a machine on what is held out. Sweep them apart, or give --test."
        )
    # All runs of a sweep are scored alike, so the stored sweep decides whether duplicates count.
    stored = directory.read_scoring() if directory.is_sweep() else scoring
    if stored.deduplicate and dataset.origin.layout.labels and stored.data != dataset.record.sha256:
        raise directory.make_conflict_error("other examples, or with their outputs split as by --labels no")
    data_digest = scoring.data or dataset.record.sha256
    return scoring.model_copy(
        update={"data": data_digest, "test": test_digest, "deduplicate": stored.deduplicate}
    )


class SweepSession:
    """Runs cells and stores their results. The cluster starts when a run first needs it.

    Args:
        directory: The sweep directory, which the caller has locked.
        results: The results that it holds.
        scoring: How to score new runs.
        payloads: By group of cells, the pickled code and data of its jobs.
        get_cluster: Returns the cluster, and starts it on the first call.
        execution: The options for progress and for keeping models.

    Attributes:
        console: Prints progress, if that is enabled.
        results: Every stored result, by its cell's key and its seed.
    """

    def __init__(
        self,
        directory: SweepDirectory,
        results: Sequence[Result],
        scoring: Scoring,
        payloads: Mapping[int, tuple[bytes, bytes]],
        get_cluster: Callable[[], Cluster],
        execution: ExecutionOptions,
    ) -> None:
        self.console = Console(
            stderr=True, markup=False, highlight=False, quiet=not execution.progress, soft_wrap=True
        )
        self.results = {(result.cell.key, result.seed): result for result in results}
        self._directory = directory
        self._scoring = scoring
        self._payloads = payloads
        self._get_cluster = get_cluster
        self._keeps_models = execution.keep
        self._finished_runs = {key for key, result in self.results.items() if self._is_complete(result)}
        self._table_time = time.monotonic()

    def run_cells(
        self, planned: Sequence[PlannedCell], seeds: range, deadline: float = math.inf
    ) -> list[Result]:
        """Train the missing runs until `deadline` on the monotonic clock, and return the results so far."""
        keys = [entry.cell.key for entry in planned]
        missing_seeds = [[seed for seed in seeds if (key, seed) not in self._finished_runs] for key in keys]
        total_count = len(planned) * len(seeds)
        if missing_count := sum(map(len, missing_seeds)):
            cluster = self._get_cluster()
            with _display_progress(self.console, total_count - missing_count, total_count) as show_result:
                on_wait = partial(show_result, None)
                prefers_gpu = any(entry.prefers_gpu for entry in planned)
                should_batch = prefers_gpu and cluster.has_accelerators(on_wait, deadline)
                self._directory.write_scoring(self._scoring)
                blocks = self._create_jobs(planned, missing_seeds, should_batch)
                for result in cluster.run_jobs(blocks, deadline, on_wait):
                    self._add_result(result)
                    show_result(result)
        return [self.results[key] for key in product(keys, seeds) if key in self.results]

    def write_table(self) -> None:
        if self.results:
            self._directory.write_table(format_csv(Results(self.results.values()).table))
        self._table_time = time.monotonic()

    def _is_complete(self, result: Result) -> bool:
        has_model = bool(result.folder) and self._directory.has_file(f"{result.folder}/{CHECKPOINT_FILENAME}")
        return not result.error and (has_model or not self._keeps_models)

    def _create_jobs(
        self, planned: Sequence[PlannedCell], missing_seeds: list[list[int]], should_batch: bool
    ) -> list[list[Job]]:
        """Return the jobs in blocks by compilation and by seed, since the runs of a seed share problems."""
        blocks = defaultdict(list)
        for entry, seeds in zip(planned, missing_seeds, strict=True):
            batch_size = _MAX_SEEDS_PER_BATCH if should_batch and entry.prefers_gpu else 1
            code, data = self._payloads[entry.group]
            for batch in batched(seeds, batch_size, strict=False):
                job = Job(entry.cell, batch, entry.sizes, self._scoring, code, data, self._keeps_models)
                blocks[entry.group, batch].append(job)
        return [blocks[key] for key in sorted(blocks)]

    def _add_result(self, result: Result) -> None:
        key = result.cell.key, result.seed
        self.results[key] = self._directory.add_result(result, previous=self.results.get(key))
        self._finished_runs.add(key)
        if time.monotonic() > self._table_time + _TABLE_INTERVAL_SECONDS + len(self.results) / 20:
            self.write_table()


@contextmanager
def _display_progress(
    console: Console, initial_count: int, total_count: int
) -> Iterator[Callable[[Result | None], None]]:
    """Yield a function to call with each result, or with None while there is no worker."""
    is_animated = not console.quiet and (console.is_terminal or console.is_jupyter)
    columns = "runs", BarColumn(bar_width=24), MofNCompleteColumn(), "{task.description}"
    progress = Progress(*columns, console=console, disable=not is_animated, redirect_stdout=False)
    task_id = progress.add_task("starting", total=total_count, completed=initial_count)
    start_time = log_time = time.monotonic()
    finished_count = initial_count
    failed_count = 0

    def show_result(result: Result | None) -> None:
        nonlocal finished_count, failed_count, log_time
        now = time.monotonic()
        status = "waiting for a worker"
        if result:
            finished_count += 1
            failed_count += bool(result.error)
            seconds_per_run = (now - start_time) / (finished_count - initial_count)
            minutes, seconds = divmod(round(seconds_per_run * (total_count - finished_count)), 60)
            failures = f"{failed_count} failed, " if failed_count else ""
            status = f"{failures}{minutes}:{seconds:02} left"
        progress.update(task_id, completed=finished_count, description=status)
        is_first_or_last = result and finished_count in (initial_count + 1, total_count)
        if not is_animated and (now > log_time + _LOG_INTERVAL_SECONDS or is_first_or_last):
            console.print(f"runs {finished_count}/{total_count}  {status}")
            log_time = now

    with progress:
        yield show_result
