"""The syntax tree of a loaded function, in a canonical form that does not depend on the Python version."""

import ast
from types import CodeType
from weakref import WeakKeyDictionary

from dncm.runs.digest.node import UndigestibleError
from dncm.runtime.bytecode import format_bytecode, format_constant
from dncm.runtime.source import FunctionNode, find_function_node

_IGNORED_FIELDS = {"ctx", "kind", "returns", "type_comment"}
# The loaded bytecode does not confirm these. They count by the values that they produced.
_DEFINITION_FIELDS = {"decorator_list", "defaults", "kw_defaults", "type_params"}
_formatted_sources = WeakKeyDictionary[CodeType, str]()  # still valid after the file is edited


class NoSourceError(UndigestibleError):
    """No available source compiles to a function's bytecode."""


def format_source(code: CodeType) -> str:
    """Return the canonical syntax tree of `code`, or raise `NoSourceError`."""
    if code not in _formatted_sources:
        if not (node := find_function_node(code, format_bytecode)):
            raise NoSourceError(
                f"The source of `{code.co_qualname}` is unavailable, or was edited after it was loaded. "
                "Load it again from its file."
            )
        _formatted_sources[code] = _format_tree(node)
    return _formatted_sources[code]


def _format_tree(function: FunctionNode) -> str:
    """Format the nodes in prefix order. Empty fields are omitted, so one that Python adds has no effect."""
    tokens = []
    stack: list[object] = [function]
    while stack:
        item = stack.pop()
        if isinstance(item, ast.Constant | ast.MatchSingleton):
            tokens.append(f"{type(item).__name__}({format_constant(item.value)})")
        elif isinstance(item, ast.AST):
            ignored = _IGNORED_FIELDS | ({"annotation"} if isinstance(item, ast.arg) else set())
            if item is function or item is function.args:
                ignored |= _DEFINITION_FIELDS
            names = sorted(name for name, value in ast.iter_fields(item) if value and name not in ignored)
            tokens.append(f"{type(item).__name__}({','.join(names)})")
            stack += [getattr(item, name) for name in reversed(names)]
        elif isinstance(item, list):
            elements = [element for element in item if not _is_docstring_or_pass(element)]
            tokens.append(f"[{len(elements)}]")
            stack += reversed(elements)
        else:
            tokens.append(format_constant(item))
    return " ".join(tokens)


def _is_docstring_or_pass(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
