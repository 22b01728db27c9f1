"""The NPI's reference machine, which a teacher's programs drive, and the policy that runs such a teacher."""

from collections import namedtuple
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NoReturn

from dncm.core.errors import UserError, brief, unknown_name
from dncm.machines.npi.calls import (
    ACT,
    ARGUMENT_COUNT,
    ARGUMENT_VALUE_COUNT,
    RETURN,
    Call,
    Decision,
    Observation,
)
from dncm.machines.npi.environment import Environment
from dncm.runtime import user_code


class _DecisionSignal(BaseException):
    """Ends a replay. It is not an `Exception`, so a teacher's `except Exception` does not catch it."""


class ExactNPI:
    """One call of a program, as passed to the teacher's function for that program.

    The function reads `seen`, makes calls, and returns. Like the model, it may depend only on `arguments` and
    on the observations of this call. It is replayed from its start for each decision, so it must keep no
    external state. `ProgramTask` has an example.

    Attributes:
        program: The name of the program that was called.
        arguments: Its three arguments, each from 0 to 9.
    """

    def __init__(
        self, call: Call, history: Sequence[Observation], observation_type: Callable[..., Observation]
    ) -> None:
        self.program, self.arguments = call
        self._history = history
        self._observation_type = observation_type
        self._step = 0

    @property
    def seen(self) -> Any:  # noqa: ANN401 (the named tuple's class is created from `fields`)
        """The current observation: a named tuple with an `int` for each of the `fields`, and any `view`."""
        return self._observation_type(*self._history[self._step])

    def call(self, program: str, *arguments: int) -> None:
        """Call the named `program`, or `ACT`, with up to three `arguments` from 0 to 9, then continue."""
        self._step += 1
        if self._step == len(self._history):
            raise _DecisionSignal(program, arguments, False)

    def tail_call(self, program: str, *arguments: int) -> NoReturn:
        """Call `program` with `arguments`, as `call` does, and then return from the current program.

        A program that loops by a tail call of itself keeps every call short, which lets a model generalise to
        any size and `verify` prove it.
        """
        raise _DecisionSignal(program, arguments, True)


class Programs:
    """An NPI's teacher, made of a function for each program. List it in a task's `teachers`.

    Args:
        functions: Maps each program's name to a function that takes an `ExactNPI`.

    Examples:
        >>> def sweep(npi):
        ...     if not npi.seen.at_end:
        ...         npi.call("STEP")
        ...         npi.tail_call("SWEEP")
        >>> def sweep_in_a_loop(npi):
        ...     while not npi.seen.at_end:
        ...         npi.call("STEP")
        >>> recursive = dncm.Programs(SWEEP=sweep, STEP=lambda npi: npi.tail_call(dncm.ACT, 1))
        >>> looping = recursive.but(SWEEP=sweep_in_a_loop)
    """

    def __init__(self, **functions: Callable[[ExactNPI], None]) -> None:
        self._functions = functions

    def __call__(self, npi: ExactNPI) -> None:
        """Run the function for the current program of `npi`."""
        if npi.program not in self._functions:
            raise UserError(
                f"The teacher has no function for the program {npi.program}. Add one to `Programs`."
            )
        self._functions[npi.program](npi)

    def but(self, **functions: Callable[[ExactNPI], None]) -> Programs:
        """Return a copy of this teacher in which `functions` add programs or replace those of their names."""
        return Programs(**self._functions | functions)


def get_program_function(teacher: Callable[[ExactNPI], None], program: str) -> Callable[[ExactNPI], None]:
    """Return the function for `program`, or else `teacher` itself, to locate an error in the source."""
    return teacher._functions.get(program, teacher) if isinstance(teacher, Programs) else teacher


class TeacherPolicy:
    """Adapts a teacher to `Policy`. Its state within a call is the tuple of observations so far."""

    initial_state: tuple[Observation, ...] = ()

    def __init__(
        self,
        teacher: Callable[[ExactNPI], None],
        environment: type[Environment],
        program_names: Collection[str],
    ) -> None:
        self.teacher = teacher
        self._program_names = program_names
        field_names = [*environment.fields, "view"] if environment.picture_side else list(environment.fields)
        self._observation_type = namedtuple("Seen", field_names)  # type: ignore[misc]
        self._field_count = len(environment.fields)
        self._make_decision = cache(self._validate_decision)

    def __call__(
        self, call: Call, previous_history: tuple[Observation, ...], observation: Observation
    ) -> tuple[Decision, tuple[Observation, ...]]:
        # True and 1 count as one observation, so a teacher must not be able to distinguish them.
        history = (
            *previous_history,
            (*map(int, observation[: self._field_count]), *observation[self._field_count :]),
        )
        try:
            user_code.call_teacher(
                self.teacher,
                self.create_reference_machine(call, history),
                lambda: f"The teacher's {call.program}",
            )
        except _DecisionSignal as last_signal:
            first_signal = last_signal
            while isinstance(
                first_signal.__context__, _DecisionSignal
            ):  # a `finally` block made another call
                first_signal = first_signal.__context__
            try:
                return self._make_decision(*first_signal.args), history
            except UserError as error:
                raise user_code.make_user_error(
                    get_program_function(self.teacher, call.program), str(error)
                ) from None
        return RETURN, history

    def create_reference_machine(self, call: Call, history: Sequence[Observation]) -> ExactNPI:
        """Return the `ExactNPI` on which the teacher is replayed to decide after `history`."""
        return ExactNPI(call, history, self._observation_type)

    def _validate_decision(self, program: str, arguments: tuple[int, ...], returns: bool) -> Decision:
        """Return the decision with zero-padded `arguments`, or raise `UserError` if the call is invalid."""
        if program not in (ACT, *self._program_names):
            raise unknown_name("program", program, [ACT, *self._program_names])
        if len(arguments) > ARGUMENT_COUNT or not all(
            value in range(ARGUMENT_VALUE_COUNT) for value in arguments
        ):
            raise UserError(
                f"The teacher calls {program} with {brief(arguments)}. "
                f"Give at most {ARGUMENT_COUNT} arguments, each from 0 to {ARGUMENT_VALUE_COUNT - 1}."
            )
        return Decision(
            Call(program, (*map(int, arguments), *[0] * (ARGUMENT_COUNT - len(arguments)))), returns
        )
