"""SIGINT terminates a command, also in native code or when the exception is suppressed."""

import signal
import sys
import time

import pytest
from helpers import TEACHER_FILE, find_line_number, start_cli_process, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="signals are POSIX")


def interrupt_process(process, directory):
    """Send SIGINT, check the exit code, and return the process's standard error."""
    try:
        process.send_signal(signal.SIGINT)
        assert process.wait(2) == 130
    finally:
        process.kill()
    assert "Traceback" not in (directory / "log").read_text()
    return (directory / "log").read_text()


def test_stalled_teacher_is_reported_and_sigint_prints_its_line(tmp_path, request):
    (tmp_path / "mine.py").write_text(
        source := TEACHER_FILE.replace("None:\n        ntm.step()", "None: pass")
    )
    set_short_timeout = "import dncm.runtime.user_code; dncm.runtime.user_code.STALL_TIMEOUT_SECONDS = 0.2"
    process = start_cli_process(tmp_path, "train mine.py:task --out run", set_short_timeout)
    request.addfinalizer(process.kill)
    wait_until(lambda: "the teacher teacher has not stepped" in (tmp_path / "log").read_text())
    assert f"Interrupted at mine.py, line {find_line_number('while', source)}." in interrupt_process(
        process, tmp_path
    )


@pytest.mark.parametrize(
    "blocking_code",
    [
        "import hashlib; hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)",  # like a compiler or a kernel
        "import contextlib, time\nwhile True:\n    with contextlib.suppress(BaseException): time.sleep(9)",
    ],
    ids=["in native code", "exception suppressed"],
)
def test_sigint_terminates_blocked_command(blocking_code, tmp_path):
    (tmp_path / "mine.py").write_text(f"open('ready', 'w')\n{blocking_code}")
    process = start_cli_process(tmp_path, "train mine.py:task --out run")
    wait_until((tmp_path / "ready").exists)
    time.sleep(0.1)
    assert "Interrupted" in interrupt_process(process, tmp_path)
