"""Sweep directories of format 1, which older code wrote. The stored samples must not be regenerated."""

import json
import shutil

import pandas as pd
import pytest
from helpers import FORMAT_1

import dncm
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.formatting import format_csv
from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.migrations import complete_results
from dncm.experiments.sweeps.records import Cell, Result, Scoring, SizeScore
from dncm.experiments.sweeps.results import Results, read_latest_results

SAMPLES = FORMAT_1.with_name("format-1-by-commit")
MACHINES = f"{SAMPLES}/machines.py"
COMMON_OPTIONS = {"tasks": "ntm/copy", "seeds": 1, "steps": 100, "width": 4, "test_sizes": [3], "count": 4}
# By name, the other arguments with which each sample was written.
SAMPLE_OPTIONS = {
    "sweep-subclasses": {
        "variants": {
            "named": {"machine": f"{MACHINES}:NamedNTM"},
            "unnamed": {"machine": f"{MACHINES}:UnnamedNTM"},
        }
    },
    "sweep-methods": {"hints": ["none", "imitation"]},
    "sweep-file": {
        "tasks": "ntm",
        "data": [([int(bit) for bit in f"{number % 40:b}"],) * 2 for number in range(120)],
        "steps": 0,
        "test_sizes": (),
        "count": 100,
    },
    "sweep-memory-size": {"tasks": "ntm/associative-recall", "hints": "none", "steps": 0},
    "sweep-dngpu": {"tasks": "nram/increment", "machine": f"{MACHINES}:NamedDNGPU", "steps": 0},
}
SWEEPS = sorted(path.relative_to(SAMPLES).as_posix() for path in SAMPLES.glob("*/sweep-*"))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def resume_sample(directory, **options):
    options = COMMON_OPTIONS | SAMPLE_OPTIONS[directory.name] | options
    return dncm.sweep(out=directory, workers=1, progress=False, **options)


@pytest.fixture
def copy_sample(tmp_path):
    return lambda name: shutil.copytree(SAMPLES / name, tmp_path / name)


@pytest.mark.parametrize("name", SWEEPS)
def test_reading_gives_stored_table_and_writes_nothing(name, copy_sample):
    directory = copy_sample(name)
    before = read_files(directory)
    SweepDirectory(directory).read_scoring()
    table = Results(read_latest_results(SweepDirectory(directory))).table
    assert read_files(directory) == before
    assert format_csv(table) == (directory / "results.csv").read_text()


@pytest.mark.parametrize("name", SWEEPS)
def test_resume_trains_nothing(name, copy_sample, monkeypatch):
    directory = copy_sample(name)
    monkeypatch.setattr("dncm.experiments.sweeps.session.connect_cluster", lambda *_: pytest.fail("trained"))
    resume_sample(directory)
    assert (directory / "results.csv").read_text() == (SAMPLES / name / "results.csv").read_text()


def test_extension_keeps_continuous_subclass_and_replaces_failed_run(copy_sample):
    directory = copy_sample("5552e9b/sweep-subclasses")
    failed_path, finished_path = sorted(directory.glob("runs/*"))
    failed_path.write_text(json.dumps(json.loads(failed_path.read_text()) | {"error": "Out of memory."}))
    finished = finished_path.read_bytes()
    table = resume_sample(directory, seeds=2)
    assert table[["hints", "error"]].to_numpy().tolist() == [["address", ""]] * 4
    assert len(list(directory.glob("runs/*"))) == 4
    assert not failed_path.exists()
    assert finished_path.read_bytes() == finished
    config = json.loads((directory / "sweep.json").read_text())
    assert (config["format"], config["pinned"]["continuous_machines"]) == (2, ["named-ntm", "ntm"])
    assert resume_sample(directory, seeds=2).equals(table)


@pytest.mark.parametrize(
    ("name", "expected_method", "expected_repeats"),
    [("f97303f/sweep-subclasses", "gradient", 1), ("76c48a8/sweep-subclasses", "imitation", 16)],
)
def test_pinned_defaults_outlive_format_1_results(name, expected_method, expected_repeats, copy_sample):
    directory = SweepDirectory(copy_sample(name))
    directory.write_scoring(directory.read_scoring())
    shutil.rmtree(directory.path / "runs")
    grids = [Grid(["ntm/copy"]), Grid(["ntm/copy"], {"hints": "read"})]
    (default, hinted), _ = plan_cells(grids, 1, Scoring(), directory)
    assert (default.cell.method, hinted.cell.settings["repeats"]) == (expected_method, expected_repeats)


def test_extension_of_file_sweep_counts_distinct_examples(copy_sample):
    table = resume_sample(copy_sample("76c48a8/sweep-file"), seeds=2)
    problem_counts = table.groupby("seed")["problems"].sum()
    assert problem_counts[0] == problem_counts[1]


def test_method_is_inferred(copy_sample):
    results = read_latest_results(SweepDirectory(copy_sample("76c48a8/sweep-methods")))
    methods = {result.cell.settings["hints"]: result.cell.method for result in results}
    assert methods == {"none": "gradient", "imitation": "imitation"}


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format": 3}', "Upgrade dncm"), ("[]", "sweep.json is damaged"), ('{"count": 0}', "damaged: count")],
)
def test_invalid_sweep_config_is_reported(content, message, tmp_path):
    (tmp_path / "sweep.json").write_text(content)
    with pytest.raises(dncm.UserError, match=message):
        dncm.report(tmp_path)


def test_builtin_sweep_resumes_without_training(command, tmp_path):
    shutil.copytree(FORMAT_1 / "sweep", tmp_path / "out")
    options = "--steps 200 --sizes 4 8 --count 10 --seeds 2 --hints none corner"
    status, _, progress = command(f"sweep ntm/copy --out out {options}")
    assert (status, progress) == (0, "")
    expected = pd.read_csv(FORMAT_1 / "sweep/results.csv")
    assert pd.read_csv(tmp_path / "out/results.csv")[expected.columns].equals(expected)


def test_sweep_keeps_ring_cells_and_last_corner(command, tmp_path):
    shutil.copytree(FORMAT_1 / "sweep-corners", tmp_path / "out")
    options = "--hints corner --steps 100 --sizes 4 --count 10 --seeds 1 --out out"
    assert command(f"sweep ntm/repeat-copy-twice nram/increment {options}")[::2] == (0, "")
    assert len(pd.read_csv(tmp_path / "out/results.csv")) == 2
    assert command(f"sweep nram/increment {options} --set last_corner=working")[0] == 0
    assert set(pd.read_csv(tmp_path / "out/results.csv")["last_corner"].dropna()) == {"halting", "working"}


@pytest.mark.parametrize(("later_value", "expected"), [("3n+4", ["2n+2", "3n+4"]), (None, [])])
def test_absent_ring_cells_is_implied_for_user_machine(later_value, expected):
    results = [
        Result(
            format=1,
            cell=Cell(task="user", machine="user", variant="default", settings=settings),
            seed=0,
            scores=[SizeScore(size=1)],
        )
        for settings in ({"hints": "none"}, {"hints": "read", "ring_cells": later_value})
    ]
    assert list(Results(complete_results(results, [])).runs.get("ring_cells", [])) == expected
