"""Hashes of the inputs that a run was trained on, for detecting overlap with a test file."""

import base64
import hashlib
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, UInt64

from dncm.core.symbols import Word


def encode_inputs(inputs: Iterable[Word]) -> str:
    """Return the sorted hashes of `inputs`, as base64."""
    return base64.b64encode(np.unique(_hash_inputs(inputs)).tobytes()).decode()


def match_inputs(encoded: str, inputs: Iterable[Word]) -> Bool[np.ndarray, " inputs"]:
    """Return whether each of `inputs` is in `encoded`, a result of `encode_inputs`."""
    return np.isin(_hash_inputs(inputs), np.frombuffer(base64.b64decode(encoded), "<u8"))


def _hash_inputs(inputs: Iterable[Word]) -> UInt64[np.ndarray, " inputs"]:
    hashes = (hashlib.blake2b(ascii(word).encode(), digest_size=8).digest() for word in inputs)
    return np.frombuffer(b"".join(hashes), "<u8")
