"""The allowlist of library functions and methods, with their implementations for a compiled teacher."""

import dataclasses
import functools
import itertools
import math
import operator
import re
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress

from dncm.teachers.iterators import SEQUENCES, Count, Repeat, SequenceIterator
from dncm.teachers.values import (
    Opaque,
    Partial,
    Set,
    Static,
    Unknown,
    UnsupportedError,
    Value,
    apply_to_unknown,
    require_known,
    unwrap_set,
)

_SET_QUERIES = "copy difference intersection isdisjoint issubset issuperset symmetric_difference union"
_STRING_QUERIES = """count endswith find index isalnum isalpha isdigit islower isspace isupper join lower
    lstrip partition removeprefix removesuffix replace rfind rstrip split startswith strip swapcase upper
    zfill"""
QUERY_METHODS: dict[type, list[str]] = {
    int: ["bit_count", "bit_length"],
    bool: ["bit_count", "bit_length"],
    str: _STRING_QUERIES.split(),
    **{kind: ["count", "index"] for kind in (tuple, range)},
    **{kind: ["copy", "count", "index"] for kind in (list, deque)},
    **{kind: ["copy", "get", "items", "keys", "values"] for kind in (dict, frozendict)},
    **{kind: _SET_QUERIES.split() for kind in (set, frozenset)},
}
MUTATING_METHODS: dict[type, list[str]] = {
    list: ["append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"],
    deque: [
        "append",
        "appendleft",
        "clear",
        "extend",
        "extendleft",
        "pop",
        "popleft",
        "remove",
        "reverse",
        "rotate",
    ],
    dict: ["setdefault", "update"],
    set: ["add", "clear", "difference_update", "discard", "intersection_update", "remove", "update"],
}
_OPERATOR_NAMES = "abs add and_ eq floordiv ge gt le lshift lt mul ne neg not_ or_ rshift sub xor"
_MATH_NAMES = "ceil comb factorial floor gcd isqrt lcm log log2 prod sqrt"


def check_printable(*values: Value) -> None:
    """Raise `UnsupportedError` if the text of any of `values` depends on an identity or a set's order."""
    for value in values:
        if not isinstance(value, int | str) and re.search(r" object at 0x|\.\.\.", repr(value)):
            raise UnsupportedError("formatting an object or a cycle", "Format a number, a string or a tuple.")


def propagate_unknown(function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap a pure `function`, so that it returns an `Unknown` if an argument is one."""

    def call_unless_unknown(*arguments: Value, **keywords: Value) -> Value:
        if keywords or not any(isinstance(argument, Unknown) for argument in arguments):
            return function(*arguments, **keywords)
        result = apply_to_unknown(function, *arguments)
        return result.require_value() if result.kind in (list, set) else result  # it may be an argument

    return call_unless_unknown


def _guard_text(function: Callable[..., Value]) -> Callable[..., Value]:
    def convert_to_text(*arguments: Value, **keywords: Value) -> Value:
        check_printable(*arguments, *keywords.values())
        return function(*arguments, **keywords)

    return propagate_unknown(convert_to_text)


def _get_shape(value: Value) -> Hashable:
    """Values of one shape are totally ordered. Raise `TypeError` for a value that has no shape."""
    if isinstance(value, tuple):
        return tuple(map(_get_shape, value))
    if not isinstance(value, int | str):
        raise TypeError(type(value))
    return type(value) is str


def _order_sets(function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap a `function` of an iterable, so that it accepts a set whose members are totally ordered."""

    def call_in_order(iterable: Value, /, *arguments: Value, **keywords: Value) -> Value:
        if isinstance(iterable, Set) and not arguments and keywords.keys() <= {"default", "reverse"}:
            with suppress(TypeError):
                if len(set(map(_get_shape, iterable.python_value))) <= 1:
                    iterable = sorted(iterable.python_value)
        return function(iterable, *arguments, **keywords)

    return propagate_unknown(call_in_order)


def check_instance(value: Value, classes: Value) -> bool:
    require_known(value, classes)
    if isinstance(classes, tuple):
        return any(check_instance(value, cls) for cls in classes)
    if isinstance(value, Opaque) and not isinstance(value, Set):
        raise UnsupportedError(f"testing the class of {value.description}", "Pass a name instead.")
    return isinstance(unwrap_set(value), classes.python_value if isinstance(classes, Static) else classes)


def _reverse(sequence: Value) -> SequenceIterator:
    if isinstance(sequence, range):  # its length may overflow
        return SequenceIterator(sequence[::-1], 0, +1)
    if not isinstance(sequence, SEQUENCES):
        require_known(sequence)
        raise UnsupportedError(
            "`reversed` of anything but a list, a tuple, a string or a range", "Convert it to a list first."
        )
    return SequenceIterator(sequence, len(sequence) - 1, -1)


def _repeat(object: Value, times: int | None = None) -> Repeat:
    return Repeat(object, None if times is None else operator.index(times))


def _make_partial(function: Value, /, *arguments: Value, **keywords: Value) -> Partial:
    return Partial(function, arguments, keywords)


def _ignore_output(
    *values: Value, sep: str = " ", end: str = "\n", file: None = None, flush: bool = False
) -> None:
    """`print` cannot affect a step."""
    if file is not None:
        raise UnsupportedError("`print` to a file", "Drop `file`.")


FUNCTIONS: dict[Value, Callable[..., Value]] = {
    **{function: function for function in (all, any, dict, frozendict, list, tuple, deque, range)},
    **{
        function: function
        for function in (bin, bool, chr, divmod, float, int, ord, pow, round, functools.reduce)
    },
    **{function: propagate_unknown(function) for function in (abs, len)},
    **{function: _guard_text(function) for function in (ascii, format, repr, str)},
    **{function: _order_sets(function) for function in (max, min, sorted, sum)},
    **{getattr(math, name): getattr(math, name) for name in _MATH_NAMES.split()},
    **{getattr(operator, name): getattr(operator, name) for name in _OPERATOR_NAMES.split()},
    set: lambda iterable=(), /: Set(set(unwrap_set(iterable))),
    frozenset: lambda iterable=(), /: Set(frozenset(unwrap_set(iterable))),
    isinstance: check_instance,
    print: _ignore_output,
    reversed: _reverse,
    dataclasses.replace: dataclasses.replace,
    functools.partial: _make_partial,
    itertools.count: Count,
    itertools.repeat: _repeat,
}
