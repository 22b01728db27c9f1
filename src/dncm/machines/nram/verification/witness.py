"""Searching, without Z3, for values of the unknowns under which a memory satisfies the precondition.

Integer unknowns are enumerated from 0 to M, and sequences are computed from their defining equations.
Every condition is then evaluated, so a witness is always valid. The search is incomplete: a failure does
not show that the precondition is false. Caches that survive a change of candidate make it linear in M for
the most common unknown, a length.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import z3

from dncm.core.symbols import Word
from dncm.machines.nram.verification.compiled_terms import Evaluator, NotEvaluableError, compile_term
from dncm.machines.nram.verification.conditions import is_uninterpreted, iterate_subterms
from dncm.machines.nram.verification.formatting import format_fact
from dncm.machines.nram.verification.proof import INDEX, Every, M, Proof, old, to_z3

_EVALUATIONS_PER_CELL = 100  # the search's budget


class _BudgetExhaustedError(Exception):
    """The search has used its `_EVALUATIONS_PER_CELL`."""


class _MissingElementError(Exception):
    """A definition needs an element that is not computed yet. The arguments are its sequence and index."""


class _Equation(NamedTuple):
    """`sequence(argument) == value`, for each `INDEX` of `bounds`, or once if `bounds` is empty."""

    argument: z3.ExprRef
    value: z3.ExprRef
    bounds: tuple[z3.ExprRef, ...]


@dataclass
class _Condition:
    """A conjunct of the precondition. If it has `bounds`, it holds at each index of `verified`."""

    fact: z3.ExprRef | Every
    body: Evaluator
    bounds: list[Evaluator]
    body_scalars: set[z3.FuncDeclRef]
    verified: range = range(0)


class WitnessSearch:
    """The compiled conditions of `proof`. An unsupported precondition raises `NotEvaluableError`."""

    def __init__(self, proof: Proof) -> None:
        facts = [part for fact in proof.requires for part in _split_fact(fact)]
        terms = [term for fact in facts for term in _get_terms(fact)]
        self._scalars = list(
            dict.fromkeys(
                unknown for term in terms for unknown in _find_unknowns(term) if not unknown.arity()
            )
        )
        sequences = [unknown for unknown in _find_unknowns(*terms) if unknown.arity()]
        self._equations = {sequence: _find_equations(sequence, facts) for sequence in sequences}
        self._tables: list[dict[int, int]] = [{} for _ in sequences]
        self._values = [0] * len(self._scalars)
        self._memory: Sequence[int] = ()
        self._budget = 0
        self._is_resolving = False
        self._deepest_failure: tuple[tuple[int, int], _Condition] | None = None
        self._definitions = [
            list(map(self._compile_equation, equations)) for equations in self._equations.values()
        ]

        # A condition is checked at the first depth at which all of its scalars are assigned.
        self._conditions: list[list[_Condition]] = [[] for _ in range(len(self._scalars) + 1)]
        for fact in sorted(facts, key=_is_expensive):
            body, *bounds = _get_terms(fact)
            scalars = self._find_scalars([body, *bounds], include_bounds=True)
            depth = max((self._scalars.index(scalar) + 1 for scalar in scalars), default=0)
            compiled_bounds = list(map(self._compile_term, bounds))
            condition = _Condition(
                fact, self._compile_term(body), compiled_bounds, self._find_scalars([body])
            )
            self._conditions[depth].append(condition)
        table_scalars = [self._find_scalars([sequence(0)]) for sequence in sequences]
        self._dependent_tables = [
            [table for table, scalars in zip(self._tables, table_scalars, strict=True) if scalar in scalars]
            for scalar in self._scalars
        ]
        self._dependent_conditions = [
            [item for items in self._conditions for item in items if scalar in item.body_scalars]
            for scalar in self._scalars
        ]
        self._postcondition: Evaluator | None = None
        if set(_find_unknowns(result := proof.result(INDEX))) <= {*self._scalars, *sequences}:
            with suppress(NotEvaluableError):
                self._postcondition = self._compile_term(result)

    def has_witness(self, memory: Word) -> bool:
        """Search for values of the unknowns that satisfy the precondition on `memory`. Return success."""
        self._memory = list(map(int, memory))
        self._budget = _EVALUATIONS_PER_CELL * len(memory)
        self._deepest_failure = None
        _clear_caches(self._tables, [item for items in self._conditions for item in items])
        try:
            return self._search_from(0)
        except _BudgetExhaustedError:
            return False

    def evaluate_postcondition(self) -> Word:
        """Return the final memory under the last witness, or raise `NotEvaluableError`."""
        if self._postcondition is None:
            raise NotEvaluableError
        self._budget = _EVALUATIONS_PER_CELL * len(self._memory)
        try:
            return tuple(map(self._postcondition, range(len(self._memory))))
        except _BudgetExhaustedError:
            raise NotEvaluableError from None

    def describe_failure(self) -> str | None:
        """Return the failed condition of the last search's candidate that satisfied the most conditions."""
        return format_fact(self._deepest_failure[1].fact) if self._deepest_failure else None

    def _search_from(self, depth: int) -> bool:
        for position, condition in enumerate(self._conditions[depth]):
            if not self._check_condition(condition):
                if not self._deepest_failure or (depth, position) > self._deepest_failure[0]:
                    self._deepest_failure = (depth, position), condition
                return False
        if depth == len(self._scalars):
            return True
        for candidate in range(len(self._memory) + 1):
            self._values[depth] = candidate
            self._spend_budget()
            _clear_caches(self._dependent_tables[depth], self._dependent_conditions[depth])
            if self._search_from(depth + 1):
                return True
        return False

    def _spend_budget(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise _BudgetExhaustedError

    def _check_condition(self, condition: _Condition) -> bool:
        try:
            if not condition.bounds:
                return bool(condition.body(0))
            start = condition.bounds[0](0)
            stop = condition.bounds[1](0)
            index = condition.verified.stop if condition.verified.start == start else start
            while index < stop and condition.body(index):
                self._spend_budget()
                index += 1
        except NotEvaluableError:
            return False
        condition.verified = range(start, index)
        return index >= stop

    def _find_scalars(self, terms: list[z3.ExprRef], *, include_bounds: bool = False) -> set[z3.FuncDeclRef]:
        """Return the integer unknowns that `terms` read, directly or through a sequence's equations."""
        visited = set[z3.FuncDeclRef]()
        while frontier := set(_find_unknowns(*terms)) - visited:
            visited |= frontier
            equations = [equation for unknown in frontier for equation in self._equations.get(unknown, ())]
            terms = [
                term
                for argument, value, bounds in equations
                for term in (argument, value, *(bounds if include_bounds else ()))
            ]
        return visited.intersection(self._scalars)

    def _compile_term(self, term: z3.ExprRef) -> Evaluator:
        return compile_term(term, self._compile_unknown)

    def _compile_equation(self, equation: _Equation) -> tuple[Evaluator, Evaluator, list[Evaluator]]:
        argument, value, bounds = equation
        return self._compile_term(argument), self._compile_term(value), list(map(self._compile_term, bounds))

    def _compile_unknown(self, term: z3.ExprRef, arguments: Sequence[Evaluator]) -> Evaluator:
        if len(arguments) > 1 or not all(map(z3.is_int, [term, *term.children()])):
            raise NotEvaluableError
        if term.eq(M):
            return lambda _: len(self._memory)
        if not arguments:
            values = self._values
            position = self._scalars.index(term.decl())
            return lambda _: values[position]
        (argument,) = arguments
        if term.decl().eq(old):  # outside the memory, `old` is an unknown too, for which 0 is chosen
            return lambda index: (
                self._memory[cell] if 0 <= (cell := argument(index)) < len(self._memory) else 0
            )
        sequence = list(self._equations).index(term.decl())
        table = self._tables[sequence]
        return lambda index: (
            table[key] if (key := argument(index)) in table else self._resolve_element(sequence, key)
        )

    def _resolve_element(self, sequence: int, index: int) -> int:
        """Compute an element and those that it depends on, with a stack: a recurrence may be M deep."""
        if self._is_resolving:
            raise _MissingElementError(sequence, index)
        pending = {(sequence, index): None}
        self._is_resolving = True
        try:
            while pending:
                self._spend_budget()
                try:
                    self._define_element(*next(reversed(pending)))
                    pending.popitem()
                except _MissingElementError as missing:
                    if missing.args in pending:  # the definition is circular
                        raise NotEvaluableError from None
                    pending[missing.args] = None
        finally:
            self._is_resolving = False
        return self._tables[sequence][index]

    def _define_element(self, sequence: int, index: int) -> None:
        for argument, value, bounds in self._definitions[sequence]:
            offset = index - argument(0)
            if bounds[0](0) <= offset < bounds[1](0) if bounds else offset == 0:
                self._tables[sequence][index] = value(offset)
                return
        raise NotEvaluableError


def _clear_caches(tables: list[dict[int, int]], conditions: list[_Condition]) -> None:
    for table in tables:
        table.clear()
    for condition in conditions:
        condition.verified = range(0)


def _split_fact(fact: z3.ExprRef | Every) -> Iterator[z3.ExprRef | Every]:
    """Yield the conjuncts of `fact`, each with the range of `fact` if that has one."""
    body = _get_terms(fact)[0]
    if not z3.is_and(body):
        yield fact
        return
    for conjunct in body.children():
        yield from _split_fact(_replace_body(fact, conjunct) if isinstance(fact, Every) else conjunct)


def _replace_body(fact: Every, body: z3.ExprRef) -> Every:
    return Every(fact.start, fact.stop, lambda index: z3.substitute(body, (INDEX, index)))


def _get_terms(fact: z3.ExprRef | Every) -> list[z3.ExprRef]:
    """Return the body of `fact`, followed by its start and stop if it is an `Every`."""
    if not isinstance(fact, Every):
        return [fact]
    return [fact.at(INDEX).arg(1), to_z3(fact.start), to_z3(fact.stop)]


def _is_expensive(fact: z3.ExprRef | Every) -> bool:
    return isinstance(fact, Every) or any(unknown.arity() for unknown in _find_unknowns(fact))


def _find_unknowns(*terms: z3.ExprRef) -> list[z3.FuncDeclRef]:
    declarations = dict.fromkeys(term.decl() for term in iterate_subterms(*terms) if is_uninterpreted(term))
    predefined = {old, M.decl(), INDEX.decl()}
    return [declaration for declaration in declarations if declaration not in predefined]


def _find_equations(sequence: z3.FuncDeclRef, facts: list[z3.ExprRef | Every]) -> list[_Equation]:
    """Return the recurrences of `sequence`, followed by its base cases."""
    recurrences = []
    base_cases = []
    for body, *bounds in map(_get_terms, facts):
        sides = body.children() if z3.is_eq(body) else []
        for element, value in zip(sides, reversed(sides), strict=True):
            if element.decl().eq(sequence):
                equation = _Equation(element.arg(0), value, tuple(bounds))
                if not bounds:
                    base_cases.append(equation)
                elif not any(map(INDEX.eq, iterate_subterms(z3.simplify(equation.argument - INDEX)))):
                    recurrences.append(equation)
                break
    # Beside `path(0) == old(0)`, an equation such as `path(k) == 0` constrains k and defines nothing.
    constant_cases = [case for case in base_cases if not _find_unknowns(case.argument, case.value)]
    return recurrences + (constant_cases or base_cases)
