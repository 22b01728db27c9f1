"""Exported files, and training on them."""

import json
import shutil

import equinox as eqx
import numpy as np
import pytest
from helpers import FORMAT_1, are_arrays_identical, make_batch_source, make_spec, open_dataset
from hypothesis import given, settings, strategies as st

import dncm
from dncm.datasets.batches.base import draw_fixed_cases
from dncm.datasets.batches.generated import GeneratedBatches
from dncm.registry import TASKS, find_task


@pytest.mark.parametrize("name", [name for name in TASKS if name.startswith(("ntm/", "nram/"))])
def test_export_round_trips_hints_and_machine_settings(name, tmp_path):
    is_ntm = name.startswith("ntm/")
    options = {"hints": "addr+val"} if is_ntm else {}
    data, batches = open_dataset(
        name.split("/")[0], dncm.export(name, tmp_path / "a.jsonl", count=24, **options)
    )
    spec = make_spec(name, **options)
    machine = eqx.filter_eval_shape(spec.initialize_machine)
    file_spec = make_spec(type(machine), data=data)
    assert (file_spec.shape, file_spec.settings.steps) == (spec.shape, spec.settings.steps)
    assert batches.warmup == (300 if name.startswith("nram/") else 0)

    def format_hints(machine, subtrace):
        return sorted(
            (
                t,
                str(machine.hint_format().write(channel, value.tolist())),
                pytest.approx(float(weight), rel=1e-5),
            )
            for channel, hints in subtrace.channels.items()
            for t, value, weight in zip(*hints, strict=True)
        )

    teacher = GeneratedBatches(spec.task, machine, spec.settings)
    reader = eqx.filter_eval_shape(file_spec.initialize_machine)
    for row in (0, 23):
        case = data.examples.cases[row]
        assert case == find_task(name).solve(list(case.problem))
        example = reader.example(file_spec.task, case)
        subtrace = batches._make_demonstration(row).hints
        assert format_hints(reader, subtrace) == format_hints(machine, teacher.select_case_hints(case, None))
        assert are_arrays_identical(example.episode.setup, machine.example(spec.task, case).episode.setup)


@pytest.mark.parametrize("teacher", ["recursive", "looping"])
@pytest.mark.parametrize("name", ["npi/add", "npi/bubblesort", "npi/max"])
def test_npi_batches_from_file_equal_those_from_teacher(name, teacher, tmp_path):
    _, batches = open_dataset(
        "npi", dncm.export(name, tmp_path / "a.jsonl", count=10, teacher=teacher), drills=0
    )
    direct = make_batch_source(name, examples=10, teacher=teacher, drills=0)
    assert are_arrays_identical(batches.draw_batches(range(3)), direct.draw_batches(range(3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row.pop("calls"), "'calls' is missing"),
        (lambda row: row["calls"].pop(), "end before the first program returns"),
        (lambda row: row["calls"].append("return"), "past the end"),
        (lambda row: row["calls"].insert(1, "call CARRY"), "contradicts an earlier one"),
        (lambda row: row["calls"].insert(1, "call CARY"), "Did you mean 'CARRY'"),
        (lambda row: row["calls"].insert(1, "jump"), "Cannot read the call"),
        (lambda row: row.update(output=[1]), "which is not the output"),
    ],
)
def test_invalid_calls_are_rejected_with_line_number(tmp_path, change, message):
    line = (FORMAT_1 / "add.jsonl").read_text().splitlines()[0]
    change(row := json.loads(line))
    (tmp_path / "a.jsonl").write_text(f"{line}\n{json.dumps(row)}")
    with pytest.raises(dncm.UserError, match=f"line 2: .*{message}"):
        open_dataset("npi", tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export npi/cars --out a.jsonl", "has image observations"),
        ("export npi/multitask --out a.jsonl", "Give --program"),
        ("export ntm/copy --out a.txt", ".jsonl or .csv"),
        ("export ntm/copy --out a.csv --hints address", "cannot hold hints"),
        ("export ntm/copy --out a.jsonl --count 0", "count from 1"),
        ("export ntm/copy --out mine.csv", "--overwrite"),
        ("train ntm --out r", "give it a file of examples with --data"),
        ("train ntm --data mine.csv --out r --hints given", "has no hints"),
        ("train ntm --data mine.csv --out r --hints corner", "Choose from: given, none"),
        ("train ntm --data mine.csv --out r --set sizes=3", "does not apply"),
        ("train nmt --data mine.csv --out r", "Unknown machine"),
        ("train ntm --data nothing.csv --out r", "Cannot read nothing.csv"),
        ("train npi --data mine.csv --out r", "must have calls"),
        ("train ntm/copy --tokens chars --out r", "Give one with --data"),
        ("train ntm/dyck --machine lstm --hints state --set states=2 --out r", "past the last option, 1"),
        ("show ntm --data mine.csv --out a.png", "has no hints"),
    ],
)
def test_user_error_exits_2_and_modifies_no_file(command, tmp_path, line, message):
    (tmp_path / "mine.csv").write_text("input,output\n0 1,1\n")
    status, _, errors = command(line)
    assert (status, message in errors) == (2, True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("mine.csv", "input,output\n0 1,1\n")
    ]


def test_formula_symbols_are_rejected_in_csv(tmp_path):
    task = dncm.Task(alphabet=["=1+1"], sizes=[1], generate=lambda rng, n: ["=1+1"], specification=list)
    with pytest.raises(dncm.UserError, match=r"End the name in \.jsonl"):
        dncm.export(task, tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


@given(
    alphabet=st.lists(
        st.integers(-2, 12)
        | st.sampled_from(["a", " ", "turn left", "007", "1.0", "[", "]", "[0,", "1]", '"', ",", "é", "\n"]),
        min_size=1,
        max_size=4,
        unique=True,
    ),
    sizes=st.sampled_from([[1], [0, 2], [2, 3]]),
    suffix=st.sampled_from(["jsonl", "csv"]),
)
@settings(max_examples=100)
def test_any_alphabet_round_trips(tmp_path_factory, alphabet, sizes, suffix):
    def generate_problem(rng, size):
        return [alphabet[index] for index in rng.integers(len(alphabet), size=size)]

    task = dncm.Task(
        alphabet=alphabet, sizes=sizes, generate=generate_problem, specification=lambda word: word[::-1]
    )
    try:
        file = dncm.export(task, tmp_path_factory.getbasetemp() / f"any.{suffix}", count=12, overwrite=True)
    except dncm.UserError as error:
        error_message = str(error)
    else:
        error_message = None
        expected_cases = draw_fixed_cases(task, make_spec(task).settings, 12)
        for subject in ("ntm", task):
            cases = make_spec(subject, data=file).dataset.examples.cases
            assert [[list(map(str, word)) for word in case] for case in cases] == [
                [list(map(str, word)) for word in case] for case in expected_cases
            ]
    assert error_message is None or (suffix == "csv" and "End the name in .jsonl" in error_message)


def test_cli_trains_resumes_and_evaluates_text_file(command, tmp_path):
    rng = np.random.default_rng(0)
    lines = []
    for index in range(300):
        word = "".join(rng.choice(list("<a "), rng.integers(1, 7)))
        cells = [*range(1, len(word) + 1), *range(len(word), -1, -1), 0]
        hints = [{"t": t, "channel": "read", "value": cell} for t, cell in enumerate(cells)]
        hints += [{"t": t, "channel": "write", "value": min(t + 1, len(word) + 1)} for t in range(len(cells))]
        lines.append(json.dumps({"input": word, "output": word[::-1], "hints": hints if index < 30 else []}))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    train_command = "train ntm --data a.jsonl --tokens chars --steps 700"
    assert "Held out: 100% of" in command(f"{train_command} --out r")[1]

    def raise_interrupt(report):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dncm.train("ntm", data="a.jsonl", tokens="chars", steps=700, out="again", on_metrics=raise_interrupt)
    (tmp_path / "b.jsonl").write_text("\n".join(lines[1:]))
    assert (
        "other examples" in command(f"{train_command.replace('a.jsonl', 'b.jsonl')} --out again --resume")[2]
    )
    assert command("train ntm --data a.jsonl --out again --resume")[0] == 0
    assert are_arrays_identical(dncm.load("r").machine, dncm.load("again").machine)
    assert command("show ntm --data a.jsonl --tokens chars --line 2 --out hints.svg")[0] == 0

    (tmp_path / "a.jsonl").unlink()
    assert command("run r --input 'a <<a aa<'") == (0, "<aa a<< a\n", "")
    assert "Unknown symbol 'b'" in command("run r --input ab")[2]
    assert "Held out: 100% of" in command("eval r")[1]
    assert command("verify r")[1].startswith("checked")
    assert command("show r --input '<a' --out a.html")[0] == 0
    (tmp_path / "test.csv").write_text("input,output\n<aa,aa<\n<a,z\n")
    result = json.loads(command("eval r --data test.csv --json --errors")[1])
    assert (result["accuracy"], result["errors"][0]["answer"]) == (0.5, "a<")
    (tmp_path / "r/kept-examples.json").unlink()
    assert [command(line)[0] for line in ("run r --input a", "eval r")] == [0, 2]


def test_nram_from_file_generalises_and_extracts(tmp_path):
    model = dncm.train(
        "nram", data=dncm.export("nram/reverse", tmp_path / "a.jsonl", count=100), steps=300, progress=False
    )
    test_file = dncm.export("nram/reverse", tmp_path / "b.csv", count=10, sizes=[300])
    assert set(dncm.evaluate(model, data=test_file)["accuracy"]) == {1}
    assert "phase 2" in dncm.extract(model)


def test_format_1_files_and_runs_load(tmp_path):
    for machine, name in [("ntm", "copy.jsonl"), ("nram", "reverse.jsonl"), ("npi", "add.jsonl")]:
        assert open_dataset(machine, FORMAT_1 / name)[0].is_hinted.all()
    model = dncm.load(shutil.copytree(FORMAT_1 / "data-copy", tmp_path / "run"))
    assert dncm.run(model, "0 1 1 0") == "0 1 1 0"
    assert dncm.evaluate(model)["accuracy"].min() == 1
    assert dncm.run(dncm.load(FORMAT_1 / "npi-max"), "3 9 2") == "9"


def test_teacher_mismatch_reports_smallest_problem():
    copy = find_task("ntm/copy")
    task = dncm.Task(
        **{
            **{name: getattr(copy, name) for name in ("alphabet", "generate", "teachers")},
            "sizes": range(1, 9),
        },
        specification=lambda bits: [0] if bits[-3:] == [1, 1, 1] else bits,
        edge_cases=copy.edge_cases,
    )
    with pytest.raises(dncm.UserError, match=r"On \(1, 1, 1\) the teacher"):
        dncm.train(task)
