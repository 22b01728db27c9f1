"""Machines that read a word one symbol per step, and then emit their answer one symbol per step."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from dncm.core.channels import Channel, Choice
from dncm.core.errors import UserError, brief
from dncm.core.hint_format import HintFormat
from dncm.core.hints import FULL, HintKind
from dncm.core.machine import Episode, Example, Machine, Score
from dncm.core.protocols import get_machine_method
from dncm.core.step_limit import StepLimit
from dncm.core.subtrace import Demonstration, Subtrace, Trace
from dncm.core.symbols import Symbol, Word, as_word
from dncm.core.task import Case, Task, Teacher, as_step_limit, evaluate_at_length
from dncm.core.timeline import (
    FixedTimingTarget,
    FreeTimingTarget,
    Timeline,
    TimelineInputs,
    evaluate_step_limit,
    get_answer_start,
)
from dncm.core.types import Json
from dncm.runtime.user_code import call_teacher, make_user_error

WAIT = "<wait>"  # the label of the wait token in a hint on the output


class Script:
    """The reference machine that a teacher drives for a `SequenceMachine`, unless that has its own.

    It simulates nothing: the teacher states each step's hints. The teacher takes one step for each input
    symbol, for the delimiter and for any silent steps, and then one for each symbol of the answer. The answer
    ends when the teacher returns.

    Args:
        problem: The input word.
        limit: The step limit. `step` raises `UserError` on reaching it.

    Attributes:
        problem: The whole input, for the teacher to read.
        steps: For each step so far, the emitted symbol or None, and the hints by channel name.

    Examples:
        >>> def push_then_pop(script):
        ...     for _ in script.problem:
        ...         script.step(action="push")
        ...     script.step(action="keep")
        ...     for symbol in reversed(script.problem):
        ...         script.step(emit=symbol, action="pop")
        >>> push_then_pop(script := dncm.Script(("a", "b"), limit=10))
        >>> [symbol for symbol, _ in script.steps]
        [None, None, None, 'b', 'a']
    """

    def __init__(self, problem: Word, limit: int) -> None:
        self.problem = problem
        self._limit = limit
        self.steps: list[tuple[Symbol | None, Mapping[str, Json]]] = []

    def step(self, emit: Symbol | None = None, **hints: Json) -> None:
        """Record one step.

        Args:
            emit: The next symbol of the answer, or None before the answer starts.
            **hints: A value for any channel that takes hints, by name, in the format of example files.
        """
        if len(self.steps) + 1 >= self._limit:
            raise UserError(f"On {brief(self.problem)} the teacher reaches the limit of {self._limit} steps.")
        self.steps.append((emit, hints))


class SequenceMachine(Machine):
    """A machine that reads a word one symbol per step, and then emits its answer.

    A subclass sets `timeline`, `controller` and `processor`, and defines `control`, whose output is a vector
    of length `timeline.output_size`. It inherits the loss, and the methods of `Scanned` and `Teachable`.

    Attributes:
        timeline: The `Timeline` of the task's alphabets.
        autoregressive: Whether it reads back its own output. In training, `timeline.written` then returns the
            correct symbol (teacher forcing).
        scored_channels: Only "output", which `channels` declares.
    """

    scored_channels: ClassVar[tuple[str, ...]] = ("output",)
    autoregressive: ClassVar[bool] = False

    timeline: Timeline = eqx.field(static=True)

    def setup(self, task: Task, problem: Word, steps: int) -> PyTree:
        """Return the argument of `Processor.start`. By default, None.

        Args:
            task: The task.
            problem: The input word.
            steps: The number of steps of the episode.

        Returns:
            A pytree of NumPy arrays, or None. Padding the arrays with zeros must not change the run.
        """
        return None

    def channels(self) -> Mapping[str, Channel]:
        def compute_log_probs(output: Array) -> Array:
            return jax.nn.log_softmax(self.timeline.logits(output))

        names: tuple[Symbol | None, ...] = (*self.timeline.outputs.symbols, None)
        if self.timeline.waits:
            names += (WAIT,)
        value_type = Choice(len(names), compute_log_probs, names=names)
        return {"output": Channel("output", lambda output: output, value_type)}

    def score(self, trace: Trace, target: FixedTimingTarget | FreeTimingTarget) -> Score:
        self._check_output_shape(trace["output"].shape[1:])
        return self.timeline.score(trace["output"], target)

    def conclude(self, output: Array, shown: TimelineInputs) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Return the token id to emit and whether to halt, from a step's `output` and its input `shown`."""
        self._check_output_shape(output.shape)
        return self.timeline.conclude(output, shown)

    def _check_output_shape(self, shape: tuple[int, ...]) -> None:
        if shape != (size := self.timeline.output_size,):
            raise make_user_error(
                type(self).control,
                f"`control` gives an output of the shape {shape}. "
                f"Give `timeline.output_size` numbers, which is {size}.",
            )

    def default_step_limit(self, task: Task, lengths: Collection[tuple[int, int]] = ()) -> StepLimit:
        task_limit = task.step_limit if task.step_limit is not None else partial(evaluate_step_limit, task)
        if not lengths:
            return as_step_limit(task_limit)
        answer_limit = StepLimit.for_answers(lengths)
        return as_step_limit(task_limit) | as_step_limit(
            lambda length: answer_limit(length) + evaluate_at_length(task.silent_steps, length)
        )

    def episode(self, task: Task, problem: Word, steps: int | None = None) -> Episode:
        """Encode a `problem` of `task` as an episode of this many `steps`, by default the step limit."""
        steps = evaluate_step_limit(task, len(problem)) if steps is None else steps
        inputs = self.timeline.shown(task, problem, steps)
        return Episode(
            inputs, np.array(steps, np.int32), get_machine_method(self, "setup")(task, problem, steps)
        )

    def example(self, task: Task, case: Case) -> Example:
        """Encode a `case` of `task` for training, with only the steps that its answer needs.

        If the timeline `waits`, the episode has as many steps as the step limit allows.
        """
        if self.timeline.waits:
            awaited = self.timeline.awaited(task, case)
            return Example(get_machine_method(self, "episode")(task, case.problem, len(awaited.due)), awaited)
        expected = self.timeline.expected(task, case)
        episode = get_machine_method(self, "episode")(task, case.problem, len(expected.sign))
        if self.autoregressive:
            episode = episode._replace(inputs=episode.inputs._replace(right=expected.sign))
        return Example(episode, expected)

    def answer(self, task: Task, problem: Word, emitted: Int[np.ndarray, " steps"], memory: PyTree) -> Word:
        """Decode the answer to a `problem` of `task` from the `emitted` token ids. `memory` is unused."""
        return self.timeline.answer(task, problem, emitted)

    def hint_kinds(self) -> Mapping[str, HintKind]:
        """Return one kind for each hintable channel except "output", and "full" for all of them together."""
        names = tuple(name for name, channel in self.channels().items() if channel.hints and name != "output")
        return {name: HintKind((name,)) for name in names} | ({FULL: HintKind(names)} if names else {})

    def demonstrate(self, task: Task, teacher: Teacher, problem: Word) -> Demonstration:
        """Run `teacher` on a `Script` for a `problem` of `task`, and return the recorded run."""
        script = Script(problem, evaluate_step_limit(task, len(problem)))
        start = get_answer_start(task, len(problem))
        call_teacher(teacher, script, lambda: f"Teaching {brief(problem)}")
        emitted = [symbol for symbol, _ in script.steps]
        if len(emitted) < start or any(
            (symbol is None) != (step < start) for step, symbol in enumerate(emitted)
        ):
            raise make_user_error(
                teacher,
                f"On {brief(problem)} the teacher must take {start} steps that emit nothing, for the input "
                "and the delimiter, and then emit at every step.",
            )
        hint_format = HintFormat(self.channels())
        hints_by_channel: dict[str, list[tuple[int, int | tuple[int, ...], float]]] = {}
        setup = self.setup(task, problem, len(emitted) + 1)
        for step, (_, hints) in enumerate(script.steps):
            for name, value in hints.items():
                try:
                    channel, numbers = hint_format.read(name, value)
                except UserError as error:
                    raise make_user_error(teacher, f"At step {step} on {brief(problem)}: {error}") from None
                if np.ravel(numbers)[-1] >= (value_type := hint_format.types[channel]).count_options(setup):
                    raise make_user_error(
                        teacher,
                        f"At step {step} on {brief(problem)} the teacher hints {name} = {brief(value)}, "
                        f"which is past the last option, {value_type.count_options(setup) - 1}.",
                    )
                hints_by_channel.setdefault(channel, []).append((step, numbers, 1.0))
        columns = {name: zip(*rows, strict=True) for name, rows in hints_by_channel.items()}
        subtrace = Subtrace.of(
            **{name: (steps, values, weights) for name, (steps, values, weights) in columns.items()}
        )
        steps = np.arange(len(emitted) + 1)
        return Demonstration(as_word(emitted[start:]), subtrace, (steps == 0) | (steps == len(emitted)))
