"""Selecting the CPU where JAX would default to a GPU, which is slow on long sequences of small steps."""

import os
from contextlib import AbstractContextManager, nullcontext

import jax

from dncm.runtime.cache import IS_CLI_PROCESS


def has_gpu() -> bool:
    """Return whether JAX's default backend is an accelerator. This initialises the backend."""
    return jax.default_backend() != "cpu"


def select_device(on_gpu: bool) -> AbstractContextManager[object]:
    """Return a context in which JAX's default device is the CPU. If `on_gpu`, it changes nothing."""
    return nullcontext() if on_gpu or not has_gpu() else jax.default_device(jax.devices("cpu")[0])


def copy_to_cpu[Tree](tree: Tree) -> Tree:
    """Return `tree` with its arrays on the CPU. An array that is committed to a GPU would run there."""
    if not has_gpu():
        return tree
    cpu = jax.devices("cpu")[0]
    return jax.tree.map(lambda leaf: jax.device_put(leaf, cpu) if isinstance(leaf, jax.Array) else leaf, tree)


def is_on_cpu() -> bool:
    """Return whether JAX's default device in the current context is the CPU."""
    return not has_gpu() or getattr(jax.config.jax_default_device, "platform", "") == "cpu"


def disable_gpu_backend() -> None:
    """Skip the seconds of GPU initialisation in a CLI process, unless JAX_PLATFORMS is set."""
    if IS_CLI_PROCESS.is_set() and not os.environ.get("JAX_PLATFORMS"):
        jax.config.update("jax_platforms", "cpu")
