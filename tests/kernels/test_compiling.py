"""The disk cache of compiled kernels."""

import sys
from types import ModuleType

import pytest
from numba.core.event import install_recorder

from dncm.kernels import compiling
from dncm.kernels.views import copied


def double_first_element(row):
    return 2 * row[0]


@pytest.mark.parametrize("cache_state", ["intact", "bit_flipped", "truncated", "unwritable"])
def test_kernel_is_recompiled_only_if_cache_is_unusable(cache_state, tmp_path, monkeypatch):
    def is_compiled_on_call():
        monkeypatch.setattr(compiling, "_compiled_kernels", {})
        with install_recorder("numba:compile") as recorder:
            assert compiling.compile_kernel(double_first_element, row)(row) == 3
        return bool(recorder.buffer)

    row = copied([1.5])
    monkeypatch.setenv("DNCM_CACHE", str(tmp_path / "cache"))
    if cache_state == "unwritable":
        (tmp_path / "cache").touch()
    assert is_compiled_on_call()
    for file in tmp_path.rglob("*.nbc"):
        code = bytearray(file.read_bytes())
        if cache_state == "bit_flipped":
            code[len(code) // 8] ^= 1
        file.write_bytes(code[:100] if cache_state == "truncated" else code)
    assert is_compiled_on_call() == (cache_state != "intact")
    assert is_compiled_on_call() == (cache_state == "unwritable")


def test_cache_key_covers_every_module_of_the_package(tmp_path, monkeypatch):
    (module := tmp_path / "core/sequence.py").parent.mkdir()
    monkeypatch.setattr(compiling, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(compiling, "_hash_package", compiling._hash_package.__wrapped__)
    hashes = set()
    for constant in (1, 2, 1):
        module.write_text(f"IMPOSSIBLE = {constant}")
        hashes.add(compiling._hash_sources([copied, int]))
    assert len(hashes) == 2


def test_cache_key_of_user_kernel_covers_all_user_modules(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "constants", constants := ModuleType("constants"))
    constants.__file__ = str(path := tmp_path / "constants.py")
    hashes = set()
    for constant in (1, 2, 1):
        path.write_text(f"SCALE = {constant}")
        hashes.add(compiling._hash_sources([double_first_element]))
    assert len(hashes) == 2
    assert compiling._hash_sources([type("Kernel", (), {"__module__": "notebook_cell"})]) is None
