"""Reading and validating example files, without training."""

import json
from contextlib import suppress

import numpy as np
import pytest
from helpers import list_batch_examples, open_dataset
from hypothesis import given, settings, strategies as st

import dncm
from dncm.datasets.files import table, text_file
from dncm.datasets.files.schema import DataRecord

CLEAN_CSV = "input,output\n007 NA 3,3 NA 007\n1 2,\n"
CASES = [(("007", "NA", 3), (3, "NA", "007")), ((1, 2), ())]


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="a.jsonl"):
        if isinstance(content, list):
            content = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in content)
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write_content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CLEAN_CSV.replace("\n", "\r\n")),
        ("a.csv", "\n" + CLEAN_CSV.replace("\n", "\n\n,\n")),
        ("a.CSV", CLEAN_CSV.replace(",", ";").upper()),
        ("a.tsv", CLEAN_CSV.replace(",", "\t").replace("\n", "\r")),
        ("a.txt", "sep=;\nMy input, my output;\n\n" + CLEAN_CSV.replace(",", ";")),
        ("a.csv", 'id, Output, Input,\n1, "3 NA 007", 007 NA 3,\n2, "", "1,2",'),
        ("a.jsonl", '{"input": "007 NA 3", "output": [3, "NA", "007"]}\n{"input": ["1", 2], "output": []}'),
        (
            "a",
            '\ufeff\r\n{"id": 4, "input": ["007", "NA", 3], "output": "3 NA 007"}\r\n'
            ' \r\n{"input": "1, 2", "output": ""}',
        ),
    ],
)
def test_formatting_variants_give_same_examples(write_file, name, content):
    expected = open_dataset("ntm", write_file(CLEAN_CSV, "clean.csv"))[0]
    actual = open_dataset("ntm", write_file(content, name))[0]
    assert expected.examples.cases == actual.examples.cases == CASES
    assert expected.record == actual.record


def test_only_exact_training_text_is_a_symbol(write_file):
    task = open_dataset("ntm", write_file(CLEAN_CSV, "a.csv"))[0].task
    assert task.read("1,2") + task.read("007 NA") == (1, 2, "007", "NA")
    for text in ("7", "003", "3.5", "na"):
        with pytest.raises(dncm.UserError, match=rf"Unknown symbol '?{text}'? at position 1"):
            task.read(f"{text} 1")


def test_chars_mode_is_explicit_and_preserves_spaces(write_file):
    path = write_file(
        "input,output\n" + "".join(f"{text},{text[::-1]}\n" for text in map(str, range(10, 30))), "a.csv"
    )
    with pytest.raises(dncm.UserError, match="Pass --tokens chars"):
        open_dataset("ntm", path)
    task = open_dataset("ntm", write_file('input,output\n a1,"1,a "\n', "a.csv"), tokens="chars")[0].task
    assert (task.read("1 a"), task.notation.spell(task.outputs.symbols)) == (("1", " ", "a"), " ,1a")


def make_record(*hints, input=(0, 1), output=(0, 1)):
    return {
        "input": input,
        "output": output,
        "hints": [dict(zip(("t", "channel", "value", "weight"), hint, strict=False)) for hint in hints],
    }


def make_memory_record(*hints):
    return make_record(*hints, input=[1, 0, 0], output=[1, 0, 0])


@pytest.mark.parametrize(
    ("machine", "invalid_record", "message"),
    [
        ("ntm", '{"input": [0', "not valid JSON"),
        ("ntm", "[0, 1]", "not an example"),
        ("ntm", {"input": [0]}, "'output' is missing"),
        ("ntm", {"input": [0.5], "output": []}, "list of integers and strings"),
        ("nram", {"input": [], "output": []}, "input is empty"),
        ("ntm", {"input": ["a", ""], "output": []}, "Symbol 2 of ['a', ''] is empty"),
        ("ntm", {"input": [0], "output": None}, "output is null"),
        (
            "ntm",
            make_record() | {"hints": [{"t": 0, "channel": "read", "value": 0, "wieght": 2}]},
            "mean 'weight'",
        ),
        ("ntm", {"input": [0] * 257, "output": []}, "limit of 256"),
        ("ntm", {"input": [0], "output": [], "hint": []}, "Did you mean 'hints'"),
        ("ntm", {"input": [0], "output": [], "setup": {}}, "Only the first"),
        ("ntm", make_record((0, "wirte", 1)), "Did you mean 'write'"),
        ("ntm", make_record((0, "erase", 1)), "Unknown channel"),
        ("ntm", make_record((6, "read", 0)), "past the end: the last step is 5"),
        ("ntm", make_record((-1, "read", 0)), "t cannot be -1"),
        ("ntm", make_record((0, "read", 0, -1)), "weight cannot be -1"),
        ("ntm", make_record((0, "read", 0, float("nan"))), "weight cannot be nan"),
        ("ntm", make_record((0, "read", 0, float("inf"))), "weight cannot be inf"),
        ("ntm", make_record((0, "read", True)), "cannot be True"),
        (
            "ntm",
            make_record((0, "read", 1), (1, "read", 1), (0, "read", 0)),
            "read = 0 at step 0 contradicts",
        ),
        ("ntm", make_record((2, "tape", [1, 0]), (2, "tape", [2, 1]), (2, "tape", [1, 1])), "contradicts"),
        ("ntm", make_record((0, "write", 2)), "write = 2 at step 0 cannot be reached"),
        ("ntm", make_record((1, "read", 2), (2, "read", 4)), "read = 4 at step 2 cannot be reached"),
        ("ntm", make_record((5, "read", 6)), "past the last option, 5"),
        ("ntm", make_record((0, "tape", [6, 0])), "past the end of the tape"),
        ("ntm", make_record((0, "tape", 1)), "Give an index and its value"),
        ("nram", make_record(input=[3, 0, 0]), "Cell 0 holds 3"),
        ("nram", make_record(input=[1, 0, 0]), "the whole memory"),
        ("nram", make_memory_record((0, "ADD.c", "r0")), "Did you mean 'ADD."),
        ("nram", make_memory_record((0, "ADD.a", "RAED")), "Did you mean 'READ'"),
        ("nram", make_memory_record((0, "ADD.a", "SUB")), "a module that runs earlier"),
        ("nram", make_memory_record((0, "halt", "yes")), "Give one of [False, True]"),
        ("nram", make_memory_record((0, "halt", True), (1, "r0", "ONE")), "an earlier step halts"),
        ("nram", make_memory_record((14, "halt", True)), "the last step is 13"),
    ],
)
def test_invalid_record_reports_line_and_writes_no_directory(
    write_file, command, tmp_path, machine, invalid_record, message
):
    write_file([make_record() if machine == "ntm" else make_memory_record(), "", invalid_record])
    exit_code, stdout, stderr = command(f"train {machine} --data a.jsonl --out r")
    assert (exit_code, stdout, stderr.count("\n"), (tmp_path / "r").exists()) == (2, "", 1, False)
    assert "a.jsonl, line 3: " in stderr
    assert message in stderr


def test_reachable_head_positions_are_accepted(write_file):
    """A head can wrap around the tape, rewind, or move to any cell by content addressing."""
    open_dataset(
        "ntm",
        write_file(
            [make_record((0, "read", 5), (2, "read", 3), (3, "read", 0), (3, "read", 0), (4, "read", 3, 0))]
        ),
    )
    open_dataset("ntm", write_file([make_record((0, "read", 3))]), content=True)


def test_all_errors_are_counted_and_first_twenty_listed_in_order(write_file):
    with pytest.raises(dncm.UserError) as error:
        open_dataset("ntm", write_file([make_record((0, "read", 3)), "{", make_record((9, "read", 0))] * 30))
    first, *lines, last = str(error.value).splitlines()
    assert (first.endswith("has 90 errors:"), last.strip()) == (True, "and 70 more")
    assert [line.split(":")[0].strip() for line in lines] == [f"line {number}" for number in range(1, 21)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "has the columns 'a, b', so.*--columns IN OUT"),
        ("input,output\n", "contains no examples"),
        ("input,output\n0,1,1,0\n", "line 2: The row has more cells than the header"),
        ("input,output\n0 1\n", "line 2: The column 'output' is missing"),
        ('input,output\n0,1\n"0,1\n', "line 3: The row is not valid CSV"),
        ("input,output,hints\n0,1,\n", "cannot contain hints"),
        ("input,,,output\n0,1,1,1\n1,0,1,0\n", "line 2: '1' is in a column without a name.*--columns 1-3 4"),
        ("verb,plural\ncat,cats\n", "line 1: .*--header yes or --header no"),
        ("0,1;1,0\n1,1;1,1\n", "split at ';' and at ','"),
        ("1+1=2\n", "--separator"),
        ("input,output\n[0 1 ... 1],1\n", "line 2: .* was truncated"),
        ('input,output\n"[0, 1]",1\n"[[0], [1]]",0\n', "line 3: .* is not a flat list"),
        ('{\n  "input": [0],\n  "output": [0]\n}', "^[^\n]*a.csv is one JSON document[^\n]*$"),
        ('{"input":{"0":"a"},"output":{"0":"b"}}', "one JSON document"),
    ],
)
def test_invalid_csv_is_rejected(write_file, content, message):
    with pytest.raises(dncm.UserError, match=message):
        open_dataset("ntm", write_file(content, "a.csv"))


@pytest.mark.parametrize(
    ("module", "limit"),
    [(table, "MAX_FILE_BYTES"), (table, "MAX_EXAMPLES"), (text_file, "MAX_LINE_CHARACTERS")],
)
def test_size_limits_are_enforced(write_file, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(dncm.UserError, match="exceeds the limit of 5"):
        open_dataset("ntm", write_file([make_record()] * 6))


def test_held_out_split_excludes_hints_and_unique_symbols_and_is_never_drawn(write_file):
    words = [[number // 10, number % 10] for number in range(100)]
    rows = [make_record(input=word, output=word) for word in words * 2] + [
        make_record(input=[number], output=[]) for number in range(10, 40)
    ]
    rows += [make_record((0, "read", 1), input=word, output=word) for word in words[:20]]
    dataset, batches = open_dataset("ntm", write_file(rows), curriculum=0)
    held_out_inputs = {case.problem for case in dataset.select_stored_examples().held_out}
    assert 5 < len(held_out_inputs) <= 13
    assert all(len(problem) == 2 and problem[0] >= 2 for problem in held_out_inputs)

    baseline = open_dataset("ntm", dataset.examples.name, curriculum=0, hints="none")[1]
    drawn_inputs = set()
    is_hinted = []
    for step in range(150):
        for hinted_row, baseline_row in zip(
            list_batch_examples(batches, step), list_batch_examples(baseline, step), strict=True
        ):
            np.testing.assert_array_equal(
                hinted_row.example.episode.inputs.sign, baseline_row.example.episode.inputs.sign
            )
            assert not baseline_row.subtrace.places()
            drawn_inputs.add(tuple(hinted_row.example.episode.inputs.sign[:2].tolist()))
            is_hinted.append(bool(hinted_row.subtrace.places()))
    assert {tuple(word) for word in words} - drawn_inputs == held_out_inputs
    assert 0.5 <= np.mean(is_hinted) < 0.6


arbitrary_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 7)
    | st.integers()
    | st.floats()
    | st.sampled_from(["r0", "READ", "a", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("tx"), inner, max_size=1),
    max_leaves=3,
)
channels = st.sampled_from(["read", "write", "tape", "output", "halt", "r0", "WRITE.a"])
hints = st.fixed_dictionaries(
    {"t": st.integers(0, 8), "channel": channels, "value": arbitrary_values},
    optional={"weight": arbitrary_values},
)
words = st.sampled_from([[0, 1, 2], "2 1 0"])
rows = st.fixed_dictionaries(
    {"input": words, "output": words},
    optional={"hints": st.lists(hints, max_size=4) | arbitrary_values, "calls": arbitrary_values},
) | st.fixed_dictionaries(
    {}, optional={"input": arbitrary_values, "output": arbitrary_values, "setup": arbitrary_values}
)


@pytest.fixture(scope="module")
def check_no_traceback(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def check_file(machine, name, content):
        (directory / name).write_bytes(content)
        with suppress(dncm.UserError):
            list_batch_examples(open_dataset(machine, directory / name)[1], 0)

    return check_file


@settings(max_examples=150)
@given(machine=st.sampled_from(["ntm", "nram"]), lines=st.lists(rows, min_size=1, max_size=3))
def test_arbitrary_json_raises_only_user_error(check_no_traceback, machine, lines):
    check_no_traceback(machine, "a.jsonl", "\n".join(map(json.dumps, lines)).encode())


@settings(max_examples=150)
@given(
    machine=st.sampled_from(["ntm", "nram", "npi"]),
    head=st.sampled_from([b"", b"input,output\n", b"Output;INPUT\r\n"]),
    body=st.binary(max_size=20) | st.text('01 ,;"\n\r\t\0{', max_size=30).map(str.encode),
)
def test_arbitrary_bytes_raise_only_user_error(check_no_traceback, machine, head, body):
    check_no_traceback(machine, "a.csv", head + body)


def test_isolated_comma_is_a_symbol(write_file):
    dataset = open_dataset("ntm", write_file("input\toutput\n1 , 2\t;\n1, 2\t3 ;\ninput\toutput\n", "a.tsv"))[
        0
    ]
    assert dataset.examples.cases == [((1, ",", 2), (";",)), ((1, 2), (3, ";"))]
    assert dataset.task.read("1 , 2") == (1, ",", 2)


def test_record_for_long_answer_round_trips(write_file):
    dataset = open_dataset("ntm", write_file([make_record(input=[0], output=[1] * 2048)]))[0]
    assert DataRecord.model_validate_json(dataset.record.model_dump_json()) == dataset.record


def test_partial_hints_keep_default_register_count(write_file):
    dataset = open_dataset("nram", write_file([make_memory_record((0, "READ.a", "r0"))]))[0]
    assert dataset.compute_default_settings(dncm.NRAM)["registers"] == 4


def test_outputs_are_validated_against_named_task(write_file):
    with pytest.raises(dncm.UserError, match="line 2: In the output: Unknown symbol 7"):
        open_dataset("ntm/copy", write_file([make_record(), make_record(output=[1, 7])]))
