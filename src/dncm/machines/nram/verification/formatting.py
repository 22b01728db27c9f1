"""Formatting a proof's conditions as text. Z3's own printer truncates terms, and is hard to read."""

import z3

from dncm.machines.nram.verification.conditions import combine_conditions, is_uninterpreted, iterate_subterms
from dncm.machines.nram.verification.proof import INDEX, Every, M, Proof, Term, old, to_z3

# Precedences, in increasing order.
_CONDITIONAL, _IMPLIES, _OR, _AND, _COMPARISON, _SUM, _PRODUCT = range(7)
_INFIX_OPERATORS = {
    z3.Z3_OP_IMPLIES: ("implies", _IMPLIES), z3.Z3_OP_OR: ("or", _OR), z3.Z3_OP_AND: ("and", _AND),
    z3.Z3_OP_EQ: ("=", _COMPARISON), z3.Z3_OP_DISTINCT: ("!=", _COMPARISON),
    z3.Z3_OP_LE: ("<=", _COMPARISON), z3.Z3_OP_LT: ("<", _COMPARISON),
    z3.Z3_OP_GE: (">=", _COMPARISON), z3.Z3_OP_GT: (">", _COMPARISON),
    z3.Z3_OP_ADD: ("+", _SUM), z3.Z3_OP_SUB: ("-", _SUM),
    z3.Z3_OP_MUL: ("*", _PRODUCT), z3.Z3_OP_IDIV: ("//", _PRODUCT), z3.Z3_OP_MOD: ("%", _PRODUCT),
}  # fmt: skip


def format_precondition(proof: Proof) -> str:
    """Return the facts of `proof.requires`, after a list of their unknowns if there are any."""
    facts = "; ".join(map(format_fact, proof.requires)) or "none"
    symbols = {term.decl() for term in iterate_subterms(combine_conditions(proof)) if is_uninterpreted(term)}
    unknowns = sorted(symbol.name() for symbol in symbols - {old, M.decl(), INDEX.decl()})
    return f"for some {' and '.join(unknowns)}: {facts}" if unknowns else facts


def format_postcondition(proof: Proof) -> str:
    return f"every cell i holds {format_term(proof.result(INDEX))}"


def format_fact(fact: Term | Every) -> str:
    if not isinstance(fact, Every):
        return format_term(fact)
    start = format_term(fact.start, _SUM)
    stop = format_term(fact.stop, _SUM)
    return f"for every i with {start} <= i < {stop}: {format_term(fact.fact(INDEX))}"


def format_term(term: Term, min_precedence: int = _CONDITIONAL) -> str:
    """Return `term` in infix notation, in parentheses if its precedence is below `min_precedence`.

    `INDEX` is printed as i, and an unknown with that name as i'.
    """
    expression = to_z3(term)
    kind = expression.decl().kind()
    operands = expression.children()
    if kind == z3.Z3_OP_ITE:
        condition, if_true, if_false = operands
        precedence = _CONDITIONAL
        text = (
            f"{format_term(if_true, _IMPLIES)} if {format_term(condition, _IMPLIES)} "
            f"else {format_term(if_false)}"
        )
    elif kind in _INFIX_OPERATORS and operands and (kind != z3.Z3_OP_DISTINCT or len(operands) == 2):
        symbol, precedence = _INFIX_OPERATORS[kind]
        left_precedence = precedence + 1 if precedence in (_IMPLIES, _COMPARISON) else precedence
        right_precedence = precedence if precedence in (_AND, _OR) else precedence + 1
        left = format_term(operands[0], left_precedence)
        text = f" {symbol} ".join([left, *(format_term(right, right_precedence) for right in operands[1:])])
    elif operands:
        return f"{expression.decl().name()}({', '.join(map(format_term, operands))})"
    elif expression.eq(INDEX):
        return "i"
    else:
        return "i'" if str(expression) == "i" else str(expression)
    return f"({text})" if precedence < min_precedence else text
