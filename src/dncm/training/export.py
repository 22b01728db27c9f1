"""Exporting a task's problems, answers and hints as an example file."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from dncm.automata.state_merging import ImitationError, infer_rules
from dncm.core.alphabet import Alphabet, split_words
from dncm.core.errors import UserError, brief, unknown_name
from dncm.core.hints import FULL, IMITATION, NO_HINTS
from dncm.core.limits import RUN_LENGTH_LIMIT
from dncm.core.machine import Machine
from dncm.core.protocols import Pooled, get_machine_method
from dncm.core.symbols import Symbol, Word, parse_list_literal, parse_numeric_symbol
from dncm.core.task import Case, CountByLength, Task, check_teacher, evaluate_at_length
from dncm.core.training_settings import parse_sizes
from dncm.core.types import Json, SettingValue
from dncm.datasets.batches.base import Stream, draw_fixed_cases
from dncm.datasets.batches.generated import GeneratedBatches, SharedCache
from dncm.datasets.files.file_task import apply_rule
from dncm.datasets.files.records import format_json_line
from dncm.datasets.files.schema import LinearRule, Setup
from dncm.datasets.files.table import MAX_EXAMPLES
from dncm.registry import find_task
from dncm.runs.request import Request
from dncm.runs.spec import RunSpec
from dncm.runtime.files import write_unsigned_lines
from dncm.training.imitation.method import Imitation
from dncm.training.imitation.trace_sources import TeacherTraces, initialize_imitable
from dncm.training.selection import create_spec
from dncm.training.survey import fit_training_step_limit, survey_teacher

_FIT_LENGTH = 840  # divisible by 1 to 8, so a slope with any of those denominators gives an integer
_MAX_SURVEYED_CASES = 1000
_MAX_IMITATION_TEST_CASES = 200  # that are traced to test whether the teacher can be imitated
_SAMPLING_SETTINGS = ("seed", "sizes", "examples", "hints", "density", "traces", "teacher")
_FORMULA_PREFIX = r"[=+@]|-(?![0-9]+( |$))"  # a spreadsheet evaluates a cell that starts with this


def export(
    task: str | Task,
    out: str | PathLike[str],
    *,
    count: int = 1000,
    machine: str | type[Machine] | None = None,
    program: str | None = None,
    overwrite: bool = False,
    **settings: SettingValue,
) -> Path:
    """Write a task's problems, answers and hints as an example file, which `train` accepts as `data`.

    Args:
        task: A `Task`, a name from `list_tasks`, or "path/to/file.py:name".
        out: The path of a .jsonl file, or of a .csv file, which cannot contain hints.
        count: The number of examples. They are spread evenly over the task's sizes.
        machine: The machine to write hints for. By default, that of the task's first teacher.
        program: The program to write examples of, for a task that has several.
        overwrite: Replace `out` if it exists.
        **settings: `hints`, `density`, `traces`, `teacher`, `sizes` and `seed` select the examples and their
            hints. Other settings are stored in the file, as defaults for training.

    Returns:
        The path of the file.

    Examples:
        >>> path = dncm.export("ntm/copy", "copy.csv", count=20, overwrite=True)
        >>> path.read_text().splitlines()[0]
        'input,output'
    """
    path = Path(out)
    is_csv = Path(out).suffix.lower() == ".csv"
    if not is_csv and path.suffix.lower() != ".jsonl":
        raise UserError(f"Cannot infer the format of {path} from its suffix. End its name in .jsonl or .csv.")
    if not 1 <= count <= MAX_EXAMPLES:
        raise UserError(f"Cannot export {count} examples. Give a count from 1 to {MAX_EXAMPLES:,}.")
    if is_csv and settings.setdefault("hints", NO_HINTS) != NO_HINTS:
        raise UserError("A CSV cannot hold hints. End the name in .jsonl, or drop --hints.")
    sizes = settings.pop("sizes", None)  # a test file may exceed the length limit for training
    # With imitation hints, `density` only selects the rows that get hints.
    density = settings.pop("density", None) if settings.get("hints") == IMITATION else None
    spec = create_spec(
        Request.from_options(find_task(task).select(program), {"machine": machine, **settings})
    )
    if density is not None:
        validated = create_spec(spec.request.with_settings(hints=NO_HINTS, density=density)).settings
        spec = replace(spec, settings=spec.settings.model_copy(update={"density": validated.density}))
    size_override = {} if sizes is None else {"sizes": parse_sizes(sizes, RUN_LENGTH_LIMIT)}
    cases = draw_fixed_cases(spec.task, spec.settings.model_copy(update=size_override), count)
    spec = spec if is_csv else _fit_spec_to_teacher(spec, cases)
    setup = {} if is_csv else _create_setup(spec, settings, {len(case.problem) for case in cases})
    rows = _iterate_rows(spec, cases, setup)
    write_unsigned_lines(
        path, _format_csv(rows) if is_csv else map(format_json_line, rows), replace=overwrite
    )
    return path


def _iterate_rows(spec: RunSpec, cases: list[Case], setup: Mapping[str, Json]) -> Iterator[dict[str, Json]]:
    """Yield the row of each case. The first also carries `setup`, unless that is empty."""
    task = spec.task
    write_hints = _create_hint_writer(spec)
    is_hinted = Stream.DENSITY.create_rng(spec.settings.seed, 0).random(len(cases)) < spec.settings.density
    if spec.settings.traces is not None:
        is_hinted = (
            Stream.TRACES.create_rng(spec.settings.seed, 0).permutation(len(cases)) < spec.settings.traces
        )

    def encode_word(word: Word) -> list[Symbol]:
        """Convert `word` to a list. Huge integers become text, since JSON parsers reject them."""
        symbols = task.notation.to_list(word)
        return [
            str(Decimal(symbol)) if type(symbol) is int and symbol.bit_length() > 10_000 else symbol
            for symbol in symbols
        ]

    for index, case in enumerate(cases):
        row: dict[str, Json] = dict(zip(("input", "output"), map(encode_word, case), strict=True))
        row |= write_hints(case) if is_hinted[index] else {}
        yield row | ({"setup": setup} if setup and not index else {})


def _fit_spec_to_teacher(spec: RunSpec, cases: Sequence[Case]) -> RunSpec:
    """Return `spec` with the settings that its teacher requires.

    By default, full traces are written if they can be imitated, and otherwise channel hints.
    """
    fitted, step_counts = survey_teacher(spec, SharedCache(), cases[:_MAX_SURVEYED_CASES])
    if spec.method != Imitation.name:
        return replace(fitted, task=fit_training_step_limit(fitted, step_counts))
    if spec.settings.fallback:
        continuous = _fit_spec_to_teacher(create_spec(spec.request.with_settings(discrete=False)), cases)
        # With channel hints, rows without hints also train the model, though they hardly teach it to wait.
        prefers_channel_hints = spec.settings.traces is not None and not dict(continuous.shape)["waits"]
        return (
            continuous
            if prefers_channel_hints or not _can_be_imitated(fitted, cases[:_MAX_IMITATION_TEST_CASES])
            else fitted
        )
    return fitted


def _can_be_imitated(spec: RunSpec, cases: Sequence[Case]) -> bool:
    try:
        infer_rules(list(map(TeacherTraces(spec, initialize_imitable(spec)).trace_case, cases)))
    except ImitationError:
        return False
    return True


def _create_hint_writer(spec: RunSpec) -> Callable[[Case], dict[str, Json]]:
    """Return a function from a case to the fields of its row that contain hints."""
    task = spec.task
    settings = spec.settings
    if spec.method == Imitation.name:
        discrete = initialize_imitable(spec)
        source = TeacherTraces(spec, discrete)
        return lambda case: {
            "hints": discrete.format_trace_hints(task, source.trace_case(case), source.pair_count)
        }
    machine = spec.initialize_machine()
    teacher = task.teachers_of(spec.machine).get(str(settings.teacher))
    if isinstance(machine, Pooled) and teacher:
        write_trace = get_machine_method(machine, "trace_writer")(task, teacher)
        if settings.hints not in (NO_HINTS, FULL):
            raise unknown_name("hint kind", settings.hints, [NO_HINTS, FULL])

        def write_calls(case: Case) -> dict[str, Json]:
            answer, trace = write_trace(case.problem)
            check_teacher(task, teacher, case, answer)
            return {"calls": trace}

        return write_calls if settings.hints != NO_HINTS else lambda case: {}

    batches = GeneratedBatches(task, machine, settings)
    rng = Stream.SELECTION.create_rng(settings.seed, 0)
    write_hints = machine.hint_format().written
    return lambda case: (
        {"hints": hints} if (hints := write_hints(batches.select_case_hints(case, rng))) else {}
    )


def _create_setup(spec: RunSpec, requested: Mapping[str, SettingValue], lengths: set[int]) -> dict[str, Json]:
    """Return the file's `setup`: what training needs to know about the task, without default values."""
    task = spec.task
    resolved = spec.to_config().settings
    names = [
        name
        for machine_class, defaults in task.settings.items()
        if issubclass(spec.machine, machine_class)
        for name in defaults
    ]
    settings = {name: resolved[name] for name in (*names, *requested) if name not in _SAMPLING_SETTINGS}
    alphabet = task.notation if isinstance(task.notation, Alphabet) else None
    symbols = (*alphabet.symbols, *task.outputs.symbols) if alphabet else ()
    is_text = alphabet and " " in alphabet and all(len(str(symbol)) == 1 for symbol in symbols)
    try:
        setup = Setup(
            tokens="chars" if is_text else None,
            bits=alphabet.bits if alphabet else 0,
            memory_size=_fit_linear_rule(task.memory_size, lengths),
            silent_steps=_fit_linear_rule(task.silent_steps, lengths),
            step_limit=None
            if spec.method == Imitation.name
            else _fit_linear_rule(task.step_limit, lengths, exact=False),
            settings={spec.machine.name: settings} if settings else {},
        )
    except ValidationError, ArithmeticError:
        raise UserError(
            f"A file cannot hold the memory_size, silent_steps or step_limit of {task.name}. "
            "Each must be a*n + b at length n, with a from 0 to 16."
        ) from None
    return setup.model_dump(mode="json", exclude_defaults=True)


def _fit_linear_rule(
    function: CountByLength | None, lengths: set[int], *, exact: bool = True
) -> LinearRule | None:
    """Return `function` as a slope and an intercept, or None if it is None or 0.

    If `exact`, raise `ArithmeticError` unless the line equals `function` at all `lengths`. Otherwise the line
    is an upper bound at those.
    """
    if not function:
        return None
    slope = (
        evaluate_at_length(function, 2 * _FIT_LENGTH) - evaluate_at_length(function, _FIT_LENGTH)
    ) / _FIT_LENGTH
    if not exact:
        slope = min(max(slope, 0), 16)
        return slope, max(
            math.ceil(evaluate_at_length(function, length) - slope * length) for length in lengths
        )
    rule = slope, evaluate_at_length(function, _FIT_LENGTH) - slope * _FIT_LENGTH
    if any(apply_rule(rule, length) != evaluate_at_length(function, length) for length in lengths):
        raise ArithmeticError
    return rule


def _format_csv(rows: Iterator[dict[str, Json]]) -> Iterator[str]:
    """Yield the lines of a CSV file. Raise `UserError` for a row that would not be read back unchanged."""
    yield "input,output\r\n"
    for row in rows:
        texts = [" ".join(map(str, row[name])) for name in ("input", "output")]
        symbols = [str(symbol) for symbol in (*row["input"], *row["output"])]
        read_back = [str(parse_numeric_symbol(word)) for text in texts for word in split_words(text)]
        is_misread = any(parse_list_literal(text) or re.match(_FORMULA_PREFIX, text) for text in texts)
        if not symbols or read_back != symbols or is_misread:
            raise UserError(
                f"{brief(texts)} would be misread or evaluated in a CSV cell. End the name in .jsonl."
            )
        csv.writer(line := io.StringIO()).writerow(texts)
        yield line.getvalue()
