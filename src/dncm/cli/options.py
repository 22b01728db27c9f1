"""Options and option parsing that several commands share."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import tyro

from dncm.core.errors import UserError, brief
from dncm.core.types import SettingValue

Assignments = Annotated[tyro.conf.UseAppendAction[list[list[str]]], tyro.conf.arg(metavar="KEY=VALUE ...")]

# Parameters of the Python API that --set must not reach.
_NON_SETTINGS = ("data", "extend", "hint_loss", "optimiser", "on_metrics", "on_check", "progress", "measure")


def omit_none(**options: SettingValue) -> dict[str, SettingValue]:
    return {name: value for name, value in options.items() if value is not None}


def parse_assignments(groups: list[list[str]], existing_keys: Container[str]) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of --set, and raise `UserError` at a key that is among `existing_keys`."""
    for assignment in chain.from_iterable(groups):
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(f"--set {brief(assignment)} has no value. Write KEY=VALUE.")
        key = key.replace("-", "_")
        if key in existing_keys or key in _NON_SETTINGS:
            raise UserError(f"--set cannot assign {key}: it is already set, or is not a setting. Remove it.")
        yield key, value


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """The command-line form of `dncm.Reading`."""

    outputs: Path | None = None
    """A file with the output for each line of --data, which then contains only inputs."""
    columns: Annotated[tuple[str, str] | None, tyro.conf.arg(metavar="IN OUT")] = None
    """The input and output columns, by name or by number from 1. 1+3 joins columns, 1-8 is a range with one
    symbol in each, and 3- extends to the end of each row."""
    separator: str | None = None
    """The text between columns, such as =. By default a comma, a semicolon, a tab or a bar is detected."""
    encoding: str | None = None
    """The file's text encoding, such as cp1252 or utf-16. By default UTF-8."""
    header: Literal["yes", "no"] | None = None
    """Whether the first row names the columns. It is required only if that is ambiguous."""
    labels: Literal["yes", "no"] | None = None
    """Whether each output is one symbol, such as TRUE. By default it is inferred from the outputs."""

    def _get_reading_options(self) -> dict[str, SettingValue]:
        options = omit_none(**{field.name: getattr(self, field.name) for field in fields(ReadingOptions)})
        return options | {name: options[name] == "yes" for name in ("header", "labels") if name in options}
