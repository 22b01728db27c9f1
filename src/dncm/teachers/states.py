"""Numbering the states that a compiled teacher reaches, without the variables that only grow."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NoReturn

from dncm.automata.variables import Variables
from dncm.core.task import Teacher
from dncm.teachers.interpreter import Frame, MachineCall, TeacherInterpreter
from dncm.teachers.values import Unknown, UnknownValueError, Value, unwrap_set
from dncm.teachers.variables import Slot, SlotName, iterate_slots, list_variables

_MAX_VALUE_COUNT = 32  # of a variable, before the search tries to do without it


class StateLimitError(Exception):
    """A search has exceeded its limit."""


class _RestartError(Exception):
    """The search must start again."""


class StateSpace:
    """The states of one teacher. State 0 is its start.

    A dropped variable is replaced by an `Unknown`. If a decision then needs its value, it is kept again. So
    dropping only makes the table smaller: no choice of variables can change an action.

    Attributes:
        variables: For each state, the variables that imitation hints.
        dropped: The variables that are no part of any state.
    """

    def __init__(self, interpreter: TeacherInterpreter, teacher: Teacher) -> None:
        self._interpreter = interpreter
        self._codec = interpreter.codec
        self._start_key = self._codec.encode_state(interpreter.create_stack(teacher), {})
        self.dropped: dict[SlotName, None] = {}
        self._required: set[Hashable] = set()
        self._clear()

    def _clear(self) -> None:
        self._keys = [self._start_key]
        self._numbers: dict[Hashable, int] = {}
        self._values = defaultdict[SlotName, set[Hashable]](set)
        self.variables: list[Variables] = [()]

    def run_search(self, search: Callable[[], None]) -> None:
        """Call `search` until it completes, with no state known at the start of each call."""
        while True:
            try:
                return search()
            except _RestartError:
                pass
            except UnknownValueError as error:
                self._required.update(error.origins or self.dropped)
                self.dropped = {name: None for name in self.dropped if name not in self._required}
            except StateLimitError:
                name, _ = self.find_largest_variable()
                if name is None or name in self._required or name in self.dropped:
                    raise
                self.dropped[name] = None
            self._clear()

    def restart(self) -> NoReturn:
        raise _RestartError

    def find_largest_variable(self) -> tuple[SlotName | None, int]:
        """Return the variable that has taken the most values, and their number."""
        counts = ((name, len(values)) for name, values in self._values.items())
        return max(counts, key=lambda pair: pair[1], default=(None, 0))

    def resume(
        self, state: int, machine_attributes: Mapping[str, Value]
    ) -> tuple[MachineCall | None, list[Frame]]:
        """Run from `state` to the next call of the reference machine. Return that call and its stack."""
        stack = self._codec.decode(self._keys[state])
        return self._interpreter.resume(stack, machine_attributes, has_unknowns=bool(self.dropped)), stack

    def add_state(self, stack: list[Frame]) -> int:
        """Return the number of the state in `stack`, which is modified."""
        unknowns = {}
        for name, value, assign in self._iterate_slots(stack) if self.dropped else ():
            if name in self.dropped:
                unknown = Unknown(frozenset([name]), type(unwrap_set(value)))
                if unknown.kind in (list, set):  # every reference to it must be replaced
                    unknowns[id(value)] = value, unknown
                else:
                    assign(unknown)
        key = self._codec.encode_state(
            stack, {address: unknown for address, (_, unknown) in unknowns.items()}
        )
        if key not in self._numbers:
            self._numbers[key] = len(self._keys)
            self._keys.append(key)
            stack = self._codec.decode(key)
            self.variables.append(list_variables(stack))
            self._count_values(stack)
        return self._numbers[key]

    def _count_values(self, stack: list[Frame]) -> None:
        for name, value, _ in self._iterate_slots(stack):
            self._values[name].add(self._codec.encode_state(value, {}))
            if len(self._values[name]) > _MAX_VALUE_COUNT and name not in self._required:
                self.dropped[name] = None
                self.restart()

    def _iterate_slots(self, stack: list[Frame]) -> Iterator[Slot]:
        constants = self._interpreter.constants
        return iterate_slots(stack, constants.mutable, constants.classes)
