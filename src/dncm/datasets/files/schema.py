"""Stored schemas: an example file's `setup`, and a run directory's records of its alphabets and data."""

from collections import Counter
from typing import Annotated, Self

from pydantic import ConfigDict, Field, PositiveInt, StrictInt, StrictStr, model_validator

from dncm.core.alphabet import Tokens
from dncm.core.settings import Record
from dncm.core.task import Case
from dncm.core.types import SettingValue

# The slope and the intercept of a linear function of the input's length. A step limit includes the silent
# steps, so its bounds are wider.
LinearRule = tuple[Annotated[float, Field(ge=0, le=16)], Annotated[float, Field(ge=-1000, le=1000)]]
StepLimitRule = tuple[Annotated[float, Field(ge=0, le=32)], Annotated[float, Field(ge=-1000, le=100_000)]]


class AlphabetRecord(Record):
    """An alphabet's symbols, and the width of their binary code. With `bits` 0, the code is one-hot."""

    symbols: tuple[StrictInt | StrictStr, ...]
    bits: int

    def __str__(self) -> str:
        return f"{list(self.symbols)} in {self.bits} bits" if self.bits else str(list(self.symbols))


class Setup(Record):
    """The optional `setup` field of a file's first example, which configures the inferred task."""

    model_config = ConfigDict(extra="forbid")

    tokens: Tokens | None = None
    labels: bool | None = None
    bits: int = Field(default=0, ge=0, le=32)
    memory_size: LinearRule | None = None
    silent_steps: LinearRule | None = None
    step_limit: StepLimitRule | None = None
    settings: dict[str, dict[str, SettingValue]] = Field(default_factory=dict)


class Layout(Record):
    """How a training table was read, so that a run can read other tables in the same way.

    Attributes:
        width: The number of columns, if `columns` has a range.
        labels: Whether each output cell is read as one symbol. None if it is undecided, as in
            a run that predates this field.
    """

    columns: tuple[str, str] | None = None
    separator: str | None = None
    header: bool = True
    width: int | None = None
    labels: bool | None = None


class DataRecord(Record):
    """Identifies a run's training data. `setup` is None unless the task was inferred from the data."""

    sha256: str
    examples: int
    setup: Setup | None

    def __eq__(self, other: object) -> bool:
        """Compare without `setup.labels`: older runs lack it, and `sha256` covers how outputs were read."""
        if not isinstance(other, DataRecord):
            return NotImplemented
        excluded = {"setup": {"labels"}}
        return self.model_dump(exclude=excluded) == other.model_dump(exclude=excluded)


class StoredExamples(Record):
    """The examples that a run directory stores: the held-out ones, and a sample of the training ones.

    Attributes:
        held_out: The distinct examples that are held out.
        sample: The distinct examples of a sample of the training inputs.
        reason: Why `held_out` is empty, if it is.
        row_counts: How many rows of the file have each of `held_out`, and then each of `sample`. If it is
            empty, each counts once.
        input_hashes: The hashes of all training inputs, or None if they were not recorded.
    """

    held_out: list[Case]
    sample: list[Case]
    reason: str = ""
    row_counts: list[PositiveInt] = Field(default_factory=list)
    input_hashes: str | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _check_row_counts(self) -> Self:
        if len(self.row_counts) not in (0, len(self.held_out) + len(self.sample)):
            raise ValueError("row_counts must have one entry for each example")
        return self

    def count_rows(self) -> Counter[Case]:
        """Return how many rows of the file have each stored example."""
        cases = [*self.held_out, *self.sample]
        return Counter(dict(zip(cases, self.row_counts or [1] * len(cases), strict=True)))

    def list_held_out_rows(self) -> list[Case]:
        """Return the held-out examples, each repeated by its row count."""
        row_counts = self.count_rows()
        return [case for case in self.held_out for _ in range(row_counts[case])]
