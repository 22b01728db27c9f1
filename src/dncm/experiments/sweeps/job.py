"""Trains and scores the seeds of one cell, on a worker."""

import math
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dncm.core.errors import Diverged, UserError
from dncm.datasets.batches.generated import SharedCache
from dncm.datasets.files.table import Table
from dncm.experiments.sweeps.records import Cell, Result, Scoring, SizeScore
from dncm.experiments.sweeps.results import RESERVED_COLUMNS
from dncm.models.evaluation import evaluate
from dncm.models.model import Model, get_required_accuracies
from dncm.registry import find_task
from dncm.runs.directory import RunDirectory
from dncm.runs.request import Request
from dncm.runtime.user_code import call_user_code
from dncm.training.checkpoints import write_run
from dncm.training.driver import train_runs
from dncm.training.method import Trainer
from dncm.training.selection import create_spec

type Measure = Callable[[Model], Mapping[str, float]]

_thread_state = threading.local()  # a worker may run several jobs at once


class _Payload(NamedTuple):
    """The unpickled `code` and `data` of a job."""

    request: Request
    measure: Measure | None
    test: Table | None


class Job(NamedTuple):
    """One cell to train and score. It has several `seeds` only on a GPU, where they are batched.

    Attributes:
        sizes: The sizes to test at.
        code: Its `Request` and any `Measure`, pickled.
        data: Any `Dataset` to train on and any `Table` to test on, pickled.
        keep: Whether each result includes the files of its run directory.
    """

    cell: Cell
    seeds: tuple[int, ...]
    sizes: tuple[int, ...]
    scoring: Scoring
    code: bytes
    data: bytes = b""
    keep: bool = False

    def make_failed_result(self, seed: int, error: str) -> Result:
        """Return the result of a run that ended with the message `error`. It scores 0 at every size."""
        error = error.encode(errors="backslashreplace").decode()
        scores = [SizeScore(size=size) for size in self.sizes]
        return Result(cell=self.cell, seed=seed, scores=scores, error=error)

    def run_seeds(self) -> list[Result]:
        """Return a result for each seed. An exception in training or scoring becomes a result's `error`."""
        return self._run_batch(self.seeds, _unpickle_payload(self.code, self.data))

    def _run_batch(self, seeds: tuple[int, ...], payload: _Payload) -> list[Result]:
        """Train `seeds` as one batch. After an error that a single seed may avoid, run each separately."""
        try:
            return self._train_and_score(seeds, payload)
        except (UserError, Diverged) as error:
            message = str(error)
            should_split = True
        except (Exception, SystemExit) as error:  # noqa: BLE001, since it is stored as the run's error
            message = f"{type(error).__name__}: {error}"
            should_split = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in message
        if should_split and len(seeds) > 1:
            print(
                f"A batch of {len(seeds)} seeds failed, so each runs separately. {message}", file=sys.stderr
            )
            return [result for seed in seeds for result in self._run_batch((seed,), payload)]
        return [self.make_failed_result(seed, message) for seed in seeds]

    def _train_and_score(self, seeds: tuple[int, ...], payload: _Payload) -> list[Result]:
        start_time = time.perf_counter()
        specs = [
            create_spec(payload.request.with_settings(**self.cell.settings, seed=seed)) for seed in seeds
        ]
        caches = vars(_thread_state).setdefault("caches", SharedCache())
        cache_key = self.code, self.data, specs[0].shape, specs[0].task.own_settings
        cache = caches.get_or_compute(
            "latest", cache_key, lambda: SharedCache(caches_problems=len(seeds) == 1)
        )
        results = []
        for trainer in train_runs(specs, batched=True, progress=False, cache=cache):
            model = trainer.build_model()
            scores = self._score_model(model, payload.test)
            min_accuracies = dict.fromkeys(self.sizes, 1.0)
            if self.scoring.criterion == "paper":
                min_accuracies = get_required_accuracies(model.task, model.settings.sizes[-1])
            result = Result(
                cell=self.cell,
                seed=model.settings.seed,
                scores=scores,
                success=all(score.accuracy >= min_accuracies.get(score.size, 0) for score in scores),
                updates=trainer.find_convergence_step(),
                restarts=model.restarts,
                traces_used=model.traces,
                fell_back=model.settings.hints != specs[0].settings.hints,
                measures=_apply_measure(payload.measure, model) if payload.measure else {},
                seconds=round((time.perf_counter() - start_time) / len(seeds), 2),
                files=_serialize_run(trainer) if self.keep else {},
            )
            results.append(result)
        return results

    def _score_model(self, model: Model, test: Table | None) -> list[SizeScore]:
        scoring = self.scoring
        data = model.kept.held_out if model.kept and scoring.deduplicate else test
        sizes = None if scoring.test else self.sizes
        table = evaluate(model, sizes, count=scoring.count, soft=scoring.soft, data=data)
        if not scoring.test:
            table = table.drop(columns="problems")
        return list(map(SizeScore.model_validate, table.to_dict("records")))


@lru_cache(4)  # JAX reuses a compilation only for the identical classes and functions
def _unpickle_payload(code: bytes, data: bytes) -> _Payload:
    request, measure = pickle.loads(code)
    dataset, test = pickle.loads(data) if data else (None, None)
    dataset = dataset and replace(dataset, task=find_task(request.task))
    return _Payload(replace(request, dataset=dataset), measure, test)


def _serialize_run(trainer: Trainer) -> dict[str, bytes]:
    """Return the files of the run's directory by name, since a worker may share no disk with the client."""
    with tempfile.TemporaryDirectory() as directory:
        write_run(RunDirectory(directory), trainer)
        return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


def _apply_measure(measure: Measure, model: Model) -> dict[str, float | None]:
    """Return the values of the user's `measure`, with None for those that are not finite."""

    def compute_values() -> dict[str, float]:
        return {str(name): float(value) for name, value in measure(model).items()}

    values = call_user_code(compute_values, describe_call=lambda: "The measure")
    for name in values.keys() & {*RESERVED_COLUMNS, *model.settings.model_dump(), *model.shape.model_dump()}:
        raise UserError(f"The measure {name} has the name of a column of the results. Rename it.")
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
