"""A teacher's live local variables, read off its frames as it takes a step.

This serves training on a teacher that cannot be compiled, and no verdict. State that it misses is inferred.
"""

import dataclasses
import dis
import enum
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from dncm.automata.variables import LINE, Variables
from dncm.runtime.user_code import is_user_module_name
from dncm.teachers.values import Value

_ATOMS = frozenset({int, str, type(None)})
_CONTAINERS = (tuple, list, deque, set, frozenset, dict)
_JUMPS = frozenset(dis.hasjump)
_UNCONDITIONAL_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_TERMINATORS = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE")
_NO_OPS = ("POP_TOP", "NOP", "NOT_TAKEN", "EXTENDED_ARG")
_MAX_ITEMS = 64  # of a container that counts as a variable
_MAX_BITS = 10_000  # of an integer in it, since CPython limits the conversion to text
_MAX_DEPTH = 4  # of its nesting


def read_live_variables(frame: FrameType | None, outermost: CodeType) -> Variables:
    """Return the live variables of `frame` and its callers up to `outermost`, and their next lines."""
    variables: dict[str, Hashable] = {}
    lines = []
    while frame and frame.f_code is not outermost:
        line, names = find_continuation(frame.f_code, frame.f_lasti)
        lines.append(line)
        local_values = frame.f_locals if names else {}
        for name in names:
            for part, value in split_variable(name, local_values[name]) if name in local_values else ():
                variables[f"{frame.f_code.co_name}.{part}" if part in variables else part] = value
        frame = frame.f_back
    variables[LINE] = " < ".join(lines)
    return tuple(sorted(variables.items()))


def to_hashable(value: Value) -> Hashable:
    """Convert `value` to numbers, strings, None and tuples, which JSON can hold. True differs from 1."""
    if type(value) in _ATOMS or (type(value) is float and math.isfinite(value) and not value.is_integer()):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.generic | np.ndarray):
        return to_hashable(value.tolist())
    if isinstance(value, tuple | list | deque):
        return tuple(map(to_hashable, value))
    if isinstance(value, set | frozenset | dict):
        return tuple(sorted(map(to_hashable, value.items() if isinstance(value, dict) else value), key=repr))
    if (attributes := _get_attributes(value)) is not None:
        return type(value).__name__, *map(to_hashable, attributes.values())
    return getattr(value, "__qualname__", None) or repr(value)


def _get_attributes(value: Value) -> dict[str, Value] | None:
    """Return the attributes of an instance of a user-defined class, or None for any other value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    is_user_defined = not isinstance(value, enum.Enum | type) and is_user_module_name(type(value).__module__)
    return getattr(value, "__dict__", None) if is_user_defined or isinstance(value, SimpleNamespace) else None


def split_variable(name: str, value: Value, depth: int = 0) -> Iterator[tuple[str, Hashable]]:
    """Yield one variable for each part of an object or a record, so that each can be omitted alone."""
    if type(value) in _ATOMS:
        yield name, value
        return
    is_record = type(value) is dict and all(type(key) is str and key.isidentifier() for key in value)
    if (parts := value if is_record else _get_attributes(value)) is None:
        yield from [(name, to_hashable(value))] if _is_small(value) else ()
    elif depth < _MAX_DEPTH and len(parts) <= _MAX_ITEMS:
        for key, part in parts.items():
            yield from split_variable(f"{name}.{key}", part, depth + 1)


def _is_small(value: Value, depth: int = 0) -> bool:
    """Return whether `value` is a scalar or a small container of scalars."""
    value = value.tolist() if isinstance(value, np.ndarray) and value.size <= _MAX_ITEMS else value
    if isinstance(value, _CONTAINERS):
        items = (*value, *value.values()) if isinstance(value, dict) else value
        return (
            len(value) <= _MAX_ITEMS
            and depth < _MAX_DEPTH
            and all(_is_small(item, depth + 1) for item in items)
        )
    if type(value) is int:
        return value.bit_length() <= _MAX_BITS
    return value is None or isinstance(value, int | str | float | np.generic | enum.Enum)


class Continuation(NamedTuple):
    line: str
    names: list[str]


@lru_cache(4096)
def find_continuation(code: CodeType, offset: int) -> Continuation:
    """Return the line that follows the call at `offset`, and the variables that are live there."""
    instructions = list(dis.get_instructions(code))
    indices = {instruction.offset: index for index, instruction in enumerate(instructions)}

    def list_successors(index: int) -> list[int]:
        instruction = instructions[index]
        falls_through = instruction.opname not in _UNCONDITIONAL_JUMPS + _TERMINATORS and index + 1 < len(
            instructions
        )
        jump_targets = [indices[instruction.argval]] if instruction.opcode in _JUMPS else []
        return [index + 1, *jump_targets] if falls_through else jump_targets

    start = bisect_right(list(indices), offset)
    while instructions[start].opname in _NO_OPS + _UNCONDITIONAL_JUMPS and list_successors(start)[0] != start:
        start = list_successors(start)[0]

    def is_live(name: str) -> bool:
        visited, pending = {start}, [start]
        while pending:
            access = _find_access(instructions[index := pending.pop()], name)
            if access in ("LOAD", "DELETE"):
                return True
            if access is None:
                pending += [successor for successor in list_successors(index) if successor not in visited]
                visited.update(pending)
        return False

    names = [*filter(is_live, code.co_varnames), *code.co_cellvars, *code.co_freevars]
    position = instructions[start].positions
    return Continuation(str(position and position.lineno), list(dict.fromkeys(names)))


def _find_access(instruction: dis.Instruction, name: str) -> str | None:
    """Return the first access of `instruction` to the variable `name`: "LOAD", "STORE" or "DELETE"."""
    if "_FAST" not in instruction.opname:
        return None
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    kinds = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    return next((kind for kind, operand in zip(kinds, names, strict=False) if operand == name), None)
