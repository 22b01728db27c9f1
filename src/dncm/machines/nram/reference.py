"""The NRAM's reference machine, on which a teacher specifies each step's circuit as Python expressions."""

from collections.abc import Mapping
from typing import NamedTuple

from dncm.core.errors import UserError, brief
from dncm.core.symbols import Word
from dncm.core.task import Task, Teacher, get_allocation_count
from dncm.machines.nram.circuit import CONSTANT_MODULES, Circuit, CircuitLayout, Computer, Flags
from dncm.machines.nram.expressions import Expression, build_circuit
from dncm.runtime.user_code import call_teacher, make_user_error

type Operand = Wire | int


class Wire:
    """A symbolic value in the next step's circuit. Arithmetic is mod M, and a comparison gives 0 or 1."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def __add__(self, other: Operand) -> Wire:
        return _apply_module("ADD", self, other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Wire:
        return _apply_module("SUB", self, other)

    def __rsub__(self, other: Operand) -> Wire:
        return _apply_module("SUB", other, self)

    def __lt__(self, other: Operand) -> Wire:
        return _apply_module("LT", self, other)

    def __le__(self, other: Operand) -> Wire:
        return _apply_module("LE", self, other)

    def __gt__(self, other: Operand) -> Wire:
        return _apply_module("LT", other, self)

    def __ge__(self, other: Operand) -> Wire:
        return _apply_module("LE", other, self)

    def __eq__(self, other: Operand) -> Wire:  # type: ignore[override]
        return _apply_module("EQ", self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise UserError(
            "A teacher can test only a register, as in `while pointer:`, because the controller observes "
            "only which registers are 0. Store the value in a register, and test that in the next step."
        )


class Register(Wire):
    """A register. As an operand it is its value before the next step, and it is true if that is nonzero."""

    def __init__(self, index: int, computer: Computer) -> None:
        super().__init__(computer.layout.register_names[index])
        self.index = index
        self._computer = computer

    def __bool__(self) -> bool:
        return self._computer.registers[self.index] != 0


def _to_expression(operand: Operand) -> Expression:
    if isinstance(operand, Wire):
        return operand.expression
    if type(operand) is not int or not 0 <= operand < len(CONSTANT_MODULES):
        raise UserError(
            f"{brief(operand)} is not a valid operand in a circuit. "
            "Use registers and the constants 0, 1 and 2."
        )
    return operand


def _apply_module(module: str, *operands: Operand) -> Wire:
    return Wire((module, *map(_to_expression, operands)))


class CircuitStep(NamedTuple):
    """One step of a run: the `flags` that the controller observed, and the `circuit` that was executed."""

    flags: Flags
    circuit: Circuit


class ExactNRAM:
    """The NRAM on integers, which a teacher controls to demonstrate a task.

    A teacher is a function that takes an instance. It requests some `registers`, which start at 0, and calls
    `step` with each step's circuit, written as expressions. Those may use registers, the constants 0, 1 and
    2, `+` and `-` (mod M), `<`, `<=`, `>`, `>=` and `==` (which give 0 or 1), `read`, `min` and `max`. Each
    of the machine's modules runs once per step, and can use only the results of the modules before it.

    Like the controller, a teacher observes only which registers are 0: `while pointer:` tests that. The
    default controller is stateless, so the same set of zero registers must always lead to the same circuit.

    Examples:
        >>> def clear_cells(nram):  # cell 0 holds their number
        ...     pointer, started = nram.registers(2)
        ...     nram.step({pointer: nram.read(pointer), started: 1})
        ...     while pointer:
        ...         nram.step({pointer: pointer - 1}, write=(pointer, 0))
        >>> task = dncm.Task(
        ...     sizes=range(1, 7),
        ...     generate=lambda rng, size: [size, *rng.integers(1, size + 1, size), 0],
        ...     specification=lambda memory: [memory[0]] + [0] * (len(memory) - 1),
        ...     teachers={dncm.NRAM: clear_cells},
        ... )
        >>> dncm.show(task, [2, 1, 2, 0])
        <Picture of ...: 4 steps>
    """

    def __init__(self, layout: CircuitLayout, problem: Word, step_limit: int) -> None:
        self._problem = problem
        self._step_limit = step_limit
        self._computer = Computer(layout, problem)
        self._steps: list[CircuitStep] = []

    def registers(self, count: int) -> list[Register]:
        """Return the first `count` registers."""
        if count > self._computer.layout.register_count:
            raise self._make_error(f"requests {count} registers. Pass --set registers={count}")
        return [Register(index, self._computer) for index in range(count)]

    def read(self, address: Register) -> Wire:
        """Return the value of the cell at `address`, which must be a register, before this step's write."""
        if not isinstance(address, Register):
            raise self._make_error(
                "calls `read` with an `address` that is not a register. READ is the first module, "
                "so store the address in a register one step earlier"
            )
        return _apply_module("READ", address)

    def min(self, a: Operand, b: Operand) -> Wire:
        """Return the minimum of `a` and `b`, as a value in the next step's circuit."""
        return _apply_module("MIN", a, b)

    def max(self, a: Operand, b: Operand) -> Wire:
        """Return the maximum of `a` and `b`, as a value in the next step's circuit."""
        return _apply_module("MAX", a, b)

    def step(
        self,
        updates: Mapping[Register, Operand] | None = None,
        *,
        write: tuple[Operand, Operand] | None = None,
        halt: bool = False,
    ) -> None:
        """Execute one circuit.

        Args:
            updates: The next value of each register that changes. All are assigned simultaneously.
            write: An address and the value to write to it.
            halt: Whether this is the last step. If a teacher returns without halting, an idle step halts.
        """
        if self._is_halted:
            raise self._make_error("calls `step` after halting. Return after the step with halt=True")
        if len(self._steps) >= self._step_limit:
            raise self._make_error(
                f"reaches the limit of {self._step_limit} steps. Increase the task's `step_limit`"
            )
        layout = self._computer.layout
        expressions: list[Expression] = [*layout.register_names]
        for register, operand in (updates or {}).items():
            expressions[register.index] = _to_expression(operand)
        write_expressions = None if write is None else (_to_expression(write[0]), _to_expression(write[1]))
        try:
            circuit = build_circuit(layout, tuple(expressions), write_expressions, bool(halt))
        except UserError as error:
            raise self._make_error(str(error)) from None
        self._steps.append(CircuitStep(self._computer.flags, circuit))
        self._computer.execute_circuit(circuit)

    def finish(self) -> tuple[list[CircuitStep], Word]:
        """Halt, unless the teacher has halted. dncm calls this after the teacher returns.

        Returns:
            All steps, and the final memory.
        """
        if not self._is_halted:
            self.step(halt=True)
        return self._steps, tuple(self._computer.memory)

    @property
    def _is_halted(self) -> bool:
        return bool(self._steps) and self._steps[-1].circuit.halts

    def _make_error(self, description: str) -> UserError:
        return UserError(f"At step {len(self._steps)} on {brief(self._problem)}, the teacher {description}.")


def build_idle_halt_circuit(layout: CircuitLayout) -> Circuit:
    """Return the circuit that only halts. It follows a loop, whose end the controller sees one step late."""
    return build_circuit(layout, layout.register_names, None, True)


def count_training_steps(task: Task, cell_count: int) -> int:
    """Return the number of steps that training unrolls for a memory of `cell_count` cells."""
    return cell_count + 2 if task.step_limit is None else get_allocation_count(task, "step_limit", cell_count)


def run_nram_teacher(
    layout: CircuitLayout, task: Task, teacher: Teacher, problem: Word
) -> tuple[list[CircuitStep], Word]:
    """Run `teacher` on `problem`, and return its steps and the final memory."""
    reference_machine = ExactNRAM(layout, problem, count_training_steps(task, len(problem)))
    call_teacher(teacher, reference_machine, lambda: f"Teaching {brief(problem)}")
    try:
        return reference_machine.finish()
    except UserError as error:
        raise make_user_error(teacher, str(error)) from None
