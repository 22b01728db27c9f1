"""A sweep directory never mixes or reports the results of code that has since changed."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest
from helpers import MISSING_DIRECTORY

import dncm
from dncm.experiments.sweeps.consistency import check_code
from dncm.experiments.sweeps.directory import SweepDirectory
from dncm.experiments.sweeps.grid import Grid, plan_cells
from dncm.experiments.sweeps.job import Job
from dncm.experiments.sweeps.pickling import pickle_by_value
from dncm.experiments.sweeps.records import Scoring
from dncm.registry import find_task

BYTECODE_DIGESTS = Path(__file__).parents[2] / "bytecode-digests"
SOURCE = (BYTECODE_DIGESTS / "parity.py").read_text()
SERIES_SOURCE = "import pandas as pd\nTABLE = pd.Series([2])\n" + SOURCE.replace(
    "% MODULUS", "% int(TABLE[0])"
)


@pytest.fixture
def load_task(tmp_path):
    def load_source(source):
        (tmp_path / "parity.py").write_text(source)
        return find_task(f"{tmp_path}/parity.py:task")

    return load_source


def store_result(directory, task, **grid_options):
    """Add a successful result of `task` to `directory`, without training."""
    (entry,), _ = plan_cells([Grid([task], **grid_options)], 1, Scoring(), directory)
    check_code(directory, [entry], Scoring(), None)
    directory.write_scoring(Scoring())
    directory.add_result(Job(entry.cell, (0,), entry.sizes, Scoring(), b"").make_failed_result(0, error=""))


@pytest.mark.parametrize(
    "grid_options",
    [{}, {"options": {"hints": "none"}}, {"options": {"machine": "lstm"}}, {"variants": {"other": {}}}],
)
def test_edited_task_is_refused_in_any_cell(grid_options, load_task, tmp_path):
    directory = SweepDirectory(tmp_path)
    store_result(directory, load_task(SERIES_SOURCE))
    with pytest.raises(dncm.UserError, match="other code for task"):
        store_result(directory, load_task(SERIES_SOURCE.replace("[2]", "[1]")), **grid_options)
    store_result(directory, load_task("# A comment.\n" + SERIES_SOURCE), **grid_options)


def test_undigestible_task_is_swept_only_once(load_task, tmp_path, capsys):
    source = SOURCE.replace("parity = 0", "parity = __import__('math').floor(0)")
    store_result(SweepDirectory(tmp_path), load_task(source))
    assert "will prevent resuming" in capsys.readouterr().err
    with pytest.raises(dncm.UserError, match=r"parity.py, line 8: `emit_parity` loads a module"):
        store_result(SweepDirectory(tmp_path), load_task(source))


def test_incomparable_digests_give_one_notice_and_are_replaced(load_task, tmp_path, capsys):
    directory = shutil.copytree(BYTECODE_DIGESTS / "sweep", tmp_path / "sweep")

    def resume_sweep(source):
        task = load_task(source)
        measure = task.generate.__globals__["count_steps"]
        options = {"seeds": 1, "steps": 100, "test_sizes": [4], "count": 5, "progress": False}
        dncm.sweep(task, out=directory, measure=measure, **options)
        return capsys.readouterr().err

    assert resume_sweep(SOURCE).count("assumption that the code is unchanged") == 1
    assert resume_sweep(SOURCE) == ""
    assert (directory / "results.csv").read_text() == (BYTECODE_DIGESTS / "sweep/results.csv").read_text()
    with pytest.raises(dncm.UserError, match="other code for task"):
        resume_sweep(SOURCE.replace("MODULUS = 2", "MODULUS = 1"))
    with pytest.raises(dncm.UserError, match="another measure"):
        resume_sweep(SOURCE.replace("model.step", "model.step + 1"))


DEFERRED_SOURCE = """
import dataclasses, functools, typing
import equinox as eqx
import dncm
lazy import math
lazy import pickled_helper
lazy from pickled_helper import flip
if typing.TYPE_CHECKING:
    from missing import Word

@dataclasses.dataclass
class State:
    word: Word

class Pair(typing.NamedTuple):
    word: Word

class Scale(eqx.Module):
    factor: int = 1

    def apply(self, number: Word) -> Scale:
        return self.factor * number

@functools.cache
def count_bits(size: Word) -> Word:
    return size and count_bits(size - 1) + 1

def solve(word: Word) -> Word:
    return [Scale().apply(flip(pickled_helper.flip(math.floor(bit)))) for bit in Pair(State(word).word).word]

task = dncm.Task(alphabet=[0, 1], sizes=[1], generate=lambda rng, n: [1] * count_bits(n), specification=solve)
"""


def test_pickling_handles_lazy_imports_and_deferred_annotations(load_task, tmp_path):
    helper = tmp_path / "pickled_helper.py"
    helper.write_text("lazy import operator\ndef flip(bit: Bit):\n    return operator.xor(bit, 1)\n")
    payload = pickle_by_value(load_task(DEFERRED_SOURCE))
    helper.unlink()
    del sys.modules["pickled_helper"]
    assert pickle.loads(payload).draw(None, 2).answer == (1, 1)


@pytest.mark.parametrize(
    ("error", "expected_batches"),
    [(dncm.UserError("bad seed"), [(0, 1), (0,), (1,)]), (KeyError("bug"), [(0, 1)])],
)
def test_batch_is_split_only_after_an_error_that_a_seed_may_cause(error, expected_batches, monkeypatch):
    batches = []

    def raise_error(job, seeds, *unpickled):
        batches.append(seeds)
        raise error

    monkeypatch.setattr(Job, "_train_and_score", raise_error)
    (entry,), _ = plan_cells([Grid(["ntm/copy"])], 2, Scoring(), MISSING_DIRECTORY)
    results = Job(
        entry.cell, (0, 1), entry.sizes, Scoring(), pickle_by_value((entry.request, None))
    ).run_seeds()
    assert batches == expected_batches
    assert [str(error) in result.error for result in results] == [True, True]
