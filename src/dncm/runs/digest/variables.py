"""The values of the globals, closure variables and imports that a user's function uses."""

import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, FunctionType, LazyImportType, ModuleType

from dncm.core.errors import UserError
from dncm.runs.digest.initial_state import INITIAL_STATE, UNBOUND
from dncm.runs.digest.names import is_user_module
from dncm.runs.digest.node import UndigestibleError
from dncm.runtime.bytecode import ImportStatement, References, VariablePath, find_references
from dncm.runtime.user_code import call_user_code, is_user_file

_DYNAMIC_IMPORTS = {"import_module", "__import__", "run_path", "run_module", "exec_module"}
# These describe where a module was loaded from, and not what it does.
_MODULE_METADATA = {
    "__builtins__",
    "__cached__",
    "__doc__",
    "__file__",
    "__loader__",
    "__name__",
    "__package__",
    "__path__",
    "__spec__",
}


def collect_variables(function: FunctionType, record_contents: Callable[[object], None]) -> dict[str, object]:
    """Return what `function` uses by name, and record the initial state of what it modifies."""
    references = find_references(function.__code__)
    for path in references.assigned:
        owner, name = _find_owner(function, path)
        value = _get_variable(owner, name, is_initial=False)
        INITIAL_STATE.record_variable(owner, name, value, function.__code__)
        record_contents(value)  # `+=` modifies a list in place
    for path in references.mutated:
        record_contents(_get_variable(*_find_owner(function, path)))

    variables = dict(_resolve_path(function, path) for path in sorted(references.paths))
    for name in _find_dynamic_globals(function, references):
        variables[name] = _get_variable(function.__globals__, name)
    for statement in sorted(references.imports):
        variables.update(_resolve_import(function, statement, references))
    return {name: value for name, value in variables.items() if value is not UNBOUND}


def collect_module_variables(namespace: dict[str, object]) -> dict[str, object]:
    """Return all of a module's globals except Python's metadata, with lazy imports resolved."""
    names = [name for name in namespace if not name.startswith("__") or name == "__getattr__"]
    variables = {name: _get_variable(namespace, name) for name in names}
    return {name: value for name, value in variables.items() if value is not UNBOUND}


def get_cell_value(cell: CellType) -> object:
    """Return the contents of `cell`, or UNBOUND if it is empty."""
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _get_variable(owner: object, name: str, *, is_initial: bool = True) -> object:
    """Read a cell, a module's namespace or an object's attribute, without running a property."""
    if isinstance(owner, CellType):
        value = get_cell_value(owner)
    elif type(owner) is dict:
        value = UNBOUND if name in _MODULE_METADATA else owner.get(name, UNBOUND)
    else:
        value = inspect.getattr_static(owner, name, UNBOUND)
    if is_initial:
        value = INITIAL_STATE.restore_variables(owner, {name: value}).get(name, UNBOUND)
    return _run_import(name, value.resolve) if type(value) is LazyImportType else value


def _find_owner(function: FunctionType, path: VariablePath) -> tuple[object, str]:
    """Return the cell, namespace or object that holds the last name of `path`, and that name."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    owner: object = cells.get(path[0], function.__globals__)
    for name in path[:-1]:
        value = _get_variable(owner, name)
        owner = vars(value) if isinstance(value, ModuleType) else value
    return owner, path[-1]


def _resolve_path(function: FunctionType, path: VariablePath) -> tuple[str, object]:
    """Follow `path` through the user's modules, so that only the attributes in use count."""
    value = _get_variable(*_find_owner(function, path[:1]))
    length = 1
    while length < len(path) and isinstance(value, ModuleType) and is_user_module(value):
        attribute = _get_variable(vars(value), path[length])
        if attribute is UNBOUND and path[length] not in _MODULE_METADATA:
            break  # as with `__dict__` or `__getattr__`, so the whole module counts
        value = attribute
        length += 1
    return ".".join(path[:length]), value


def _find_dynamic_globals(function: FunctionType, references: References) -> set[str]:
    """Return the globals that `function` may look up by a string."""
    names = {path[0] for path in references.paths}
    for path in sorted(references.paths):
        if path[-1] in _DYNAMIC_IMPORTS or path[:2] == ("sys", "modules"):
            raise UndigestibleError(
                f"`{function.__qualname__}` loads a module with `{'.'.join(path)}`, which cannot be "
                "digested. Use an import statement."
            )
    if "globals" in names:
        return set(collect_module_variables(function.__globals__))
    if names & {"eval", "exec"}:
        return set(re.findall(r"\w+", " ".join(references.strings)))
    return set()


def _resolve_import(
    function: FunctionType, statement: ImportStatement, references: References
) -> Iterator[tuple[str, object]]:
    """Yield what an import inside `function` binds, if it is the user's. A library is not imported."""
    if not (statement.module.startswith(".") or _is_user_package(statement.module.partition(".")[0])):
        return
    level = len(statement.module) - len(statement.module.lstrip("."))
    import_module = partial(
        __import__, statement.module.lstrip("."), function.__globals__, None, statement.names, level
    )
    module = _run_import(statement.module, import_module)
    if module is UNBOUND:
        if any(path[:2] == ("sys", "path") for path in references.paths):
            raise UndigestibleError(
                f"`{function.__qualname__}` changes `sys.path` to import `{statement.module}`, which cannot "
                "be digested. Move both to the top of the file."
            )
    elif statement.names:
        for name in statement.names:
            value = _get_variable(vars(module), name)
            yield f"from {statement.module} import {name}", module if value is UNBOUND else value
    else:
        yield f"import {statement.module}", module


def _is_user_package(name: str) -> bool:
    """Return whether the top-level module `name` is the user's, or cannot be found."""
    if module := sys.modules.get(name):
        return is_user_module(module)
    if not (spec := importlib.util.find_spec(name)):
        return True
    if spec.origin:
        return spec.origin.endswith(".py") and is_user_file(spec.origin)
    return any(map(is_user_file, spec.submodule_search_locations or ()))


def _run_import(name: str, import_function: Callable[[], object]) -> object:
    """Return what `import_function` imports, or UNBOUND for an optional module that is not installed."""
    try:
        return call_user_code(import_function, describe_call=lambda: f"Importing `{name}`")
    except UserError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            return UNBOUND
        raise UndigestibleError(f"Importing `{name}` raises {error.__cause__!r}. Correct that.") from error
