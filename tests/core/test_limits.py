"""Requests that exceed the memory limit."""

import subprocess
import sys

import pytest
from helpers import TEACHER_FILE


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train mine.py:task --hints none --out run", "Batches of 16 examples of up to 100,004 steps"),
        ("train ntm/copy --set width=4096 depth=16 --out run", "With width 4,096, the machine's"),
        (
            "train ntm/copy --batch-size 1024 --set sizes=256 cell_width=256 fused=false --out run",
            "Batches of 1,024",
        ),
        (
            "export ntm/copy --count 1000000 --set sizes=100000 --out run.csv",
            "1,000,000 examples of up to 100,000",
        ),
    ],
)
def test_oversized_allocation_is_rejected_with_its_cause(command, tmp_path, monkeypatch, line, message):
    monkeypatch.setattr("dncm.core.limits.get_memory_limit", lambda: 2.5e9)
    (tmp_path / "mine.py").write_text(TEACHER_FILE.replace("silent_steps=0", "silent_steps=10**5"))
    status, _, errors = command(line)
    assert (status, message in errors, "GB of memory, and there are 2.5." in errors) == (2, True, True)
    assert not list(tmp_path.glob("run/checkpoint*"))


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms do not enforce this limit")
def test_memory_limit_respects_rlimit():
    program = "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))\n"
    program += "from dncm.core.limits import get_memory_limit; assert 5e8 < get_memory_limit() < 1e9"
    subprocess.run([sys.executable, "-c", program], check=True)
