"""The search for a problem that a model answers wrongly, in ascending size so that the result is short."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from dncm.core.alphabet import AddressNotation
from dncm.core.errors import UserError, format_ranges
from dncm.core.protocols import Evidence
from dncm.core.symbols import Symbol, Word
from dncm.core.task import Case, Task
from dncm.datasets.batches.base import Stream
from dncm.datasets.files.conflicts import compute_max_accuracy, find_majority_answers
from dncm.datasets.files.dataset import group_cases_by_length
from dncm.models.model import Model
from dncm.models.runner import Prediction, Runner, iterate_predictions

SEED = 1  # differs from the default of `evaluate`, so that `verify` runs other problems

# Budgets count the steps that the limit allows, and never time, so that the result is deterministic.
_SMALL_SIZES_STEP_BUDGET = 16_000_000  # in total, for all sizes up to twice the largest training size
_STEP_BUDGET_PER_LARGE_SIZE = 400_000
_MAX_STEPS_PER_RUN = 1_000_000
_TARGET_SIZE_FACTOR = 20  # sizes double until they reach this multiple of the largest training size,
_TARGET_LENGTH = 1000  # and until problems have this length
_MAX_DOUBLED_SIZE = 2**14
_MAX_EDGE_CASES = 1000  # per size
_ENUMERATED_WORD_COUNT = 3500
_MUTATED_WORDS_PER_SIZE = 10
_MAX_UNUSUAL_CASES = 250  # per source of words
_MIN_MEMORY_CELLS = 3


class SearchResult(NamedTuple):
    """The cases that `passed`, the first `counterexample`, and `notes` on what the search omitted."""

    passed: Evidence
    counterexample: Prediction | None
    notes: list[str]


def search_for_counterexample(model: Model, runner: Runner) -> SearchResult:
    """Run `runner` on generated or stored cases, and then on unusual ones, until an answer is wrong."""
    by_size = dict[int, list[Case]]()
    notes = list[str]()
    task = runner.task
    stored = group_cases_by_length(_list_stored_cases(model))
    if not (task.generates or stored):
        raise UserError("This run keeps no unambiguous examples to verify against. Use eval --data.")
    row_counts = model.kept.count_rows() if model.kept and not task.generates else {}
    if row_counts and compute_max_accuracy(row_counts) < 1:
        notes.append("Where rows of the file conflict, the most frequent output counts, and none in a tie.")
    case_groups = _iterate_generated_cases(model, runner, notes) if task.generates else stored.items()
    for size, cases in case_groups:
        if counterexample := _find_first_error(runner, cases):
            return SearchResult(Evidence(by_size), counterexample, notes)
        by_size[size] = cases
    unusual = _find_unusual_cases(model, task, by_size, notes) if task.validate is not Task.validate else []
    return SearchResult(Evidence(by_size, unusual), _find_first_error(runner, unusual), notes)


def _find_first_error(runner: Runner, cases: list[Case]) -> Prediction | None:
    """Return the first wrong prediction that is also wrong in isolation, as `run` would compute it.

    Floating-point rounding may differ within a batch.
    """
    errors = (prediction for prediction in iterate_predictions(runner, cases) if not prediction.is_exact)
    reruns = (next(iterate_predictions(runner, [error.case])) for error in errors)
    return next((prediction for prediction in reruns if not prediction.is_exact), None)


def _find_unusual_cases(
    model: Model, task: Task, generated: Mapping[int, list[Case]], notes: list[str]
) -> list[Case]:
    """Return cases that `validate` accepts, though the generator may never produce them."""
    if not (task.alphabet is not None or isinstance(task.notation, AddressNotation)):
        return []
    rng = Stream.SHAPES.create_rng(SEED, 0)
    valid_words = dict[Word, None]()
    generated_words = [
        case.problem
        for size in model.settings.sizes
        for case in generated.get(size, ())[-_MUTATED_WORDS_PER_SIZE:]
    ]
    for words in (_enumerate_shortest_words(task), _mutate_words(task, generated_words, rng)):
        max_count = len(valid_words) + _MAX_UNUSUAL_CASES
        for word in words:
            with suppress(UserError):
                if len(valid_words) < max_count and task.read(task.notation.spell(word)) == word:
                    valid_words[word] = None
    # The specification receives each word in the type that the generator returns.
    sample = task.generate(rng, model.settings.sizes[-1])
    cases = []
    convert: Callable[[Word], object] = list
    if isinstance(sample, str):
        convert = "".join  # type: ignore[assignment]
    elif isinstance(sample, np.ndarray):
        convert = np.array
    for word in sorted(valid_words, key=len):
        try:
            cases.append(task.solve(tuple(word) if isinstance(sample, tuple) else convert(word)))
        except UserError as error:
            if not any(note.startswith("`validate`") for note in notes):
                note = "`validate` accepts problems that have no answer, which were left out."
                notes.append(f"{note} {error}")
    return [case for case in cases if case.problem in valid_words]


def _get_symbols(task: Task, length: int) -> Sequence[Symbol]:
    return range(length) if task.alphabet is None else task.inputs.symbols


def _enumerate_shortest_words(task: Task) -> Iterator[Word]:
    lengths = range(_MIN_MEMORY_CELLS if task.alphabet is None else 1, 13)
    return islice(
        (word for n in lengths for word in product(_get_symbols(task, n), repeat=n)), _ENUMERATED_WORD_COUNT
    )


def _mutate_words(task: Task, words: Sequence[Word], rng: np.random.Generator) -> Iterator[Word]:
    """Yield ten mutations of each word, in which one symbol is replaced, appended or dropped."""
    for word in list(words) * 10:
        index = int(rng.integers(len(word) + 1))
        symbols = _get_symbols(task, len(word))
        symbol = symbols[[0, -1, int(rng.integers(len(symbols)))][rng.integers(3)]]
        yield (*word[:index], symbol, *word[index + 1 :]) if rng.random() < 0.9 else word[:-1]


def _list_stored_cases(model: Model) -> list[Case]:
    """Return each stored input with its majority output. An input whose outputs tie is omitted."""
    majorities = find_majority_answers(model.kept.count_rows() if model.kept else {})
    return [Case(problem, answers[0]) for problem, answers in majorities.items() if len(answers) == 1]


def _iterate_generated_cases(
    model: Model, runner: Runner, notes: list[str]
) -> Iterator[tuple[int, list[Case]]]:
    """Yield the cases of every size up to twice the largest training size, and then of larger sizes."""
    training_sizes = model.settings.sizes
    lengths = dict[int, int]()
    skipped = dict[int, UserError]()
    max_training_size = training_sizes[-1]
    for size in _iterate_sizes(runner, max_training_size, lengths):
        step_budget = (
            _STEP_BUDGET_PER_LARGE_SIZE
            if size > 2 * max_training_size
            else _SMALL_SIZES_STEP_BUDGET // (2 * max_training_size)
        )
        try:
            edge_cases = runner.task.extremes(size, _MAX_EDGE_CASES)
            cases = _sample_cases(
                runner, size, edge_cases, 100 if size <= max_training_size else 24, step_budget
            )
        except UserError as error:
            if size in training_sizes:
                raise
            # A generator that fails at some sizes within the training range also does so beyond it.
            has_gaps = size <= 2 * max_training_size and max(skipped, default=0) > training_sizes[0]
            if size > max_training_size and not has_gaps:
                notes.append(f"The search ended at size {size}. {error}")
                break
            skipped[size] = error
            continue
        if len(edge_cases) == _MAX_EDGE_CASES:
            notes.append(f"Of the edge cases of size {size}, only the first {len(edge_cases):,} were run.")
        lengths[size] = max(len(case.problem) for case in cases)
        yield size, cases
    if skipped:
        skipped_sizes = f"{'size' if len(skipped) == 1 else 'sizes'} {format_ranges(skipped)}"
        notes.append(f"The search left out {skipped_sizes}. {skipped[min(skipped)]}")


def _iterate_sizes(runner: Runner, max_training_size: int, lengths: dict[int, int]) -> Iterator[int]:
    """Yield the sizes to search. The caller records in `lengths` the longest problem of each."""
    yield from range(1, 2 * max_training_size + 1)
    if runner.task.test_sizes:
        yield from sorted({size for size in runner.task.test_sizes if size > 2 * max_training_size})
        return
    size = 2 * max_training_size
    while size < _TARGET_SIZE_FACTOR * max_training_size or (
        lengths[size] < _TARGET_LENGTH and size < _MAX_DOUBLED_SIZE
    ):
        length = lengths.get(size) or max(lengths.values())
        growth = max(length / lengths[size // 2], 1)
        # A large growth factor is squared, because a size may be the depth of a tree.
        expected_length = round(length * (growth if growth < 2.5 else growth**2))
        if (
            expected_length > min(runner.limit.max_length, 8 * _MAX_DOUBLED_SIZE)
            or _estimate_step_count(runner, expected_length) > _MAX_STEPS_PER_RUN
        ):
            return
        lengths.setdefault(size, length)
        yield (size := 2 * size)


def _sample_cases(
    runner: Runner, size: int, edge_cases: list[Case], max_count: int, step_budget: int
) -> list[Case]:
    """Return `edge_cases` and random cases of this `size`, as many as `step_budget` allows."""
    task = runner.task
    length = len(task.valid(task.draw(Stream.SHAPES.create_rng(SEED, size), size), runner.limit).problem)
    count = min(max(step_budget // _estimate_step_count(runner, length), 4), max_count)
    rng = Stream.EVALUATION.create_rng(SEED, size)
    drawn = [task.draw(rng, size) for _ in range(max(count - len(edge_cases), count // 2))]
    return [task.valid(case, runner.limit) for case in (*edge_cases, *drawn)]


def _estimate_step_count(runner: Runner, length: int) -> int:
    """Estimate the steps of a correct run on an input of this `length`.

    A raised limit, or a large constant term in it, is ignored, so that it does not reduce the search.
    """
    limit = runner.default_step_limit
    return max(min(limit(length), limit(length) - limit(1) + 4 * length**2 + 64), length)
