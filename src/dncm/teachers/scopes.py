"""Which variables a function binds, and which of them it shares with the functions nested in it."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

type Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
type ScopeNode = ast.FunctionDef | ast.Lambda | Comprehension

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Scope(NamedTuple):
    """The variables of one function or comprehension.

    Attributes:
        bound: Its parameters and its local variables.
        shared: Those of `bound` that a nested scope uses.
        free: The other names that it or a nested scope uses.
    """

    bound: frozenset[str]
    shared: frozenset[str]
    free: frozenset[str]


def analyze_scope(root: ScopeNode) -> Scope:
    bound = set() if isinstance(root, COMPREHENSIONS) else set(list_parameters(root.args))
    used, nested, outer = set[str](), set[str](), set[str]()
    stack = list(_iterate_inner_parts(root))
    while stack:
        node = stack.pop()
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name(name, context):
                (used if isinstance(context, ast.Load) else bound).add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.FunctionDef(name):
                bound.add(name)
            case ast.Nonlocal(names):
                outer.update(names)
            case ast.AnnAssign(annotation=annotation):
                children.remove(annotation)
        if isinstance(node, (ast.FunctionDef, ast.Lambda, *COMPREHENSIONS)):
            nested |= analyze_scope(node).free
            children = _list_outer_parts(node)
        stack += children
    bound -= outer
    return Scope(frozenset(bound), frozenset(bound & nested), frozenset((used | nested | outer) - bound))


def iterate_inlined_targets(root: ScopeNode) -> Iterator[ast.Name]:
    """Yield the variables of the list, set and dict comprehensions within `root`, which CPython inlines."""
    for node in ast.walk(root):
        if node is not root and isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
            parts = (part for clause in node.generators for part in ast.walk(clause.target))
            yield from (
                part for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            )


def list_parameters(arguments: ast.arguments) -> list[str]:
    variadic = filter(None, (arguments.vararg, arguments.kwarg))
    return [node.arg for node in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *variadic)]


def _iterate_inner_parts(node: ScopeNode) -> Iterator[ast.AST]:
    """Yield the parts of `node` that are evaluated in its own scope."""
    if isinstance(node, COMPREHENSIONS):
        first, *others = node.generators
        yield from (first.target, *first.ifs, *others)
        yield from (child for child in ast.iter_child_nodes(node) if child not in node.generators)
    else:
        yield from node.body if isinstance(node, ast.FunctionDef) else [node.body]


def _list_outer_parts(node: ScopeNode) -> list[ast.AST]:
    """Return the parts of `node` that are evaluated in the enclosing scope."""
    if isinstance(node, COMPREHENSIONS):
        return [node.generators[0].iter]
    return [*node.args.defaults, *filter(None, node.args.kw_defaults)]
