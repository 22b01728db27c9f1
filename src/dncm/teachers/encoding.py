"""A compiled teacher's values as hashable keys, from which they can be rebuilt.

A teacher resumes from the key of its state and from nothing else, so equal keys behave alike by construction.
"""

import enum
from collections import deque
from collections.abc import Collection, Hashable, Mapping
from itertools import batched, chain

from dncm.teachers.classes import is_frozen, iterate_attributes
from dncm.teachers.values import Opaque, Set, Static, Unknown, UnsupportedError, Value, check_number

_ATOMS = frozenset({type(None), bool, int, str})
_REFERENCE = "reference"
_ALIAS = "alias"
_MAX_PARTS = 1_000_000  # of one key. Shared tuples are repeated in it, so it can grow exponentially


def is_singleton(value: object) -> bool:
    """Whether `value` is the only object of its value, so that `is` is equality."""
    return type(value) in (type(None), bool, sentinel, object) or isinstance(value, enum.Enum)


class Codec:
    """Encodes values that may refer to `constants`, which are held by reference, under their `id`.

    Attributes:
        classes: The checked classes, whose instances are encoded by their attributes.
    """

    def __init__(self, constants: Mapping[int, Value], classes: Collection[type]) -> None:
        self._constants = constants
        self.classes = classes
        self._references: dict[int, Value] = {}
        self._part_count = 0
        self._ancestors: set[int] = set()  # of the value that is being encoded

    def encode_immutable(self, value: Value) -> Hashable:
        """Encode a value that cannot change, and that has no identity."""
        self._part_count = 0
        return self._encode(value, None, {})

    def encode_state(self, value: Value, unknowns: Mapping[int, Unknown]) -> Hashable:
        """Encode any value. Each object whose `id` is in `unknowns` is replaced by that `Unknown`."""
        self._part_count = 0
        return self._encode(value, {}, unknowns)

    def _encode(self, value: Value, indices: dict[int, int] | None, unknowns: Mapping[int, Unknown]) -> Value:
        """`indices` numbers the mutable objects met so far, so that sharing is a part of the key."""
        kind = type(value)
        if kind in _ATOMS:
            return kind, value
        self._part_count += 1
        if self._part_count > _MAX_PARTS:
            raise UnsupportedError(f"a state with more than {_MAX_PARTS:,} parts", "Keep less across a step.")
        is_constant = id(value) in self._constants or isinstance(value, Static)
        if (is_constant and indices is not None) or is_singleton(value) or isinstance(value, enum.EnumType):
            self._references[id(value)] = value
            return _REFERENCE, id(value)
        if isinstance(value := unknowns.get(id(value), value), Unknown):
            return (Unknown, (value.origins, value.kind)) if indices is not None else value.require_value()
        if kind is float:
            check_number(value)
            return kind, value, str(value)  # the text distinguishes 0.0 from -0.0
        if id(value) in self._ancestors and not isinstance(value, Opaque):  # a recursive closure is allowed
            raise UnsupportedError("a cycle of references", "Refer to its parts by index.")
        if kind is Set:
            members = frozenset([self._encode(member, None, {}) for member in value.python_value])
            if type(value.python_value) is frozenset:
                return frozenset, members
        if not (isinstance(value, tuple | range | slice | frozendict) or is_frozen(kind)):
            if indices is None:
                raise UnsupportedError(
                    "storing a function, a class or a mutable value in a cell or a set",
                    "Use a tuple, a frozenset or a frozen dataclass.",
                )
            if id(value) in indices:
                return _ALIAS, indices[id(value)]
            indices[id(value)] = len(indices)
        if kind is Set:
            return set, members
        self._ancestors.add(id(value))
        try:
            return kind, tuple([self._encode(part, indices, unknowns) for part in self._list_parts(value)])
        finally:
            self._ancestors.remove(id(value))

    def _list_parts(self, value: Value) -> Value:
        kind = type(value)
        if kind in (tuple, list) or (kind in self.classes and isinstance(value, tuple)):
            return value
        if kind in (dict, frozendict):
            return chain.from_iterable(value.items())
        if kind in (range, slice):
            return value.start, value.stop, value.step
        if kind is deque:
            return value.maxlen, *value
        if isinstance(value, Opaque) or kind in self.classes:
            return chain.from_iterable(iterate_attributes(value))
        raise UnsupportedError(f"a value of the type `{kind.__name__}`", "Use a tuple or a dataclass.")

    def decode(self, key: Value, objects: list[Value] | None = None, *, is_exported: bool = False) -> Value:
        """Build a new value that has this `key`.

        Args:
            objects: The mutable objects built so far.
            is_exported: Build an immutable value for CPython, in which a frozenset has no wrapper.
        """
        kind, content = key[:2]
        if kind in _ATOMS or len(key) == 3:
            return content
        objects = [] if objects is None else objects
        if kind in (_REFERENCE, _ALIAS):
            return self._references[content] if kind == _REFERENCE else objects[content]
        if kind is Unknown:
            return Unknown(*content)
        parts = (self.decode(part, objects, is_exported=is_exported) for part in content)
        if kind is frozenset:
            return frozenset(parts) if is_exported else Set(frozenset(parts))
        if kind is set:
            objects.append(value := Set(set(parts)))
            return value
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts)
        if kind in (range, slice):
            return kind(*parts)
        if kind is frozendict:
            return frozendict(batched(parts, 2, strict=True))
        return self._decode_object(kind, parts, objects)

    def _decode_object(self, kind: type, parts: Value, objects: list[Value]) -> Value:
        """The object is listed before its `parts` are decoded, since they may refer to it."""
        value: Value = (
            kind() if kind in (list, dict) else deque(maxlen=next(parts)) if kind is deque else None
        )
        value = object.__new__(kind) if value is None else value
        if not is_frozen(kind):
            objects.append(value)
        if kind in (list, deque):
            value.extend(parts)
        elif kind is dict:
            value.update(batched(parts, 2, strict=True))
        else:
            for name, attribute in batched(parts, 2, strict=True):
                object.__setattr__(value, name, attribute)
        return value
