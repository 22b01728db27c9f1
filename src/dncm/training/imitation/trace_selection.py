"""Choosing the problems to trace, and collecting the rules that their traces imply."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, islice

from dncm.automata.rules import Rules, TracedProblem, TransitionKey
from dncm.automata.state_merging import ImitationError, infer_rules
from dncm.core.step_limit import StepLimit
from dncm.core.task import Case
from dncm.core.timeline import get_answer_start
from dncm.datasets.batches.few_traces import draw_traced_cases
from dncm.machines.imitable import CompiledTeacher, Imitable, RuleRunner
from dncm.runs.spec import RunSpec
from dncm.training.imitation.trace_sources import TraceSource
from dncm.training.survey import STEP_LIMIT_SAFETY_FACTOR

MAX_RULES = 20_000
_PROBLEMS_PER_RULE = 50  # that are searched before a model counts as correct
_MAX_CANDIDATES = 200  # among which a trace is chosen by its coverage


class TraceSelector:
    """Requests traces from `source`, within the budget `traces`.

    Each method that starts with `trace` returns whether it added a trace, and may raise `ImitationError`.

    Args:
        machine: Any machine of the run. Only its layout is used, and not its weights.
        step_limits: The step limit of each program, before it is fitted to any run.

    Attributes:
        traces: The trace of each case that was requested.
        rules: The rules that the model is to be fitted to.
        omitted_variables: The teacher's variables that are no part of those rules.
        path_count: The number of synthetic paths, which count against the budget too.
        step_counts: For each input length, the most steps of a correct run that waited before its answer.
    """

    def __init__(
        self,
        spec: RunSpec,
        machine: Imitable[CompiledTeacher],
        source: TraceSource,
        step_limits: Mapping[str, StepLimit],
        set_status: Callable[[str], None],
    ) -> None:
        self._task = spec.task
        self._settings = spec.settings
        self._machine = machine
        self._source = source
        self._initial_limits = step_limits
        self._set_status = set_status
        self.traces: dict[Case, TracedProblem] = {}
        self.rules: Rules = {}
        self.omitted_variables: set[str] = set()
        self.path_count = 0
        self.step_counts: dict[int, int] = {}
        self.fit_step_limits()

    @property
    def remaining_budget(self) -> float:
        budget = self._settings.traces
        if budget is None:
            return math.inf
        return 0 if self._settings.trace_choice == "random" else budget - len(self.traces) - self.path_count

    def fit_step_limits(self) -> None:
        """Raise `step_limits` to cover `step_counts` with a safety factor."""
        fitted = (
            StepLimit.for_runs(self.step_counts, STEP_LIMIT_SAFETY_FACTOR)
            if self.step_counts
            else StepLimit()
        )
        self.step_limits = {name: limit | fitted for name, limit in self._initial_limits.items()}
        first_limit = next(iter(self.step_limits.values()))
        self._get_step_limit = cache(first_limit | self._machine.default_step_limit(self._task))

    def trace_initial_cases(self) -> bool:
        if self._settings.traces is None:
            return self._trace_until_covered()
        if self._settings.trace_choice == "random":
            return self._trace_cases(draw_traced_cases(self._task, self._settings))
        return self._trace_cases(self._source.cases[:1])

    def _trace_until_covered(self) -> bool:
        """Trace the cases that the rules so far answer wrongly, until a new draw has none."""
        cases: list[Case] | None = self._source.cases
        initial_count = previous_count = len(self.traces)
        while cases is not None:
            pending = iter(cases)
            while True:
                runner = self._machine.make_rules_runner(self._task, self.rules, self._source.pair_count)
                failures = self._iterate_failures(runner, pending)
                if not self._trace_cases(islice(failures, 1 + len(self.traces) // 4)):
                    break
            if len(self.traces) == previous_count and self._has_drawn_enough():
                break
            previous_count = len(self.traces)
            cases = self._source.draw_cases()
        return len(self.traces) > initial_count

    def trace_failures(self, runner: RuleRunner) -> bool:
        """Trace the smallest cases that `runner` fails. Past half the budget, select by coverage."""
        while True:
            failures = self._iterate_failures(runner, self._source.cases)
            if smallest := next(failures, None):
                break
            if self._has_drawn_enough() or self._source.draw_cases() is None:
                return False
        count = int(min(self.remaining_budget, 1 + len(self.traces) // 20))
        if self.remaining_budget <= max(len(self.traces), 2):
            stride = len(self._source.cases) // (10 * _MAX_CANDIDATES) + 1
            largest = islice(self._iterate_failures(runner, self._source.cases[::-stride]), _MAX_CANDIDATES)
            return self._trace_cases(self._select_by_coverage(runner, [smallest, *largest], count))
        selected: list[Case] = []
        covered_keys: set[TransitionKey] = set()
        for case in islice(chain([smallest], failures), _MAX_CANDIDATES):  # no two for the same key
            if len(selected) < count and not (keys := self._run_case(runner, case)[1]) & covered_keys:
                selected.append(case)
                covered_keys |= keys
        return self._trace_cases(selected)

    def trace_uncovered_keys(self, runner: RuleRunner) -> bool:
        """Trace cases on which `runner` is correct but visits keys that no trace covers."""
        while self.remaining_budget:
            uncovered = (
                case
                for case in self._source.cases[::-1]
                if case not in self.traces and self._run_case(runner, case)[1]
            )
            if candidates := list(islice(uncovered, _MAX_CANDIDATES)):
                count = int(min(self.remaining_budget, 1 + len(self.traces) // 10))
                return self._trace_cases(self._select_by_coverage(runner, candidates, count))
            if self._source.draw_cases() is None:
                break
        return False

    def _select_by_coverage(self, runner: RuleRunner, cases: list[Case], count: int) -> list[Case]:
        """Greedily select `count` cases on which `runner` visits the most uncovered keys."""
        uncovered_keys = {case: self._run_case(runner, case)[1] for case in cases if case not in self.traces}
        selected: list[Case] = []
        while uncovered_keys and len(selected) < count:
            best = max(uncovered_keys, key=lambda case: (len(uncovered_keys[case]), len(case.problem)))
            selected.append(best)
            covered_keys = uncovered_keys.pop(best)
            uncovered_keys = {case: keys - covered_keys for case, keys in uncovered_keys.items()}
        return selected

    def _trace_cases(self, cases: Iterable[Case]) -> bool:
        source = self._source
        pair_count = source.pair_count
        if not (new_traces := {case: source.trace_case(case) for case in cases if case not in self.traces}):
            return False
        self.traces |= new_traces
        if source.pair_count != pair_count:  # an action has a part for each head
            self.traces = {case: source.trace_case(case) for case in self.traces}
        for case, trace in new_traces.items():
            self._record_step_count(case, len(trace.transitions))
        traces = list(self.traces.values())
        self.rules, self.omitted_variables = infer_rules(traces, are_bounded=source.table is not None)
        if source.table and self._machine.uses_variables:
            self.omitted_variables |= source.table.dropped_variables
        self._set_status(f"tracing the teacher: {len(self.traces):,} traces, {len(self.rules):,} rules")
        check_rule_count(self.rules)
        self.fit_step_limits()
        return True

    def _run_case(self, runner: RuleRunner, case: Case) -> tuple[bool, set[TransitionKey]]:
        """Return whether the answer is correct, and the visited keys that no trace covers."""
        answer, step_count, uncovered_keys = runner.run_problem(
            case.problem, self._get_step_limit(len(case.problem))
        )
        if answer == case.answer:
            self._record_step_count(case, step_count)
        return answer == case.answer, uncovered_keys

    def _iterate_failures(self, runner: RuleRunner, cases: Iterable[Case]) -> Iterator[Case]:
        return (case for case in cases if not self._run_case(runner, case)[0] and case not in self.traces)

    def _has_drawn_enough(self) -> bool:
        return self._source.draw_count >= _PROBLEMS_PER_RULE * len(self.rules)

    def _record_step_count(self, case: Case, step_count: int) -> None:
        length = len(case.problem)
        count_without_waiting = get_answer_start(self._task, length) + len(case.answer) + 1
        if step_count > max(self.step_counts.get(length, 0), count_without_waiting):
            self.step_counts[length] = step_count


def check_rule_count(rules: Rules) -> None:
    if len(rules) > MAX_RULES:
        raise ImitationError(f"The teacher has more than {MAX_RULES:,} different steps.")
