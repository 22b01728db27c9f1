"""The loss of a `Timeline` that waits, in a kernel: the answer's likelihood, summed over all its timings.

This is a forward algorithm over the number of tokens emitted so far. Each step stores three rows:

- `_GREEDY`: the number of tokens that argmax decoding has emitted, and how many of them are wrong.
- `_LOG_PROBABILITIES`: for each token count, its log-probability.
- `_EMIT_FRACTIONS`: for each token count, the fraction of its probability that emitted at this step.

The backward pass keeps the gradients of the log-probabilities in `Place.carried`.
"""

import math
from typing import NamedTuple

from dncm.core.machine import Example
from dncm.core.timeline import LOG_ZERO
from dncm.kernels.compiling import kernel
from dncm.kernels.functions import add_scaled, clear_row, copy, pad_to_lanes, sigmoid, softmax, softplus
from dncm.kernels.fusion import MISTAKES, TASK_LOSS, Place, by_moment
from dncm.kernels.lanes import select_lanes
from dncm.kernels.signs import D_LOGITS_ROW, PROBABILITIES_ROW, Codes, add_slopes, logits_of
from dncm.kernels.views import Grid, Row, as_grid, copied, iterate_blocks

_GREEDY, _LOG_PROBABILITIES, _EMIT_FRACTIONS, TIMING_ROW_COUNT = range(4)
_EMITTED_COUNT, _ERROR_COUNT = range(2)  # columns of the row `_GREEDY`


class Timings(NamedTuple):
    """The expected answers of a chunk whose timing is free.

    Attributes:
        width: `Place.memory` and `Place.carried` must start with `TIMING_ROW_COUNT` rows of this length.
        token_ids: The answer of each example.
        lengths: The length of each example's answer.
        is_answering: By `Place.moment`, whether the machine may emit.
    """

    width: int
    token_ids: Grid[int]
    lengths: Row[int]
    is_answering: Row[int]


def pack_timings(examples: Example) -> Timings:
    """Pack the targets of the stacked `examples` of a waiting `SequenceMachine` for a kernel."""
    token_ids, lengths, is_answering = examples.target
    width = pad_to_lanes(int(lengths.max()) + 2)
    return Timings(width, copied(token_ids), copied(lengths), by_moment([examples], lambda _: is_answering))


@kernel
def advance_timings(timings: Timings, codes: Codes, at: Place, output: Row[float]) -> None:
    """Compute this step's rows from those of the previous step and the network's `output`."""
    current = as_grid(at.memory, timings.width)
    previous = as_grid(at.before, timings.width)
    token_ids = timings.token_ids[at.example]
    length = timings.lengths[at.example]
    wait_id = codes.symbols - 1
    if at.step == 0:
        clear_row(previous[_GREEDY], 2)
        for block in iterate_blocks(timings.width):
            previous[_LOG_PROBABILITIES][block] = LOG_ZERO
        previous[_LOG_PROBABILITIES][0] = 0
    copy(current[_GREEDY], previous[_GREEDY], _EMIT_FRACTIONS * timings.width)  # the first two rows
    if not timings.is_answering[at.moment]:
        return

    logits = logits_of(codes, output)
    max_logit, exp_sum = softmax(codes.spare[PROBABILITIES_ROW], logits, codes.symbols)
    log_normaliser = max_logit + math.log(exp_sum)
    log_probs = current[_LOG_PROBABILITIES]
    emissions = current[_EMIT_FRACTIONS]  # log-probabilities at first, and then fractions
    copy(emissions, log_probs, timings.width)
    emissions[0] = LOG_ZERO
    for count in range(length):  # outputs after the complete answer are not scored
        emissions[count + 1] = previous[_LOG_PROBABILITIES][count] + (
            logits[token_ids[count]] - log_normaliser
        )
        log_probs[count] += logits[wait_id] - log_normaliser
    for block in iterate_blocks(length + 1):  # logaddexp of waiting and emitting
        log_odds = emissions[block] - log_probs[block]
        maximum = select_lanes(log_odds < 0, log_probs[block], emissions[block])
        log_probs[block] = maximum + softplus(select_lanes(log_odds < 0, log_odds, 0 - log_odds))
        emissions[block] = sigmoid(log_odds)

    argmax = 0
    while logits[argmax] < max_logit:
        argmax += 1
    count = int(current[_GREEDY][_EMITTED_COUNT])
    if argmax != wait_id and count < length:
        current[_GREEDY][_EMITTED_COUNT] = count + 1
        current[_GREEDY][_ERROR_COUNT] += argmax != token_ids[count]


@kernel
def backpropagate_timings(
    timings: Timings, codes: Codes, at: Place, output: Row[float], d_output: Row[float]
) -> None:
    """Add the gradient of this step's `output` to `d_output`. At the last step, also accumulate the loss."""
    current = as_grid(at.memory, timings.width)
    d_log_probs = at.carried
    token_ids = timings.token_ids[at.example]
    length = timings.lengths[at.example]
    wait_id = codes.symbols - 1
    if at.step + 1 == at.steps:
        d_log_probs[length] = -at.share / length
        at.tally[TASK_LOSS] -= current[_LOG_PROBABILITIES][length] / length
        at.tally[MISTAKES] += current[_GREEDY][_ERROR_COUNT] + length - current[_GREEDY][_EMITTED_COUNT]
    if not timings.is_answering[at.moment]:
        return

    probabilities = codes.spare[PROBABILITIES_ROW]
    d_logits = codes.spare[D_LOGITS_ROW]
    softmax(probabilities, logits_of(codes, output), codes.symbols)
    clear_row(d_logits, codes.symbols)
    gradient_sum = 0.0
    for count in range(length):
        d_emission = d_log_probs[count + 1] * current[_EMIT_FRACTIONS][count + 1]
        d_logits[token_ids[count]] += d_emission
        d_logits[wait_id] += d_log_probs[count]
        gradient_sum += d_emission + d_log_probs[count]
        d_log_probs[count] += d_emission
        d_log_probs[count + 1] -= d_emission
    add_scaled(d_logits, -gradient_sum, probabilities, codes.symbols)
    add_slopes(codes, d_output, d_logits)


@kernel
def compute_timing_loss(
    codes: Codes, output: Row[float], d_output: Row[float], waits: int, weight: float
) -> float:
    """Return the loss of a hint on whether a step `waits`. Add its gradient times `weight` to `d_output`."""
    logits = logits_of(codes, output)
    probabilities = codes.spare[PROBABILITIES_ROW]
    d_logits = codes.spare[D_LOGITS_ROW]
    wait_id = codes.symbols - 1
    max_logit, exp_sum = softmax(probabilities, logits, codes.symbols)
    clear_row(d_logits, codes.symbols)
    add_scaled(d_logits, weight, probabilities, codes.symbols)
    expected_logit = logits[wait_id]
    if waits:
        d_logits[wait_id] -= weight
    else:
        emit_max_logit, emit_exp_sum = softmax(probabilities, logits, wait_id)
        add_scaled(d_logits, -weight, probabilities, wait_id)
        expected_logit = emit_max_logit + math.log(emit_exp_sum)
    add_slopes(codes, d_output, d_logits)
    return max_logit + math.log(exp_sum) - expected_logit
