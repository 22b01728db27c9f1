"""The values of a compiled teacher that differ from CPython's, and the errors that stop it.

Numbers, strings, tuples, lists, dicts and instances of checked classes are CPython's own objects, and CPython
computes with them. Every other value is an `Opaque` wrapper, which refuses whatever is not modelled exactly.
"""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import EnumType
from typing import Any, NoReturn, get_args

type Value = Any
"""A value of the teacher's program, whose type is known only when it runs."""

# The types that an `Unknown` can have, each with a sample.
UNKNOWN_KINDS: dict[type, Value] = {bool: True, int: 1, float: 1.0, str: "", tuple: (), list: [], set: set()}


_RAISED_ERRORS = ContextVar[list[BaseException] | None]("raised_errors", default=None)


@contextmanager
def reraise_swallowed_errors() -> Iterator[None]:
    """Raise any `UnsupportedError` or `UnknownValueError` of the block that a function in C has discarded."""
    with _RAISED_ERRORS.set(errors := list[BaseException]()):
        try:
            yield
        except TeacherError:
            if not errors:
                raise
    if errors:
        raise errors[0]


def _record_error(error: BaseException) -> None:
    if (errors := _RAISED_ERRORS.get()) is not None:
        errors.append(error)


class UnsupportedError(BaseException):
    """The teacher uses a construct outside the allowlist. It is no `Exception`, so no operation catches it.

    Attributes:
        location: The file and the line of the construct.
    """

    def __init__(self, construct: str, rewrite: str, location: str = "") -> None:
        self.construct = construct
        self.rewrite = rewrite
        self.location = location
        _record_error(self)

    def __str__(self) -> str:
        prefix = f"{self.location}: " if self.location else ""
        return f"{prefix}{self.construct} is not supported. {self.rewrite}"


class TeacherError(BaseException):
    """The teacher raises an exception, as it would in CPython."""

    def __init__(self, description: str, location: str = "") -> None:
        self.description = description
        self.location = location

    def __str__(self) -> str:
        return f"{self.description} at {self.location}" if self.location else self.description


class UnknownValueError(BaseException):
    """An operation needs the value of an `Unknown` that has these `origins`. If empty, it may be any."""

    def __init__(self, origins: frozenset[Hashable]) -> None:
        self.origins = origins
        _record_error(self)


class Opaque:
    """A value whose equality, hash and text would depend on an object's identity or on a set's order."""

    description = "an iterator"

    def __eq__(self, other: object) -> Value:
        raise UnsupportedError(f"comparing {self.description}", "Compare a name or an Enum member instead.")

    def __hash__(self) -> int:
        raise UnsupportedError(f"{self.description} as a key", "Use a name or an Enum member instead.")

    def __repr__(self) -> str:
        raise UnsupportedError(f"formatting {self.description}", "Format a number, a string or a tuple.")


class Static(Opaque):
    """A class, a module or a library function. It has no state, and `implementation` carries out a call."""

    description = "a function, a class or a module"

    def __init__(self, python_value: Value, implementation: Callable[..., Value]) -> None:
        self.python_value = python_value
        self.implementation = implementation

    def __call__(self, /, *arguments: Value, **keywords: Value) -> Value:
        return self.implementation(*arguments, **keywords)

    def __or__(self, other: Value) -> Static:
        """A union of classes, for `isinstance`."""
        return wrap_union(self.python_value | (other.python_value if isinstance(other, Static) else other))

    __ror__ = __or__


def wrap_union(union: Value) -> Static:
    if not all(type(member) in (type, EnumType) for member in get_args(union)):
        raise UnsupportedError("a union of anything but classes and None", "Compare with `==` or `is`.")
    return Static(union, _reject_union_call)


def _reject_union_call(*_: Value, **__: Value) -> NoReturn:
    raise UnsupportedError("calling a union of classes", "Call the class itself.")


class Partial(Opaque):
    """A function with some of its arguments: a `functools.partial` or a bound method."""

    description = "a function"

    def __init__(self, function: Value, arguments: tuple[Value, ...], keywords: dict[str, Value]) -> None:
        self.function = function
        self.arguments = arguments
        self.keywords = keywords

    def __call__(self, /, *arguments: Value, **keywords: Value) -> Value:
        return self.function(*self.arguments, *arguments, **self.keywords | keywords)


class VariableCell(Opaque):
    """A variable that nested functions share. It has no `value` while it is unbound."""

    def __init__(self, *initial: Value) -> None:
        if initial:
            self.store(*initial)

    def store(self, value: Value) -> None:
        self.value = value


class Set(Opaque):
    """A set or a frozenset, without the operations whose result depends on its order."""

    description = "a set"

    def __init__(self, python_value: set[Value] | frozenset[Value]) -> None:
        self.python_value = python_value

    def call_method(self, name: str, *arguments: Value) -> Value:
        if name not in ("add", "discard", "remove"):  # those take a member, which stays wrapped
            arguments = tuple(map(unwrap_set, arguments))
        result = getattr(self.python_value, name)(*arguments)
        if result is self.python_value:
            return self
        return Set(result) if isinstance(result, set | frozenset) else result

    def __len__(self) -> int:
        return len(self.python_value)

    def __contains__(self, item: Value) -> bool:
        return item in self.python_value

    def __hash__(self) -> int:
        return hash(self.python_value)

    def __iter__(self) -> NoReturn:
        raise UnsupportedError(
            "depending on the order of a set",
            "Use a tuple, or `sorted(...)` if its members are integers, strings or tuples of one shape.",
        )


def unwrap_set(value: Value) -> Value:
    return value.python_value if isinstance(value, Set) else value


def _make_set_operator(name: str) -> Callable[[Set, Value], Value]:
    def apply_operator(self: Set, other: Value) -> Value:
        is_defined = isinstance(other, Set) and hasattr(self.python_value, name)
        return self.call_method(name, other) if is_defined else NotImplemented

    return apply_operator


for _name in ["eq", "ne", "lt", "le", "gt", "ge", "or", "and", "sub", "xor", "ior", "iand", "isub", "ixor"]:
    setattr(Set, f"__{_name}__", _make_set_operator(f"__{_name}__"))


class DictView(Opaque):
    """The result of a dict's `keys`, `values` or `items`, whose name is `method`."""

    description = "a view of a dict"

    def __init__(self, mapping: Mapping[Value, Value], method: str) -> None:
        self.mapping = mapping
        self.method = method

    def __iter__(self) -> Iterator[Value]:
        return iter(getattr(self.mapping, self.method)())

    def __len__(self) -> int:
        return len(self.mapping)

    def __contains__(self, item: Value) -> bool:
        return item in getattr(self.mapping, self.method)()


class Unknown(Opaque):
    """Any value of one type. Arithmetic gives another, and any other use raises `UnknownValueError`.

    So a run that completes with it takes the same steps for every value on which that arithmetic succeeds.

    Attributes:
        origins: The variables or the observed fields that it was computed from.
        kind: Its type, which allows arithmetic only if it is in `UNKNOWN_KINDS`.
    """

    def __init__(self, origins: frozenset[Hashable], kind: type) -> None:
        self.origins = origins
        self.kind = kind

    def require_value(self, *_: Value) -> NoReturn:
        raise UnknownValueError(self.origins)

    def ignore_insertion(self, method: str, *items: Value, **keywords: Value) -> None:
        """Carry out `append` or `add`, whose item can never be read back."""
        if (self.kind, method) not in ((list, "append"), (set, "add")) or len(items) != 1 or keywords:
            self.require_value()
        if method == "add":
            hash(items)

    __bool__ = __index__ = __int__ = __float__ = __round__ = __hash__ = __repr__ = require_value
    __format__ = __len__ = __iter__ = __next__ = __contains__ = __getitem__ = __call__ = require_value


def apply_to_unknown(function: Callable[..., Value], *operands: Value) -> Unknown:
    """Return the result of a pure `function`. Its type is found with a sample of each unknown operand."""
    unknowns = [operand for operand in operands if isinstance(operand, Unknown)]
    origins = frozenset[Hashable]().union(*(unknown.origins for unknown in unknowns))
    samples = [
        UNKNOWN_KINDS.get(value.kind, value) if isinstance(value, Unknown) else value for value in operands
    ]
    if all(type(sample) in UNKNOWN_KINDS or sample is None for sample in samples):
        with suppress(TypeError, ValueError, ArithmeticError):
            if (kind := type(function(*samples))) in UNKNOWN_KINDS:
                return Unknown(origins, kind)
    raise UnknownValueError(origins)


def _make_unknown_operator(name: str, is_reflected: bool = False) -> Callable[..., Unknown]:
    function = getattr(operator, f"__{name}__")
    return lambda *operands: apply_to_unknown(function, *(operands[::-1] if is_reflected else operands))


for _name in ["add", "sub", "mul", "and", "or", "xor"]:
    setattr(Unknown, f"__{_name}__", _make_unknown_operator(_name))
    setattr(Unknown, f"__r{_name}__", _make_unknown_operator(_name, is_reflected=True))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "abs"]:
    setattr(Unknown, f"__{_name}__", _make_unknown_operator(_name))


def _make_partial_operator(name: str) -> Callable[[Unknown, Value], Unknown]:
    """These fail for some right operands, so that must be known."""

    def apply_operator(left: Unknown, right: Value) -> Unknown:
        require_known(right, left if left.kind is str else None)
        return apply_to_unknown(getattr(operator, name), left, right)

    return apply_operator


for _name in ["truediv", "floordiv", "mod", "lshift", "rshift"]:
    setattr(Unknown, f"__{_name}__", _make_partial_operator(_name))
for _name in ["rtruediv", "rfloordiv", "rmod", "rlshift", "rrshift", "pow", "rpow", "divmod", "rdivmod"]:
    setattr(Unknown, f"__{_name}__", Unknown.require_value)


def require_known(*values: Value) -> None:
    """Raise `UnknownValueError` if any of `values` is an `Unknown`."""
    for value in values:
        if isinstance(value, Unknown):
            value.require_value()


def check_number(value: Value) -> None:
    """Refuse NaN, since containers compare it by identity, and complex numbers, which may contain it."""
    if isinstance(value, complex) or operator.ne(value, value):
        raise UnsupportedError(f"the number {value}", "Use real numbers, and None for a missing value.")
