"""The register machine that a teacher is compiled to: its instructions, and which registers are live."""

import ast
import enum
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import NamedTuple

from dncm.teachers.scopes import list_parameters
from dncm.teachers.values import Static, Value


class Opcode(enum.Enum):
    APPLY = enum.auto()  # target = function(*sources)
    CALL = enum.auto()  # target = callee(*arguments, **keywords), which are the three sources
    JUMP = enum.auto()
    JUMP_IF_FALSE = enum.auto()
    RETURN = enum.auto()
    YIELD = enum.auto()


class Label:
    index: int


_NO_LABEL = Label()


class Instruction(NamedTuple):
    """A register is a variable's name, or `<number>` for a temporary value."""

    opcode: Opcode
    line: int
    sources: tuple[str, ...] = ()
    target: str = ""
    function: Callable[..., Value] = lambda: None
    label: Label = _NO_LABEL


class CompiledCode(Static):
    """A compiled function body.

    Attributes:
        parameters: The registers that receive the arguments, as `bind_arguments` orders them.
        captured: The registers that receive the cells of the enclosing function.
        live: For each instruction, the registers that may be read from there on, in sorted order.
    """

    def __init__(
        self,
        name: str,
        filename: str,
        signature: ast.arguments,
        captured: Sequence[str],
        instructions: Sequence[Instruction],
    ) -> None:
        self.name = name
        self.filename = filename
        self.parameters = list_parameters(signature)
        self.captured = captured
        self.instructions = instructions
        self.live = _compute_liveness(instructions)
        self._binder = _compile_binder(signature).__code__

    def bind_arguments(self, defaults: Value, keyword_defaults: Value) -> Callable[..., tuple[Value, ...]]:
        """Return a function with this signature that returns its parameters, so that CPython binds them."""
        return FunctionType(self._binder, {}, self.name, defaults, None, keyword_defaults)

    def locate(self, index: int) -> str:
        return f"{self.filename}, line {self.instructions[index].line}"


def _compile_binder(signature: ast.arguments) -> FunctionType:
    def strip_annotations(nodes: Sequence[ast.arg]) -> list[ast.arg]:
        return [ast.arg(node.arg) for node in nodes]

    bare = ast.arguments(
        posonlyargs=strip_annotations(signature.posonlyargs),
        args=strip_annotations(signature.args),
        vararg=signature.vararg and ast.arg(signature.vararg.arg),
        kwonlyargs=strip_annotations(signature.kwonlyargs),
        kw_defaults=[None] * len(signature.kwonlyargs),
        kwarg=signature.kwarg and ast.arg(signature.kwarg.arg),
    )
    parameters = ast.Tuple([ast.Name(name) for name in list_parameters(signature)])
    tree = ast.fix_missing_locations(ast.Expression(ast.Lambda(bare, parameters)))
    return eval(compile(tree, "<generated>", "eval"))


def _compute_liveness(instructions: Sequence[Instruction]) -> list[list[str]]:
    live = [frozenset[str]()] * len(instructions)
    has_changed = True
    while has_changed:
        has_changed = False
        for index, (opcode, _, sources, target, _, label) in reversed(list(enumerate(instructions))):
            successors = [] if opcode in (Opcode.JUMP, Opcode.RETURN) else [index + 1]
            successors += [] if label is _NO_LABEL else [label.index]
            after = frozenset[str]().union(*(live[successor] for successor in successors))
            before = (after - {target}).union(sources)
            has_changed |= before != live[index]
            live[index] = before
    return list(map(sorted, live))
