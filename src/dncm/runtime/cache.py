"""The disk cache of compiled code and rendered images, and JAX's setup. A cache failure only costs time.

Cached code is executed, so the cache is private to one user and separate for each CPU model.
"""

import atexit
import ctypes
import gc
import hashlib
import os
import platform
import re
import shutil
import stat
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TextIO

import platformdirs

MAX_CACHE_BYTES = 2**29
_EVICTION_MARKER = ".trimmed"  # a file whose modification time is that of the last eviction pass
_CPUINFO_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part", "isa")
_JAX_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)"

IS_CLI_PROCESS = threading.Event()  # set in the CLI's process, where dncm may change global state
# Called before a kernel is compiled because it is not in the cache.
COMPILATION_CALLBACK = ContextVar[Callable[[], object]]("compilation_callback", default=lambda: None)


def cache_folder(kind: str) -> Path | None:
    """Return a directory in dncm's cache, for files that are slow to create, or None if there is no cache.

    The cache is private to the user. It is in the platform's cache directory, or under `DNCM_CACHE` if that
    is set. Above 512 MiB, the least recently used entries are deleted.

    Args:
        kind: The name of the directory, which is created if necessary.
    """
    cache_root = Path(os.environ.get("DNCM_CACHE") or platformdirs.user_cache_path("dncm"))
    private_directory = _open_private_directory(cache_root.absolute())
    with suppress(OSError):
        if private_directory:
            (private_directory / kind).mkdir(exist_ok=True)
            return private_directory / kind
    return None


@cache
def _open_private_directory(cache_root: Path) -> Path | None:
    """Return the directory for this user and CPU under `cache_root`, or None if it cannot be private."""
    user_id = os.geteuid() if hasattr(os, "geteuid") else 0  # on Windows, the default location is private
    directory = cache_root / f"{user_id}-{_hash_cpu_model()}"
    with suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == user_id:
            if status.st_mode & 0o077 and hasattr(os, "geteuid"):  # other users could have added code
                shutil.rmtree(directory)
                directory.mkdir(0o700)
            with suppress(OSError):  # another process may be evicting the same entries
                _evict_entries(directory)
            return directory
    return None


def _hash_cpu_model() -> str:
    """Return an identifier of the CPU model, since hosts with different CPUs may share a home directory."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            first_core_lines = iter(lambda: file.readline().strip(), "")
            fields = [line for line in first_core_lines if line.partition(":")[0].strip() in _CPUINFO_FIELDS]
    except OSError:
        fields = [platform.processor(), platform.node()]
    return hashlib.sha256(repr([platform.machine(), fields]).encode()).hexdigest()[:12]


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries above `MAX_CACHE_BYTES`, if any entry has been added."""
    subdirectories = [path for path in directory.iterdir() if path.is_dir()]
    marker = directory / _EVICTION_MARKER
    if marker.exists() and all(path.stat().st_mtime < marker.stat().st_mtime for path in subdirectories):
        return
    marker.touch()
    entries = []
    for entry in (entry for subdirectory in subdirectories for entry in subdirectory.iterdir()):
        files = [path.stat() for path in (entry.rglob("*") if entry.is_dir() else [entry]) if path.is_file()]
        last_use_time = max((max(file.st_atime, file.st_mtime) for file in files), default=0)
        entries.append((last_use_time, sum(file.st_size for file in files), entry))
    total_size = 0
    for _, size, entry in sorted(entries, reverse=True):
        total_size += size
        if total_size <= MAX_CACHE_BYTES or not size:
            continue
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def set_up_jax() -> None:
    """Configure a CLI process or a sweep worker, before it imports JAX. Variables that are set are kept."""
    if directory := cache_folder("xla"):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(directory))
    # Initialising the weights compiles many small programs, each below JAX's default threshold for caching.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Otherwise each process allocates 75% of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _install_cache_warning_handler()
    gc.set_threshold(1_000_000, 20, 100)  # importing and tracing create many objects, and little garbage
    atexit.register(gc.freeze)  # otherwise the collection at exit traverses them all again


def _install_cache_warning_handler() -> None:
    """Hide JAX's warnings about its cache, and delete the entries that it cannot read.

    JAX recompiles after a corrupt entry, but stores the result only if that entry has been deleted.
    """
    show_warning = warnings.showwarning

    def handle_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if not (match := re.match(_JAX_CACHE_WARNING, str(message))):
            show_warning(message, category, filename, lineno, file, line)
            return
        operation, program_name = match.groups()
        if operation == "reading" and (directory := os.environ.get("JAX_COMPILATION_CACHE_DIR")):
            # The warning names the program and not the entry, so all entries of that name are deleted.
            for entry in Path(directory).glob(f"{program_name}-*-cache"):
                with suppress(OSError):
                    entry.unlink()

    warnings.showwarning = handle_warning
    warnings.filterwarnings("always", _JAX_CACHE_WARNING)


def return_freed_memory() -> None:
    """Return free heap memory to the OS. glibc would retain what XLA's compiler has freed, up to 1 GB."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
