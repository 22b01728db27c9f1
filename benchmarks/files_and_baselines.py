"""Example files and the baseline machines.

python benchmarks/files_and_baselines.py exports      an export trains as well as its task
python benchmarks/files_and_baselines.py baselines    each machine learns its training sizes
python benchmarks/files_and_baselines.py loading      the time and memory to read a large file
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import Literal, cast

import tyro

import dncm
from dncm.datasets.files.dataset import Dataset
from dncm.datasets.files.summary import format_dataset_summary
from dncm.runs.request import Request
from dncm.training.gradient.trainer import create_batch_source
from dncm.training.selection import create_spec

BASELINES = [
    ("lstm", "ntm/copy"),
    ("memory-network", "ntm/copy"),
    ("transformer", "ntm/copy"),
    ("dngpu", "nram/increment"),
]


def measure_exports(directory: Path, seeds: int) -> None:
    for task, size in (("ntm/flip3rd", 500), ("nram/reverse", 1000)):
        examples = dncm.export(task, directory / "train.jsonl", overwrite=True)
        test = dncm.export(task, directory / "test.csv", count=100, sizes=[size], seed=1, overwrite=True)
        for seed in range(seeds):
            model = dncm.train(task.split("/")[0], data=examples, seed=seed, progress=False)
            scores = dncm.evaluate(model, data=test)
            print(
                f"{task}, seed {seed}: {scores.accuracy @ scores.problems:.0f} of 100 at size {size}",
                flush=True,
            )


def measure_baselines(seeds: int) -> None:
    for machine, task in BASELINES:
        for seed in range(seeds):
            model = dncm.train(task, machine=machine, seed=seed, progress=False)
            sizes = model.settings.sizes
            *trained, double = dncm.evaluate(model, [*sizes, 2 * sizes[-1]], count=200)["accuracy"]
            print(
                f"{machine} on {task}, seed {seed}: {sum(trained) / len(trained):.1%} on its training sizes "
                f"(worst {min(trained):.1%}), {double:.1%} at twice the largest",
                flush=True,
            )


def time_loading(path: Path) -> None:
    """All that `train` does with a file before its first update, but drawing the weights."""
    start_time = time.process_time()
    spec = create_spec(Request.from_options("ntm", {"data": path}))
    data = cast(Dataset, spec.dataset)
    pause_time = time.process_time()
    machine = spec.initialize_machine()
    start_time += time.process_time() - pause_time
    create_batch_source(spec, machine), data.select_stored_examples(), format_dataset_summary(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(
        f"{len(data.examples.cases):,} examples, {len(data.examples.steps):,} hints, "
        f"{path.stat().st_size / 1e6:.0f} MB: {time.process_time() - start_time:.1f} s, {peak:.2f} GB",
        flush=True,
    )


def measure_loading(directory: Path) -> None:
    lines = dncm.export("ntm/flip3rd", directory / "some.jsonl", count=10_000, hints="address").read_bytes()
    for copies in (10, 100):
        with (directory / "many.jsonl").open("wb") as file:
            file.writelines([lines] * copies)
        process = multiprocessing.get_context("spawn").Process(
            target=time_loading, args=[directory / "many.jsonl"]
        )
        process.start()
        process.join()


def main(experiment: Literal["exports", "baselines", "loading"], /, seeds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as directory:
        if experiment == "baselines":
            measure_baselines(seeds)
        elif experiment == "exports":
            measure_exports(Path(directory), seeds)
        else:
            measure_loading(Path(directory))


if __name__ == "__main__":
    tyro.cli(main)
