"""The form in which every value is digested, and the error for a value that has no such form."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self


class Node(NamedTuple):
    """One value's own content, and the values that it refers to.

    Attributes:
        content: The data to hash. It is a string, or the raw bytes of an array.
        children: The values that it refers to.
        names: For error messages, the variable or attribute name of each child.
        is_ordered: Whether the order of `children` counts.
    """

    content: str | bytes | memoryview
    children: Sequence[object] = ()
    names: Sequence[str] = ()
    is_ordered: bool = True

    @classmethod
    def from_members(cls, content: str, members: Mapping[str, object]) -> Self:
        """Make a node whose children count by name, in any order."""
        names = sorted(members)
        return cls(f"{content} {names!a}", [members[name] for name in names], names)


class UndigestibleError(Exception):
    """A value cannot be digested.

    Attributes:
        reason: Which value it is, and why. It has no file path, so it can be stored.
        location: The file and line of the function that uses it, as a message prefix. It may be empty.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.location = ""

    def __str__(self) -> str:
        return self.location + self.reason
