"""The interface that a machine implements to train in a kernel: its network layout and its processor."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dncm.core.machine import Example, Machine
from dncm.kernels.compiling import dispatch_to_method
from dncm.kernels.network import Network
from dncm.kernels.views import Row, View, copied

TASK_LOSS, HINT_LOSS, MISTAKES, ENTROPY = range(4)  # indices in `Place.tally`


class Place(NamedTuple):
    """One step of one example, as the four methods of a `KernelProcessor` receive it.

    Attributes:
        example: The index of the example in its chunk.
        moment: The flat index of the step among those of all the chunk's examples: its row in `by_moment`.
        step: The index of the step in its example.
        steps: The number of steps of the example.
        values: The network's record of this step. A `Span` gives the columns of each value.
        slopes: The loss's gradient by each of `values`. Both start as zeros.
        memory: A buffer for whatever the processor stores of this step. It is not cleared.
        before: The `memory` of the previous step. At step 0 the processor must initialise it.
        carried: A buffer for the backward pass, such as for the gradient of `memory`. It is zeros at the last
            step, and each step passes it to the previous one.
        tally: The example's accumulators, at `TASK_LOSS`, `HINT_LOSS`, `MISTAKES` and `ENTROPY`.
        weights: All weights, as one row. `Network.reserve` returns the offset of the processor's weights.
        gradient: The loss's gradient by each of `weights`, to add to.
        share: The example's fraction of the batch's loss. Multiply the example's gradients by it.
        entropy_bonus: The value of the setting `entropy_bonus` in this update.
    """

    example: int
    moment: int
    step: int
    steps: int
    values: Row[float]
    slopes: Row[float]
    memory: Row[float]
    before: Row[float]
    carried: Row[float]
    tally: Row[float]
    weights: Row[float]
    gradient: Row[float]
    share: float
    entropy_bonus: float


class KernelProcessor(Protocol):
    """A `NamedTuple` of numbers, views and nested such tuples, with four methods that Numba compiles."""

    def show(self, at: Place, /) -> None:
        """Write the step's input to the record."""

    def step(self, at: Place, /) -> None:
        """Execute the network's command, and write the feedback to the record."""

    def hint(self, at: Place, channel: int, place: int, choice: int, weight: float, /) -> float:
        """Return one hint's loss, and add its gradient times `weight`. `place` is 0 except for `ChoiceAt`."""

    def step_back(self, at: Place, /) -> None:
        """Accumulate the task's loss at this step, and add the gradients of the network's outputs."""


class Prepared(NamedTuple):
    """The result of `Fusion.prepare`.

    Attributes:
        processor: A `NamedTuple` of numbers, views and nested such tuples, with the methods `show`, `step`,
            `hint` and `step_back`.
        memory: The number of floats that `Place.memory` needs.
        carried: The number of floats that `Place.carried` needs.
    """

    processor: KernelProcessor
    memory: int
    carried: int


class Fusion(abc.ABC):
    """A machine reimplemented for the fused CPU kernel, which trains it in one Numba loop.

    A machine's `cpu_fusion` returns a subclass. The shortest example is
    `dncm/machines/baselines/seq2seq_kernel.py`. The modules named here are in `dncm.kernels`.

    The kernel stores one flat row of floats for each step, its *record*. The subclass's constructor defines
    the layout of the record by adding the machine's layers to a `network.Network`: `given` allocates columns
    for an input, `recurrent` for the feedback, and `controller`, `linear` and `product` apply weights. Each
    returns the `Span` of its columns. The kernel differentiates these layers, adds the noise and runs Adam.

    The processor is written by hand, as four methods of a `NamedTuple` that `prepare` returns. Numba compiles
    them. Each receives a `fusion.Place`, `at`, with the record in `at.values` and the loss's gradient by the
    record in `at.slopes`:

    - `show(at)` writes the step's input to the record, before the layers run.
    - `step(at)` executes the command that the layers computed, and writes the feedback to the record.
    - `hint(at, channel, place, choice, weight)` returns one hint's loss, and adds its gradient times
      `weight`. It runs in the backward pass, just before that step's `step_back`.
    - `step_back(at)` adds the task's loss to `at.tally`, and adds the gradients of the command and output.

    Convert arrays with `views.copied` or `fusion.by_moment`. There are no bounds checks. Each thread gets a
    copy of the tuple, so an array may serve as a scratch buffer within one call.
    `functions` has `copy`, `softmax` and `cross_entropy`, `products` has matrix products, and `signs` has
    the loss of a `Timeline`. Decorate your helper functions with `compiling.kernel`. Put all this in a
    module that `cpu_fusion` imports: it is then compiled once, and again only when dncm or one of your
    imported modules changes. In a notebook, or in the file that `--machine` names, every process compiles it.

    A kernel trains every weight, and does not call `trainable` or `perturbed`. It is used only with a
    built-in controller, Adam, the default hint loss and float32 weights. Check that training gives the same
    losses with `fused=False`.

    Args:
        numbered: The machine, with every weight replaced by a distinct integer index. Pass its layers to
            `network`, which derives the offset of each weight from those indices.
        network: Must receive every weight exactly once. `reserve` takes those that the four methods use.

    Attributes:
        channels: The names of all channels that can have hints. `hint` receives an index into this tuple.
    """

    channels: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def __init__(self, numbered: Machine, network: Network) -> None: ...

    @abc.abstractmethod
    def prepare(self, groups: Sequence[Example], forced: np.ndarray | None) -> Prepared:
        """Pack one chunk, the examples of up to 100 updates, for the kernel.

        Args:
            groups: The examples, padded and stacked along a first axis. There is one group, or for a `Pooled`
                machine one for each pool.
            forced: In a warm-up, the teacher's feedback by example and step, which `show` must write instead
                of the processor's feedback. Otherwise None.

        Returns:
            A `fusion.Prepared`: the tuple with the four methods, and the sizes of its buffers.
        """


def by_moment(groups: Sequence[Example], pick: Callable[[Example], np.ndarray]) -> View[Any]:
    """Concatenate per-step data without its padding, so that `Place.moment` indexes it.

    Args:
        groups: The stacked examples that `Fusion.prepare` receives.
        pick: Returns an array of shape [examples, steps] or [examples, steps, columns] for a group.
    """
    unpadded_arrays = []
    for group in groups:
        array = pick(group)
        is_real_step = np.arange(array.shape[1])[None, :] < group.episode.steps[:, None]
        unpadded_arrays.append(array[is_real_step])
    return copied(np.concatenate(unpadded_arrays))


# The training loop calls the processor's methods through these functions.


@dispatch_to_method("show")
def call_show(processor: KernelProcessor, at: Place) -> None:
    processor.show(at)


@dispatch_to_method("step")
def call_step(processor: KernelProcessor, at: Place) -> None:
    processor.step(at)


@dispatch_to_method("hint")
def call_hint(
    processor: KernelProcessor, at: Place, channel: int, place: int, choice: int, weight: float
) -> float:
    return processor.hint(at, channel, place, choice, weight)


@dispatch_to_method("step_back")
def call_step_back(processor: KernelProcessor, at: Place) -> None:
    processor.step_back(at)
