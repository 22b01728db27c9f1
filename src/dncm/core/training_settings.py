"""The settings of training, which all machines and training methods share."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError, field_validator

from dncm.core.chunk import UPDATES_PER_CHUNK
from dncm.core.errors import UserError
from dncm.core.hints import NO_HINTS, NoiseUnit
from dncm.core.limits import Limit, Limits
from dncm.core.settings import Fraction, Settings
from dncm.core.types import SettingValue

_DEFAULT_TRAINING_LIMIT = Limits().training
_SIZES_ADAPTER = TypeAdapter(Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)])


class TrainingSettings(Settings):
    """The settings of a run, except its machine's and its task's. See docs/reference/settings.md."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    steps: int = Field(default=4000, ge=0, le=100_000_000)
    restart_after: int = Field(default=0, ge=0, multiple_of=UPDATES_PER_CHUNK)
    check_reach: float = Field(default=2.0, ge=1, le=2)
    batch_size: int = Field(default=16, ge=1, le=1024)
    sizes: tuple[int, ...]
    examples: int | None = Field(default=None, ge=1, le=1_000_000)
    repeats: int = Field(default=1, ge=1, le=100)
    short_examples: int = Field(default=0, ge=0, le=1_000_000)
    curriculum: Fraction = 0.2
    curriculum_mix: bool = False
    example_noise: Fraction = 0.0

    base: str | None = None
    teacher: str | None = None
    hints: str = NO_HINTS
    density: Fraction = 1.0
    traces: int | None = Field(default=None, ge=0, le=100_000)
    trace_choice: Literal["random", "smallest"] = "random"
    fallback: bool = False
    hint_weight: float = Field(default=1.0, ge=0)
    hint_noise: Fraction = 0.0
    hint_noise_per: NoiseUnit = "hint"
    warmup: int = Field(default=300, ge=0, multiple_of=UPDATES_PER_CHUNK)

    learning_rate: float = Field(default=3e-3, gt=0)
    decay: Fraction = 0.3
    clip_norm: float = Field(default=1.0, gt=0)
    state_noise: float = Field(default=0.0, ge=0)
    feedback_noise: float = Field(default=0.0, ge=0)
    noise_ramp: Fraction = 0.3
    entropy_bonus: float = Field(default=0.0, ge=0)
    gradient_noise: float = Field(default=0.0, ge=0)
    fused: bool = True

    @field_validator("sizes", mode="before")
    @classmethod
    def _parse_sizes(cls, sizes: SettingValue) -> tuple[int, ...]:
        return parse_sizes(sizes, _DEFAULT_TRAINING_LIMIT)


def parse_sizes(sizes: SettingValue, limit: Limit) -> tuple[int, ...]:
    """Return distinct ascending sizes within `limit`, from integers or text such as "1-8" or "2,4,6"."""
    if isinstance(sizes, str) and (bounds := re.fullmatch(r"(\d+)(?:-|\.\.)(\d+)", sizes)):
        sizes = range(int(bounds[1]), int(bounds[2]) + 1)
    elif isinstance(sizes, str):
        sizes = re.findall(r"[^\s,\[\]]+", sizes)
    if isinstance(sizes, range) and sizes:  # before a huge range is expanded
        limit.check_length(max(sizes[0], sizes[-1]))
    try:
        sizes = _SIZES_ADAPTER.validate_python(sizes)
    except ValidationError:
        sizes = (0,)
    if not max(sizes):
        raise UserError("Give one or more whole sizes, not all 0, such as 1-8 or 2,4,6.")
    limit.check_length(max(sizes))
    return tuple(sorted(set(sizes)))
