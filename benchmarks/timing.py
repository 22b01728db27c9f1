"""What the benchmarks of speed share. It uses only what every release has, so an older one can run it too.

As a program, it prints the milliseconds of the update that its argument names.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import dncm
from dncm.registry import find_task

# The peer's copy task: 20 vectors of 8 bits, an LSTM of 100, 128 cells of 20, content addressing.
LARGE_TASK = replace(find_task("ntm/bit-copy"), name="large", memory_size=128, sizes=[20])
LARGE = {"controller": "lstm", "width": 100, "depth": 1, "content": True, "cell_width": 20}
ADDRESS = {"hints": "address"}
UPDATES: dict[str, tuple[Any, dict[str, Any]]] = {
    "large NTM, batch 1": (LARGE_TASK, LARGE | {"batch_size": 1}),
    "large NTM, batch 16": (LARGE_TASK, LARGE),
    "ntm/flip3rd, `address`": ("ntm/flip3rd", ADDRESS),
    "the same, two pairs of heads": ("ntm/flip3rd", ADDRESS | {"heads": 2}),
    "the same, `repeats=1`": ("ntm/flip3rd", ADDRESS | {"repeats": 1}),
    "the same, in JAX": ("ntm/flip3rd", ADDRESS | {"fused": False}),
    "chomsky/addition, `address`, which waits": ("chomsky/addition", ADDRESS),
    "nram/permutation, `full`": ("nram/permutation", {"hints": "full"}),
    "nram/merge, `full`": ("nram/merge", {"hints": "full"}),
    "npi/add": ("npi/add", {}),
    "npi/bubblesort": ("npi/bubblesort", {}),
}
STEADY = {"steps": 1300, "curriculum": 0, "restart_after": 0}


def time_updates(task: str | dncm.Task, settings: dict[str, Any]) -> list[float]:
    """Return the milliseconds of each update, with its problems, its teacher and its checkpoint."""
    with tempfile.TemporaryDirectory() as directory:
        seconds = dncm.train(task, out=directory, progress=False, **settings).metrics.seconds
    return [10 * (after - before) for before, after in pairwise(seconds[1:-1])]  # of 100 updates


def time_command(line: Sequence[str], directory: Path, cache: str, python: str = sys.executable) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["DNCM_CACHE"], start_time = cache, time.perf_counter()
    subprocess.run(
        [python, "-m", "dncm", *line], cwd=directory, env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - start_time


def print_table(rows: Iterator[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(columns := next(rows))} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def format_spread(values: Iterable[float]) -> str:
    ordered = sorted(values)
    return f"{statistics.median(ordered):.2f} ({ordered[0]:.2f}–{ordered[-1]:.2f})"


if __name__ == "__main__":
    subject, options = UPDATES[sys.argv[1]]
    print(statistics.median(time_updates(subject, options | STEADY)))
