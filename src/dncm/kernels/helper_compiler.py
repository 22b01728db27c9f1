"""A Numba pipeline that emits no machine code for the helpers of a kernel.

This is the only module that overrides private methods of Numba. `HelperCompiler` gives the reason.
"""

from collections.abc import Callable

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _UnoptimisedLibrary(JITCodeLibrary):
    """A code library that stays LLVM IR, to be linked into its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(Compiler):
    """Leaves a helper as LLVM IR, which is optimised and compiled once, as part of the whole kernel.

    Numba's public API also compiles each helper separately, with all the functions that it calls. With an
    empty cache, 100 updates of the copy task with address hints then take 40 CPU seconds instead of 17
    (means of three alternating runs, Numba 0.68, 2 cores).
    """

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _UnoptimisedLibrary(context.codegen(), func.__name__)
        entry_point = object().__sizeof__  # never called, but it must be a builtin and unique to this helper
        result = super().compile_extra(func)._replace(entry_point=entry_point)
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result
