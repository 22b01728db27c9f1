"""Atomic counters that distribute tasks among threads. A thread may join at any time, and one suffices."""

import os

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.extending import intrinsic

from dncm.kernels.compiling import inline_kernel
from dncm.kernels.lanes import INT32, IntrinsicDefinition, define_intrinsic, emit_call
from dncm.kernels.views import Row, ViewType, extract_members

_MAX_SPINS = 2000  # before a waiting thread starts to yield its core


def get_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of cores that this process may use."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(int(requested), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@intrinsic
def increment_counter(typing_context: TypingContext, counter: ViewType) -> IntrinsicDefinition:
    """Add 1 to `counter[0]` atomically, and return its previous value."""

    def emit_code(context: BaseContext, builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        pointer, _ = extract_members(builder, row)
        return builder.atomic_rmw("add", pointer, INT32(1), "acq_rel")

    return define_intrinsic(types.int32, [counter], emit_code)


@intrinsic
def load_counter(typing_context: TypingContext, counter: ViewType) -> IntrinsicDefinition:
    """Return `counter[0]`, loaded atomically with acquire ordering."""

    def emit_code(context: BaseContext, builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        pointer, _ = extract_members(builder, row)
        return builder.load_atomic(pointer, "acquire", 4)

    return define_intrinsic(types.int32, [counter], emit_code)


@intrinsic
def _yield_thread(typing_context: TypingContext) -> IntrinsicDefinition:
    function_name = "SwitchToThread" if os.name == "nt" else "sched_yield"
    return define_intrinsic(types.int32, [], lambda _, builder: emit_call(builder, function_name, INT32))


@inline_kernel
def wait_for_counter(counter: Row[int], min_value: int) -> None:
    """Spin until `counter[0]` reaches `min_value`. A phase takes less time than waking a sleeping thread."""
    spin_count = 0
    while load_counter(counter) < min_value:
        spin_count += 1
        if spin_count > _MAX_SPINS:
            _yield_thread()
