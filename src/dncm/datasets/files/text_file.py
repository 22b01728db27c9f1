"""Streams the lines of a text file, a pipe or standard input. Each source is opened only once."""

import fileinput
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from dncm.core.errors import UserError, brief

MAX_LINE_CHARACTERS = 20_000_000
BOM = "\ufeff"
STANDARD_INPUT = Path("-")
_COMPRESSION_SUFFIXES = (".gz", ".bz2")
_BINARY_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a spreadsheet. Save its sheet as CSV"),
    **dict.fromkeys((".zip", ".xz", ".zst", ".7z", ".tar"), "an archive. Unpack it, or pipe it to `-`"),
    **dict.fromkeys(
        (".parquet", ".feather", ".arrow", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".pt"),
        "a binary table. Load it in Python, and pass a DataFrame or pairs as `data`",
    ),
}


def format_source_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix before any compression suffix: ".csv" for "a.CSV.gz"."""
    return (path.with_suffix("") if path.suffix in _COMPRESSION_SUFFIXES else path).suffix.lower()


def read_lines(path: Path, max_bytes: int, encoding: str | None = None) -> Iterator[str]:
    """Yield each line with its terminator, which is normalised to a line feed."""
    return check_lines(read_chunks(path, max_bytes, encoding), format_source_name(path))


def check_lines(chunks: Iterable[str], source_name: str) -> Iterator[str]:
    """Yield `chunks` as lines, and raise `UserError` at one that exceeds `MAX_LINE_CHARACTERS`."""
    for line_number, line in enumerate(chunks, start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{source_name}, line {line_number}: The line exceeds the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters."
            )
        yield line.removeprefix(BOM)  # on any line, since concatenated files each have one


def read_chunks(path: Path, max_bytes: int, encoding: str | None = None) -> Iterator[str]:
    """Yield each line with its terminator, in several chunks if it exceeds `MAX_LINE_CHARACTERS`."""
    name = format_source_name(path)
    encoding = encoding or "utf-8"
    size_error = UserError(f"{name} exceeds the limit of {max_bytes:,} bytes. Split it.")
    if description := _BINARY_FORMATS.get(get_format_suffix(path)):
        raise UserError(f"{name} is not text but {description}.")
    try:
        if path != STANDARD_INPUT and path.stat().st_size > max_bytes:
            raise size_error
        remaining_size = max_bytes
        with _open_text(path, encoding) as file:
            for chunk in iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""):
                if (remaining_size := remaining_size - len(chunk)) < 0:
                    raise size_error
                yield chunk
    except UnicodeError:
        raise UserError(
            f"{name} is not {encoding.upper()} text. Pass its encoding, as in --encoding cp1252 or utf-16. "
            "If it is compressed, unpack it."
        ) from None
    except LookupError:
        raise UserError(f"Unknown text encoding {brief(encoding)}. Pass one such as cp1252.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {name}: {cause}. Pass the path of a text file.") from None


def _open_text(path: Path, encoding: str) -> IO[str]:
    if path == STANDARD_INPUT:
        return io.TextIOWrapper(sys.stdin.buffer, encoding)
    return fileinput.hook_compressed(path, "r", encoding=encoding)
