"""How fast each path is on this machine, and how close to its floor. Run it when nothing else does.

python benchmarks/speed.py [updates] [commands] [chomsky] [cores]
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import STEADY, UPDATES, print_table, time_command, time_updates

import dncm
from dncm.cli.main import main
from dncm.registry import TASKS, find_task
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec
from dncm.training.gradient.trainer import GradientTrainer
from dncm.training.method import TrainingContext
from dncm.training.selection import create_spec

MATRIX_RATE = """
import timeit, numpy
a = numpy.ones((1024, 1024), numpy.float32)
print(2 * 1024**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=20)))
"""
# In order, since later ones use what earlier ones wrote.
COMMANDS = """
tasks
train ntm/flip3rd --out flip
train ntm/flip3rd --hints address --out soft
train chomsky/multiplication --out times
train nram/merge --out merge
train npi/add --out add
train npi/cars --steps 200 --out cars
export ntm/flip3rd --count 10000 --out flip.jsonl
export nram/merge --count 10000 --out merge.jsonl
train ntm --data flip.jsonl --out file
train nram --data merge.jsonl --out file
run flip --input 0100
run soft --input 0100
run flip --input-file flip-100000.txt
run soft --input-file flip-100000.txt
run merge --input-file merge-100000.txt
run add --input-file add-100000.txt
eval flip
eval times --sizes 500
eval merge --sizes 1000
eval add --sizes 1000
eval cars --count 10
verify flip
verify times
verify merge
verify add
extract times --out times.py
extract soft --out soft.py
extract merge --out merge.py
show times --out times.png
show soft --input 0100110 --out soft.html
show add --input '12 34' --out add.png
"""
LONG = {"flip": "ntm/flip3rd", "merge": "nram/merge", "add": "npi/add"}
SWEEP = "sweep ntm/repeat-flip3rd --hints address --traces 3 10 --seeds 40 --sizes 100 --count 25"


def measure_updates(directory: Path) -> Iterator[Sequence[str]]:
    one_thread = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")
    rate = float(subprocess.check_output([sys.executable, "-c", MATRIX_RATE], env=os.environ | one_thread))
    print(f"\nOne core multiplies float32 matrices at {rate / 1e9:.0f} GFLOP/s.")
    yield "update", "ms", "floor, ms", "× floor"
    for name, (task, settings) in UPDATES.items():
        median = statistics.median(time_updates(task, settings | STEADY))
        floor = (
            1000
            * count_operations(create_spec(Request.from_options(task, settings | STEADY)))
            / rate
            / (os.cpu_count() or 1)
        )
        yield name, f"{median:.2f}", f"{floor:.3f}", f"{median / floor:.1f}"
    model = dncm.train("chomsky/solve-equation", progress=False)
    median = 10 * float(np.median(np.diff(model.metrics.seconds)))
    weights = sum(leaf.size for leaf in jax.tree.leaves(model.machine) if leaf.ndim == 2)
    floor = 1000 * 2 * 3 * weights * model.settings.batch_size / rate / (os.cpu_count() or 1)
    yield "chomsky/solve-equation, `imitation`", f"{median:.2f}", f"{floor:.3f}", f"{median / floor:.1f}"


def measure_commands(directory: Path) -> Iterator[Sequence[str]]:
    """In a running Python, it is timed the second time. That is what its function there takes."""
    for run, name in LONG.items():
        task = find_task(name)
        problem = task.draw(np.random.default_rng(0), 100_000).problem
        (directory / f"{run}-100000.txt").write_text(task.notation.spell(problem))
    yield "`dncm`", "empty cache, s", "warm, s", "in a running Python, s"
    for text in COMMANDS.strip().splitlines():
        line = shlex.split(text) + (["--overwrite"] if text.startswith(("train", "export")) else [])
        os.environ["DNCM_CACHE"] = cache = tempfile.mkdtemp(dir=directory)
        cold, warm = (time_command(line, directory, cache) for _ in range(2))
        with chdir(directory), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            for _ in range(2):
                start_time, status = time.perf_counter(), main(line)
        assert status == 0, text
        seconds = cold, warm, time.perf_counter() - start_time
        yield f"`{text}`", *map("{:.2f}".format if warm < 1 else "{:.1f}".format, seconds)


def measure_chomsky(directory: Path) -> Iterator[Sequence[str]]:
    names, cache = [name for name in TASKS if name.startswith("chomsky/")], str(directory / "cache")
    yield "the 15 tasks, trained and scored at length 500", "s"
    for state in ("empty cache", "warm"):
        line = ["sweep", *names, "--seeds", "1", "--sizes", "500", "--out", tempfile.mkdtemp(dir=directory)]
        yield state, f"{time_command(line, directory, cache):.0f}"


def measure_cores(directory: Path) -> Iterator[Sequence[str]]:
    all_cores, cache = os.sched_getaffinity(0), str(directory / "cache")
    time_command([*SWEEP.replace("40", "1").split(), "--out", "first"], directory, cache)
    yield f"`dncm {SWEEP}`", "s"
    for allowed in ({min(all_cores)}, all_cores):
        os.sched_setaffinity(0, allowed)
        seconds = time_command([*SWEEP.split(), "--out", tempfile.mkdtemp(dir=directory)], directory, cache)
        yield f"on {len(allowed)} of the cores", f"{seconds:.1f}"


def count_operations(spec: RunSpec) -> float:
    """Count an update's multiplications and additions in matrix products: one forward, two backward.

    Padding, look-ups of one-hot rows, activations and the optimiser are left out.
    """
    trainer = GradientTrainer(spec, TrainingContext())
    machine: Any = trainer.machine
    layers = [machine.controller, machine.readout, getattr(machine, "fusion", None)]
    dense = sum(leaf.size for leaf in jax.tree.leaves(layers) if leaf.ndim == 2)
    chunk, products = trainer.create_chunk(0), 0
    for episode in (group.example.episode for group in chunk.batches):
        processor: Any = 0
        if isinstance(machine, dncm.NTM):  # erase, add and read; with content, two keys and the norms
            processor = (
                episode.setup.sum(axis=1)
                * machine.settings.heads
                * machine.settings.cell_width
                * 3
                * (1 + machine.settings.content)
            )
        elif isinstance(machine, dncm.NRAM):  # the wires; READ, ADD, SUB and WRITE
            processor = sum(machine.board.source_counts) * episode.setup.cells + 4 * episode.setup.cells**2
        products += np.sum(episode.steps.astype(float) * (dense + processor))
    return 2 * 3 * products / len(chunk.steps)


PARTS: dict[str, Callable[[Path], Iterator[Sequence[str]]]] = {
    "updates": measure_updates,
    "commands": measure_commands,
    "chomsky": measure_chomsky,
    "cores": measure_cores,
}
print(f"{os.cpu_count()} cores, JAX {jax.__version__} on {jax.devices()[0].device_kind}")
with tempfile.TemporaryDirectory() as scratch:
    for part in sys.argv[1:] or PARTS:
        print_table(PARTS[part](Path(scratch)))
