"""Channels: the parts of a step that can be recorded, and how a hint on one is scored."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Scalar

type Component = Literal["command", "feedback", "output", "memory"]


@dataclass(frozen=True)
class ValueType(abc.ABC):
    """The type of a channel's hint values. The last integer of a value is the index of an option.

    Attributes:
        options: The number of options, or a function from an episode's setup to that number.
        log_probs: Converts one recorded array to the log-probabilities of the options.
        names: The labels of the options in example files and teachers. By default, their indices.
        shape: The shape of one hint's value.
    """

    shape: ClassVar[tuple[int, ...]]

    options: int | Callable[[PyTree], int]
    log_probs: Callable[[Array], Float[Array, " options"]] = jax.nn.log_softmax
    names: Sequence[object] = field(default=(), kw_only=True)

    def count_options(self, setup: PyTree) -> int:
        """Return the number of options in the episode with this `setup`."""
        return self.options(setup) if callable(self.options) else self.options

    @abc.abstractmethod
    def loss(self, recorded: Float[Array, "steps ..."], step: Scalar, value: Int[Array, " ..."]) -> Scalar:
        """Return the cross-entropy of the hint `value` at `step`, given the channel's `recorded` array."""

    def sample_wrong_value(
        self, value: Int[np.ndarray, " ..."] | np.integer, setup: PyTree, rng: np.random.Generator
    ) -> Int[np.ndarray, " ..."]:
        """Return `value` with another option, drawn uniformly from those of the episode with `setup`."""
        wrong_value = np.array(value)
        wrong_value.flat[-1] = sample_other_choice(wrong_value.flat[-1], self.count_options(setup), rng)
        return wrong_value


class Choice(ValueType):
    """The value type of hints that select one option, such as the cell under a head (equation 11).

    Attributes:
        options: The number of options, or a function from an episode's setup to that number.
        log_probs: Converts one step of the channel to the log-probabilities of the options. The default
            treats the array as logits.
        names: The labels of the options in example files and teachers. By default, their indices.
        shape: The shape of a hint's value, which is a scalar.
    """

    shape = ()

    def loss(self, recorded: Float[Array, "steps ..."], step: Scalar, value: Int[Array, ""]) -> Scalar:
        return -self.log_probs(recorded[step])[value]


class ChoiceAt(ValueType):
    """The value type of hints that give an index and an option, such as a cell and its symbol.

    The channel's array has one row for each index. The loss is equation 12 of the paper.

    Attributes:
        options: The number of options in each row, or a function from an episode's setup to that number.
        log_probs: Converts one row to the log-probabilities of the options. The default treats the row as
            logits.
        names: The labels of the options in example files and teachers. By default, their indices.
        shape: The shape of a hint's value, which is the pair (index, option).
    """

    shape = (2,)

    def loss(
        self, recorded: Float[Array, "steps cells ..."], step: Scalar, value: Int[Array, " 2"]
    ) -> Scalar:
        return -self.log_probs(recorded[step, value[0]])[value[1]]


@dataclass(frozen=True)
class Channel:
    """An array within a machine's step that can be recorded, drawn and hinted, such as a head's position.

    Attributes:
        component: The part of the step that contains the array. "command" and "output" are returned by
            `Machine.control`, and "feedback" and "memory" by the processor.
        read: A function from that component to the array.
        hints: The type of its hint values, a `Choice` or a `ChoiceAt`. With None, it takes no hints.

    Examples:
        >>> actions = dncm.Choice(3, names=("push", "keep", "pop"))
        >>> action = dncm.Channel("command", lambda command: command["action"], actions)
    """

    component: Component
    read: Callable[[PyTree], Array]
    hints: ValueType | None = None


def sample_other_choice(choice: int | np.integer, option_count: int, rng: np.random.Generator) -> int:
    """Sample an index below `option_count` that differs from `choice`, unless there is only one option."""
    return int((choice + rng.integers(1, max(option_count, 2))) % option_count)
