"""The commands' options, output and exit codes."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from dncm.cli.commands import COMMANDS

TASK_FILE = """
import dncm
task = dncm.Task(
    alphabet=["<b>", "$\\\\x$", "</script>"], sizes=[1, 2], step_limit=lambda length: min(2 * length + 2, 6),
    generate=lambda rng, n: rng.choice(["<b>", "</script>"], n), specification=lambda word: word,
)
"""


@pytest.fixture
def cli(command, copy_run):
    """Runs a command line in which RUN is replaced by the directory of a trained ntm/copy model."""
    return lambda line: command(line.replace(" RUN", f" {shlex.quote(str(copy_run))}"))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_ascii_and_imports_no_jax(command):
    program = "import sys; sys.modules['jax'] = None; from dncm.cli.main import main; main()"
    process = subprocess.run([sys.executable, "-c", program, *command.split(), "--help"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"usage: dncm" in process.stdout
    assert process.stdout.isascii()


def test_tasks_lists_names_and_sizes(cli):
    assert "ntm/flip3rd" in cli("tasks")[1]
    sizes_by_task = {row["task"]: row["sizes"] for row in json.loads(cli("tasks --json")[1])}
    assert sizes_by_task["ntm/repeat-copy-twice"] == [1, 2, 3, 4, 5]


def test_train_records_every_option(cli, tmp_path):
    options = "--hints corner --density 0.5 --hint-weight 2 --seed 3 --steps 0 --batch-size 4"
    exit_code, _, _ = cli(
        f"train ntm/copy --out r {options} --set controller=lstm sizes=2-4 --set content=true"
    )
    settings = json.loads((tmp_path / "r/config.json").read_text())["settings"]
    expected = {"hints": "corner", "density": 0.5, "hint_weight": 2, "seed": 3, "steps": 0, "batch_size": 4}
    expected |= {"controller": "lstm", "sizes": [2, 3, 4], "content": True}
    assert (exit_code, {name: settings[name] for name in expected}) == (0, expected)


def test_train_prints_advice_only_if_check_fails(cli):
    exit_code, stdout, _ = cli("train ntm/copy --out r --hints address --steps 1")
    assert (exit_code, bool(re.search(r"Check: \d\.\d% right.*\nIt still misses its hints", stdout))) == (
        0,
        True,
    )
    exit_code, stdout, stderr = cli("train ntm/copy --out RUN --resume")
    assert (exit_code, stderr) == (0, "")
    check, proof = stdout.splitlines()[-2:]
    assert re.fullmatch(r"Check: 100% right.* on a sample of \d+ problems of sizes 1 to 16.", check)
    assert proof.startswith("Proof: not attempted")


def test_eval_prints_scores_and_verdict(cli):
    exit_code, stdout, _ = cli("eval RUN --sizes 3 50 --count 10")
    assert (exit_code, stdout.splitlines()[2].split()) == (0, ["50", "rounded", "10", "100%", "100%"])
    assert "Generalises" in stdout
    result = json.loads(cli("eval RUN --sizes 3 --count 10 --soft --errors --json")[1])
    assert (result["scores"][0]["mode"], result["errors"]) == ("soft", [])


def test_eval_lists_errors(cli):
    cli("train ntm/copy --out r --steps 0")
    stdout = cli("eval r --sizes 9 --count 12 --errors")[1]
    assert "Does not generalise" in stdout
    assert "expected  0 0 0 0 0 0 0 0 0" in stdout
    assert "2 more are wrong" in stdout


@pytest.mark.parametrize(
    "content",
    [
        b"0 1 1\n1 0\n",
        b"\xef\xbb\xbf0 1 1\r\n\r\n1 0",
        b"0,1,1\n1, 0,\n,,\n",
        b"0;1;1\n \n1\t0\r",
        b'"0","1","1"\n"1 0"',
        b"011\n[1. 0.]\n",
    ],
)
def test_run_reads_input_file_variants(cli, tmp_path, content):
    (tmp_path / "in.txt").write_bytes(content)
    assert cli("run RUN --input-file in.txt") == (0, "0 1 1\n1 0\n", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0 1\n\n0 x\n", "line 3: Unknown symbol 'x'"),
        ("0 1".encode("utf-16"), "not UTF-8"),
        (b"\n", "no problem"),
    ],
)
def test_invalid_input_file_prints_no_answers(cli, tmp_path, content, message):
    (tmp_path / "in.txt").write_bytes(content)
    exit_code, stdout, stderr = cli("run RUN --input-file in.txt")
    assert (exit_code, stdout) == (2, "")
    assert message in stderr


def test_custom_task_requires_task_option_and_step_limit_exits_1(cli, tmp_path):
    (tmp_path / "custom.py").write_text(TASK_FILE)
    assert cli("train custom.py:task --out r --steps 0 --seed 1")[0] == 0
    assert "--task path/to/file.py:name" in cli("run r --input '<b>'")[2]
    exit_code, stdout, stderr = cli("run r --task custom.py:task --input '<b> <b> <b> <b> <b>'")
    assert (exit_code, stdout) == (1, "\n")
    assert "did not halt" in stderr


def test_show_escapes_symbols(cli, tmp_path):
    (tmp_path / "custom.py").write_text(TASK_FILE)
    cli("train custom.py:task --out r --steps 0")
    for name in ("a.html", "a.svg"):
        assert cli(rf"show r --task custom.py:task --input '<b> $\x$ </script>' --out {name}")[0] == 0
    page = (tmp_path / "a.html").read_text()
    assert (page.count("</script>"), page.count("<b>")) == (1, 0)


def test_task_file_error_reports_line(cli, tmp_path):
    (tmp_path / "custom.py").write_text("import dncm\n1 / 0\n")
    assert "custom.py, line 2: ZeroDivisionError" in cli("train custom.py:task --out r")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ntm/flip3d --out r", "Did you mean 'ntm/flip3rd'"),
        ("train ntm/copy --out r --hints corners", "Unknown hint kind 'corners'"),
        ("train ntm/copy --out r --machine dnc", "Unknown machine"),
        ("train ntm/copy --out r --density 1.5", "from 0 to 1"),
        ("train ntm/copy --out r --density nan", "from 0 to 1"),
        ("train ntm/copy --out r --set widht=3", "Did you mean 'width'"),
        ("train ntm/copy --out r --set width", "KEY=VALUE"),
        ("train ntm/copy --out r --set resume=1", "resume"),
        ("train ntm/copy --out r --set controller=gru", "Unknown controller"),
        ("train ntm/copy --out r --set sizes=1-99999999999", "limit of 256"),
        ("train ntm/copy --out RUN", "--overwrite"),
        ("eval nowhere", "no such directory"),
        ("eval .", "has no config.json"),
        ("eval RUN --sizes 5 1000001", "limit of 1,000,000"),
        ("eval RUN --sizes 0", "size 0"),
        ("eval RUN --count 0", "count from 1"),
        ("eval RUN --step-limit n^9", "polynomial in the input's length"),
        ("run RUN", "either --input"),
        ("show nram/copy --input '' --out a.png", "empty"),
        ("run RUN --input 0 --columns 1 2", "Pass one with --data"),
        ("eval RUN --data book.xlsx", "not text but a spreadsheet"),
        ("run RUN --input '0 1\n1 0'", "several lines"),
        ("run RUN --input 0120", "Unknown symbol 2 at position 3"),
        ("run RUN --input-file nothing.txt", "Cannot read nothing.txt"),
        ("extract RUN --out a.txt", "End it in .py"),
        ("show nram/copy --input '3 9 2 0 0 0' --out a.png", "Cell 1 holds 9"),
        ("show RUN --input 0 --out a.gif", ".png, .svg or .html"),
        ("show ntm/cpy --input 0 --out a.png", "Did you mean 'ntm/copy'"),
        pytest.param(f"show RUN --input '{'0 ' * 1001}' --out a.png", "limit of 1,000", id="long picture"),
    ],
)
def test_user_error_exits_2_with_one_message_and_writes_nothing(cli, tmp_path, line, message):
    exit_code, stdout, stderr = cli(line)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not list(tmp_path.iterdir())


def test_nram_verify_extract_and_invalid_memory(cli, train_nram_model, nram_runs, tmp_path):
    train_nram_model("nram/copy")
    run_directory = (nram_runs / "nram/copy").as_posix()
    exit_code, stdout, _ = cli(f"verify {run_directory} --json --certificate proof.smt2")
    assert list(json.loads(stdout)) == ["verdict", "claim", "assumptions"]
    assert (exit_code, json.loads(stdout)["verdict"]) == (0, "proved")
    assert "(check-sat)" in (tmp_path / "proof.smt2").read_text()
    cli("train nram/copy --out r --steps 0")
    assert cli("verify r --certificate none.smt2")[0] == 1
    assert not (tmp_path / "none.smt2").exists()

    (tmp_path / "custom.py").write_text("user content")
    assert [cli(f"extract {run_directory} --out {name}")[0] for name in ("a.py", "a.py", "custom.py")] == [
        0,
        0,
        2,
    ]
    assert (tmp_path / "custom.py").read_text() == "user content"

    (tmp_path / "in.txt").write_text("2 1 0 0\n2 1 0 1\n")
    exit_code, stdout, stderr = cli(f"run {run_directory} --input-file in.txt")
    assert (exit_code, stdout) == (2, "")
    assert "line 2: This memory is not the task's layout: cell 3 is unused" in stderr
