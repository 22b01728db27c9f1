"""The globals, closure variables and class attributes that a teacher reads, as constants."""

import dataclasses
import enum
import functools
import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from types import CellType, FunctionType, LazyImportType, MethodType, ModuleType

from dncm.runtime.user_code import is_user_module_name
from dncm.teachers.classes import check_class, is_frozen, iterate_attributes, list_fields
from dncm.teachers.encoding import is_singleton
from dncm.teachers.values import Partial, Set, UnsupportedError, Value, check_number
from dncm.teachers.writers import Writers

MISSING = sentinel("MISSING")


class Constants:
    """Copies CPython's values for a compiled teacher, and detects a later change to the originals.

    Args:
        wrap_code: Returns the wrapper of a function, a class or a module.
        writers: What the user's code assigns to or modifies.

    Attributes:
        mutable: The copies that a teacher could modify and must not, by their `id`.
        classes: The classes that `check_class` has accepted.
        names: The variables that have been read.
        locations: For a global or a closure variable, a function that reads it.
    """

    def __init__(self, wrap_code: Callable[[Value], Value], writers: Writers) -> None:
        self._wrap_code = wrap_code
        self._writers = writers
        self.mutable: dict[int, Value] = {}
        self.classes: set[type] = set()
        self.names: dict[str, None] = {}
        self.locations: dict[str, str] = {}
        self._variables: dict[tuple[int, str], Value] = {}
        self._copies: dict[int, tuple[Value, Value]] = {}  # with the original, so that its `id` is not reused
        self._snapshots: list[tuple[str, Callable[[], Iterable[Value]], list[Value]]] = []

    def read_variable(self, owner: Value, name: str) -> Value:
        """Return the constant `name` in `owner`, which is a namespace, a cell or an object, or `MISSING`."""
        if (key := (id(owner), name)) not in self._variables:
            self._writers.check_variable(owner, name)
            (value,) = self.watch_values(name, lambda: [_get_variable(owner, name)])
            self._variables[key] = self.convert(value, name)
            if not (callable(value) or isinstance(value, ModuleType) or value is MISSING):
                self.names[name] = None
        return self._variables[key]

    def convert(self, value: Value, name: str) -> Value:
        """Return `value` as a compiled teacher holds it. `name` is the variable that leads to it."""
        cls = value if issubclass(type(value), type) else type(value)
        if not (type(cls) is type or type(cls) is enum.EnumType):  # it could redefine `==` on classes
            raise UnsupportedError(f"`{name}`, whose class has a metaclass,", "Use a dataclass or a tuple.")
        if type(value) in (int, str, range):
            return value
        if id(value) not in self._copies:
            self._writers.check_value(value, name)
            self._copies[id(value)] = value, MISSING
            self._copies[id(value)] = value, self._copy(value, name)
        elif self._copies[id(value)][1] is MISSING is not value:
            raise UnsupportedError(f"the cyclic constant `{name}`", "Refer to its parts by index.")
        return self._copies[id(value)][1]

    def add_class(self, cls: type) -> None:
        if cls not in self.classes:
            check_class(cls)
            members = vars(cls).values()
            for part in (cls, cls.__init__, cls.__new__, *members):  # type: ignore[misc]
                self._writers.check_value(part, cls.__name__)
            self.watch_values(cls.__name__, functools.partial(_list_members, cls))
            self.classes.add(cls)

    def check_unchanged(self) -> None:
        """Raise `UnsupportedError` if a constant has been assigned or modified since it was copied."""
        for name, read, expected in self._snapshots:
            actual = list(read())
            if list(map(id, actual)) != list(map(id, expected)):
                raise UnsupportedError(
                    f"reading `{name}`, which other code has changed,",
                    "Keep it constant.",
                    self.locations.get(name, ""),
                )

    def list_assumptions(self) -> list[str]:
        names = ", ".join(f"`{name}`" for name in self.names)
        suffix = f", among them {names}" if names else ""
        return [
            f"No other code changes the teacher's functions, classes, defaults or constants{suffix}. "
            "Nor has any code patched Python's standard library or dncm."
        ]

    def watch_values(self, name: str, read: Callable[[], Iterable[Value]]) -> list[Value]:
        """Return the values that `read` yields now. `check_unchanged` calls it again."""
        self._snapshots.append((name, read, snapshot := list(read())))
        return snapshot

    def _copy(self, value: Value, name: str) -> Value:
        kind = type(value)
        convert = functools.partial(self.convert, name=name)
        if isinstance(value, enum.Enum | enum.EnumType):
            self.add_class(value if isinstance(value, type) else kind)
            return value
        if is_singleton(value):
            return value
        if kind is float:
            check_number(value)
            return value
        if kind is MethodType:
            return Partial(convert(value.__func__), (convert(value.__self__),), {})
        if kind is functools.partial:
            return Partial(convert(value.func), convert(value.args), convert(value.keywords))
        if kind is FunctionType or isinstance(value, type | ModuleType) or callable(value):
            return self._wrap_code(value)
        if kind is tuple:
            return tuple(map(convert, value))
        if kind is frozenset:
            return Set(frozenset(map(convert, value)))
        if isinstance(value, tuple):
            self.add_class(kind)
            return tuple.__new__(kind, map(convert, value))
        copy = self._copy_mutable(value, name, convert)
        if not is_frozen(kind):
            self.mutable[id(copy)] = copy
        return copy

    def _copy_mutable(self, value: Value, name: str, convert: Callable[[Value], Value]) -> Value:
        kind = type(value)
        if kind in (list, deque, set):
            items = list(map(convert, self.watch_values(name, lambda: value)))
            return Set(set(items)) if kind is set else deque(items, value.maxlen) if kind is deque else items
        if kind in (dict, frozendict):
            self.watch_values(name, lambda: chain.from_iterable(value.items()))
            return kind({convert(key): convert(item) for key, item in value.items()})
        if kind.__module__ == "numpy":
            raise UnsupportedError(f"`{name}`, a NumPy value,", "Convert it with `.tolist()`.")
        if not (dataclasses.is_dataclass(kind) or is_user_module_name(kind.__module__)):
            raise UnsupportedError(
                f"`{name}`, a `{kind.__name__}`,", "Do without it, or convert it to a tuple."
            )
        self.add_class(kind)
        attributes = self.watch_values(name, lambda: chain.from_iterable(iterate_attributes(value)))[::2]
        if sorted(attributes) != sorted(list_fields(kind)):
            raise UnsupportedError(
                f"`{name}`, whose attributes are not its fields,", "Declare each as a field."
            )
        copy = object.__new__(kind)
        for attribute in attributes:
            object.__setattr__(copy, attribute, self.read_variable(value, attribute))
        return copy


def _list_members(cls: type) -> Iterator[Value]:
    """Yield the methods of `cls` with their defaults, and the attributes of an Enum's members."""
    for member in vars(cls).values():
        function = getattr(member, "__func__", member)
        if type(function) is FunctionType:
            yield from (function, function.__code__, function.__defaults__)
        elif isinstance(member, enum.Enum):
            yield from vars(member).values()


def _get_variable(owner: Value, name: str) -> Value:
    if type(owner) is CellType:
        return next(iter(gc.get_referents(owner)), MISSING)  # an unbound cell refers to nothing
    variables: Mapping[str, Value] = (
        owner
        if type(owner) is dict
        else vars(owner)
        if isinstance(owner, type)
        else dict(iterate_attributes(owner))
    )
    value = variables.get(name, MISSING)
    if value is MISSING and name in variables:
        raise UnsupportedError(f"`{name}`, which is the compiler's own marker,", "Define another sentinel.")
    return value.resolve() if type(value) is LazyImportType else value
