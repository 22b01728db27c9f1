"""Compiling a function, with its statements and nested scopes, to `CompiledCode`."""

import ast
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial

from dncm.teachers import primitives
from dncm.teachers.expressions import OPERATOR_NAMES, ExpressionCompiler
from dncm.teachers.instructions import CompiledCode, Label, Opcode
from dncm.teachers.operations import Operations
from dncm.teachers.patterns import compile_pattern
from dncm.teachers.scopes import (
    COMPREHENSIONS,
    Comprehension,
    ScopeNode,
    analyze_scope,
    iterate_inlined_targets,
    list_parameters,
)
from dncm.teachers.values import Set, TeacherError, UnsupportedError, Value, VariableCell

_ITERATOR = "<iterator>"  # the parameter of a comprehension
_EXHAUSTED = Label()  # no teacher can hold it, since its class is outside the allowlist
_INERT_NODES = (ast.Constant, ast.Name, ast.Attribute, ast.JoinedStr, ast.FormattedValue, ast.Load)
_COLLECTORS: dict[type, Callable[[Value], Value]] = {
    ast.ListComp: list,
    ast.SetComp: lambda items: Set(set(items)),
    ast.DictComp: dict,
    ast.GeneratorExp: lambda items: items,
}


class FunctionCompiler(ExpressionCompiler):
    """Compiles one scope.

    Args:
        read_constant: Returns the value of a name that no compiled function binds.
        make_function: Returns a function from its code, its cells, its defaults and its keyword defaults.
        enclosing: The variables of the enclosing compiled functions.
    """

    def __init__(
        self,
        node: ScopeNode,
        operations: Operations,
        filename: str,
        read_constant: Callable[[str], Value],
        make_function: Callable[..., Value],
        enclosing: Collection[str] = (),
    ) -> None:
        super().__init__(operations, filename)
        self.line = node.lineno
        self._node = node
        self._read_constant = read_constant
        self._make_function = make_function
        self._scope = analyze_scope(node)
        self._captured = sorted(self._scope.free.intersection(enclosing))
        self._cells = self._scope.shared.union(self._captured)
        self._loops: list[tuple[Label, Label]] = []  # the targets of `continue` and `break`

    def compile(self) -> CompiledCode:
        node = self._node
        signature = (
            ast.arguments(args=[ast.arg(_ITERATOR)]) if isinstance(node, COMPREHENSIONS) else node.args
        )
        parameters = list(map(self.check_name, list_parameters(signature)))
        for part in ast.walk(node):  # these count even in code that never runs
            if isinstance(part, ast.Yield | ast.YieldFrom):
                self.line = part.lineno
                self.reject_node(part)
        for target in iterate_inlined_targets(node):
            if target.id in self._scope.free | self._scope.shared:  # CPython can confuse the two variables
                self.line = target.lineno
                self.reject_construct(
                    f"`{target.id}` as both a comprehension's variable and an outer one", "Rename it."
                )
        for name in sorted(self._scope.shared):
            self.emit_apply(VariableCell, *([name] if name in parameters else []), target=name)
        if isinstance(node, ast.Lambda):
            self.emit(Opcode.RETURN, self.compile_expression(node.body))
        elif isinstance(node, ast.FunctionDef):
            self._compile_block(node.body)
        else:
            self._compile_clauses(node, node.generators, _ITERATOR)
        self.emit(Opcode.RETURN, self.load_constant(None))
        return CompiledCode(
            getattr(node, "name", "<lambda>"), self.filename, signature, self._captured, self.instructions
        )

    # Names and scopes

    def load_name(self, name: str) -> str:
        if name in self._cells:
            error = NameError if name in self._captured else UnboundLocalError
            return self.emit_apply(partial(primitives.read_cell, error), name)
        return (
            self.emit_copy(name)
            if name in self._scope.bound
            else self.emit_apply(partial(self._read_constant, name))
        )

    def store_name(self, name: str, value: str) -> None:
        if name in self._cells:
            self.emit_apply(VariableCell.store, name, value)
        elif name in self._scope.bound:
            self.emit_copy(value, name)
        else:
            self.reject_construct(
                f"assigning to `{name}`, which outlives a run,", "Make it a local variable of the teacher."
            )

    def compile_scope(self, node: ScopeNode) -> str:
        enclosing = self._scope.bound.union(self._captured)
        arguments = self.operations, self.filename, self._read_constant, self._make_function, enclosing
        code = FunctionCompiler(node, *arguments).compile()
        make_function = partial(self._make_function, code)
        cells = self.emit_apply(lambda *cells: cells, *code.captured)
        if isinstance(node, COMPREHENSIONS):
            if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
                self.reject_construct("`:=` in a comprehension", "Write it as a loop.")
            if any(clause.is_async for clause in node.generators):
                self.reject_construct("`async for`", "Use a plain `for`.")
            iterator = self.emit_apply(
                self.operations.iterate, self.compile_expression(node.generators[0].iter)
            )
            generator = self.emit_apply(
                lambda cells, items: make_function(cells).create_generator(items), cells, iterator
            )
            return self.emit_apply(_COLLECTORS[type(node)], generator)
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        named = {ast.Constant(parameter.arg): default for parameter, default in pairs if default}
        defaults = self.compile_expression(ast.Tuple(node.args.defaults))
        return self.emit_apply(
            make_function, cells, defaults, self.compile_expression(ast.Dict([*named], [*named.values()]))
        )

    def _compile_clauses(
        self, node: Comprehension, clauses: Sequence[ast.comprehension], iterator: str
    ) -> None:
        """Compile the `for` clauses of a comprehension, of which the first runs over `iterator`."""
        self.bind_label(start := Label())
        self._assign_next(clauses[0].target, iterator, end := Label())
        for condition in clauses[0].ifs:
            self.emit_jump_unless(self.compile_expression(condition), start)
        if clauses[1:]:
            inner = self.emit_apply(self.operations.iterate, self.compile_expression(clauses[1].iter))
            self._compile_clauses(node, clauses[1:], inner)
        elif not isinstance(node, ast.DictComp):
            self.emit(Opcode.YIELD, self.compile_expression(node.elt))
        elif node.value is not None:
            self.emit(Opcode.YIELD, self.compile_expression(ast.Tuple([node.key, node.value])))
        else:
            self.reject_node(node)
        self.emit(Opcode.JUMP, label=start)
        self.bind_label(end)

    # Statements

    def _compile_block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.line = statement.lineno
            self._compile_statement(statement)

    def _compile_statement(self, node: ast.stmt) -> None:
        match node:
            case (
                ast.Pass()
                | ast.Nonlocal()
                | ast.Expr(ast.Constant())
                | ast.AnnAssign(ast.Name(), value=None, simple=1)
            ):
                pass
            case ast.Expr(value):
                self.compile_expression(value)
            case ast.Assign(targets, value):
                result = self.compile_expression(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.compile_expression(value))
            case ast.AugAssign():
                self._compile_update(node)
            case ast.Delete([_, _, *_] as targets):
                for target in targets:
                    self._compile_statement(ast.Delete([target]))
            case ast.Delete([ast.Subscript(container, key)]):
                self.emit_apply(
                    self.operations.delete_item,
                    self.compile_expression(container),
                    self.compile_expression(key),
                )
            case ast.FunctionDef(name, decorator_list=[], type_params=[]):
                self.store_name(self.check_name(name), self.compile_scope(node))
            case ast.Return(value):
                self.emit(Opcode.RETURN, self.compile_expression(value))
            case ast.Raise(ast.Call(cls, arguments, keywords), cause):
                self.emit_apply(primitives.check_exception_class, self.compile_expression(cls))
                self._compile_failure(ast.unparse(cls), *arguments, *(part.value for part in keywords), cause)
            case ast.Raise(exception, cause):
                if exception:
                    self.emit_apply(primitives.check_exception_class, self.compile_expression(exception))
                self._compile_failure(ast.unparse(exception or node), cause)
            case ast.Assert(test, message):
                if __debug__:
                    self.emit_jump_unless(
                        self.emit_apply(operator.not_, self.compile_expression(test)), end := Label()
                    )
                    self._compile_failure("AssertionError", message)
                    self.bind_label(end)
            case ast.If(test, body, orelse):
                self.emit_jump_unless(self.compile_expression(test), otherwise := Label())
                self._compile_block(body)
                self.emit(Opcode.JUMP, label=(end := Label()))
                self.bind_label(otherwise)
                self._compile_block(orelse)
                self.bind_label(end)
            case ast.While() | ast.For():
                self._compile_loop(node)
            case ast.Continue() | ast.Break():
                self.emit(Opcode.JUMP, label=self._loops[-1][isinstance(node, ast.Break)])
            case ast.Match():
                self._compile_match(node)
            case _:
                self.reject_node(node)

    def _compile_failure(self, exception_name: str, *operands: ast.expr | None) -> None:
        """Skip the `operands` that contain no call, so that a message needs no dropped variable."""
        for operand in filter(None, operands):
            if not all(isinstance(part, _INERT_NODES) for part in ast.walk(operand)):
                self.compile_expression(operand)
        self.emit(Opcode.RETURN, self.emit_apply(partial(_raise, self.operations, exception_name)))

    def _compile_loop(self, node: ast.While | ast.For) -> None:
        start, otherwise, end = Label(), Label(), Label()
        if isinstance(node, ast.For):
            iterator = self.emit_apply(self.operations.iterate, self.compile_expression(node.iter))
            self.bind_label(start)
            self._assign_next(node.target, iterator, otherwise)
        else:
            self.bind_label(start)
            if not (isinstance(node.test, ast.Constant) and node.test.value is True):
                self.emit_jump_unless(self.compile_expression(node.test), otherwise)
        self._loops.append((start, end))
        self._compile_block(node.body)
        self._loops.pop()
        self.emit(Opcode.JUMP, label=start)
        self.bind_label(otherwise)
        self._compile_block(node.orelse)
        self.bind_label(end)

    def _assign_next(self, target: ast.expr, iterator: str, exhausted: Label) -> None:
        item = self.emit_apply(lambda items: next(items, _EXHAUSTED), iterator)
        self.emit_jump_unless(self.emit_apply(partial(operator.is_not, _EXHAUSTED), item), exhausted)
        self._assign(target, item)

    def _compile_match(self, node: ast.Match) -> None:
        subject, end = self.compile_expression(node.subject), Label()
        for case in node.cases:
            self.line = case.pattern.lineno
            for name, value in compile_pattern(self, case.pattern, subject, mismatch := Label()).items():
                self.store_name(self.check_name(name), value)
            if case.guard:
                self.emit_jump_unless(self.compile_expression(case.guard), mismatch)
            self._compile_block(case.body)
            self.emit(Opcode.JUMP, label=end)
            self.bind_label(mismatch)
        self.bind_label(end)

    # Assignment

    def _assign(self, target: ast.expr, value: str) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self._compile_target(target)[1](value)
            return
        stars = [index for index, element in enumerate(target.elts) if isinstance(element, ast.Starred)]
        items = self.emit_apply(partial(primitives.unpack, len(target.elts), next(iter(stars), None)), value)
        for index, element in enumerate(target.elts):
            item = self.emit_apply(operator.itemgetter(index), items)
            self._assign(element.value if isinstance(element, ast.Starred) else element, item)

    def _compile_update(self, node: ast.AugAssign) -> None:
        load, store = self._compile_target(node.target)
        operation = getattr(operator, f"__i{OPERATOR_NAMES[type(node.op)]}__")
        store(
            self.emit_apply(
                partial(self.operations.apply_in_place, operation),
                load(),
                self.compile_expression(node.value),
            )
        )

    def _compile_target(self, node: ast.expr) -> tuple[Callable[[], str], Callable[[str], Value]]:
        """Evaluate the operands of a target, and return functions that emit a load from it and a store."""
        match node:
            case ast.Name(name):
                return partial(self.load_name, name), partial(self.store_name, self.check_name(name))
            case ast.Attribute(value, name):
                instance = self.compile_expression(value)
                store = partial(self.operations.set_attribute, self.check_name(name))
                return partial(self.get_attribute, instance, name), partial(self.emit_apply, store, instance)
            case ast.Subscript(value, key):
                operands = self.compile_expression(value), self.compile_expression(key)
                load = partial(self.emit_apply, primitives.get_item, *operands)
                return load, partial(self.emit_apply, self.operations.set_item, *operands)
            case _:
                return self.reject_node(node)


def _raise(operations: Operations, exception_name: str) -> None:
    if operations.callback_depth:  # a caller such as `map` would swallow a `StopIteration`
        raise UnsupportedError("raising an error in a comprehension or a callback", "Raise it in a loop.")
    raise TeacherError(exception_name)
