"""Scores on a file whose rows repeat, conflict, or overlap with the training rows."""

import json
from collections import Counter
from itertools import product

import pytest

import dncm
from dncm.datasets.files.conflicts import compute_max_accuracy, find_majority_answers

WORDS = [" ".join(bits) for length in (1, 2, 3, 4) for bits in product("01", repeat=length)]


def write_rows(path, rows):
    path.write_text("input,output\n" + "".join(f"{problem},{answer}\n" for problem, answer in rows))


def test_majority_and_max_accuracy():
    row_counts = Counter({dncm.Case((0,), (0,)): 3, dncm.Case((0,), (1,)): 1})
    row_counts.update({dncm.Case((1,), (0,)): 2, dncm.Case((1,), (1,)): 2})
    assert find_majority_answers(row_counts) == {(0,): [(0,)], (1,): [(0,), (1,)]}
    assert compute_max_accuracy(row_counts) == 5 / 8


@pytest.fixture
def noisy_output(command, tmp_path):
    """The output of `train` on the last bit of each word, where one row in ten has the wrong label."""
    rows = [(word, int(word[-1]) ^ (repeat == 0)) for word in WORDS for repeat in range(10)]
    write_rows(tmp_path / "noisy.csv", rows)
    status, output, _ = command("train ntm --data noisy.csv --out run --steps 600")
    assert status == 0
    return output


def test_noisy_labels_are_scored_by_row(noisy_output, command):
    expected = "Held out: 90.0% of 30 examples are exact. Rows that conflict allow at most 90.0%."
    assert expected in noisy_output
    assert "whose conflicts allow at most 90.0%.\nProof" in noisy_output
    assert expected in command("eval run")[1]
    status, output, _ = command("verify run")
    assert (status, output.split(":")[0]) == (0, "checked")
    assert "the most frequent output counts" in output


def test_eval_counts_training_inputs(noisy_output, command, tmp_path):
    write_rows(tmp_path / "test.csv", [(word, word[-1]) for word in [*WORDS, "0 1 1 0 1"]])
    assert (
        "31 examples are exact. The model was trained on the inputs of 27"
        in command("eval run --data test.csv")[1]
    )
    assert json.loads(command("eval run --data test.csv --json")[1])["trained_on"] == 27
    (tmp_path / "run/kept-examples.json").unlink()
    assert "trained on" not in command("eval run --data test.csv")[1]


def test_unlabelled_file_is_not_scored(noisy_output, command, tmp_path):
    (tmp_path / "test.a").write_text("3 2\n-1 2 0 1\n-1 1 0\n-1 3 1 1 0\n")
    status, _, errors = command("eval run --data test.a")
    assert (status, "use run --data" in errors) == (2, True)


def test_resume_adds_missing_row_counts(noisy_output, command, tmp_path):
    path = tmp_path / "run/kept-examples.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({name: stored[name] for name in ("held_out", "sample")}))
    assert "each distinct example counts once" in command("eval run")[1]
    assert command("train ntm --data noisy.csv --out run --resume")[0] == 0
    assert json.loads(path.read_text()) == stored
