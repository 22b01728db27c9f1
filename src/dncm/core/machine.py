"""A neural computational machine: a controller, a processor and a loss (section 2 of the paper)."""

import abc
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
lazy import optax

from dncm.core.channels import Channel
from dncm.core.controllers import Controller
from dncm.core.hint_format import HintFormat
from dncm.core.hints import HintKind
from dncm.core.limits import Limits
from dncm.core.settings import MachineSettings
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Demonstration, Trace
from dncm.core.task import Task
from dncm.core.types import Json, SettingValue

type OptimiserFactory = staticmethod[[float], optax.GradientTransformation]
"""A static method from a learning rate to an Optax optimiser."""


class Episode(NamedTuple):
    """A problem encoded as arrays, ready to run.

    Episodes are padded with zeros along every axis, so appended zeros must not change what a machine does.

    Attributes:
        inputs: A pytree of arrays whose first axis is the step. `Machine.control` receives one row per step.
        steps: The number of real steps, as a scalar array. Later rows of `inputs` are padding.
        setup: A pytree of arrays, from which `Processor.start` builds the initial memory.
    """

    inputs: PyTree
    steps: Int[np.ndarray, ""]
    setup: PyTree


class Example(NamedTuple):
    """A problem and its answer encoded as arrays, ready to train on.

    Attributes:
        episode: The encoded problem.
        target: A pytree of arrays that encodes the answer. `Machine.score` receives it.
    """

    episode: Episode
    target: PyTree


class Score(NamedTuple):
    """A machine's loss and correctness on one example, as scalars.

    Attributes:
        loss: The task loss, which excludes the hint loss.
        exact: Whether the whole answer is correct.
        entropy: The entropy of the commands. Training rewards it by the setting `entropy_bonus`.
    """

    loss: Float[Array, ""]
    exact: Bool[Array, ""]
    entropy: Float[Array, ""] | float = 0.0


class Processor(eqx.Module):
    """The part of a machine that executes commands on a memory, and returns feedback: π of equation 2.

    It is an Equinox module. A subclass defines `start` and `__call__`. The feedback and the memory must keep
    their shapes from step to step.
    """

    @abc.abstractmethod
    def start(self, setup: PyTree) -> tuple[Float[Array, " feedback"], PyTree]:
        """Initialise the memory for an episode.

        Args:
            setup: The episode's `setup`.

        Returns:
            The feedback vector for the first step, and the initial memory, which is any pytree of arrays.
        """

    @abc.abstractmethod
    def __call__(self, command: PyTree, memory: PyTree) -> tuple[Float[Array, " feedback"], PyTree]:
        """Execute one command.

        Args:
            command: The command that `Machine.control` returned.
            memory: The memory before this step.

        Returns:
            The feedback vector for the next step, and the new memory.
        """


class NoProcessor(Processor):
    """The processor of a machine that is only a network. It has no memory, and its feedback is empty."""

    def start(self, setup: PyTree) -> tuple[Float[Array, " 0"], None]:
        return jnp.zeros(0), None

    def __call__(self, command: PyTree, memory: None) -> tuple[Float[Array, " 0"], None]:
        return self.start(None)


def create_adam(learning_rate: float) -> optax.GradientTransformation:
    """Return `optax.adam(learning_rate)`. This wrapper defers the import of Optax until it is called."""
    return optax.adam(learning_rate)


class Machine(eqx.Module):
    """The base class of machines: a controller, a processor and a loss.

    It is an Equinox module, whose arrays are the weights. A subclass defines `__init__`, `control`,
    `channels` and `score`. To be trained and run, it also needs the methods of `Scanned`, which every
    `SequenceMachine` has, or those of `Pooled` and `Interpreted`. It may add those of `Roundable`,
    `Teachable`, `Drawable`, `Diagrammed`, `Extractable`, `Provable`, `Fusable` and `CallsInFiles`. These are
    protocols: define their methods, and do not inherit from them.

    Args:
        task: The task. The shapes of the weights may depend on its alphabets, but not on its sizes.
        settings: An instance of the machine's `Settings`.
        controller: The controller class to instantiate.
        key: A JAX random key for the initial weights.

    Attributes:
        name: The machine's name in `config.json` and in messages.
        Settings: The subclass of `MachineSettings` that declares the machine's settings and their defaults.
        training_defaults: The machine's overrides of the default training settings, by name.
        scored_channels: The names of the channels that `score` reads.
        limits: The maximum input lengths for training, soft running and drawing.
        takes_memories: Whether its problems are whole memories of integers, instead of words over an
            alphabet.
        fills_gpu: Whether a single run has enough parallel work to be faster on a GPU.
        descent: A static method from a learning rate to an Optax optimiser. By default, Adam.
        controller: A `Controller`, or None.
        processor: A `Processor`.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[MachineSettings]] = MachineSettings
    training_defaults: ClassVar[Mapping[str, SettingValue]] = {}
    scored_channels: ClassVar[tuple[str, ...]]
    limits: ClassVar[Limits] = Limits()
    takes_memories: ClassVar[bool] = False
    fills_gpu: ClassVar[bool] = False
    descent: ClassVar[OptimiserFactory] = staticmethod(create_adam)

    controller: eqx.AbstractVar[Controller | None]
    processor: eqx.AbstractVar[Processor]

    @abc.abstractmethod
    def __init__(
        self, task: Task, settings: MachineSettings, controller: type[Controller], *, key: PRNGKeyArray
    ) -> None: ...

    @abc.abstractmethod
    def control(
        self, feedback: Float[Array, " feedback"], state: Float[Array, " state"], shown: PyTree
    ) -> tuple[PyTree, Float[Array, " state"], PyTree]:
        """Compute one step of the controller: κ of equation 2.

        Args:
            feedback: The processor's feedback from the previous step.
            state: The controller's state, which starts as zeros.
            shown: This step's row of the episode's `inputs`.

        Returns:
            The command for the processor, the next state, and the step's output. The command and the output
            may be any pytrees of arrays.
        """

    @abc.abstractmethod
    def channels(self) -> Mapping[str, Channel]:
        """Return the channels that can be recorded, drawn or hinted, by name."""

    @abc.abstractmethod
    def score(self, trace: Trace, target: PyTree) -> Score:
        """Score one example. JAX must be able to differentiate the loss.

        Args:
            trace: The recorded `scored_channels` of the run. `trace.live` excludes the padding steps.
            target: The example's `target`.
        """

    @classmethod
    def settled(cls, task: Task, settings: Any) -> MachineSettings:  # noqa: ANN401, since overrides narrow it
        """Return the settings that a run on `task` uses and records. By default, `settings` unchanged.

        Args:
            task: The task to train on.
            settings: The requested settings, as an instance of the machine's `Settings`.
        """
        return settings

    def trainable(self) -> PyTree:
        """Return an Equinox filter that selects the weights to train. By default, all float arrays."""
        return eqx.is_inexact_array

    def perturbed(self, episode: Episode, key: PRNGKeyArray) -> Episode:
        """Apply the randomness of training, such as dropout, to an episode. By default there is none.

        Args:
            episode: The episode, as JAX arrays.
            key: The JAX random key to draw from.
        """
        return episode

    def default_step_limit(self, task: Task, lengths: Collection[tuple[int, int]] = ()) -> StepLimit:
        """Return the number of steps after which a run is stopped, as a function of the input length.

        During a run, the machine finds the effective limit in `task.step_limit`.

        Args:
            task: The task that is run.
            lengths: Pairs of an input length and an answer length that the limit must allow for.
        """
        return StepLimit()

    def hint_kinds(self) -> Mapping[str, HintKind]:
        """Return the machine's hint kinds, by the names that `hints` and `--hints` accept."""
        return {}

    def check_learnable(self, demonstrations: Iterable[Demonstration]) -> None:
        """Raise `UserError` if a teacher's `demonstrations` depend on what the controller cannot observe."""

    def hint_format(self) -> HintFormat:
        """Return the format of its hints in example files. By default, it is derived from `channels`."""
        return HintFormat(self.channels())

    @classmethod
    def settings_for(cls, hints: Sequence[tuple[str, Json]]) -> dict[str, SettingValue]:
        """Return the machine settings that an example file's hints require, such as more heads.

        Args:
            hints: The distinct pairs of a channel and a value in the file, unparsed.
        """
        return {}
