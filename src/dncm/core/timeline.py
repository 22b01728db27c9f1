"""The steps of a sequence machine: the input, a delimiter, silent steps, the answer and its end."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dncm.core.alphabet import Alphabet
from dncm.core.errors import UserError, brief
from dncm.core.machine import Score
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, evaluate_at_length, get_allocation_count
from dncm.runtime.user_code import make_user_error

LOG_ZERO = -1e9  # a finite substitute for log(0)


class TimelineInputs(NamedTuple):
    """The inputs of an episode, or one step of them.

    Attributes:
        sign: The input token id, which is all that the controller sees.
        answering: Whether the answer has started. The machine cannot halt before that.
        right: The correct output token id, while an autoregressive machine trains. Otherwise None.
    """

    sign: Int[np.ndarray, " *steps"]
    answering: Bool[np.ndarray, " *steps"]
    right: Int[np.ndarray, " *steps"] | None = None


class FixedTimingTarget(NamedTuple):
    """The target of an episode: the correct output token id (`sign`) of each step, and a `scored` mask."""

    sign: Int[np.ndarray, " steps"]
    scored: Bool[np.ndarray, " steps"]


class FreeTimingTarget(NamedTuple):
    """The target of a machine that may wait between the symbols of its answer.

    Attributes:
        signs: The token ids of the answer and the end token, followed by padding.
        length: The number of those tokens, without padding.
        due: A mask of the steps at which the machine may emit.
    """

    signs: Int[np.ndarray, " length"]
    length: Int[np.ndarray, ""]
    due: Bool[np.ndarray, " steps"]


def get_answer_start(task: Task, length: int) -> int:
    """Return the step that emits the first symbol of the answer, for an input of this `length`."""
    return length + 1 + get_allocation_count(task, "silent_steps", length)


def evaluate_step_limit(task: Task, length: int) -> int:
    """Return the task's step limit for an input of this `length`, or the default if it has none."""
    if task.step_limit is not None:
        return evaluate_at_length(task.step_limit, length)
    return evaluate_at_length(task.silent_steps, length) + 5 * length + 17  # 4n+16 steps for the answer


@dataclass(frozen=True)
class Timeline:
    """Encodes words as one input per step, and decodes a machine's output vectors into words.

    The steps are, in order: the input's symbols, a delimiter, any silent steps, the answer's symbols, and the
    end. Each step has an input token and an output token, whose id is called a sign. Input tokens are the
    input alphabet, the delimiter and the blank. Output tokens are the output alphabet and the end.

    Attributes:
        inputs: The input alphabet.
        outputs: The output alphabet.
        waits: Whether the machine may pause within its answer, by emitting the additional token `wait`.

    Examples:
        >>> timeline = dncm.Timeline(dncm.Alphabet("abc"), dncm.Alphabet(range(2)))
        >>> timeline.input_size, timeline.output_size
        (5, 3)
    """

    inputs: Alphabet
    outputs: Alphabet
    waits: bool = False

    @property
    def end(self) -> int:
        """The id of the output token that ends an answer."""
        return len(self.outputs)

    @property
    def wait(self) -> int:
        """The id of the output token that emits nothing. It exists only if `waits` is true."""
        return len(self.outputs) + 1

    @property
    def input_size(self) -> int:
        """The length of the vectors that `embed` returns."""
        return self.inputs.codes(extra=2).shape[1]

    @property
    def output_size(self) -> int:
        """The length of the output vector that the machine must return at each step."""
        return self.outputs.codes(extra=1 + self.waits).shape[1]

    def shown(self, task: Task, problem: Word, steps: int) -> TimelineInputs:
        """Encode a problem as the `inputs` of an episode.

        Args:
            task: The task, which gives the number of silent steps.
            problem: The input word.
            steps: The number of steps. The input is truncated, or padded with blanks, to this length.

        Returns:
            A named tuple of arrays over the steps: `sign` is the input token id, and `answering` is whether
            the answer has started.
        """
        delimiter = len(self.inputs)
        blank = len(self.inputs) + 1
        token_ids = np.full(steps, blank, np.int32)
        token_ids[: len(problem) + 1] = [*self.inputs.indices(problem), delimiter][:steps]
        return TimelineInputs(token_ids, np.arange(steps) >= get_answer_start(task, len(problem)))

    def expected(self, task: Task, case: Case) -> FixedTimingTarget:
        """Encode the answer of a `case` of `task` as the target of a machine that does not wait.

        Returns:
            A named tuple of arrays over the steps: `sign` is the correct output token id, and `scored` is
            whether the step belongs to the answer or its end.

        Raises:
            UserError: The answer exceeds the step limit, or has a symbol outside the output alphabet.
        """
        start = get_answer_start(task, len(case.problem))
        steps = start + len(case.answer) + 1
        limit = evaluate_step_limit(task, len(case.problem))
        if steps > limit:
            raise UserError(
                f"The answer to {brief(case.problem)} ends after {steps} steps, past the limit of {limit}. "
                f"Give the task {task.name} a larger `step_limit`."
            )
        try:
            token_ids = [*[0] * start, *self.outputs.indices(case.answer), self.end]
        except UserError:
            raise make_user_error(
                task.specification,
                f"The specification of {task.name} answers {brief(case.problem)} with {brief(case.answer)}, "
                "which leaves the alphabet. List the answer's symbols in `output_alphabet`.",
            ) from None
        return FixedTimingTarget(np.array(token_ids, np.int32), np.arange(steps) >= start)

    def awaited(self, task: Task, case: Case) -> FreeTimingTarget:
        """Encode the answer of a `case` of `task` as the target of a machine that `waits`.

        Returns:
            A named tuple: `signs` are the token ids of the answer and its end, `length` is their number, and
            `due` marks the steps at which the machine may emit, up to the step limit.
        """
        token_ids, scored = self.expected(task, case)
        may_emit = np.arange(evaluate_step_limit(task, len(case.problem))) >= get_answer_start(
            task, len(case.problem)
        )
        return FreeTimingTarget(token_ids[scored], np.array(scored.sum(), np.int32), may_emit)

    def answer(self, task: Task, problem: Word, emitted: Int[np.ndarray, " steps"]) -> Word:
        """Decode the answer to a `problem` of `task` from the token ids that a halted run `emitted`."""
        token_ids = emitted[get_answer_start(task, len(problem)) : -1]
        return tuple(
            self.outputs.symbols[token_id] for token_id in token_ids.tolist() if token_id != self.wait
        )

    def embed(self, shown: TimelineInputs) -> Float[Array, "*batch input_size"]:
        """Return the controller's input vector for one step. `shown` is that step's row of the inputs."""
        return jnp.asarray(self.inputs.codes(extra=2))[shown.sign]

    def logits(
        self, output: Float[Array | np.ndarray, "*steps output_size"]
    ) -> Float[Array | np.ndarray, "*steps tokens"]:
        """Return the logits of the output tokens, from the `output` vector of one step or of many.

        If the alphabet is encoded as bit vectors, their softmax is a product of independent bits.
        """
        return output @ self.outputs.codes(extra=1 + self.waits).T

    def written(
        self, output: Float[Array, " output_size"], shown: TimelineInputs
    ) -> Float[Array, " output_size"]:
        """Return the vector of the token that a step emits, for an autoregressive machine to read back.

        Args:
            output: The step's output vector.
            shown: The step's row of the inputs.

        Returns:
            Zeros before the answer starts. Otherwise the vector of the argmax token or, while an
            autoregressive machine trains, of the correct token.
        """
        token_id = jnp.argmax(self.logits(output)) if shown.right is None else shown.right
        return shown.answering * jnp.asarray(self.outputs.codes(extra=1))[token_id]

    def conclude(self, output: Float[Array, " output_size"], shown: TimelineInputs) -> tuple[Array, Array]:
        """Return the argmax token id of a step's `output`, and whether the machine halts.

        It halts on the end token, provided that `shown`, the step's input, is within the answer.
        """
        token_id = jnp.argmax(self.logits(output))
        return token_id, (token_id == self.end) & shown.answering

    def score(
        self,
        outputs: Float[Array | np.ndarray, "steps output_size"],
        expected: FixedTimingTarget | FreeTimingTarget,
    ) -> Score:
        """Score one example by the mean cross-entropy of its answer and end token.

        Args:
            outputs: The output vector of each step.
            expected: The target, from the method `expected` or `awaited`.
        """
        log_probs = jax.nn.log_softmax(self.logits(outputs))
        if isinstance(expected, FreeTimingTarget):
            return self._score_any_timing(log_probs, *map(jnp.asarray, expected))
        losses = -jnp.sum(log_probs * jax.nn.one_hot(expected.sign, self.end + 1), axis=-1)
        is_correct = jnp.argmax(log_probs, axis=-1) == expected.sign
        return Score(jnp.mean(losses, where=expected.scored), jnp.all(is_correct, where=expected.scored))

    def _score_any_timing(
        self,
        log_probs: Float[Array, "steps tokens"],
        token_ids: Int[Array, " length"],
        length: Int[Array, ""],
        may_emit: Bool[Array, " steps"],
    ) -> Score:
        """Sum the likelihood of the answer over all ways to wait between its symbols, as in CTC."""
        prefix_lengths = jnp.arange(len(token_ids) + 1)

        def advance_prefixes(prefix_log_probs: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            """Update the log-probability of each correct prefix. Steps after the end token cost nothing."""
            step_log_probs, step_may_emit = step
            waiting = prefix_log_probs + jnp.where(prefix_lengths == length, 0, step_log_probs[self.wait])
            emitting = jnp.pad(
                prefix_log_probs[:-1] + step_log_probs[token_ids], (1, 0), constant_values=LOG_ZERO
            )
            return jnp.where(step_may_emit, jnp.logaddexp(waiting, emitting), prefix_log_probs), None

        prefix_log_probs, _ = jax.lax.scan(
            advance_prefixes, jnp.where(prefix_lengths == 0, 0.0, LOG_ZERO), (log_probs, may_emit)
        )
        predicted = jnp.argmax(log_probs, axis=-1)
        emit_counts = jnp.cumsum(emits := may_emit & (predicted != self.wait))
        is_correct = jnp.all(
            predicted == token_ids[jnp.clip(emit_counts - 1, 0, len(token_ids) - 1)],
            where=emits & (emit_counts <= length),
        )
        return Score(-prefix_log_probs[length] / length, is_correct & (emit_counts[-1] >= length))
