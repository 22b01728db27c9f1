import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import FORMAT_1, are_arrays_identical, read_directory, start_cli_process

import dncm
from dncm.registry import find_task
from dncm.runs.directory import RunDirectory

STEPS = 300


def train_copy(out, **options):
    return dncm.train(
        "ntm/copy", out=out, **{"steps": STEPS, "hints": "address", "progress": False, **options}
    )


def assert_same_run(actual, expected):
    assert (actual / "checkpoint.safetensors").read_bytes() == (
        expected / "checkpoint.safetensors"
    ).read_bytes()
    curves = [dncm.load(directory).metrics.drop(columns="seconds") for directory in (actual, expected)]
    assert curves[0].equals(curves[1])


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    train_copy(directory)
    return directory


@pytest.fixture
def run_directory(reference_run, tmp_path):
    return Path(shutil.copytree(reference_run, tmp_path / "run"))


class SimulatedKill(BaseException):
    """Ends training without being handled, as a signal would."""


@pytest.mark.parametrize("write_count", range(6))
def test_resume_after_kill_at_each_write_is_identical(write_count, reference_run, tmp_path, monkeypatch):
    allowed = iter(range(write_count))

    def interrupt_fsync(descriptor):
        if next(allowed, None) is None:
            os.ftruncate(descriptor, 10)
            raise SimulatedKill

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupt_fsync)
        with pytest.raises(SimulatedKill):
            train_copy(tmp_path)
    if (tmp_path / "metrics.jsonl").exists():
        os.truncate(tmp_path / "metrics.jsonl", max((tmp_path / "metrics.jsonl").stat().st_size - 20, 0))
    train_copy(tmp_path, resume=True)
    assert_same_run(tmp_path, reference_run)


@pytest.mark.skipif(sys.platform == "win32", reason="signals are POSIX")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_resume_after_signal_is_identical(signal_name, copy_run, tmp_path):
    with start_cli_process(
        tmp_path.parent, f"train ntm/copy --hints address --steps 600 --out {tmp_path.name}"
    ) as process:
        metrics = tmp_path / "metrics.jsonl"
        while process.poll() is None and not (metrics.exists() and metrics.read_bytes().count(b"\n") >= 2):
            time.sleep(0.005)
        process.send_signal(getattr(signal, signal_name))
        assert process.wait(2) == (130 if signal_name == "SIGINT" else -9)
    assert 0 < dncm.load(tmp_path).step < 600
    dncm.train("ntm/copy", out=tmp_path, resume=True, progress=False)
    assert_same_run(tmp_path, copy_run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already holds a run"),
        ({"resume": True, "seed": 1}, "holds a run with seed 0, not 1"),
        ({"resume": True, "steps": 900}, "steps 300, not 900"),
        ({"resume": True, "overwrite": True}, "Choose one"),
        ({"overwrite": True, "hints": "corners"}, "Did you mean 'corner'"),
    ],
)
def test_rejected_request_leaves_run_unchanged(run_directory, options, message):
    before = read_directory(run_directory)
    with pytest.raises(dncm.UserError, match=message):
        train_copy(run_directory, **options)
    assert read_directory(run_directory) == before


def test_overwrite_keeps_old_run_until_first_checkpoint(run_directory):
    before = read_directory(run_directory)
    with pytest.raises(dncm.UserError, match=r"test_run_directory.py, line \d+: TypeError"):
        train_copy(run_directory, overwrite=True, hint_loss=lambda: 0)
    with pytest.raises(dncm.Diverged):
        train_copy(run_directory, overwrite=True, learning_rate=1e38)
    assert read_directory(run_directory) == before


@pytest.mark.parametrize("rename_count", range(9))
def test_overwrite_is_atomic(rename_count, run_directory, tmp_path, monkeypatch):
    old = dncm.load(run_directory)
    new = train_copy(None, seed=1, steps=100)
    allowed = iter(range(rename_count))

    def make_interruptible(rename):
        def rename_or_raise(*paths):
            if next(allowed, None) is None:
                raise SimulatedKill
            return rename(*paths)

        return rename_or_raise

    with monkeypatch.context() as patch, suppress(SimulatedKill):
        for name in ("rename", "replace"):
            patch.setattr(os, name, make_interruptible(getattr(os, name)))
        train_copy(run_directory, overwrite=True, seed=1, steps=100)
    expected = old if rename_count < 4 else new
    for model in (
        dncm.load(run_directory),
        dncm.train("ntm/copy", out=run_directory, resume=True, progress=False),
        dncm.load(run_directory),
    ):
        assert (model.settings, len(model.reports)) == (expected.settings, len(expected.reports))
        assert are_arrays_identical(model.machine, expected.machine)


TASK_SOURCE = """
import dncm
KEPT, seen, calls = 2, {}, 0

def first(word):
    global calls
    calls += 1
    seen[tuple(word)] = word[:KEPT]
    return seen[tuple(word)]

def idle(npi):
    return None

task = dncm.Task(
    alphabet="ab", sizes=[2], generate=lambda rng, n: rng.choice(["a", "b"], n), specification=first,
    teachers={dncm.NTM: {}, dncm.NPI: dncm.Programs(IDLE=idle)}, description="the start",
)
"""


@pytest.mark.parametrize(
    ("old", "new", "edited_field"),
    [
        ("import dncm", "# Moves every line.\n\nimport dncm", None),
        ("the start", "a prefix", None),
        ("def idle(npi):", 'def idle(npi):\n    "Does nothing."', None),
        ("= 2, {}", "= 1, {}", "specification"),
        ("[:KEPT]", "[-KEPT:]", "specification"),
        ('["a", "b"]', '["a"]', "generate"),
        ("return None", "npi.call('IDLE')", "teachers"),
        ("sizes=[2]", "sizes=[2], silent_steps=1", "silent_steps"),
    ],
)
def test_resume_rejects_only_semantic_edits(old, new, edited_field, tmp_path):
    file = tmp_path / "mine.py"
    options = {"out": tmp_path / "run", "resume": True, "progress": False}
    file.write_text(TASK_SOURCE)
    for _ in range(2):  # the second time, the task has filled its cache
        dncm.train(f"{file}:task", steps=0, **options)
    before = read_directory(options["out"])
    file.write_text(TASK_SOURCE.replace(old, new))
    with (
        pytest.raises(dncm.UserError, match=f"other code for the task's {edited_field}")
        if edited_field
        else nullcontext()
    ):
        dncm.train(f"{file}:task", **options)
    assert read_directory(options["out"]) == before


@pytest.fixture
def public_directory():
    """Only its owner can enter `tmp_path`, so every file there is private whatever its mode."""
    if sys.platform == "win32":
        pytest.skip("modes are POSIX")
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Path(directory)
    os.umask(umask)


@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "expected"),
    [(0o755, 0o644, 0o644), (0o755, 0o640, 0o600), (0o750, 0o644, 0o600)],
    ids=oct,
)
def test_run_inherits_privacy_of_example_file(
    public_directory, tmp_path, directory_mode, file_mode, expected
):
    file = dncm.export("ntm/copy", public_directory / "rows.csv", count=50)
    file.chmod(file_mode)
    public_directory.chmod(directory_mode)
    for overwrite in (False, True):
        dncm.train("ntm", data=file, steps=0, out=tmp_path, overwrite=overwrite, progress=False)
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("[!.]*")} == {expected}


def test_stored_examples_are_reported_and_deleted_on_overwrite(command, tmp_path):
    dncm.export("ntm/copy", tmp_path / "rows.csv", count=50)
    status, _, notes = command("train ntm --data rows.csv --steps 0 --out run")
    assert (status, "kept-examples.json keeps" in notes, "rows of rows.csv" in notes) == (0, True, True)
    assert (tmp_path / "run/kept-examples.json").exists()
    assert command("train ntm/copy --steps 0 --out run --overwrite")[0] == 0
    assert not (tmp_path / "run/kept-examples.json").exists()


def test_load_and_resume_reject_different_user_task(tmp_path):
    user_task = replace(find_task("ntm/copy"), name="mine")
    dncm.train(user_task, out=tmp_path, steps=0)
    with pytest.raises(dncm.UserError, match="task 'mine', not 'other'"):
        dncm.train(replace(user_task, name="other"), out=tmp_path, resume=True)
    with pytest.raises(dncm.UserError, match="memory alphabet"):
        dncm.load(tmp_path, task=replace(user_task, marks=()))


def test_resume_rejects_different_builtin_task(run_directory):
    with pytest.raises(dncm.UserError, match="task 'ntm/copy', not 'ntm/flip3rd'"):
        dncm.train("ntm/flip3rd", out=run_directory, resume=True)


def test_overwrite_keeps_unrelated_files(run_directory):
    (run_directory / "notes.txt").write_text("mine")
    model = train_copy(run_directory, overwrite=True, steps=100, seed=1)
    assert are_arrays_identical(dncm.load(run_directory).machine, model.machine)
    assert dncm.load(run_directory).metrics.step.tolist() == [100]
    assert (run_directory / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
@pytest.mark.parametrize("name", ["config.json", "thesis.tex"])
def test_foreign_directory_is_not_modified(name, options, tmp_path):
    (tmp_path / name).write_text('{"mine": true}')
    with pytest.raises(dncm.UserError):
        train_copy(tmp_path, **options)
    assert read_directory(tmp_path) == {name: b'{"mine": true}'}


def test_locked_directory_rejects_second_writer(run_directory):
    with (
        RunDirectory(run_directory).lock_for_writing(),
        pytest.raises(dncm.UserError, match="Another process"),
    ):
        train_copy(run_directory, resume=True)


def make_config_editor(**changes):
    def edit_config(content):
        config = json.loads(content)
        for key, value in changes.items():
            (config["settings"] if key in config["settings"] else config)[key] = value
        return json.dumps(config).encode()

    return edit_config


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda content: content[:40], "config.json is damaged"),
        ("config.json", lambda content: b"[]", "config.json is damaged"),
        ("config.json", make_config_editor(format=99), "Upgrade dncm"),
        ("config.json", make_config_editor(width=7), "does not fit the settings"),
        ("config.json", make_config_editor(depth=1), "does not fit the settings"),
        ("config.json", make_config_editor(density=7), "config.json does not fit.*density"),
        ("config.json", make_config_editor(task="evil.py:task"), "executes no code"),
        ("config.json", make_config_editor(machine="os:system"), "Unknown machine"),
        ("checkpoint.safetensors", lambda content: content[:-9], "checkpoint.safetensors is damaged"),
        ("checkpoint.safetensors", lambda content: content[:-99] + b"\xff" * 8 + content[-91:], "checksum"),
        ("metrics.jsonl", lambda content: b"oops" + content, "Line 1 of"),
    ],
)
def test_load_reports_damaged_file(run_directory, name, damage, message):
    (run_directory / name).write_bytes(damage((run_directory / name).read_bytes()))
    with pytest.raises(dncm.UserError, match=message):
        dncm.load(run_directory)


@pytest.mark.parametrize("name", ["ntm-copy", "nram-access"])
def test_format_1_run_loads_and_resumes(name, tmp_path):
    """The first release wrote these directories. They must not be regenerated."""
    directory = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    model = dncm.load(directory)
    assert dncm.evaluate(model, [50], count=10)["accuracy"].item() == 1
    assert model.metrics.step.iloc[-1] == model.step == model.settings.steps
    assert are_arrays_identical(dncm.train(model.task, out=directory, resume=True).machine, model.machine)
