"""The NRAM's fourteen modules, the layout of its circuits, and their evaluation on integers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol, Self, cast, runtime_checkable

from dncm.core.symbols import Symbol

# The modules in execution order, each with its number of arguments.
MODULE_ARITIES = {
    "READ": 1, "ZERO": 0, "ONE": 0, "TWO": 0, "INC": 1, "ADD": 2, "SUB": 2,
    "DEC": 1, "LT": 2, "LE": 2, "EQ": 2, "MIN": 2, "MAX": 2, "WRITE": 2,
}  # fmt: skip
CONSTANT_MODULES = ("ZERO", "ONE", "TWO")
MIN_CELL_COUNT = len(CONSTANT_MODULES)  # values are below M, and the largest constant is 2
UNWIRED = -1

type Flags = tuple[bool, ...]
"""For each register, whether it is nonzero. This is the controller's only input."""


@runtime_checkable
class SupportsArithmetic(Protocol):
    """A Python integer, a JAX integer array or a Z3 integer term."""

    def __add__(self, other: Self | int, /) -> Self: ...

    def __sub__(self, other: Self | int, /) -> Self: ...

    def __lt__(self, other: Self | int, /) -> object: ...


def format_flags(flags: Flags) -> str:
    """Return `flags` as a bit string, such as "0110"."""
    return "".join(str(int(flag)) for flag in flags)


def _select_value[Value](condition: bool, if_true: Value, if_false: Value) -> Value:
    return if_true if condition else if_false


def build_arithmetic_modules[Value: SupportsArithmetic](
    cell_count: Value, where: Callable[..., Value] = _select_value
) -> dict[str, Callable[..., Value | int]]:
    """Return the function of each module except READ and WRITE, by name.

    Args:
        cell_count: The memory size M, which is the modulus of the arithmetic.
        where: The conditional expression for the type of the values, such as `jnp.where` or `z3.If`.
    """

    def add(a: Value, b: Value | int) -> Value:
        return where(a + b < cell_count, a + b, a + b - cell_count)

    def subtract(a: Value, b: Value | int) -> Value:
        return where(a < b, a - b + cell_count, a - b)

    return {
        "ZERO": lambda: 0,
        "ONE": lambda: 1,
        "TWO": lambda: 2,
        "INC": lambda a: add(a, 1),
        "ADD": add,
        "SUB": subtract,
        "DEC": lambda a: subtract(a, 1),
        "LT": lambda a, b: where(a < b, 1, 0),
        "LE": lambda a, b: where(a <= b, 1, 0),
        "EQ": lambda a, b: where(a == b, 1, 0),
        "MIN": lambda a, b: where(a < b, a, b),
        "MAX": lambda a, b: where(a < b, b, a),
    }


class Circuit(NamedTuple):
    """The controller's decision at one step.

    Attributes:
        sources: For each wire, the index of its source, or `UNWIRED` if the wire is dead.
        halts: Whether this is the last step.
    """

    sources: tuple[int, ...]
    halts: bool


class CircuitEffect[Value](NamedTuple):
    """The result of a circuit: it writes `value` at `address`, and sets the registers to `registers`."""

    address: Value
    value: Value
    registers: list[Value]


@dataclass(frozen=True)
class CircuitLayout:
    """The names and the order of the sources and the wires of an NRAM with `register_count` registers.

    A source produces a value: the registers come first, then the modules. A wire consumes one: the modules'
    arguments come first, such as "ADD.a", then the registers' next values.
    """

    register_count: int

    @cached_property
    def register_names(self) -> tuple[str, ...]:
        return tuple(f"r{index}" for index in range(self.register_count))

    @cached_property
    def sources(self) -> list[str]:
        return [*self.register_names, *MODULE_ARITIES]

    @cached_property
    def wires(self) -> list[str]:
        arguments = [f"{name}.{letter}" for name, arity in MODULE_ARITIES.items() for letter in "ab"[:arity]]
        return [*arguments, *self.register_names]

    @cached_property
    def source_counts(self) -> list[int]:
        """For each wire, the number of valid sources: those before its module, or all for a register."""
        return [self.sources.index(wire[:-2]) if "." in wire else len(self.sources) for wire in self.wires]

    @cached_property
    def argument_wires(self) -> dict[str, list[int]]:
        """The indices of each module's wires, by module name."""
        return {
            name: [index for index, wire in enumerate(self.wires) if wire[:-2] == name]
            for name in MODULE_ARITIES
        }

    @cached_property
    def register_wires(self) -> range:
        """The indices of the wires that set the registers."""
        return range(len(self.wires) - self.register_count, len(self.wires))

    def prune_circuit(self, sources: Sequence[int], halts: bool) -> Circuit:
        """Return the circuit of `sources`, with `UNWIRED` on wires that affect no cell and no register."""
        live_wires = {*self.argument_wires["WRITE"], *self.register_wires}
        for wire in reversed(range(len(self.wires))):
            if wire in live_wires:
                live_wires.update(self.argument_wires.get(self.sources[sources[wire]], ()))
        pruned = tuple(source if wire in live_wires else UNWIRED for wire, source in enumerate(sources))
        return Circuit(pruned, halts)

    def evaluate_circuit[Value](
        self, circuit: Circuit, registers: Sequence[Value], modules: Mapping[str, Callable[..., Value]]
    ) -> CircuitEffect[Value]:
        """Return the effect of `circuit`, on values of any type.

        Args:
            circuit: The circuit.
            registers: The registers' values before the step.
            modules: The function of each module except WRITE: `build_arithmetic_modules`, and a READ.
        """
        calls, result_indices = _compile_circuit(self, circuit.sources)
        values = list(registers)
        get_value = values.__getitem__
        for name, argument_indices in calls:
            values.append(modules[name](*map(get_value, argument_indices)))
        address, value, *next_registers = map(get_value, result_indices)
        return CircuitEffect(address, value, next_registers)


@lru_cache(maxsize=4096)
def _compile_circuit(
    layout: CircuitLayout, sources: tuple[int, ...]
) -> tuple[list[tuple[str, list[int]]], list[int]]:
    """Compile a circuit to straight-line code on a list of values: the registers, then each call's result.

    Returns:
        The calls of the live modules in order, each as a name and the indices of its arguments; and the
        indices of the written address, the written value and the registers' next values.
    """
    value_indices = {register: register for register in range(layout.register_count)}
    calls = []

    def compile_wire(wire: int) -> int:
        if (source := sources[wire]) not in value_indices:
            name = layout.sources[source]
            name = "ZERO" if name == "WRITE" else name  # WRITE returns 0
            calls.append((name, list(map(compile_wire, layout.argument_wires[name]))))
            value_indices[source] = len(value_indices)
        return value_indices[source]

    return calls, list(map(compile_wire, [*layout.argument_wires["WRITE"], *layout.register_wires]))


class Computer:
    """Registers, which start at 0, and a copy of `memory`. Both hold Python integers."""

    def __init__(self, layout: CircuitLayout, memory: Sequence[Symbol]) -> None:
        self.layout = layout
        self.memory = cast(list[int], list(memory))  # a task without an alphabet has only integers
        self.registers = [0] * layout.register_count
        self._modules = build_arithmetic_modules(len(memory)) | {"READ": self.memory.__getitem__}

    @property
    def flags(self) -> Flags:
        return tuple(map(bool, self.registers))

    def execute_circuit(self, circuit: Circuit) -> None:
        """Update the registers and the memory by one step."""
        address, value, self.registers = self.layout.evaluate_circuit(circuit, self.registers, self._modules)
        self.memory[address] = value
