"""Variants that try to make `corner` hints teach Swap and noisy Permutation, on seeds that are not reported.

python benchmarks/corners.py DIR
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import dncm
from dncm.experiments.papers.mirman_nram import PROTOCOL


class WithHalting(dncm.HintKind):
    """Adds the hints that no step before the last one halts."""

    def select(self, demonstration: dncm.Demonstration, rng: np.random.Generator) -> dncm.Subtrace:
        hints = demonstration.hints
        return dncm.Subtrace({**hints.at(demonstration.corners).channels, **hints.on(["halt"]).channels})


class LastTwo(dncm.HintKind):
    """One step more than the paper gives, where the last is not idle."""

    def select(self, demonstration: dncm.Demonstration, rng: np.random.Generator) -> dncm.Subtrace:
        corners = demonstration.corners.copy()
        corners[-2:] = True
        return demonstration.hints.at(corners)


class MoreCorners(dncm.NRAM):
    name = "more-corners"

    def hint_kinds(self) -> Mapping[str, dncm.HintKind]:
        return {"with-halting": WithHalting(("wires", "halt")), "last-two": LastTwo(("wires", "halt"))}


LOW_HINT_WEIGHT = {
    "hint_weight": 40,
    "batch_size": 4,
    "steps": 1250,
}  # so that the answer's loss counts for more
VARIANTS: dict[str, dict[str, Any]] = {
    "protocol": {},
    "lighter hints, smaller batches": LOW_HINT_WEIGHT,
    "and ten passes": LOW_HINT_WEIGHT | {"examples": 5000, "steps": 12_500},
    "and more exploration": LOW_HINT_WEIGHT | {"entropy_bonus": 1, "gradient_noise": 3},
    "and an LSTM": LOW_HINT_WEIGHT | {"controller": "lstm"},
    "and halting at every step": LOW_HINT_WEIGHT | {"machine": MoreCorners, "hints": "with-halting"},
    "and the last two steps": LOW_HINT_WEIGHT | {"machine": MoreCorners, "hints": "last-two"},
}


def main(out: Path, /, workers: int | None = None) -> None:
    for task, noise in (("swap", 0), ("permutation", 0.1)):
        options: dict[str, Any] = PROTOCOL | {"hints": "corner", "example_noise": noise, "workers": workers}
        scoring: dict[str, Any] = {"soft": True, "criterion": "paper", "count": 50}
        table = dncm.sweep(
            f"nram/{task}", out=out / task, variants=VARIANTS, seeds=5, first_seed=100, **scoring, **options
        )
        for variant in VARIANTS:
            runs = table[table["variant"] == variant].groupby("seed")[["accuracy", "success"]].mean()
            wrong, successes = 1 - runs["accuracy"].mean(), runs["success"].sum()
            print(f"{task}, {variant}: {wrong:.0%} wrong, {successes:.0f} of 5 generalise")


if __name__ == "__main__":
    tyro.cli(main)
