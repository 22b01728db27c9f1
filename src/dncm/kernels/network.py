"""The layout of a machine's network: operations on one flat record per step, and one flat row of weights."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from dncm.core.controllers import Controller, FeedForward, Gated, StackedLSTM
from dncm.kernels.functions import pad_to_lanes
from dncm.kernels.layers import GATE, LSTM_CELL, NO_TRANSPOSE, PRODUCT, TANH, Operation


class Span(NamedTuple):
    """A range of columns of a record."""

    start: int
    size: int


class Network:
    """The layers of one step, which run in the order in which they are added.

    The methods take the layers and matrices of a machine in which each weight is replaced by its index.

    Attributes:
        operations: The operations that have been added.
        column_count: The width of a record. Column 0 holds 1, and a bias is a product with it.
        padded_weight_count: The length of the flat row of weights, including its padding.
        transposes_size: The length of the flat row of transposed matrices.
        weight_offsets: For each weight index, the offset of that weight in the flat row.
        recurrent_spans: For each recurrent value: the column that reads it, the column that wrote it in the
            previous step, and its size.
        feedback_columns: The columns that receive the feedback noise, in the reference's order.
        state_columns: The columns that receive the state noise, in the reference's order.
    """

    def __init__(self, weight_count: int) -> None:
        self.operations: list[Operation] = []
        self.column_count = 0
        self.padded_weight_count = 0
        self.transposes_size = 0
        self.weight_offsets = np.zeros(weight_count, np.intp)
        self.recurrent_spans: list[tuple[int, int, int]] = []
        self.feedback_columns: list[int] = []
        self.state_columns: list[int] = []
        self._input_spans: set[Span] = set()
        self._bias_input = self.given(1)

    def allocate_span(self, size: int) -> Span:
        """Allocate `size` columns, aligned to a block."""
        start = self.column_count
        self.column_count += pad_to_lanes(size)
        return Span(start, size)

    def given(self, size: int) -> Span:
        """Allocate `size` columns for an input, which needs no gradient."""
        columns = self.allocate_span(size)
        self._input_spans.add(columns)
        return columns

    def recurrent(self, size: int, *, is_state: bool = False) -> tuple[Span, Span]:
        """Allocate a recurrent value. Return the columns to read, and those to write for the next step.

        The columns to read receive the feedback noise or, if `is_state`, the controller's state noise.
        """
        current = self.allocate_span(size)
        following = self.allocate_span(size)
        self.recurrent_spans.append((current.start, following.start, size))
        noisy_columns = self.state_columns if is_state else self.feedback_columns
        noisy_columns.extend(range(current.start, current.start + size))
        return current, following

    def reserve(self, numbers: Int[np.ndarray, "*shape"]) -> int:
        """Allocate weights that the processor applies itself, and return their offset in the flat row.

        Args:
            numbers: The indices of the weights. They are stored in row-major order.
        """
        offset = self.padded_weight_count
        self.weight_offsets[numbers.ravel()] = offset + np.arange(numbers.size)
        self.padded_weight_count += pad_to_lanes(numbers.size)
        return offset

    def product(self, source: Span, matrix: ArrayLike, target: Span | None = None, parts: int = 1) -> Span:
        """Add `matrix @ source` to `target`, and return `target`.

        Args:
            source: The input columns.
            matrix: The weight indices, of shape [outputs, source.size].
            target: The output columns. By default, new ones.
            parts: The number of equal parts of the output, each of which is aligned to a block.
        """
        matrix = np.asarray(matrix)
        part_size = len(matrix) // parts
        columns = (
            pad_to_lanes(part_size) * np.arange(parts)[:, None] + np.arange(part_size)[None, :]
        ).ravel()
        target = target or self.allocate_span(int(columns[-1]) + 1)

        transpose_offset = NO_TRANSPOSE
        transpose_stride = _choose_stride(source.size)
        if source not in self._input_spans:
            transpose_offset = self.transposes_size
            self.transposes_size += target.size * transpose_stride

        offset = self.padded_weight_count
        stride = _choose_stride(target.size)
        self.weight_offsets[matrix] = offset + columns[:, None] + stride * np.arange(source.size)[None, :]
        self.padded_weight_count += source.size * stride
        self.operations.append(
            Operation(PRODUCT, *source, *target, offset, stride, transpose_offset, transpose_stride)
        )
        return target

    def linear(self, layer: eqx.nn.Linear, *sources: Span, parts: int = 1) -> Span:
        """Apply `layer` to the concatenated `sources`, and return its output. See `product` for `parts`."""
        target = self.product(self._bias_input, np.asarray(layer.bias)[:, None], parts=parts)
        split_indices = np.cumsum([source.size for source in sources[:-1]], dtype=int)
        matrices = np.split(np.asarray(layer.weight), split_indices, axis=1)
        for source, matrix in zip(sources, matrices, strict=True):
            self.product(source, matrix, target, parts)
        return target

    def apply_activation(self, kind: int, columns: Span) -> Span:
        """Apply `layers.TANH`, `layers.RELU` or `layers.CENTRE` to `columns` in place, and return them."""
        self.operations.append(Operation(kind, *columns, *columns))
        return columns

    def controller(self, controller: Controller, *inputs: Span) -> Span:
        """Apply a built-in `controller` to the concatenation of `inputs`, and return its features."""
        if isinstance(controller, FeedForward):
            for layer in controller.layers:
                inputs = (self.apply_activation(TANH, self.linear(layer, *inputs)),)
        elif isinstance(controller, Gated):
            state, next_state = self.recurrent(controller.state_size, is_state=True)
            inputs = (self.controller(controller.body, *inputs, state),)
            gates = self.linear(controller.update, *inputs, parts=2)
            self.operations.append(Operation(GATE, *gates, *next_state, old_state=state.start))
        elif isinstance(controller, StackedLSTM):
            for cell in controller.cells:
                hidden, output = self.recurrent(len(cell.weight) // 4, is_state=True)
                state, next_state = self.recurrent(hidden.size, is_state=True)
                gates = self.linear(cell, *inputs, hidden, parts=4)
                self.operations.append(
                    Operation(LSTM_CELL, *gates, *output, old_state=state.start, new_state=next_state.start)
                )
                inputs = (output,)
        return inputs[0]


def is_fusable(controller: Controller | None) -> bool:
    """Return whether `controller` is exactly of a built-in class. A subclass may compute something else."""
    return type(controller) in (FeedForward, Gated, StackedLSTM)


def _choose_stride(column_count: int) -> int:
    """Return a row stride that is no large multiple of 64, since such rows map to the same cache sets."""
    stride = pad_to_lanes(column_count)
    return stride + 16 if stride % 64 == 0 and column_count > 64 else stride
