"""The exceptions that dncm raises, and helpers that format values for messages."""

import difflib
from collections.abc import Iterable
from itertools import groupby


class UserError(ValueError):
    """An invalid argument, file or user-defined function. The message names the cause and the fix."""


class Diverged(RuntimeError):  # noqa: N818, since the name is public
    """Training produced a loss or a weight that is NaN or infinite."""


class UnknownSymbolError(UserError):
    """A word contains a symbol that is not in the alphabet, or that a machine cannot encode."""


class DidNotHalt(RuntimeError):  # noqa: N818, since the name is public
    """A machine reached its step limit without halting. `Model.with_step_limit` raises the limit."""


class InexactProgram(RuntimeError):  # noqa: N818, since the name is public
    """`extract` found no program that matches the model's answer on every sampled problem.

    Args:
        message: The error message.
        source: The source code of the best program.

    Attributes:
        source: The source code of the program that matches the model on the most problems.
    """

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message)
        self.source = source


def brief(value: object, width: int = 60) -> str:
    """Return the `repr` of `value` for an error message, truncated with "..." to `width` characters."""
    text = repr(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def unknown_name(what: str, name: object, known: Iterable[str]) -> UserError:
    """Return a `UserError` for an unknown name, with the closest valid name as a suggestion.

    Args:
        what: The category of the name, such as "task".
        name: The unknown name.
        known: The valid names, all of which the message lists.

    Returns:
        The error, for the caller to raise.

    Examples:
        >>> print(dncm.unknown_name("head", "raed", ["read", "write"]))
        Unknown head 'raed'. Did you mean 'read'? Choose from: read, write.
    """
    names = list(known)
    names_by_lowercase = {known_name.lower(): known_name for known_name in names}
    matches = difflib.get_close_matches(str(name).lower(), names_by_lowercase, n=1, cutoff=0.61)
    suggestion = f" Did you mean {names_by_lowercase[matches[0]]!r}?" if matches else ""
    return UserError(f"Unknown {what} {brief(name)}.{suggestion} Choose from: {', '.join(names)}.")


def format_ranges(numbers: Iterable[int]) -> str:
    """Format ascending `numbers` with consecutive ones as ranges, such as "1 to 12, 24 and 48"."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        consecutive = [str(number) for _, number in pairs]
        parts += [f"{consecutive[0]} to {consecutive[-1]}"] if len(consecutive) > 2 else consecutive
    *leading, last = parts
    return f"{', '.join(leading)} and {last}" if leading else last


def format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage, capped at 99.9% unless it equals 1."""
    return "100%" if fraction == 1 else f"{min(fraction, 0.999):.1%}"
