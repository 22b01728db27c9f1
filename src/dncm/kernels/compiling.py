"""The decorators for kernel code, and the compilation of kernels through a disk cache."""

import hashlib
import shutil
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import cast

import filelock
import llvmlite
import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from dncm.kernels.helper_compiler import HelperCompiler
from dncm.kernels.lanes import LANES
from dncm.runtime.cache import COMPILATION_CALLBACK, cache_folder
from dncm.runtime.user_code import is_user_module_name

type _Function = Callable[..., object]

_JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # no checks for division by zero
_HELPER_OPTIONS = _JIT_OPTIONS | {"pipeline_class": HelperCompiler}
_CHECKSUM_FILENAME = "sha256"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_compiled_kernels: dict[Hashable, _Function] = {}
_compilation_lock = threading.Lock()


def kernel[Function: _Function](function: Function) -> Function:
    """Make `function` callable from compiled code."""
    # Without an explicit `forceinline`, the function would inherit that of its caller.
    return register_jitable(forceinline=False, **_HELPER_OPTIONS)(function)


def inline_kernel[Function: _Function](function: Function) -> Function:
    """Make a `function` of a few instructions callable from compiled code, and always inline it."""
    return register_jitable(forceinline=True, **_HELPER_OPTIONS)(function)


def dispatch_to_method[Function: _Function](method_name: str) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function as the method `method_name` of its first argument.

    That argument must be a named tuple. Numba cannot call the methods of a named tuple directly.
    """

    def get_method(receiver: types.BaseNamedTuple, *arguments: types.Type) -> _Function:
        return getattr(receiver.instance_class, method_name)

    def decorate_function(function: Function) -> Function:
        overload(function, strict=False, jit_options=_HELPER_OPTIONS)(get_method)
        return function

    return decorate_function


def compile_kernel[Function: _Function](function: Function, *arguments: object) -> Function:
    """Compile `function` for the types of `arguments`. Python can call the result, which releases the GIL."""
    signature = tuple(map(numba.typeof, arguments))
    with _compilation_lock:
        if (function, signature) not in _compiled_kernels:
            source_hash = _hash_sources([function, *map(type, arguments)])
            _compiled_kernels[function, signature] = _compile_with_cache(function, signature, source_hash)
    return cast(Function, _compiled_kernels[function, signature])


def _compile_with_cache(
    function: _Function, signature: tuple[types.Type, ...], source_hash: str | None
) -> _Function:
    """Load the kernel from the disk cache, or compile it. If `source_hash` is None, it is not cached.

    Numba's cache would run corrupt machine code, and it detects changes to one source file only. So each
    kernel gets a directory that is keyed by all sources and verified by a checksum.
    """
    versions = numba.__version__, llvmlite.__version__, np.__version__
    cache_key = hashlib.sha256(f"{source_hash} {versions} {LANES} {signature}".encode()).hexdigest()[:24]
    if source_hash and (kernels_directory := cache_folder("kernels")):
        directory = kernels_directory / cache_key
        checksum_file = directory / _CHECKSUM_FILENAME
        with suppress(OSError), ExitStack() as stack:
            stack.enter_context(filelock.FileLock(directory.with_suffix(".lock")))
            if not checksum_file.is_file() or checksum_file.read_bytes() != _compute_checksum(directory):
                COMPILATION_CALLBACK.get()()
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
            stack.callback(setattr, numba.config, "CACHE_DIR", numba.config.CACHE_DIR)
            numba.config.CACHE_DIR = str(directory)
            dispatcher = numba.njit(signature, cache=True, nogil=True, **_JIT_OPTIONS)(function)
            checksum_file.write_bytes(_compute_checksum(directory))
            return dispatcher.get_overload(signature)
    return numba.njit(signature, nogil=True, **_JIT_OPTIONS)(function).get_overload(signature)


def _compute_checksum(directory: Path) -> bytes:
    """Hash Numba's code and index files in `directory`."""
    files = sorted(directory.rglob("*.nb[ci]"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


def _hash_sources(definitions: Iterable[_Function]) -> str | None:
    """Hash every file from which a kernel of these functions and classes could take code or constants.

    Those are dncm's and, if any definition is the user's, all their loaded modules. The result is None if
    such a definition has no imported file, as in a notebook, so that the kernel cannot be cached.
    """
    module_names = {definition.__module__ for definition in definitions}
    user_module_names = set(filter(is_user_module_name, module_names))
    if not user_module_names:
        return _hash_package()
    modules = {name: module for name, module in list(sys.modules.items()) if is_user_module_name(name)}
    files = {name: getattr(module, "__file__", None) or "" for name, module in modules.items()}
    paths = {name: Path(file) for name, file in files.items() if Path(file).is_file()}
    return _hash_package() + _hash_files(paths.values()) if user_module_names <= paths.keys() else None


@cache
def _hash_package() -> str:
    return _hash_files(_PACKAGE_DIRECTORY.rglob("*.py"))


def _hash_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()
