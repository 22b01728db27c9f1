"""The two ways to run a machine: `unroll` records channels, and `execute` runs until it halts."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from dncm.core.machine import Episode, Machine
from dncm.core.padding import pad_to_power_of_two, stack_padded
from dncm.core.protocols import get_machine_method
from dncm.core.subtrace import Trace
from dncm.runtime.user_code import make_user_error

EXECUTION_BATCH_SIZE = 25  # episodes per call of `execute_batch`
MAX_BATCHED_STEPS = 256  # per episode in such a batch


class State(NamedTuple):
    """The values that one step passes to the next. `controller` is the controller's state."""

    feedback: Float[Array, " feedback"]
    controller: Float[Array, " state"]
    memory: PyTree


class Noise(NamedTuple):
    """A random key, and the standard deviations of Gaussian noise on the controller's feedback and state.

    The noise pushes the controller towards discrete representations.
    """

    key: PRNGKeyArray
    feedback: Float[Array, ""]
    state: Float[Array, ""]


class Outcome(NamedTuple):
    """The result of `execute`.

    Attributes:
        steps: The number of steps taken.
        halted: Whether the machine halted within the step limit.
        emitted: The integer that each step emitted, followed by padding.
        state: The state after the last step.
    """

    steps: Int[Array | np.ndarray, ""]
    halted: Bool[Array | np.ndarray, ""]
    emitted: Int[Array | np.ndarray, " limit"]
    state: State


def create_initial_state(machine: Machine, episode: Episode) -> State:
    """Return the state before the first step of `episode`."""
    start = machine.processor.start
    feedback, memory = _check_return_value(start, start(episode.setup), feedback=None, memory=None)
    return State(feedback, jnp.zeros(machine.controller.state_size if machine.controller else 0), memory)


def _run_step(machine: Machine, state: State, step_input: PyTree) -> tuple[State, dict[str, PyTree]]:
    """Compute equation 2. Return the next state, and the step's four components by name."""
    controlled = machine.control(state.feedback, state.controller, step_input)
    command, controller, output = _check_return_value(
        machine.control, controlled, command=None, state=state.controller, output=None
    )
    method = type(machine.processor).__call__
    processed = machine.processor(command, state.memory)
    feedback, memory = _check_return_value(method, processed, feedback=state.feedback, memory=state.memory)
    components = {"command": command, "feedback": feedback, "output": output, "memory": memory}
    return State(feedback, controller, memory), components


def _check_return_value(
    method: Callable[..., object], returned: object, **templates: PyTree
) -> tuple[PyTree, ...]:
    """Return the tuple that `method` `returned`, or raise `UserError` if it does not match `templates`.

    The tuple must have one item per template, with the same leaf shapes. A template of None matches any item.
    """
    if not isinstance(returned, tuple | list) or len(returned) != len(templates):
        raise make_user_error(
            method, f"`{method.__name__}` must return these, in order: {', '.join(templates)}."
        )
    for item, (name, template) in zip(returned, templates.items(), strict=True):
        expected, actual = (list(map(jnp.shape, jax.tree.leaves(tree))) for tree in (template, item))
        if template is not None and expected != actual:
            raise make_user_error(
                method,
                f"`{method.__name__}` turns a {name} of the shapes {expected} into {actual}. "
                "Keep its shapes.",
            )
    return tuple(returned)


def _get_padded_length(episode: Episode) -> int:
    return len(jax.tree.leaves(episode.inputs)[0])


@eqx.filter_jit
def unroll(
    machine: Machine,
    episode: Episode,
    record: tuple[str, ...],
    noise: Noise | None = None,
    forced: Float[Array | np.ndarray, "steps feedback"] | None = None,
) -> Trace:
    """Run all steps of an episode differentiably, and record some channels.

    Unlike `execute`, it does not stop when the machine halts.

    Args:
        machine: The machine, with its weights.
        episode: The problem as arrays, from the machine's `episode` or `example`.
        record: The names of the channels to record, from `machine.channels()`.
        noise: For training: a named tuple of a random `key`, and the standard deviations of Gaussian noise on
            the controller's `feedback` and `state`. With it, `machine.perturbed` is also applied.
        forced: For teacher forcing: the feedback of each step, which replaces the processor's.

    Returns:
        A `Trace` with one array for each name in `record`, whose first axis is the step.

    Examples:
        >>> model = dncm.train("ntm/copy", hints="address", steps=600, progress=False)
        >>> episode = model.machine.episode(model.task, (1, 0, 1), steps=8)
        >>> dncm.unroll(model.machine, episode, ("output",))["output"].shape
        (8, 3)
    """
    channels = machine.channels()
    if noise is not None:
        episode = machine.perturbed(episode, jax.random.fold_in(noise.key, 1))
    initial_state = create_initial_state(machine, episode)
    length = _get_padded_length(episode)

    noise_samples = None
    if noise is not None:
        # A single draw in row-major order, so that padding does not change the noise of the real steps.
        feedback_size = len(initial_state.feedback)
        normal = jax.random.normal(noise.key, (length, feedback_size + len(initial_state.controller)))
        noise_samples = noise.feedback * normal[:, :feedback_size], noise.state * normal[:, feedback_size:]

    if forced is not None:
        forced = jnp.pad(forced[:length], ((0, max(length - len(forced), 0)), (0, 0)))

    def scan_step(state: State, scanned: tuple[PyTree, PyTree, PyTree]) -> tuple[State, dict[str, Array]]:
        step_input, step_noise, forced_feedback = scanned
        if forced_feedback is not None:
            state = state._replace(feedback=forced_feedback)
        if step_noise is not None:
            state = State(state.feedback + step_noise[0], state.controller + step_noise[1], state.memory)
        state, components = _run_step(machine, state, step_input)
        return state, {name: channels[name].read(components[channels[name].component]) for name in record}

    _, recorded = jax.lax.scan(scan_step, initial_state, (episode.inputs, noise_samples, forced))
    return Trace(recorded, jnp.arange(length) < episode.steps)


def execute(machine: Machine, episode: Episode) -> Outcome:
    """Run a machine until it halts or reaches the episode's step limit, without recording channels.

    Args:
        machine: The machine, with its weights.
        episode: The problem as arrays, from the machine's `episode`.

    Returns:
        A named tuple of NumPy arrays: the number of `steps` taken, whether it `halted`, the integer that each
        step `emitted` (followed by padding), and the last `state`, which contains the `memory`. The machine's
        `answer` converts them to a word.
    """
    outcome = _execute_compiled(machine, pad_to_power_of_two(episode))
    return jax.tree.map(np.asarray, outcome)


def execute_batch(machine: Machine, episodes: Sequence[Episode], min_setup_length: int) -> list[Outcome]:
    """Run up to `EXECUTION_BATCH_SIZE` episodes of at most `MAX_BATCHED_STEPS` steps together.

    This is far faster than `execute` for short episodes only, because each step copies the whole memory. The
    first axis of each setup array is padded to at least `min_setup_length`.
    """
    stacked = stack_padded([*episodes, *[episodes[0]] * (EXECUTION_BATCH_SIZE - len(episodes))])
    stacked = stacked._replace(
        inputs=pad_to_power_of_two(stacked.inputs, 1, MAX_BATCHED_STEPS),
        setup=pad_to_power_of_two(stacked.setup, 1, min_setup_length),
    )
    arrays, structure = jax.tree.flatten(_execute_batch_compiled(machine, stacked))
    rows = zip(*map(np.asarray, arrays), strict=True)
    return [jax.tree.unflatten(structure, row) for row in islice(rows, len(episodes))]


@eqx.filter_jit
def _execute_batch_compiled(machine: Machine, episodes: Episode) -> Outcome:
    return jax.vmap(lambda episode: _execute_compiled(machine, episode))(episodes)


@eqx.filter_jit
def _execute_compiled(machine: Machine, episode: Episode) -> Outcome:
    def advance_outcome(outcome: Outcome) -> Outcome:
        step_input = jax.tree.map(lambda inputs: inputs[outcome.steps], episode.inputs)
        state, components = _run_step(machine, outcome.state, step_input)
        emitted, halted = get_machine_method(machine, "conclude")(components["output"], step_input)
        return Outcome(
            outcome.steps + 1, halted, jnp.asarray(outcome.emitted).at[outcome.steps].set(emitted), state
        )

    emitted_buffer = jnp.zeros(_get_padded_length(episode), int)
    initial_outcome = Outcome(
        jnp.zeros((), int), jnp.zeros((), bool), emitted_buffer, create_initial_state(machine, episode)
    )
    return jax.lax.while_loop(
        lambda outcome: ~outcome.halted & (outcome.steps < episode.steps), advance_outcome, initial_outcome
    )
