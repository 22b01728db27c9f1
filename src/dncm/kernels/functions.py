"""Elementary functions on `Lanes`, accurate to about float32 precision, and operations on rows.

A row operation processes whole blocks, so it may write up to `pad_to_lanes(count)` elements.
"""

import math

from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.lanes import LANES, Lanes, cast_bits, fill_lanes, reduce_max, reduce_sum, select_lanes
from dncm.kernels.views import Grid, Row, iterate_blocks, mask_tail

ONE_BITS = 0x3F800000  # the bit pattern of the float32 1.0
_SQRT_HALF_BITS = 0x3F3504F3
_TWO_TO_23_BITS = 0x4B000000
_ROUNDING_OFFSET = 1.5 * 2**23  # adding it rounds a float32 to an integer
_LOG_2 = math.log(2)
_LOG_2_HIGH = 355 / 512  # the leading bits of log 2, whose integer multiples are exact


@inline_kernel
def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return (count + LANES - 1) & -LANES


@inline_kernel
def skip_rows[Scalar](grid: Grid[Scalar], row_count: int) -> Grid[Scalar]:
    """Return `grid` without its first `row_count` rows."""
    return grid + row_count * grid.stride


@inline_kernel
def clamp_lanes(x: Lanes, low: float, high: float) -> Lanes:
    """Limit `x` to the range from `low` to `high`. NaN stays NaN."""
    return select_lanes(x < low, low, select_lanes(high < x, high, x))


@inline_kernel
def exp(x: Lanes) -> Lanes:
    """Return e^x as 2^exponent * e^r, with a Taylor series for e^r. `x` is clamped to ±87."""
    x = clamp_lanes(x, -87.0, 87.0)
    rounded = x * (1 / _LOG_2) + _ROUNDING_OFFSET
    exponent = rounded - _ROUNDING_OFFSET
    r = x - exponent * _LOG_2_HIGH - exponent * (_LOG_2 - _LOG_2_HIGH)
    square = r * r
    series = 1 + r + square * (1 / 2 + r * (1 / 6) + square * (1 / 24 + r * (1 / 120) + square * (1 / 720)))
    return series * cast_bits((cast_bits(rounded) << 23) + ONE_BITS)


@inline_kernel
def log(x: Lanes) -> Lanes:
    """Return the natural logarithm of a positive `x`, with an atanh series for its mantissa."""
    bits = cast_bits(x) + (ONE_BITS - _SQRT_HALF_BITS)
    exponent = cast_bits((bits >> 23) | _TWO_TO_23_BITS) - (2**23 + 127)
    mantissa = cast_bits((bits & 0x7FFFFF) + _SQRT_HALF_BITS)  # between √½ and √2
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    return exponent * _LOG_2 + s * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )


@inline_kernel
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - x))


@inline_kernel
def tanh(x: Lanes) -> Lanes:
    exponential = exp(-2 * x)
    return (1 - exponential) / (1 + exponential)


@inline_kernel
def softplus(x: Lanes) -> Lanes:
    return select_lanes(x < 20, log(1 + exp(x)), x)


@inline_kernel
def clear_row(row: Row[float], count: int) -> None:
    """Set the first `count` elements of `row` to 0."""
    for block in iterate_blocks(count):
        row[block] = 0.0


@inline_kernel
def copy(target: Row[float], source: Row[float], count: int) -> None:
    """Copy the first `count` elements of `source` to `target`."""
    for block in iterate_blocks(count):
        target[block] = source[block]


@inline_kernel
def add_scaled(target: Row[float], factor: float, source: Row[float], count: int) -> None:
    """Add `factor * source` to the first `count` elements of `target`."""
    for block in iterate_blocks(count):
        target[block] += factor * source[block]


@inline_kernel
def dot(left: Row[float], right: Row[float], count: int) -> float:
    """Return the dot product of exactly the first `count` elements."""
    sums = fill_lanes(0.0)
    for block in iterate_blocks(count):
        sums += mask_tail(block, left[block] * right[block], 0.0)
    return reduce_sum(sums)


@kernel
def softmax(out: Row[float], logits: Row[float], count: int) -> tuple[float, float]:
    """Write the softmax of the first `count` `logits` to `out`, padded with zeros to a whole block.

    Returns:
        The maximum logit, and the sum of `exp(logit - maximum)`.
    """
    maxima = fill_lanes(-math.inf)
    for block in iterate_blocks(count):
        masked_logits = mask_tail(block, logits[block], -math.inf)
        maxima = select_lanes(maxima < masked_logits, masked_logits, maxima)
    max_logit = reduce_max(maxima)
    sums = fill_lanes(0.0)
    for block in iterate_blocks(count):
        out[block] = mask_tail(block, exp(logits[block] - max_logit), 0.0)
        sums += out[block]
    exp_sum = reduce_sum(sums)
    for block in iterate_blocks(count):
        out[block] *= 1 / exp_sum
    return max_logit, exp_sum


@inline_kernel
def backpropagate_softmax(gradients: Row[float], probabilities: Row[float], count: int) -> None:
    """Convert the `gradients` of a softmax's `probabilities` to those of its logits, in place."""
    mean = dot(gradients, probabilities, count)
    for block in iterate_blocks(count):
        gradients[block] = probabilities[block] * (gradients[block] - mean)


@kernel
def cross_entropy(
    logits: Row[float], slopes: Row[float], count: int, choice: int, weight: float, spare: Row[float]
) -> tuple[float, bool]:
    """Return the cross-entropy of the class `choice`, and whether that class has the maximum logit.

    Args:
        logits: One logit for each class.
        slopes: The gradients of `logits`. The loss's gradient times `weight` is added to them.
        count: The number of classes.
        choice: The index of the expected class.
        weight: The factor for the gradient. It does not scale the returned loss.
        spare: A scratch buffer of `count` elements.
    """
    max_logit, exp_sum = softmax(spare, logits, count)
    add_scaled(slopes, weight, spare, count)
    slopes[choice] -= weight
    return max_logit - logits[choice] + math.log(exp_sum), logits[choice] >= max_logit
