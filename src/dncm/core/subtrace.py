"""Hints (t, v, μ), teachers' runs and recorded traces (section 4.1 of the paper)."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from dncm.core.channels import Channel
from dncm.core.symbols import Word


class ChannelHints(NamedTuple):
    """The hints on one channel, as parallel arrays. Weight 0 means no hint, so zeros are valid padding."""

    steps: Int[np.ndarray, "*examples hints"]
    values: Int[np.ndarray, " ..."]
    weights: Float[np.ndarray, "*examples hints"]


class Subtrace(NamedTuple):
    """The hints of one example, by channel. With an additional first axis, those of many examples.

    Attributes:
        channels: For each channel name, a named tuple of the arrays `steps`, `values` and `weights`, with one
            row per hint. A weight of 0 means no hint, so zeros are valid padding.

    Examples:
        >>> hints = dncm.Subtrace.of(read=([0, 2], [0, 1], [1, 1]), write=([1], [3], [1]))
        >>> hints.at(np.array([True, True, False])).places()
        [('read', 0), ('write', 0)]
    """

    channels: Mapping[str, ChannelHints]

    @staticmethod
    def of(**channels: tuple[ArrayLike, ArrayLike, ArrayLike]) -> Subtrace:
        """Create a subtrace from lists or arrays.

        Args:
            **channels: For each channel name, a triple of the hints' steps, encoded values and weights.
        """
        hints = {
            name: ChannelHints(
                np.asarray(steps, np.int32), np.asarray(values, np.int32), np.asarray(weights, np.float32)
            )
            for name, (steps, values, weights) in channels.items()
        }
        return Subtrace(hints)

    def on(self, names: Collection[str]) -> Subtrace:
        """Return a subtrace with only the channels in `names`."""
        return Subtrace({name: hints for name, hints in self.channels.items() if name in names})

    def at(self, chosen: Bool[np.ndarray, "*examples steps"]) -> Subtrace:
        """Return a subtrace that keeps only the hints at some steps. The others get the weight 0.

        Args:
            chosen: A Boolean mask over the steps.
        """
        return self.keeping(lambda name, hints: np.take_along_axis(chosen, hints.steps, axis=-1))

    def keeping(self, kept: Callable[[str, ChannelHints], ArrayLike]) -> Subtrace:
        """Return a subtrace of the same shapes, in which the dropped hints have the weight 0.

        Args:
            kept: A function from a channel's name and its hints to a mask of the hints to keep.
        """
        masked = {
            name: hints._replace(weights=np.where(kept(name, hints), hints.weights, np.float32(0)))
            for name, hints in self.channels.items()
        }
        return Subtrace(masked)

    def places(self) -> list[tuple[str, int]]:
        """Return the channel name and the row index of every hint with a non-zero weight, in one example."""
        return [
            (name, int(row)) for name, hints in self.channels.items() for row in np.flatnonzero(hints.weights)
        ]


class Demonstration(NamedTuple):
    """The recorded run of a teacher on one problem.

    Attributes:
        answer: The teacher's answer.
        hints: The full trace: every hint of the run, on every channel.
        corners: A mask of the steps that the hint kind "corner" selects, such as those where a head changes
            direction.
        feedback: The feedback that the controller would have received at each step, or None if the reference
            machine cannot compute it.
    """

    answer: Word
    hints: Subtrace
    corners: Bool[np.ndarray, " steps"]
    feedback: Float[np.ndarray, "steps feedback"] | None = None


class Trace(eqx.Module):
    """The channels that `unroll` recorded. `trace[name]` is the array of the channel `name`.

    Attributes:
        channels: For each recorded channel's name, an array whose first axis is the step.
        live: A mask that is true for the real steps, and false for padding.
    """

    channels: Mapping[str, Shaped[Array, "steps ..."]]
    live: Bool[Array, " steps"]

    def __getitem__(self, name: str) -> Shaped[Array, "steps ..."]:
        return self.channels[name]


type HintLoss = Callable[[Mapping[str, Channel], Trace, Subtrace], Float[Array, ""]]
