"""Running a compiled teacher until it calls its reference machine. Its state is a stack of frames."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType, UnionType
from typing import NamedTuple

from dncm.core.task import Teacher
from dncm.runtime.source import find_function_node
from dncm.runtime.user_code import get_source_location, is_user_file
from dncm.teachers.constants import MISSING
from dncm.teachers.encoding import Codec
from dncm.teachers.failures import convert_error
from dncm.teachers.instructions import CompiledCode, Opcode
from dncm.teachers.iterators import ExplicitIterator, reset_item_budget
from dncm.teachers.operations import MachineMethod, Operations
from dncm.teachers.statements import FunctionCompiler
from dncm.teachers.values import (
    Opaque,
    Partial,
    Static,
    TeacherError,
    UnsupportedError,
    Value,
    check_number,
    reraise_swallowed_errors,
    wrap_union,
)
from dncm.teachers.writers import Writers

MAX_INSTRUCTIONS = 1_000_000  # between two calls of the reference machine
MAX_CALL_DEPTH = 400


class Frame(Opaque):
    """A call whose next instruction is at `index`. The caller gets its result in `result_register`."""

    def __init__(self, code: CompiledCode, registers: dict[str, Value]) -> None:
        self.code = code
        self.index = 0
        self.registers = registers
        self.result_register = ""

    @contextmanager
    def locate_errors(self, line: int) -> Iterator[None]:
        try:
            yield
        except (UnsupportedError, TeacherError) as error:
            error.location = error.location or f"{self.code.filename}, line {line}"
            raise

    def normalize_state(self) -> None:
        """Follow any jumps and delete the dead registers, so that frames that behave alike are equal."""
        instructions = self.code.instructions
        for _ in instructions:  # a loop may consist of jumps alone
            if instructions[self.index].opcode is not Opcode.JUMP:
                break
            self.index = instructions[self.index].label.index
        self.registers = {
            name: self.registers[name] for name in self.code.live[self.index] if name in self.registers
        }


class Function(Opaque):
    description = "a function"

    def __init__(
        self,
        interpreter: TeacherInterpreter,
        code: CompiledCode,
        cells: tuple[Value, ...],
        defaults: tuple[Value, ...] | None = None,
        keyword_defaults: dict[str, Value] | None = None,
    ) -> None:
        self.interpreter = interpreter
        self.code = code
        self.cells = cells
        self.defaults = defaults
        self.keyword_defaults = keyword_defaults

    def make_frame(self, arguments: Iterable[Value], keywords: Mapping[str, Value]) -> Frame:
        code = self.code
        values = code.bind_arguments(self.defaults, self.keyword_defaults)(*arguments, **keywords)
        return Frame(code, dict(zip((*code.parameters, *code.captured), values + self.cells, strict=True)))

    def create_generator(self, iterator: Value) -> Generator:
        return Generator(self.interpreter, self.make_frame([iterator], {}))

    def __call__(self, /, *arguments: Value, **keywords: Value) -> Value:
        return self.interpreter.run_callback(self.make_frame(arguments, keywords)).value


class Generator(ExplicitIterator):
    """A comprehension in progress. It has no `frame` once it is exhausted."""

    def __init__(self, interpreter: TeacherInterpreter, frame: Frame) -> None:
        self.interpreter = interpreter
        self.frame: Frame | None = frame
        self.is_running = False

    def __next__(self) -> Value:
        if self.is_running:
            raise ValueError("generator already executing")
        if self.frame is None:
            raise StopIteration
        self.is_running = True
        pause = self.interpreter.run_callback(self.frame)
        self.is_running = False
        if pause.opcode is Opcode.RETURN:
            self.frame = None
            raise StopIteration
        self.frame.normalize_state()
        return pause.value


class Pause(NamedTuple):
    """Why a run stopped: it returned or yielded `value`, or made the `MachineCall` in `value`."""

    opcode: Opcode
    value: Value


class MachineCall(NamedTuple):
    name: str
    arguments: tuple[Value, ...]
    keywords: dict[str, Value]
    line: int


class TeacherInterpreter(Static):
    """Compiles and runs the functions of one teacher. A function is compiled when it is first used.

    Args:
        roots: The user's functions, which are searched for writes to what the teacher reads.
        expand_callable: As for `Operations`.
    """

    def __init__(
        self, roots: Iterable[object], expand_callable: Callable[[Value], Value] = lambda value: None
    ) -> None:
        self.operations = Operations(cache(self._wrap_function), Writers(roots), expand_callable)
        self.constants = self.operations.constants
        self.codec = Codec(self.constants.mutable, self.constants.classes)
        self._instruction_count = 0
        self._has_unknowns = False

    def create_stack(self, teacher: Teacher) -> list[Frame]:
        """Return the stack of a call of `teacher` with the reference machine."""
        try:
            callee = self.constants.convert(teacher, "teacher")
            callee, arguments, keywords = _unwrap_partial(callee, (self.operations.machine,), {})
            if not isinstance(callee, Function):
                raise UnsupportedError("a teacher that is no function", "Write it as an ordinary function.")
            return [callee.make_frame(arguments, keywords)]
        except UnsupportedError as error:
            error.location = error.location or get_source_location(teacher)
            raise
        except TypeError as error:
            raise TeacherError("TypeError", get_source_location(teacher)) from error

    def resume(
        self, stack: list[Frame], machine_attributes: Mapping[str, Value], *, has_unknowns: bool
    ) -> MachineCall | None:
        """Run until the next call of a `MachineMethod`, which is returned, or until the teacher returns."""
        self._has_unknowns = has_unknowns
        reset_item_budget()
        self.operations.machine_attributes = machine_attributes
        self.operations.callback_depth = self._instruction_count = 0
        with reraise_swallowed_errors():
            pause = self._run_stack(stack)
        if pause.opcode is not Opcode.CALL:
            return None
        for frame in stack:
            frame.normalize_state()
        return pause.value

    def run_callback(self, frame: Frame) -> Pause:
        """Run `frame` within one of CPython's functions, where it cannot pause at a `MachineMethod`."""
        self.operations.callback_depth += 1
        pause = self._run_stack([frame])
        self.operations.callback_depth -= 1
        return pause

    def _run_stack(self, stack: list[Frame]) -> Pause:
        while True:
            frame = stack[-1]
            index = frame.index
            try:
                if pause := self._execute_instruction(stack, frame):
                    return pause
            except (UnsupportedError, TeacherError) as error:
                error.location = error.location or frame.code.locate(index)
                raise
            except Exception as error:  # noqa: BLE001, since it is the teacher's own error in CPython's operation
                instruction = frame.code.instructions[index]
                operands = map(frame.registers.get, instruction.sources)
                is_nested = bool(self.operations.callback_depth)
                with frame.locate_errors(instruction.line):
                    raise convert_error(
                        error,
                        operands,
                        self.constants.classes,
                        is_nested=is_nested,
                        has_unknowns=self._has_unknowns,
                    ) from None

    def _execute_instruction(self, stack: list[Frame], frame: Frame) -> Pause | None:
        """Carry out one instruction of `frame`, which is the top of `stack`."""
        opcode, line, sources, target, function, label = frame.code.instructions[frame.index]
        self._instruction_count += 1
        if self._instruction_count > MAX_INSTRUCTIONS or len(stack) > MAX_CALL_DEPTH:
            construct = f"exceeding {MAX_CALL_DEPTH} nested calls or {MAX_INSTRUCTIONS:,} instructions a step"
            raise UnsupportedError(construct, "Use a loop that ends, or that takes a step.")
        try:
            operands = [frame.registers[name] for name in sources]
        except KeyError:
            raise UnboundLocalError from None
        frame.index += 1
        if opcode is Opcode.APPLY:
            frame.registers[target] = _check_result(function(*operands))
        elif opcode is Opcode.JUMP or opcode is Opcode.JUMP_IF_FALSE:
            if not (operands and operands[0]):
                frame.index = label.index
        elif opcode is Opcode.CALL:
            callee, arguments, keywords = _unwrap_partial(operands[0], tuple(operands[1]), operands[2])
            frame.registers[target] = None
            if isinstance(callee, MachineMethod) and not self.operations.callback_depth:
                return Pause(opcode, MachineCall(callee.python_value, arguments, keywords, line))
            if isinstance(callee, Function):
                stack.append(callee.make_frame(arguments, keywords))
                stack[-1].result_register = target
            else:
                frame.registers[target] = _check_result(callee(*arguments, **keywords))
        elif opcode is Opcode.RETURN and len(stack) > 1:
            stack.pop()
            stack[-1].registers[frame.result_register] = operands[0]
        else:
            return Pause(opcode, operands[0])
        return None

    def _wrap_function(self, function: FunctionType) -> Function:
        code = function.__code__
        node = find_function_node(code) if _is_compilable(function) else None
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            raise UnsupportedError(
                f"`{code.co_qualname}`, whose source is a library's, unavailable or edited since loading,",
                "Write it as an ordinary function, and load it from its file or its notebook cell.",
            )
        make_function = partial(Function, self)
        read_constant = partial(self._read_constant, function)
        compiler = FunctionCompiler(node, self.operations, code.co_filename, read_constant, make_function)
        _, *defaults = self.constants.watch_values(
            code.co_name, lambda: [function.__code__, function.__defaults__, function.__kwdefaults__]
        )
        compiled = Function(
            self, compiler.compile(), (), *(self.constants.convert(part, "default") for part in defaults)
        )
        self.constants.mutable[id(compiled)] = compiled
        return compiled

    def _read_constant(self, function: FunctionType, name: str) -> Value:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        builtins = _get_builtins(function)
        owners: Sequence[Value] = [cells[name]] if name in cells else [function.__globals__, builtins]
        if name not in self.constants.locations:
            self.constants.locations[name] = get_source_location(function)
        for owner in owners:
            if (value := self.constants.read_variable(owner, name)) is not MISSING:
                return value
        raise NameError(name)


def _get_builtins(function: Value) -> object:
    return function.__builtins__


def _is_compilable(function: FunctionType) -> bool:
    """Whether `function` is a user's, or that of an installed task, and not the standard library's."""
    if not (type(function.__globals__) is type(_get_builtins(function)) is dict):
        return False
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return is_user_file(function.__code__.co_filename) or package not in sys.stdlib_module_names


def _unwrap_partial(
    callee: Value, arguments: tuple[Value, ...], keywords: dict[str, Value]
) -> tuple[Value, tuple[Value, ...], dict[str, Value]]:
    while isinstance(callee, Partial):
        callee, arguments, keywords = (
            callee.function,
            callee.arguments + arguments,
            callee.keywords | keywords,
        )
    return callee, arguments, keywords


def _check_result(value: Value) -> Value:
    if isinstance(value, float | complex):
        check_number(value)
    return wrap_union(value) if type(value) is UnionType else value
