"""JSON files that are one array of examples."""

import json
import tracemalloc

import pytest
from helpers import open_dataset

import dncm
from dncm.datasets.files import json_array, table, text_file
from dncm.datasets.files.validation_errors import ErrorCollector

EXAMPLE = '{"input": [0, 1], "output": [1]}'


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("name", ["data.json", "data"])
def test_array_gives_same_examples_and_hints_as_json_lines(tmp_path, name, indent):
    lines_path = dncm.export("ntm/associative-recall", tmp_path / "data.jsonl", count=9, density=0.5)
    records = list(map(json.loads, lines_path.read_text().splitlines()))
    (tmp_path / name).write_text(json.dumps(records, indent=indent), encoding="utf-8-sig")
    assert open_dataset("ntm", tmp_path / name)[0].record == open_dataset("ntm", lines_path)[0].record


@pytest.mark.parametrize("indent", [None, 2])
def test_array_of_pairs_is_read(tmp_path, indent):
    (path := tmp_path / "data.json").write_text(json.dumps([["a b", "b"], ["a", "a"]], indent=indent))
    assert table.read_table(path).cells == [["a b", "a"], ["b", "a"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'[{EXAMPLE}, {{"input": [0]}}]', r"example 2 \(line 1, column 36\): The field 'output' is missing"),
        (f"[\n  {EXAMPLE},\n\n  7\n]", r"example 2 \(line 4, column 3\): The value is not an example"),
        (f"[\n{EXAMPLE}\n{EXAMPLE}]", "line 3, column 1: The text is not valid JSON .expected ','"),
        (f'[\n{EXAMPLE},\n{{"input": [0 1]}}]', "line 3, column 14: The text is not valid JSON"),
        (f"[{EXAMPLE},]", "line 1, column 35: The text is not valid JSON"),
        (f"[{EXAMPLE}", "line 1, column 34: .* not the end"),
        (f"[{EXAMPLE}]\n[{EXAMPLE}]", "line 2, column 1: Text follows the end of the array"),
        ('[{"input": "\\ud800", "output": "a"}]', "example 1 .* not valid JSON"),
        ("[]", "contains no examples"),
    ],
)
def test_error_has_source_location(tmp_path, text, message):
    (path := tmp_path / "data.json").write_text(text)
    with pytest.raises(dncm.UserError, match=message):
        open_dataset("ntm", path)


def test_values_may_span_chunks(monkeypatch):
    monkeypatch.setattr(json_array, "_MIN_READ_CHARACTERS", 1)
    records = [{"input": 'é"], {' * count, "output": [True, None, -1.5e-9]} for count in range(30)]
    parsed = json_array.parse_json_array(iter(json.dumps(records, indent=1)), ErrorCollector("data"))
    assert list(parsed) == list(enumerate(records, start=1))


def test_line_limit_applies_to_each_example(tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "MAX_LINE_CHARACTERS", 50)
    (path := tmp_path / "data.json").write_text(f"[{', '.join([EXAMPLE] * 100)}]")
    assert len(table.read_table(path).lines) == 100
    path.write_text(json.dumps([{"input": [0] * 50, "output": []}]))
    with pytest.raises(dncm.UserError, match="line 1, column 2: The example exceeds the limit of 50"):
        table.read_table(path)


def test_array_is_not_loaded_whole(tmp_path):
    records = [{"input": "0", "output": "1", "note": "x" * 5000}] * 2000
    (path := tmp_path / "data.json").write_text(json.dumps(records, indent=1))
    tracemalloc.start()
    try:
        table.read_table(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 5
