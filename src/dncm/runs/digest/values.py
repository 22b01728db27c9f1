"""Converts any value to a `Node`. Data goes through pickle's reduce protocol, and code through its source."""

import copyreg
import dataclasses
import enum
import functools
import inspect
import io
import logging
import marshal
import random
import sys
import threading
import weakref
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from contextlib import suppress
from itertools import chain
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, TypeAliasType

import jax
import numpy as np
lazy from rich.console import Console

from dncm.core.errors import UserError
from dncm.core.task import Task
from dncm.runs.digest.classes import collect_class_members
from dncm.runs.digest.initial_state import INITIAL_STATE, UNBOUND
from dncm.runs.digest.names import find_public_name, is_user_function, is_user_module
from dncm.runs.digest.node import Node, UndigestibleError
from dncm.runs.digest.variables import collect_module_variables, collect_variables, get_cell_value
from dncm.runtime.user_code import call_user_code, is_user_module_name

type CodeFormatter = Callable[[CodeType], str]

_PRIMITIVES = frozenset({type(None), bool, int, float, complex, str, bytes})
_MARSHAL_VERSION = 2  # later versions also record object identity and string interning
_MAX_ROW_LENGTH = 64  # a longer row gets its own node, so that a row shared by many is hashed once
_MAX_SEED = 2**64  # an unseeded NumPy generator has 128 bits of entropy
_LOCKS = type(threading.Lock()), type(threading.RLock())
# These cache or compile the function in `__wrapped__`, and their other state changes when they are called.
_CACHING_WRAPPERS = {"_lru_cache_wrapper", "PjitFunction", "_JitWrapper", "CPUDispatcher"}
_IGNORED_ATTRIBUTES = {*functools.WRAPPER_ASSIGNMENTS, "__annotations__", "__signature__", "__orig_class__"}


class UnpicklableError(UndigestibleError):
    """A value does not support the reduce protocol. The caller knows which variable holds it."""


def make_node(value: Any, format_code: CodeFormatter) -> Node:  # noqa: ANN401, since it dispatches on exact types
    """Return the content and the children of `value`. `format_code` formats the user's functions."""
    cls = type(value)
    if cls in _PRIMITIVES:
        return Node(marshal.dumps(value, _MARSHAL_VERSION))
    if node := INITIAL_STATE.get_node(value):
        return node
    if cls in (tuple, list):
        return _make_sequence_node(cls.__name__, value)
    if cls is dict:
        return Node("dict", [list(value), list(value.values())])
    if cls is memoryview:
        return Node(value.cast("B") if value.c_contiguous and value.nbytes else value.tobytes())
    if callable(value) and (name := find_public_name(value)):
        return Node(f"library {name}")
    if cls is FunctionType:
        return _make_function_node(value, format_code)
    if cls is CodeType:
        return Node(format_code(value))
    if isinstance(value, type):
        if not is_user_module_name(value.__module__):
            return Node(f"library {value.__module__}.{value.__qualname__}")
        return Node.from_members(f"class {value.__name__}", collect_class_members(value))
    if isinstance(value, ModuleType):
        if not is_user_module(value):
            return Node(f"library {value.__name__}")
        return Node.from_members("module", collect_module_variables(vars(value)))
    return _make_array_node(value) or _make_resource_node(value) or _make_object_node(value)


def _make_sequence_node(label: str, items: list[Any] | tuple[Any, ...]) -> Node:
    """Serialize a table of primitives in one call. Other items become children."""
    classes = set(map(type, items))
    is_flat = classes <= _PRIMITIVES
    if not is_flat and classes <= {tuple, list} and max(map(len, items)) <= _MAX_ROW_LENGTH:
        is_flat = _PRIMITIVES.issuperset(map(type, chain.from_iterable(items)))
    return Node(label.encode() + marshal.dumps(items, _MARSHAL_VERSION)) if is_flat else Node(label, [*items])


def _make_function_node(function: FunctionType, format_code: CodeFormatter) -> Node:
    code = function.__code__
    if function.__globals__ is vars(functools) and "registry" in vars(function):
        return Node("singledispatch", [vars(function)["registry"]])
    members = {f".{name}": value for name, value in _get_attributes(function, vars(function)).items()}
    members["__defaults__"] = function.__defaults__
    members["__kwdefaults__"] = function.__kwdefaults__
    if is_user_function(function):

        def record_contents(value: object) -> None:
            with suppress(UnpicklableError):  # raised again, with the variable's name, when it is hashed
                INITIAL_STATE.record_contents(value, functools.partial(make_node, format_code=format_code))

        return Node.from_members(format_code(code), members | collect_variables(function, record_contents))
    members.update(zip(code.co_freevars, map(get_cell_value, function.__closure__ or ()), strict=True))
    # A library's lambdas share one name, so only their code distinguishes them.
    body = format_code(code) if code.co_name == "<lambda>" else ""
    return Node.from_members(f"library {function.__globals__['__name__']}.{code.co_qualname} {body}", members)


def _make_array_node(value: object) -> Node | None:
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer) and not value.is_deleted():
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return Node(f"jax {value.dtype}", [np.asarray(jax.random.key_data(value) if is_key else value)])
    if type(value) not in (np.ndarray, np.memmap) and not isinstance(value, np.generic):
        return None
    array = np.asarray(value)
    label = f"{type(value).__name__} {array.dtype} {array.shape}"
    if array.dtype.hasobject:
        return Node(label, [list(array.flat)])
    return Node(label, [array.ravel().view(np.uint8).data])


def _make_resource_node(value: object) -> Node | None:
    """Make the node of an object whose state changes with use, and says nothing about the code."""
    if isinstance(value, _LOCKS):
        return Node("lock")
    if isinstance(value, logging.Logger | logging.Handler | Console):
        return Node("logger")
    is_standard_stream = any(value is stream for stream in (sys.stdin, sys.stdout, sys.stderr))
    if is_standard_stream or (isinstance(value, io.IOBase) and _is_output_file(value)):
        return Node("stream")
    if isinstance(value, np.random.Generator):
        seeds = value.bit_generator.seed_seq
        entropy = getattr(seeds, "entropy", None)
        is_unseeded = isinstance(entropy, int) and entropy >= _MAX_SEED
        seed = None if is_unseeded else (entropy, getattr(seeds, "spawn_key", ()))
        return Node("generator", [type(value.bit_generator), seed])
    if isinstance(value, random.Random | np.random.RandomState):  # these do not keep their seed
        return Node("generator", [type(value)])
    return None


def _is_output_file(file: io.IOBase) -> bool:
    return str(getattr(file, "mode", "")).strip("bt") in ("w", "a", "x")


def _make_object_node(value: Any) -> Node:  # noqa: ANN401, since it dispatches on exact types
    """Cover the objects that `_reduce_value` cannot, or for which it depends on the process."""
    cls = type(value)
    if isinstance(value, set | frozenset):
        attributes = _get_attributes(value, getattr(value, "__dict__", {}))
        if _PRIMITIVES.issuperset(map(type, value)):
            elements = sorted(marshal.dumps(element, _MARSHAL_VERSION) for element in value)
            return Node("set", [cls, attributes, elements])
        return Node("set", [[cls, attributes], *value], is_ordered=False)
    if isinstance(value, enum.Enum):
        attributes = {name: item for name, item in vars(value).items() if not name.endswith("_")}
        return Node("enum", [cls, value.name, value.value, attributes])
    if isinstance(value, Task):
        return Node.from_members("task", _get_task_members(value))
    if cls is TypeAliasType:
        return Node(
            "alias", [call_user_code(lambda: value.__value__, describe_call=lambda: f"Evaluating `{value}`")]
        )
    if cls is MethodType:
        return Node("method", [value.__func__, value.__self__])
    if isinstance(value, staticmethod | classmethod) or cls.__name__ in _CACHING_WRAPPERS:
        return Node("wrapper", [cls, value.__wrapped__, _get_wrapper_attributes(value)])
    if isinstance(value, property):
        return Node("property", [cls, value.fget, value.fset, value.fdel])
    if isinstance(value, functools.cached_property):
        return Node("cached_property", [value.func])
    if isinstance(value, np.vectorize):
        return Node("vectorize", [value.pyfunc, value.otypes, value.signature, value.excluded])
    if cls is MappingProxyType:
        return Node("mappingproxy", [dict(value)])
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return Node("view", [list(value)])
    if isinstance(value, weakref.ref):
        return Node("weakref", [value()])
    return _reduce_value(value)


def _get_wrapper_attributes(wrapper: object) -> dict[str, object]:
    """Return the attributes that the user has set on a cached function."""
    if type(wrapper).__name__ != "_lru_cache_wrapper":
        return {}
    attributes = _get_attributes(wrapper, vars(wrapper))
    return {name: value for name, value in attributes.items() if name != "cache_parameters"}


def _get_task_members(task: Task) -> dict[str, object]:
    """Omit defaults, so that a field that a later release adds is no edit. Proofs affect no result."""
    members = _get_attributes(task, vars(task)) | {"__class__": type(task)}
    for field in dataclasses.fields(task):
        if field.name in ("description", "proofs") or members.get(field.name, UNBOUND) is field.default:
            members.pop(field.name, None)
    return members


def _get_attributes(owner: object, attributes: dict[str, object]) -> dict[str, object]:
    """Return `attributes` sorted by name, without documentation and without cached properties."""
    restored = INITIAL_STATE.restore_variables(owner, attributes)
    return {
        name: restored[name]
        for name in sorted(restored)
        if name not in _IGNORED_ATTRIBUTES
        and not isinstance(inspect.getattr_static(type(owner), name, None), functools.cached_property)
    }


def _reduce_value(value: object) -> Node:
    cls: Any = type(value)

    def call_reducer() -> str | tuple[Any, ...]:
        reducer = copyreg.dispatch_table.get(cls)
        return reducer(value) if reducer else cls.__reduce_ex__(value, 4)

    try:
        reduced = call_user_code(call_reducer, describe_call=lambda: f"Pickling a {cls.__name__}")
    except UserError as error:
        raise UnpicklableError(f"an object of type `{cls.__name__}`") from error
    if isinstance(reduced, str):  # the name of a global
        attributes = getattr(value, "__dict__", {}) if is_user_module_name(cls.__module__) else {}
        return Node(f"global {reduced}", [cls, _get_attributes(value, attributes)])
    constructor, arguments, state, list_items, dict_items = (*reduced, None, None, None)[:5]
    if state is None or (type(state) is dict and all(type(name) is str for name in state)):
        state = _get_attributes(value, state or {})
    items = [list(list_items or ()), list(dict_items or ())]
    return Node("object", [cls, constructor, arguments, state, items])
