"""What a machine must offer to be trained by imitation."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool

from dncm.automata.rules import Rule, Rules, TracedProblem, TransitionKey
from dncm.core.fields import FieldPredictor
from dncm.core.limits import Limits
from dncm.core.protocols import Evidence, ProofAttempt
from dncm.core.step_limit import StepLimit
from dncm.core.symbols import Word
from dncm.core.task import Case, Task, Teacher
from dncm.core.types import Json, SettingValue
from dncm.visualization.picture import Picture

type ObservationPath = tuple[Hashable, ...]
type ParsedHints = Iterable[tuple[int, tuple[str, Hashable]]]  # each hint's step, channel and parsed value


class RuleRunner(Protocol):
    """Runs a table of rules on problems."""

    def run_problem(self, problem: Word, limit: int) -> tuple[Word | None, int, set[TransitionKey]]:
        """Return the answer or None, the step count, and the visited keys that no trace covers."""


class CompiledTeacher(Protocol):
    """A teacher's complete transition table."""

    @property
    def dropped_variables(self) -> set[str]:
        """The names of the unbounded variables that are no part of any state."""


class Refinement(Protocol):
    """Finds the rules that a model must still learn before it is equivalent to its teacher.

    Each method raises `ImitationError` if no further training can lead to a proof.
    """

    @property
    def paths(self) -> Sized:
        """The synthetic paths that the model has been trained on."""

    def find_differences(self, get_rule: Callable[[TransitionKey], Rule]) -> Sequence[ObservationPath]:
        """Return the paths at whose last step `get_rule` differs from the teacher."""

    def collect_rules(self, traces: Iterable[TracedProblem], paths: Iterable[Any] | None) -> Rules:
        """Return the rules on `traces`, on the earlier paths and on `paths`. None stands for all paths."""


class Imitable[Table: CompiledTeacher](Protocol):
    """A discrete machine whose controller can be fitted to single steps of whole traces.

    The parameter `pair_count` is the number of pairs of heads that the traces use.
    """

    name: ClassVar[str]
    limits: ClassVar[Limits]

    @property
    def pair_count(self) -> int:
        """The number of pairs of heads."""

    @property
    def uses_variables(self) -> bool:
        """Whether the teacher's variables are hints for the controller's state."""

    def default_step_limit(self, task: Task) -> StepLimit:
        """Return the step limit on `task`, as `Machine.default_step_limit` does."""

    # Traces of a teacher

    def compile_teacher(self, task: Task, teacher: Teacher) -> Table:
        """Return the table of `teacher`, or raise `ImitationError`."""

    def trace_teacher(
        self, task: Task, teacher: Teacher, problem: Word, pair_count: int, table: Table | None
    ) -> tuple[Word, TracedProblem, int]:
        """Return the teacher's answer, its trace, and the number of pairs of heads that the trace uses."""

    def format_action(self, action: Any) -> str:  # noqa: ANN401, since each machine has its own type of action
        """Format an `action` of a trace as the teacher's call."""

    # Traces in example files

    def format_trace_hints(self, task: Task, trace: TracedProblem, pair_count: int) -> list[dict[str, Json]]:
        """Convert `trace` to the hints of a row."""

    def read_hint(self, channel: str, value: Json) -> Hashable:
        """Parse the `value` of a hint on `channel`, or raise `UserError`."""

    def count_trace_steps(self, task: Task, case: Case, hints: ParsedHints) -> int:
        """Return the number of steps in `hints`, or raise `UserError` unless they are a whole trace."""

    def parse_trace(self, task: Task, case: Case, hints: ParsedHints) -> TracedProblem:
        """Convert the `hints` of a row to a trace."""

    def make_replay_teacher(self, trace: TracedProblem) -> Teacher:
        """Return a teacher that takes the steps of `trace`."""

    def draw(self, task: Task, problem: Word, title: str, teacher: Teacher | None = None) -> Picture:
        """Return a picture of the model's run or of the run of `teacher`, as `Drawable.draw` does."""

    # Fitting rules

    @property
    def vocabulary(self) -> str:
        """The values of its cells and its state, as JSON. They determine the shapes of the weights."""

    def extend_vocabulary(self, rules: Rules, pair_count: int) -> str:
        """Return its `vocabulary`, extended by the values in `rules`."""

    def inherit_weights(self, old: Self) -> Self:
        """Return a copy with the weights that `old` has for the vocabulary that both share."""

    def encode_rules(
        self, rules: Rules
    ) -> tuple[Bool[np.ndarray, "rules inputs"], Bool[np.ndarray, "rules outputs"]]:
        """Return the inputs and the targets of `predictor` for `rules`."""

    @property
    def predictor(self) -> FieldPredictor:
        """The controller's single step, as a machine to train."""

    def with_predictor(self, predictor: FieldPredictor) -> Self:
        """Return a copy with the weights of `predictor`."""

    # Running and proving

    def make_rule_reader(self) -> Callable[[TransitionKey], Rule]:
        """Return a function that computes a rule from the weights."""

    def make_model_runner(
        self, task: Task, covered_keys: Container[TransitionKey] | None = None
    ) -> RuleRunner:
        """Return a runner of the model's rules, which reports the keys outside `covered_keys`."""

    def make_rules_runner(self, task: Task, rules: Rules, pair_count: int) -> RuleRunner:
        """Return a runner of `rules`."""

    def make_refinement(self, table: Table) -> Refinement:
        """Return the refinement of this model towards the teacher's `table`."""

    def prove(self, task: Task, passed: Evidence) -> ProofAttempt:
        """Try to prove the model correct on `task` at every size, as `Provable.prove` does."""


class DiscreteForm(NamedTuple):
    """The discrete counterpart of a machine.

    Attributes:
        get_class: Returns its class, which also takes a `vocabulary`.
        training_defaults: The defaults that replace those of the machine.
        find_conflict: Takes a task and the requested settings. Returns why they exclude this form, or "".
    """

    get_class: Callable[[], Callable[..., Imitable[Any]]]
    training_defaults: Mapping[str, SettingValue]
    find_conflict: Callable[[Task, Mapping[str, SettingValue]], str]
