"""The records that a sweep directory stores. Their fields are part of the file format."""

import hashlib
import json
from typing import Literal

from pydantic import Field, PositiveInt

from dncm.core.settings import Record
from dncm.core.types import Json

FORMAT = 2
HELD_OUT = "held-out rows"


class Scoring(Record):
    """How every run of a sweep is scored.

    Attributes:
        sizes: The problem sizes to test at. If it is empty, each task has its default sizes.
        count: The number of problems of each size.
        soft: Whether to score the machine as trained, and not rounded.
        criterion: When a run succeeds.
        measure: A digest of the user's measure function.
        data: A digest of the examples that the runs train on.
        test: A digest of the examples that they are scored on, or HELD_OUT.
        deduplicate: Whether a held-out example counts once, however many rows have it.
    """

    sizes: tuple[PositiveInt, ...] = ()
    count: int = Field(default=100, ge=1, le=1_000_000)
    soft: bool = False
    criterion: Literal["exact", "paper"] = "exact"
    measure: str | None = None
    data: str | None = None
    test: str | None = None
    deduplicate: bool = False


class PinnedDefaults(Record):
    """The defaults that a sweep started with, where they differ from the current ones.

    With them, the command that started the sweep resolves to the same cells.

    Attributes:
        settings: Default settings by machine name. Each applies only if the machine has that setting.
        continuous: Whether no machine is discrete by default.
        continuous_machines: The names of the user-defined machines that are not discrete by default.
    """

    settings: dict[str, dict[str, Json]] = Field(default_factory=dict)
    continuous: bool = False
    continuous_machines: list[str] = Field(default_factory=list)


class SweepConfig(Scoring):
    """The contents of sweep.json."""

    format: int = FORMAT
    pinned: PinnedDefaults = PinnedDefaults()


class Cell(Record):
    """One point of a sweep's grid: everything that determines a run except its seed.

    Attributes:
        method: The name of the training method.
        settings: Every setting but `seed`.
        digests: A digest of the user's code for each role, such as "task". A built-in part has "".
    """

    task: str
    machine: str
    variant: str
    method: str = "gradient"
    settings: dict[str, Json]
    digests: dict[str, str] = Field(default_factory=dict)

    @property
    def key(self) -> str:
        """A hash of all fields but `digests`, which identifies the cell. A null setting counts as absent."""
        settings = {name: value for name, value in self.settings.items() if value is not None}
        text = json.dumps([self.task, self.machine, self.variant, self.method, settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class SizeScore(Record):
    """A run's accuracy at one problem size."""

    size: int
    accuracy: float = 0
    symbol_accuracy: float = 0
    program: str = ""
    split: str = ""
    problems: int = 0  # for a file, where each size has a different count


class Result(Record):
    """The outcome of one run.

    Attributes:
        format: The format of the file that it was read from.
        updates: The step at which it had learned its training data, or None if it never did.
        traces_used: The number of whole traces that it trained on.
        fell_back: Whether its training method failed, and a fallback with other hints replaced it.
        folder: The run directory of its model, relative to the sweep directory, or "".
        files: The contents of that directory by file name, while they are sent from a worker. Not stored.
        file_stems: The stems of the result files that hold this run. Not stored.
    """

    format: int = FORMAT
    cell: Cell
    seed: int
    scores: list[SizeScore] = Field(min_length=1)
    success: bool = False
    updates: int | None = None
    restarts: int = 0
    traces_used: int | None = None
    fell_back: bool = False
    measures: dict[str, float | None] = Field(default_factory=dict)
    error: str = ""
    seconds: float = 0
    folder: str = ""
    files: dict[str, bytes] = Field(default_factory=dict, exclude=True)
    file_stems: tuple[str, ...] = Field(default=(), exclude=True)
