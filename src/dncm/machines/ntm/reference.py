"""The NTM's reference machine, on which teachers run with whole cells and Python values."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from dncm.core.errors import UserError, brief
from dncm.core.symbols import SYMBOL_TYPES, Symbol, Word, as_word
from dncm.core.task import Task, Teacher
from dncm.core.timeline import Timeline, evaluate_step_limit, get_answer_start
from dncm.machines.ntm.tape import (
    REWIND,
    DiscreteTape,
    Shift,
    TapeLayout,
    list_head_names,
    list_numbered_names,
)
from dncm.runtime.user_code import call_teacher, isolate_errors, make_user_error

_MAX_EXTRA_STEPS = 5_000_000  # that a teacher gets beyond the default step limit


@dataclass(frozen=True)
class Find:
    """The move that looks a cell up by its content, as in `ntm.step(read=dncm.Find("a"))`.

    It needs the setting `content`.

    Attributes:
        key: The value to look for. Exactly one cell must hold it before this step.
    """

    key: object


type Move = Shift | Find


class TapeStep(NamedTuple):
    """The record of one step. `moves` and `heads` list the read heads, then the write heads."""

    moves: tuple[Move, ...]
    heads: tuple[int, ...]
    stored: tuple[object, ...]
    emitted: Symbol | None
    weight: float


class TooFewHeadsError(UserError):
    """The teacher uses `pair_count` pairs of heads, and the reference machine has fewer."""

    pair_count: int


class ExactNTM:
    """The NTM on whole cells and plain Python values, which a teacher drives to demonstrate a task.

    A teacher is a function that receives an instance. It calls `step` once for each input symbol, once for
    the delimiter and once for any silent step. Each further step emits a symbol of the answer or waits, until
    it returns. The tape is a ring of blank cells, and all heads start on cell 0. The attributes are all that
    the controller would see.

    Attributes:
        symbol: The input symbol of the coming step; None from the delimiter on.
        at_delimiter: Whether the coming step shows the delimiter.
        value: What the read head read in the step before; None for a blank cell and at the start.
        values: The same for every read head.

    Examples:
        >>> def reverse(ntm):
        ...     while ntm.symbol is not None:
        ...         ntm.step(write=+1, read=+1, store=ntm.symbol)
        ...     ntm.step()  # the delimiter
        ...     while ntm.value is not None:
        ...         ntm.step(read=-1, emit=ntm.value)
        >>> task = dncm.Task(
        ...     alphabet=[0, 1],
        ...     sizes=range(1, 9),
        ...     generate=lambda rng, size: rng.integers(2, size=size),
        ...     specification=lambda bits: bits[::-1],
        ...     teachers={dncm.NTM: reverse},
        ... )
        >>> dncm.show(task, [1, 1, 0])
        <Picture of ...: 8 steps>
    """

    def __init__(
        self, problem: Word, *, cells: int, answer_start: int, step_limit: int, pairs: int, content: bool
    ) -> None:
        self._problem = problem
        self._answer_start = answer_start
        self._step_limit = step_limit
        self._pair_count = pairs
        self._allows_find = content
        self._tape = DiscreteTape[object](cells, pairs)
        self._steps: list[TapeStep] = []
        self._used_heads = {"read", "write"}
        self._on_step: Callable[[FrameType, TapeStep], None] | None = None
        self.symbol: Any = problem[0] if problem else None
        self.at_delimiter = not problem
        self.values: tuple[Any, ...] = (None,) * pairs
        self.value: Any = None

    def step(
        self,
        *,
        read: Move = 0,
        write: Move = 0,
        store: object = None,
        emit: Symbol | None = None,
        weight: float = 1.0,
        **further_heads: object,
    ) -> None:
        """Move the heads, then write, then read.

        Args:
            read: The read head's move: -1, 0, +1, `REWIND` or `Find(key)`.
            write: The write head's move.
            store: What the cell under the write head becomes; None leaves it alone.
            emit: The answer's next symbol, once the answer is due. None waits.
            weight: How much this step's hints count in the loss: the paper's μ.
            further_heads: `read2`, `write2`, `store2` and so on, for up to 8 pairs of heads.
        """
        step = len(self._steps)
        if step + 1 >= self._step_limit:
            raise self._make_error(f"reaches the limit of {self._step_limit} steps. Let it return sooner")
        if emit is not None and step < self._answer_start:
            raise self._make_error(f"emits before the answer is due at step {self._answer_start}. Emit later")
        if not 0 <= weight < math.inf:
            raise self._make_error(f"gives the weight {weight}. Use a finite weight of 0 or more")

        if further_heads or self._pair_count > 1:
            arguments = {"read": read, "write": write, "store": store, **further_heads}
            self._step_all_heads(arguments, emit, weight)
        else:  # a fast path, since training waits for the teacher
            read_shift = read if type(read) is int and -1 <= read <= 1 else self._to_shift(read, 0)
            write_shift = write if type(write) is int and -1 <= write <= 1 else self._to_shift(write, 1)
            stored = (store,)
            self.values = self._tape.take_step((read_shift, write_shift), stored)
            # This is `TapeStep(...)` without the call of its constructor, which is written in Python.
            record = (read, write), tuple(self._tape.heads), stored, emit, weight
            self._steps.append(tuple.__new__(TapeStep, record))
        if self._on_step:
            self._on_step(sys._getframe(1), self._steps[-1])
        self.value = self.values[0]
        remaining_count = len(self._problem) - step - 1
        self.symbol = self._problem[step + 1] if remaining_count > 0 else None
        self.at_delimiter = remaining_count == 0

    def _step_all_heads(self, arguments: Mapping[str, object], emit: Symbol | None, weight: float) -> None:
        moves, stored = self._parse_arguments(arguments)
        shifts = [self._to_shift(move, head) for head, move in enumerate(moves)]
        self.values = self._tape.take_step(shifts, stored)
        heads = tuple(self._tape.heads)
        self._steps.append(TapeStep(moves, heads, stored, emit, weight))
        writes = zip(heads[self._pair_count :], stored, strict=True)
        written_cells = [cell for cell, value in writes if value is not None]
        if len(set(written_cells)) < len(written_cells):
            raise self._make_error("has stored with two heads on one cell. Store with only one of them")

    def finish(self) -> tuple[list[TapeStep], set[str]]:
        """Add the step that ends the answer. dncm calls this once the teacher has returned.

        Returns:
            All steps, and the names of the heads that the teacher drove.
        """
        if len(self._steps) < self._answer_start:
            raise self._make_error(
                f"returns before the answer is due at step {self._answer_start}. Call `step` until then"
            )
        heads = tuple(self._tape.heads)
        last_step = TapeStep((0,) * len(heads), heads, (None,) * self._pair_count, None, 1.0)
        return [*self._steps, last_step], self._used_heads

    def _parse_arguments(self, arguments: Mapping[str, Any]) -> tuple[tuple[Move, ...], tuple[object, ...]]:
        """Return each head's move and each write head's value, from the keyword arguments of `step`."""
        head_names = list_head_names(self._pair_count)
        store_names = list_numbered_names("store", self._pair_count)
        if unknown_keywords := arguments.keys() - {*head_names, *store_names}:
            error = self._make_error(
                f"passes `{min(unknown_keywords)}`. Use {', '.join([*head_names, *store_names])}, "
                "or raise the setting `heads`"
            )
            if all(re.fullmatch(r"(read|write|store)[2-8]", name) for name in unknown_keywords):
                error = TooFewHeadsError(str(error))
                error.pair_count = max(int(name[-1]) for name in unknown_keywords)
            raise error
        self._used_heads |= {name.replace("store", "write") for name in arguments}
        return tuple([arguments.get(name, 0) for name in head_names]), tuple(map(arguments.get, store_names))

    def _to_shift(self, move: Move, head: int) -> Shift:
        """Validate `move`, and return it as a shift of the head with the index `head`."""
        if (type(move) is int and -1 <= move <= 1) or move is REWIND:
            return move
        if isinstance(move, Find):
            if not self._allows_find:
                raise self._make_error("uses Find. Turn on the setting `content`")
            if (count := self._tape.cells.count(move.key)) != 1:
                raise self._make_error(
                    f"looks for {brief(move.key)}, which {count} cells hold. Store it once"
                )
            return self._tape.cells.index(move.key) - self._tape.heads[head]
        if move not in (-1, 0, +1):
            raise self._make_error(f"moves a head by {brief(move)}. Use -1, 0, +1, REWIND or Find")
        return int(move)

    def _make_error(self, description: str) -> UserError:
        return UserError(f"At step {len(self._steps)} on {brief(self._problem)}, the teacher {description}.")


def run_teacher(
    layout: TapeLayout,
    task: Task,
    teacher: Teacher,
    problem: Word,
    on_step: Callable[[FrameType, TapeStep], None] | None = None,
) -> tuple[list[TapeStep], set[str]]:
    """Run `teacher` on `problem`, and return its steps and the names of the heads that it used.

    If the task has no step limit, a limit that is cubic in the input's length stops a teacher that loops.
    `on_step` is called after each step, with the teacher's frame and the step's record.
    """
    if not SYMBOL_TYPES.issuperset(
        map(type, problem)
    ):  # the model cannot tell True from 1, so a teacher must not
        inputs = layout.timeline.inputs
        problem = tuple(inputs.symbols[index] for index in inputs.indices(problem))
    length = len(problem)
    default_limit = evaluate_step_limit(task, length) + min(
        4 * length**3 + 100 * length + 1000, _MAX_EXTRA_STEPS
    )
    machine = ExactNTM(
        problem,
        cells=layout.count_cells(task, length),
        answer_start=get_answer_start(task, length),
        step_limit=default_limit if task.step_limit is None else evaluate_step_limit(task, length),
        pairs=layout.pair_count,
        content=layout.content,
    )
    with isolate_errors(on_step) if on_step else nullcontext() as machine._on_step:
        call_teacher(teacher, machine, lambda: f"Teaching {brief(problem)}")
    try:
        return machine.finish()
    except UserError as error:
        raise make_user_error(teacher, str(error)) from None


def retry_with_more_heads[Result](layout: TapeLayout, attempt: Callable[[TapeLayout], Result]) -> Result:
    """Return `attempt(layout)`, adding pairs of heads to `layout` whenever the teacher needs more."""
    while True:
        try:
            return attempt(layout)
        except UserError as error:
            if not isinstance(cause := error.__cause__ or error, TooFewHeadsError):
                raise
            layout = layout._replace(pair_count=cause.pair_count)


def has_wait(task: Task, problem: Word, steps: Sequence[TapeStep]) -> bool:
    """Return whether any of `steps` emits nothing after the answer is due."""
    return any(step.emitted is None for step in steps[get_answer_start(task, len(problem)) : -1])


def extract_answer(steps: Sequence[TapeStep]) -> Word:
    """Return the symbols that `steps` emit."""
    return as_word([step.emitted for step in steps if step.emitted is not None])


def encode_answer(timeline: Timeline, teacher: Teacher, answer: Word) -> list[int]:
    """Return the output token ids of `answer` and of the end. An unknown symbol is an error of `teacher`."""
    try:
        return [*timeline.outputs.indices(answer), timeline.end]
    except UserError:
        message = f"The teacher answers {brief(answer)}. Emit only the output alphabet."
        raise make_user_error(teacher, message) from None
