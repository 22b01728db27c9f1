"""The operations that a compiled teacher cannot leave to CPython: attributes, mutation and iteration."""

import dataclasses
import enum
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import NoReturn

from dncm.teachers import library
from dncm.teachers.classes import is_exception_class, list_fields
from dncm.teachers.constants import MISSING, Constants
from dncm.teachers.iterators import (
    SEQUENCES,
    Cycle,
    Enumerate,
    ExplicitIterator,
    Filter,
    Map,
    SequenceIterator,
    ViewIterator,
)
from dncm.teachers.primitives import compute_remainder
from dncm.teachers.values import (
    DictView,
    Opaque,
    Partial,
    Set,
    Static,
    Unknown,
    UnsupportedError,
    Value,
    require_known,
    unwrap_set,
)
from dncm.teachers.writers import Writers

_NAMED_TUPLE_METHODS = {
    "_asdict": Static("_asdict", lambda instance, /: instance._asdict()),
    "_replace": Static("_replace", lambda instance, /, **changes: instance._replace(**changes)),
}


class MachineMethod(Static):
    """A method of the reference machine, such as `step`. The teacher pauses when it calls one."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._reject_call)

    def _reject_call(self, *_: Value, **__: Value) -> NoReturn:
        raise UnsupportedError(
            f"`{self.python_value}` in a comprehension or a callback", "Call it in a loop."
        )


class Operations:
    """The operations that depend on one teacher's constants, or on its reference machine.

    Args:
        wrap_function: Returns the compiled form of a Python function.
        expand_callable: Returns a function or a `partial` that is equivalent to a callable object, or None.

    Attributes:
        twin: The value that the teacher is called with.
        machine_attributes: Its attributes at the current step.
        callback_depth: How many calls from CPython's functions into the teacher's are in progress.
    """

    def __init__(
        self,
        wrap_function: Callable[[FunctionType], Value],
        writers: Writers,
        expand_callable: Callable[[Value], Value],
    ) -> None:
        self._wrap_function = wrap_function
        self._expand_callable = expand_callable
        self.constants = Constants(self._wrap_code, writers)
        self.machine = Static("the reference machine", None)  # type: ignore[arg-type]
        self.machine_attributes: Mapping[str, Value] = {}
        self.callback_depth = 0
        self._get_method = cache(lambda name: Static(name, partial(self._call_method, name)))
        self._functions: dict[Value, Callable[..., Value]] = library.FUNCTIONS | {
            iter: self._call_iter,
            next: next,
            enumerate: lambda iterable, start=0: Enumerate(self.iterate(iterable), operator.index(start)),
            filter: lambda predicate, iterable, /: Filter(predicate, self.iterate(iterable)),
            map: lambda function, /, *iterables, strict=False: self._map(
                Partial(function, (), {}), iterables, strict
            ),
            zip: lambda *iterables, strict=False: self._map(None, iterables, strict),
            itertools.cycle: lambda iterable, /: Cycle(self.iterate(iterable)),
        }

    def _wrap_code(self, value: Value) -> Value:
        for function, implementation in self._functions.items():
            if function is value:
                return Static(value, implementation)
        if type(value) is FunctionType:
            return self._wrap_function(value)
        if type(value) is ModuleType:
            return Static(value, None)  # type: ignore[arg-type]
        if is_exception_class(value):
            return Static(value, _reject_exception)
        if isinstance(value, type):
            self.constants.add_class(value)
            return Static(value, partial(self._construct, value))
        if equivalent := self._expand_callable(value):
            return self.constants.convert(equivalent, type(value).__name__)
        name = getattr(value, "__qualname__", type(value).__name__)
        raise UnsupportedError(f"the callable `{name}`", "Write it as an ordinary function.")

    # Iteration

    def iterate(self, iterable: Value, /) -> Iterator[Value]:
        if isinstance(iterable, enum.EnumType):
            iterable = tuple(iterable)
        if isinstance(iterable, SEQUENCES):
            return SequenceIterator(iterable, 0, +1)
        if isinstance(iterable, dict | frozendict | DictView):
            view = iterable if isinstance(iterable, DictView) else DictView(iterable, "keys")
            return ViewIterator(view)
        if not isinstance(iterable, ExplicitIterator):
            iter(iterable)  # raises for a set, for an unknown value, and for what CPython cannot iterate over
            raise UnsupportedError(
                f"iterating over a `{type(iterable).__name__}`", "Loop over `tuple(...)` of it."
            )
        return iterable

    def _call_iter(self, iterable: Value, /, *others: Value) -> Iterator[Value]:
        if others:
            raise UnsupportedError("`iter` with a sentinel", "Use a `while` loop.")
        return self.iterate(iterable)

    def _map(self, function: Value, iterables: tuple[Value, ...], is_strict: bool) -> Map:
        return Map(function, tuple(map(self.iterate, iterables)), bool(is_strict))

    # Mutation

    def _check_mutable(self, value: Value) -> None:
        require_known(value)
        if id(value) in self.constants.mutable or isinstance(value, Static | enum.Enum | type):
            raise UnsupportedError(
                "modifying a global, a class or a default argument",
                "Keep what changes in a list, a dict or an object that the teacher creates.",
            )

    def set_item(self, container: Value, key: Value, value: Value) -> None:
        self._check_mutable(container)
        container[key] = value

    def delete_item(self, container: Value, key: Value) -> None:
        self._check_mutable(container)
        if isinstance(container, dict):
            _reject_key_removal()
        del container[key]

    def apply_in_place(
        self, operation: Callable[[Value, Value], Value], target: Value, operand: Value
    ) -> Value:
        if isinstance(target, list | dict | deque | Set):
            self._check_mutable(target)
            require_known(operand)
        return (
            compute_remainder(target, operand) if operation is operator.imod else operation(target, operand)
        )

    def set_attribute(self, name: str, instance: Value, value: Value) -> None:
        self._check_mutable(instance)
        if not (type(instance) in self.constants.classes and name in list_fields(type(instance))):
            raise UnsupportedError(
                f"assigning to the attribute `{name}`", "Declare it as a dataclass's field."
            )
        setattr(instance, name, value)

    # Attributes

    def get_attribute(self, name: str, value: Value) -> Value:
        if value is self.machine:
            if name not in self.machine_attributes:
                raise UnsupportedError(
                    f"the reference machine's attribute `{name}`",
                    f"Use only `{'`, `'.join(self.machine_attributes)}`.",
                )
            return self.machine_attributes[name]
        kind = type(unwrap_set(value))
        if kind in self.constants.classes:
            return self._get_instance_attribute(name, value)
        if name in library.QUERY_METHODS.get(kind, ()) or name in library.MUTATING_METHODS.get(kind, ()):
            return Partial(self._get_method(name), (value,), {})
        if kind is dict and name in ("clear", "pop", "popitem"):
            _reject_key_removal()
        if isinstance(value, Unknown):
            if (value.kind, name) not in ((list, "append"), (set, "add")):
                value.require_value()
            return Partial(self._get_method(name), (value,), {})
        owner = value.python_value if type(value) is Static else value
        if type(owner) is ModuleType:
            if (attribute := self.constants.read_variable(vars(owner), name)) is not MISSING:
                return attribute
        elif isinstance(owner, enum.EnumType) and name in owner.__members__:
            return owner.__members__[name]
        elif not isinstance(value, Opaque | type) and not hasattr(value, name):
            raise AttributeError(name)
        label = getattr(owner, "__name__", kind.__name__)
        raise UnsupportedError(f"`{label}.{name}`", "Write it with a loop, or as an ordinary function.")

    def _call_method(self, name: str, value: Value, /, *arguments: Value, **keywords: Value) -> Value:
        if isinstance(value, Unknown):  # what it holds can never be read
            return value.ignore_insertion(name, *arguments, **keywords)
        if name in library.MUTATING_METHODS.get(type(unwrap_set(value)), ()):
            self._check_mutable(value)
        if isinstance(value, Set):
            return value.call_method(name, *arguments, **keywords)
        if name in ("keys", "values", "items"):
            return DictView(value, name, *arguments, **keywords)
        return getattr(value, name)(*arguments, **keywords)

    # Instances

    def _get_instance_attribute(self, name: str, instance: Value) -> Value:
        cls = type(instance)
        if name in list_fields(cls):
            return getattr(instance, name)
        if isinstance(instance, tuple) and name in _NAMED_TUPLE_METHODS:
            return Partial(_NAMED_TUPLE_METHODS[name], (instance,), {})
        if isinstance(instance, tuple) and name in library.QUERY_METHODS[tuple]:
            return Partial(self._get_method(name), (instance,), {})
        if type(vars(cls).get(name)) is FunctionType and not name.startswith("_"):
            return Partial(self.constants.read_variable(cls, name), (instance,), {})
        raise UnsupportedError(f"the attribute `{name}`", "Use a field or a method of its class.")

    def _construct(self, cls: Value, /, *arguments: Value, **keywords: Value) -> Value:
        """Call a dataclass or a named tuple. Its defaults are passed explicitly, as converted constants."""
        if issubclass(cls, tuple):
            defaults = zip(reversed(cls._fields), reversed(cls.__new__.__defaults__ or ()), strict=False)
            for name, default in defaults:
                if name not in keywords and name not in cls._fields[: len(arguments)]:
                    keywords[name] = self.constants.convert(default, name)
            return cls(*arguments, **keywords)
        for field in dataclasses.fields(cls):
            if field.name in keywords or field.name in cls.__match_args__[: len(arguments)]:
                continue
            if field.default_factory is not dataclasses.MISSING:
                keywords[field.name] = self.constants.convert(field.default_factory, field.name)()
            elif field.default is not dataclasses.MISSING:
                keywords[field.name] = self.constants.convert(field.default, field.name)
        return cls(*arguments, **keywords)

    def match_class(self, count: int, names: list[str], cls: Value, subject: Value) -> list[Value] | None:
        """Return the values of a class pattern's `count` positional subpatterns and of those with `names`."""
        if not library.check_instance(subject, cls):
            return None
        owner = cls.python_value if isinstance(cls, Static) else cls
        if count == 1 and not names and owner in (bool, int, float, str, tuple, list, dict):
            return [subject]
        positional = getattr(owner, "__match_args__", ())[:count]
        if not isinstance(owner, type) or len({*positional, *names}) < count + len(names):
            raise UnsupportedError("this class pattern", "Name each attribute once.")
        if (positional or names) and not (
            owner in self.constants.classes and {*positional, *names} <= set(list_fields(owner))
        ):
            raise UnsupportedError("this class pattern", "Name only the fields of a class.")
        return [self.get_attribute(name, subject) for name in (*positional, *names)]


def _reject_exception(*_: Value, **__: Value) -> NoReturn:
    raise UnsupportedError("creating an exception outside `raise`", "Create it in the `raise` statement.")


def _reject_key_removal() -> NoReturn:
    """After a removal, an iteration in progress depends on the dict's memory layout."""
    raise UnsupportedError("removing a key from a dict", "Assign None to it, or build a new dict without it.")
