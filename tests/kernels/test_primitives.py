"""The vectorised primitives against NumPy."""

import itertools

import numba
import numpy as np
import scipy.special

from dncm.kernels import functions, products
from dncm.kernels.lanes import LANES
from dncm.kernels.views import allocate_zeros, copied, iterate_blocks


def test_multiply_covers_every_tile_shape():
    @numba.njit
    def multiply_matrices(out, left, right, rows, depth, columns):
        products.multiply(out, left, right, rows, depth, columns)

    rng = np.random.default_rng(0)
    for rows, depth, block_count in itertools.product(range(1, 10), (0, 1, 70), range(1, 13)):
        columns = LANES * block_count
        out = copied(rng.normal(size=(rows + 1, columns + 8)))
        left = copied(rng.normal(size=(rows, depth + 3)))
        right = copied(rng.normal(size=(depth, columns)))
        expected = out.array.copy()
        expected[:rows, :-8] += left.array[:, :depth] @ right.array
        multiply_matrices(out, left, right, rows, depth, columns - 5)
        np.testing.assert_allclose(out.array, expected, atol=1e-4)


def test_elementary_functions_are_accurate_over_their_range():
    @numba.njit
    def apply_functions(out, x, count):
        for block in iterate_blocks(count):
            out[0][block] = functions.exp(x[block])
            out[1][block] = functions.log(functions.exp(x[block]))
            out[2][block] = functions.tanh(x[block])
            out[3][block] = functions.sigmoid(x[block])
            out[4][block] = functions.softplus(x[block])

    x = copied([*np.linspace(-80, 80, 7997), -1e30, 1e30, np.nan])
    out = allocate_zeros(5, 8000)
    apply_functions(out, x, 8000)
    x_double = x.array.astype(float)
    np.testing.assert_allclose(out.array[0, :-3], np.exp(x_double[:-3]), rtol=1e-6)
    np.testing.assert_allclose(out.array[1, :-3], x_double[:-3], rtol=1e-6, atol=1e-6)
    with np.errstate(invalid="ignore"):
        expected = [np.tanh(x_double), scipy.special.expit(x_double), np.logaddexp(0, x_double)]
    np.testing.assert_allclose(out.array[2:], expected, rtol=1e-6, atol=3e-7)
