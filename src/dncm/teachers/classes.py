"""The classes that a compiled teacher may use: dataclasses, named tuples and Enums.

A class is accepted only if, apart from its public methods, it equals a reference class that the standard
library generates from its fields. So CPython's operations on its instances run none of the user's code.
"""

import collections
import dataclasses
import dis
import enum
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, NoneType, WrapperDescriptorType

from dncm.teachers.values import UnsupportedError, Value

_METADATA_NAMES = """__annotate_func__ __annotations__ __annotations_cache__ __classdictcell__ __doc__
    __dataclass_fields__ __dataclass_params__ __firstlineno__ __module__ __orig_bases__ __slotnames__
    __static_attributes__ _field_defaults"""
_FIELD_DESCRIPTOR_TYPE = type(vars(collections.namedtuple("Sample", "field"))["field"])
_SELF_DESCRIBING_TYPE_IDS = frozenset(map(id, (int, str, MemberDescriptorType, _FIELD_DESCRIPTOR_TYPE)))
_DATACLASS_OPTIONS = ("frozen", "kw_only", "order", "slots")


def check_class(cls: type) -> None:
    """Raise `UnsupportedError` unless `cls` equals its reference class."""
    try:
        reference = _generate_reference(cls)
        if _describe_class(cls) == _describe_class(reference):
            return _compare_members(cls, reference)
    except Exception:  # noqa: BLE001, since an altered class can fail in any way
        pass
    raise UnsupportedError(
        f"the class `{cls.__name__}`",
        "Use a dataclass, a named tuple, an `Enum` or an `IntEnum`, with no other base class.",
    )


def _compare_members(cls: Value, reference: Value) -> None:
    for name in sorted((vars(cls).keys() | vars(reference).keys()) - {*_METADATA_NAMES.split()}):
        member = vars(cls).get(name)
        is_public = not (name.startswith("_") or name == "keys")  # `dict` calls `keys`
        is_field = name in list_fields(reference)
        is_method = is_public and type(member) is FunctionType and not (is_field or hasattr(reference, name))
        if not (is_method or _describe_member(cls, name) == _describe_member(reference, name)):
            raise UnsupportedError(
                f"the definition of `{cls.__name__}.{name}`",
                "Use only plain fields, and methods with an ordinary name and no decorator.",
            )


def _generate_reference(cls: Value) -> type:
    """Return the class that the standard library generates from the fields or members of `cls`."""
    if cls.__bases__ in ((enum.Enum,), (enum.IntEnum,)):
        values = {name: member._value_ for name, member in cls.__members__.items()}
        if not (values and all(map(_is_literal, values.values()))):
            raise UnsupportedError(
                f"the Enum `{cls.__name__}`", "Give it members: integers, strings or tuples."
            )
        return cls.__base__(cls.__name__, values)
    if cls.__bases__ == (tuple,) and "_fields" in vars(cls):
        defaults = getattr(cls.__new__, "__defaults__", None)
        return collections.namedtuple(cls.__name__, cls._fields, defaults=defaults, rename=True)
    options = {name: getattr(cls.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    fields = [(field.name, object, _copy_field(field)) for field in dataclasses.fields(cls)]
    return dataclasses.make_dataclass(cls.__name__, fields, **options)


def _copy_field(field: dataclasses.Field[Value]) -> Value:
    if field.name.startswith("__"):  # CPython may call it as a special method
        raise UnsupportedError(f"the field `{field.name}`", "Use a name without two leading underscores.")
    if any(hasattr(type(field.default), name) for name in ("__get__", "__set__", "__delete__")):
        raise UnsupportedError(
            f"a property or a function as the default of `{field.name}`", "Use a plain field."
        )
    return dataclasses.field(
        default=field.default, default_factory=field.default_factory, kw_only=field.kw_only
    )


def _describe_class(cls: type) -> tuple[type, tuple[type, ...], int]:
    return type(cls), cls.__bases__, cls.__flags__


def _describe_member(cls: type, name: str) -> object:
    return _describe_value(vars(cls)[name], cls) if name in vars(cls) else None


def _describe_value(value: Value, cls: type) -> object:
    """Return plain data that is equal for two parts of a class only if they behave alike.

    It calls no method of a user-defined object, which it describes by its identity.
    """
    kind = type(value)
    describe = partial(_describe_value, cls=cls)
    if value is cls or kind is cls:
        return "class" if value is cls else describe({**vars(value), "__objclass__": None})
    if id(kind) in _SELF_DESCRIBING_TYPE_IDS:
        return id(kind), repr(value)
    if kind is tuple or kind is list or kind is set or kind is dict:
        return id(kind), list(map(describe, value.items() if kind is dict else value))
    if kind is staticmethod or kind is classmethod:
        return id(kind), describe(value.__func__)
    if kind is not FunctionType:
        return id(value)
    if value.__code__.co_filename != "<string>" and not value.__closure__:  # it is not generated for `cls`
        return id(value)
    names = [step.argval for step in dis.get_instructions(value) if step.opname == "LOAD_GLOBAL"]
    constants = [value.__globals__.get(name, value.__builtins__.get(name)) for name in names]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, describe([constants, cells, value.__defaults__, value.__kwdefaults__])


def _is_literal(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return type(value) in (type(None), bool, int, str)


def is_exception_class(cls: object) -> bool:
    """Return whether `cls` is an exception whose constructor runs no Python code."""
    if not (type(cls) is type and issubclass(cls, Exception | SystemExit)):
        return False
    constructors = [vars(base).get(name) for base in cls.__mro__ for name in ("__new__", "__init__")]
    return all(
        type(member) in (NoneType, BuiltinFunctionType, WrapperDescriptorType) for member in constructors
    )


def is_frozen(cls: type) -> bool:
    """Return whether `cls` is a frozen dataclass."""
    parameters = vars(cls).get("__dataclass_params__")
    return bool(parameters and parameters.frozen)


def list_fields(cls: Value) -> list[str]:
    """Return the names of the data attributes of an instance of `cls`, which `check_class` has accepted."""
    if isinstance(cls, enum.EnumType):
        return ["name", "value"]
    return list(cls._fields) if issubclass(cls, tuple) else [field.name for field in dataclasses.fields(cls)]


def iterate_attributes(instance: Value) -> Iterator[tuple[str, Value]]:
    """Yield the name and the value of each of the instance's own attributes, slots included."""
    yield from sorted(getattr(instance, "__dict__", {}).items())
    for name in vars(type(instance)).get("__slots__", ()):
        if hasattr(instance, name):
            yield name, getattr(instance, name)
