"""Column ranges, the Abbadingo layout, and the reuse of a run's layout."""

import json
import re
import shlex
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from helpers import DOCS

import dncm
from dncm.datasets.files.schema import Layout
from dncm.datasets.files.table import read_table

WORDS = [word for length in range(5) for word in product([0, 1], repeat=length)]
RAGGED_ROWS = [[0], [1, 1], [0, 1, 0, 1], [1, 0, 1]]
PADDED_FRAME = pd.DataFrame([row + [None] * (4 - len(row)) for row in RAGGED_ROWS])
RAGGED_CELLS = [[(), (1,), (1, 0, 1), (0, 1)], ["0", "1", "0", "1"]]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(text, name="data.txt"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def format_abbadingo(words, label=None):
    rows = [[sum(word) % 2 if label is None else label, len(word), *word] for word in words]
    return "".join(f"{' '.join(map(str, row))}\n" for row in [[len(words), 2], *rows])


@pytest.mark.parametrize(
    ("name", "text", "separator"),
    [
        ("spaces.txt", "0\n1 1\n0 1 0 1\n1 0 1\n", " "),
        ("ragged.csv", "0\n1,1\n0,1,0,1\n1,0,1\n", None),
        ("padded.csv", "label,,,\n0,,,\n1,1,,\n0,1,0,1\n1,0,1,\n", None),
        ("lists.jsonl", "\n".join(map(json.dumps, RAGGED_ROWS)), None),
        ("lists.json", json.dumps(RAGGED_ROWS), None),
    ],
)
def test_open_range_reads_each_row_to_its_end(name, text, separator):
    table = read_table(write_file(text, name), columns=("2-", 1), separator=separator)
    table.errors.raise_if_errors()
    assert table.cells == RAGGED_CELLS
    assert read_table(name, stored_layout=table.layout).cells == RAGGED_CELLS


def test_open_range_reads_python_rows():
    mappings = [dict(zip("yabc", row, strict=False)) | {"hints": []} for row in RAGGED_ROWS]
    for data in (RAGGED_ROWS, PADDED_FRAME, mappings):
        table = read_table(data, columns=("2-", 1))
        table.errors.raise_if_errors()
        assert (table.cells, table.dropped_columns) == (RAGGED_CELLS, [])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,1\n0,1,1\n0,1,0,1\n", 3),
        ("1,1,,\n0,1,1,\n0,1,0,1\n", 3),
        ("label,,,\n1,1,,\n0,1,0,1\n", 3),
        ("0,1,0,1\n0,1,0,1,0\n0,1,0,1\n", 2),
        ("1,1,0\n" * 1200 + "0,1,0,1\n", 1201),
        ("0,1,0,1\n" * 1200 + "1,1,0\n", 1),
    ],
    ids=["ragged", "padded", "header", "all-longer", "late-long-row", "late-short-row"],
)
def test_closed_range_rejects_longer_row(text, line):
    with pytest.raises(dncm.UserError, match=rf"line {line}: Column . contains .* --columns 2- 1$"):
        read_table(write_file(text), columns=("2-3", 1))
    read_table("data.txt", columns=("2-", 1)).errors.raise_if_errors()


def test_closed_range_rejects_longer_python_row():
    for data in (RAGGED_ROWS, PADDED_FRAME):
        with pytest.raises(dncm.UserError, match=r"row 3: Column 4 contains .* --columns 2- 1$"):
            read_table(data, columns=("2-3", 1))


@pytest.mark.parametrize("text", ["0,1,1\n1,0,0\n0,1,1,0\n", "input,,,output\n0,1,,1\n1,0,1,0\n"])
def test_range_before_output_rejects_longer_row_without_suggesting_open_range(text):
    with pytest.raises(dncm.UserError, match=r"line 3: .* after the range 1-2, .* Correct --columns"):
        read_table(write_file(text), columns=("1-2", 4 if "input" in text else 3))


@pytest.mark.parametrize(
    ("text", "dropped"),
    [
        ("label,a,b,note\n0,1,1,\n1,0,1,odd\n", "note"),
        ("0,1,1,17\n1,0,1,18\n", "4"),
        ("0,1,1,\n1,0,,7\n1,0,1,8\n", "4"),
    ],
)
def test_separate_column_after_closed_range_is_reported_as_dropped(text, dropped):
    table = read_table(write_file(text), columns=("2-3", 1))
    assert (table.cells[0][0], table.dropped_columns) == ((1, 1), [dropped])


def test_extra_cells_in_few_tab_separated_rows_are_reported_as_dropped():
    assert read_table(write_file("0 1\t1\n1 1\t0\n1 0\t1\t0\n0 0\t0\n"), columns=(1, 2)).dropped_columns == [
        "3"
    ]


def test_open_range_rejects_overlap_with_output():
    with pytest.raises(dncm.UserError, match=r"1- includes column 3, .* --columns 1-2 label$"):
        read_table(write_file("a,b,label\n0,1,1\n"), columns=("1-", "label"))


def test_stored_closed_range_rejects_wider_table_of_constant_width():
    layout = read_table(write_file("1,1,0\n0,1,1\n"), columns=("2-3", 1)).layout
    with pytest.raises(dncm.UserError, match=r"line 1: .* --columns 2- 1$"):
        read_table(write_file("1,1,0,0\n0,1,1,0\n"), stored_layout=layout)


def test_layout_without_width_rejects_longer_abbadingo_rows():
    layout = Layout(columns=("3-6", "1"), separator=" ", header=True)
    with pytest.raises(dncm.UserError, match=r"line 2: .* --columns 3- 1$"):
        read_table(write_file(format_abbadingo([(1,) * 6, (0,) * 6])), stored_layout=layout)
    assert read_table("data.txt", columns=("3-", 1), stored_layout=layout).cells[0] == [(1,) * 6, (0,) * 6]


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({}, None),
        ({"separator": " ", "columns": ("3-", 1)}, None),
        ({"separator": " ", "columns": ("3-99", 1), "header": True}, None),
        ({"separator": " ", "columns": ("3-", 1), "header": False}, None),
        ({}, Layout(columns=("3-99", "1"), separator=" ", header=True)),
        ({}, Layout(columns=("input", "output"))),
    ],
)
def test_count_line_is_reported_and_empty_word_is_read(options, layout):
    table = read_table(write_file(format_abbadingo(WORDS)), **options, stored_layout=layout)
    table.errors.raise_if_errors()
    assert table.cells[0] == WORDS
    assert str(table).endswith("Skipped the counts on line 1.")


def test_first_row_is_an_example_without_count_line():
    table = read_table(write_file("0 1 2\n1 0\n1 2 0 1\n"), columns=("3-", 1), separator=" ")
    assert table.cells[0] == [(2,), (), (0, 1)]


def test_single_columns_are_rejected_for_abbadingo_rows():
    with pytest.raises(dncm.UserError, match=r"Pass --columns 3- 1$"):
        read_table(write_file(format_abbadingo(WORDS)), columns=(3, 1))


def test_footer_is_not_read_as_empty_word():
    table = read_table(write_file("+\n+ 1 1\n- 1 0\n- 1\nEND\n"), columns=("2-", 1), separator=" ")
    assert table.cells == [[(), (1, 1), (1, 0), (1,)], ["+", "+", "-", "-"]]
    with pytest.raises(dncm.UserError, match="line 5: No other row has the label 'END'"):
        table.errors.raise_if_errors()


def test_wrong_counts_are_reported():
    table = read_table(write_file("5 2\n0 1 0\n1 3 0 1\n1 2 0 1\n"))
    assert "which declare 5 rows" in str(table)
    with pytest.raises(dncm.UserError, match="line 3: Column 2 declares the length 3, but the length is 2"):
        table.errors.raise_if_errors()


def test_header_without_names_is_reused_or_requested():
    rows = "0,1,1\n1,0,1\n" * 3
    layout = read_table(write_file(f"6,2,2\n{rows}"), columns=("2-3", 1), header=True).layout
    assert len(read_table("data.txt", stored_layout=layout).lines) == 6
    with pytest.raises(dncm.UserError, match="--header yes or --header no"):
        read_table(write_file(rows), stored_layout=layout)
    row_counts = [
        len(read_table("data.txt", header=header, stored_layout=layout).lines) for header in (True, False)
    ]
    assert row_counts == [5, 6]


def test_stored_column_order_applies_without_header():
    layout = Layout(columns=("2", "1"), header=True)
    assert read_table(write_file("1,0 1\n0,1 1\n"), stored_layout=layout).cells == [
        ["0 1", "1 1"],
        ["1", "0"],
    ]


def test_documented_abbadingo_commands(command):
    write_file(format_abbadingo(WORDS), "train.a")
    write_file(format_abbadingo([(1,) * 9, ()]), "valid.a")
    write_file(format_abbadingo([(1,) * 9, ()], label=-1), "test.a")
    manual = (DOCS / "how-to/example-files.md").read_text("utf-8")
    train_command, eval_command, run_command = re.findall(r"^dncm (.* runs/dfa\b.*)", manual, re.MULTILINE)
    exit_code, _, log = command(f"{train_command} --steps 100")
    assert (exit_code, "Read 31 rows" in log, "[0, 0] -> [0]" in log) == (0, True, True)
    assert "of 2 examples" in command(eval_command)[1]
    assert command(run_command)[1].count("\n") == 2
    assert "unlabelled" in command("eval runs/dfa --data test.a")[2]
    exit_code, _, log = command("train ntm --data test.a --out unlabelled")
    assert (exit_code, "Every label in test.a is -1" in log) == (2, True)


def test_suggested_option_evaluates_longer_rows(command):
    write_file(format_abbadingo(WORDS), "train.a")
    write_file(format_abbadingo([(1,) * 9]), "test.a")
    command("train ntm --data train.a --separator ' ' --header yes --columns 3-6 1 --steps 0 --out run")
    exit_code, _, log = command("eval run --data test.a")
    option = shlex.split(log.rpartition(": ")[2])
    assert (exit_code, option) == (2, ["--columns", "3-", "1"])
    scores = json.loads(command(f"eval run --data test.a --json {shlex.join(option)}")[1])["scores"]
    assert [score["size"] for score in scores] == [9]


def test_sparse_notes_after_the_output_are_dropped():
    table = read_table(write_file("1,0,1,\n0,1,1,note\n0,0,0,\n"), columns=("1-2", 3))
    table.errors.raise_if_errors()
    assert (len(table.lines), table.dropped_columns) == (3, ["4"])


def test_first_row_with_a_rare_value_is_ambiguous():
    rows = "0,1,1\n1,0,1\n" * 3
    layout = read_table(write_file(f"7,8,9\n{rows}"), columns=("1-2", 3), header=True).layout
    with pytest.raises(dncm.UserError, match="--header yes or --header no"):
        read_table(write_file(f"1,1,2\n{rows}"), stored_layout=layout)
