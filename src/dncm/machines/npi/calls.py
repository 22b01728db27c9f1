"""The calls and decisions that a program makes at each step."""

from typing import Any, NamedTuple

ACT = "ACT"
"""The NPI's one built-in program. Calling it passes its three arguments to `Environment.act`."""

ARGUMENT_COUNT = 3
ARGUMENT_VALUE_COUNT = 10

type Arguments = tuple[int, ...]
Observation = tuple[Any, ...]
"""The result of `Environment.observe`: an integer for each of its `fields`, then the view if it has one."""


class Call(NamedTuple):
    """A call of one of the NPI's programs, as passed to `Environment.describe`.

    Attributes:
        program: The program's name, or `ACT`.
        arguments: Three integers from 0 to 9. Omitted arguments are 0.

    Examples:
        >>> print(dncm.Call("LSHIFT", (3, 0, 0)))
        LSHIFT 3
    """

    program: str
    arguments: Arguments = (0,) * ARGUMENT_COUNT

    def __str__(self) -> str:
        arguments = list(self.arguments)
        while arguments and not arguments[-1]:
            arguments.pop()
        return " ".join([self.program, *map(str, arguments)])


class Decision(NamedTuple):
    """A call, a return, or both: a tail call, after which the caller takes no further step."""

    call: Call | None
    returns: bool

    def __str__(self) -> str:
        return "return" if self.call is None else f"{'tail call' if self.returns else 'call'} {self.call}"


RETURN = Decision(None, True)
