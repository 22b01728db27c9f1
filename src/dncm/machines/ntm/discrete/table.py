"""Running a discrete NTM from a table of rules, whose rows are computed on first use."""

from collections.abc import Callable, Container, Hashable
from functools import cached_property

from dncm.automata.rules import INITIAL_STATE, ControllerState, Rule, TransitionKey
from dncm.core.errors import DidNotHalt
from dncm.core.symbols import Word
from dncm.core.task import Task
from dncm.core.timeline import evaluate_step_limit, get_answer_start
from dncm.machines.ntm.steps import Observation, encode_input
from dncm.machines.ntm.tape import DiscreteTape, LinkedRow, LinkedState, RunStatus, TapeLayout
lazy from dncm.machines.ntm.discrete.table_kernel import CompiledTable

_MAX_STEPS = 2**30
_STEPS_IN_PYTHON = 3_000_000  # which take about as long as loading the kernel
_CYCLE_CHECK_LAPS = 12  # steps per cell between two checks for a cycle. Short periods divide it


class RuleTable:
    """Runs the rules of a teacher or of a network, in Python at first and in a kernel for long runs.

    Args:
        get_rule: Returns the rule for a key, or None if there is none.
        covered_keys: If provided, a run reports each other key that it visits, and never uses the kernel.
    """

    def __init__(
        self,
        task: Task,
        layout: TapeLayout,
        get_rule: Callable[[TransitionKey], Rule | None],
        covered_keys: Container[TransitionKey] | None = None,
    ) -> None:
        self._task = task
        self._layout = layout
        self._get_rule = get_rule
        self._covered_keys = covered_keys
        self._total_steps = 0  # of all runs
        self._values: list[Hashable] = [None]  # by code. A cell holds a code, which is fast to hash
        self._codes: dict[Hashable, int] = {}
        self._states: dict[ControllerState, LinkedState[int]] = {}
        self._initial_state = self._get_state(INITIAL_STATE)

    def __call__(self, problem: Word) -> Word:
        limit = min(evaluate_step_limit(self._task, len(problem)), _MAX_STEPS)
        if (answer := self.run_problem(problem, limit)[0]) is None:
            raise DidNotHalt(f"The model did not halt within its limit of {limit:,} steps.")
        return answer

    def run_problem(self, problem: Word, limit: int) -> tuple[Word | None, int, set[TransitionKey]]:
        """Run at most `limit` steps. Return the answer or None, the step count, and the uncovered keys."""
        cell_count = self._layout.count_cells(self._task, len(problem))
        answer_step = get_answer_start(self._task, len(problem))
        token_ids = encode_input(self._layout, problem)
        block_size = max(_CYCLE_CHECK_LAPS * cell_count, answer_step)
        stops = (min(stop, limit) for stop in range(block_size, limit + block_size, block_size))
        answer: list[int] = []
        uncovered_keys: set[TransitionKey] = set()
        can_compile = self._covered_keys is None and limit <= _MAX_STEPS
        is_compiled = can_compile and self._total_steps > _STEPS_IN_PYTHON
        if is_compiled:
            blocks = self._compiled.run_blocks(token_ids, cell_count, answer_step, stops, answer, block_size)
        else:
            tape: DiscreteTape[int] = DiscreteTape(cell_count, self._layout.pair_count)
            end = self._layout.timeline.end
            blocks = tape.run_table(
                self._initial_state,
                self._make_row,
                token_ids,
                answer_step,
                end,
                stops,
                answer,
                uncovered_keys,
            )
        saved_snapshot = None
        step_count = 0
        for block_count, (step_count, snapshot) in enumerate(blocks, start=1):
            if snapshot is RunStatus.HALTED:
                self._total_steps += step_count
                symbols = self._layout.timeline.outputs.symbols
                return tuple(map(symbols.__getitem__, answer)), step_count, uncovered_keys
            # A run that repeats a snapshot never halts, so it need not reach `limit` (Brent's algorithm).
            if snapshot is RunStatus.NO_RULE or snapshot == saved_snapshot:
                break
            if can_compile and not is_compiled and step_count > _STEPS_IN_PYTHON:
                self._total_steps += step_count
                return self.run_problem(problem, limit)
            if block_count.bit_count() == 1:
                saved_snapshot = snapshot
        self._total_steps += step_count
        return None, step_count, uncovered_keys

    @cached_property
    def _compiled(self) -> CompiledTable:
        layout = self._layout
        return CompiledTable(self._initial_state, layout.pair_count, layout.timeline.end, self._make_row)

    def _get_state(self, state: ControllerState) -> LinkedState[int]:
        if (linked := self._states.get(state)) is None:
            linked = self._states[state] = LinkedState(state, {})
        return linked

    def _encode_value(self, value: Hashable) -> int | None:
        if value is None:
            return None
        if (code := self._codes.setdefault(value, len(self._values))) == len(self._values):
            self._values.append(value)
        return code

    def _make_row(
        self, state: LinkedState[int], token_id: int, codes: tuple[int | None, ...]
    ) -> LinkedRow[int] | None:
        """Return the row for an observation in `state`, with codes for values, or None if it has no rule."""
        key = (
            state.controller_state,
            Observation(token_id, tuple([self._values[code or 0] for code in codes])),
        )
        if (rule := self._get_rule(key)) is None:
            return None
        action, next_state = rule
        is_covered = self._covered_keys is None or key in self._covered_keys
        return (
            action.shifts,
            tuple(map(self._encode_value, action.stored)),
            None if action.token_id == self._layout.timeline.wait else action.token_id,
            self._get_state(next_state),
            None if is_covered else key,
        )
