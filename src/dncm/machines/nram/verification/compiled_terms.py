"""Compiling a Z3 term over integers to a Python closure, which evaluates it far faster than Z3 does."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import z3

from dncm.machines.nram.verification.conditions import is_uninterpreted
from dncm.machines.nram.verification.proof import INDEX

type Evaluator = Callable[[int], int]
"""A function from the value of `INDEX` to the value of a term. A condition's value is a `bool`."""


class NotEvaluableError(Exception):
    """The term has an operator that is not supported, or a value that is not determined."""


def _compute_remainder(dividend: int, divisor: int) -> int:
    """Return the remainder as in SMT-LIB: it is never negative, and division by 0 is unspecified."""
    if divisor == 0:
        raise NotEvaluableError
    return dividend % abs(divisor)


def _compute_quotient(dividend: int, divisor: int) -> int:
    return (dividend - _compute_remainder(dividend, divisor)) // divisor


_UNARY = {z3.Z3_OP_NOT: operator.not_, z3.Z3_OP_UMINUS: operator.neg}
_BINARY = {
    z3.Z3_OP_EQ: operator.eq, z3.Z3_OP_DISTINCT: operator.ne, z3.Z3_OP_XOR: operator.ne,
    z3.Z3_OP_LE: operator.le, z3.Z3_OP_LT: operator.lt, z3.Z3_OP_GE: operator.ge, z3.Z3_OP_GT: operator.gt,
    z3.Z3_OP_IDIV: _compute_quotient, z3.Z3_OP_MOD: _compute_remainder,
}  # fmt: skip
_LEFT_ASSOCIATIVE = {z3.Z3_OP_ADD: operator.add, z3.Z3_OP_SUB: operator.sub, z3.Z3_OP_MUL: operator.mul}


def compile_term(
    term: z3.ExprRef, compile_unknown: Callable[[z3.ExprRef, Sequence[Evaluator]], Evaluator]
) -> Evaluator:
    """Compile `term`. `compile_unknown` compiles each uninterpreted term, given its arguments."""
    if z3.is_int_value(term) or z3.is_true(term) or z3.is_false(term):
        value = term.as_long() if z3.is_int_value(term) else z3.is_true(term)
        return lambda _: value
    if term.eq(INDEX):
        return lambda index: index
    if not (z3.is_int(term) or z3.is_bool(term)):
        raise NotEvaluableError
    kind = term.decl().kind()
    operands = [compile_term(child, compile_unknown) for child in term.children()]
    if is_uninterpreted(term):
        return compile_unknown(term, operands)
    match operands:
        case [_, *_] if kind == z3.Z3_OP_AND:
            return reduce(lambda left, right: lambda index: left(index) and right(index), operands)
        case [_, *_] if kind == z3.Z3_OP_OR:
            return reduce(lambda left, right: lambda index: left(index) or right(index), operands)
        case [premise, conclusion] if kind == z3.Z3_OP_IMPLIES:
            return lambda index: not premise(index) or conclusion(index)
        case [condition, if_true, if_false] if kind == z3.Z3_OP_ITE:
            return lambda index: if_true(index) if condition(index) else if_false(index)
        case [operand] if kind in _UNARY:
            unary: Callable[[int], int] = _UNARY[kind]  # type: ignore[assignment]
            return lambda index: unary(operand(index))
        case [left, right] if kind in _BINARY:
            return _combine_operands(_BINARY[kind], left, right)
        case [_, *_] if kind in _LEFT_ASSOCIATIVE:
            return reduce(
                lambda left, right: _combine_operands(_LEFT_ASSOCIATIVE[kind], left, right), operands
            )
    raise NotEvaluableError


def _combine_operands(operation: Callable[[int, int], int], left: Evaluator, right: Evaluator) -> Evaluator:
    return lambda index: operation(left(index), right(index))
