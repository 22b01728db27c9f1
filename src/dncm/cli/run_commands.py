"""The commands that load a run directory."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional
lazy import pandas as pd

import dncm
from dncm.cli.options import ReadingOptions, omit_none
from dncm.cli.printing import (
    compute_mean_accuracy,
    format_overall_accuracy,
    format_row_notes,
    print_note,
    print_table,
    to_json_records,
)
from dncm.core import limits
from dncm.core.errors import UnknownSymbolError, UserError, format_percentage
from dncm.core.step_limit import RAISE_LIMIT_ADVICE
from dncm.core.types import Json, SettingValue
from dncm.runtime.files import check_replaceable, write_result
from dncm.visualization.picture import get_picture_format
lazy from dncm.automata import check_certificate
lazy from dncm.datasets.files.dataset import read_examples_for_task
lazy from dncm.datasets.files.problem_file import read_problems
lazy from dncm.datasets.files.table import Table, read_table
lazy from dncm.registry import is_task_name
lazy from dncm.runs.request import Request
lazy from dncm.runtime.devices import disable_gpu_backend
lazy from dncm.training.selection import create_spec

_MAX_PRINTED_FAILURES = 10


@dataclass(frozen=True, kw_only=True)
class _RunOptions:
    run: Positional[Annotated[str, tyro.conf.arg(metavar="RUN")]]
    """A run directory."""
    task: str | None = None
    """For a run on a custom task: path/to/file.py:name."""
    machine: str | None = None
    """For a run of a custom machine: path/to/file.py:name."""
    step_limit: str | None = None
    """Raise the step limit to a number, or to a polynomial in the input's length such as 10n^2+100."""

    def _load_model(self, meshes: Path | None = None) -> dncm.Model:
        disable_gpu_backend()
        model = dncm.load(self.run, task=self.task, machine=self.machine, meshes=meshes)
        if not model.finished:
            print_note(f"{self.run} is unfinished, at step {model.step} of {model.settings.steps}.")
        return model if self.step_limit is None else model.with_step_limit(self.step_limit)


@dataclass(frozen=True, kw_only=True)
class _ProgramOptions(_RunOptions):
    program: str | None = None
    """For a model with several programs: ADD, BUBBLESORT, GOTO or MAX."""
    meshes: Path | None = None
    """For cars: a directory of meshes to use instead of the run's."""


@dataclass(frozen=True, kw_only=True)
class _InferenceOptions(ReadingOptions, _ProgramOptions):
    soft: bool = False
    """Run the continuous machine instead of the rounded one."""

    def _read_table(self, data: Path, model: dncm.Model) -> Table:
        """Read `data` with the layout of `model`, and print a note if anything was skipped or inferred."""
        table = read_table(data, **self._get_reading_options(), stored_layout=model.layout)
        has_default_columns = table.layout.columns in (None, ("input", "output"))
        if table.dropped_columns or table.title_lines or table.blank_lines or not has_default_columns:
            print_note(str(table))
        return table

    def _read_inputs(
        self, data: Path, model: dncm.Model, task: dncm.Task, limit: limits.Limit
    ) -> dict[int, dncm.Word]:
        """Return the inputs of the example file `data`, by line number."""
        examples, _ = read_examples_for_task(task, self._read_table(data, model), limit)
        return {line: case.problem for line, case in zip(examples.lines, examples.cases, strict=True)}


@dataclass(frozen=True, kw_only=True)
class Eval(_InferenceOptions):
    """Score a run by size, and print the paper's verdict on whether it generalises."""

    sizes: tuple[int, ...] = ()
    """The sizes to test at. By default, for most tasks, 1, 1.5, 2 and 10 times the largest training size."""
    data: Path | None = None
    """Score on this file of examples. By default, a run from a file is scored on its held-out split."""
    count: int = 100
    """The number of problems per size."""
    seed: int = 0
    """The random seed for the problems."""
    errors: bool = False
    """Also print the problems that it gets wrong."""
    json: bool = False
    """Print JSON."""

    def execute(self) -> int:
        model = self._load_model(self.meshes)
        options: dict[str, SettingValue] = {
            name: getattr(self, name) for name in ("count", "soft", "seed", "program")
        }
        # The file is read only once, since it may be a pipe.
        data_options = (
            self._get_reading_options() if self.data is None else {"data": self._read_table(self.data, model)}
        )
        scores = dncm.evaluate(model, self.sizes or None, **data_options, **options)
        is_from_file = self.data is not None or not model.task.generates
        verdict = None if is_from_file else dncm.verdict(model, scores=scores, **options)
        failures = []
        if self.errors:
            sizes = None if is_from_file else scores["size"][scores.accuracy < 1].unique()
            failures = to_json_records(dncm.mistakes(model, sizes, **data_options, **options))
        if messages := scores.attrs.get("unknown"):
            _print_unknown_symbols(messages)
        if self.json:
            result: dict[str, Json] = {"task": model.task.name, "scores": to_json_records(scores)}
            if verdict is None:
                result["accuracy"] = compute_mean_accuracy(scores)
            else:
                result["verdict"] = verdict._asdict()
            result |= {str(name): value for name, value in scores.attrs.items() if name != "unknown"}
            if self.errors:
                result["errors"] = failures
            print(json.dumps(result, indent=2))
            return 0
        _print_scores(scores)
        if verdict is None:
            label = "In all" if self.data else "Held out"
            print(f"{label}: {format_overall_accuracy(scores)}.{format_row_notes(scores)}")
        else:
            print(verdict)
        if stopped_count := scores["stopped"].sum():
            print(
                f"The step limit stopped {stopped_count:,} of the runs, which count as not right. "
                f"{RAISE_LIMIT_ADVICE}"
            )
        _print_failures(failures)
        return 0


def _print_unknown_symbols(messages: list[str]) -> None:
    lines = [f"A symbol that the model lacks makes {len(messages):,} of the rows wrong:"]
    lines += messages[:_MAX_PRINTED_FAILURES]
    if len(messages) > _MAX_PRINTED_FAILURES:
        lines.append("... --errors --json lists all.")
    print_note("\n  ".join(lines))


def _print_scores(scores: pd.DataFrame) -> None:
    percentages = {name: scores[name].map(format_percentage) for name in ("accuracy", "symbol_accuracy")}
    zero_columns = [name for name in ("stopped", "unknown") if name in scores and not scores[name].any()]
    table = scores.assign(**percentages).drop(columns=zero_columns)
    print_table(list(table.columns), table.itertuples(index=False))


def _print_failures(failures: list[dict[str, Json]]) -> None:
    for row in failures[:_MAX_PRINTED_FAILURES]:
        answer = f"({row.get('unknown') or 'did not halt'})" if row["answer"] is None else row["answer"]
        print(f"\ninput     {row['input']}\nexpected  {row['expected']}\nanswer    {answer}")
    if len(failures) > _MAX_PRINTED_FAILURES:
        print(f"\n{len(failures) - _MAX_PRINTED_FAILURES} more are wrong; --json lists them all.")


@dataclass(frozen=True, kw_only=True)
class _InputOptions(_InferenceOptions):
    input: str | None = None
    """One problem: symbols separated by spaces."""
    input_file: Path | None = None
    """A file with one problem per line. - is standard input."""

    def _read_problems(self, task: dncm.Task, limit: limits.Limit) -> dict[int, dncm.Word]:
        if self.input_file is not None:
            return read_problems(self.input_file, task, limit, self.encoding)
        return {1: task.read(self.input or "", limit)}

    def _check_input_options(self, data: Path | None) -> None:
        """Raise `UserError` unless exactly one of --input, --input-file and --data is set."""
        if data is not None:
            if self.input is not None or self.input_file is not None:
                raise UserError("Pass only one of --input, --input-file and --data.")
            return
        if (self.input is None) == (self.input_file is None):
            raise UserError('Pass either --input "0 1 0 0" or --input-file FILE.')
        for name in self._get_reading_options().keys() - ({"encoding"} if self.input_file else set()):
            raise UserError(f"--{name} applies only to a file of examples. Pass one with --data.")
        if self.input and len(self.input.strip().splitlines()) > 1:
            raise UserError("--input has several lines. Pass one problem, or use --input-file.")


@dataclass(frozen=True, kw_only=True)
class Run(_InputOptions):
    """Print a run's answer to each problem."""

    data: Path | None = None
    """A file of examples, whose inputs are answered."""

    def execute(self) -> int:
        self._check_input_options(self.data)
        model = self._load_model(self.meshes)
        exit_code = 0
        runner = model.runner(soft=self.soft, task=model.task.select(self.program))
        if self.data is None:
            source = self.input_file
            problems = self._read_problems(runner.task, runner.limit)
        else:
            source = self.data
            problems = self._read_inputs(self.data, model, runner.task, runner.limit)
        for line, problem in problems.items():
            try:
                answer = runner.solve_problem(runner.read_problem(problem) if self.data else problem)
                print(runner.task.notation.spell(answer))
            except (dncm.DidNotHalt, UnknownSymbolError) as error:
                print()
                print_note(f"{source}, line {line}: {error}" if source else str(error))
                exit_code = 1
        return exit_code


@dataclass(frozen=True, kw_only=True)
class Show(_InputOptions):
    """Draw what a run does on one problem, what a task's teacher does, or the hints in a file.

    Without a problem, it draws the state diagram of an NTM's run directory.
    """

    run: Positional[Annotated[str, tyro.conf.arg(metavar="RUN|TASK|MACHINE")]]
    """A run directory, a task or, with --data, a machine."""
    out: Path
    """The picture to write: .png, .svg, or .html to step through."""
    teacher: str | None = None
    """With a task: which of its teachers to show."""
    data: Path | None = None
    """A file of examples: with a run, for one of its inputs, and otherwise for its hints."""
    line: int | None = None
    """The line of --data to draw. By default the first, or the first with hints."""
    tokens: Literal["words", "chars"] | None = None
    """How to split the file's text into symbols."""

    def execute(self) -> int:
        get_picture_format(self.out)
        check_replaceable(self.out)
        if (self.input, self.input_file, self.data) == (None, None, None) and not is_task_name(self.run):
            print(
                dncm.show(self._load_model(), soft=self.soft, **omit_none(teacher=self.teacher)).save(
                    self.out
                )
            )
            return 0
        self._check_input_options(self.data)
        if self.data is not None and not Path(self.run, "config.json").exists():
            options = omit_none(machine=self.machine, tokens=self.tokens) | self._get_reading_options()
            print(dncm.show_hints(self.run, self.data, self.line, **options).save(self.out))
            return 0
        subject: dncm.Task | dncm.Model
        if is_task_name(self.run):
            if self.step_limit is not None:
                raise UserError("--step-limit is for a run. For a teacher, raise the task's `step_limit`.")
            settings = omit_none(teacher=self.teacher, meshes=self.meshes, machine=self.machine)
            subject = task = create_spec(Request.from_options(self.run, settings)).task
        else:
            subject = self._load_model(self.meshes)
            settings = omit_none(teacher=self.teacher)
            task = subject.task
        if self.data is not None and isinstance(subject, dncm.Model):
            inputs = self._read_inputs(self.data, subject, task.select(self.program), limits.RUN_LENGTH_LIMIT)
            first_line = min(inputs)
            if (line := first_line if self.line is None else self.line) not in inputs:
                raise UserError(
                    f"{self.data} has no example on line {line}. Its first is on line {first_line}."
                )
            problem = inputs[line]
        else:
            problem, *others = self._read_problems(
                task.select(self.program), limits.RUN_LENGTH_LIMIT
            ).values()
            if others:
                raise UserError(
                    f"{self.input_file} contains {len(others) + 1} problems. A picture shows one."
                )
        print(dncm.show(subject, problem, soft=self.soft, program=self.program, **settings).save(self.out))
        return 0


@dataclass(frozen=True, kw_only=True)
class Extract(_RunOptions):
    """Write what an NTM or an NRAM learned as a standalone Python program."""

    out: Path
    """The program to write."""
    allow_inexact: bool = False
    """Write it even if it disagrees with the model on sampled problems."""

    def execute(self) -> int:
        if self.out.suffix != ".py":
            raise UserError(f"--out {self.out} is not the name of a Python file. End it in .py.")
        check_replaceable(self.out)
        source = dncm.extract(self._load_model(), allow_inexact=self.allow_inexact)
        write_result(self.out, source.encode())
        if warning := re.search(r"^This is an approximation\..*?$(?=\n\n)", source, re.DOTALL | re.MULTILINE):
            print_note(warning[0])
        print(self.out)
        return 0


@dataclass(frozen=True, kw_only=True)
class Verify(_ProgramOptions):
    """Prove a run correct at every size, or find a counterexample."""

    json: bool = False
    """Print JSON, with a list of the assumptions that remain."""
    certificate: Path | None = None
    """Write the proof to this file, for another program to check: as JSON, or for an NRAM as SMT-LIB."""

    def execute(self) -> int:
        if self.certificate:
            check_replaceable(self.certificate)
        result = dncm.verify(self._load_model(self.meshes), program=self.program)
        fields = omit_none(**result._asdict(), assumptions=result.assumptions)
        print(json.dumps(fields, indent=2) if self.json else result)
        if self.certificate:
            _write_certificate(self.certificate, result.certificate)
        return int(result.verdict == "refuted")


def _write_certificate(path: Path, certificate: Mapping[str, Json] | str | None) -> None:
    if certificate is None:
        print_note(f"There is no certificate, so {path} was not written.")
    elif isinstance(certificate, str):
        write_result(path, certificate.encode())
        print_note(f"Wrote {path}. An SMT solver must answer unsat to each of its queries.")
    else:
        write_result(path, json.dumps(certificate, separators=(",", ":")).encode())
        print_note(
            f"Wrote {path}. Check it with: {shlex.join(['python', check_certificate.__file__, str(path)])}"
        )
