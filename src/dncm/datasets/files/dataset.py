"""Builds a training dataset from a table: its task, its default settings and its held-out split."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count, filterfalse
from operator import itemgetter
from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Bool, Int

from dncm.core.alphabet import AddressNotation, Tokens
from dncm.core.errors import UnknownSymbolError, UserError, brief, unknown_name
from dncm.core.hints import GIVEN, NO_HINTS
from dncm.core.limits import RUN_LENGTH_LIMIT, Limit
from dncm.core.machine import Machine
from dncm.core.protocols import Pooled
from dncm.core.symbols import Symbol, Word
from dncm.core.task import Case, Task
from dncm.core.types import SettingValue
from dncm.datasets.files.examples import Examples, read_examples
from dncm.datasets.files.file_task import OUTPUT_LIMIT, FileTask, infer_memory_task, infer_sequence_task
from dncm.datasets.files.input_hashes import encode_inputs
from dncm.datasets.files.labels import are_class_labels
from dncm.datasets.files.readers import select_readers
from dncm.datasets.files.schema import DataRecord, Layout, Setup, StoredExamples
from dncm.datasets.files.table import Table
from dncm.datasets.files.tokenization import infer_readers, read_label
from dncm.registry import find_task_by_program

_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_INPUTS = 1000
_STORED_SAMPLE_SIZE = 100  # training inputs that the run directory stores
_MIN_DISTINCT_INPUTS = 10  # for a held-out split, and for detecting unspaced text


class SourceInfo(NamedTuple):
    """The metadata of a `Table`, without its cells."""

    description: str
    layout: Layout
    dropped_columns: Sequence[str]
    is_public: bool


@dataclass(frozen=True)
class Dataset:
    """A source's examples, with their task."""

    task: Task
    examples: Examples
    setup: Setup
    origin: SourceInfo

    @cached_property
    def first_rows(self) -> Int[np.ndarray, " examples"]:
        """For each row, the index of the first row with the same input."""
        rows_by_input: dict[Word, int] = {}
        problems = map(itemgetter(0), self.examples.cases)
        return np.fromiter(map(rows_by_input.setdefault, problems, count()), np.int64)

    @cached_property
    def is_hinted(self) -> Bool[np.ndarray, " examples"]:
        """Whether each row has hints or calls."""
        mask = np.diff(self.examples.hint_offsets) > 0
        mask[list(self.examples.calls)] = True
        return mask

    @cached_property
    def is_held_out(self) -> Bool[np.ndarray, " examples"]:
        """Whether each row is excluded from training. It does not depend on the run's seed.

        A tenth of the distinct inputs are held out with all their rows, and none of them has hints. An input
        stays in training if the other training rows would lack one of its symbols.
        """
        cases = self.examples.cases
        input_count = self._held_out_input_count
        permutation = np.random.default_rng(0).permutation(len(self._unhinted_input_rows))
        candidates = self._unhinted_input_rows[permutation[:input_count]]
        rows_by_input: dict[int, list[int]] = {first_row: [] for first_row in candidates.tolist()}
        for row in np.flatnonzero(np.isin(self.first_rows, candidates)).tolist():
            rows_by_input[self.first_rows[row]].append(row)
        mask = np.zeros(len(cases), bool)
        training_counts = _count_symbols(cases if input_count else [])
        for rows in rows_by_input.values():
            sides = list(zip(training_counts, _count_symbols([cases[row] for row in rows]), strict=True))
            if all(removed[symbol] < total[symbol] for total, removed in sides for symbol in removed):
                mask[rows] = True
                for total, removed in sides:
                    total.subtract(removed)
        return mask

    @cached_property
    def _distinct_input_rows(self) -> Int[np.ndarray, " inputs"]:
        """The first row of each distinct input."""
        return np.flatnonzero(self.first_rows == np.arange(len(self.first_rows)))

    @cached_property
    def _unhinted_input_rows(self) -> Int[np.ndarray, " unhinted_inputs"]:
        """The first row of each input that has no hints in any of its rows."""
        rows = self._distinct_input_rows
        return rows[~np.isin(rows, self.first_rows[self.is_hinted])]

    @property
    def _held_out_input_count(self) -> int:
        """The number of inputs to hold out, before the check for unique symbols."""
        target_count = int(_HELD_OUT_FRACTION * len(self._distinct_input_rows))
        return min(target_count, len(self._unhinted_input_rows) // 2, _MAX_HELD_OUT_INPUTS)

    def _explain_empty_split(self) -> str:
        """Return the clause that follows "Nothing was held out:"."""
        if len(self._distinct_input_rows) < _MIN_DISTINCT_INPUTS:
            return "that takes ten distinct inputs"
        if not self._held_out_input_count:
            return "that takes two inputs without hints"
        reason = "each row that was drawn has a symbol that no other row has, which training would never see"
        if self.setup.tokens == "words":
            reason += ". If the symbols are characters, give --tokens chars"
        return reason

    def select_stored_examples(self) -> StoredExamples:
        """Return the examples that the run directory stores: all held-out ones, and a training sample."""
        training_rows = np.flatnonzero(~self.is_held_out)
        sample_rows = training_rows[:: math.ceil(len(training_rows) / _STORED_SAMPLE_SIZE)]
        held_out_counts = self._count_cases(self.is_held_out)
        sample_counts = self._count_cases(np.isin(self.first_rows, self.first_rows[sample_rows]))
        return StoredExamples(
            held_out=list(held_out_counts),
            sample=list(sample_counts),
            reason="" if held_out_counts else self._explain_empty_split(),
            row_counts=[*held_out_counts.values(), *sample_counts.values()],
            input_hashes=self._training_input_hashes,
        )

    @cached_property
    def _training_input_hashes(self) -> str:
        rows = self._distinct_input_rows[~self.is_held_out[self._distinct_input_rows]].tolist()
        return encode_inputs(self.examples.cases[row].problem for row in rows)

    @cached_property
    def repeated_rows(self) -> Counter[Case]:
        """The row count of each example whose input occurs in more than one row."""
        return self._count_cases(np.bincount(self.first_rows)[self.first_rows] > 1)

    def _count_cases(self, is_selected: Bool[np.ndarray, " examples"]) -> Counter[Case]:
        return Counter(map(self.examples.cases.__getitem__, np.flatnonzero(is_selected).tolist()))

    @cached_property
    def record(self) -> DataRecord:
        """The dataset's identity in config.json."""
        setup = self.task.setup if isinstance(self.task, FileTask) else None
        return DataRecord(
            sha256=self.examples.compute_digest(), examples=len(self.examples.cases), setup=setup
        )

    def compute_default_settings(self, machine: type[Machine]) -> dict[str, SettingValue]:
        """Return the settings for `machine` that the source's setup specifies or that its hints require."""
        settings = machine.settings_for(self.examples.distinct_hints)
        if self.task.generates:  # the task's settings size the machine, unless the hints need larger values
            baseline = {name: field.default for name, field in machine.Settings.model_fields.items()}
            baseline |= self.task.settings_of(machine)
            settings = {name: value for name, value in settings.items() if value > baseline.get(name, 0)}
        for machine_name, overrides in self.setup.settings.items():
            if machine_name.lower() == machine.name.lower():
                settings |= overrides
        if not issubclass(machine, Pooled):
            settings["hints"] = GIVEN if len(self.examples.steps) else NO_HINTS
        return settings


def _count_symbols(cases: Sequence[Case]) -> list[Counter[Symbol]]:
    """Return the symbol counts of the inputs, and those of the outputs."""
    return [Counter(chain.from_iterable(map(itemgetter(side), cases))) for side in (0, 1)]


def read_dataset(
    table: Table,
    machine: type[Machine],
    task: Task | None,
    tokens: Tokens | None,
    *,
    for_training: bool = True,
) -> Dataset:
    """Convert `table` to a dataset for `machine`.

    Errors in single rows stay in `examples.errors`, and are raised when the hints are read.

    Args:
        task: The task that the examples must be valid for. If None, one is inferred from the table.
        tokens: How text is split into symbols, for an inferred task.
        for_training: Whether the length limits of training apply, rather than those of inference.
    """
    if task is None and issubclass(machine, Pooled):
        if not (calls := table.extras.calls.get(table.lines[0] if table.lines else 0)):
            table.errors.raise_if_errors()
        task = find_task_by_program(machine, calls[0] if calls else None, table.name)
    setup = table.extras.setup
    limit = machine.limits.training if for_training else RUN_LENGTH_LIMIT
    if tokens not in (None, *get_args(Tokens.__value__)):
        raise unknown_name("tokens", tokens, get_args(Tokens.__value__))
    if tokens and (task or machine.takes_memories):
        raise UserError("The task or the machine already defines how symbols are written. Omit --tokens.")
    if table.layout.labels and machine.takes_memories:
        raise UserError(f"The outputs of the {machine.name} are whole memories. Omit --labels.")
    table.require_labels()
    origin = SourceInfo(str(table), table.layout, table.dropped_columns, table.is_public)
    if task is not None:
        examples = read_examples(table, select_readers(task, table), partial(_check_case, task, limit))
        return Dataset(task, examples, setup, origin)
    if machine.takes_memories:
        examples = read_examples(
            table, [AddressNotation().word] * len(table.cells), partial(_check_memories, limit)
        )
        return Dataset(_clamp_sizes(infer_memory_task(examples, setup), machine), examples, setup, origin)

    output_limit = OUTPUT_LIMIT if for_training else RUN_LENGTH_LIMIT

    def check_lengths(case: Case) -> None:
        limit.check_length(len(case.problem))
        output_limit.check_length(len(case.answer))

    requested_tokens = tokens or setup.tokens
    tokens = requested_tokens or "words"
    readers = infer_readers(table, tokens)
    if reads_labels := _should_read_labels(table, tokens):
        readers[-1] = read_label
    examples = read_examples(table, readers, check_lengths)
    if not requested_tokens and _are_single_words(table, examples):
        raise UserError(
            f"The inputs in {table.name} are single words. Pass --tokens chars if their characters are the "
            "symbols, or --tokens words if the words are."
        )
    has_labels = reads_labels or (tokens != "chars" and all(len(case.answer) <= 1 for case in examples.cases))
    setup = setup.model_copy(update={"tokens": tokens, "labels": has_labels})
    origin = origin._replace(layout=table.layout.model_copy(update={"labels": reads_labels}))
    return Dataset(_clamp_sizes(infer_sequence_task(examples, setup), machine), examples, setup, origin)


def _should_read_labels(table: Table, tokens: Tokens) -> bool:
    """Return whether to read each output cell as one symbol. A resumed run repeats its first decision."""
    has_one_column = len(table.columns.outputs) == 1
    requested = table.extras.setup.labels if table.layout.labels is None else table.layout.labels
    if requested and not has_one_column:
        raise UserError("With --labels yes, the output must be one column. Correct --columns.")
    if requested is not None:
        return requested
    if table.stored_layout:
        return bool(table.stored_layout.labels)
    return tokens == "chars" and has_one_column and are_class_labels(table.cells[0], table.cells[-1])


def _clamp_sizes(task: FileTask, machine: type[Machine]) -> FileTask:
    """Clamp `task.sizes` to the training limit: they become a setting, which is validated even for `show`."""
    max_size = machine.limits.training.max_length
    sizes = tuple(dict.fromkeys(min(size, max_size) for size in task.sizes))
    return task if max(task.sizes) <= max_size else replace(task, sizes=sizes)


def _are_single_words(table: Table, examples: Examples) -> bool:
    """Return whether most inputs are one word per column, so that the symbols may be their characters."""
    length = 2 * len(table.columns.inputs) - 1  # with the symbols that join columns
    first_cell = table.cells[0][0]
    single_words = {case.problem for case in examples.cases if len(case.problem) == length}
    if (
        len(single_words) < _MIN_DISTINCT_INPUTS
        or not isinstance(first_cell, str)
        or first_cell.startswith("[")
    ):
        return False
    is_majority = len(single_words) >= 0.8 * len({case.problem for case in examples.cases})
    return is_majority and any(len(str(symbol)) > 1 for word in single_words for symbol in word)


def read_examples_for_task(task: Task, table: Table, limit: Limit) -> tuple[Examples, dict[int, str]]:
    """Read `table` in the notation of a trained model's `task`, and raise `UserError` for invalid rows.

    Returns:
        The examples and, by the index of each row with a symbol outside the task's alphabets, a phrase that
        follows "The model", such as "never saw 12".
    """

    def check_case(case: Case) -> None:
        with suppress(UnknownSymbolError):
            _check_problem(task, limit, case.problem)

    examples = read_examples(table, select_readers(task, table), check_case)
    unknowns = dict[int, str]()
    examples.errors.raise_if_errors()
    if task.alphabet is not None:
        inputs = set(task.inputs.symbols)
        outputs = set(task.outputs.symbols)
        for row, (problem, answer) in enumerate(examples.cases):
            if not inputs.issuperset(problem):
                unknowns[row] = f"never saw {brief(next(filterfalse(inputs.__contains__, problem)))}"
            elif not outputs.issuperset(answer):
                unknowns[row] = f"cannot write {brief(next(filterfalse(outputs.__contains__, answer)))}"
    return examples, unknowns


def _check_problem(task: Task, limit: Limit, problem: Word) -> None:
    limit.check_length(len(problem))
    if problem:  # before `task.read`, which would interpret the digits of one number as a list of numbers
        task.notation.check(problem)
    task.read(problem, limit)


def _check_case(task: Task, limit: Limit, case: Case) -> None:
    _check_problem(task, limit, case.problem)
    try:
        (task.notation.check if task.alphabet is None else task.outputs.indices)(case.answer)
    except UserError as error:
        raise UserError(f"In the output: {error}") from None


def _check_memories(limit: Limit, case: Case) -> None:
    if not case.problem:
        raise UserError("The input is empty. Write a whole memory.")
    for memory in case:
        limit.check_length(len(memory))
        AddressNotation().check(memory)


def group_cases_by_length(cases: list[Case]) -> Mapping[int, list[Case]]:
    """Group `cases` by the length of their problem, in ascending order of length."""
    groups: dict[int, list[Case]] = {}
    for case in sorted(cases, key=lambda case: len(case.problem)):
        groups.setdefault(len(case.problem), []).append(case)
    return groups
