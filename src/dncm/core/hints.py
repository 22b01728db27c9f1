"""Hint kinds, which select hints from a teacher's full trace, and noise that corrupts hints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

import numpy as np
from jaxtyping import Bool, Int, PyTree

from dncm.core.channels import Channel
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.types import SettingValue

type NoiseUnit = Literal["hint", "trace"]
NO_HINTS = "none"
FULL = "full"
IMITATION = "imitation"
GIVEN = "given"  # the hints that an example file contains


@dataclass(frozen=True)
class HintKind:
    """A rule that selects the hints to train on from a teacher's trace.

    This class selects every hint on `channels`. A subclass overrides `select` to keep fewer. A machine lists
    its kinds by name in `Machine.hint_kinds`.

    Attributes:
        channels: The names of the channels whose hints are selected.
        takes_stacks: Whether `select` also accepts many demonstrations, padded and stacked along a first
            axis, which is faster. It is False in a subclass that overrides `select`, unless that subclass
            sets it.

    Examples:
        >>> class FirstSteps(dncm.HintKind):
        ...     def select(self, demonstration, rng):
        ...         return super().select(demonstration, rng).keeping(lambda name, hints: hints.steps < 3)
        >>> early_reads = FirstSteps(("read",))
    """

    channels: tuple[str, ...]
    takes_stacks: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "select" in vars(cls) and "takes_stacks" not in vars(cls):
            cls.takes_stacks = False

    def select(self, demonstration: Demonstration, rng: np.random.Generator) -> Subtrace:
        """Return the hints to train on.

        Args:
            demonstration: The teacher's run, with its full trace.
            rng: The generator for any random choice.
        """
        return demonstration.hints.on(self.channels)


class Corners(HintKind):
    """Selects the hints at the steps that `Demonstration.corners` marks."""

    takes_stacks = True

    def select(self, demonstration: Demonstration, rng: np.random.Generator) -> Subtrace:
        return super().select(demonstration, rng).at(demonstration.corners)


class OneStep(HintKind):
    """Selects the hints at one random step of each example."""

    takes_stacks = True

    def select(self, demonstration: Demonstration, rng: np.random.Generator) -> Subtrace:
        subtrace = super().select(demonstration, rng)
        last_steps = [np.max(hints.steps, axis=-1, initial=0) for hints in subtrace.channels.values()]
        step = _sample_index(np.max(last_steps, axis=0) + 1, rng)
        return subtrace.keeping(lambda name, hints: hints.steps == step[..., None])


class OneHint(HintKind):
    """Selects one random hint of each example."""

    takes_stacks = True

    def select(self, demonstration: Demonstration, rng: np.random.Generator) -> Subtrace:
        subtrace = super().select(demonstration, rng)
        masks = _sample_one_hint_per_example(subtrace, rng)
        return subtrace.keeping(lambda name, hints: masks[name])


class TeacherForcing(HintKind):
    """Selects every hint, and starts training with `warmup` updates of teacher forcing.

    During those, the controller receives the teacher's feedback instead of the processor's. This requires
    full traces and is not the paper's method, so exclude it from comparisons between hint kinds.
    """


def _sample_index(
    counts: Int[np.ndarray, "*examples"] | np.integer, rng: np.random.Generator
) -> Int[np.ndarray, "*examples"]:
    """Sample a uniform integer below each count. Each consumes exactly one random number of `rng`."""
    return np.asarray(rng.random(np.shape(counts)) * counts, int)


def _sample_one_hint_per_example(
    subtrace: Subtrace, rng: np.random.Generator
) -> dict[str, Bool[np.ndarray, " ..."]]:
    """Sample one hint of each example. Return a mask of shape [*examples, hints] for each channel."""
    masks = [hints.weights > 0 for hints in subtrace.channels.values()]
    is_hint = np.concatenate(masks, axis=-1)
    is_selected = is_hint & (
        np.cumsum(is_hint, axis=-1) == 1 + _sample_index(is_hint.sum(axis=-1), rng)[..., None]
    )
    split_indices = np.cumsum([mask.shape[-1] for mask in masks])[:-1]
    return dict(zip(subtrace.channels, np.split(is_selected, split_indices, axis=-1), strict=True))


def add_hint_noise(
    subtraces: Subtrace,
    channels: Mapping[str, Channel],
    get_setup: Callable[[int], PyTree],
    rate: float,
    unit: NoiseUnit,
    rng: np.random.Generator,
) -> Subtrace:
    """Return a copy of `subtraces` in which some hints have wrong values.

    Args:
        subtraces: The hints of many examples, stacked along a first axis.
        channels: The machine's channels, by name.
        get_setup: From an example's index to its episode's setup.
        rate: The probability of an error.
        unit: With "hint", `rate` applies to each hint. With "trace", to one hint of each example.
        rng: The generator for the noise.
    """
    if unit == "trace" and subtraces.channels:
        candidates = _sample_one_hint_per_example(subtraces, rng)
    else:
        candidates = {name: hints.weights > 0 for name, hints in subtraces.channels.items()}
    noisy = {name: hints._replace(values=hints.values.copy()) for name, hints in subtraces.channels.items()}
    for name, mask in candidates.items():
        hint_indices = np.argwhere(mask)
        values = noisy[name].values
        for example, row in hint_indices[rng.random(len(hint_indices)) < rate].tolist():
            if value_type := channels[name].hints:
                values[example, row] = value_type.sample_wrong_value(
                    values[example, row], get_setup(example), rng
                )
    return Subtrace(noisy)


@dataclass(frozen=True)
class Hints:
    """A hint kind with its density, weight and noise, to pass to `train` as `hints`.

    The methods `density`, `weight` and `noise` each return a modified copy, so they can be chained.

    Attributes:
        kind: The name of one of the machine's hint kinds.
        changes: The training settings that those methods have set, by name.

    Examples:
        >>> dncm.Hints("corner").density(0.1).weight(0.3).settings()
        {'hints': 'corner', 'density': 0.1, 'hint_weight': 0.3}
    """

    kind: str
    changes: Mapping[str, SettingValue] = field(default_factory=dict, kw_only=True)

    def density(self, fraction: float) -> Hints:
        """Return a copy in which only this `fraction` of the examples, from 0 to 1, has hints."""
        return self._replace_settings(density=fraction)

    def weight(self, hint_weight: float) -> Hints:
        """Return a copy whose hint loss is multiplied by `hint_weight`, the λ of equation 10."""
        return self._replace_settings(hint_weight=hint_weight)

    def noise(self, rate: float, per: NoiseUnit = "hint") -> Hints:
        """Return a copy in which some hints have wrong values.

        Args:
            rate: The probability of an error.
            per: With "hint", each hint is wrong with that probability. With "trace", each example has one
                wrong hint with that probability.
        """
        return self._replace_settings(hint_noise=rate, hint_noise_per=per)

    def settings(self) -> dict[str, SettingValue]:
        """Return the equivalent keyword arguments of `train`."""
        return {"hints": self.kind, **self.changes}

    def _replace_settings(self, **changes: SettingValue) -> Hints:
        return replace(self, changes={**self.changes, **changes})
