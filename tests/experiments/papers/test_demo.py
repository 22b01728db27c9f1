import subprocess
import sys


def test_demo_fails_without_traces_and_is_proved_with_three(command, tmp_path):
    status, stdout, _ = command("demo --steps 600")
    assert status == 0
    assert [line.split() for line in stdout.splitlines() if line.rstrip().endswith("%")] == [
        ["0", "0.0%"],
        ["3", "100%"],
    ]
    assert "    def run(memory):" in stdout
    assert "\nproved: For every memory size" in stdout
    problem = "4 6 2 5 0 0 0 0"
    expected = "4 6 2 5 6 2 5 0\n"
    assert command(stdout.rpartition("dncm ")[2])[1] == expected
    program = [sys.executable, "runs/demo/learned.py"]
    assert subprocess.run(program, input=problem, capture_output=True, text=True).stdout == expected
    assert (tmp_path / "runs/demo/learned.png").read_bytes().startswith(b"\x89PNG")
