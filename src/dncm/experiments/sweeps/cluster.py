"""Runs jobs on Dask, either on local worker processes or on an external scheduler."""

import logging
import os
import pickle
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from itertools import chain
from typing import NamedTuple

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, wait
from distributed.comm import CommClosedError

from dncm.core.errors import UserError
from dncm.experiments.sweeps import worker
from dncm.experiments.sweeps.job import Job
from dncm.experiments.sweeps.records import Result

MAX_WORKER_COUNT = 256
_CONNECT_TIMEOUT_SECONDS = 5
_MAX_CRASHES_PER_JOB = 4  # as in Dask
_MAX_CRASHES_PER_WORKER = 6  # between two results


class _Submission(NamedTuple):
    job: Job
    worker_address: str


class Cluster:
    """Runs jobs through a Dask client.

    Args:
        client: The connection to the scheduler.
        restart_workers: Replaces each local worker that has died, and returns their number.
    """

    def __init__(self, client: Client, restart_workers: Callable[[], int]) -> None:
        self._client = client
        self._restart_workers = restart_workers
        self._crash_count = 0

    def has_accelerators(self, on_wait: Callable[[], None], deadline: float) -> bool:
        """Return whether all workers have a GPU. Until one has joined, call `on_wait` every second."""
        while time.monotonic() < deadline:
            with _convert_import_errors(), suppress(CommClosedError):  # the queried worker has died
                if answers := self._client.run(worker.has_accelerator):
                    return all(answers.values())
            on_wait()
            self._replace_dead_workers(job_count=0)
            with suppress(TimeoutError):
                self._client.wait_for_workers(1, timeout=1)
        return False

    def run_jobs(
        self, blocks: Iterable[Iterable[Job]], deadline: float, on_wait: Callable[[], None]
    ) -> Iterator[Result]:
        """Run the jobs until `deadline` on the monotonic clock, and yield their results as they finish.

        A worker stays on one of the `blocks`, whose jobs share their data. If no block is unassigned, it
        joins the longest. `on_wait` is called every second while there is no worker.
        """
        unassigned = deque(map(deque, blocks))
        assigned: dict[str, deque[Job]] = {}  # by worker address
        pending: dict[Future, _Submission] = {}
        crash_counts = Counter[tuple[str, tuple[int, ...]]]()
        while (pending or unassigned or any(assigned.values())) and time.monotonic() < deadline:
            if not (thread_counts := self._client.nthreads()):
                on_wait()
            orphans = deque(
                pending.pop(future).job for future in self._cancel_orphans(pending, thread_counts)
            )
            if orphans:
                job_key = orphans[0].cell.key, orphans[0].seeds  # the first one was running
                crash_counts[job_key] += 1
                if crash_counts[job_key] == _MAX_CRASHES_PER_JOB:
                    yield from _make_crash_results(orphans.popleft())
                    self._crash_count = 0
                if orphans:
                    unassigned.appendleft(orphans)
            for address, thread_count in thread_counts.items():
                queued_count = sum(submission.worker_address == address for submission in pending.values())
                for _ in range(2 * thread_count - queued_count):
                    if not assigned.get(address):
                        assigned[address] = (
                            unassigned.popleft() if unassigned else max(assigned.values(), key=len)
                        )
                    if assigned[address]:
                        job = assigned[address].popleft()
                        pending[self._submit_job(job, address)] = _Submission(job, address)
            if pending:
                with suppress(TimeoutError):
                    wait(list(pending), timeout=1, return_when="FIRST_COMPLETED")
            else:
                time.sleep(1)
            for future in [future for future in pending if future.done()]:
                with suppress(TimeoutError):  # its worker may have died with the result
                    results = _fetch_results(future, pending[future].job)
                    del pending[future]
                    self._crash_count = 0
                    yield from results
            self._replace_dead_workers(len(pending))

    def _submit_job(self, job: Job, address: str) -> Future:
        options = {"workers": [address], "allow_other_workers": True, "pure": False}
        return self._client.submit(worker.run_job, pickle.dumps(job), version("dncm"), **options)

    def _cancel_orphans(
        self, pending: Mapping[Future, _Submission], addresses: Container[str]
    ) -> list[Future]:
        """Cancel and return the futures whose worker has died, unless Dask has moved them to another.

        If no other worker is connected at that time, Dask would hold them indefinitely.
        """
        futures = [future for future in pending if pending[future].worker_address not in addresses]
        moved_keys = set(chain.from_iterable(self._client.processing().values())) if futures else set()
        orphans = [future for future in futures if future.key not in moved_keys and not future.done()]
        if orphans:
            self._client.cancel(orphans)
        return orphans

    def _replace_dead_workers(self, job_count: int) -> None:
        self._crash_count += self._restart_workers()
        if self._crash_count > _MAX_CRASHES_PER_WORKER * max(job_count, CPU_COUNT):
            raise UserError(
                f"The workers died {self._crash_count} times without a result. "
                "If memory is insufficient, give fewer --workers."
            )


def _make_crash_results(job: Job) -> list[Result]:
    return [job.make_failed_result(seed, "Every worker that took this run died.") for seed in job.seeds]


def _fetch_results(future: Future, job: Job) -> list[Result]:
    with _convert_import_errors():
        try:
            return [
                Result.model_validate_json(text).model_copy(update={"files": files})
                for text, files in future.result(_CONNECT_TIMEOUT_SECONDS)
            ]
        except KilledWorker:
            return _make_crash_results(job)


@contextmanager
def _convert_import_errors() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(f"A worker cannot take the runs: {error}. Install the same packages there.") from None


@contextmanager
def connect_cluster(scheduler: str | None, worker_count: int) -> Iterator[Cluster]:
    """Connect to the address `scheduler` or, if that is None, start `worker_count` local workers."""
    with ExitStack() as stack:
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        dask_options = {
            "distributed.comm.timeouts.connect": f"{_CONNECT_TIMEOUT_SECONDS}s",
            "distributed.admin.large-graph-warning-threshold": "1 TB",  # a job contains its examples
        }
        stack.enter_context(dask.config.set(dask_options))
        address, restart_workers = (scheduler, lambda: 0) if scheduler else _start_local(stack, worker_count)
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            stack.enter_context(client)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot reach a scheduler at {scheduler}: {str(error).rstrip('.')}. Give the address that "
                "`dask scheduler` prints, or drop --scheduler to work on this machine."
            ) from None
        try:
            with client.as_current():
                yield Cluster(client, restart_workers)
        except (OSError, CancelledError) as error:
            if not scheduler:
                raise
            raise UserError(
                f"Lost the scheduler at {scheduler}. The finished runs are kept: run the command again."
            ) from error


def _start_local(stack: ExitStack, worker_count: int) -> tuple[LocalCluster, Callable[[], int]]:
    """Start a scheduler and workers that `stack` stops, and return it and a function that restarts workers.

    A scheduler runs any code that it receives, so this one listens on loopback and has temporary TLS keys.
    The workers are plain subprocesses, because those that Dask starts would import the user's script again.
    """
    stack.enter_context(dask.config.set({"distributed.scheduler.http.routes": []}))
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(
        n_workers=0, host="127.0.0.1", security=True, silence_logs=logging.CRITICAL, **options
    )
    stack.enter_context(cluster)
    thread_limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

    def start_worker() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", worker.__name__]
        environment = thread_limits | dict(os.environ)
        process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, env=environment)
        pickle.dump((cluster.scheduler_address, cluster.security, sys.path), process.stdin)  # type: ignore[arg-type]
        return process

    def stop_worker(process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.communicate()

    def restart_workers() -> int:
        dead_indices = [index for index, process in enumerate(processes) if process.poll() is not None]
        for index in dead_indices:
            stop_worker(processes[index])
            processes[index] = start_worker()
        return len(dead_indices)

    processes = [start_worker() for _ in range(worker_count)]
    stack.callback(lambda: list(map(stop_worker, processes)))
    return cluster, restart_workers
