"""Padding with zeros, so that problems of many sizes share one compiled program."""

from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np


def pad_to_power_of_two[Tree](tree: Tree, axis: int = 0, min_length: int = 64) -> Tree:
    """Pad `axis` of each array in `tree` to a power of two of at least `min_length`.

    An array without that axis is unchanged.
    """

    def pad_array(array: np.ndarray) -> np.ndarray:
        if np.ndim(array) <= axis:
            return array
        length = max(min_length, 1 << (array.shape[axis] - 1).bit_length())
        padded = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    return jax.tree.map(pad_array, tree)


def truncate_to_empty[Tree](tree: Tree) -> Tree:
    """Return `tree` with the first axis of each array truncated to length 0."""
    return jax.tree.map(lambda array: array[:0], tree)


def stack_padded[Tree](trees: Sequence[Tree], min_shapes: Tree | None = None) -> Tree:
    """Stack `trees` of one structure along a new first axis, and pad every other axis with zeros.

    Args:
        trees: Pytrees of NumPy arrays.
        min_shapes: An earlier result, whose shapes are the minimum. An axis that is too short is doubled
            until it fits, so that outliers cause few compilations.
    """
    structure = jax.tree.structure(trees[0])
    columns = list(zip(*map(jax.tree.leaves, trees), strict=True))
    templates = [None] * len(columns) if min_shapes is None else jax.tree.leaves(min_shapes)
    return jax.tree.unflatten(structure, list(map(_stack_arrays, columns, templates, strict=True)))


def _stack_arrays(arrays: Sequence[np.ndarray], template: np.ndarray | None) -> np.ndarray:
    rows_by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for row, array in enumerate(arrays):
        rows_by_shape[array.shape].append(row)
    shape = [max(lengths) for lengths in zip(*rows_by_shape, strict=True)]
    if template is not None:
        shape = [
            min_length << (max(length - 1, 0) // min_length).bit_length() if min_length else length
            for length, min_length in zip(shape, template.shape[1:], strict=True)
        ]
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for array_shape, rows in rows_by_shape.items():
        region: tuple[list[int] | slice, ...] = (rows, *map(slice, array_shape))
        stacked[region] = [arrays[row] for row in rows]
    return stacked
