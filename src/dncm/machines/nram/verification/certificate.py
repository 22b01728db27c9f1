"""Writing a proof's queries as an SMT-LIB 2 script, in which every `check-sat` must answer `unsat`."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import z3

from dncm.machines.nram.verification.conditions import (
    instantiate_precondition,
    is_uninterpreted,
    iterate_subterms,
)
from dncm.machines.nram.verification.proof import INDEX, M, Proof, done, old


class SolverQuery(NamedTuple):
    """The obligation that `name` describes holds if `formula` is unsatisfiable."""

    name: str
    formula: z3.BoolRef


def format_certificate(proof: Proof, queries: Sequence[SolverQuery], header: Iterable[str] = ()) -> str:
    """Return a script in which each query has its own declarations. `header` becomes comment lines."""
    renames = _build_renames(proof)
    lines = [
        *map(_format_comment, header),
        f"; Each of the {len(queries)} queries must answer unsat. Run: z3 FILE",
        "; M is the memory size, (old i) is cell i at the start, and done is the loop counter.",
        "; The task's own unknowns have the prefix u0., u1. and so on.",
    ]
    for number, (name, formula) in enumerate(queries, start=1):
        formula = z3.substitute_funs(formula, *renames) if renames else formula
        script = z3.Z3_benchmark_to_smtlib_string(
            formula.ctx_ref(), "", "ALL", "unknown", "", 0, (z3.Ast * 0)(), formula.as_ast()
        )
        script = script[script.index("(set-logic") :]  # drop the empty benchmark name and the status
        lines += ["", _format_comment(f"Query {number}: {name}"), script.strip(), "(reset)"]
    return "\n".join(lines) + "\n"


def _format_comment(text: str) -> str:
    """Escape `text` to printable ASCII, so that no line break in it ends the comment."""
    return f"; {text.encode('unicode_escape').decode()}"


def _build_renames(proof: Proof) -> list[tuple[z3.FuncDeclRef, z3.ExprRef]]:
    """Map each user-named unknown to a safe symbol: its name may be reserved in SMT-LIB, or contain `|`."""
    terms = [*instantiate_precondition(proof, [INDEX]), proof.result(INDEX)]
    for phase in proof.phases:
        terms += [*phase.registers, phase.steps_left, phase.when, phase.memory(INDEX)]
    declarations = {term.decl() for term in iterate_subterms(*terms) if is_uninterpreted(term)}
    renames = []
    for number, unknown in enumerate(
        sorted(declarations - {old, M.decl(), done.decl(), INDEX.decl()}, key=str)
    ):
        sorts = [unknown.domain(index) for index in range(unknown.arity())]
        name = f"u{number}.{re.sub(r'[^A-Za-z0-9]', '_', unknown.name())}"
        renamed = z3.Function(name, *sorts, unknown.range())
        renames.append((unknown, renamed(*(z3.Var(index, sort) for index, sort in enumerate(sorts)))))
    return renames
