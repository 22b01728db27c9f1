"""An NPI's teacher, compiled, so that each decision depends on the call and its observations alone."""

from collections.abc import Collection, Hashable, Mapping
from functools import cache, partial
from typing import Any

from dncm.core.errors import UserError, brief
from dncm.core.task import Teacher
from dncm.machines.npi.calls import RETURN, Call, Decision, Observation
from dncm.machines.npi.reference import ExactNPI, Programs, TeacherPolicy, get_program_function
from dncm.machines.npi.task import ProgramTask
from dncm.teachers.interpreter import MachineCall, TeacherInterpreter
from dncm.teachers.operations import MachineMethod
from dncm.teachers.values import TeacherError, Unknown, UnsupportedError, require_known

type History = tuple[Observation, ...]

_TWIN_METHODS = {name: MachineMethod(name) for name in ("call", "tail_call")}


class UnboundedError(Exception):
    """The observation sequences cannot be enumerated as a finite set. The message gives the reason."""


def _call_program(functions: Mapping[str, Teacher], npi: ExactNPI) -> None:
    functions[npi.program](npi)


def _expand_programs(value: object) -> Teacher | None:
    """Return a compilable equivalent of `value` if it is a `Programs`, so that a teacher can call one."""
    return partial(_call_program, value._functions) if type(value) is Programs else None


class CompiledPolicy(TeacherPolicy):
    """A policy that runs the compiled teacher, and cross-checks each decision against CPython.

    It raises `UnboundedError` if the two differ, or if the teacher cannot be compiled.

    Attributes:
        get_decision: Maps a call and its history to the decision, or to the message of the teacher's error. A
            field may be None, and `UnknownValueError` names its (step, field) if the decision depends on it.
    """

    def __init__(self, teacher: Teacher, task: ProgramTask, program_names: Collection[str]) -> None:
        super().__init__(teacher, task.environment, program_names)
        self._interpreter = TeacherInterpreter([teacher, *vars(task).values()], _expand_programs)
        self._interpreter.constants.add_class(self._observation_type)
        self._states: dict[tuple[Call, History], Hashable] = {}
        self.get_decision = cache(self._compute_decision)

    def __call__(
        self, call: Call, previous_history: History, observation: Observation
    ) -> tuple[Decision, History]:
        history = (*previous_history, tuple(map(int, observation)))
        if isinstance(decision := self.get_decision(call, history), str):
            super().__call__(
                call, previous_history, observation
            )  # raises the teacher's error with its location
            raise UserError(decision)
        return decision, history

    def check_constants(self) -> list[str]:
        """Raise `UnboundedError` if a constant of the teacher has changed. Return the assumptions on them."""
        try:
            self._interpreter.constants.check_unchanged()
        except UnsupportedError as error:
            raise UnboundedError(f"the teacher cannot be compiled. {error}") from None
        return self._interpreter.constants.list_assumptions()

    def _compute_decision(self, call: Call, history: History) -> Decision | str:
        decision: Decision | None
        try:
            decision = self._run_step(call, history)
        except TeacherError, UserError:
            decision = None
        except UnsupportedError as error:
            raise UnboundedError(f"the teacher cannot be compiled. {error}") from None
        except RecursionError:
            raise UnboundedError(
                f"the teacher's {call} keeps a deeply nested value. Keep a flat one"
            ) from None
        concrete_history = tuple(tuple(value or 0 for value in observation) for observation in history)
        try:
            actual: Decision | str = super().__call__(call, concrete_history[:-1], concrete_history[-1])[0]
        except UserError as error:
            actual = str(error)
        if decision != (None if isinstance(actual, str) else actual):
            self.check_constants()
            raise UnboundedError(
                f"the teacher's {call} and its compiled form differ after seeing {brief(concrete_history)}"
            )
        return actual

    def _run_step(self, call: Call, history: History) -> Decision:
        """Resume the compiled teacher from its state after `history[:-1]`, up to its next decision."""
        interpreter = self._interpreter
        step = len(history) - 1
        if step:
            stack = interpreter.codec.decode(self._states[call, history[:-1]])
        elif type(self.teacher) is not Programs:
            stack = interpreter.create_stack(self.teacher)
        elif (function := get_program_function(self.teacher, call.program)) is self.teacher:
            raise TeacherError("a program without a function")
        else:
            stack = interpreter.create_stack(function)
        fields = [
            Unknown(frozenset([(step, field)]), object) if value is None else value
            for field, value in enumerate(history[-1])
        ]
        attributes = {
            "program": call.program,
            "arguments": call.arguments,
            "seen": self._observation_type(*fields),
        }
        has_unknowns = any(None in observation for observation in history)
        if (
            twin_call := interpreter.resume(stack, attributes | _TWIN_METHODS, has_unknowns=has_unknowns)
        ) is None:
            return RETURN
        with stack[-1].locate_errors(twin_call.line):
            decision = self._convert_call(twin_call)
            if not decision.returns:
                self._states[call, history] = interpreter.codec.encode_state(stack, {})
        return decision

    def _convert_call(self, twin_call: MachineCall) -> Decision:
        arguments: Any = twin_call.arguments or tuple(twin_call.keywords.values())
        if not arguments or twin_call.keywords.keys() - (set() if twin_call.arguments else {"program"}):
            raise TeacherError("a call with invalid arguments")
        require_known(*arguments)
        self._interpreter.codec.encode_immutable(arguments)  # rejects non-data values, such as a function
        return self._make_decision(arguments[0], arguments[1:], twin_call.name == "tail_call")
