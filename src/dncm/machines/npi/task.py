"""Tasks for the NPI: one with an environment and programs, an extension, and several on one core."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, cast

from dncm.core.errors import UserError
from dncm.core.settings import Settings
from dncm.core.symbols import Symbol, Word
from dncm.core.task import Task, Teacher, evaluate_at_length
from dncm.core.types import SettingValue
from dncm.machines.npi.environment import Environment


@dataclass(frozen=True, kw_only=True, eq=False)
class ProgramTask(Task):
    """A `Task` for the NPI, which solves it by calling a program on an environment.

    It takes the fields of `Task`, and these.

    Attributes:
        environment: A subclass of `Environment`. One instance is created for each problem.
        slots: The names of the programs to learn. The first solves the task.
        run_limit: Maps a problem's length to the maximum number of steps in its run, over all calls.
        examples: The number of problems that the teacher traces. The setting `examples` overrides it.

    Examples:
        >>> class Counter(dncm.Environment):
        ...     name, fields = "counter", {"any_left": 2, "parity": 2}
        ...     def __init__(self, problem):
        ...         self.left, self.parity = len(problem), 0
        ...     def observe(self):
        ...         return self.left > 0, self.parity
        ...     def act(self, parity, _, __):
        ...         self.left, self.parity = self.left - 1, parity % 2
        ...     def answer(self):
        ...         return (self.parity,)
        >>> def parity(npi):
        ...     if npi.seen.any_left:
        ...         npi.call(dncm.ACT, 1 - npi.seen.parity)
        ...         npi.tail_call("PARITY")
        >>> task = dncm.ProgramTask(
        ...     alphabet=[0, 1],
        ...     sizes=range(1, 5),
        ...     generate=lambda rng, size: rng.integers(2, size=size),
        ...     specification=lambda word: [len(word) % 2],
        ...     environment=Counter,
        ...     slots=["PARITY"],
        ...     run_limit=lambda length: 2 * length + 1,
        ...     teachers={dncm.NPI: dncm.Programs(PARITY=parity)},
        ... )
        >>> dncm.run(dncm.train(task, steps=100, progress=False), [0] * 1001)
        [1]
    """

    environment: type[Environment]
    slots: Sequence[str]
    run_limit: Callable[[int], int]
    examples: int = 1280

    @property
    def takes_empty_problems(self) -> bool:
        """Whether 0 is in `sizes`. An environment need not support an empty problem otherwise."""
        return 0 in self.sizes

    def start(self, problem: Word) -> Environment:
        """Return a new environment for `problem`. Override it if the constructor needs more arguments."""
        return self.environment(problem)

    def step_limits(self, length: int) -> tuple[int, int]:
        """Return the step limits of a whole run and of a single call, for a problem of this `length`.

        They are `run_limit` and 4 * length + 16. Any excess of `step_limit` over `run_limit` is added to
        both.
        """
        run_limit = evaluate_at_length(self.run_limit, length)
        extra_steps = max(evaluate_at_length(self.step_limit or 0, length) - run_limit, 0)
        requested_limits = [limit(length) for limit in getattr(self.step_limit, "asked", ())]
        return run_limit + extra_steps, max([4 * length + 16 + extra_steps, *requested_limits])

    def practice(self) -> ProgramTask:
        """Return the task whose problems the teacher traces for training. The default is this task."""
        return self

    def programs(self) -> Mapping[str, Task]:
        return {self.slots[0]: self, **(self.base.programs() if self.base else {})}


@dataclass(frozen=True, kw_only=True, eq=False)
class Extension(ProgramTask):
    """A `ProgramTask` that adds programs to a trained NPI, whose weights stay frozen.

    Only the keys and embeddings of the new `slots` are learned. The new programs may call the old ones, so
    the teacher needs functions for both: see `Programs.but`. The environment must have the `name` and the
    `fields` of one that the core knows. `dncm/tasks/npi/maximum.py` is an example.

    Attributes:
        bases: The tasks whose runs it can extend, with `--from`. If no run is given, the first is trained.
    """

    bases: Sequence[Task]

    @property
    def base(self) -> Task:
        return self.bases[0]

    @property
    def own_settings(self) -> Settings:
        return _find_task_settings(self.bases)

    def prepared(self, settings: Mapping[str, SettingValue]) -> Task:
        for base in self.bases:
            if base.name == settings["base"]:
                return replace(self, bases=[base.prepared(settings)])
        raise UserError(
            f"{self.name} cannot extend a run of {settings['base']}. "
            f"Give one of {' or '.join(base.name for base in self.bases)}."
        )


def _find_task_settings(tasks: Sequence[Task]) -> Settings:
    """Return the first non-empty `own_settings` among `tasks`, or empty settings."""
    return next((task.own_settings for task in tasks if task.own_settings.model_dump()), Settings())


def _raise_no_problems(*_: object) -> NoReturn:
    raise UserError("A task of several programs has no problems of its own. Choose a program.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Multitask(Task):
    """Several tasks that one NPI learns together. Each gets an equal fraction of a batch.

    It has no problems of its own, so it needs no `generate` or `specification`. To run one of the tasks, give
    the name of its first program as `program`. `dncm/tasks/npi/multitask.py` is an example.

    Attributes:
        tasks: The `ProgramTask`s. Their teachers must have the same names, and programs with the same name
            share their key and embedding.
    """

    tasks: Sequence[Task]
    generate: Callable[..., Iterable[Symbol]] = _raise_no_problems
    specification: Callable[..., Iterable[Symbol]] = _raise_no_problems

    @property
    def own_settings(self) -> Settings:
        return _find_task_settings(self.tasks)

    def prepared(self, settings: Mapping[str, SettingValue]) -> Task:
        return replace(self, tasks=[task.prepared(settings) for task in self.tasks])

    def programs(self) -> Mapping[str, Task]:
        return {name: program for task in self.tasks for name, program in task.programs().items()}

    def members(self) -> Sequence[Task]:
        return self.tasks

    def teachers_of(self, machine: type) -> Mapping[str, Teacher]:
        return self.tasks[0].teachers_of(machine)


def list_program_tasks(task: Task) -> Sequence[ProgramTask]:
    """Return `task.members()`, or raise `UserError` if one of them is not a `ProgramTask`."""
    if not all(isinstance(member, ProgramTask) for member in task.members()):
        raise UserError(f"The NPI needs an environment and programs, and {task.name} has none.")
    return cast(Sequence[ProgramTask], task.members())
