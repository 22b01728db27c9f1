"""The inputs and results of a chunk of updates, which the JAX backend and the CPU kernels share."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from dncm.core.limits import require_memory
from dncm.core.machine import Example, Machine
from dncm.core.subtrace import Subtrace

UPDATES_PER_CHUNK = 100  # updates per compiled call, and between two checkpoints


class Batch(NamedTuple):
    """Padded examples and their hints, stacked along a first axis. Without that axis, a single example."""

    example: Example
    subtrace: Subtrace
    forced: Float[np.ndarray, "*examples steps feedback"] | None = None  # the teacher's feedback


class Chunk(NamedTuple):
    """The batches and schedule values of consecutive updates.

    All fields are arrays, so that other seeds and settings reuse the compiled program.
    """

    batches: tuple[Batch, ...]  # one for each padded shape, with a first axis of updates * batch size
    steps: Int[np.ndarray, " updates"]
    learning_rate_factor: Float[np.ndarray, " updates"]
    feedback_noise: Float[np.ndarray, " updates"]
    state_noise: Float[np.ndarray, " updates"]
    entropy_bonus: Float[np.ndarray, " updates"]
    gradient_deviation: Float[np.ndarray, " updates"] | None
    hint_weight: Float[np.ndarray, ""]
    update_count: Int[np.ndarray, ""]  # the number of updates to make, which is smaller in the last chunk
    key: UInt32[np.ndarray, " 2"]


class Learner(NamedTuple):
    """The state that an update changes: the weights in `machine`, and the state of the `optimiser`."""

    machine: Machine
    optimiser: PyTree


class Losses(NamedTuple):
    """The total loss and its terms. `task_loss` and `accuracy` are None under teacher forcing."""

    loss: Float[Array, ""]
    task_loss: Float[Array, ""] | None
    hint_loss: Float[Array, ""]
    accuracy: Float[Array, ""] | None
    entropy: Float[Array, ""] | float


class UpdateBackend[Prepared](Protocol):
    """Executes chunks of updates. `Prepared` is the backend's own representation of a chunk."""

    def prepare_chunk(self, chunk: Chunk) -> Prepared:
        """Convert `chunk` for the other two methods. This may run concurrently with the previous chunk."""

    def compile_chunk(self, learner: Learner, prepared: Prepared) -> None:
        """Compile for the shapes of `learner` and `prepared`, so that `start_chunk` does not."""

    def start_chunk(self, learner: Learner, prepared: Prepared) -> Callable[[], tuple[Learner, Losses]]:
        """Start the updates without blocking, and return a function that waits for their result."""


def require_memory_for_batches(byte_count: float, step_count: int, batch_size: int) -> None:
    """Raise `UserError` if `byte_count` exceeds the memory limit. The other arguments are for the message."""
    require_memory(
        byte_count,
        lambda: f"Batches of {batch_size:,} examples of up to {step_count:,} steps",
        "Lower `batch_size` or the sizes, or the task's `silent_steps`, `step_limit` or `memory_size`.",
    )
