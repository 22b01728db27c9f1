"""`demo`: a task that is not learned from examples alone, but is learned with a few traces."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dncm.core.types import SettingValue
from dncm.machines.nram.continuous.machine import NRAM
from dncm.models.evaluation import evaluate
from dncm.models.verification import Verification, extract, verify
from dncm.runtime.files import check_replaceable, write_result
from dncm.training.api import train
from dncm.training.preview import show

TASK = "nram/copy"
TEST_SIZE = 1000
TRACE_COUNT = 3
PROBLEM = "4 6 2 5 0 0 0 0"
RUN_SETTINGS: dict[str, dict[str, SettingValue]] = {
    "without-traces": {"hints": "none"},
    "with-traces": {"traces": TRACE_COUNT},
}


class DemoResult(NamedTuple):
    """The result of `demo`.

    Attributes:
        scores: A row of `evaluate` for each run, with its number of `traces` and its directory, `run`.
        picture: The path of a picture of the circuits of the model that was trained with traces.
        page: The path of a page that steps through the same execution.
        program: The path of the Python program that was extracted from its weights.
        verification: The result of `verify` on that model.
    """

    scores: pd.DataFrame
    picture: Path
    page: Path
    program: Path
    verification: Verification


def demo(out: str | PathLike[str] = "runs/demo", **settings: SettingValue) -> DemoResult:
    """Train an NRAM to copy arrays, without traces and with three, and score both on 1,000 elements.

    Both get the same network and budget. The second is then drawn, written as a program and verified.

    Args:
        out: The directory for the two runs and their files. Runs that it already holds are resumed, so a
            second call is quick.
        settings: Settings for both runs, as for `train`.

    Returns:
        A named tuple of the two runs' `scores`, the paths of the second's `picture`, `page` and `program`,
        and its `verification`.
    """
    picture, page, program = (Path(out, f"learned.{suffix}") for suffix in ("png", "html", "py"))
    for file in (picture, page, program):
        check_replaceable(file)
    # `steps` is explicit, because a resume would otherwise accept a shorter stored run.
    settings = {"steps": NRAM.training_defaults["steps"], **settings}
    directories = [str(Path(out, name)) for name in RUN_SETTINGS]
    *_, learned = models = [
        train(TASK, out=directory, resume=True, **settings | run_settings)
        for directory, run_settings in zip(directories, RUN_SETTINGS.values(), strict=True)
    ]
    scores = pd.concat([evaluate(model, [TEST_SIZE]) for model in models], ignore_index=True)
    visualization = show(learned, PROBLEM)
    write_result(program, extract(learned).encode())
    scores = scores.assign(traces=[0, TRACE_COUNT], run=directories)
    return DemoResult(scores, visualization.save(picture), visualization.save(page), program, verify(learned))
