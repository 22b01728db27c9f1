"""The commands. Each is a frozen dataclass of its options that calls the public API and prints."""

import ast
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Protocol

import tyro
from tyro.conf import Positional

import dncm
from dncm.catalogue import read_catalogue
from dncm.cli.experiment_commands import Advise, Report, Reproduce, Sweep
from dncm.cli.options import Assignments, ReadingOptions, omit_none, parse_assignments
from dncm.cli.printing import (
    compute_mean_accuracy,
    format_overall_accuracy,
    format_row_notes,
    format_sizes,
    print_table,
)
from dncm.cli.run_commands import Eval, Extract, Run, Show, Verify
from dncm.core.errors import format_percentage
from dncm.core.types import SettingValue
lazy from dncm.experiments.papers.demo import PROBLEM
lazy from dncm.training.validation import CheckResult


class Command(Protocol):
    """A dataclass whose fields are options. Its docstring and those of its fields are the help text."""

    def execute(self) -> int:
        """Run the command, and return the exit code."""


@dataclass(frozen=True)
class Demo:
    """Train with and without three traces, then print the learned algorithm and its proof."""

    out: Path = Path("runs/demo")
    """The output directory for the two runs and their files."""
    steps: int | None = None
    """The maximum number of updates for each run."""

    def execute(self) -> int:
        print(
            "Two neural machines learn to copy arrays of up to 6 numbers. The first gets only inputs\n"
            "and outputs. The second also gets 3 traces: the steps that a short program took on 3 inputs.\n",
            flush=True,
        )
        scores, picture, page, program, verification = dncm.demo(self.out, **omit_none(steps=self.steps))
        print(f"\nRight answers on {scores.problems[0]} arrays of {scores['size'][0]:,} numbers:\n")
        print_table(
            ["traces", "right"], zip(scores.traces, map(format_percentage, scores.accuracy), strict=True)
        )
        source = program.read_text(encoding="utf-8")
        run_function = next(node for node in ast.parse(source).body if getattr(node, "name", "") == "run")
        algorithm = ast.get_source_segment(source, run_function) or ""
        print("\nThe algorithm, read off the second one's weights. Cell 0 says where the array ends:\n")
        print(f"{textwrap.indent(algorithm, '    ')}\n")
        print(textwrap.fill(str(verification).splitlines()[0], 100))
        command = "dncm" if shutil.which("dncm") else f"{os.path.relpath(sys.executable)} -m dncm"
        print(f"\nWatch it step by step: {page}, or all at once: {picture}\nThe whole program: {program}")
        print(f'Run it yourself: {command} run {scores.run[1]} --input "{PROBLEM}"')
        return 0


@dataclass(frozen=True)
class Tasks:
    """List the built-in tasks."""

    json: bool = False
    """Print JSON."""

    def execute(self) -> int:
        tasks = read_catalogue()
        if self.json:
            print(json.dumps(tasks, indent=2))
        else:
            rows = ((task["task"], format_sizes(task["sizes"]), task["description"]) for task in tasks)
            print_table(["task", "sizes", "answer"], rows)
        return 0


@dataclass(frozen=True, kw_only=True)
class Train(ReadingOptions):
    """Train a machine on a task. An omitted option takes the task's default."""

    task: Positional[Annotated[str, tyro.conf.arg(metavar="TASK")]]
    """A name from `dncm tasks`, or path/to/file.py:name. With --data, a machine such as ntm or nram."""
    out: Path
    """The run directory to write."""
    data: Path | None = None
    """A file of examples to train on: a table, or JSON Lines with any hints. - is standard input."""
    tokens: Literal["words", "chars"] | None = None
    """How to split the file's text into symbols. By default, into words."""
    machine: str | None = None
    """ntm, nram, npi, lstm, memory-network, transformer, seq2seq, dngpu, or path/to/file.py:name."""
    method: str | None = None
    """gradient, imitation, or path/to/file.py:name. By default, imitation where there are whole traces."""
    hints: str | None = None
    """none; for the NTM imitation, read, write, address, corner, value, addr+val or output; for the NRAM
    single-hint, corner, single-step, full or imitation; for the NPI only full; for the LSTM state; for the
    memory network attention; with --data, given."""
    teacher: str | None = None
    """The teacher that provides the hints. For the NPI: recursive or looping."""
    extend: Annotated[str | None, tyro.conf.arg(name="from", metavar="RUN")] = None
    """For npi/max: the run to add programs to. Without it, a sorter is trained first."""
    meshes: Path | None = None
    """For cars: a directory of .glb, .gltf or .obj files, instead of generated cars."""
    density: float | None = None
    """The fraction of examples that get hints."""
    traces: int | None = None
    """The maximum number of examples to run the teacher on, instead of --density."""
    hint_weight: float | None = None
    """The weight of the hint loss (lambda)."""
    seed: int | None = None
    """The random seed for the initial weights, the examples and the noise."""
    steps: int | None = None
    """The maximum number of updates, over all restarts."""
    batch_size: int | None = None
    """The number of examples per update."""
    example_noise: float | None = None
    """The fraction of examples with one wrong symbol in the answer."""
    hint_noise: float | None = None
    """The fraction of hints that are wrong."""
    set: Assignments = field(default_factory=list)
    """Any setting of config.json, as in: --set controller=lstm sizes=1-8."""
    resume: bool = False
    """Continue the run in --out, or start it if there is none."""
    overwrite: bool = False
    """Replace the run in --out."""

    def execute(self) -> int:
        checks: list[CheckResult] = []
        model = dncm.train(**_collect_options(self) | self._get_reading_options(), on_check=checks.append)
        print(f"Trained {self.data or self.task} for {_describe_training(model)}: {self.out}")
        if model.kept and (held_out := model.kept.list_held_out_rows()):
            print(_describe_held_out_scores(model, held_out))
        elif model.kept:
            print(f"Nothing was held out: {model.kept.reason}. To score the run, use eval --data.")
        print(*checks)
        return 0


def _describe_training(model: dncm.Model) -> str:
    text = f"{model.step} steps"
    if model.restarts:
        text += f", with {model.restarts} {'restart' if model.restarts == 1 else 'restarts'}"
    if model.traces:
        text += f", on {model.traces:,} {'trace' if model.traces == 1 else 'traces'}"
        if path_count := model.reports[-1].paths:
            text += f", {path_count:,} of them synthetic paths for the proof"
    return text


def _describe_held_out_scores(model: dncm.Model, held_out: list[dncm.Case]) -> str:
    """Evaluate `model` on `held_out`, and format its rounded score and, if it differs, its soft score."""
    rounded_scores = dncm.evaluate(model, data=held_out, soft=False)
    soft_scores = dncm.evaluate(model, data=held_out, soft=True)
    text = format_overall_accuracy(rounded_scores)
    if format_overall_accuracy(soft_scores) != text:
        text += f", and {format_percentage(compute_mean_accuracy(soft_scores))} with --soft"
    return f"Held out: {text}.{format_row_notes(rounded_scores)}"


@dataclass(frozen=True)
class Export:
    """Write a task's examples and hints as a file that `train --data` takes."""

    task: Positional[Annotated[str, tyro.conf.arg(metavar="TASK")]]
    """A name from `dncm tasks`, or path/to/file.py:name."""
    out: Path
    """The file to write: .jsonl, or .csv without hints."""
    count: int = 1000
    """The number of examples, spread evenly over the task's sizes."""
    hints: str | None = None
    """The hint kind, as for train."""
    density: float | None = None
    """The fraction of examples that get hints."""
    machine: str | None = None
    """The machine to write hints for."""
    teacher: str | None = None
    """The teacher that provides the hints."""
    program: str | None = None
    """For a task with several programs: the one to export."""
    seed: int | None = None
    """The random seed for the examples."""
    set: Assignments = field(default_factory=list)
    """Any setting, as in: --set sizes=100."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def execute(self) -> int:
        print(dncm.export(**_collect_options(self)))
        return 0


def _collect_options(command: Train | Export) -> dict[str, SettingValue]:
    """Return the keyword arguments for the Python API: the options that are not None, and those of --set."""
    options = omit_none(**vars(command))
    for key, value in parse_assignments(options.pop("set"), options):
        options[key] = value
    return options


COMMANDS: dict[str, Callable[..., Command]] = {
    "demo": Demo,
    "tasks": Tasks,
    "train": Train,
    "eval": Eval,
    "run": Run,
    "show": Show,
    "extract": Extract,
    "export": Export,
    "verify": Verify,
    "sweep": Sweep,
    "report": Report,
    "reproduce": Reproduce,
    "advise": Advise,
}
