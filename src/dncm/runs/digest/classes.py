"""Which members of a user's class count in its digest."""

import dataclasses
import enum
import sys
from collections.abc import Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType

from dncm.runs.digest.initial_state import INITIAL_STATE

# These modules add methods to classes, and different ones in each Python version.
_CLASS_BUILDERS = ("abc", "collections", "dataclasses", "enum", "reprlib", "typing")
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "compare", "kw_only")


def collect_class_members(cls: type) -> dict[str, object]:
    """Return the bases of `cls`, the members that the user wrote, and the fields that they declared."""
    namespace = INITIAL_STATE.restore_variables(cls, vars(cls))
    members = {name: member for name, member in namespace.items() if _is_user_member(cls, name, member)}
    members["__bases__"] = cls.__bases__
    members["__class__"] = type(cls)
    if issubclass(cls, enum.Enum):
        members["__members__"] = dict(cls.__members__)
    if "__dataclass_params__" in namespace and dataclasses.is_dataclass(cls):
        parameters = namespace["__dataclass_params__"]
        members["__dataclass_params__"] = [getattr(parameters, name) for name in _DATACLASS_OPTIONS]
        members["__dataclass_fields__"] = {
            field.name: _get_field_options(field) for field in dataclasses.fields(cls)
        }
    if isinstance(fields := namespace.get("__pydantic_fields__"), Mapping) and fields:
        # Pydantic removes the defaults from the class.
        members["__pydantic_fields__"] = {
            name: (field.default, field.default_factory, field.metadata) for name, field in fields.items()
        }
        members["__private_attributes__"] = namespace["__private_attributes__"]
    return members


def _get_field_options(field: dataclasses.Field[object]) -> dict[str, object]:
    options = {name: getattr(field, name) for name in _FIELD_OPTIONS}
    options["metadata"] = dict(field.metadata)  # its type depends on the Python version
    return {name: value for name, value in options.items() if value is not dataclasses.MISSING}


def _is_user_member(cls: type, name: str, member: object) -> bool:
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    if isinstance(function, FunctionType):
        return not (name.startswith("__annotate") or _is_generated(function))
    if name.startswith("__") and name.endswith("__"):
        return name == "__match_args__" or callable(function) or isinstance(member, property)
    if issubclass(cls, enum.Enum) and name.startswith("_") and name.endswith("_"):
        return False
    is_slot = isinstance(member, GetSetDescriptorType | MemberDescriptorType)
    return not (is_slot or name == "_abc_impl" or type(member).__name__ == "_tuplegetter")


def _is_generated(function: FunctionType) -> bool:
    """Return whether a class builder wrote this method from the class's fields."""
    code = function.__code__
    module_name = function.__globals__.get("__name__", "")
    return (
        module_name in _CLASS_BUILDERS
        or (module_name.startswith("namedtuple_") and module_name not in sys.modules)
        or code.co_qualname.startswith("__create_fn__.")
        or code.co_filename.startswith("<attrs generated")
    )
