"""JAX's random number generator, so that a seed gives the same noise in a kernel as in the reference."""

import numpy as np

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import ONE_BITS, log
from dncm.kernels.lanes import (
    Lanes,
    WordLanes,
    cast_bits,
    fill_lanes,
    get_first_lane,
    make_counters,
    select_lanes,
    sqrt,
)
from dncm.kernels.views import Row, iterate_blocks

type Key = tuple[int, int]  # two uint32 words
type _State = tuple[WordLanes, WordLanes]

_ODD_ROTATIONS = (13, 15, 26, 6)
_EVEN_ROTATIONS = (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_MIN_UNIFORM = float(np.nextafter(np.float32(-1), np.float32(0)))
# Giles (2011), "Approximating the erfinv function": the polynomials for the centre and for the tails.
_CENTRE_COEFFICIENTS = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAIL_COEFFICIENTS = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


@inline_kernel
def _apply_round(high: WordLanes, low: WordLanes, rotation: int) -> _State:
    return high + low, ((low << rotation) | (low >> (32 - rotation))) ^ (high + low)


@inline_kernel
def _apply_four_rounds(high: WordLanes, low: WordLanes, rotations: tuple[int, int, int, int]) -> _State:
    high, low = _apply_round(high, low, rotations[0])
    high, low = _apply_round(high, low, rotations[1])
    high, low = _apply_round(high, low, rotations[2])
    return _apply_round(high, low, rotations[3])


@inline_kernel
def _hash_counters(key: Key, start: int) -> _State:
    """Return Threefry-2x32 of `LANES` counters from `start`. It is unrolled: loops are 3 times slower."""
    key0, key1 = key
    key2 = key0 ^ key1 ^ _KEY_PARITY
    high, low = _apply_four_rounds(
        cast_bits(fill_lanes(0.0)) + key0, make_counters(start) + key1, _ODD_ROTATIONS
    )
    high, low = _apply_four_rounds(high + key1, low + (key2 + 1), _EVEN_ROTATIONS)
    high, low = _apply_four_rounds(high + key2, low + (key0 + 2), _ODD_ROTATIONS)
    high, low = _apply_four_rounds(high + key0, low + (key1 + 3), _EVEN_ROTATIONS)
    high, low = _apply_four_rounds(high + key1, low + (key2 + 4), _ODD_ROTATIONS)
    return high + key2, low + (key0 + 5)


@inline_kernel
def _evaluate_polynomial(x: Lanes, k: tuple[float, ...]) -> Lanes:
    """Evaluate the polynomial with the nine coefficients `k`, highest degree first, by Horner's method."""
    return (
        ((((((k[0] * x + k[1]) * x + k[2]) * x + k[3]) * x + k[4]) * x + k[5]) * x + k[6]) * x + k[7]
    ) * x + k[8]


@kernel
def fold_in(key: Key, index: int) -> Key:
    """Return `jax.random.fold_in(key, index)`, which is also the key at `index` in `jax.random.split`."""
    high, low = _hash_counters(key, index)
    return get_first_lane(high), get_first_lane(low)


@kernel
def sample_normal(out: Row[float], key: Key, start: int, count: int) -> None:
    """Write the elements `start` to `start + count - 1` of `jax.random.normal(key, ...)` to `out`."""
    for block in iterate_blocks(count):  # uniform in (-1, 1)
        high, low = _hash_counters(key, start + block.start)
        out[block] = 2 * (cast_bits(((high ^ low) >> 9) | ONE_BITS) - 1) + _MIN_UNIFORM
    for block in iterate_blocks(count):  # √2 erfinv
        w = 0 - log((1 - out[block]) * (1 + out[block]))
        out[block] *= 2**0.5 * select_lanes(
            w < 5,
            _evaluate_polynomial(w - 2.5, _CENTRE_COEFFICIENTS),
            _evaluate_polynomial(sqrt(w) - 3, _TAIL_COEFFICIENTS),
        )
