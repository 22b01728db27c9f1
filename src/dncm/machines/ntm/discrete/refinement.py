"""The additional rules that imitation must fit before a model can be proved equivalent to its teacher."""

from collections.abc import Callable, Hashable, Iterable

from dncm.automata.rules import INITIAL_STATE, ControllerState, Rule, Rules, TracedProblem, TransitionKey
from dncm.automata.state_merging import ImitationError
from dncm.machines.ntm.steps import Observation
from dncm.machines.ntm.verification.comparison import compare_with_teacher
from dncm.machines.ntm.verification.teacher_table import TeacherTable
from dncm.teachers.states import StateLimitError

type ObservationPath = tuple[Observation, ...]


class CounterexampleRefinement:
    """Holds all of a compiled teacher's rules, and selects those that the model is trained on.

    Attributes:
        paths: The synthetic paths that were selected. None of them is a prefix of another.

    Raises:
        ImitationError: From any method, if no further training can lead to a proof.
    """

    def __init__(self, table: TeacherTable) -> None:
        self._table = table
        self.paths: dict[ObservationPath, None] = {}
        self._rules: Rules = {}
        self._path_by_key: dict[TransitionKey, ObservationPath] = {}
        states: list[ControllerState] = [(variables, 0) for variables in table.variables]
        for (state, observation), (action, next_state, _) in table.rows.items():
            key = states[state], self._export_observation(observation)
            rule = action._replace(stored=table.export_cell_values(action.stored)), states[next_state]
            if self._rules.setdefault(key, rule) != rule:
                raise ImitationError(
                    "The teacher distinguishes stored values that are equal in a model's cell."
                )
            self._path_by_key[key] = (*table.paths[state], observation)

    def find_differences(self, get_rule: Callable[[TransitionKey], Rule]) -> list[ObservationPath]:
        """Return the paths at whose last step `get_rule` differs from the teacher."""
        try:
            return [difference.path for difference in compare_with_teacher(self._table, get_rule).differences]
        except StateLimitError:
            raise ImitationError("The model has too many states to compare.") from None

    def collect_rules(
        self, traces: Iterable[TracedProblem], paths: Iterable[ObservationPath] | None
    ) -> Rules:
        """Add `paths`, and return the rules on all paths and `traces`. None selects all remaining rules."""
        rules = self._collect_path_rules([step.observation for step in trace.transitions] for trace in traces)
        if is_complete := paths is None:
            paths = (path for key, path in self._path_by_key.items() if key not in rules)
        self.paths |= dict.fromkeys(paths or ())
        for path in list(self.paths):
            for length in range(len(path)):
                self.paths.pop(path[:length], None)
        if is_complete:
            return self._rules
        return rules | self._collect_path_rules(map(self._export_observation, path) for path in self.paths)

    def _export_observation(self, observation: Observation) -> Observation:
        return Observation(observation.token_id, self._table.export_cell_values(observation.values))

    def _collect_path_rules(self, paths: Iterable[Iterable[Hashable]]) -> Rules:
        rules: Rules = {}
        for path in paths:
            state = INITIAL_STATE
            for observation in path:
                if (rule := self._rules.get((state, observation))) is None:
                    raise ImitationError(
                        "The teacher is not deterministic: a trace leaves its compiled table."
                    )
                rules[state, observation] = rule
                state = rule[1]
        return rules
