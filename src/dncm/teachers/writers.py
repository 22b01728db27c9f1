"""Finding the variables and the objects that the user's functions write to, which are no constants.

This reads each function's bytecode, so it misses a write through an alias. `Constants.check_unchanged` tests
for those.
"""

import gc
import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType

from dncm.runtime.bytecode import VariablePath, find_references
from dncm.runtime.user_code import is_user_module_name
from dncm.teachers.values import UnsupportedError, Value

_MAX_CONTAINER_DEPTH = 3  # below a function or a module, in which further functions are looked for
_REWRITE = "Keep what changes in a local variable of the teacher, and build a constant in one expression."


class Writers:
    """The writes of all the user's functions that can be reached from `roots`, or share a module with one."""

    def __init__(self, roots: Iterable[Value]) -> None:
        self._assigners: dict[tuple[int, str], FunctionType] = {}
        self._modifiers: dict[int, FunctionType] = {}
        for function in _find_user_functions(roots):
            references = find_references(function.__code__)
            for path in references.assigned:
                owner = _find_owner(function, path)
                self._assigners[id(owner), path[-1]] = function
                if isinstance(owner, type | FunctionType) or is_user_module_name(type(owner).__module__):
                    self._modifiers[id(owner)] = function
            for path in references.mutated:
                value = _get_member(_find_owner(function, path), path[-1])
                if not (callable(value) or isinstance(value, ModuleType) or value is None):
                    self._modifiers[id(value)] = function

    def check_variable(self, owner: Value, name: str) -> None:
        """Raise `UnsupportedError` if a function assigns to the variable `name` of `owner`."""
        if function := self._assigners.get((id(owner), name)):
            raise UnsupportedError(f"reading `{name}`, which {_locate(function)} assigns,", _REWRITE)

    def check_value(self, value: Value, name: str) -> None:
        """Raise `UnsupportedError` if a function modifies `value`, which the variable `name` leads to."""
        if function := self._modifiers.get(id(value)):
            raise UnsupportedError(f"reading `{name}`, which {_locate(function)} modifies,", _REWRITE)


def _locate(function: FunctionType) -> str:
    return f"`{function.__qualname__}` (line {function.__code__.co_firstlineno})"


def _find_user_functions(roots: Iterable[Value]) -> Iterator[FunctionType]:
    stack = [(root, 0) for root in roots]
    depths: dict[int, int] = {}
    while stack:
        value, depth = stack.pop()
        if depth >= depths.get(id(value), _MAX_CONTAINER_DEPTH + 1):
            continue
        depths[id(value)] = depth
        if type(value) is FunctionType:
            depths[id(value)] = 0
            children = [*(value.__closure__ or ()), value.__defaults__, vars(value)]
            if is_user_module_name(value.__globals__.get("__name__")):
                yield value
                children.append(value.__globals__)
            stack += [(child, 0) for child in children]
        elif isinstance(value, type | ModuleType):
            depths[id(value)] = 0
            if is_user_module_name(
                value.__module__ if isinstance(value, type) else vars(value).get("__name__")
            ):
                bases = value.__bases__ if isinstance(value, type) else ()
                stack += [(child, 0) for child in (*vars(value).values(), *bases)]
        elif isinstance(
            value, dict | list | tuple | CellType | partial | MethodType | property | staticmethod
        ):
            stack += [(child, depth + 1) for child in gc.get_referents(value) if gc.is_tracked(child)]
        elif is_user_module_name(type(value).__module__) or callable(value) or isinstance(value, classmethod):
            stack += [(child, depth + 1) for child in gc.get_referents(value)]


def _find_owner(function: FunctionType, path: VariablePath) -> Value:
    """Return the namespace, the cell or the object that holds the last name of `path`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    owner: Value = cells.get(path[0], function.__globals__)
    for name in path[:-1]:
        value = _get_member(owner, name)
        owner = vars(value) if isinstance(value, ModuleType) else value
    return owner


def _get_member(owner: Value, name: str) -> Value:
    if type(owner) is CellType:
        return next(iter(gc.get_referents(owner)), None)
    return owner.get(name) if type(owner) is dict else inspect.getattr_static(owner, name, None)
