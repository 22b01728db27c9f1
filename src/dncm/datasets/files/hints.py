"""Decodes and validates a file's hints or calls for one machine."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from dncm.core.errors import UserError, brief
from dncm.core.hint_format import HintColumn
from dncm.core.machine import Machine
from dncm.core.protocols import get_machine_method
from dncm.core.subtrace import ChannelHints, Subtrace
from dncm.core.task import Task, Teacher
from dncm.datasets.files.examples import Examples
from dncm.datasets.files.validation_errors import MAX_REPORTED_ERRORS


class FileHints:
    """The hints of `examples`, decoded by the hint format of `machine`.

    Each distinct hint is decoded once, and validation is vectorised. The constructor raises one `UserError`
    for all rows and hints that `machine` cannot train on. With `ignore_hints`, it validates only the rows.

    Attributes:
        format: The machine's hint format.
        channels: From the name of each channel that has hints to its index among the hintable channels.
    """

    def __init__(
        self, examples: Examples, task: Task, machine: Machine, *, ignore_hints: bool = False
    ) -> None:
        self._examples = examples
        self.format = machine.hint_format()
        self._value_types = self.format.types
        distinct_hints = [] if ignore_hints else examples.distinct_hints
        # Both are indexed by a hint's code. A value is (address or 0, option). Channel -1 is not decoded.
        self._channel_by_code = np.full(len(distinct_hints), -1, np.int16)
        self._value_by_code = np.zeros((len(distinct_hints), 2), np.int32)
        messages_by_code = {}
        for code, (raw_channel, raw_value) in enumerate(distinct_hints):
            if raw_channel in self.format.passed_over:
                continue
            try:
                name, value = self.format.read(raw_channel, raw_value)
            except UserError as error:
                messages_by_code[code] = str(error)
                if raw_channel not in self.format.names:
                    messages_by_code[code] += " For another machine's hints, pass --hints none."
                continue
            self._channel_by_code[code] = list(self._value_types).index(name)
            self._value_by_code[code, -np.size(value) :] = value
        self.channels = {
            name: index for index, name in enumerate(self._value_types) if index in self._channel_by_code
        }

        step_counts, option_counts = self._check_examples(task, machine)
        if distinct_hints:
            rows = np.arange(len(examples.cases), dtype=np.int32)
            self._row_by_hint = np.repeat(rows, np.diff(examples.hint_offsets))
            self._add_errors(
                np.flatnonzero(np.isin(examples.codes, list(messages_by_code))),
                lambda hint: messages_by_code[examples.codes[hint]],
            )
            is_valid = (self._channel_by_code[examples.codes] >= 0) & (step_counts[self._row_by_hint] > 0)
            self._check_hints(task, is_valid, step_counts, option_counts)
        examples.errors.raise_if_errors()

    def build_subtrace(self, row: int) -> Subtrace:
        """Return the hints of example `row`, with an entry for each of `channels`."""
        examples = self._examples
        hints = np.arange(*examples.hint_offsets[row : row + 2])
        by_channel = {}
        for name, index in self.channels.items():
            selected = hints[self._channel_by_code[examples.codes[hints]] == index]
            values = self._get_values(name, selected)
            by_channel[name] = ChannelHints(examples.steps[selected], values, examples.weights[selected])
        return Subtrace(by_channel)

    def _get_values(self, channel: str, hints: Int[np.ndarray, " hints"]) -> Int[np.ndarray, "hints ..."]:
        values = self._value_by_code[self._examples.codes[hints]]
        return values if self._value_types[channel].shape else values[:, 1]

    def _check_examples(
        self, task: Task, machine: Machine
    ) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, "examples channels"]]:
        """Return each example's step count and its option count per channel, all 0 for an invalid example.

        The counts are computed once for each pair of input length and output length.
        """
        make_example = get_machine_method(machine, "example")
        counts_by_lengths = dict[tuple[int, int], list[int]]()
        zero_counts = [0] * (1 + len(self._value_types))
        rows = []
        for line, case in zip(self._examples.lines, self._examples.cases, strict=True):
            if (lengths := (len(case.problem), len(case.answer))) not in counts_by_lengths:
                try:
                    episode = make_example(task, case).episode
                    option_counts = [kind.count_options(episode.setup) for kind in self._value_types.values()]
                    counts_by_lengths[lengths] = [int(episode.steps), *option_counts]
                except UserError as error:
                    self._examples.errors.add_error(line, str(error))
            rows.append(counts_by_lengths.get(lengths, zero_counts))
        counts = np.array(rows, np.int32)
        return counts[:, 0], counts[:, 1:]

    def _check_hints(
        self,
        task: Task,
        is_valid: Bool[np.ndarray, " hints"],
        step_counts: Int[np.ndarray, " examples"],
        option_counts: Int[np.ndarray, "examples channels"],
    ) -> None:
        """Report the hints in the mask `is_valid` that are late, out of range, conflicting or impossible."""
        rows = self._row_by_hint
        steps = self._examples.steps
        codes = self._examples.codes
        is_late = is_valid & (steps >= step_counts[rows])
        self._reject_hints(np.flatnonzero(is_late), "is past the end: the last step is {}", step_counts - 1)
        is_valid &= ~is_late

        lengths = np.array([len(case.problem) for case in self._examples.cases], np.int32)
        columns = {}
        hints_by_channel = {}
        for name, index in self.channels.items():
            hints = np.flatnonzero(is_valid & (self._channel_by_code[codes] == index))
            counts = option_counts[:, index]
            is_out_of_range = self._value_by_code[codes[hints], 1] >= counts[rows[hints]]
            self._reject_hints(hints[is_out_of_range], "is past the last option, {}", counts - 1)
            hints = hints_by_channel[name] = self._reject_conflicts(hints[~is_out_of_range])
            hint_rows = rows[hints]
            values = self._get_values(name, hints)
            columns[name] = HintColumn(hint_rows, lengths[hint_rows], steps[hints], values)
        for name, is_impossible, reason in self.format.impossible(task, columns):
            self._reject_hints(hints_by_channel[name][is_impossible], reason)

    def _reject_conflicts(self, hints: Int[np.ndarray, " hints"]) -> Int[np.ndarray, " remaining"]:
        """Report one channel's `hints` that contradict an earlier one. Return the rest by row and step."""
        addresses, options = self._value_by_code[self._examples.codes[hints]].T
        sort_keys = addresses, self._examples.steps[hints], self._row_by_hint[hints]
        order = np.lexsort(sort_keys)
        is_conflict = np.diff(options[order], prepend=0) != 0
        for key in sort_keys:
            is_conflict &= np.diff(key[order], prepend=-1) == 0
        self._reject_hints(hints[order][is_conflict], "contradicts another hint at that step")
        return hints[order][~is_conflict]

    def _reject_hints(
        self,
        hints: Int[np.ndarray, " hints"],
        reason: str,
        limits: Int[np.ndarray, " examples"] | None = None,
    ) -> None:
        """Add an error for each of `hints`. A `{}` in `reason` becomes its example's entry in `limits`."""

        def format_message(hint: int) -> str:
            channel, value = self._examples.distinct_hints[self._examples.codes[hint]]
            cause = reason if limits is None else reason.format(limits[self._row_by_hint[hint]])
            return f"The hint {channel} = {brief(value)} at step {self._examples.steps[hint]} {cause}."

        self._add_errors(np.sort(hints), format_message)

    def _add_errors(self, hints: Int[np.ndarray, " hints"], format_message: Callable[[int], str]) -> None:
        errors = self._examples.errors
        for hint in hints[:MAX_REPORTED_ERRORS].tolist():
            errors.add_error(self._examples.lines[self._row_by_hint[hint]], format_message(hint))
        errors.add_unreported(len(hints[MAX_REPORTED_ERRORS:]))


def make_file_teacher(examples: Examples, task: Task, machine: Machine) -> Teacher:
    """Return a teacher that replays the `calls` of `examples`, or raise `UserError` for invalid rows."""
    traces = []
    for row, (line, case) in enumerate(zip(examples.lines, examples.cases, strict=True)):
        if row in examples.calls:
            traces.append((line, case, examples.calls[row]))
        else:
            message = f"The field 'calls' is missing. The machine {machine.name} needs full traces."
            examples.errors.add_error(line, message)
    teacher = get_machine_method(machine, "teacher_from_traces")(task, traces, examples.errors.add_error)
    examples.errors.raise_if_errors()
    return teacher
