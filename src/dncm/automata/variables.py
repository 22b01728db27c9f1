"""The named values that label the states of an automaton, such as a teacher's live variables."""

from collections.abc import Hashable

type Variables = tuple[tuple[str, Hashable], ...]
"""Pairs of a name and a value, sorted by name."""

LINE = "<line>"
"""The name of the variable that holds the line numbers of the teacher's call stack, joined by " < "."""

VARIANT = "<variant>"
"""The name of a number that distinguishes a compiled teacher's states with otherwise equal variables."""
