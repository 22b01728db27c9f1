"""The named parts of a compiled teacher's state, which imitation hints and a search may drop."""

import operator
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from dncm.automata.variables import LINE, Variables
from dncm.teachers.classes import is_frozen, iterate_attributes
from dncm.teachers.encoding import is_singleton
from dncm.teachers.frames import split_variable
from dncm.teachers.interpreter import Frame, Function
from dncm.teachers.iterators import Count, Enumerate, Map
from dncm.teachers.values import Value, VariableCell, unwrap_set

_MAX_ITEM_COUNT = 64  # of a container whose items are slots
_MAX_KEY_BITS = 64  # of an integer key that names a slot
_SLOT_KINDS = (int, float, str, tuple, list, set)


class SlotName(NamedTuple):
    function: str
    path: str

    def __str__(self) -> str:
        name = "the state of a loop or an expression" if self.path.startswith("<") else f"`{self.path}`"
        return f"{name} in {self.function}"


class Slot(NamedTuple):
    """A variable, an attribute or an item, with a function that assigns to it."""

    name: SlotName
    value: Value
    assign: Callable[[Value], None]


def list_variables(stack: Sequence[Frame]) -> Variables:
    """Return the live variables of all frames, and the lines at which they continue."""
    variables: dict[str, Hashable] = {}
    for frame in reversed(stack):
        for name, value in frame.registers.items():
            if name.isidentifier() and (not isinstance(value, VariableCell) or hasattr(value, "value")):
                value = value.value if isinstance(value, VariableCell) else value
                for path, part in split_variable(name, unwrap_set(value)):
                    variables[f"{frame.code.name}.{path}" if path in variables else path] = part
    variables[LINE] = " < ".join(str(frame.code.instructions[frame.index].line) for frame in reversed(stack))
    return tuple(sorted(variables.items()))


def iterate_slots(
    stack: Sequence[Frame], constants: Container[int], classes: Container[type]
) -> Iterator[Slot]:
    """Yield each slot whose value has a type that can grow without bound."""
    visited = set[int]()
    for frame in stack:
        registers = frame.registers
        pending: list[Value] = [
            (name, value, partial(registers.__setitem__, name)) for name, value in registers.items()
        ]
        for path, value, assign in pending:
            if id(value) in constants:
                continue
            if assign and type(unwrap_set(value)) in _SLOT_KINDS:
                yield Slot(SlotName(frame.code.name, path), value, assign)
            if id(value) not in visited:
                visited.add(id(value))
                pending += _list_children(path, value, classes)


def _list_children(path: str, value: Value, classes: Container[type]) -> list[tuple[str, Value, Value]]:
    """Return the path, the value and the setter or None of each part of `value`."""
    kind = type(value)
    if kind in (list, dict, tuple) and len(value) <= _MAX_ITEM_COUNT:
        items = value.items() if kind is dict else enumerate(value)
        return [
            (f"{path}[{key!r}]", item, kind is not tuple and partial(operator.setitem, value, key))
            for key, item in items
            if type(key) is str or (type(key) is int and key.bit_length() < _MAX_KEY_BITS)
        ]
    if kind is Function:
        return [(name, cell, None) for name, cell in zip(value.code.captured, value.cells, strict=True)]
    if kind in (VariableCell, Count, Enumerate, Map) or (
        kind in classes and not is_frozen(kind) and not is_singleton(value)
    ):
        return [
            (
                path if kind is VariableCell else f"{path}.{name}",
                item,
                partial(object.__setattr__, value, name),
            )
            for name, item in iterate_attributes(value)
        ]
    return []
