"""Supported file layouts, cell formats, pipes and Python data sources."""

import bz2
import gzip
import io
import json
import os
import re
import sys
import threading
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import DOCS

import dncm
from dncm.core.limits import RUN_LENGTH_LIMIT
from dncm.datasets.files.dataset import read_examples_for_task
from dncm.datasets.files.summary import format_dataset_summary
from dncm.datasets.files.table import read_table
from dncm.registry import find_task
from dncm.runs.request import Request

PAIRS = [([0, 1, 1], [1]), ([1, 0], [0]), ([1], [1])]
CASES = [tuple(map(tuple, pair)) for pair in PAIRS]
CSV = "input,output\n0 1 1,1\n1 0,0\n1,1\n"
NOUNS = ["".join(letters) for letters in product("bdk", "aou", "lm")]


def load_dataset(data, tokens=None, **options):
    dataset = Request.from_options("ntm", {"data": data, "tokens": tokens, **options}).dataset
    dataset.examples.errors.raise_if_errors()
    return dataset


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("joined.csv", "\ufeffinput,output\n0 1 1,1\n\ufeffinput,output\n1 0,0\n1,1", {}),
        ("names.csv", CSV.replace("input,output", "source,target"), {}),
        ("named.csv", "n,Label,bits\n3,1,0 1 1\n2,0,1 0\n1,1,1\n", {"columns": ["bits", "label"]}),
        ("numbered.csv", "odd,bits\n1,0 1 1\n0,1 0\n1,1\n", {"columns": [2, 1]}),
        ("no-header.tsv", "0 1 1\t1\n1 0\t0\n1\t1\n", {}),
        ("titled.tsv", "My bits\t\t\n\n0 1 1\t1\t0 1\n1 0\t0\n1\t1\t0\n", {"columns": ["1", "2"]}),
        ("spread.csv", "input,,,output\n0,1,1,1\n1,0.0,,0\n1,,,1\n", {"columns": ["1-3", 4]}),
        ("scan.txt", "IN: 0 1 1 OUT: 1\nIN: 1 0 OUT: 0\n\nIN: 1 OUT: 1\n", {}),
        ("arrows.txt", "0 1 1 -> 1\n1 0->0\n1 -> 1\n", {"separator": "->"}),
        ("unnamed.csv", "0,1\n0 1 1,1\n1 0,0\n1,1\n", {"header": True}),
        ("indexed.csv", ",0,1\n0,0 1 1,1\n1,1 0,0\n2,1,1\n", {}),
        ("indexed-names.csv", ",x,y\n0,0 1 1,1\n1,1 0,0\n2,1,1\n", {"columns": [2, 3]}),
        ("wide.csv", "0,1,2,label\n0,1,1,1\n1,0,,0\n1,,,1\n", {"columns": ["1-3", 4]}),
        ("wider.csv", "0,1,2,3\n0,1,1,1\n1,0,,0\n1,,,1\n", {"columns": ["1-3", 4]}),
        ("numpy.csv", "# input,output\n0 1 1,1.0e+00\n1 0,0.0e+00\n1,1.0e+00\n", {}),
        (
            "savetxt.csv",
            "x,y\n0 1.0e+00 1,1.0e+00\n1.0e+00 0,0.0e+00\n1.0e+00,1.0e+00\n",
            {"columns": [1, 2]},
        ),
        ("r.txt", '"input" "output"\n"1" "0 1 1" 1\n"2" "1 0"   0\n"3" "1" 1\n', {"separator": " "}),
        ("r.csv", 'input,output\n"c(0, 1, 1)",1\n"c(1, 0)",0\n1,1\n', {}),
        ("padded.tsv", 'input\toutput\n"0 1 1 "\t1\n"1 0"\t0\n1\t1\n', {}),
        ("rows.csv.gz", gzip.compress(CSV.encode(), mtime=0), {}),
        ("rows.csv.bz2", bz2.compress(CSV.encode()), {}),
        ("wide.txt", CSV.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("arrays.jsonl", "[1, [0, 1, 1]]\n[0, [1, 0]]\n[1, [1]]\n", {"columns": [2, 1]}),
        (
            "loose.jsonl",
            '{"Input": [0.0, 1.0, 1.0], "Output": 1, "setup": {"bits": null}, "hints": null}\n'
            '{"input": "1 0", "output": 0.0, "setup": null, "hint_count": 0, "cells": 3, "steps": 4}\n'
            '{"input": 1, "output": "1", "calls": null}',
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_layouts_give_same_examples(write_file, name, content, options):
    assert load_dataset(write_file(content, name), **options).examples.cases == CASES


@pytest.mark.parametrize(
    "format_cell",
    [
        list,
        tuple,
        np.array,
        lambda bits: np.array(bits, float),
        lambda bits: list(np.array(bits)),
        lambda bits: np.array(bits, str),
        lambda bits: repr(np.array(bits, np.int8)),
        lambda bits: " ".join(map(str, bits)),
    ],
)
def test_pandas_sources_give_same_examples(write_file, format_cell):
    frame = pd.DataFrame({"input": [format_cell(problem) for problem, _ in PAIRS], "output": [1.0, 0.0, 1.0]})
    json_lines = write_file(frame.to_json(orient="records", lines=True), "a.jsonl")
    pairs = (pair for pair in zip(frame.input, frame.output, strict=True))
    for source in (
        frame,
        pairs,
        frame.itertuples(),
        frame[["output", "input"]].itertuples(index=False),
        frame.iterrows(),
        write_file(frame.to_csv(), "a.csv"),
        write_file(frame.to_csv(sep="\t"), "a.tsv"),
        json_lines,
    ):
        assert load_dataset(source).examples.cases == CASES


def test_dataframe_preserves_hints_and_setup(tmp_path):
    path = dncm.export("ntm/associative-recall", tmp_path / "a.jsonl", count=9, density=0.5)
    assert (
        load_dataset(pd.read_json(path, lines=True, precise_float=True)).record == load_dataset(path).record
    )


@pytest.mark.parametrize(
    ("content", "tokens", "cases"),
    [
        ('input\toutput\n" a "\t" b "\n" a\ta\nb "\tb\n', None, [('"a"', '"b"'), ('"a', "a"), ('b"', "b")]),
        ("input\toutput\n( )\t[ a ]\n( a , b )\ta\n", None, [("()", "[a]"), ("(a,b)", "a")]),
        ("input;output\n[1,2];()\n", "chars", [("[1,2]", "()")]),
        ("input;output\n['a', ' '];42.0\n;7.0\n", "chars", [("a ", "42"), ("", "7")]),
        ("Values\t\na b\tb a\nb a\tb\n", None, [("ab", "ba"), ("ba", "b")]),
        ("input;output\n1.+1;2.0\n", "chars", [("1.+1", "2.0")]),
        ("input;output\n[MAX 2, 9];[yes]\n", None, [(["[MAX", "2,", "9]"], ["[yes]"])]),
        ("input;output\n(0,1) up;(0,2)\n", None, [(["(0,1)", "up"], ["(0,2)"])]),
        ("input,output,split\na,a,test\n,,test\n", None, [("a", "a"), ("", "")]),
        ("input\toutput\n" + "a\ta\n" * 1000 + '" a "\ta\n', None, [("a", "a")] * 1000 + [('"a"', "a")]),
        ("input,output\n1.0 2,1.5\n", None, [(["1.0", 2], ["1.5"])]),
        ('{"input": ["turn left", "007"], "output": true}', None, [(["turn left", "007"], ["True"])]),
    ],
)
def test_cell_text_is_preserved(write_file, content, tokens, cases):
    assert load_dataset(write_file(content), tokens).examples.cases == [
        tuple(map(tuple, case)) for case in cases
    ]


@pytest.mark.parametrize("first_row", ["0,1", "answer,answered"])
def test_ambiguous_first_row_requires_header_option(write_file, first_row):
    path = write_file(f"{first_row}\nwalk,walked\nhop,hopped\n")
    with pytest.raises(dncm.UserError, match=r"line 1: .* --header yes or --header no"):
        load_dataset(path, columns=[1, 2])
    assert len(load_dataset(path, columns=[1, 2], header=True).examples.cases) == 2
    assert len(load_dataset(path, columns=[1, 2], header=False).examples.cases) == 3


def test_summary_counts_blank_rows(write_file):
    assert "Skipped 2 with empty cells only, from line 5." in format_dataset_summary(
        load_dataset(write_file(f"{CSV},\n\n,\n"))
    )


def test_long_numbers_round_trip(tmp_path):
    for name in ("a.csv", "a.jsonl"):
        path = dncm.export("npi/add", tmp_path / name, count=1, sizes=[5000], hints="none")
        (case,) = read_examples_for_task(find_task("npi/add"), read_table(path), RUN_LENGTH_LIMIT)[0].cases
        assert len(case.answer) >= 5000


def test_non_utf8_file_requires_encoding_option(write_file):
    path = write_file("input,output\r\ncafé noir,café\r\n".encode("cp1252"))
    with pytest.raises(dncm.UserError, match="--encoding cp1252"):
        load_dataset(path)
    assert load_dataset(path, encoding="cp1252").examples.cases == [(("café", "noir"), ("café",))]


def test_parallel_files_keep_empty_lines_and_require_equal_lengths(write_file):
    inputs = write_file("a b\n\nb\n", "main.tok")
    assert load_dataset(inputs, outputs=write_file("1\n0\n\n\n")).examples.cases == [
        (("a", "b"), (1,)),
        ((), (0,)),
        (("b",), ()),
    ]
    with pytest.raises(dncm.UserError, match=r"main.tok has a line 3, and .*a.txt has none"):
        load_dataset(inputs, outputs=write_file("1\n0\n"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes")
def test_named_pipe_is_read_completely(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    lines = "".join(
        json.dumps({"input": list(f"{number:018b}"), "output": number % 2}) + "\n" for number in range(2000)
    )
    threading.Thread(target=pipe.write_text, args=[lines], daemon=True).start()
    assert len(load_dataset(pipe).examples.cases) == 2000


def test_summary_reports_dropped_columns_and_conflicts(write_file):
    rows = [f"{noun}\t{noun}{end}\t{form}\n" for noun in NOUNS for end, form in [("en", "MANY"), ("", "ONE")]]
    path = write_file("input\toutput\tform\n" + "".join(rows))
    assert format_dataset_summary(load_dataset(path, "chars")).replace(str(path), "a").split("\n  ") == [
        "Read 36 rows of a: inputs from 'input', outputs from 'output'. Dropped 'form'.",
        "Inputs have 3 symbols, from these 8: ['a', 'b', 'd', 'k', 'l', 'm', 'o', 'u']",
        "Outputs have 3 to 5 symbols, from these 10: ['a', 'b', 'd', 'e', 'k', 'l', 'm', 'n', 'o', 'u']",
        "0 of the rows have hints. 36 rows conflict: they share an input and differ in the output, as lines "
        "2 and 3 do. If a dropped column tells them apart, join it to the input, as in "
        "--columns input+form output",
        "Line 2 is read as ['b', 'a', 'l'] -> ['b', 'a', 'l', 'e', 'n']",
    ]
    joined = load_dataset(path, "chars", columns=["input+form", "output"])
    assert "conflict" not in format_dataset_summary(joined)
    assert joined.examples.cases[1] == (tuple("bal|ONE"), tuple("bal"))


def test_empty_held_out_split_reports_reason():
    assert "ten distinct inputs" in load_dataset(PAIRS).select_stored_examples().reason
    assert (
        "a symbol that no other row has"
        in load_dataset([(f"{noun} zu", noun) for noun in NOUNS]).select_stored_examples().reason
    )


def test_unspaced_digits_are_split_by_alphabet(command, copy_run, monkeypatch):
    assert command(f"run '{copy_run}' --input 0001") == (0, "0 0 0 1\n", "")
    rows = "input,output\n0001,0001\n0 1 1,011\n1,1.0\n0 2,0 2\n1 1,1 x\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    exit_code, stdout, stderr = command(f"eval '{copy_run}' --data - --errors --json")
    assert (exit_code, json.loads(stdout)["accuracy"], len(json.loads(stdout)["errors"])) == (0, 3 / 5, 2)
    assert "standard input, line 5: The model never saw 2." in stderr
    assert "line 6: The model cannot write 'x'." in stderr


def test_train_prints_soft_score_if_it_differs(command, copy_model, write_file, monkeypatch):
    """Mocks a model whose accuracy drops when it is rounded."""
    untrained = dncm.train("ntm/copy", steps=0, progress=False).machine.rounded()
    monkeypatch.setattr(dncm.NTM, "rounded", lambda _: untrained)
    dncm.export("ntm/copy", "a.jsonl", count=400, density=0.2)
    stdout = command("train ntm/copy --data a.jsonl --steps 600 --out run")[1]
    assert re.search(
        r"Held out: \d?\d\.\d% of \d+ examples are exact, and (100|9\d\.\d)% with --soft", stdout
    )
    assert "does not survive rounding" in stdout


def join_symbols(symbols):
    return " ".join(map(str, symbols))


BITS = [bits for length in range(5) for bits in product([0, 1], repeat=length)]
SCAN = [
    f"IN: {verb}{' twice' * n} OUT: {join_symbols([verb.upper()] * 2**n)}"
    for verb in ("run", "hop")
    for n in range(3)
]
LOOKUP = [f"{key:02b} t1 .\t{key:02b} {3 - key:02b}\t0 1" for key in range(4)]
FORMS = [f"{noun}\t{noun}s\tN;PL" for noun in NOUNS]
SUMS = [f"{a}+{b}={a + b}" for a in range(0, 40, 7) for b in range(9)]
PUBLISHED_LAYOUTS = {
    "flare": {
        "main.tok": list(map(join_symbols, BITS)),
        "labels.txt": [sum(bits) % 2 for bits in BITS],
        "test/main.tok": ["", "1 1"],
        "test/labels.txt": [0, 0],
    },
    "scan": {"tasks_train.txt": SCAN, "tasks_test.txt": SCAN[:2]},
    "lookup": {"train.tsv": LOOKUP, "heldout.tsv": LOOKUP[:2]},
    "inflect": {"english-train": FORMS, "english-dev": [FORMS[0], "Bo m\tBo ms\tN;PL"]},
    "pcfg": {
        "train.src": ["append A1 , B2", "reverse A1 B2"],
        "train.tgt": ["A1 B2", "B2 A1"],
        "test.src": ["append B2 , A1", "reverse B2"],
        "test.tgt": ["B2 A1", "B2"],
    },
    "sums": {"sums.txt": SUMS, "more-sums.txt": ["128+367=495", "1+2=3"]},
}


@pytest.mark.parametrize(
    ("name", "expected_row"),
    [
        ("flare", "[0, 0] -> [0]"),
        ("scan", "['run', 'twice'] -> ['RUN', 'RUN']"),
        ("lookup", "['00', 't1', '.'] -> ['00', 11]"),
        ("inflect", "['b', 'a', 'l', '|', 'N', ';', 'P', 'L'] -> ['b', 'a', 'l', 's']"),
        ("pcfg", "['append', 'A1', ',', 'B2'] -> ['A1', 'B2']"),
        ("sums", "['0', '+', '0'] -> ['0']"),
    ],
)
def test_documented_commands_read_published_layouts(command, write_file, name, expected_row):
    for path, lines in PUBLISHED_LAYOUTS[name].items():
        write_file("".join(f"{line}\n" for line in lines), path)
    manual = (DOCS / "how-to/example-files.md").read_text("utf-8")
    train_command, eval_command = re.findall(rf"^dncm (.* runs/{name}\b.*)", manual, re.MULTILINE)
    exit_code, _, stderr = command(f"{train_command} --steps 100")
    assert (exit_code, f"is read as {expected_row}\n" in stderr) == (0, True)
    exit_code, stdout, stderr = command(eval_command)
    assert (exit_code, "of 2 examples" in stdout, "never saw 'B'" in stderr) == (0, True, name == "inflect")
    exit_code, stdout, _ = command(eval_command.replace("eval", "run"))
    assert stdout.count("\n") == 2


def test_train_eval_and_run_accept_header_option(command, write_file, copy_run):
    write_file("0,1\n1 0,1 0\n1,1\n", "a.csv")
    assert "Read 2 rows" in command("train ntm --data a.csv --header yes --steps 0 --out run")[2]
    assert "of 3 examples" in command(f"eval {copy_run} --data a.csv --header no")[1]
    assert command(f"run {copy_run} --data a.csv --header yes")[1] == "1 0\n1\n"
