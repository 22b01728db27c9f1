"""The operators and the syntax of a compiled teacher that need a check before CPython carries them out."""

from collections import deque
from itertools import islice

from dncm.teachers import library
from dncm.teachers.classes import is_exception_class
from dncm.teachers.encoding import is_singleton
from dncm.teachers.values import Static, UnsupportedError, Value, VariableCell, require_known

_CONVERSIONS = {ord("a"): ascii, ord("r"): repr, ord("s"): str}


def read_cell(error: type[NameError], cell: VariableCell) -> Value:
    """Return the value of `cell`, or raise `error` if it is unbound."""
    if not hasattr(cell, "value"):
        raise error
    return cell.value


def get_item(container: Value, key: Value) -> Value:
    require_known(key)
    if isinstance(container, Static):
        raise UnsupportedError("subscripting a class", "Call the class without type arguments.")
    return container[key]


def convert_field(conversion: int, value: Value) -> Value:
    """Apply the `!a`, `!r` or `!s` of an f-string's field, if it has one."""
    if conversion not in _CONVERSIONS:
        return value
    library.check_printable(value)
    return _CONVERSIONS[conversion](value)


def format_field(value: Value, specification: str | None) -> str:
    library.check_printable(value)
    return format(value, specification or "")


def add_keywords(name: str | None, keywords: dict[str, Value], value: Value) -> None:
    """Add the argument `name=value`, or `**value` if `name` is None."""
    added = {**value} if name is None else {name: value}
    if keywords.keys() & added.keys() or not all(type(key) is str for key in added):
        raise TypeError("a keyword is repeated, or is no string")
    keywords.update(added)


def compare_identity(left: Value, right: Value) -> bool:
    require_known(left, right)
    if not (is_singleton(left) or is_singleton(right)):
        raise UnsupportedError(
            "`is` on anything but None, a boolean, an Enum member or a sentinel", "Compare with `==`."
        )
    return left is right


def check_membership(item: Value, container: Value) -> bool:
    require_known(item)  # a view of a dict would reject it by its class, without an error
    return item in container


def check_exception_class(cls: Value) -> None:
    if not (type(cls) is Static and is_exception_class(cls.python_value)):
        raise UnsupportedError("raising the result of a function", "Raise an exception class directly.")


def compute_remainder(left: Value, right: Value) -> Value:
    if isinstance(left, str):
        library.check_printable(right)
    return left % right


def unpack(count: int, star_index: int | None, iterable: Value) -> list[Value]:
    """Return the values of `count` targets, of which that at `star_index` gets a list."""
    items = list(islice(iterable, count + 1) if star_index is None else iterable)
    if star_index is not None and len(items) >= count - 1:
        stop = len(items) - (count - 1 - star_index)
        return [*items[:star_index], items[star_index:stop], *items[stop:]]
    if len(items) != count:
        raise ValueError(f"expected {count} values")
    return items


def match_sequence(count: int, star_index: int | None, subject: Value) -> list[Value] | None:
    """Return the values of a sequence pattern's `count` subpatterns, or None if it cannot match."""
    require_known(subject)
    if not isinstance(subject, list | tuple | range | deque):
        return None
    fits = len(subject) == count if star_index is None else len(subject) >= count - 1
    return unpack(count, star_index, subject) if fits else None
