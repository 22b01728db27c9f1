"""Sweeps on real clusters, whose workers are separate processes."""

import csv
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import optax
import pandas as pd
import psutil
import pytest
from helpers import MISSING_DIRECTORY, read_directory, wait_until

import dncm
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.job import Job
from dncm.experiments.sweeps.pickling import pickle_by_value
from dncm.experiments.sweeps.records import Scoring
from dncm.registry import find_task

HOSTILE = "=1+1<script>alert(1)</script>$\\x_"
TASK = f"""
import functools, dncm, equinox as eqx, jax
from helper import flipped

@functools.cache
def length(size):
    return size

def teacher(ntm):
    while ntm.symbol is not None:
        ntm.step(store=ntm.symbol)
    ntm.step()
    ntm.step(emit=flipped(ntm.value))

def wrong(ntm):
    raise ValueError('=cmd|"<b>"\\n@here')

task = dncm.Task(
    name={HOSTILE!r}, alphabet=[0, 1], sizes=[1, 2], specification=lambda bits: [flipped(bits[-1])],
    generate=lambda rng, size: rng.integers(2, size=length(size)),
    teachers={{dncm.NTM: {{"right": teacher, "wrong": wrong}}}},
)

class Narrow(dncm.Controller):
    layer: eqx.nn.Linear
    state_size: int = eqx.field(static=True, default=0)

    def __init__(self, inputs, settings, *, key):
        self.layer = eqx.nn.Linear(inputs, settings.width, key=key)

    def __call__(self, seen, state):
        return jax.nn.tanh(self.layer(seen)), state

variants = {{"narrow": {{"controller": Narrow}}, "broken": {{"teacher": "wrong"}}}}
"""
GRID = "sweep ntm/copy --hints none address --density 0.5 1 --steps 300 --sizes 4 8 --count 20 --seeds 4"


def start_module(stack, directory, *arguments):
    directory.mkdir(exist_ok=True)
    with (directory / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", *arguments], cwd=directory, stdout=log, stderr=log)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


@pytest.fixture(scope="module")
def reference_sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweeps") / "unbroken"
    options = {
        "hints": ["none", "address"],
        "density": [0.5, 1],
        "steps": 300,
        "test_sizes": [8, 4],
        "count": 20,
    }
    return out, options, dncm.sweep("ntm/copy", out=out, seeds=4, workers=1, progress=False, **options)


def test_sweep_rows_match_train_and_evaluate(reference_sweep):
    out, _, table = reference_sweep
    columns = "task,machine,variant,hints,density,hint_weight,seed,size,accuracy,symbol_accuracy,error"
    assert (out / "results.csv").read_text().splitlines()[0] == f"{columns},success,updates,restarts"
    assert len(table) == 3 * 4 * 2  # one baseline serves both densities
    assert table.equals(table.sort_values(["hints", "density", "seed", "size"], ignore_index=True))
    for hints, density in (("none", 0), ("address", 0.5)):
        model = dncm.train("ntm/copy", hints=hints, density=density, steps=300, seed=2, progress=False)
        rows = table[(table.density == density) & (table.seed == 2)]
        assert (
            rows.symbol_accuracy.tolist() == dncm.evaluate(model, [4, 8], count=20).symbol_accuracy.tolist()
        )
    assert 0 < table.success.mean() < 1
    assert (
        table.success.tolist() == (table.groupby(["density", "seed"]).accuracy.transform("min") == 1).tolist()
    )


def test_sweep_resumes_after_worker_and_client_are_killed(reference_sweep, command, tmp_path):
    def list_result_files():
        return {file.name: file.stat().st_mtime_ns for file in tmp_path.glob("out/runs/*.json")}

    with ExitStack() as stack:
        sweep = psutil.Process(
            start_module(stack, tmp_path, "dncm", *f"{GRID} --out out --workers 1".split()).pid
        )
        wait_until(sweep.children)[0].kill()  # before it has joined
        wait_until(list_result_files)
        sockets = [
            connection for process in (sweep, *sweep.children()) for connection in process.net_connections()
        ]
        assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {
            "127.0.0.1"
        }
        for worker in sweep.children():
            worker.kill()
        before = len(list_result_files())
        wait_until(lambda: len(list_result_files()) > before + 2)
        workers = sweep.children()
        sweep.kill()
    wait_until(
        lambda: not any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers)
    )
    files_after_kill = list_result_files()
    assert len(files_after_kill) < 12

    status, output, progress = command(f"{GRID} --out out --workers 2")
    assert (status, "address, density 0.5" in output, "runs 12/12  0:00 left" in progress) == (0, True, True)
    assert files_after_kill.items() <= list_result_files().items()
    assert (tmp_path / "out/results.csv").read_bytes() == (reference_sweep[0] / "results.csv").read_bytes()


def test_sweep_resumes_only_with_matching_options(reference_sweep, tmp_path):
    out, options, table = reference_sweep
    before = {file: file.read_bytes() for file in out.rglob("*.*")}
    for change, message in [
        ({"steps": 200}, "steps 300, not 200, for ntm/copy"),
        ({"width": 9}, "width 50, not 9"),
        ({"soft": True}, "soft False, not True"),
        ({"hint_loss": lambda *_: 0.0}, "other code for ntm/copy"),
    ]:
        with pytest.raises(dncm.UserError, match=message):
            dncm.sweep("ntm/copy", out=out, **options | change)
    assert dncm.sweep("ntm/copy", out=out, seeds=2, **options | {"hint_weight": 3, "density": 1}).equals(
        table
    )
    assert {file: file.read_bytes() for file in out.rglob("*.*")} == before

    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(dncm.UserError, match="holds files that are not a sweep"):
        dncm.sweep("ntm/copy", out=tmp_path)
    assert read_directory(tmp_path) == {"notes.txt": b"mine"}


def test_user_code_reaches_workers_in_other_directories(command, tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "helper.py").write_text("def flipped(bit):\n    return 1 - bit\n")
    with ExitStack() as stack:
        loopback_options = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        start_module(
            stack, tmp_path / "scheduler", "distributed.cli.dask_scheduler", "--port", "0", *loopback_options
        )
        address = wait_until(
            lambda: re.search(r"tcp://127.0.0.1:\d+", (tmp_path / "scheduler/log").read_text())
        )[0]
        for name in ("one", "two"):
            start_module(
                stack,
                tmp_path / name,
                "distributed.cli.dask_worker",
                address,
                "--nthreads",
                "1",
                "--no-nanny",
                *loopback_options,
            )
        wait_until(
            lambda: (tmp_path / "scheduler/log").read_text().count("Starting worker compute stream") == 2
        )
        line = "sweep task.py:task --variants task.py:variants --steps 300 --sizes 9 --out out"
        line += f" --scheduler {address}"
        status, _, notes = command(f"{line} --seeds 1")
        assert (status, "1 of the runs crashed" in notes) == (1, True)
        first = {
            file: file.read_bytes() for file in tmp_path.glob("out/runs/*") if "narrow" in file.read_text()
        }

        (tmp_path / "task.py").write_text(f"# only a comment\n{TASK}")
        assert command(f"{line} --seeds 2")[0] == 1
        assert all(file.read_bytes() == content for file, content in first.items())
        (tmp_path / "task.py").write_text(TASK.replace("jax.nn.tanh", "jax.nn.relu"))
        assert "other code for the variant narrow" in command(line)[2]

    with (tmp_path / "out/results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["variant"], row["seed"], row["accuracy"], row["success"]) for row in rows] == [
        ("broken", "0", "0.0", "False"),
        ("broken", "1", "0.0", "False"),
        ("narrow", "0", "1.0", "True"),
        ("narrow", "1", "1.0", "True"),
    ]
    assert {row["task"] for row in rows} == {f"'{HOSTILE}"}
    assert re.search(r'task.py, line \d+: ValueError: =cmd\|"<b>" @here', rows[0]["error"])


def test_unreachable_scheduler_fails_within_15_seconds(command, tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))  # and never listens
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        start_time = time.monotonic()
        status, _, message = command(f"sweep ntm/copy --out out --scheduler {address}")
    assert (status, f"Cannot reach a scheduler at {address}" in message) == (2, True)
    assert time.monotonic() - start_time < 15
    assert not (tmp_path / "out/sweep.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hints adress", "Unknown hint kind 'adress'. Did you mean 'address'?"),
        ("--density 0.5 2", "density cannot be 2.0"),
        ("--set widht=3,4", "Did you mean 'width'?"),
        ("--set seed=3", "A sweep takes no seed"),
        ("--seeds 0", "Cannot take 0 seeds"),
        ("--seeds 99999999", "This grid has 99,999,999 runs"),
        ("--sizes 0", "sizes to test on cannot be 0"),
        ("--sizes 20000 --soft", "past the limit of 10,000"),
        ("--workers 0", "Give --workers from 1"),
        ("--machine nram", "has an alphabet"),
        ("--variants wide", "The variants cannot be 'wide'"),
    ],
)
def test_invalid_request_creates_no_directory(command, tmp_path, options, message):
    status, _, output = command(f"sweep ntm/copy --out out {options}")
    assert (status, message in output) == (2, True)
    assert not (tmp_path / "out").exists()


def test_plan_omits_unsupported_hints_and_groups_by_compilation():
    options = {"hints": ["none", "corner", "full"], "width": [8, 9], "hint_weight": [1, 2]}
    planned, notes = plan_cells([Grid(["ntm/copy", "nram/copy"], options)], 1, Scoring(), MISSING_DIRECTORY)
    cells = pd.DataFrame(
        {"task": entry.cell.task, "group": entry.group, **entry.cell.settings} for entry in planned
    )
    assert cells.groupby("task").size().to_dict() == {"ntm/copy": 6, "nram/copy": 10}
    assert len(cells[["task", "width", "group"]].drop_duplicates()) == cells.group.nunique() == 4
    assert notes == ["Left out: hints full for ntm/copy on ntm."]


def test_batched_seeds_match_separate_runs(reference_sweep):
    scoring = SweepDirectory(reference_sweep[0]).read_scoring()
    ((planned,), _) = plan_cells(
        [Grid(["ntm/copy"], {"steps": 300, "hints": "address"})], 2, scoring, MISSING_DIRECTORY
    )
    results = Job(
        planned.cell, (0, 1), planned.sizes, scoring, pickle_by_value((planned.request, None))
    ).run_seeds()
    unbatched = reference_sweep[2].query("density == 1 and seed < 2")
    assert [score.symbol_accuracy for result in results for score in result.scores] == pytest.approx(
        unbatched.symbol_accuracy.tolist(), abs=0.02
    )
    assert [result.updates for result in results] == [
        None if pd.isna(count) else count for count in unbatched.updates[::2]
    ]


def test_success_requires_every_size():
    task = replace(find_task("ntm/copy"), name="first-eight", specification=lambda bits: bits[:8])
    scoring = Scoring(sizes=(8, 9), count=10)
    (planned,), _ = plan_cells([Grid([task], {"steps": 600})], 1, scoring, MISSING_DIRECTORY)
    (result,) = Job(
        planned.cell, (0,), planned.sizes, scoring, pickle_by_value((planned.request, None))
    ).run_seeds()
    assert ([score.accuracy for score in result.scores], result.success) == ([1, 0], False)


def test_cells_differing_only_in_user_code_are_rejected(tmp_path):
    with pytest.raises(dncm.UserError, match="Give each a name as a variant"):
        dncm.sweep("ntm/copy", out=tmp_path, optimiser=[optax.adam(0.1), optax.adam(0.2)])
