"""The format of a machine's hints in example files, and their validation."""

from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from dncm.core.channels import Channel
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.subtrace import Demonstration, Subtrace
from dncm.core.symbols import parse_symbol
from dncm.core.task import Case, Task
from dncm.core.types import Json


class HintColumn(NamedTuple):
    """All hints on one channel in an example file, as parallel arrays sorted by example and step.

    Attributes:
        examples: For each hint, the index of its example.
        lengths: The input length of that example.
        steps: The step of each hint.
        values: The encoded value of each hint: an option index or, for a `ChoiceAt`, a row index and an
            option index.
    """

    examples: Int[np.ndarray, " hints"]
    lengths: Int[np.ndarray, " hints"]
    steps: Int[np.ndarray, " hints"]
    values: Int[np.ndarray, "hints ..."]


class HintFormat:
    """Converts a machine's hints to and from their form in example files.

    By default, a hint names its channel, and gives its option by label or by index. To use another format, or
    to add validation, return a subclass from `Machine.hint_format`.

    Args:
        channels: The machine's channels, by name.

    Attributes:
        types: The value type of each channel that takes hints.
        names: The channel names that a file may use.
        passed_over: Additional channel names that are accepted and ignored, because they belong to another
            form of the machine.

    Examples:
        >>> actions = dncm.Choice(3, names=("push", "keep", "pop"))
        >>> hint_format = dncm.HintFormat({"action": dncm.Channel("command", lambda logits: logits, actions)})
        >>> hint_format.read("action", "pop")
        ('action', 2)
    """

    def __init__(self, channels: Mapping[str, Channel]) -> None:
        self.types = {name: channel.hints for name, channel in channels.items() if channel.hints}
        self.names = list(self.types)
        self.passed_over: Collection[str] = ()

    def read(self, name: str, value: Json) -> tuple[str, int | tuple[int, ...]]:
        """Parse one hint of an example file.

        Args:
            name: The hint's `channel` in the file.
            value: The hint's `value` in the file.

        Returns:
            The name of the machine's channel, and the encoded value: an option index or, for a `ChoiceAt`, a
            row index and an option index.

        Raises:
            UserError: The channel is unknown, or the value is invalid for it.
        """
        if (value_type := self.types.get(name)) is None:
            raise unknown_name("channel", name, self.names)
        if value_type.shape and not (isinstance(value, list | tuple) and len(value) == 2):
            raise UserError(
                f"A hint on {name} cannot be {brief(value)}. Give an index and its value, as [2, 1]."
            )
        *row_index, choice = value if value_type.shape else [value]
        if value_type.names:
            labels = list(map(str, value_type.names))
            if str(choice) not in labels:
                raise UserError(
                    f"A hint on {name} cannot be {brief(choice)}. "
                    f"Give one of {brief(list(value_type.names))}."
                )
            choice = labels.index(str(choice))
        numbers: tuple[Json, ...] = tuple(
            parse_symbol(part) if isinstance(part, str) else part for part in (*row_index, choice)
        )
        if not all(map(_is_index, numbers)):
            raise UserError(f"A hint on {name} cannot be {brief(value)}. Give a whole number from 0 up.")
        return name, numbers if row_index else numbers[0]

    def write(self, channel: str, numbers: int | list[int]) -> tuple[str, Json]:
        """Format one hint for an example file. This is the inverse of `read`.

        Args:
            channel: The name of the machine's channel.
            numbers: The encoded value: an option index, or a list of a row index and an option index.

        Returns:
            The hint's `channel` and `value` in the file.
        """
        *row_index, choice = numbers if isinstance(numbers, list) else [numbers]
        label = names[choice] if (names := self.types[channel].names) else choice
        return channel, [*row_index, label] if row_index else label

    def written(self, subtrace: Subtrace) -> list[dict[str, Json]]:
        """Convert one example's `subtrace` to the `hints` list of an example file, sorted by step."""
        hints = []
        for channel, (steps, values, weights) in subtrace.channels.items():
            for step, numbers, weight in zip(steps.tolist(), values.tolist(), weights.tolist(), strict=True):
                if weight > 0:
                    name, value = self.write(channel, numbers)
                    hint = {"t": step, "channel": name, "value": value}
                    hints.append(hint if weight == 1 else hint | {"weight": float(f"{weight:.6g}")})
        return sorted(hints, key=itemgetter("t"))

    def impossible(
        self, task: Task, columns: Mapping[str, HintColumn]
    ) -> Iterable[tuple[str, Bool[np.ndarray, " hints"], str]]:
        """Find the hints of a file that no run of the machine could satisfy. By default there are none.

        Args:
            task: The task of the file's examples.
            columns: The file's hints, by channel name.

        Returns:
            Triples of a channel name, a mask of the unsatisfiable hints in its column, and the reason. The
            reason completes the sentence "The hint read = 3 at step 1 ...".
        """
        return ()

    def replay(self, case: Case, subtrace: Subtrace) -> Demonstration | None:
        """Reconstruct a teacher's run from the hints of a file, for teacher forcing.

        Args:
            case: The example's problem and answer.
            subtrace: The example's hints.

        Returns:
            The run, or None if `subtrace` is not a full trace. By default, None.
        """
        return None

    def draw(self, task: Task, case: Case, subtrace: Subtrace, title: str) -> object:
        """Draw the hints of one example, for `show_hints`.

        Args:
            task: The task of the example.
            case: The example's problem and answer.
            subtrace: The example's hints.
            title: The title of the picture.

        Returns:
            A `Picture`, or None to have the hints drawn as a table. By default, None.
        """
        return None


def _is_index(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool) and 0 <= int(number) < 2**31
