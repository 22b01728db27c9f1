"""Infers a task from an example file. Such a task has only alphabets and limits."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NoReturn

import numpy as np

from dncm.core.alphabet import Vocabulary
from dncm.core.errors import UserError
from dncm.core.limits import Limit
from dncm.core.symbols import Symbol, parse_symbol
from dncm.core.task import Task
from dncm.datasets.files.examples import Examples
from dncm.datasets.files.schema import AlphabetRecord, LinearRule, Setup

_TASK_NAME = "data"
_MAX_SYMBOLS = 2000
_MAX_SLOPE = 15  # answer steps per input symbol, in an inferred step limit
OUTPUT_LIMIT = Limit(2048, "an output in training", "Train on shorter examples.")


def _raise_no_generator(*_: object) -> NoReturn:
    raise UserError(
        "A run that was trained on a file has no problems of other sizes. Pass a file with --data."
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class FileTask(Task):
    """A task that is defined only by its examples, so it has no generator and no specification."""

    setup: Setup
    generate: Callable[..., NoReturn] = _raise_no_generator
    specification: Callable[..., NoReturn] = _raise_no_generator

    @property
    def generates(self) -> bool:
        return False


def make_file_task(setup: Setup, alphabets: Mapping[str, AlphabetRecord], sizes: Iterable[int]) -> FileTask:
    """Build a task from the parts that a run directory stores.

    Args:
        alphabets: By role: "input", "output" and "memory". If empty, the problems are whole memories.
        sizes: The input lengths of the training examples.
    """
    tokens = setup.tokens or "words"
    by_role = {role: Vocabulary(record.symbols, record.bits, tokens) for role, record in alphabets.items()}
    sizes = tuple(sizes)
    if "input" in by_role and max(sizes, default=0) == 1:
        by_role["input"] = by_role["input"].disable_splitting()
    if "output" in alphabets and setup.labels:
        output = alphabets["output"]
        by_role["output"] = Vocabulary(output.symbols, output.bits, "words").disable_splitting()
    return FileTask(
        name=_TASK_NAME,
        setup=setup,
        sizes=sizes,
        alphabet=by_role.get("input"),
        output_alphabet=by_role.get("output"),
        marks=by_role["memory"].symbols if "memory" in by_role else (),
        memory_size=setup.memory_size and partial(apply_rule, setup.memory_size),
        silent_steps=partial(apply_rule, setup.silent_steps or (0, 0)),
        step_limit=setup.step_limit and partial(apply_rule, setup.step_limit),
    )


def apply_rule(rule: LinearRule, length: int) -> int:
    """Return floor(slope * `length` + intercept) for the `rule` (slope, intercept)."""
    return math.floor(rule[0] * length + rule[1])


def infer_sequence_task(examples: Examples, setup: Setup) -> FileTask:
    """Return the task over the symbols in `examples`, with a step limit that allows for their answers."""
    problems, answers = zip(*examples.cases, strict=True)
    inputs, outputs = (set(chain.from_iterable(words)) for words in (problems, answers))
    # A hint's value [address, symbol] has a symbol in memory, which need not be in either alphabet.
    pairs = [value for _, value in examples.distinct_hints if isinstance(value, list) and len(value) == 2]
    known_texts = set(map(str, inputs | outputs))
    marks = {symbol for _, symbol in pairs if type(symbol) in (int, str) and str(symbol) not in known_texts}
    if not inputs:
        raise UserError(f"Every input of {examples.name} is empty. Check which column they are in.")
    if (symbol_count := len(inputs | outputs | marks)) > _MAX_SYMBOLS:
        raise UserError(
            f"{examples.name} has {symbol_count:,} distinct symbols, which exceeds the limit of "
            f"{_MAX_SYMBOLS:,}. If its cells are unspaced text, pass --tokens chars."
        )
    memory_symbols = {parse_symbol(str(mark)) for mark in marks}
    by_role = {"input": inputs, "output": outputs or inputs, "memory": memory_symbols or inputs}
    alphabets = {role: _make_alphabet(symbols, setup.bits) for role, symbols in by_role.items()}
    lengths = {(len(problem), len(answer)) for problem, answer in examples.cases}
    if setup.step_limit is None and any(answer > 2 * problem + 8 for problem, answer in lengths):
        # Allow twice the steps that any example needs, as the default step limit does.
        slope = min(math.ceil(max(2 * answer / max(problem, 1) for problem, answer in lengths)), _MAX_SLOPE)
        intercept = max(0, *(2 * answer - slope * problem for problem, answer in lengths))
        silent_slope, silent_intercept = setup.silent_steps or (0, 0)
        step_limit = 1 + silent_slope + slope, silent_intercept + 17 + intercept
        setup = setup.model_copy(update={"step_limit": step_limit})
    return make_file_task(setup, alphabets, sorted(set(map(len, problems))))


def infer_memory_task(examples: Examples, setup: Setup) -> FileTask:
    """Return the task for examples that are whole memories.

    For M cells, training allows M+2 steps, or up to 4M+2 if hints refer to later steps.
    """
    lengths = np.array([len(case.problem) for case in examples.cases])
    if setup.step_limit is None and len(examples.steps):
        slope = np.max((examples.steps - 1) / np.repeat(lengths, np.diff(examples.hint_offsets)))
        setup = setup.model_copy(update={"step_limit": (min(max(math.ceil(slope), 1), 4), 2)})
    return make_file_task(setup, {}, np.unique(lengths).tolist())


def _make_alphabet(symbols: Iterable[Symbol], bits: int) -> AlphabetRecord:
    ordered = sorted(symbols, key=lambda symbol: (isinstance(symbol, str), symbol))
    return AlphabetRecord(symbols=tuple(ordered), bits=bits)
