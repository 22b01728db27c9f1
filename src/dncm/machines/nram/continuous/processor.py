"""The NRAM's processors: a soft one on distributions for training, and a rounded one on integers.

A command is each wire's log-probabilities over the sources. The feedback is P(register = 0).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dncm.core.machine import Processor
from dncm.machines.nram.circuit import CircuitLayout, build_arithmetic_modules

type Distribution = Float[Array, " values"]
type Command = Float[Array, "wires sources"]

LOG_EPSILON = 1e-8  # added to a probability before its logarithm is taken
HALT_BIAS = -2  # makes an untrained machine unlikely to halt, so that late steps get a gradient


class PaddedMemory(NamedTuple):
    """A problem or an answer. `cells` is the memory size M, and `values[cells:]` is padding."""

    values: Int[np.ndarray | Array, "*examples cells"]
    cells: Int[np.ndarray | Array, " *examples"]


class ComputerState(NamedTuple):
    """The registers and the memory. In `SoftComputer` they have a last axis over the values 0 to M-1."""

    registers: Array
    memory: Array
    cell_count: Int[Array, ""]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _clip_gradient(values: Array, bound: float) -> Array:
    """Return `values`. In the backward pass, clip each element of their gradient to ±`bound`."""
    return values


_clip_gradient.defvjp(
    lambda values, bound: (values, None), lambda bound, _, gradient: (jnp.clip(gradient, -bound, bound),)
)


class SoftComputer(Processor):
    """The differentiable processor: each value is a distribution, and each wire a mixture of its sources."""

    board: CircuitLayout = eqx.field(static=True)
    gradient_bound: float = eqx.field(static=True)

    def start(self, setup: PaddedMemory) -> tuple[Float[Array, " registers"], ComputerState]:
        padded_length = len(setup.values)
        registers = jax.nn.one_hot(jnp.zeros(self.board.register_count, int), padded_length)
        memory = jax.nn.one_hot(setup.values, padded_length)
        return registers[:, 0], ComputerState(registers, memory, jnp.asarray(setup.cells))

    def __call__(
        self, command: Command, state: ComputerState
    ) -> tuple[Float[Array, " registers"], ComputerState]:
        probabilities = jnp.exp(command)
        memory = state.memory
        modules = build_soft_modules(state.cell_count, len(memory))
        modules["READ"] = lambda address: address @ state.memory
        outputs = list(state.registers)
        for name, wires in self.board.argument_wires.items():
            arguments: list[Distribution] = []
            if wires:
                arguments = list(probabilities[wires[0] : wires[-1] + 1, : len(outputs)] @ jnp.stack(outputs))
            if name == "WRITE":
                address, value = map(_normalize_distribution, arguments)
                memory = (1 - address[:, None]) * memory + jnp.outer(address, value)
                outputs.append(modules["ZERO"]())
            else:
                outputs.append(modules[name](*arguments))
        registers = probabilities[self.board.register_wires.start :] @ jnp.stack(outputs)
        registers = _clip_gradient(jax.vmap(_normalize_distribution)(registers), self.gradient_bound)
        memory = _clip_gradient(memory, self.gradient_bound)
        return registers[:, 0], ComputerState(registers, memory, state.cell_count)


def _normalize_distribution(distribution: Distribution) -> Distribution:
    """Rescale to a sum of 1, since each product of two distributions doubles the sum's rounding error."""
    return distribution / jnp.sum(distribution)


class RoundedComputer(Processor):
    """The discrete processor: each wire takes its argmax source, and a step accesses two cells."""

    board: CircuitLayout = eqx.field(static=True)

    def start(self, setup: PaddedMemory) -> tuple[Float[Array, " registers"], ComputerState]:
        registers = jnp.zeros(self.board.register_count, setup.values.dtype)
        state = ComputerState(registers, jnp.asarray(setup.values), jnp.asarray(setup.cells))
        return jnp.ones(self.board.register_count), state

    def __call__(
        self, command: Command, state: ComputerState
    ) -> tuple[Float[Array, " registers"], ComputerState]:
        layout = self.board
        sources = jnp.argmax(command, axis=-1)
        memory = state.memory
        modules = build_arithmetic_modules(state.cell_count, jnp.where)
        modules["READ"] = lambda address: state.memory[address]
        outputs = jnp.pad(state.registers, (0, len(layout.argument_wires)))
        for source, (name, wires) in enumerate(layout.argument_wires.items(), start=layout.register_count):
            arguments = [outputs[sources[wire]] for wire in wires]
            if name == "WRITE":
                memory = memory.at[arguments[0]].set(arguments[1])
            else:
                outputs = outputs.at[source].set(modules[name](*arguments))
        registers = outputs[sources[layout.register_wires.start :]]
        return (registers == 0).astype(float), ComputerState(registers, memory, state.cell_count)


def build_soft_modules(
    cell_count: Int[Array, ""], padded_length: int
) -> dict[str, Callable[..., Distribution]]:
    """Return each module except READ and WRITE, lifted to distributions, by name.

    The lifting is P(output = c) = Σ P(a) P(b) [module(a, b) = c]. No module costs more than the square of
    `padded_length`, and none subtracts probabilities, so that none is rounded below zero.

    Args:
        cell_count: The memory size M.
        padded_length: The length of a distribution. Its elements from `cell_count` on are 0.
    """
    values = np.arange(padded_length)
    is_first = values == 0
    is_last = values == cell_count - 1
    is_less = jnp.asarray(values[:, None] < values[None, :], float)

    def make_constant(value: int) -> Distribution:
        return jnp.asarray(values == value, float)

    def sum_below(a: Distribution) -> Distribution:
        """Return P(a < c) for each c."""
        return a @ is_less

    def sum_above(a: Distribution) -> Distribution:
        """Return P(a > c) for each c."""
        return is_less @ a

    def make_boolean(p_false: Float[Array, ""], p_true: Float[Array, ""]) -> Distribution:
        return p_false * make_constant(0) + p_true * make_constant(1)

    def reduce_modulo(probabilities: Float[Array, " sums"], min_value: int) -> Distribution:
        """Return the distribution mod M, from the `probabilities` of the integers from `min_value` on."""
        residues = (min_value + np.arange(len(probabilities))) % cell_count
        return jnp.sum(jnp.where(residues[:, None] == values[None, :], probabilities[:, None], 0), axis=0)

    return {
        "ZERO": lambda: make_constant(0),
        "ONE": lambda: make_constant(1),
        "TWO": lambda: make_constant(2),
        "INC": lambda a: jnp.where(
            is_first, jnp.sum(a, where=is_last), jnp.pad(a[:-1], (1, 0)) * (values < cell_count)
        ),
        "ADD": lambda a, b: reduce_modulo(_convolve_distributions(a, b), 0),
        "SUB": lambda a, b: reduce_modulo(_convolve_distributions(a, b[::-1]), 1 - padded_length),
        "DEC": lambda a: jnp.where(is_last, a[0], jnp.pad(a[1:], (0, 1))),
        "LT": lambda a, b: make_boolean(b @ (sum_above(a) + a), b @ sum_below(a)),
        "LE": lambda a, b: make_boolean(b @ sum_above(a), b @ (sum_below(a) + a)),
        "EQ": lambda a, b: make_boolean(b @ (sum_below(a) + sum_above(a)), b @ a),
        "MIN": lambda a, b: a * (sum_above(b) + b) + b * sum_above(a),
        "MAX": lambda a, b: a * (sum_below(b) + b) + b * sum_below(a),
    }


def _convolve_distributions(a: Distribution, b: Distribution) -> Float[Array, " sums"]:
    """Sum the antidiagonals of the outer product. When batched, XLA's convolution is far slower."""
    length = len(a)
    skewed = jnp.pad(jnp.outer(a, b), ((0, 0), (0, length))).ravel()[:-length]
    return skewed.reshape(length, 2 * length - 1).sum(axis=0)
