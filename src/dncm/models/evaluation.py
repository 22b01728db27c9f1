"""Scoring a model against its task's specification, by size."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from dncm.core.errors import UserError, brief, format_percentage, format_ranges, unknown_name
from dncm.core.task import Case
from dncm.datasets.batches.base import draw_evaluation_cases
from dncm.datasets.files.conflicts import compute_max_accuracy
from dncm.datasets.files.dataset import group_cases_by_length, read_examples_for_task
from dncm.datasets.files.input_hashes import match_inputs
from dncm.datasets.files.table import DataSource, Reading, Table, read_table
from dncm.models.model import (
    Model,
    check_model,
    get_required_accuracies,
    get_required_accuracy,
    list_default_sizes,
)
from dncm.models.runner import Runner, iterate_predictions

MAX_COUNT = 1_000_000


class _UnknownSymbolRow(NamedTuple):
    """A row of an example file with a symbol that is not in the model's alphabets."""

    line: int
    case: Case
    note: str
    is_runnable: bool  # whether the unknown symbol is only in the output


class _CaseGroup(NamedTuple):
    """The cases that make up one row of the table of scores."""

    labels: dict[str, str]
    runner: Runner
    size: int
    cases: Iterable[Case]
    unknown: Sequence[_UnknownSymbolRow] = ()


class Verdict(NamedTuple):
    """Whether a model generalises by the paper's criterion. Its truth value is `generalises`.

    Attributes:
        generalises: Whether the model reached the required accuracy at every size.
        reason: The measurement that decided it, as text.
    """

    generalises: bool
    reason: str

    def __bool__(self) -> bool:
        return self.generalises

    def __str__(self) -> str:
        return f"{'Generalises' if self.generalises else 'Does not generalise'}: {self.reason}."


def evaluate(
    model: Model,
    sizes: Iterable[int] | None = None,
    *,
    count: int = 100,
    soft: bool = False,
    seed: int = 0,
    program: str | None = None,
    data: DataSource | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """Measure a model's accuracy at each problem size, against its task's specification or on a file.

    Args:
        model: A model from `train` or `load`.
        sizes: The problem sizes. By default the task's `test_sizes`, or else 1, 1.5, 2 and 10 times the
            largest training size.
        count: The number of problems per size: the task's edge cases, and random problems for the rest.
        soft: Run the differentiable machine instead of the rounded one. The column `mode` says which ran.
        seed: The seed of the problems. They do not depend on the model's own seed.
        program: The only program to score, for a model that has several.
        data: Examples to score on instead of generated problems, grouped by input length. A row with a symbol
            that is unknown to the model counts as wrong: the column `unknown` counts such rows, and
            `attrs["unknown"]` describes them. Without `data`, a model that was trained on a file without a
            task is scored on the held-out rows.
        **reading: The options of `Reading`, for `data`. The columns and the separator of the training file
            are tried first.

    Returns:
        A DataFrame with one row per `size`. `accuracy` is the fraction of its `problems` that were answered
        exactly, and `symbol_accuracy` is the mean fraction of correct symbols. `stopped` counts the runs that
        reached the step limit, which count as wrong. A task with several programs adds the column `program`,
        and a task with splits adds `split`. `unknown` also counts generated problems that the machine cannot
        encode. For a file, every row counts: `attrs["max_accuracy"]` is the highest accuracy that its
        conflicting rows allow, and `attrs["trained_on"]` is the number of rows whose input was in the
        training data.

    Examples:
        >>> model = dncm.train("ntm/copy", progress=False)
        >>> dncm.evaluate(model, [8, 16], count=10)[["size", "accuracy"]]
           size  accuracy
        0     8       1.0
        1    16       1.0
    """
    dataset = _read_data(check_model(model), data, reading)
    rows = []
    groups = _plan_case_groups(model, sizes, count, soft, seed, program, dataset)
    is_on_file = dataset is not None or not model.task.generates
    notes = [row.note for row in sorted(row for group in groups for row in group.unknown)]
    for labels, runner, size, cases, unknown in groups:
        outcomes = [(0.0, 0.0, 0.0) for row in unknown if not row.is_runnable]
        error_messages = []
        row_counts = Counter(cases if is_on_file else ())  # a repeated row is run once
        for prediction in iterate_predictions(runner, row_counts if is_on_file else cases):
            repeat_count = row_counts[prediction.case] if is_on_file else 1
            outcomes += [
                (prediction.is_exact, prediction.symbol_accuracy, prediction.is_stopped)
            ] * repeat_count
            if prediction.error_message:
                error_messages += [f"Size {size}: {prediction.error_message}"] * repeat_count
        scores = np.array(outcomes)
        counts = int(scores[:, 2].sum()), len(unknown) + len(error_messages)
        rows.append((*labels.values(), size, runner.mode, len(scores), *scores[:, :2].mean(axis=0), *counts))
        notes += error_messages
    names = ["size", "mode", "problems", "accuracy", "symbol_accuracy", "stopped", "unknown"]
    table = pd.DataFrame(rows, columns=[*_list_label_names(groups), *names])
    if is_on_file:
        table.attrs.update(_summarize_rows(model, groups))
        if dataset is None and model.kept and not model.kept.row_counts:
            table.attrs["counts_distinct"] = True
    if not (notes or isinstance(dataset, Table)):
        return table.drop(columns="unknown")
    table.attrs["unknown"] = notes
    return table


def _summarize_rows(model: Model, groups: Sequence[_CaseGroup]) -> dict[str, float]:
    """Return the `attrs` of a score on a file: its maximum accuracy, and its overlap with training."""
    cases = [case for group in groups for case in group.cases]
    unreadable = [row.case for group in groups for row in group.unknown if not row.is_runnable]
    summary = {"max_accuracy": compute_max_accuracy(Counter(cases + unreadable))}
    if model.kept and model.kept.input_hashes is not None:
        is_trained_on = match_inputs(model.kept.input_hashes, (case.problem for case in cases))
        summary["trained_on"] = int(is_trained_on.sum())
    return summary


def mistakes(
    model: Model,
    sizes: Iterable[int] | None = None,
    *,
    count: int = 100,
    soft: bool = False,
    seed: int = 0,
    program: str | None = None,
    data: DataSource | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """List the problems that `evaluate` counts as wrong, given the same arguments.

    Args:
        model: A model from `train` or `load`.
        sizes: The problem sizes. The default is that of `evaluate`.
        count: The number of problems per size.
        soft: Run the differentiable machine instead of the rounded one.
        seed: The seed of the problems.
        program: The only program to run, for a model that has several.
        data: Examples to run instead of generated problems.
        **reading: The options of `Reading`, for `data`.

    Returns:
        A DataFrame with one row per wrong answer: its `size`, the `input`, the `expected` answer and the
        model's `answer`, which is missing if it gave none. With a file, `unknown` names any symbol that
        prevented the run.
    """
    dataset = _read_data(check_model(model), data, reading)
    rows = []
    groups = _plan_case_groups(model, sizes, count, soft, seed, program, dataset)
    for labels, runner, size, cases, unknown in groups:
        format_text = runner.task.notation.spell
        rows += [
            (
                *labels.values(),
                size,
                *map(format_text, case),
                None if answer is None else format_text(answer),
                error_message or None,
            )
            for case, answer, error_message in iterate_predictions(runner, cases)
            if answer != case.answer
        ]
        rows += [
            (size, *map(format_text, row.case), None, row.note) for row in unknown if not row.is_runnable
        ]
    names = [*_list_label_names(groups), "size", "input", "expected", "answer", "unknown"]
    table = pd.DataFrame(rows, columns=names)
    return (
        table
        if isinstance(dataset, Table) or table["unknown"].notna().any()
        else table.drop(columns="unknown")
    )


def verdict(
    model: Model,
    *,
    count: int = 100,
    soft: bool = False,
    seed: int = 0,
    program: str | None = None,
    scores: pd.DataFrame | None = None,
) -> Verdict:
    """Test whether a model generalises to longer inputs, by the paper's criterion.

    A model trained up to size n passes if it is 100% correct up to size 1.5n, and at least 90% correct up to
    2n. Every size from the task's smallest is tested. If the task's `sizes` are a range, its step is kept.

    Args:
        model: A model from `train` or `load`.
        count: The number of problems per size.
        soft: Run the differentiable machine instead of the rounded one.
        seed: The seed of the problems.
        program: The only program to test, for a model that has several.
        scores: A table from `evaluate`, whose rows must also meet the criterion. Rows beyond 2n need 90%.

    Returns:
        A named tuple of `generalises` and the `reason`. It is true if the model passes, and prints as a
        sentence.
    """
    max_training_size = check_model(model).settings.sizes[-1]
    sizes = list(get_required_accuracies(model.task, max_training_size))
    rows = [] if scores is None else sorted(scores.to_dict("records"), key=lambda row: row["size"])
    # One size at a time, so that the first failure ends the test.
    tables = (evaluate(model, [size], count=count, soft=soft, seed=seed, program=program) for size in sizes)
    evaluated_rows = (row for table in tables for row in table.to_dict("records"))
    for row in heapq.merge(evaluated_rows, rows, key=lambda row: row["size"]):
        if row["accuracy"] < (required := get_required_accuracy(row["size"], max_training_size)):
            labels = " ".join(filter(None, map(row.get, ["program", "split"])))
            reason = f"{format_percentage(row['accuracy'])} right at size {row['size']}"
            if labels:
                reason += f" ({labels})"
            reason += f", where {required:.0%} is needed"
            if row["stopped"]:
                reason += f"; {row['stopped']:,} of {row['problems']:,} runs were stopped at the step limit"
            if row.get("unknown"):
                reason += f"; the machine cannot read {row['unknown']:,} of {row['problems']:,} problems"
            if row["size"] > 2 * max_training_size:
                reason += f". It passes only the paper's test, which ends at size {sizes[-1]}"
            return Verdict(False, reason)
    max_perfect_size = max(size for size in sizes if get_required_accuracy(size, max_training_size) == 1)
    spacing = sizes[1] - sizes[0] if sizes[1:] else 1
    start = f"from size {sizes[0]} " if sizes[0] > 1 else ""
    reason = f"on samples of {count:,} problems a size, it is 100% right {start}to size {max_perfect_size}"
    reason += f" and at least 90% right to size {sizes[-1]}"
    if spacing > 1:
        reason += f", in steps of {spacing}"
    larger_sizes = sorted({row["size"] for row in rows if row["size"] > sizes[-1]})
    return Verdict(
        True, f"{reason}, and also at size {format_ranges(larger_sizes)}" if larger_sizes else reason
    )


def _plan_case_groups(
    model: Model,
    sizes: Iterable[int] | None,
    count: int,
    soft: bool,
    seed: int,
    program: str | None,
    data: Table | list[Case] | None,
) -> list[_CaseGroup]:
    """Validate the arguments of `evaluate`, and return the groups of cases to score. None is run yet."""
    if data is not None or (sizes is None and not model.task.generates):
        if sizes is not None:
            raise UserError("A file has its own sizes. Give --sizes or --data, not both.")
        runner = model.runner(soft=soft, task=model.task.select(program))
        cases = _list_held_out_cases(model) if data is None else data
        unknown = dict[int, list[_UnknownSymbolRow]]()
        if isinstance(cases, Table):
            cases, unknown = _extract_cases(cases, runner)
        by_length = group_cases_by_length(cases)
        return [
            _CaseGroup({}, runner, length, by_length.get(length, ()), unknown.get(length, ()))
            for length in sorted({*by_length, *unknown})
        ]

    members = model.task.members() if program is None else [model.task.select(program)]
    sizes = list(sizes) if isinstance(sizes, Iterator) else sizes
    has_splits = any(member.splits() for member in members)
    groups = []
    for member in members:
        for split, task in (member.splits() or {"": member}).items():
            labels = {"program": next(iter(member.programs()))} if len(members) > 1 else {}
            labels |= {"split": split} if has_splits else {}
            runner = model.runner(soft=soft, task=task)
            groups += [
                _CaseGroup(labels, runner, size, draw_evaluation_cases(task, size, count, seed))
                for size in _resolve_sizes(model, runner, sizes, count, seed)
            ]
    return groups


def _list_held_out_cases(model: Model) -> list[Case]:
    if not (model.kept and model.kept.held_out):
        reason = f": {model.kept.reason}" if model.kept and model.kept.reason else ""
        raise UserError(f"This run keeps no held-out examples to score on{reason}. Give a file with --data.")
    return model.kept.list_held_out_rows()


def _read_data(model: Model, data: DataSource | None, reading: Reading) -> Table | list[Case] | None:
    """Validate the options in `reading`, and read `data` unless it is None or already a list of cases."""
    for name, value in reading.items():
        if name not in Reading.__annotations__:
            raise unknown_name("option", name, Reading.__annotations__)
        if data is None and value is not None:
            raise UserError(f"--{name} says how to read a file. Give one with --data.")
    if data is None or (isinstance(data, list) and data and all(type(case) is Case for case in data)):
        return data
    return read_table(data, **reading, stored_layout=model.layout)


def _extract_cases(table: Table, runner: Runner) -> tuple[list[Case], dict[int, list[_UnknownSymbolRow]]]:
    """Return the cases that the model can run and, by input length, the rows with an unknown symbol."""
    if runner.task.alphabet is None or table.find_placeholder() not in runner.task.outputs:
        table.require_labels()
    examples, unknown_symbols = read_examples_for_task(runner.task, table, runner.limit)
    unknown = dict[int, list[_UnknownSymbolRow]]()
    unrunnable_rows = set[int]()
    for row, description in unknown_symbols.items():
        case = examples.cases[row]
        line = examples.lines[row]
        is_runnable = all(symbol in runner.task.inputs for symbol in case.problem)
        unrunnable_rows |= set() if is_runnable else {row}
        note = f"{table.name}, {table.errors.unit} {line}: The model {description}."
        unknown.setdefault(len(case.problem), []).append(_UnknownSymbolRow(line, case, note, is_runnable))
    return [case for row, case in enumerate(examples.cases) if row not in unrunnable_rows], unknown


def _list_label_names(groups: list[_CaseGroup]) -> list[str]:
    return list(groups[0].labels) if groups else []


def _resolve_sizes(
    model: Model, runner: Runner, sizes: Iterable[int] | None, count: int, seed: int
) -> list[int]:
    """Validate the arguments of `evaluate`, and return `sizes` as a list, or the default sizes."""
    if not 1 <= count <= MAX_COUNT:
        raise UserError(f"Cannot evaluate on {count} problems a size. Give a count from 1 to {MAX_COUNT:,}.")
    if seed < 0:
        raise UserError(f"The seed cannot be {seed}. Give 0 or more.")
    if sizes is None:
        return list_default_sizes(runner.task, model.settings.sizes[-1])
    if not isinstance(sizes, Iterable):
        raise UserError(f"The sizes cannot be {brief(sizes)}. Give a list, such as [16, 500].")
    accepted: list[int] = []
    for size in sizes:
        if not isinstance(size, int | np.integer) or size < min(1, model.settings.sizes[0]):
            raise UserError(f"There is no problem of size {brief(size)}. Give whole sizes of 1 or more.")
        runner.limit.check_length(size)
        accepted.append(int(size))
    return accepted
