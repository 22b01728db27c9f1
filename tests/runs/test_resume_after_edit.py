"""How `train --resume` compares the digests that a run has stored."""

import shutil
from pathlib import Path

import optax
import pytest
from helpers import read_directory

import dncm
from dncm.runs.digest import compute_digest
from dncm.runs.directory import RunDirectory

BYTECODE_DIGESTS = Path(__file__).parents[1] / "bytecode-digests"
SOURCE = (BYTECODE_DIGESTS / "parity.py").read_text()


@pytest.fixture
def resume(tmp_path):
    """Return a function that writes the source of a task, and starts or resumes its run."""

    def resume_source(source):
        (tmp_path / "parity.py").write_text(source)
        options = {"hints": "none", "steps": 0, "width": 2, "progress": False}
        dncm.train(f"{tmp_path}/parity.py:task", out=tmp_path / "run", resume=True, **options)

    return resume_source


def test_incomparable_digests_give_one_notice_and_are_replaced(resume, tmp_path, capsys):
    shutil.copytree(BYTECODE_DIGESTS / "run", tmp_path / "run")
    resume(SOURCE)
    assert capsys.readouterr().err.count("assumption that the code is unchanged") == 1
    resume(SOURCE)
    assert capsys.readouterr().err == ""
    with pytest.raises(
        dncm.UserError, match="other code for the task's specification and the task's teachers"
    ):
        resume(SOURCE.replace("MODULUS = 2", "MODULUS = 1"))


def test_edit_is_refused_under_other_versions_of_python_and_dncm(resume, tmp_path):
    resume(SOURCE)
    directory = RunDirectory(tmp_path / "run")
    directory.write_config(
        directory.read_config().model_copy(update={"versions": {"python": "3", "dncm": "0"}})
    )
    with pytest.raises(dncm.UserError, match="other code"):
        resume(SOURCE.replace("MODULUS = 2", "MODULUS = 1"))


def test_edit_to_a_subclass_of_task_is_refused(resume):
    subclass = "class Parity(dncm.Task):\n    takes_empty_problems = True\ntask = Parity("
    source = SOURCE.replace("task = dncm.Task(", subclass)
    resume(source)
    with pytest.raises(dncm.UserError, match="other code for the task's class"):
        resume(source.replace("= True", "= False"))


def test_undigestible_value_allows_training_but_not_resuming(resume, tmp_path, capsys):
    source = SOURCE.replace("parity = 0", "parity = 0 if ROWS else 1") + "ROWS = (row for row in 'ab')\n"
    resume(source)
    assert "will not be resumable. `ROWS` in `emit_parity`" in capsys.readouterr().err
    before = read_directory(tmp_path / "run")
    with pytest.raises(dncm.UserError, match=r"task's teachers .*parity.py, line 8: `ROWS` .* Create it"):
        resume(source)
    assert read_directory(tmp_path / "run") == before


def test_optimiser_counts_with_its_hyperparameters():
    def compute_optimiser_digest(step_count):
        schedule = optax.cosine_decay_schedule(0.1, step_count)
        return compute_digest(optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule)))

    assert compute_optimiser_digest(100) == compute_optimiser_digest(100) != compute_optimiser_digest(200)


def test_data_that_the_code_modifies_gives_a_notice(tmp_path, capsys):
    config = {"modulus": 2, "call_count": 0}

    def compute_answer(word):
        config["call_count"] += 1
        return [sum(word) % config["modulus"]]

    task = dncm.Task(
        alphabet=[0, 1],
        sizes=range(1, 4),
        generate=lambda rng, size: rng.integers(2, size=size),
        specification=compute_answer,
    )
    dncm.train(task, steps=0, width=2, out=tmp_path, progress=False)
    config["modulus"] = 1
    dncm.train(task, out=tmp_path, resume=True, progress=False)
    assert "assumption that you did not edit that data" in capsys.readouterr().err
