"""Compiling the patterns of a `match` statement to branches."""

import ast
import operator
from functools import partial

from dncm.teachers import primitives
from dncm.teachers.expressions import ExpressionCompiler
from dncm.teachers.instructions import Label, Opcode

type Captures = dict[str, str]  # the register of each name that a pattern binds


def compile_pattern(
    compiler: ExpressionCompiler, node: ast.pattern, subject: str, mismatch: Label
) -> Captures:
    """Emit a jump to `mismatch` unless `subject` matches. The caller binds the names after a whole match."""
    match node:
        case ast.MatchValue(value):
            compiler.emit_jump_unless(
                compiler.emit_apply(operator.eq, subject, compiler.compile_expression(value)), mismatch
            )
            return {}
        case ast.MatchSingleton(value):
            compiler.emit_jump_unless(
                compiler.emit_apply(partial(primitives.compare_identity, value), subject), mismatch
            )
            return {}
        case ast.MatchStar(name):
            return {name: subject} if name else {}
        case ast.MatchAs(pattern, name):
            captures = compile_pattern(compiler, pattern, subject, mismatch) if pattern else {}
            return captures | ({name: subject} if name else {})
        case ast.MatchOr(patterns):
            return _compile_alternatives(compiler, patterns, subject, mismatch)
        case ast.MatchSequence(patterns):
            stars = [index for index, pattern in enumerate(patterns) if isinstance(pattern, ast.MatchStar)]
            items = compiler.emit_apply(
                partial(primitives.match_sequence, len(patterns), next(iter(stars), None)), subject
            )
        case ast.MatchClass(cls, positional, names, named):
            patterns = [*positional, *named]
            match_class = partial(compiler.operations.match_class, len(positional), names)
            items = compiler.emit_apply(match_class, compiler.compile_expression(cls), subject)
        case _:
            compiler.reject_node(node)
    compiler.emit_jump_unless(compiler.emit_apply(operator.is_not_none, items), mismatch)
    captures = {}
    for index, pattern in enumerate(patterns):
        item = compiler.emit_apply(operator.itemgetter(index), items)
        captures |= compile_pattern(compiler, pattern, item, mismatch)
    return captures


def _compile_alternatives(
    compiler: ExpressionCompiler, patterns: list[ast.pattern], subject: str, mismatch: Label
) -> Captures:
    merged: Captures = {}
    end = Label()
    for pattern in patterns:
        for name, register in compile_pattern(compiler, pattern, subject, following := Label()).items():
            merged[name] = compiler.emit_copy(register, merged.get(name, ""))
        compiler.emit(Opcode.JUMP, label=end)
        compiler.bind_label(following)
    compiler.emit(Opcode.JUMP, label=mismatch)
    compiler.bind_label(end)
    return merged
