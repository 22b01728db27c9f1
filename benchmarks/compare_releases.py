"""This checkout's speed beside another release's, measured alternately.

python benchmarks/compare_releases.py path/to/the/other/python
"""

import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import timing

REPEATS = 3
TRAIN = "train ntm/flip3rd --hints address --out run --overwrite"
COMMANDS = {
    "the first `train`, of 200 updates": f"{TRAIN} --steps 200",
    "`train` of 200 updates": f"{TRAIN} --steps 200",
    "`train` of 2,000 updates": TRAIN,
    "`run` on four symbols": "run run --input '0 1 0 0'",
    "`tasks`": "tasks",
}
UPDATES = "ntm/flip3rd, `address`", "nram/merge, `full`", "large NTM, batch 16", "npi/add"


def measure_rows(other: str, directory: Path) -> Iterator[Sequence[str]]:
    directories = {python: Path(tempfile.mkdtemp(dir=directory)) for python in (other, sys.executable)}

    def time_command_line(line: str, is_cold: bool, python: str) -> float:
        cache = tempfile.mkdtemp(dir=directory) if is_cold else str(directories[python] / "cache")
        return timing.time_command(shlex.split(line), directories[python], cache, python)

    def time_update(name: str, python: str) -> float:
        return float(subprocess.check_output([python, timing.__file__, name]))

    def compare_times(name: str, measure: Callable[[str], float]) -> Sequence[str]:
        baseline_times, current_times = zip(*(map(measure, directories) for _ in range(REPEATS)), strict=True)
        ratio = statistics.median(baseline_times) / statistics.median(current_times)
        return name, timing.format_spread(baseline_times), timing.format_spread(current_times), f"{ratio:.1f}"

    yield "what", "the other", "this", "times as fast"
    for name, line in COMMANDS.items():
        if not (is_cold := "first" in name):
            for python in directories:
                time_command_line(line, False, python)
        yield compare_times(f"{name}, s", partial(time_command_line, line, is_cold))
    for name in UPDATES:
        yield compare_times(f"an update of {name}, ms", partial(time_update, name))


with tempfile.TemporaryDirectory() as scratch:
    timing.print_table(measure_rows(sys.argv[1], Path(scratch)))
