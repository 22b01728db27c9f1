"""Training progress on standard error: a bar on a terminal, and lines at intervals elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from dncm.runs.directory import Metrics
from dncm.runtime.cache import COMPILATION_CALLBACK

_LINES_PER_ATTEMPT = 5  # when standard error is not a terminal
HEARTBEAT_SECONDS = 4.0


class ProgressDisplay:
    """Displays the progress of one run. Within `run_heartbeat`, it prints its status after any silence.

    Args:
        title: The start of each line.
        status: The first status.
        enabled: Whether anything is printed.
    """

    def __init__(self, title: str, status: str, *, enabled: bool) -> None:
        self._title = title
        self._console = Console(stderr=True, markup=False, highlight=False, quiet=not enabled)
        self._is_animated = enabled and (self._console.is_terminal or self._console.is_jupyter)
        self._status = status
        self._start_time = self._output_time = time.monotonic()

    def set_status(self, status: str) -> None:
        self._status = status

    def print_line(self, text: str) -> None:
        self._output_time = time.monotonic()
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def run_heartbeat(self) -> Iterator[None]:
        """Print the status from a background thread after each `HEARTBEAT_SECONDS` without output."""
        stopped = threading.Event()

        def print_status_when_idle() -> None:
            while not stopped.wait(self._output_time + HEARTBEAT_SECONDS - time.monotonic()):
                if (now := time.monotonic()) >= self._output_time + HEARTBEAT_SECONDS:
                    self.print_line(f"{self._title}  {self._status}  {now - self._start_time:.0f} s")

        thread = threading.Thread(target=print_status_when_idle, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    @contextmanager
    def track_updates(
        self, title: str, first_step: int, attempts: Sequence[range]
    ) -> Iterator[Callable[[Metrics], None]]:
        """Yield the function that displays each report of the updates from `first_step` on."""
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}"),
            TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        )
        bar = Progress(*columns, console=self._console, disable=not self._is_animated, redirect_stdout=False)
        last_step = next((attempt.stop for attempt in attempts if attempt.stop > first_step), first_step)
        task_id = bar.add_task(title, total=last_step, completed=first_step, status="compiling")
        self.set_status("compiling")

        def show_report(report: Metrics) -> None:
            previous_step = int(bar.tasks[0].completed)
            last_step = attempts[report.restarts].stop
            status = _format_losses(report)
            bar.update(task_id, completed=report.step, total=last_step, status=status)
            self.set_status(f"step {report.step}/{last_step}  {status}")
            is_due = (
                report.step * _LINES_PER_ATTEMPT // last_step
                > previous_step * _LINES_PER_ATTEMPT // last_step
            )
            if self._is_animated:
                self._output_time = time.monotonic()
            elif is_due or (report.traces and report.check is not None):
                self.print_line(f"{title}  {self._status}  {report.seconds:.0f} s")
            if report.check is not None and report.check < 1 and last_step < attempts[-1].stop:
                self.print_line(f"{title}  {min(report.check, 0.99):.0%} right in its check: restarting")

        notice = "Compiling this machine's kernel. Later runs find it in the cache."
        with COMPILATION_CALLBACK.set(partial(self.print_line, notice)), bar:
            yield show_report


def _format_losses(report: Metrics) -> str:
    if report.traces is not None:
        return f"loss {report.loss:.3f}  traces {report.traces}"
    accuracy = "warming up" if report.task_loss is None else ""
    if report.accuracy is not None:
        accuracy = f"batches {report.accuracy:4.0%} exact"
    hints = f"hints {report.hint_loss:.3f}  " if report.hint_loss else ""
    return f"loss {report.loss:.3f}  {hints}{accuracy}"
