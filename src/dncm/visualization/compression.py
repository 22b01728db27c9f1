"""Compression of the large parts of a page's data. `unpackPageData` in parts.js reverses it."""

import base64
import json
import zlib
from collections.abc import Hashable, Iterable
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike


class PackedData(TypedDict):
    """Deflated bytes in Base64. They are integers of `bytesEach` bytes, or JSON if that key is absent."""

    deflated: str
    bytesEach: NotRequired[int]


def pack_integers(integers: ArrayLike) -> PackedData:
    """Pack `integers` for a page, which receives a flat typed array.

    The values are delta-encoded, so they compress best with time on the last axis.
    """
    flat = np.ravel(integers)
    max_magnitude = max(-int(flat.min(initial=0)), int(flat.max(initial=0)))
    item_size = next(size for size in (1, 2, 4) if max_magnitude < 2 ** (8 * size - 1))
    flat = flat.astype(f"<i{item_size}")
    flat[1:] = np.diff(flat)  # an overflow wraps around, and wraps back in the page
    return {"deflated": _deflate_to_base64(flat.tobytes()), "bytesEach": item_size}


def pack_json(value: object) -> PackedData:
    """Pack a JSON-serialisable `value` for a page, which receives the parsed value."""
    return {"deflated": _deflate_to_base64(json.dumps(value, separators=(",", ":")).encode())}


def encode_categories[Value: Hashable](values: Iterable[Value]) -> tuple[list[Value], PackedData]:
    """Return the distinct `values`, and the packed index of each value among those."""
    index_by_value: dict[Value, int] = {}
    indices = [index_by_value.setdefault(value, len(index_by_value)) for value in values]
    return list(index_by_value), pack_integers(indices)


def _deflate_to_base64(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()
