"""The optional capabilities of a machine. It has one if it defines the methods of the protocol."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped

from dncm.core.machine import Episode, Example, Machine
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher
from dncm.core.types import Json, SettingValue
from dncm.runtime.user_code import make_user_error


class Pool(NamedTuple):
    """Training examples of one shape with their hints, which a `Pooled` machine extracts from full traces.

    Attributes:
        chances: The sampling probability of each example. The sum over all pools of a run is 1.
        take: A function from an array of example indices and a NumPy generator to those examples and their
            subtraces, each stacked along a first axis.
    """

    chances: Float[np.ndarray, " examples"]
    take: Callable[[Int[np.ndarray, " rows"], np.random.Generator], tuple[Example, Subtrace]]


class Evidence(NamedTuple):
    """The cases that a model answered correctly, on which a prover tests its assumptions about the task.

    Attributes:
        by_size: For each size, the task's edge cases and generated problems.
        unusual: Additional cases that the task's `validate` accepts, though its generator may not produce
            them.
    """

    by_size: Mapping[int, Sequence[Case]]
    unusual: Sequence[Case] = ()


@dataclass(frozen=True)
class ProofAttempt:
    """The result of trying to prove a model correct at every size.

    Attributes:
        verdict: "proved" against the task's specification, "equivalent" to its teacher, or only "checked" on
            the cases that were run.
        statement: The claim or, for "checked", the reason that there is no proof.
        assumptions: One sentence for each unproved assumption of the claim.
        certificate: The proof in a form that another program can check: JSON data, or the text of a file.
    """

    verdict: Literal["proved", "equivalent", "checked"]
    statement: str
    assumptions: Sequence[str] = ()
    certificate: Mapping[str, Json] | str | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[str]:
        """Yield the verdict and the statement, for unpacking."""
        return iter((self.verdict, self.statement))


MIN_RELIABLE_MARGIN = 1e-3  # in logits. Rounding differences between batches or CPUs are far smaller


def has_override(machine: Machine, base: type[Machine], *methods: str) -> bool:
    """Return whether the class of `machine` overrides any of the named `methods` of `base`."""
    return any(getattr(type(machine), name, None) is not getattr(base, name, None) for name in methods)


@runtime_checkable
class Scanned(Protocol):
    """A machine that trains on whole problems, and runs as one compiled loop over its steps."""

    def example(self, task: Task, case: Case) -> Example:
        """Encode a `case` of `task`, which is a problem with its answer, as arrays to train on."""

    def episode(self, task: Task, problem: Word) -> Episode:
        """Encode a `problem` of `task` as arrays, with as many steps as the task's step limit allows."""

    def conclude(self, output: PyTree, shown: PyTree) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Decode one step of a run. JAX must be able to compile it.

        Args:
            output: The output that `control` returned.
            shown: This step's row of the episode's `inputs`.

        Returns:
            The integer to emit, and whether to halt.
        """

    def answer(
        self, task: Task, problem: Word, emitted: Shaped[np.ndarray, " steps"], memory: PyTree
    ) -> Word:
        """Decode the answer of a run that has halted.

        Args:
            task: The task.
            problem: The problem that was run.
            emitted: The integer that `conclude` returned at each step.
            memory: The processor's memory after the last step.
        """


@runtime_checkable
class Interpreted(Protocol):
    """A machine that runs outside JAX, for example to keep a call stack or to act on an environment.

    It needs no `episode`, `conclude` or `answer`.
    """

    def solver(self, task: Task) -> Callable[[Word], Word]:
        """Return a function from a problem of `task` to the machine's answer. That may raise `DidNotHalt`."""


@runtime_checkable
class Pooled(Protocol):
    """A machine that trains on segments of full traces, and so requires them. It needs no `example`."""

    def pools(
        self, task: Task, teacher: str, cases: Callable[[Task, int], Iterable[Case]], rng: np.random.Generator
    ) -> Sequence[Pool]:
        """Trace a teacher, and return the segments to train on, in one `Pool` for each shape.

        Args:
            task: The task, which may have several `members`.
            teacher: The name of the teacher to trace.
            cases: A function from a member task and a default number of problems to the cases to trace.
            rng: The generator for any random choice.
        """


@runtime_checkable
class CallsInFiles(Protocol):
    """A `Pooled` machine whose traces can be written and read as the `calls` of an example file."""

    def trace_writer(self, task: Task, teacher: Teacher) -> Callable[[Word], tuple[Word, list[str]]]:
        """Return a function that runs `teacher` on a problem of `task`, and returns its answer and calls."""

    def teacher_from_traces(
        self, task: Task, given: Iterable[tuple[int, Case, Sequence[str]]], report: Callable[[int, str], None]
    ) -> Teacher:
        """Return a teacher that replays the traces of an example file.

        Args:
            task: The task of the examples.
            given: The line number, the case and the calls of each example.
            report: A callback for each invalid example, which takes its line number and an error message.
        """


@runtime_checkable
class Roundable(Protocol):
    """A machine that has a discrete mode. It runs in that mode unless `soft=True` is passed."""

    def rounded(self) -> Machine:
        """Return a machine with the same weights, whose processor executes only the argmax command."""


@runtime_checkable
class Teachable(Protocol):
    """A machine with a reference implementation, which a teacher drives to produce hints.

    The reference machine is the same processor on plain Python values. For a `SequenceMachine` it is
    `Script`, unless the subclass overrides `demonstrate`.
    """

    def demonstrate(self, task: Task, teacher: Teacher, problem: Word) -> Demonstration:
        """Run `teacher` on the reference machine for a `problem` of `task`, and return the recorded run."""


@runtime_checkable
class Surveying(Protocol):
    """A machine that derives some of its settings from its teacher's runs."""

    def survey(
        self, task: Task, teacher: Teacher, problems: Sequence[Word]
    ) -> tuple[dict[str, SettingValue], list[int]]:
        """Run a teacher to find the machine settings that it requires.

        Args:
            task: The task.
            teacher: The teacher to run.
            problems: The problems to run it on.

        Returns:
            The required settings by name, and the teacher's step count on each problem. If the setting
            `waits` is true, training fits the step limit to those counts.
        """

    def unhinted(self, task: Task, teacher: Teacher, problem: Word, kind: str) -> str:
        """Return a warning about the teacher's actions that a hint kind omits, or "".

        Args:
            task: The task.
            teacher: The teacher to run.
            problem: The problem to run it on.
            kind: The name of the hint kind.
        """


@runtime_checkable
class Drawable(Protocol):
    """A machine with a custom picture. For any other `Scanned` machine, `show` plots the channels."""

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> object:
        """Run the machine, and return a `Picture` of the run.

        Args:
            task: The task.
            problem: The problem to run.
            title: The title of the picture.
            teacher: If not None, draw this teacher's run on the reference machine instead.
        """


@runtime_checkable
class Extractable(Protocol):
    """A machine that `extract` can convert to a standalone Python program."""

    def extract(self, task: Task, samples: Iterable[Word]) -> str:
        """Return Python source code that gives the same answers as the rounded machine.

        Args:
            task: The task that the program is for.
            samples: Some problems of the task, whose runs may determine the order of the program's parts.
        """


@runtime_checkable
class Diagrammed(Protocol):
    """A machine whose whole algorithm `show` can draw when it is called without a problem."""

    def diagram(self, task: Task, samples: Iterable[Word], title: str) -> object:
        """Return a `Picture` of the machine's algorithm, such as a state diagram.

        Args:
            task: The task that the machine was trained on.
            samples: Some problems of the task, whose runs may determine the order of the diagram's parts.
            title: The title of the picture.
        """


@runtime_checkable
class Provable(Protocol):
    """A machine for which `verify` attempts a proof, after it has found no counterexample."""

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        """Try to prove the machine correct on every problem of every size.

        Args:
            task: The task, with the model's step limit.
            passed: The cases that the model answered correctly. Test on them whatever the proof assumes about
                the task.
        """


@runtime_checkable
class Fusable(Protocol):
    """A machine that has a fused CPU kernel, which trains faster than JAX does."""

    def cpu_fusion(self) -> type | None:
        """Return the subclass of `Fusion` that trains this machine, or None if none supports its settings."""


def get_machine_method(machine: Machine, name: str) -> Callable[..., Any]:
    """Return the bound method `name` of `machine`, or raise a `UserError` that says to define it.

    This bypasses Equinox's method binding, which is slower than most of the methods.
    """
    try:
        return object.__getattribute__(machine, name)
    except AttributeError:
        message = f"The machine {machine.name} has no `{name}` method. Define it."
        raise make_user_error(type(machine), message) from None


def get_rounded_machine(machine: Machine) -> Machine | None:
    """Return the rounded form of `machine`, or None if it is not `Roundable`."""
    return machine.rounded() if isinstance(machine, Roundable) else None
