"""A task: its problem generator, its specification, and its teachers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from dncm.core import limits
from dncm.core.alphabet import AddressNotation, Alphabet, Notation
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.limits import require_memory
from dncm.core.settings import Settings
from dncm.core.step_limit import StepLimit
from dncm.core.symbols import SYMBOL_TYPES, Symbol, Word, as_word
from dncm.core.types import SettingValue
from dncm.runtime.user_code import call_user_code, make_user_error

type Teacher = Callable[[Any], None]
type CountByLength = int | Callable[[int], int]  # a count, or a function from the input length to a count

MIN_BYTES_PER_ITEM = 16  # a lower bound on the memory per step or cell


class Case(NamedTuple):
    """A problem with its correct answer.

    Attributes:
        problem: The input word.
        answer: The word that the task's specification returns for it.
    """

    problem: Word
    answer: Word


@dataclass(frozen=True, kw_only=True)
class TaskProof:
    """The base class of the annotations that a prover needs for a task.

    A proof is bound to the first task that lists it in `proofs`. Copies of the proof keep that binding.

    Attributes:
        written_for: The `specification` and `validate` of that task.
    """

    written_for: tuple[Callable[..., object], ...] | None = field(default=None, repr=False, compare=False)

    def is_for(self, task: Task) -> bool:
        """Return whether `task` has the `specification` and `validate` that this proof was written for."""
        return self.written_for == (task.specification, task.validate)


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """A family of problems of every size, with their specification and any teachers.

    Only `sizes`, `generate` and `specification` are required. All fields are keyword arguments.

    Attributes:
        alphabet: The input symbols. With None, a problem is a whole memory of M integers, each below M.
        sizes: The problem sizes to train on.
        generate: A function `generate(rng, size)` that returns one random problem as a sequence of symbols.
            `rng` is a NumPy generator.
        specification: A function from a problem, as `generate` returns it, to its correct answer.
        teachers: For each machine class, a function that solves a problem by driving the reference machine,
            or a dict of such functions by name. The first class and the first name are the defaults.
        name: The name in messages and run directories. For a task loaded from a file, it defaults to the name
            of the variable.
        description: A few words on what the answer is, which `list_tasks` shows.
        test_sizes: The sizes that `evaluate` and `verify` use, if multiples of `sizes` are unsuitable.
        output_alphabet: The output symbols, if they differ from `alphabet`.
        marks: Additional symbols that a teacher stores in memory, so that hints can refer to them.
        edge_cases: A function from a size to special problems of that size. Evaluations start with them, and
            `verify` runs all of them.
        validate: A function that raises `UserError` or returns False if a word is not a valid problem.
        memory_size: The number of memory cells, as an integer or a function of the input length. With None,
            the machine's default.
        silent_steps: The number of steps between the input and the answer, as an integer or such a function.
        step_limit: The number of steps after which a run is stopped, as an integer or such a function of any
            growth rate. For a machine that decides when to halt, it also limits the steps in training.
        proofs: For each machine class, the annotations that its prover needs, such as a `Proof`.
        settings: For each machine class, this task's overrides of the default settings, by name.

    Examples:
        >>> reverse = dncm.Task(
        ...     alphabet="abc",
        ...     sizes=range(1, 9),
        ...     generate=lambda rng, n: rng.choice(list("abc"), n),
        ...     specification=lambda word: word[::-1],
        ... )
        >>> reverse.solve(reverse.read("aab"))
        Case(problem=('a', 'a', 'b'), answer=('b', 'a', 'a'))
    """

    alphabet: Alphabet | Iterable[Symbol] | None = None
    sizes: Sequence[int]
    generate: Callable[[np.random.Generator, int], Iterable[object]]
    specification: Callable[[Any], object]
    teachers: Mapping[type, Teacher | Mapping[str, Teacher]] = field(default_factory=dict)
    name: str = "custom"
    description: str = ""
    test_sizes: Sequence[int] = ()
    output_alphabet: Alphabet | Iterable[Symbol] | None = None
    marks: Sequence[Symbol] = ()
    edge_cases: Callable[[int], Iterable[Iterable[object]]] = lambda size: ()
    validate: Callable[[Word], object] = lambda problem: None
    memory_size: CountByLength | None = None
    silent_steps: CountByLength = 0
    step_limit: CountByLength | None = None
    proofs: Mapping[type, Any] = field(default_factory=dict)
    settings: Mapping[type, Mapping[str, SettingValue]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("generate", "specification", "edge_cases", "validate"):
            if not callable(getattr(self, name)):
                raise UserError(f"A task's `{name}` cannot be {brief(getattr(self, name))}. Give a function.")
        for name in ("teachers", "proofs", "settings"):
            value = getattr(self, name)
            if not isinstance(value, Mapping) or not all(isinstance(key, type) for key in value):
                raise UserError(f"A task's `{name}` cannot be {brief(value)}. Give a dict by machine class.")
        for proof in self.proofs.values():
            if isinstance(proof, TaskProof) and proof.written_for is None:
                object.__setattr__(proof, "written_for", (self.specification, self.validate))

    @cached_property
    def inputs(self) -> Alphabet:
        """The input `Alphabet`. Accessing it raises `UserError` if `alphabet` is None."""
        if self.alphabet is None:
            raise UserError(
                f"This machine needs an `alphabet`, and {self.name} has none. Choose another machine."
            )
        return _as_alphabet(self.alphabet)

    @cached_property
    def outputs(self) -> Alphabet:
        """The output `Alphabet`: `output_alphabet` if there is one, and otherwise `inputs`."""
        return self.inputs if self.output_alphabet is None else _as_alphabet(self.output_alphabet)

    @property
    def notation(self) -> Notation:
        """The format of problems: `inputs` or, without an alphabet, the integers of a whole memory."""
        return AddressNotation() if self.alphabet is None else self.inputs

    @property
    def alphabets(self) -> dict[str, Alphabet]:
        """The "input", "output" and "memory" alphabets, which fix the weights' shapes. Empty without any."""
        if self.alphabet is None:
            return {}
        return {"input": self.inputs, "output": self.outputs, "memory": self.inputs.plus(self.marks)}

    def teachers_of(self, machine: type) -> Mapping[str, Teacher]:
        """Return the teachers for the class `machine`, by name. An unnamed teacher is called "default"."""
        for machine_class, teachers in self.teachers.items():
            if issubclass(machine, machine_class):
                return teachers if isinstance(teachers, Mapping) else {"default": teachers}
        return {}

    def settings_of(self, machine: type) -> dict[str, SettingValue]:
        """Return this task's overrides of the default settings for the class `machine`."""
        classes = (cls for cls in self.settings if issubclass(machine, cls))
        return {name: value for cls in classes for name, value in self.settings[cls].items()}

    def limited(self, step_limit: CountByLength) -> Self:
        """Return a copy of this task with another `step_limit`."""
        task = copy.copy(self)  # `replace` would rebuild the cached alphabets
        object.__setattr__(task, "step_limit", step_limit)
        return task

    def read(self, problem: str | Iterable[Symbol], limit: limits.Limit = limits.RUN_LENGTH_LIMIT) -> Word:
        """Parse and validate a user's problem.

        Args:
            problem: Text, or a sequence of symbols.
            limit: The maximum length, such as `machine.limits.soft`. By default 1,000,000 symbols.

        Returns:
            The problem as a word.

        Raises:
            UserError: The problem is too long, has an unknown symbol, or is rejected by `validate`.
        """
        if not isinstance(problem, Iterable):
            raise UserError(f"A problem is text or a list of symbols, not {brief(problem)}.")
        if isinstance(problem, Sized) and not isinstance(problem, str):
            limit.check_length(len(problem))  # before it is copied
        word = self.notation.word(problem)
        if not (word or self.takes_empty_problems):
            raise UserError("The input is empty. Give at least one symbol.")
        limit.check_length(len(word))
        self.notation.check(word)
        accepted = call_user_code(self.validate, word, describe_call=lambda: f"Validating {brief(word)}")
        if accepted is False or accepted is np.False_:
            raise UserError(f"The `validate` of {self.name} rejects {brief(word)}.")
        return word

    def read_answer(self, answer: str | Iterable[Symbol]) -> Word:
        """Parse an `answer`, which is text or a sequence of symbols, into a word.

        It is not validated: an answer that a model could never give counts as wrong, and is no error.
        """
        notation = self.outputs if self.alphabet is not None else self.notation
        return notation.word(answer)

    def extremes(self, size: int, most: int) -> list[Case]:
        """Return the first `most` problems that `edge_cases` gives for `size`, with their answers."""
        problems = call_user_code(
            lambda: list(islice(self.edge_cases(size), most)),
            describe_call=lambda: f"Listing edge cases of size {size}",
        )
        return list(map(self.solve, problems))

    def valid(self, case: Case, limit: limits.Limit) -> Case:
        """Return a generated `case` after validating its problem.

        Raises:
            UserError: The problem is invalid or longer than `limit`. The message locates `generate`.
        """
        try:
            self.read(case.problem, limit)
        except UserError as error:
            message = f"The task {self.name} generated {brief(case.problem)}. {error}"
            raise make_user_error(self.generate, message) from None
        return case

    def draw(self, rng: np.random.Generator, size: int) -> Case:
        """Generate a problem of this `size` with the generator `rng`, and return it with its answer."""
        generated = call_user_code(
            self.generate, rng, size, describe_call=lambda: f"Generating a problem of size {size}"
        )
        return self.solve(generated)

    def solve(self, generated: object) -> Case:
        """Apply the specification to the problem `generated`, in the form that `generate` returns."""
        if isinstance(generated, Iterator):
            generated = call_user_code(list, generated, describe_call=lambda: "Generating a problem")
        problem = self._to_word(generated, "generator")  # copy first, as the specification may mutate it
        answer = call_user_code(
            self.specification, generated, describe_call=lambda: f"The specification of {brief(problem)}"
        )
        if isinstance(answer, Iterator):
            answer = call_user_code(
                list, answer, describe_call=lambda: f"The specification of {brief(problem)}"
            )
        return Case(problem, self._to_word(answer, "specification"))

    def _to_word(self, returned: object, role: str) -> Word:
        if type(returned) is list and SYMBOL_TYPES.issuperset(
            map(type, returned)
        ):  # fast path for the common case
            return tuple(returned)
        word = as_word(returned) if isinstance(returned, Iterable) else None
        if word is None or not all(
            issubclass(symbol_type, int | str) for symbol_type in set(map(type, word))
        ):
            raise make_user_error(
                self.generate if role == "generator" else self.specification,
                f"The {role} of {self.name} returns {brief(returned)}. "
                "Return a flat sequence of integers or strings.",
            )
        return word

    # Hooks for subclasses: the task of an example file, and tasks with several programs

    @property
    def generates(self) -> bool:
        """Whether it can generate problems of any size. It is False for the task of an example file."""
        return True

    @property
    def takes_empty_problems(self) -> bool:
        """Whether the empty word is a valid problem."""
        return self.alphabet is not None

    @property
    def base(self) -> Task | None:
        """The task whose trained weights a model of this task starts from and keeps frozen, or None."""
        return None

    @property
    def own_settings(self) -> Settings:
        """The task's own settings. `--set` changes them, and `config.json` records them."""
        return Settings()

    def prepared(self, settings: Mapping[str, SettingValue]) -> Task:
        """Return the task configured by a run's `settings`. The run records its `own_settings`.

        Args:
            settings: The run's settings by name, including the fields of `own_settings`.
        """
        return self

    def programs(self) -> Mapping[str, Task]:
        """Return the task of each program that a model of this task can run, by name. By default, none."""
        return {}

    def members(self) -> Sequence[Task]:
        """Return the tasks that a model of this task is trained and scored on. By default, only itself."""
        return [self]

    def splits(self) -> Mapping[str, Task]:
        """Return variants that `evaluate` scores separately, by name, such as seen and unseen objects."""
        return {}

    def select(self, program: str | None) -> Task:
        """Return the task of the named `program` or, if `program` is None, this task.

        Raises:
            UserError: The name is unknown, or it is None and the task has several `members`.
        """
        programs = self.programs()
        if program is None:
            if len(self.members()) > 1:
                raise UserError(f"{self.name} has several programs. Give --program {' or '.join(programs)}.")
            return self
        if not programs:
            raise UserError(f"The task {self.name} has no programs to choose from. Drop --program.")
        for name, task in programs.items():
            if str(program).lower() in (name.lower(), task.name, task.name.rpartition("/")[2]):
                return task
        raise unknown_name("program", program, programs)


def check_teacher(task: Task, teacher: Teacher, case: Case, answer: Word) -> None:
    """Raise a `UserError` that locates `teacher` if its `answer` differs from that of `case`."""
    if answer != case.answer:
        raise make_user_error(
            teacher,
            f"On {brief(case.problem)} the teacher of {task.name} answers {brief(answer)}, "
            f"but the specification says {brief(case.answer)}. Correct one of them.",
        )


def evaluate_at_length(rule: CountByLength, length: int) -> int:
    """Evaluate `rule`, a task's count of steps or cells, for an input of this `length`."""
    count = rule
    if callable(rule):
        count = call_user_code(rule, length, describe_call=lambda: f"The task's rule for length {length}")
    if not isinstance(count, int | np.integer) or count < 0:
        raise make_user_error(
            rule, f"The task gives {brief(count)} steps or cells at length {length}. Give a whole number."
        )
    return int(count)


def get_allocation_count(task: Task, name: str, length: int) -> int:
    """Evaluate the task's field `name` at this `length`, and check that so many items fit in memory."""
    count = evaluate_at_length(getattr(task, name), length)
    byte_count = MIN_BYTES_PER_ITEM * count
    require_memory(
        byte_count, lambda: f"The `{name}` of {task.name}, {count:,} at length {length:,},", "Lower it."
    )
    return count


def as_step_limit(rule: CountByLength | None) -> StepLimit:
    """Convert a task's `step_limit` to a `StepLimit`. None becomes the empty limit."""
    if rule is None or isinstance(rule, StepLimit):
        return rule or StepLimit()
    return StepLimit.covering(lambda length: evaluate_at_length(rule, length))


def _as_alphabet(symbols: Alphabet | Iterable[Symbol]) -> Alphabet:
    return symbols if isinstance(symbols, Alphabet) else Alphabet(symbols)
