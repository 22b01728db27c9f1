"""A command reuses what an earlier one compiled, and the state of the cache never changes a result."""

import os
import subprocess
import sys

import pytest

import dncm
from dncm.runtime import cache

COUNT_COMPILATIONS_SCRIPT = """
import sys
from dncm.runtime.cache import set_up_jax
set_up_jax()
import jax.monitoring, numba.core.event
from dncm.cli.main import main

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
with numba.core.event.install_recorder("numba:compile") as recorder:
    assert main() == 0
print(events.count("compile_requests_use_cache") - events.count("cache_hits"), len(recorder.buffer))
"""


def count_compilations(command_line, **environment):
    """Return how many programs XLA compiled for `command_line`, and whether Numba compiled anything."""
    command = [sys.executable, "-c", COUNT_COMPILATIONS_SCRIPT, *command_line.split()]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    assert "Warning" not in result.stderr
    program_count, kernel_event_count = result.stdout.splitlines()[-1].split()
    return int(program_count), bool(int(kernel_event_count))


def test_second_command_with_other_hints_and_seed_compiles_nothing(tmp_path):
    xla_cache = tmp_path / "xla"
    train_command = f"train ntm/copy --set discrete=false --steps 200 --overwrite --out {tmp_path / 'run'}"
    assert count_compilations(train_command, JAX_COMPILATION_CACHE_DIR=str(xla_cache))[0] > 0
    weights = (tmp_path / "run/checkpoint.safetensors").read_bytes()
    other_options = " --hints value --density 0.3 --hint-weight 0.1 --seed 7"
    assert count_compilations(train_command + other_options, JAX_COMPILATION_CACHE_DIR=str(xla_cache)) == (
        0,
        False,
    )

    for file in xla_cache.iterdir():
        file.write_bytes(file.read_bytes()[:-9] + b"damage...")
    assert count_compilations(train_command, JAX_COMPILATION_CACHE_DIR=str(xla_cache))[0] > 0
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == weights
    assert dncm.load(tmp_path / "run").step == 200
    assert [file for file in xla_cache.iterdir() if file.read_bytes().endswith(b"damage...")] == []


@pytest.mark.skipif(sys.platform == "win32", reason="modes are POSIX")
def test_cache_is_private_to_user_and_cpu_model(tmp_path, monkeypatch):
    def reopen_cache():
        cache._open_private_directory.cache_clear()
        return cache.cache_folder("xla")

    monkeypatch.setenv("DNCM_CACHE", str(tmp_path))
    (entry := reopen_cache() / "entry").touch()
    assert (entry.parents[1].stat().st_mode & 0o777, reopen_cache(), entry.exists()) == (
        0o700,
        entry.parent,
        True,
    )
    entry.parents[1].chmod(0o777)
    assert (reopen_cache(), entry.exists(), entry.parents[1].stat().st_mode & 0o777) == (
        entry.parent,
        False,
        0o700,
    )

    monkeypatch.setattr(cache.platform, "machine", lambda: "another")
    assert reopen_cache() not in (None, entry.parent)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # so another user owns the directory
    assert reopen_cache() is None


def test_cache_evicts_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("DNCM_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    files = [
        cache.cache_folder(kind) / name for kind, name in [("xla", "a"), ("kernels", "b/code"), ("xla", "c")]
    ]
    for file, access_time in zip(files, (3, 1, 2), strict=True):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(bytes(100))
        os.utime(file, (access_time, 0))
    cache._open_private_directory.cache_clear()
    cache.cache_folder("xla")
    assert [file.exists() for file in files] == [True, False, True]
