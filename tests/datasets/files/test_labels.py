"""Detecting whether a cell without spaces is one symbol or several."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
from helpers import DOCS

import dncm
from dncm.core.limits import RUN_LENGTH_LIMIT
from dncm.datasets.files.dataset import read_examples_for_task
from dncm.datasets.files.problem_file import read_problems
from dncm.datasets.files.table import read_table
from dncm.registry import find_task
from dncm.runs.request import Request

STRINGS = ["".join(letters) for length in range(1, 5) for letters in product("ab", repeat=length)]
MLREGTEST = "".join(f"{text}\t{'TRUE' if 'aa' in text else 'FALSE'}\n" for text in STRINGS)
COUNTS = [("1", "1"), ("1 1", "2"), ("1 1 1", "3")]
REVERSALS = [("0 1 2", "2 1 0"), ("1", "1")]


def load_dataset(pairs, **options):
    return Request.from_options("ntm", {"data": pairs, **options}).dataset


def read_cases(task, pairs, **options):
    examples, unknowns = read_examples_for_task(task, read_table(pairs, **options), RUN_LENGTH_LIMIT)
    return examples.cases, list(unknowns.values())


def remove_labels_fields(run_directory):
    """Rewrite the run's config as format 1 had it without the optional `labels` fields."""
    path = Path(run_directory, "config.json")
    config = json.loads(path.read_text())
    del config["layout"]["labels"], config["data"]["setup"]["labels"]
    path.write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("training_pairs", "test_pairs", "expected"),
    [
        (COUNTS, [("1 1", "12"), ("1", "21")], ["cannot write 12", "cannot write 21"]),
        ([("x", "a"), ("x x", "b")], [("xx", "ab")], ["cannot write 'ab'"]),
        (REVERSALS, [("0 1", "1 0"), ("12", "12")], ["never saw 12"]),
        ([("a b", "b a")], [("a b", "b a"), ("ab", "a")], ["never saw 'ab'"]),
        ([("1", "1 1"), ("2", "2 2")], [("12", "1 1")], ["never saw 12"]),
    ],
)
def test_unseen_symbol_is_named_and_not_split(training_pairs, test_pairs, expected):
    assert read_cases(load_dataset(training_pairs).task, test_pairs)[1] == expected


def test_joined_columns_of_single_symbols_are_not_split():
    columns = ("1+2", 3)
    task = load_dataset([("1", "2", "3"), ("2", "1", "3")], columns=columns).task
    assert read_cases(task, [("12", "1", "3")], columns=columns)[1] == ["never saw 12"]


@pytest.mark.parametrize("pairs", [[("120", "021")], [("1 2 0", "021")], [("120", "0 2 1")]])
def test_unspaced_sequences_are_split(pairs):
    task = load_dataset(REVERSALS).task
    assert read_cases(task, pairs) == ([((1, 2, 0), (0, 2, 1))], [])
    assert task.read("120") == (1, 2, 0)


def test_builtin_task_splits_outputs_only_if_its_answers_are_sequences():
    assert read_cases(find_task("chomsky/parity"), [("110", "10")]) == (
        [((1, 1, 0), (10,))],
        ["cannot write 10"],
    )
    assert read_cases(find_task("chomsky/reverse"), [("0 1", "10")]) == ([((0, 1), (1, 0))], [])


def test_input_file_with_spaced_problems_names_unseen_number(tmp_path):
    (path := tmp_path / "problems.txt").write_text("1 2\n12\n")
    with pytest.raises(dncm.UserError, match="line 2: Unknown symbol 12"):
        read_problems(path, load_dataset(REVERSALS).task, RUN_LENGTH_LIMIT)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([("abba", "TRUE")], ("TRUE",)),
        ([("abba", True), ("ab", False)], ("True",)),
        ([(text, ["even", "odd"][len(text) % 2]) for text in STRINGS], ("odd",)),
        ([(text, f"class {len(text)}") for text in STRINGS], ("class 1",)),
    ],
)
def test_class_label_is_one_symbol_with_chars(pairs, expected):
    dataset = load_dataset(pairs, tokens="chars")
    assert dataset.examples.cases[0] == (tuple(pairs[0][0]), expected)
    assert read_cases(dataset.task, pairs) == (dataset.examples.cases, [])


@pytest.mark.parametrize(
    "pairs",
    [
        [(text, text[::-1]) for text in STRINGS],
        [(text, "".join(sorted(text.upper()))) for text in STRINGS],
        [(text, "x" * len(text)) for text in STRINGS],
        [(f"{a}+{b}", str(a + b)) for a in range(5) for b in range(5, 10)],
        [("go", "went"), ("be", "was")],
        [(stem + ending, stem) for stem in ("walk", "jump") for ending in ("s", "ed", "ing")],
    ],
    ids=["reversal", "sorting", "unary", "sums", "inflection", "stemming"],
)
def test_generated_text_stays_characters(pairs):
    cases = load_dataset(pairs, tokens="chars").examples.cases
    assert cases == [(tuple(text), tuple(output)) for text, output in pairs]


def test_labels_option_overrides_detection():
    assert load_dataset([("ab", "no")], tokens="chars", labels=False).examples.cases[0].answer == ("n", "o")
    assert load_dataset([("ab", "-1")], tokens="chars", labels=True).examples.cases[0].answer == (-1,)


def test_documented_mlregtest_commands(command):
    manual = (DOCS / "how-to/example-files.md").read_text("utf-8")
    train_command, eval_command = re.findall(r"^dncm (.* runs/mlregtest\b.*)", manual, re.MULTILINE)
    for name in re.findall(r"\S+\.txt", f"{train_command} {eval_command}"):
        Path(name).write_text(MLREGTEST)
    exit_code, _, log = command(f"{train_command} --steps 200")
    assert (exit_code, "['a', 'a'] -> ['TRUE']" in log, "read as one label" in log) == (0, True, True)
    exit_code, output, log = command(eval_command)
    assert (exit_code, "of 30 examples" in output, "cannot write" in log) == (0, True, False)
    assert command("run runs/mlregtest --input aab --soft")[1] in ("TRUE\n", "FALSE\n")
    assert command(f"{train_command} --resume")[0] == 0


def test_run_without_labels_fields_keeps_character_outputs(command):
    Path("data.tsv").write_text(MLREGTEST)
    command("train ntm --data data.tsv --tokens chars --labels no --steps 100 --out run")
    expected = command("eval run --data data.tsv")
    remove_labels_fields("run")
    assert command("eval run --data data.tsv") == expected
    assert command("train ntm --data data.tsv --out run --resume")[0] == 0


def test_run_without_labels_fields_names_unseen_label(tmp_path):
    dncm.train("ntm", data=COUNTS, steps=0, out=tmp_path, progress=False)
    remove_labels_fields(tmp_path)
    assert read_cases(dncm.load(tmp_path).task, [("1 1", "12")])[1] == ["cannot write 12"]
    dncm.train("ntm", data=COUNTS, out=tmp_path, resume=True, progress=False)


def test_run_without_layout_resumes(tmp_path):
    dncm.train("ntm", data=COUNTS, steps=0, out=tmp_path, progress=False)
    remove_labels_fields(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"layout": None}))
    assert dncm.train("ntm", data=COUNTS, out=tmp_path, resume=True, progress=False).finished


def test_resume_keeps_labels_option(tmp_path):
    pairs = [("a b", "not sure"), ("b a", "sure")]
    dncm.train("ntm", data=pairs, labels=True, steps=0, out=tmp_path, progress=False)
    model = dncm.train("ntm", data=pairs, out=tmp_path, resume=True, progress=False)
    assert model.task.outputs.symbols == ("not sure", "sure")
