"""SIGINT (Ctrl-C) handling for the `dncm` command.

Python raises `KeyboardInterrupt` only between bytecode instructions, so not within a compiler, a kernel or a
solver, and a finaliser suppresses it. A thread therefore receives the signal too, and terminates the process
if the command does not. Files are replaced atomically, so nothing that was saved is lost.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

from dncm.runtime.user_code import find_user_location, get_thread_stack

EXIT_CODE = 130
_GRACE_PERIOD_SECONDS = 0.7  # for the command's own cleanup
_SHOW_CURSOR = "\x1b[?25h\n"  # a progress bar hides it


def format_message(source_location: str) -> str:
    """Format the message for an interrupt at `source_location` in the user's code, which may be empty."""
    return (
        f"dncm: Interrupted{f' at {source_location}' if source_location else ''}. "
        "A training run continues with --resume, and a sweep with the same command."
    )


class InterruptHandler:
    """Handles SIGINT from its construction on, unless the signal is ignored or has a custom handler.

    Attributes:
        is_interrupted: Whether SIGINT was received, even if the `KeyboardInterrupt` was suppressed.
    """

    def __init__(self) -> None:
        self.is_interrupted = False
        self._source_location = ""
        self._exit_lock = threading.Lock()
        self._launcher_depth = len(
            get_thread_stack(threading.get_ident())
        )  # these frames are not the user's code
        self._reader, self._writer = socket.socketpair()  # on Windows, the wakeup fd cannot be a pipe
        self._writer.setblocking(False)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell may have disabled it
            signal.signal(signal.SIGINT, self._handle_signal)
            sys.unraisablehook = lambda error: None if self.is_interrupted else sys.__unraisablehook__(error)
            signal.set_wakeup_fd(self._writer.fileno())
            threading.Thread(target=self._wait_for_signal, daemon=True).start()

    def terminate_process(self) -> NoReturn:
        """Print the message and exit immediately. A normal exit would wait for a running kernel."""
        with self._exit_lock:
            with suppress(OSError):
                prefix = _SHOW_CURSOR if sys.stderr.isatty() else ""
                os.write(2, f"{prefix}{format_message(self._source_location)}\n".encode(errors="replace"))
            os._exit(EXIT_CODE)

    def _handle_signal(self, *_: object) -> NoReturn:
        self._record_interrupt()
        raise KeyboardInterrupt

    def _record_interrupt(self) -> None:
        if not self.is_interrupted:
            # The flag is set last, because the other thread reads the location once it sees the flag.
            self._source_location = find_user_location(
                get_thread_stack(threading.main_thread().ident)[self._launcher_depth :]
            )
            self.is_interrupted = True

    def _wait_for_signal(self) -> None:
        while self._reader.recv(1)[0] != signal.SIGINT:
            pass
        self._record_interrupt()
        time.sleep(_GRACE_PERIOD_SECONDS)
        self.terminate_process()
