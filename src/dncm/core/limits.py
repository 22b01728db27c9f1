"""Limits on problem length and on memory, which are checked before any work starts."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
lazy import resource

lazy import psutil

from dncm.core.errors import UserError


@dataclass(frozen=True)
class Limit:
    """A maximum problem length.

    Attributes:
        max_length: The limit, in symbols.
        activity: What it applies to, such as "training", for the error message.
        advice: The last sentence of that message.
    """

    max_length: int
    activity: str
    advice: str

    def check_length(self, length: int) -> None:
        """Raise `UserError` if `length` exceeds the limit."""
        if length > self.max_length:
            raise UserError(
                f"A problem of length {length:,} is past the limit of {self.max_length:,} "
                f"for {self.activity}. {self.advice}"
            )


RUN_LENGTH_LIMIT = Limit(1_000_000, "running", "Use a smaller one.")


class Limits:
    """A machine's maximum problem lengths, for work that touches its whole memory at every step.

    A machine declares them in its class attribute `limits`. A longer problem raises `UserError` before any
    work starts.

    Args:
        soft: The maximum length, in symbols, for running with the differentiable processor.
        picture: The maximum length for drawing a run.
        training: The maximum length for training.
    """

    def __init__(self, soft: int = 10_000, picture: int = 1_000, training: int = 256) -> None:
        self.soft = Limit(soft, "soft running", "Use a smaller one, or run the model rounded.")
        self.picture = Limit(picture, "pictures", "Draw a smaller one.")
        self.training = Limit(
            training, "training", "Train on smaller sizes: the weights do not depend on size."
        )


_MIN_CHECKED_BYTES = 2**26  # smaller allocations skip the system calls


def require_memory(byte_count: float, describe_allocation: Callable[[], str], advice: str) -> None:
    """Raise `UserError` if `byte_count` exceeds the memory limit.

    Args:
        byte_count: A low estimate of the allocation, so that anything that might fit is attempted.
        describe_allocation: Returns the subject of the error message. It is called only on failure.
        advice: The last sentence of the message.
    """
    if byte_count > _MIN_CHECKED_BYTES and byte_count > (max_bytes := get_memory_limit()):
        required = f"{byte_count / 1e9:,.1f}" if byte_count < 1e18 else "over a billion"
        raise UserError(
            f"{describe_allocation()} would take {required} GB of memory, "
            f"and there are {max_bytes / 1e9:,.1f}. {advice}"
        )


def get_memory_limit() -> int:
    """Return the bytes that this process may allocate. It is independent of other processes' usage."""
    limits = [psutil.virtual_memory().total]
    if sys.platform != "win32":
        usage = psutil.Process().memory_info()
        for resource_id, used_bytes in (
            (resource.RLIMIT_AS, usage.vms),
            (resource.RLIMIT_DATA, getattr(usage, "data", 0)),
        ):
            if (soft_limit := resource.getrlimit(resource_id)[0]) != resource.RLIM_INFINITY:
                limits.append(max(soft_limit - used_bytes, 0))
    for file in _list_cgroup_limit_files():
        with suppress(OSError, ValueError):  # the file is missing, or contains "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _list_cgroup_limit_files() -> list[Path]:
    """Return the memory limit files of this process's cgroup and its ancestors.

    Containers and batch schedulers set their limits there. Some of the files may not exist.
    """
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, filename = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            if controllers == root:
                group_path = Path(group.lstrip("/"))
                files += [
                    Path("/sys/fs/cgroup", root, directory, filename)
                    for directory in (group_path, *group_path.parents)
                ]
    return files
