"""Deciding whether an exception in a compiled teacher's operation is one that CPython would raise too."""

import traceback
from collections import deque
from collections.abc import Container, Iterable, Iterator

from dncm.teachers.classes import iterate_attributes
from dncm.teachers.values import (
    DictView,
    Opaque,
    Set,
    Static,
    TeacherError,
    Unknown,
    UnknownValueError,
    UnsupportedError,
    Value,
)

# The functions that pass their operands to an operator unchanged.
_OPERATOR_CALLERS = (
    "_execute_instruction",
    "apply_in_place",
    "compute_remainder",
    "get_attribute",
    "get_item",
    "unpack",
)


def convert_error(
    error: Exception,
    operands: Iterable[Value],
    classes: Container[type],
    *,
    is_nested: bool,
    has_unknowns: bool,
) -> BaseException:
    """Return the error to raise in place of `error`.

    Args:
        classes: The classes whose instances may hold further values.
        is_nested: Whether one of CPython's functions has called the code that failed.
        has_unknowns: Whether the teacher's state or its reference machine may hold an `Unknown`.
    """
    values = list(_iterate_values(operands, classes))
    origins = [value.origins for value in values if isinstance(value, Unknown)]
    if origins or (has_unknowns and not _is_native_error(error, values)):
        return UnknownValueError(frozenset().union(*origins))
    if isinstance(error, RecursionError | MemoryError) or (isinstance(error, StopIteration) and is_nested):
        return UnsupportedError(f"a `{type(error).__name__}` here", "Use a loop, and test for its end.")
    if isinstance(error, TypeError) and any(isinstance(value, Set | DictView) for value in values):
        return UnsupportedError("this use of a set or of a view of a dict", "Use `in`, or a tuple.")
    return TeacherError(type(error).__name__)


def _is_native_error(error: Exception, values: Iterable[Value]) -> bool:
    """Return whether CPython's own operator raised `error`, on the values that the teacher has in CPython.

    Any other error may be a fault of the compiler. A run in CPython reveals that only if it has no unknown
    value, since it could otherwise fail later, for one particular value.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_operator = (
        frame.f_globals["__name__"].startswith(__package__) and frame.f_code.co_name in _OPERATOR_CALLERS
    )
    return is_operator and not any(isinstance(value, Opaque) for value in values)


def _iterate_values(roots: Iterable[Value], classes: Container[type]) -> Iterator[Value]:
    stack, visited = list(roots), dict[int, Value]()
    while stack:
        if id(value := stack.pop()) in visited:
            continue
        visited[id(value)] = value
        yield value
        if isinstance(value, tuple | list | deque):
            stack += value
        elif isinstance(value, dict | frozendict):
            stack += value.values()
        elif isinstance(value, slice):
            stack += [value.start, value.stop, value.step]
        elif (isinstance(value, Opaque) and not isinstance(value, Static)) or type(value) in classes:
            stack += [attribute for _, attribute in iterate_attributes(value)]
