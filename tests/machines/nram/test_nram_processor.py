import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import create_untrained_run, list_arrays, list_batch_examples, pad_tree
from hypothesis import given, strategies as st
from jax.flatten_util import ravel_pytree

import dncm
from dncm.machines.nram.circuit import MODULE_ARITIES, CircuitLayout, Computer, build_arithmetic_modules
from dncm.machines.nram.continuous.machine import compute_halting_distribution
from dncm.machines.nram.continuous.processor import (
    ComputerState,
    PaddedMemory,
    RoundedComputer,
    SoftComputer,
    build_soft_modules,
)
from dncm.training.update import compute_losses

DEFINITIONS = {
    "ZERO": lambda: 0,
    "ONE": lambda: 1,
    "TWO": lambda: 2,
    "INC": lambda a: a + 1,
    "ADD": lambda a, b: a + b,
    "SUB": lambda a, b: a - b,
    "DEC": lambda a: a - 1,
    "LT": lambda a, b: a < b,
    "LE": lambda a, b: a <= b,
    "EQ": lambda a, b: a == b,
    "MIN": min,
    "MAX": max,
}
LAYOUT = CircuitLayout(3)
PADDED_LENGTH = 9
step_processor = jax.jit(lambda processor, command, state: processor(command, state))


def encode_command(sources):
    return np.where(np.eye(len(LAYOUT.sources))[list(sources)], 0, -1e9)


def test_module_order():
    assert list(MODULE_ARITIES) == ["READ", *DEFINITIONS, "WRITE"]


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("cell_count", [3, 7, PADDED_LENGTH])
def test_module_matches_brute_force_definition(name, cell_count):
    arguments = np.random.default_rng(cell_count).dirichlet(np.ones(cell_count), 2)[: MODULE_ARITIES[name]]
    expected = np.zeros(PADDED_LENGTH)
    for values in np.ndindex(*[cell_count] * MODULE_ARITIES[name]):
        result = DEFINITIONS[name](*values) % cell_count
        assert build_arithmetic_modules(cell_count)[name](*values) == result
        expected[result] += np.prod(
            [probabilities[value] for probabilities, value in zip(arguments, values, strict=True)]
        )
    padded_arguments = jnp.pad(arguments, ((0, 0), (0, PADDED_LENGTH - cell_count)))
    np.testing.assert_allclose(
        build_soft_modules(jnp.array(cell_count), PADDED_LENGTH)[name](*padded_arguments), expected, atol=1e-6
    )


def test_soft_read_and_write_match_definitions():
    rng = np.random.default_rng(0)
    registers = rng.dirichlet(np.ones(5), 3)
    memory = rng.dirichlet(np.ones(5), 5)
    address, value, _ = registers
    wiring = {"READ.a": "r1", "WRITE.a": "r0", "WRITE.b": "r1", "r0": "READ", "r1": "WRITE", "r2": "r0"}
    command = encode_command(LAYOUT.sources.index(wiring.get(wire, "r2")) for wire in LAYOUT.wires)
    feedback, state = step_processor(SoftComputer(LAYOUT, 1), command, ComputerState(registers, memory, 5))
    read = sum(probability * cell for probability, cell in zip(value, memory, strict=True))
    written = [
        (1 - probability) * cell + probability * value
        for probability, cell in zip(address, memory, strict=True)
    ]
    np.testing.assert_allclose(state.registers, [read, np.eye(5)[0], address], atol=1e-6)
    np.testing.assert_allclose(state.memory, written, atol=1e-6)
    np.testing.assert_allclose(feedback, [read[0], 1, address[0]], atol=1e-6)


@pytest.mark.parametrize(
    "processor", [SoftComputer(LAYOUT, 1), RoundedComputer(LAYOUT)], ids=["soft", "rounded"]
)
@given(cell_count=st.integers(3, PADDED_LENGTH), seed=st.integers(0, 2**31))
def test_random_circuits_match_reference_machine(processor, cell_count, seed):
    rng = np.random.default_rng(seed)
    computer = Computer(LAYOUT, rng.integers(cell_count, size=cell_count).tolist())
    _, state = processor.start(
        PaddedMemory(np.pad(np.array(computer.memory, np.int32), (0, PADDED_LENGTH - cell_count)), cell_count)
    )
    encode_values = (
        (lambda values: np.eye(PADDED_LENGTH)[values]) if isinstance(processor, SoftComputer) else np.array
    )
    for _ in range(10):
        sources = rng.integers(LAYOUT.source_counts).tolist()
        computer.execute_circuit(LAYOUT.prune_circuit(sources, halts=False))
        feedback, state = step_processor(processor, encode_command(sources), state)
        np.testing.assert_allclose(state.registers, encode_values(computer.registers), atol=1e-6)
        np.testing.assert_allclose(state.memory[:cell_count], encode_values(computer.memory), atol=1e-6)
        np.testing.assert_allclose(feedback, np.logical_not(computer.flags), atol=1e-6)


def test_soft_step_arrays_are_at_most_quadratic():
    processor = SoftComputer(LAYOUT, 1)
    cell_count = 64
    _, state = processor.start(PaddedMemory(np.zeros(cell_count, np.int32), cell_count))
    equations = jax.make_jaxpr(processor)(encode_command([0] * len(LAYOUT.wires)), state).eqns
    assert max(out.aval.size for equation in equations for out in equation.outvars) <= 2 * cell_count**2


def test_last_step_takes_remaining_halt_probability():
    halt_probabilities = np.array([0.2, 0.5, 0.1, 0.9])
    distribution = compute_halting_distribution(
        jnp.log(halt_probabilities / (1 - halt_probabilities)), jnp.array([True, True, True, False])
    )
    np.testing.assert_allclose(distribution, [0.2, 0.8 * 0.5, 0.8 * 0.5, 0], atol=1e-6)


def test_loss_matches_equations_6_and_13():
    _, machine, batches = create_untrained_run("nram/access", hints="corner")
    row = list_batch_examples(batches, 0)[0]
    trace = dncm.unroll(machine, row.example.episode, ("halt", "memory", "wires"))
    memory = np.array(trace["memory"])
    wires = np.array(trace["wires"])
    halt_probabilities = jax.nn.sigmoid(trace["halt"])
    answer = row.example.target.values[: row.example.target.cells]
    likelihoods = np.log(memory[:, np.arange(len(answer)), answer]).sum(axis=1)

    def compute_circuit_loss(step, wiring):
        layout = machine.board
        return -sum(
            wires[step, layout.wires.index(wire), layout.sources.index(source)]
            for wire, source in wiring.items()
        )

    first_loss = compute_circuit_loss(0, {"READ.a": "r0", "WRITE.a": "r0", "WRITE.b": "READ", "r0": "READ"})
    last_loss = compute_circuit_loss(1, {"READ.a": "r0", "WRITE.a": "ZERO", "WRITE.b": "READ", "r0": "r0"})
    expected_hint_loss = (
        first_loss - np.log(1 - halt_probabilities[0]) + (last_loss - np.log(halt_probabilities[1])) / 4
    ) / (5 + 5 / 4)

    losses = compute_losses(machine, row, 1, dncm.hint_loss)
    assert losses.task_loss == pytest.approx(
        -float(compute_halting_distribution(trace["halt"], trace.live) @ likelihoods), rel=1e-4
    )
    assert losses.hint_loss == pytest.approx(float(expected_hint_loss), rel=1e-5)


def test_gradient_matches_finite_differences_and_ignores_padding():
    compute_loss = eqx.filter_jit(
        eqx.filter_value_and_grad(lambda nram, row: compute_losses(nram, row, 2, dncm.hint_loss).loss)
    )
    with jax.enable_x64():
        _, machine, batches = create_untrained_run(
            "nram/copy", hints="full", controller="lstm", width=6, backprop_clip=1e9
        )
        row = list_batch_examples(batches, 0)[0]
        weights, unravel = ravel_pytree(machine)
        value, gradient = compute_loss(machine, row)
        for direction in np.random.default_rng(0).normal(size=(4, len(weights))):
            upper_loss, lower_loss = (
                float(compute_loss(unravel(weights + h * direction), row)[0]) for h in (1e-6, -1e-6)
            )
            assert ravel_pytree(gradient)[0] @ direction == pytest.approx(
                (upper_loss - lower_loss) / 2e-6, rel=1e-5
            )
        for actual, expected in zip(
            list_arrays(compute_loss(machine, pad_tree(row, 3))), list_arrays((value, gradient)), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_gradients_are_clipped_inside_backpropagation():
    command = jnp.log(np.full((len(LAYOUT.wires), len(LAYOUT.sources)), 1 / len(LAYOUT.sources)))

    def compute_gradient(bound, scale):
        processor = SoftComputer(LAYOUT, bound)
        _, state = processor.start(PaddedMemory(np.array([1, 2, 0], np.int32), 3))
        return jax.jit(jax.grad(lambda logits: scale * processor(logits, state)[1].memory[0, 1]))(command)

    np.testing.assert_allclose(compute_gradient(2.0, 50), compute_gradient(1e9, 2), atol=1e-6)
