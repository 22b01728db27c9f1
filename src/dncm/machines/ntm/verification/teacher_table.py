"""Compiling an NTM's teacher to a transition table over every key that it can reach."""

import enum
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import cast

from dncm.automata.rules import Rule, TransitionKey
from dncm.automata.table import Numbering, Row, TransitionTable
from dncm.automata.variables import VARIANT, Variables
from dncm.core.symbols import as_word
from dncm.core.task import Task, Teacher
from dncm.machines.ntm.steps import Action, Observation, make_end_action
from dncm.machines.ntm.tape import MOVES, TapeLayout, list_head_names, list_numbered_names
from dncm.machines.ntm.verification.paths import Outcome, explore_paths
from dncm.runtime.user_code import get_source_location
from dncm.teachers.frames import to_hashable
from dncm.teachers.interpreter import MachineCall, TeacherInterpreter
from dncm.teachers.operations import MachineMethod
from dncm.teachers.states import StateLimitError, StateSpace
from dncm.teachers.values import TeacherError, UnsupportedError, require_known

MAX_KEYS = 50_000
_MAX_PATH_LENGTH = 300
_STEP = MachineMethod("step")
_STEP_TYPES = (int, float, str, enum.Enum)


class TeacherTable(TransitionTable[Observation, Action]):
    """A teacher's complete table. In its observations and actions, a value is a number and a blank is None.

    Attributes:
        layout: The provided layout, with as many pairs of heads as the teacher can use.
        paths: For each state, the shortest sequence of observations that leads to it.
        raising: The keys of `errors` at which the teacher raises an exception. At the others, the reference
            machine rejects its step.
        export_value: Maps the number of a stored value to the teacher's own Python value.

    Raises:
        UnsupportedError: The teacher is outside the allowlist, or its table has more than `max_keys` keys.
    """

    def __init__(self, layout: TapeLayout, task: Task, teacher: Teacher, max_keys: int = 0) -> None:
        super().__init__()
        self.layout = layout
        self.teacher = teacher
        self.paths: list[tuple[Observation, ...]] = []
        self.raising: set[tuple[int, Observation]] = set()
        self._max_keys = max_keys or MAX_KEYS
        self.interpreter = TeacherInterpreter([teacher, *vars(task).values()])
        self._value_keys: list[Hashable] = []
        self._value_numbers = Numbering[Hashable]()
        self.export_value = cache(partial(self._decode_value, is_exported=True))
        self._export_cell_value = cache(lambda number: to_hashable(self.export_value(number)))
        try:
            self.states = StateSpace(self.interpreter, teacher)
            self.states.run_search(self._build_rows)
        except TeacherError as error:
            raise UnsupportedError(f"a teacher that raises {error}", "Let it take one argument.") from None
        except StateLimitError:
            raise self._make_overflow_error() from None
        except RecursionError:
            location = get_source_location(teacher)
            raise UnsupportedError("a deeply nested value", "Store a flat one.", location) from None

    @cached_property
    def variables(self) -> list[Variables]:
        """For each state, its variables. States that those do not distinguish also have a `VARIANT`."""
        counts = Counter[Variables]()
        variables = []
        for state_variables in self.states.variables:
            variables.append(
                tuple(sorted([*state_variables, (VARIANT, counts[state_variables])]))
                if counts[state_variables]
                else state_variables
            )
            counts[state_variables] += 1
        return variables

    @property
    def dropped_variables(self) -> set[str]:
        return {name.path for name in self.states.dropped if not name.path.startswith("<")}

    def export_cell_values(self, numbers: Sequence[Hashable]) -> tuple[Hashable, ...]:
        """Return the stored values that have these `numbers`, as a model's cells hold them."""
        return tuple(map(self._export_cell_value, numbers))

    def get_rule(self, key: TransitionKey) -> Rule | None:
        """Return the row at `key` as a rule for `RuleTable`, whose states are `((), state)`, or None."""
        row = self.rows.get((key[0][1], key[1]))
        return row and (row.action, ((), row.next_state))

    def make_machine_attributes(self, observation: Observation, *, is_exported: bool) -> dict[str, object]:
        """Return the attributes of `ExactNTM` that show `observation` to the teacher.

        The values are Python's own if `is_exported`, and otherwise the interpreter's.
        """
        symbols = self.layout.timeline.inputs.symbols
        values = tuple(self._decode_value(number, is_exported=is_exported) for number in observation.values)
        symbol = symbols[observation.token_id] if observation.token_id < len(symbols) else None
        return {
            "symbol": symbol,
            "at_delimiter": observation.token_id == len(symbols),
            "value": values[0],
            "values": values,
        }

    def _decode_value(self, number: Hashable, *, is_exported: bool) -> object:
        if number is None:
            return None
        return self.interpreter.codec.decode(self._value_keys[cast(int, number)], is_exported=is_exported)

    def _encode_value(self, value: object) -> int | None:
        if value is None:
            return None
        value_key = self.interpreter.codec.encode_immutable(value)
        if (number := self._value_numbers[value_key]) == len(self._value_keys):
            self._value_keys.append(value_key)
        return number

    def _build_rows(self) -> None:
        self.rows = {}
        self.errors = {}
        self.paths = [()]
        self.raising = set()
        explore_paths(self.layout, 0, self._add_row, self._max_keys)

    def _add_row(self, state: int, observation: Observation) -> Outcome[int]:
        """Run the teacher from `state` to its next step, and record a row or an error."""
        if len(self.paths[state]) >= _MAX_PATH_LENGTH:
            raise StateLimitError
        timeline = self.layout.timeline
        is_due = observation.token_id > len(timeline.inputs)
        stack = None
        try:
            attributes = self.make_machine_attributes(observation, is_exported=False) | {"step": _STEP}
            call, stack = self.states.resume(state, attributes)
            if call is None:
                if not is_due:
                    raise TeacherError("a return before the answer is due")
                self.rows[state, observation] = Row(make_end_action(self.layout), 0)
                return None
            with stack[-1].locate_errors(call.line):
                action = self._convert_step(call)
                if not is_due and action.token_id != timeline.wait:
                    raise TeacherError("an output before the answer is due")
                next_state = self.states.add_state(stack)
        except TeacherError as error:
            self.errors[state, observation] = str(error)
            if stack is None:
                self.raising.add((state, observation))
            return None
        if next_state == len(self.paths):
            self.paths.append((*self.paths[state], observation))
        self.rows[state, observation] = Row(action, next_state, call.line)
        return next_state, action.stored

    def _convert_step(self, call: MachineCall) -> Action:
        """Return the action of `call`. Raise `TeacherError` if the reference machine would reject it."""
        keywords = call.keywords
        pair_count = self.layout.pair_count
        timeline = self.layout.timeline
        head_names = list_head_names(pair_count)
        store_names = list_numbered_names("store", pair_count)
        unknown_names = keywords.keys() - {*head_names, *store_names, "emit", "weight"}
        if unknown_names and all(re.fullmatch(r"(read|write|store)[2-8]", name) for name in unknown_names):
            self.layout = self.layout._replace(pair_count=max(int(name[-1]) for name in unknown_names))
            self.states.restart()
        moves = [keywords.get(name, 0) for name in head_names]
        emit = keywords.get("emit")
        weight = keywords.get("weight", 1)
        require_known(*moves, emit, weight)
        if (
            call.arguments
            or unknown_names
            or not (isinstance(weight, int | float) and 0 <= weight < math.inf)
        ):
            raise TeacherError("a step with an invalid argument")
        if not all(value is None or isinstance(value, _STEP_TYPES) for value in (*moves, emit)):
            raise UnsupportedError("a move or an output of this type", "Use a number, a string or REWIND.")
        word = () if emit is None else as_word([emit])
        if not all(move in MOVES for move in moves) or not all(symbol in timeline.outputs for symbol in word):
            raise TeacherError("a step with an invalid move or output")
        (token_id,) = timeline.outputs.indices(word) or [timeline.wait]
        stored = tuple(self._encode_value(keywords.get(name)) for name in store_names)
        return Action(tuple(map(MOVES.index, moves)), stored, token_id)

    def _make_overflow_error(self) -> UnsupportedError:
        """Return an error that names the exceeded limit, and the largest factor of the table's size."""
        is_too_wide = len(self.rows) + len(self.errors) >= self._max_keys
        limit = f"{self._max_keys:,} situations" if is_too_wide else f"{_MAX_PATH_LENGTH} steps to a state"
        symbol_count = len(self.layout.timeline.inputs)
        stored_count = len({*chain.from_iterable(row.action.stored for row in self.rows.values())} - {None})
        if is_too_wide and len(self.paths) <= max(symbol_count, stored_count):
            advice = (
                f"Each state is tried with all {symbol_count:,} input symbols, and with {stored_count:,} "
                "stored values under each read head. Use a smaller alphabet, or store fewer distinct values."
            )
        else:
            name, count = self.states.find_largest_variable()
            subject = (
                f"Its cells took {stored_count:,}" if stored_count > count else f"Here {name} took {count:,}"
            )
            advice = f"{subject} values. Bound it, as with a remainder, or keep it on the tape."
        location = get_source_location(self.teacher)
        return UnsupportedError(f"a table beyond the limit of {limit}", advice, location)
