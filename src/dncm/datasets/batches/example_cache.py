"""Caches padded examples or demonstrations, so that assembling a batch is one gather per array."""

from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np

from dncm.core.padding import stack_padded

_MAX_BYTES = 2**27
_MAX_ROWS = 2**17


class ExampleCache[Key: Hashable, Tree]:
    """Memoises the pytree of arrays for each key, in preallocated columns. It is cleared when it is full.

    Args:
        make_tree: Builds the pytree for a key.
        template: A stacked pytree with the minimum padded shapes.
    """

    def __init__(self, make_tree: Callable[[Key], Tree], template: Tree) -> None:
        self._make_tree = make_tree
        self._rows = dict[Key, int]()
        arrays, self._structure = jax.tree.flatten(template)
        self._capacity = min(_MAX_BYTES // max(sum(array[0].nbytes for array in arrays), 1), _MAX_ROWS)
        self._columns = [np.empty((self._capacity, *array.shape[1:]), array.dtype) for array in arrays]

    def gather_rows(self, keys: Sequence[Key]) -> Tree:
        """Return `stack(map(make_tree, keys), at_least=template)`, regardless of the cache's contents."""
        rows = self._rows
        storage = jax.tree.unflatten(self._structure, self._columns)
        if new_trees := {key: self._make_tree(key) for key in dict.fromkeys(keys) if key not in rows}:
            arrays = jax.tree.leaves(stack_padded(list(new_trees.values()), min_shapes=storage))
            pairs = list(zip(self._columns, arrays, strict=True))
            end = len(rows) + len(new_trees)
            if end > self._capacity:
                rows.clear()
            if end > self._capacity or any(column.shape[1:] != array.shape[1:] for column, array in pairs):
                trees = [new_trees[key] if key in new_trees else self._make_tree(key) for key in keys]
                return stack_padded(trees, min_shapes=storage)
            for column, array in pairs:
                column[len(rows) : end] = array
            rows.update(zip(new_trees, range(len(rows), end), strict=True))
        indices = np.array([rows[key] for key in keys])
        return jax.tree.map(lambda column: column.take(indices, axis=0), storage)
