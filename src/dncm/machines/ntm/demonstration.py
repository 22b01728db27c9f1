"""Converting a teacher's steps on the reference machine to hints."""

import operator
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np
from jaxtyping import Int

from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.task import Teacher
from dncm.machines.ntm.reference import TapeStep, encode_answer, extract_answer
from dncm.machines.ntm.tape import TapeLayout, list_head_names
from dncm.runtime.user_code import make_user_error

_SYMBOL_TYPES = (int, str, np.generic)


def is_tape_symbol(layout: TapeLayout, value: object) -> bool:
    """Return whether a hint on a cell can name `value`."""
    return isinstance(value, _SYMBOL_TYPES) and value in layout.alphabet


def build_demonstration(
    layout: TapeLayout,
    teacher: Teacher,
    answer_step: int,
    steps: Sequence[TapeStep],
    used_heads: Collection[str],
) -> Demonstration:
    """Return hints on the `used_heads`, on each stored symbol, and on the output from `answer_step` on."""
    timeline = layout.timeline
    pair_count = layout.pair_count
    moves, heads, stored, emitted, step_weights = zip(*steps, strict=True)
    step_indices = np.arange(len(steps), dtype=np.int32)
    positions = _to_int_matrix(heads)
    weights = np.array(step_weights, np.float32)
    hints = {
        name: (step_indices, positions[:, head], weights)
        for head, name in enumerate(list_head_names(pair_count))
        if name in used_heads
    }

    # The decoder covers only the tape's alphabet, so other values, such as keys, get no hint.
    writes = [
        (step, heads[step][pair_count + writer], value)
        for step, values in enumerate(stored)
        for writer, value in enumerate(values)
        if is_tape_symbol(layout, value)
    ]
    if writes:
        write_steps, cells, symbols = zip(*writes, strict=True)
        matrix = _to_int_matrix([write_steps, cells, layout.alphabet.indices(symbols)])
        hints["tape"] = (matrix[0], matrix[1:].T, weights[matrix[0]])

    answer = extract_answer(steps)
    token_ids = np.array(encode_answer(timeline, teacher, answer))
    if timeline.waits:
        is_waiting = np.array([symbol is None for symbol in emitted[answer_step:-1]] + [False])
        hints["wait"] = (step_indices[answer_step:], is_waiting, weights[answer_step:])
        timed_token_ids = np.full(len(is_waiting), timeline.wait)
        timed_token_ids[~is_waiting] = token_ids
        token_ids = timed_token_ids
    elif len(token_ids) < len(steps) - answer_step:
        raise make_user_error(
            teacher,
            "The teacher waits, which it did not do on the problems tried first. Give --set waits=true.",
        )
    hints["output"] = (step_indices[answer_step:], token_ids, weights[answer_step:])

    # A corner is the first step, the last, or one whose moves differ from those of the previous step.
    corners = np.array([True, *map(operator.ne, moves[:-1], moves[1:], strict=True)])
    corners[-1] = True
    return Demonstration(answer, Subtrace.of(**hints), corners)


def _to_int_matrix(rows: Sequence[Sequence[int]]) -> Int[np.ndarray, "rows columns"]:
    """Convert `rows` several times as fast as `np.array` converts nested tuples."""
    return np.fromiter(chain.from_iterable(rows), np.int32).reshape(len(rows), -1)
