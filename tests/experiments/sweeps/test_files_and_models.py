"""Sweeps on a file of examples, and sweeps that keep their models."""

import shutil
import sys

import pytest
from helpers import are_arrays_identical

import dncm

FAST_OPTIONS = {"steps": 200, "seeds": 1, "progress": False}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return dncm.export("ntm/copy", tmp_path_factory.mktemp("examples") / "copy.jsonl", count=300, density=0.2)


@pytest.fixture(scope="module")
def file_sweep(examples, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweeps") / "copy"
    return out, dncm.sweep("ntm", data=examples, hints=["none", "given"], out=out, keep=True, **FAST_OPTIONS)


@pytest.mark.parametrize("hints", ["none", "given"])
def test_stored_model_matches_train_and_train_seeds(examples, file_sweep, hints):
    out, table = file_sweep
    rows = table[table.hints == hints]
    stored_model = dncm.load(out / rows.folder.iloc[0])
    trained = dncm.train("ntm", data=examples, hints=hints, steps=200, progress=False)
    (seeded,) = dncm.train_seeds("ntm", [0], data=examples, hints=hints, steps=200, progress=False)
    assert are_arrays_identical(stored_model.machine, trained.machine)
    assert are_arrays_identical(stored_model.machine, seeded.machine)
    columns = ["size", "problems", "accuracy"]
    assert rows[columns].to_numpy().tolist() == dncm.evaluate(stored_model)[columns].to_numpy().tolist()
    assert dncm.verify(stored_model).verdict == ("checked" if hints == "given" else "refuted")


def test_only_missing_model_is_retrained(examples, file_sweep, tmp_path):
    out = shutil.copytree(file_sweep[0], tmp_path / "copy")
    table = file_sweep[1]
    deleted, other = (out / path / "checkpoint.safetensors" for path in table.folder.unique())
    weights = deleted.read_bytes()
    modification_time = other.stat().st_mtime_ns
    shutil.rmtree(deleted.parent)
    dncm.sweep("ntm", data=examples, hints=["none", "given"], out=out, keep=True, **FAST_OPTIONS)
    assert (deleted.read_bytes(), other.stat().st_mtime_ns) == (weights, modification_time)


def test_test_file_uses_reading_options_and_models_stay_private(command, tmp_path):
    (tmp_path / "train.txt").write_text("".join(f"{n:b}={n:b}\n" for n in range(32)))
    (tmp_path / "train.txt").chmod(0o600)
    (tmp_path / "test.txt").write_text("101010=101010\n111000=111000\n2=2\n")
    line = (
        "sweep ntm --data train.txt --test test.txt --separator = --tokens chars --steps 0 --seeds 1 --keep"
    )
    assert command(f"{line} --out sweep")[0] == 0
    rows = [row.split(",") for row in (tmp_path / "sweep/results.csv").read_text().splitlines()]
    assert [[row[rows[0].index(name)] for name in ("size", "problems")] for row in rows[1:]] == [
        ["1", "1"],
        ["6", "2"],
    ]
    files = [file for file in (tmp_path / "sweep/models").rglob("*") if file.is_file()]
    assert len(files) == 4
    assert sys.platform == "win32" or all(file.stat().st_mode & 0o077 == 0 for file in files)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [([0, n], [n]) for n in range(3)]}, "Nothing is held out.*--test"),
        ({"data": [([0], [1]), ([1], None)], "test": [([0], [1])]}, "row 2: The output is null"),
        ({"test": [([0], [1]), ([1], None)]}, "row 2: The output is null"),
        ({"test_sizes": [5]}, "scored at its own sizes"),
        ({"traces": [3]}, "traces does not apply"),
        ({"data": None, "test": [([0], [1])]}, "Give --data and --test"),
    ],
)
def test_invalid_file_request_creates_no_directory(examples, tmp_path, options, message):
    with pytest.raises(dncm.UserError, match=message):
        dncm.sweep("ntm", out=tmp_path / "sweep", **{"data": examples, **options}, **FAST_OPTIONS)
    assert not (tmp_path / "sweep").exists()


def test_sweep_rejects_different_example_file(examples, file_sweep, tmp_path):
    other = dncm.export("ntm/copy", tmp_path / "other.jsonl", count=300, seed=1, density=0.2)
    with pytest.raises(dncm.UserError, match="holds a sweep with other examples\\."):
        dncm.sweep("ntm", data=other, out=file_sweep[0], **FAST_OPTIONS)
    with pytest.raises(dncm.UserError, match="other examples to test on"):
        dncm.sweep("ntm", data=examples, test=other, out=file_sweep[0], **FAST_OPTIONS)
