"""Run directories of format 1, which older code wrote. The stored samples must not be regenerated."""

import json
import shutil
from dataclasses import replace

import pydantic
import pytest
from helpers import FORMAT_1, are_arrays_identical, make_spec, read_directory

import dncm
from dncm.core.training_settings import TrainingSettings
from dncm.machines.baselines.dngpu import DNGPU
from dncm.registry import find_task
from dncm.runs.migrations import IMPLIED_TRAINING_SETTINGS, migrate_settings

SAMPLES = FORMAT_1.with_name("format-1-by-commit")
COMMITS = ["f97303f", "76c48a8", "5552e9b"]
ANSWERS = json.loads((FORMAT_1 / "answers.json").read_text())
REPEAT_COPY_RUN = "ntm-repeat-copy-twice"


def compute_answers(model, name):
    return {problem: dncm.run(model, problem) for problem in ANSWERS[name]}


@pytest.mark.parametrize("name", ANSWERS)
def test_format_1_model_keeps_answers_after_resume(name, tmp_path):
    directory = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    model = dncm.load(directory)
    assert compute_answers(model, name) == ANSWERS[name]
    dncm.train(model.task, out=directory, resume=True, progress=False)
    assert compute_answers(dncm.load(directory), name) == ANSWERS[name]


def test_format_1_answers_depend_on_ring_cells(tmp_path):
    config = shutil.copytree(FORMAT_1 / REPEAT_COPY_RUN, tmp_path / "run") / "config.json"
    stored = json.loads(config.read_text())
    config.write_text(json.dumps(stored | {"settings": stored["settings"] | {"ring_cells": "3n+4"}}))
    assert compute_answers(dncm.load(config.parent), REPEAT_COPY_RUN) != ANSWERS[REPEAT_COPY_RUN]
    assert dncm.load(FORMAT_1 / REPEAT_COPY_RUN).shape.ring_cells == "2n+2"


def test_format_1_merge_is_proved():
    assert dncm.verify(dncm.load(FORMAT_1 / "nram-merge")).verdict == "proved"


@pytest.mark.parametrize("commit", COMMITS)
@pytest.mark.parametrize(
    ("name", "task", "machine"),
    [("run-ntm", "ntm/copy", "NamedNTM"), ("run-dngpu", "nram/increment", "NamedDNGPU")],
)
def test_subclass_run_loads_without_writing_and_resumes(commit, name, task, machine, tmp_path):
    directory = shutil.copytree(SAMPLES / commit / name, tmp_path / name)
    machine = f"{SAMPLES}/machines.py:{machine}"
    before = read_directory(directory)
    model = dncm.load(directory, machine=machine)
    assert read_directory(directory) == before
    assert not getattr(model.shape, "discrete", False)
    resumed = dncm.train(task, machine=machine, out=directory, resume=True, progress=False)
    assert are_arrays_identical(resumed.machine, model.machine)
    assert dncm.load(directory, machine=machine).shape == model.shape


@pytest.mark.parametrize(
    ("base", "task", "name", "new_default", "expected"),
    [
        (dncm.NTM, "ntm/copy", "ring_cells", "4n+1", "2n+2"),
        (dncm.NTM, "ntm/associative-recall", "ring_cells", "4n+1", None),
        (dncm.NRAM, "nram/copy", "last_corner", "working", "halting"),
        (DNGPU, "nram/copy", "encoding", "one-hot", "binary"),
        (dncm.LSTM, "ntm/copy", "encoding", "user-defined", "user-defined"),
    ],
)
def test_implied_setting_is_independent_of_field_default(base, task, name, new_default, expected):
    settings_class = pydantic.create_model(
        "Settings", __base__=base.Settings, __module__=__name__, **{name: (str | None, new_default)}
    )

    class Subclass(base):
        Settings = settings_class

    assert migrate_settings({}, find_task(task), Subclass)[name] == expected


def test_every_training_setting_has_an_implied_value():
    assert TrainingSettings.model_fields.keys() == {*IMPLIED_TRAINING_SETTINGS, "seed", "sizes"}


def test_null_setting_of_another_task_is_dropped():
    assert "meshes" not in migrate_settings({"meshes": None}, find_task("npi/add"), dncm.NPI)
    assert "meshes" in migrate_settings({"meshes": None}, find_task("npi/cars"), dncm.NPI)


def test_memory_size_overrides_subclass_ring_cells():
    class Wide(dncm.NTM):
        class Settings(dncm.NTM.Settings):
            ring_cells: str | None = "4n+1"

    assert make_spec("ntm/associative-recall", machine=Wide, hints="none").shape.ring_cells is None


@pytest.mark.parametrize(
    ("name", "fields", "settings", "expected_setting", "expected_cell_count"),
    [
        ("ntm/copy", {}, {}, "2n+2", 22),
        ("ntm/copy", {}, {"ring_cells": " n + 5"}, "n+5", 15),
        ("ntm/repeat-copy-twice", {}, {}, "3n+4", 34),
        ("ntm/repeat-copy-twice", {"memory_size": 50}, {}, None, 50),
    ],
)
def test_config_records_ring_cells(name, fields, settings, expected_setting, expected_cell_count):
    spec = make_spec(replace(find_task(name), **fields), hints="none", **settings)
    assert spec.to_config().settings["ring_cells"] == expected_setting
    assert len(spec.initialize_machine().episode(spec.task, (0,) * 10).setup) == expected_cell_count


@pytest.mark.parametrize(
    ("task", "ring_cells", "message"),
    [
        ("ntm/copy", "n-1", "as in 3n+4"),
        ("ntm/copy", "2n", "a constant of 1 or more"),
        ("ntm/copy", "999999999999n+1", "Lower `ring_cells`"),
        ("ntm/associative-recall", "5n+1", "has a `memory_size`"),
    ],
)
def test_invalid_ring_cells_is_rejected(command, task, ring_cells, message):
    status, _, stderr = command(f"train {task} --out run --set ring_cells={ring_cells}")
    assert (status, message in stderr) == (2, True)
