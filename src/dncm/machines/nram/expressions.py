"""Conversion between circuits and expression trees: a teacher's to a circuit, and a learned circuit back."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import product

from dncm.core.errors import UserError
from dncm.machines.nram.circuit import (
    CONSTANT_MODULES,
    MODULE_ARITIES,
    UNWIRED,
    Circuit,
    CircuitEffect,
    CircuitLayout,
    build_arithmetic_modules,
)

type Expression = int | str | tuple
"""A constant, a register's name, or an operation: a tuple of a module's name and its arguments."""

_UNARY_EQUIVALENTS = {"ADD": "INC", "SUB": "DEC"}  # when the second argument is 1
_FOLDING_MODULUS = 99  # large enough that no sum of constants wraps, and no negative difference is 0 to 2


@lru_cache(maxsize=4096)
def build_circuit(
    layout: CircuitLayout,
    updates: tuple[Expression, ...],
    write: tuple[Expression, Expression] | None,
    halts: bool,
) -> Circuit:
    """Assign the operations of one step to modules, and return the circuit.

    Args:
        layout: The machine's sources and wires.
        updates: The next value of every register.
        write: The address and the value to write, or None to leave the memory unchanged.
        halts: Whether this is the last step.

    Raises:
        UserError: No assignment exists. The message continues the sentence "The teacher ...".
    """
    expressions = (*updates, *(write or ()))
    operations = list(dict.fromkeys(op for root in expressions for op in iterate_operations(root)))
    if write is None:  # WRITE runs at every step, so it writes back the result of READ
        read = next((op for op in operations if op[0] == "READ"), ("READ", "r0"))
        return build_circuit(layout, updates, (read[1], read), halts)

    for modules in product(*map(_list_candidate_modules, operations)):
        if len(set(modules)) == len(modules):
            sources = _assign_sources(layout, dict(zip(operations, modules, strict=True)), updates, write)
            if all(source < count for source, count in zip(sources, layout.source_counts, strict=True)):
                return Circuit(sources, halts)
    raise UserError(
        f"needs {', '.join(op[0] for op in operations)} in a way that does not fit one step. Each module "
        f"runs once, on registers and on the modules before it: {', '.join(MODULE_ARITIES)}. Split the step"
    )


def iterate_operations(expression: Expression) -> Iterator[tuple]:
    """Yield the operations in `expression`, in post-order."""
    if isinstance(expression, tuple):
        for argument in expression[1:]:
            yield from iterate_operations(argument)
        yield expression


def _list_candidate_modules(operation: tuple) -> list[str]:
    """Return the modules that can compute `operation`, in order of preference."""
    module = operation[0]
    if module in _UNARY_EQUIVALENTS and operation[2] == 1:
        return [_UNARY_EQUIVALENTS[module], module]
    return [module]


def _assign_sources(
    layout: CircuitLayout,
    modules: Mapping[tuple, str],
    updates: tuple[Expression, ...],
    write: tuple[Expression, Expression],
) -> tuple[int, ...]:
    """Return the source of each wire, given the module that `modules` assigns to each operation."""
    output_wires = [*layout.argument_wires["WRITE"], *layout.register_wires]
    by_wire = dict(zip(output_wires, [*write, *updates], strict=True))
    for operation, module in modules.items():
        # Not strict, since INC and DEC have no wire for the 1.
        by_wire.update(zip(layout.argument_wires[module], operation[1:], strict=False))

    def find_source(expression: Expression) -> int:
        if isinstance(expression, int):
            return layout.sources.index(CONSTANT_MODULES[expression])
        return layout.sources.index(expression if isinstance(expression, str) else modules[expression])

    return tuple(
        find_source(by_wire[wire]) if wire in by_wire else UNWIRED for wire in range(len(layout.wires))
    )


def evaluate_symbolically(
    layout: CircuitLayout, circuit: Circuit, zero_registers: frozenset[int] = frozenset()
) -> CircuitEffect[Expression]:
    """Return the effect of `circuit` as simplified expressions, given that the `zero_registers` are 0."""
    registers: list[Expression] = [
        0 if index in zero_registers else name for index, name in enumerate(layout.register_names)
    ]
    modules = {name: partial(_simplify_operation, name) for name in MODULE_ARITIES}
    return layout.evaluate_circuit(circuit, registers, modules)


def _simplify_operation(module: str, *arguments: Expression) -> Expression:
    """Return the simplest expression that equals `module` applied to `arguments`, at every memory size."""
    match module, *arguments:
        case "INC", a:
            return _simplify_operation("ADD", a, 1)
        case "DEC", a:
            return _simplify_operation("SUB", a, 1)
        case ("ADD" | "MAX", 0, a) | ("ADD" | "SUB" | "MAX", a, 0):
            return a
        case ("MIN", 0, _) | ("MIN" | "LT", _, 0):
            return 0
        case "LE", 0, _:
            return 1
        case ("ADD", ("SUB", a, b), c) | ("SUB", ("ADD", a, b), c) if b == c:
            return a
        case "MIN" | "MAX", a, b if a == b:
            return a
        case "SUB" | "LT" | "LE" | "EQ", a, b if a == b:
            return int(module in ("LE", "EQ"))
    if module != "READ" and all(isinstance(argument, int) for argument in arguments):
        # Only results from 0 to 2 are folded, since those are the same at every memory size.
        value = build_arithmetic_modules(_FOLDING_MODULUS)[module](*arguments)
        if value < len(CONSTANT_MODULES):
            return value
    return (module, *arguments)
