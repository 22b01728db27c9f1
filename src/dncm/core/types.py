"""Names for the two kinds of value that have no static type. A pytree is a `jaxtyping.PyTree`."""

from typing import Any

type Json = Any
"""Parsed JSON, or a cell of a user's table, before it is validated."""

type SettingValue = Any
"""A setting or an option as the caller gave it, possibly as text, before it is validated."""
