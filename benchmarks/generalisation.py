"""A sweep at one size that also runs the soft machine, or tries a proof.

    python benchmarks/generalisation.py nram/copy nram/merge --size 1000 --also proved --traces 10

The same command again continues where it stopped.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import tyro

import dncm


def measure_model(also: str, size: int, model: dncm.Model) -> dict[str, float]:
    if also == "soft":
        return {"soft": dncm.evaluate(model, [size], soft=True)["accuracy"].item()}
    return {"proved": dncm.verify(model).verdict in ("proved", "equivalent")}


@dataclass(frozen=True)
class Benchmark:
    tasks: tyro.conf.Positional[tuple[str, ...]]
    size: int
    """The size to test at, on 100 problems."""
    also: Literal["soft", "proved"]
    seeds: int = 10
    hints: str | None = None
    traces: int | None = None
    threshold: float = 1.0
    """The accuracy that counts as a success."""
    workers: int | None = None

    def main(self) -> None:
        runs = dncm.sweep(
            self.tasks,
            out=Path("runs", f"generalisation-{self.also}-{self.size}-{self.hints}-{self.traces}"),
            seeds=self.seeds,
            test_sizes=[self.size],
            measure=partial(measure_model, self.also, self.size),
            workers=self.workers,
            hints=self.hints,
            traces=self.traces,
        )
        print(f"| task | rounded | {self.also} | mean accuracy | restarts |\n{'|---' * 5}|")
        for task, rows in runs[runs["task"].isin(self.tasks) & (runs["seed"] < self.seeds)].groupby("task"):
            passed = [
                f"{(rows[name] >= self.threshold).sum()}/{len(rows)}" for name in ("accuracy", self.also)
            ]
            print(f"| {task} | {' | '.join(passed)} | {rows.accuracy.mean():.1%} | {rows.restarts.sum()} |")


if __name__ == "__main__":
    tyro.cli(Benchmark).main()
