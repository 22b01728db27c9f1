"""Bounding the memory that JAX's compiled programs hold in one process.

JAX keeps a program for each input shape, and each holds memory mappings. Linux limits those, and
XLA crashes at the limit, after a few hundred models of distinct shapes.
"""

import gc
import sys
from pathlib import Path
from typing import NamedTuple

import jax
from jax.extend.backend import get_backend

from dncm.runtime.cache import return_freed_memory


class _Usage(NamedTuple):
    program_count: int
    mapping_count: int


_MAX_GROWTH = _Usage(program_count=1000, mapping_count=12_000)
_RESERVED_MAPPINGS = 4000  # below the OS's limit, for the next model
_baseline: _Usage | None = None  # what the last release could not free
_last_program_count = 0


def release_compiled_programs() -> None:
    """Clear JAX's caches if they have grown past `_MAX_GROWTH`. Programs in use are compiled again."""
    global _baseline, _last_program_count
    if _count_programs() == _last_program_count:  # counting the mappings takes milliseconds
        return
    usage = _measure_usage()
    _baseline = _baseline or usage
    has_grown = any(
        current - initial > limit
        for current, initial, limit in zip(usage, _baseline, _MAX_GROWTH, strict=True)
    )
    if has_grown or usage.mapping_count > _read_mapping_limit() - _RESERVED_MAPPINGS:
        jax.clear_caches()
        gc.collect()
        return_freed_memory()
        usage = _baseline = _measure_usage()
    _last_program_count = usage.program_count


def _count_programs() -> int:
    return sum(len(backend.live_executables()) for backend in {get_backend(), get_backend("cpu")})


def _measure_usage() -> _Usage:
    mapping_count = Path("/proc/self/maps").read_bytes().count(b"\n") if sys.platform == "linux" else 0
    return _Usage(_count_programs(), mapping_count)


def _read_mapping_limit() -> int:
    limit_file = Path("/proc/sys/vm/max_map_count")
    return int(limit_file.read_text()) if limit_file.exists() else sys.maxsize
