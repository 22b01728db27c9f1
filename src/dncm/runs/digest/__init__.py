"""Digests of a user's code and of the values that it uses, which show whether either has changed.

A digest is `SCHEME:HASH`. The scheme `source1` does not depend on the Python version. If some function has no
source, all functions count by their bytecode, in a scheme that names the Python version.
"""

import enum
import sys
from collections.abc import Iterable
from pathlib import Path

from dncm.runs.digest.graph import hash_value
from dncm.runs.digest.initial_state import INITIAL_STATE
from dncm.runs.digest.node import UndigestibleError as UndigestibleError
from dncm.runs.digest.source import NoSourceError, format_source
from dncm.runtime.bytecode import format_bytecode

_SOURCE = "source1:"
_BYTECODE = f"bytecode1-{sys.implementation.cache_tag}:"
_UNDIGESTIBLE = "undigestible:"


class Comparison(enum.Enum):
    """The result of comparing a value with a stored digest."""

    UNCHANGED = enum.auto()
    CHANGED = enum.auto()
    INCOMPARABLE = enum.auto()  # the stored digest has an unknown scheme, or none


def compute_digest(value: object) -> str:
    """Compute the digest to store for `value`. If there is none, return a marker with the reason."""
    try:
        try:
            return _SOURCE + hash_value(value, format_source)
        except NoSourceError:
            return _BYTECODE + hash_value(value, format_bytecode)
    except UndigestibleError as error:
        return _UNDIGESTIBLE + error.reason


def get_undigestible_reason(stored_digest: str) -> str | None:
    """Return why `stored_digest` is only a marker, or None if it is a real digest."""
    return stored_digest.removeprefix(_UNDIGESTIBLE) if stored_digest.startswith(_UNDIGESTIBLE) else None


def compare_digest(stored_digest: str, value: object) -> Comparison:
    """Digest `value` in the scheme of `stored_digest`, and compare the two.

    Raises:
        UndigestibleError: `value` cannot be digested in that scheme, or could not be when it was stored.
    """
    if reason := get_undigestible_reason(stored_digest):
        hash_value(value, format_bytecode)  # if the value is still in use, this error has its location
        raise UndigestibleError(f"No digest was stored, for this reason: {reason}")
    for scheme, format_code in ((_SOURCE, format_source), (_BYTECODE, format_bytecode)):
        if stored_digest.startswith(scheme):
            is_equal = stored_digest == scheme + hash_value(value, format_code)
            return Comparison.UNCHANGED if is_equal else Comparison.CHANGED
    return Comparison.INCOMPARABLE


def report_modified_state(directory: Path, values: Iterable[object]) -> None:
    """Print a notice if one of `values` modifies data that has changed since it was first digested.

    The code's own changes to that data cannot be distinguished from a user's edits.
    """
    for value in () if INITIAL_STATE.is_empty() else values:
        with INITIAL_STATE.suspend_records():
            current_digest = compute_digest(value)
        if current_digest != compute_digest(value):
            print(
                f"Your code modifies its own data, which has changed in this process. {directory} is resumed "
                "on the assumption that you did not edit that data. A new process checks it.",
                file=sys.stderr,
            )
            return


def print_incomparable_notice(directory: Path) -> None:
    """Tell the user that `directory` is resumed without a check for edits."""
    print(
        f"{directory} has no digest of your code that this version of dncm and Python can compare. "
        "It is resumed on the assumption that the code is unchanged.",
        file=sys.stderr,
    )
