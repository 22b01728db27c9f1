"""The signature that marks a file as written by dncm, so that dncm overwrites no other file."""

import os
import re
from pathlib import Path
from typing import BinaryIO

SIGNATURE = "written by dncm"
# Matplotlib's `metadata` for each format. Without a date, the same figure gives the same bytes.
FIGURE_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": SIGNATURE},
    "svg": {"Date": None},
    "pdf": {"Creator": SIGNATURE, "Producer": None, "CreationDate": None},
}
# The last line of a text file, by suffix.
SIGNATURE_LINES = {
    ".html": f"<!-- {SIGNATURE} -->",
    ".svg": f"<!-- {SIGNATURE} -->",
    ".tex": f"% {SIGNATURE}",
}
_LEGACY_PAGE_STYLE = b"</title>\n<style>\n  body { margin: 0 auto; padding: 1rem; max-width: 6"


def has_signature(path: Path) -> bool:
    """Return whether dncm wrote `path`. A user's file may quote the signature, so its position is checked.

    A CSV file cannot hold a signature. It counts as signed if the PDF figure of the same name is.
    """
    suffix = path.suffix.lower()
    if suffix == ".csv":
        figure_path = path.with_suffix(".pdf")
        return figure_path.is_file() and has_signature(figure_path)
    with path.open("rb") as file:
        head = file.read(2**14)
        file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
        tail = file.read().rstrip()
        if suffix == ".pdf":
            return _is_signed_pdf(file, tail)
    if suffix == ".png":
        return f"tEXtSoftware\0{SIGNATURE}".encode() in head[:128]
    if suffix == ".py":
        return f"{SIGNATURE} extract".encode() in head.partition(b"\n")[0]
    return tail.endswith(SIGNATURE_LINES[suffix].encode()) or _is_legacy_page(head)


def _is_signed_pdf(file: BinaryIO, tail: bytes) -> bool:
    """Return whether the last object is the signature. A paper that embeds the figure has it earlier."""
    if not (xref_offset := re.search(rb"startxref\s+([0-9]{1,12})\s+%%EOF$", tail)):
        return False
    last_object = f"<< /Creator ({SIGNATURE}) >>\nendobj\n".encode()
    file.seek(max(int(xref_offset[1]) - len(last_object), 0))
    return file.read(len(last_object)) == last_object


def _is_legacy_page(head: bytes) -> bool:
    """Return whether `head` starts a page from a version of dncm that wrote no signature line."""
    is_title_on_line_6 = head.partition(b"</title>")[0].count(b"\n") == 5
    return is_title_on_line_6 and _LEGACY_PAGE_STYLE in head and b"15px/1.5 system-ui" in head
