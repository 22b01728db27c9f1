"""The actions and the pointer-shifting programs that the addition pad and the sorting pad share."""

from collections.abc import Callable, Mapping

from dncm import ACT, Call, ExactNPI

LEFT, RIGHT, CHANGE = range(3)  # ACT's first argument. The second is a pointer
ALL = 0  # as the argument of LSHIFT or RSHIFT


def make_shift_program(direction: int, pointers: tuple[int, ...]) -> Callable[[ExactNPI], None]:
    """Return a program that moves the pointer in its argument, or all `pointers`, one cell in `direction`."""

    def run_shift(npi: ExactNPI) -> None:
        *others, last = pointers if npi.arguments[0] == ALL else npi.arguments[:1]
        for pointer in others:
            npi.call(ACT, direction, pointer)
        npi.tail_call(ACT, direction, last)

    return run_shift


def describe_move(call: Call, pointer_names: Mapping[int, str]) -> str:
    """Return the text for `call`, with pointer numbers replaced by `pointer_names` where it is a move."""
    first, second, _ = call.arguments
    if call.program == ACT and first in (LEFT, RIGHT) and second in pointer_names:
        return f"ACT move {pointer_names[second]} {'left' if first == LEFT else 'right'}"
    if call.program in ("LSHIFT", "RSHIFT") and first in pointer_names:
        return f"{call.program} {pointer_names[first]}"
    return str(call)
