"""Finding the syntax tree of a loaded function.

A file may have been edited since it was loaded, so source is used only if it compiles to the loaded code.
"""

import __future__

import ast
import linecache
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import CodeType

from dncm.runtime.bytecode import walk_code

type FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def find_function_node(
    code: CodeType, get_key: Callable[[CodeType], Hashable] = lambda code: code
) -> FunctionNode | None:
    """Return the syntax tree of a function whose code has the same key as `code`, or None."""
    future_flags = code.co_flags & __future__.annotations.compiler_flag
    for source in _read_sources(code.co_filename):
        for per_statement in (False, True):  # a notebook compiles each statement on its own
            if node := _index_functions(source, future_flags, per_statement, get_key).get(get_key(code)):
                return node
    return None


def _read_sources(filename: str) -> Iterator[str]:
    """Yield the file's current text, and then the text in `linecache`, which holds a notebook's cells."""
    try:
        source = decode_source(Path(filename).read_bytes())
    except OSError, SyntaxError, UnicodeDecodeError:
        source = ""
    yield source
    yield "".join(linecache.getlines(filename))


@lru_cache(64)
def _index_functions(
    source: str, future_flags: int, per_statement: bool, get_key: Callable[[CodeType], Hashable]
) -> dict[Hashable, FunctionNode]:
    """Map the key of each function's code in `source` to its syntax tree."""
    flags = future_flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # shown when it was loaded
            tree = ast.parse(source)
            units = [ast.Module([statement], []) for statement in tree.body] if per_statement else [tree]
            compiled_units = [compile(unit, "<source>", "exec", flags, dont_inherit=True) for unit in units]
    except SyntaxError:
        return {}

    nodes_by_start = defaultdict[tuple[str, int], list[FunctionNode]](list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes_by_start["<lambda>", node.lineno].append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            nodes_by_start[node.name, first_line].append(node)

    index: dict[Hashable, FunctionNode] = {}
    for unit in compiled_units:
        for code in walk_code(unit):
            candidates = nodes_by_start[code.co_name, code.co_firstlineno]
            if len(candidates) > 1:
                candidates = [node for node in candidates if _is_lambda_of(node, code)]
            if len(candidates) == 1:
                index.setdefault(get_key(code), candidates[0])
    return index


def _is_lambda_of(node: FunctionNode, code: CodeType) -> bool:
    """Return whether `node` is the lambda of `code`. Lambdas on one line differ in their body's position."""
    if not isinstance(node, ast.Lambda):
        return False
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
