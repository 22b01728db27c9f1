"""Atomic file writes: of results, which never overwrite a user's file, and within a locked directory."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

import filelock

from dncm.core.errors import UserError
from dncm.runtime.signatures import SIGNATURE_LINES, has_signature

_LOCK_FILENAME = ".lock"
_TEMPORARY_FILENAME = ".draft"


def check_replaceable(path: Path) -> None:
    """Raise `UserError` if `path` is a non-empty file without dncm's signature."""
    with convert_write_errors(path):
        if os.path.isfile(path) and os.path.getsize(path) and not has_signature(path):  # noqa: PTH113, PTH202
            raise UserError(
                f"{path} exists, and dncm did not write it. Choose another name, or move that file."
            )


def write_result(path: Path, content: bytes, *, skip_signature_check: bool = False) -> None:
    """Write a page, a figure, a table or a program atomically, with a signature line if its format has one.

    An existing file must have dncm's signature, unless `skip_signature_check` is true.
    """
    if not skip_signature_check:
        check_replaceable(path)
    signature_line = SIGNATURE_LINES.get(path.suffix.lower())
    _write_atomically(
        path, [content.rstrip(b"\n"), f"\n{signature_line}\n".encode()] if signature_line else [content]
    )


def write_unsigned_lines(path: Path, lines: Iterable[str], *, replace: bool) -> None:
    """Write `lines` atomically, without a signature. Raise `UserError` if `path` exists, unless `replace`."""
    if os.path.lexists(path) and not replace:
        raise UserError(f"{path} exists. Choose another name, or replace it with --overwrite.")
    _write_atomically(path, map(str.encode, lines))


def _write_atomically(
    path: Path, chunks: Iterable[bytes], temporary_path: Path | None = None, mode: int = 0o666
) -> None:
    """Write `chunks` to `temporary_path`, and rename that to `path`. Parent directories are created."""
    temporary_path = temporary_path or path.with_name(f".{os.getpid()}.dncm-draft")
    with convert_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.unlink(missing_ok=True)  # an existing file would keep its mode
        try:
            with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def is_readable_by_all(file: Path) -> bool:
    """Return whether every user may read the regular `file` and traverse all its parent directories."""
    try:
        file = file.resolve()
        file_mode = file.stat().st_mode
        directory_modes = [directory.stat().st_mode for directory in file.parents]
    except OSError:
        return False
    read_bits = stat.S_IRGRP | stat.S_IROTH
    execute_bits = stat.S_IXGRP | stat.S_IXOTH
    return (
        stat.S_ISREG(file_mode)
        and file_mode & read_bits == read_bits
        and all(mode & execute_bits == execute_bits for mode in directory_modes)
    )


class LockableDirectory:
    """The directory of a run or a sweep. It has one writer at a time, which replaces files atomically."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._mode = 0o666

    def restrict_to_owner(self) -> None:
        """Make the files that are written after this call accessible only to their owner."""
        self._mode = 0o600

    def has_file(self, filename: str) -> bool:
        """Return whether the directory has an entry `filename`. A broken symbolic link counts."""
        return os.path.lexists(self.path / filename)

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Create the directory and hold its exclusive lock. The OS releases that if the process is killed."""
        with convert_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(self.path / _LOCK_FILENAME).acquire(timeout=0)
            except filelock.Timeout:
                raise UserError(f"Another process is training {self.path}. Wait, or stop it.") from None
        with lock:
            yield

    def _list_entries(self, purpose: str) -> set[str]:
        """Return the names of the entries, except internal files. `purpose`, such as "run", is for errors."""
        with convert_write_errors(self.path):
            if not self.path.exists():
                return set()
            if not self.path.is_dir():
                raise UserError(f"{self.path} is a file. Choose a new or empty directory for the {purpose}.")
            return {entry.name for entry in self.path.iterdir()} - {_LOCK_FILENAME, _TEMPORARY_FILENAME}

    def _write_file(self, filename: str, content: bytes) -> None:
        _write_atomically(self.path / filename, [content], self.path / _TEMPORARY_FILENAME, self._mode)
