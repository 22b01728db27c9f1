"""Attempts, the curriculum and the schedules. Each depends only on the step, so a run can resume."""

import math
from collections.abc import Sequence

import numpy as np

from dncm.core.training_settings import TrainingSettings


def list_attempts(settings: TrainingSettings) -> list[range]:
    """Return the range of steps of each attempt.

    Attempts end at `restart_after` and at each doubling of it, up to half of `steps`. The last ends at
    `steps`.
    """
    ends = [0]
    end = settings.restart_after
    while 0 < 2 * end <= settings.steps:
        ends.append(end)
        end *= 2
    return list(map(range, ends, [*ends[1:], settings.steps], strict=True))


def is_finished(settings: TrainingSettings, step: int, checks: Sequence[float]) -> bool:
    """Return whether training has ended, given the validation scores `checks` of the ended attempts."""
    return step >= settings.steps or 1 in checks or len(checks) == len(list_attempts(settings))


def get_position_in_attempt(settings: TrainingSettings, step: int) -> tuple[int, int]:
    """Return the offset of `step` within its attempt, and the length of that attempt."""
    attempt = next(span for span in reversed(list_attempts(settings)) if span.start <= step)
    return step - attempt.start, len(attempt)


def compute_curriculum_fraction(settings: TrainingSettings, step: int) -> float:
    """Return the fraction of the sizes to sample: 1/4 at first, and 1 after the `curriculum` fraction."""
    return 0.25 + 0.75 * _compute_progress(settings, step, settings.curriculum)


def draw_sizes(settings: TrainingSettings, steps: range, rng: np.random.Generator) -> list[int]:
    """Sample the problem sizes of the batches of `steps`, concatenated."""
    sizes = np.array(settings.sizes)
    example_count = len(steps) * settings.batch_size
    levels = [math.ceil(compute_curriculum_fraction(settings, step) * len(sizes)) for step in steps]
    level = np.repeat(levels, settings.batch_size)
    if not settings.curriculum_mix:
        return sizes[rng.integers(level)].tolist()
    # Kurach et al.: 10% any size, 25% any up to level + e, 65% level + e, with e geometric from 0.
    max_level = np.minimum(level + rng.geometric(0.5, example_count) - 1, len(sizes))
    ranks = [rng.integers(len(sizes), size=example_count), rng.integers(max_level), max_level - 1]
    return sizes[np.choose(rng.choice(3, example_count, p=[0.10, 0.25, 0.65]), ranks)].tolist()


def compute_learning_rate_factor(settings: TrainingSettings, step: int) -> float:
    """Return 1, or a factor that falls linearly to 0 over the last `decay` fraction of the attempt."""
    elapsed, length = get_position_in_attempt(settings, step)
    return _compute_ramp(max(length - elapsed, 0), settings.decay * length)


def compute_noise_factor(settings: TrainingSettings, step: int) -> float:
    """Return a factor that rises from 0 to 1 over the first `noise_ramp` fraction of the attempt."""
    return _compute_progress(settings, step, settings.noise_ramp)


def compute_entropy_bonus(settings: TrainingSettings, step: int) -> float:
    """Return the entropy bonus, which decays exponentially to 1% of its setting over the attempt."""
    return settings.entropy_bonus * 0.01 ** _compute_progress(settings, step, 1)


def compute_gradient_deviation(settings: TrainingSettings, step: int) -> float:
    """Return the standard deviation of the gradient noise, which decays over the attempt."""
    return math.sqrt(settings.gradient_noise / (1 + get_position_in_attempt(settings, step)[0]) ** 0.55)


def _compute_progress(settings: TrainingSettings, step: int, fraction: float) -> float:
    """Return the progress of `step`, from 0 to 1, through the first `fraction` of its attempt."""
    elapsed, length = get_position_in_attempt(settings, step)
    return _compute_ramp(elapsed, fraction * length)


def _compute_ramp(elapsed: float, length: float) -> float:
    return 1.0 if elapsed >= length else elapsed / length
