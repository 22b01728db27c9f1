import subprocess
import sys
import time
from operator import itemgetter
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

import dncm
from dncm.datasets.batches.generated import GeneratedBatches
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.records import Cell, Result, SizeScore
from dncm.machines.npi.interpreter import Interpreter
from dncm.machines.npi.reference import TeacherPolicy
from dncm.registry import TASKS, find_task
from dncm.runs.request import Request
from dncm.training.gradient.trainer import create_batch_source
from dncm.training.selection import create_spec

DOCS = Path(__file__).parents[1] / "docs"
FORMAT_1 = Path(__file__).parent / "format-1"
NPI_TASKS = ["npi/add", "npi/bubblesort", "npi/max", "npi/cars"]
NRAM_TASKS = [name for name in TASKS if name.startswith("nram/")]


def create_untrained_run(task, **settings):
    """Return a task, an untrained machine for it, and their batch source."""
    spec = make_spec(task, **settings)
    machine = spec.initialize_machine()
    return spec.task, machine, GeneratedBatches(spec.task, machine, spec.settings)


def list_batch_examples(batches, step, updates=1):
    """Return the padded examples of the batches from `step` on."""
    (group,) = batches.draw_batches(range(step, step + updates))
    return [jax.tree.map(itemgetter(row), group) for row in range(len(group.example.episode.steps))]


def make_spec(subject, **options):
    """Return the spec of a run. An NTM is continuous unless `options` ask for the discrete one."""
    spec = create_spec(Request.from_options(subject, options))
    return create_spec(spec.request.with_settings(discrete=False)) if spec.settings.fallback else spec


def make_batch_source(subject, cache=None, **options):
    """Return the batch source of a run, for a machine whose weights are only shapes."""
    spec = make_spec(subject, **options)
    return create_batch_source(spec, eqx.filter_eval_shape(spec.initialize_machine), cache)


def open_dataset(subject, path, tokens=None, reading=(), **settings):
    """Return a file's dataset and its batch source."""
    spec = make_spec(subject, data=path, tokens=tokens, **dict(reading), **settings)
    return spec.dataset, create_batch_source(spec, eqx.filter_eval_shape(spec.initialize_machine))


def make_teacher_interpreter(name, teacher="recursive", **options):
    """Return an interpreter that runs the teacher of an NPI's task."""
    task = find_task(name)
    known = [slot for member in task.programs().values() for slot in member.slots]
    policy = TeacherPolicy(task.teachers_of(dncm.NPI)[teacher], task.environment, known)
    return Interpreter(task, policy, **options)


def assert_counterexample_fails(model, verification):
    assert verification.verdict == "refuted"
    problem = model.task.read(verification.counterexample)
    try:
        answer = dncm.run(model, problem)
    except dncm.DidNotHalt:
        answer = None
    assert answer != model.task.notation.to_list(model.task.solve(list(problem)).answer)


def list_arrays(tree):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)]


def are_arrays_identical(left, right):
    pairs = list(zip(list_arrays(left), list_arrays(right), strict=True))
    assert pairs, "there is no array to compare"
    return all(np.array_equal(a, b) for a, b in pairs)


def pad_tree(tree, extra):
    return jax.tree.map(lambda a: np.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1)) if a.ndim else a, tree)


def make_bit_task(sizes, teacher, specification=list, **fields):
    return dncm.Task(
        alphabet=[0, 1],
        sizes=sizes,
        generate=lambda rng, size: rng.integers(2, size=size).tolist(),
        specification=specification,
        teachers={dncm.NTM: teacher},
        **fields,
    )


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def start_cli_process(directory, line, setup_code=""):
    """Start a command in a process that handles SIGINT, even if the shell ignores it for the tests."""
    program = f"import signal, sys; signal.signal(2, signal.default_int_handler); {setup_code}\n"
    program += "from dncm.cli.main import main; sys.exit(main())"
    with (directory / "log").open("w") as log:
        return subprocess.Popen([sys.executable, "-c", program, *line.split()], cwd=directory, stderr=log)


TEACHER_FILE = """
import sys, dncm

def teacher(ntm):
    while ntm.symbol is not None:
        ntm.step()
    ntm.step()

def generate(rng, n):
    return ["a"] * n

def specification(word):
    return []

task = dncm.Task(
    alphabet="ab", sizes=[1, 2], generate=generate, specification=specification, teachers={dncm.NTM: teacher},
    silent_steps=0,
)
"""


def find_line_number(text, source):
    return source[: source.index(text)].count("\n") + 1


INJECTION_TEXT = "</script><img src=x onerror=alert(1)> $\\x_{ &"


OUTCOMES = {"none": "0001110", "corner": "1111101", "read": "0000"}


def make_sweep_results(task="ntm/copy"):
    """Return sweep results, with one digit of `OUTCOMES` for each seed. The `read` runs crashed."""
    return [
        Result(
            cell=Cell(
                task=task,
                machine="ntm",
                variant="default",
                settings={
                    "hints": hints,
                    "density": float(hints != "none"),
                    "hint_weight": 1.0,
                    "sizes": [8],
                },
            ),
            seed=seed,
            scores=[SizeScore(size=size, accuracy=float(outcome)) for size in (8, 16)],
            success=outcome == "1",
            updates=100 * seed if outcome == "1" else None,
            error=INJECTION_TEXT if hints == "read" else "",
        )
        for hints, outcomes in OUTCOMES.items()
        for seed, outcome in enumerate(outcomes)
    ]


MISSING_DIRECTORY = SweepDirectory("no such sweep")
