"""The forward and backward passes of a network's operations, on the records of one step.

`gradients` has the shape of `values`, and holds the loss's derivative by each value. Both start as zeros.
The prefix `d_` marks the gradient of a variable.
"""

from typing import NamedTuple

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import pad_to_lanes, sigmoid, tanh
from dncm.kernels.lanes import select_lanes
from dncm.kernels.products import multiply, multiply_transposed, transpose
from dncm.kernels.views import Grid, Row, as_grid, iterate_blocks

PRODUCT, TANH, RELU, CENTRE, GATE, LSTM_CELL = range(6)  # CENTRE maps [0, 1] to [-1, 1]
NO_TRANSPOSE = -1


class Operation(NamedTuple):
    """A matrix product or an activation, from some columns of a record to others.

    Attributes:
        kind: One of the constants from `PRODUCT` to `LSTM_CELL`.
        source: The first column of the input.
        input_size: The number of input columns.
        target: The first column of the output.
        output_size: The number of output columns.
        matrix_offset: For a product, the offset of its [input_size, output_size] matrix in `Layers.weights`.
        matrix_stride: The row stride of that matrix.
        transpose_offset: The offset in `Layers.transposes`, or `NO_TRANSPOSE` if the input needs no gradient.
        transpose_stride: The row stride of that transpose.
        old_state: For `GATE` and `LSTM_CELL`, the first column of the previous state.
        new_state: For `LSTM_CELL`, the first column of the next cell state.
    """

    kind: int
    source: int
    input_size: int
    target: int
    output_size: int
    matrix_offset: int = 0
    matrix_stride: int = 0
    transpose_offset: int = NO_TRANSPOSE
    transpose_stride: int = 0
    old_state: int = 0
    new_state: int = 0


class Layers(NamedTuple):
    """A network as the kernel takes it: one `Operation` per row, and the flat weights and transposes."""

    operations: Grid[int]
    operation_count: int
    weights: Row[float]
    transposes: Row[float]


@inline_kernel
def _get_operation(layers: Layers, index: int) -> Operation:
    row = layers.operations[index]
    return Operation(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10])


@kernel
def run_forward(layers: Layers, values: Grid[float], record_count: int) -> None:
    """Apply all operations to the first `record_count` records of `values`, in place."""
    for index in range(layers.operation_count):
        op = _get_operation(layers, index)
        if op.kind == PRODUCT:
            matrix = as_grid(layers.weights + op.matrix_offset, op.matrix_stride)
            multiply(
                values + op.target, values + op.source, matrix, record_count, op.input_size, op.output_size
            )
        else:
            _apply_activation(op, values, record_count)


@kernel
def run_backward(layers: Layers, values: Grid[float], gradients: Grid[float], record_count: int) -> None:
    """Propagate the `gradients` of the first `record_count` records from the outputs to the inputs."""
    for index in range(layers.operation_count - 1, -1, -1):
        op = _get_operation(layers, index)
        if op.kind != PRODUCT:
            _backpropagate_activation(op, values, gradients, record_count)
        elif op.transpose_offset >= 0:
            matrix = as_grid(layers.transposes + op.transpose_offset, op.transpose_stride)
            multiply(
                gradients + op.source,
                gradients + op.target,
                matrix,
                record_count,
                op.output_size,
                op.input_size,
            )


@kernel
def add_weight_gradient(
    layers: Layers,
    weight_gradient: Row[float],
    values: Grid[float],
    gradients: Grid[float],
    record_count: int,
) -> None:
    """Add each matrix's gradient to `weight_gradient`, as one product over all steps of all examples."""
    for index in range(layers.operation_count):
        op = _get_operation(layers, index)
        if op.kind == PRODUCT:
            d_matrix = as_grid(weight_gradient + op.matrix_offset, op.matrix_stride)
            inputs = values + op.source
            d_outputs = gradients + op.target
            multiply_transposed(d_matrix, inputs, d_outputs, op.input_size, record_count, op.output_size)


@kernel
def refresh_transposes(layers: Layers, part: int, part_count: int) -> None:
    """Recompute the slice number `part`, of `part_count` slices, of each matrix's transpose."""
    for index in range(layers.operation_count):
        op = _get_operation(layers, index)
        if op.transpose_offset >= 0:
            start = op.output_size * part // part_count
            stop = op.output_size * (part + 1) // part_count
            out = as_grid(
                layers.transposes + op.transpose_offset + start * op.transpose_stride, op.transpose_stride
            )
            matrix = as_grid(layers.weights + op.matrix_offset + start, op.matrix_stride)
            transpose(out, matrix, op.input_size, stop - start)


@kernel
def _apply_activation(op: Operation, values: Grid[float], record_count: int) -> None:
    """Apply `op`. Gates are overwritten by their activations, which is all that the backward pass needs."""
    for index in range(record_count):
        record = values[index]
        gates = as_grid(record + op.source, pad_to_lanes(op.output_size))
        out = record + op.target
        old_state = record + op.old_state
        new_state = record + op.new_state
        if op.kind == TANH:
            for block in iterate_blocks(op.output_size):
                out[block] = tanh(out[block])
        elif op.kind == RELU:
            for block in iterate_blocks(op.output_size):
                out[block] = select_lanes(out[block] < 0, 0, out[block])
        elif op.kind == CENTRE:
            for block in iterate_blocks(op.output_size):
                out[block] = 2 * out[block] - 1
        elif op.kind == GATE:
            for block in iterate_blocks(op.output_size):
                gate = sigmoid(gates[0][block])
                candidate = tanh(gates[1][block])
                gates[0][block] = gate
                gates[1][block] = candidate
                out[block] = old_state[block] + gates[0][block] * (gates[1][block] - old_state[block])
        else:
            input_gates, forget_gates, candidates, output_gates = gates[0], gates[1], gates[2], gates[3]
            for block in iterate_blocks(op.output_size):
                # All loads precede the stores, so that the three computations can overlap.
                input_gate = sigmoid(input_gates[block])
                forget_gate = sigmoid(forget_gates[block])
                output_gate = sigmoid(output_gates[block])
                input_gates[block] = input_gate
                forget_gates[block] = forget_gate
                output_gates[block] = output_gate
                candidates[block] = tanh(candidates[block])
            for block in iterate_blocks(op.output_size):
                new_state[block] = (
                    forget_gates[block] * old_state[block] + input_gates[block] * candidates[block]
                )
                out[block] = output_gates[block] * tanh(new_state[block])


@kernel
def _backpropagate_activation(
    op: Operation, values: Grid[float], gradients: Grid[float], record_count: int
) -> None:
    for index in range(record_count):
        width = pad_to_lanes(op.output_size)
        record = values[index]
        gates = as_grid(record + op.source, width)
        out = record + op.target
        old_state = record + op.old_state
        d_record = gradients[index]
        d_gates = as_grid(d_record + op.source, width)
        d_out = d_record + op.target
        d_old_state = d_record + op.old_state
        if op.kind == TANH:
            for block in iterate_blocks(width):
                d_out[block] *= 1 - out[block] * out[block]
        elif op.kind == RELU:
            for block in iterate_blocks(width):
                d_out[block] = select_lanes(0 < out[block], d_out[block], 0)  # noqa: SIM300, lanes have no >
        elif op.kind == CENTRE:
            for block in iterate_blocks(width):
                d_out[block] *= 2
        elif op.kind == GATE:
            for block in iterate_blocks(width):
                gate = gates[0][block]
                candidate = gates[1][block]
                d_gates[0][block] = d_out[block] * (candidate - old_state[block]) * gate * (1 - gate)
                d_gates[1][block] = d_out[block] * gate * (1 - candidate * candidate)
                d_old_state[block] += d_out[block] * (1 - gate)
        else:
            for block in iterate_blocks(width):
                input_gate = gates[0][block]
                forget_gate = gates[1][block]
                candidate = gates[2][block]
                output_gate = gates[3][block]
                tanh_cell = tanh((record + op.new_state)[block])
                d_cell = (d_record + op.new_state)[block] + d_out[block] * output_gate * (
                    1 - tanh_cell * tanh_cell
                )
                d_gates[0][block] = d_cell * candidate * input_gate * (1 - input_gate)
                d_gates[1][block] = d_cell * old_state[block] * forget_gate * (1 - forget_gate)
                d_gates[2][block] = d_cell * input_gate * (1 - candidate * candidate)
                d_gates[3][block] = d_out[block] * tanh_cell * output_gate * (1 - output_gate)
                d_old_state[block] += d_cell * forget_gate
