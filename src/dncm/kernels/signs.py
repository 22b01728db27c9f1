"""The symbol vectors of a `Timeline` and its loss, in a kernel."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dncm.core.machine import Example
from dncm.kernels.compiling import inline_kernel, kernel
from dncm.kernels.functions import add_scaled, clear_row, cross_entropy, pad_to_lanes
from dncm.kernels.fusion import MISTAKES, TASK_LOSS, Place, by_moment
from dncm.kernels.lanes import LANES
from dncm.kernels.products import mix
from dncm.kernels.views import Grid, Row, allocate_zeros, copied

LOGITS_ROW, D_LOGITS_ROW, PROBABILITIES_ROW = range(3)  # of `Codes.spare`
_SCRATCH_ROW_COUNT = 5


class Codes(NamedTuple):
    """The vectors that encode the symbols of an alphabet.

    Attributes:
        symbols: The number of symbols.
        features: The length of a vector.
        is_one_hot: Whether the vectors form the identity matrix.
        by_symbol: The vectors, of shape [symbols, features].
        by_feature: The transpose of `by_symbol`.
        spare: Scratch rows. `name_loss` overwrites rows 0 to 2, and rows 3 and 4 are for its caller.
    """

    symbols: int
    features: int
    is_one_hot: bool
    by_symbol: Grid[float]
    by_feature: Grid[float]
    spare: Grid[float]


class Answers(NamedTuple):
    """The expected outputs of a chunk, indexed by `Place.moment`.

    Attributes:
        signs: The expected token ID.
        parts: The step's weight in the loss of its example. It is 0 if the step is not scored.
    """

    signs: Row[int]
    parts: Row[float]


def codes_of(codes: Float[np.ndarray, "symbols features"]) -> Codes:
    """Pack the matrix that `Alphabet.codes` returns for a kernel."""

    def copy_with_padding(matrix: np.ndarray) -> Grid[float]:
        return copied(np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % LANES))))

    return Codes(
        symbols=len(codes),
        features=codes.shape[1],
        is_one_hot=np.array_equal(codes, np.eye(len(codes))),
        by_symbol=copy_with_padding(codes),
        by_feature=copy_with_padding(codes.T),
        spare=allocate_zeros(_SCRATCH_ROW_COUNT, pad_to_lanes(max(codes.shape))),
    )


def answers_of(examples: Example) -> Answers:
    """Pack the targets of the stacked `examples` of a `SequenceMachine` for a kernel."""
    token_ids, is_scored = examples.target
    step_weights = is_scored / is_scored.sum(axis=1, keepdims=True)
    return Answers(by_moment([examples], lambda _: token_ids), by_moment([examples], lambda _: step_weights))


@kernel
def logits_of(codes: Codes, vector: Row[float]) -> Row[float]:
    """Return each symbol's logit: `vector` itself for one-hot `codes`, and otherwise a scratch row."""
    if codes.is_one_hot:
        return vector
    logits = codes.spare[LOGITS_ROW]
    clear_row(logits, codes.symbols)
    mix(logits, vector, codes.by_feature, codes.features, codes.symbols)
    return logits


@kernel
def add_slopes(codes: Codes, slopes: Row[float], d_logits: Row[float]) -> None:
    """Backpropagate `d_logits` through `logits_of`, and add the vector's gradient to `slopes`."""
    if codes.is_one_hot:
        add_scaled(slopes, 1.0, d_logits, codes.symbols)
    else:
        mix(slopes, d_logits, codes.by_symbol, codes.symbols, codes.features)


@kernel
def name_loss(
    codes: Codes, vector: Row[float], slopes: Row[float], symbol: int, weight: float
) -> tuple[float, bool]:
    """Return the cross-entropy of decoding `vector` as `symbol`, and whether `symbol` is the argmax.

    The gradient by `vector`, times `weight`, is added to `slopes`.
    """
    logits = logits_of(codes, vector)
    d_logits = codes.spare[D_LOGITS_ROW]
    clear_row(d_logits, codes.symbols)
    result = cross_entropy(logits, d_logits, codes.symbols, symbol, weight, codes.spare[PROBABILITIES_ROW])
    add_slopes(codes, slopes, d_logits)
    return result


@inline_kernel
def score(answers: Answers, codes: Codes, at: Place, column: int) -> None:
    """Add this step's term of `Timeline.score` to `at.tally`, and its gradient to `at.slopes`.

    `column` is the first column of the network's output in the record.
    """
    step_weight = answers.parts[at.moment]
    if step_weight:
        output = at.values + column
        d_output = at.slopes + column
        loss, is_correct = name_loss(
            codes, output, d_output, answers.signs[at.moment], step_weight * at.share
        )
        at.tally[TASK_LOSS] += step_weight * loss
        at.tally[MISTAKES] += not is_correct
