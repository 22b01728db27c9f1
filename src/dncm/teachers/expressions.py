"""Compiling expressions to instructions, in CPython's order of evaluation."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import NoReturn

from dncm.teachers import primitives
from dncm.teachers.instructions import Instruction, Label, Opcode
from dncm.teachers.operations import Operations
from dncm.teachers.scopes import COMPREHENSIONS, ScopeNode
from dncm.teachers.values import Set, UnsupportedError, Value

OPERATOR_NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
}
_OPERATORS: dict[type, Callable[..., Value]] = {
    **{node: getattr(operator, f"__{name}__") for node, name in OPERATOR_NAMES.items()},
    ast.Mod: primitives.compute_remainder,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: primitives.compare_identity,
    ast.IsNot: lambda left, right: not primitives.compare_identity(left, right),
    ast.In: primitives.check_membership,
    ast.NotIn: lambda item, container: not primitives.check_membership(item, container),
}
_CONSTRUCTS: dict[type, tuple[str, str]] = {
    ast.Try: ("`try`", "Test the condition with `if`."),
    ast.TryStar: ("`try`", "Test the condition with `if`."),
    ast.With: ("`with`", "Write its steps as ordinary calls."),
    ast.Global: ("`global`", "Keep what changes in a local variable of the teacher."),
    ast.Import: ("`import` in a function", "Move it to the top of the file."),
    ast.ImportFrom: ("`import` in a function", "Move it to the top of the file."),
    ast.ClassDef: ("`class` in a function", "Move it to the top of the file."),
    ast.Yield: ("`yield`", "Use a loop, or a function that returns the next value."),
    ast.YieldFrom: ("`yield from`", "Use a loop, or a function that returns the next value."),
    ast.MatchMapping: ("a mapping pattern", "Test the keys with `if`."),
}


class ExpressionCompiler:
    """Appends to `instructions`. A subclass resolves the names and compiles the nested scopes."""

    def __init__(self, operations: Operations, filename: str) -> None:
        self.operations = operations
        self.filename = filename
        self.instructions: list[Instruction] = []
        self.line = 0
        self._temporaries = (f"<{number}>" for number in count())

    def load_name(self, name: str) -> str:
        raise NotImplementedError

    def store_name(self, name: str, value: str) -> None:
        raise NotImplementedError

    def compile_scope(self, node: ScopeNode) -> str:
        raise NotImplementedError

    def emit(self, opcode: Opcode, *sources: str, **fields: Value) -> None:
        self.instructions.append(Instruction(opcode, self.line, sources, **fields))

    def emit_apply(self, function: Callable[..., Value], *sources: str, target: str = "") -> str:
        """Emit a call of `function`, and return the register of its result."""
        target = target or next(self._temporaries)
        self.emit(Opcode.APPLY, *sources, target=target, function=function)
        return target

    def emit_copy(self, source: str, target: str = "") -> str:
        return self.emit_apply(lambda value: value, source, target=target)

    def load_constant(self, value: Value) -> str:
        return self.emit_apply(lambda: value)

    def bind_label(self, label: Label) -> None:
        label.index = len(self.instructions)

    def emit_jump_unless(self, condition: str, label: Label) -> None:
        self.emit(Opcode.JUMP_IF_FALSE, condition, label=label)

    def reject_construct(self, construct: str, rewrite: str) -> NoReturn:
        raise UnsupportedError(construct, rewrite, f"{self.filename}, line {self.line}")

    def reject_node(self, node: ast.AST) -> NoReturn:
        default = f"`{ast.unparse(node).partition('\n')[0]}`", "Use plain assignments, loops and calls."
        self.reject_construct(*_CONSTRUCTS.get(type(node), default))

    def check_name(self, name: str) -> str:
        if name.startswith("__"):  # a class mangles such names
            self.reject_construct(f"the name `{name}`", "Use a name without two leading underscores.")
        return name

    def compile_expression(self, node: ast.expr | None) -> str:
        """Return a temporary register with the value of `node`, which later assignments do not change."""
        if node is None:
            return self.load_constant(None)
        outer_line, self.line = self.line, getattr(node, "lineno", self.line)
        result = self._compile_node(node)
        self.line = outer_line
        return result

    def _compile_node(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(None | int() | float() | str() as value):
                return self.load_constant(value)
            case ast.Name(name):
                return self.load_name(self.check_name(name))
            case ast.NamedExpr(ast.Name(name), value):
                self.store_name(self.check_name(name), result := self.compile_expression(value))
                return result
            case ast.Attribute(value, name):
                return self.get_attribute(self.compile_expression(value), name)
            case ast.Subscript(value, key):
                return self.emit_apply(
                    primitives.get_item, self.compile_expression(value), self.compile_expression(key)
                )
            case ast.Slice(lower, upper, step):
                return self.emit_apply(slice, *map(self.compile_expression, (lower, upper, step)))
            case ast.UnaryOp(op, operand):
                return self.emit_apply(_OPERATORS[type(op)], self.compile_expression(operand))
            case ast.BinOp(ast.Constant(str()), ast.Mod(), ast.Tuple()):  # CPython may make it an f-string
                return self.reject_construct("`%` formatting of a tuple", "Use an f-string.")
            case ast.BinOp(left, op, right):
                return self.emit_apply(
                    _OPERATORS[type(op)], self.compile_expression(left), self.compile_expression(right)
                )
            case ast.BoolOp() | ast.Compare() | ast.IfExp():
                return self._compile_conditional(node)
            case ast.List(elements):
                return self._build_list(elements)
            case ast.Tuple(elements):
                return self.emit_apply(tuple, self._build_list(elements))
            case ast.Set(elements):
                return self.emit_apply(lambda items: Set(set(items)), self._build_list(elements))
            case ast.Dict(keys, values):
                return self._build_dict(keys, values)
            case ast.JoinedStr(values):
                return self.emit_apply(lambda *parts: "".join(parts), *map(self.compile_expression, values))
            case ast.FormattedValue(value, conversion, specification):
                # CPython converts the value before it evaluates the specification.
                converted = self.emit_apply(
                    partial(primitives.convert_field, conversion), self.compile_expression(value)
                )
                return self.emit_apply(
                    primitives.format_field, converted, self.compile_expression(specification)
                )
            case ast.Call():
                return self._compile_call(node)
            case _ if isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
                return self.compile_scope(node)
            case _:
                return self.reject_node(node)

    def get_attribute(self, value: str, name: str) -> str:
        return self.emit_apply(partial(self.operations.get_attribute, self.check_name(name)), value)

    def _compile_conditional(self, node: ast.BoolOp | ast.Compare | ast.IfExp) -> str:
        """Compile an expression that evaluates only some of its operands."""
        result, end = next(self._temporaries), Label()
        if isinstance(node, ast.IfExp):
            self.emit_jump_unless(self.compile_expression(node.test), otherwise := Label())
            self.emit_copy(self.compile_expression(node.body), result)
            self.emit(Opcode.JUMP, label=end)
            self.bind_label(otherwise)
            self.emit_copy(self.compile_expression(node.orelse), result)
        elif isinstance(node, ast.BoolOp):
            for index, operand in enumerate(node.values):
                if index:
                    is_and = isinstance(node.op, ast.And)
                    self.emit_jump_unless(result if is_and else self.emit_apply(operator.not_, result), end)
                self.emit_copy(self.compile_expression(operand), result)
        else:
            left = self.compile_expression(node.left)
            for index, (op, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
                if index:
                    self.emit_jump_unless(result, end)
                self.emit_apply(
                    _OPERATORS[type(op)], left, left := self.compile_expression(operand), target=result
                )
        self.bind_label(end)
        return result

    def _build_list(self, elements: Sequence[ast.expr]) -> str:
        if not any(isinstance(element, ast.Starred) for element in elements):
            return self.emit_apply(lambda *items: list(items), *map(self.compile_expression, elements))
        result = self.emit_apply(list)
        for element in elements:
            if isinstance(element, ast.Starred):
                self.emit_apply(list.extend, result, self.compile_expression(element.value))
            else:
                self.emit_apply(list.append, result, self.compile_expression(element))
        return result

    def _build_dict(self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]) -> str:
        result = self.emit_apply(dict)
        for key, value in zip(keys, values, strict=True):
            if key is None:
                self.emit_apply(
                    lambda mapping, other: mapping.update({**other}), result, self.compile_expression(value)
                )
            else:
                self.emit_apply(
                    operator.setitem, result, self.compile_expression(key), self.compile_expression(value)
                )
        return result

    def _compile_call(self, node: ast.Call) -> str:
        callee = self.compile_expression(node.func)
        match node.args:
            case [ast.Starred(value)]:  # CPython unpacks it after it has evaluated the keywords
                arguments = self.compile_expression(value)
            case _:
                arguments = self._build_list(node.args)
        keywords = self.emit_apply(dict)
        for keyword in node.keywords:
            self.emit_apply(
                partial(primitives.add_keywords, keyword.arg),
                keywords,
                self.compile_expression(keyword.value),
            )
        self.emit(Opcode.CALL, callee, arguments, keywords, target=(result := next(self._temporaries)))
        return result
