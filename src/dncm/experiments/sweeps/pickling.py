"""Pickles a user's code by value, for workers that cannot import it."""

import annotationlib
import dataclasses
import functools
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import cloudpickle
import equinox as eqx

from dncm.core.errors import UserError
from dncm.runtime.user_code import call_user_code, is_user_module_name

_CachedFunction = type(functools.cache(len))
_GENERATED_MEMBERS = {
    "__dict__",
    "__weakref__",
    "_abc_impl",
    "__dataclass_fields__",
    "__annotations__",
    "__annotations_cache__",
    "__annotate_func__",
}


def pickle_by_value(value: object) -> bytes:
    """Pickle `value`, with those definitions of the user's modules that it uses, and no others."""
    buffer = io.BytesIO()
    with ExitStack() as stack:
        try:
            _Pickler(buffer, stack).dump(value)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"Your code cannot be sent to the workers: {error}. Make that object inside the function "
                "that uses it."
            ) from error
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, cleanup: ExitStack) -> None:
        super().__init__(file)
        self._cleanup = cleanup
        self._register_user_modules()

    def _register_user_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            is_new = name not in cloudpickle.list_registry_pickle_by_value()
            if is_new and is_user_module_name(name) and getattr(module, "__name__", None) == name:
                cloudpickle.register_pickle_by_value(module)
                self._cleanup.callback(cloudpickle.unregister_pickle_by_value, module)

    def reducer_override(self, value: object) -> object:
        if isinstance(value, types.CodeType):  # cloudpickle drops the file's name, which errors should give
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is types.LazyImportType:
            imported = call_user_code(value.resolve, describe_call=lambda: "A lazy import")
            self._register_user_modules()
            return _return_argument, (imported,)
        if isinstance(value, annotationlib.ForwardRef):  # it refers to all the globals of its module
            return annotationlib.ForwardRef, (value.__forward_arg__,)
        if (
            isinstance(value, types.FunctionType)
            and value.__annotate__
            and is_user_module_name(value.__module__)
        ):
            return super().reducer_override(_copy_with_string_annotations(value))
        if isinstance(value, _CachedFunction) and is_user_module_name(value.__module__):
            return _wrap_in_cache, (value.__wrapped__, value.cache_parameters())
        if (
            isinstance(value, type)
            and issubclass(value, eqx.Module)
            and is_user_module_name(value.__module__)
        ):
            # Equinox reads a class's fields when it is created, and cloudpickle would add them only later.
            fields = {field.name: _get_field_options(field) for field in dataclasses.fields(value)}
            has_init = "__init__" in vars(value) and not vars(value)["__dataclass_params__"].init
            skipped = _GENERATED_MEMBERS if has_init else {*_GENERATED_MEMBERS, "__init__"}
            members = {name: member for name, member in vars(value).items() if name not in skipped}
            arguments = value.__name__, value.__bases__, fields, has_init
            return _create_class, arguments, members, None, None, _fill_class
        return super().reducer_override(value)


def _return_argument(value: object) -> object:
    return value


def _copy_with_string_annotations(function: types.FunctionType) -> types.FunctionType:
    """Copy `function`, since cloudpickle would evaluate annotations that only a type checker resolves."""
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return copy


def _get_field_options(field: dataclasses.Field[object]) -> dict[str, object]:
    """Return the arguments of `dataclasses.field` that declare this field again."""
    options = {name: getattr(field, name) for name in ("default", "default_factory", "kw_only", "init")}
    declared = {name: value for name, value in options.items() if value is not dataclasses.MISSING}
    return declared | {"metadata": dict(field.metadata)}


def _wrap_in_cache(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _create_class(name: str, bases: tuple[type, ...], fields: dict[str, Any], has_init: bool) -> type:
    """Create an Equinox module with only its fields. `_fill_class` adds the other members."""
    members = {name: dataclasses.field(**options) for name, options in fields.items()}
    members["__annotations__"] = dict.fromkeys(fields, object)
    if has_init:
        members["__init__"] = lambda self: None  # a placeholder, so that Equinox does not generate one
    return types.new_class(name, bases, exec_body=lambda body: body.update(members))


def _fill_class(cls: type, members: dict[str, object]) -> None:
    for name, member in members.items():
        if name not in vars(cls) or name == "__init__" or name.startswith("__abstract"):
            setattr(cls, name, member)
