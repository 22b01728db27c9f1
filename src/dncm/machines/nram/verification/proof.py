"""A task's input to the prover: a precondition, a postcondition, and an invariant with a ranking function.

All are Z3 terms over the symbols below and any unknowns that the task declares, such as a length.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Union

import z3

from dncm.core.errors import UserError
from dncm.core.task import TaskProof

Term = Union[z3.ExprRef, int]  # noqa: UP007, since mypy takes `|` on the untyped z3 for a value
"""A value in a `Proof`: a Z3 expression, or a Python integer or boolean."""

type Memory = Callable[[Term], Term]
"""A symbolic memory: a function from a cell's address to its value."""

M = z3.Int("M")
"""In a `Proof`, the number of cells in the memory. It is a Z3 integer."""

old = z3.Function("old", z3.IntSort(), z3.IntSort())
"""In a `Proof`, the initial memory: `old(i)` is the initial value of cell i. It is a Z3 function."""

done = z3.Int("done")
"""In a `Phase`, a loop counter, such as the number of elements copied so far.

It is a Z3 integer that starts at 0. Each step keeps it or increments it, and the prover infers which.
"""

INDEX = z3.Int("#")
"""The bound variable of a symbolic memory (the address) or of an `Every` (the index)."""


def sequence(name: str) -> Callable[[Term], Term]:
    """Declare an unknown function from integers to integers for a `Proof`. Claims print it as `name`.

    Define it by facts in the proof's `requires`.

    Examples:
        >>> path = dncm.sequence("path")  # the nodes of a linked list
        >>> path(1) == dncm.old(path(0))
        path(1) == old(path(0))
    """
    return z3.Function(name, z3.IntSort(), z3.IntSort())


def changed(where: Callable[[Term], Term], to: Memory, memory: Memory = old) -> Memory:
    """Return a symbolic memory with new values in some cells, for a `Proof` or a `Phase`.

    Args:
        where: A function from a cell's address to the condition under which the cell changes.
        to: A function from a cell's address to its new value.
        memory: The values of the other cells. By default, their initial values.

    Returns:
        A function from a cell's address to its value.

    Examples:
        >>> cleared = dncm.changed(lambda cell: cell < dncm.done, lambda cell: 0)
        >>> cleared(dncm.old(0))
        If(old(0) < done, 0, old(old(0)))
    """
    return lambda cell: z3.If(where(cell), to(cell), memory(cell))


def with_cell(address: Term, value: Term, memory: Memory = old) -> Memory:
    """Return `memory` with `value` in the cell at `address`, as a function from an address to its value.

    It is `changed` for a single cell.
    """
    return changed(lambda cell: cell == address, lambda cell: value, memory)


def to_z3(value: Term) -> z3.ExprRef:
    """Convert a Python boolean or integer to a Z3 constant, and return any other `value` unchanged."""
    if isinstance(value, bool):
        return z3.BoolVal(value)
    return z3.IntVal(int(value)) if isinstance(value, numbers.Integral) else value


def within(low: Term, value: Term, high: Term) -> Term:
    """Return the Z3 condition that `value` is at least `low` and less than `high`."""
    return z3.And(low <= value, value < high)


@dataclass(frozen=True)
class Every:
    """A fact about each integer of a range. In a proof's `requires`, it replaces a universal quantifier.

    Attributes:
        start: The lower bound, inclusive.
        stop: The upper bound, exclusive.
        fact: A function from an integer to the condition that holds for it.

    Examples:
        >>> none_is_zero = dncm.Every(1, dncm.old(0), lambda cell: dncm.old(cell) != 0)
    """

    start: Term
    stop: Term
    fact: Callable[[Term], Term]

    def at(self, index: Term) -> z3.BoolRef:
        """Return the condition that the fact holds at `index`, a Z3 integer, if that is in the range."""
        return z3.substitute(self._template, (INDEX, index))

    @cached_property
    def _template(self) -> z3.BoolRef:
        """The implication at `INDEX`. Substitution in Z3 is far faster than building a term in Python."""
        return z3.Implies(within(self.start, INDEX, self.stop), self.fact(INDEX))


@dataclass(frozen=True)
class Phase:
    """One case of a proof's invariant: a set of states that the NRAM may be in before a step.

    Its terms may use `M`, `old`, `done` and the unknowns of the precondition.

    Attributes:
        name: Its name in the output of `verify`, if a step from it cannot be proved.
        registers: Each register's value, in the teacher's order. Any additional registers must be 0.
        steps_left: The ranking function, which proves that the machine halts. It must be at least 1,
            decrease with each step, and start within the step limit.
        when: The condition under which the phase occurs, such as the range of `done`.
        memory: A function from a cell's address to its value. By default, the initial memory.
    """

    name: str
    registers: Sequence[Term]
    steps_left: Term
    when: Term = True
    memory: Memory = old


@dataclass(frozen=True)
class Proof(TaskProof):
    """The annotations that `verify` needs to prove an NRAM correct at every memory size.

    List it in a task's `proofs`. It states that if a memory satisfies `requires`, for some values of the
    unknowns, the machine halts with `result`. Z3 proves that the initial state is in one of the `phases`, and
    that from each phase the learned circuit either halts with that result or enters a phase with fewer steps
    left. An unknown is any `z3.Int` or `sequence` that you declare, such as an array's length.

    A proof belongs to the first task that lists it: for another specification, create a new one.

    Attributes:
        claim: The result, in words. The text is not verified, and a verdict says so.
        requires: The precondition, as a list of conditions and `Every`s. Every valid problem must satisfy it.
        result: The postcondition, as a function from a cell's address to its final value.
        phases: The invariant, as a list of `Phase`s. It describes the teacher's registers, so it does not
            apply to a model that learned another algorithm.

    Examples:
        >>> from dncm import M, Phase, old, with_cell, within
        >>> proof = dncm.Proof(  # the proof of nram/access
        ...     claim="cell 0 gets the value that it points at",
        ...     requires=[within(1, old(0), M)],
        ...     result=with_cell(0, old(old(0))),
        ...     phases=[Phase("start", [0], steps_left=2), Phase("fetch", [old(0)], steps_left=1)],
        ... )
    """

    claim: str
    requires: Sequence[Term | Every]
    result: Memory
    phases: Sequence[Phase]

    def __post_init__(self) -> None:
        if not _is_list_of(self.requires, lambda fact: isinstance(fact, Every | bool) or z3.is_bool(fact)):
            raise UserError("A proof's `requires` must be a list of conditions and `Every`s.")
        if not callable(self.result):
            raise UserError("A proof's `result` must be a function from a cell's address to its value.")
        if not _is_list_of(self.phases, lambda phase: isinstance(phase, Phase)):
            raise UserError("A proof's `phases` must be a list of `Phase`s.")


def _is_list_of(value: object, is_valid_item: Callable[[object], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(is_valid_item, value))
