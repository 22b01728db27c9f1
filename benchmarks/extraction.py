"""What `extract` and `verify` make of default NTM runs, and of runs with hints on the heads' positions.

python benchmarks/extraction.py discrete
python benchmarks/extraction.py clustered
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import dncm
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.registry import TASKS

BIT_STRINGS = ["ntm/copy", "ntm/dyck", "ntm/flip3rd", "ntm/repeat-copy-twice", "ntm/repeat-flip3rd"]


def load_run_function(source: str) -> Callable[[list[dncm.Symbol]], list[dncm.Symbol]]:
    names: dict[str, Any] = {"__name__": "program"}
    exec(source, names)
    return names["run"]


def measure_discrete() -> None:
    print("| task | traces | paths | states | lines | program agrees at 500 | verdict | `verify` |")
    for name in [*BIT_STRINGS, *(name for name in TASKS if name.startswith("chomsky/"))]:
        model = dncm.train(name, progress=False)
        run, paths = load_run_function(source := dncm.extract(model)), model.reports[-1].paths or 0
        problems = [list(case.problem) for case in draw_evaluation_cases(model.task, 500, 10, 0)]
        agreement_count = sum(run(problem) == dncm.run(model, problem) for problem in problems)
        start_time = time.perf_counter()
        verdict = dncm.verify(model).verdict
        sizes = (model.traces or 0) - paths, paths, source.count("def state"), source.count("\n")
        row = (
            name,
            *map("{:,}".format, sizes),
            f"{agreement_count}/10",
            verdict,
            f"{time.perf_counter() - start_time:.1f} s",
        )
        print("|", " | ".join(row), "|", flush=True)


def measure_clustered() -> None:
    for name in BIT_STRINGS:
        exact = 0
        for seed in range(5):
            model = dncm.train(name, hints="address", seed=seed, progress=False)
            source = dncm.extract(model, allow_inexact=True)
            run, cases = load_run_function(source), draw_evaluation_cases(model.task, 10_000, 20, 0)
            exact += all(run(list(case.problem)) == list(case.answer) for case in cases)
        print(f"{name}: the table is exact at 10,000 in {exact} of 5 seeds", flush=True)


{"discrete": measure_discrete, "clustered": measure_clustered}[sys.argv[1]]()
