"""The functions that run on a cluster. The scheduler imports this module too, so it must not load JAX.

As a program, it is one worker of a local cluster, and exits when its standard input is closed.
"""

import asyncio
import logging
import os
import pickle
import signal
import sys
import threading
from importlib.metadata import version

lazy import dask
lazy from distributed import Worker

from dncm.runtime.cache import set_up_jax
lazy from dncm.runtime.devices import has_gpu


def run_job(job: bytes, expected_version: str) -> list[tuple[str, dict[str, bytes]]]:
    """Run a pickled `Job`, and return each result as JSON with the files of its run directory."""
    if version("dncm") != expected_version:
        raise ImportError(f"it has dncm {version('dncm')}, not {expected_version}")
    return [(result.model_dump_json(), result.files) for result in pickle.loads(job).run_seeds()]


def has_accelerator() -> bool:
    return has_gpu()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it, and kills the workers
    set_up_jax()
    logging.disable(logging.ERROR)
    address, security, import_path = pickle.load(sys.stdin.buffer)
    sys.path += [directory for directory in import_path if directory not in sys.path]

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    async def run_worker() -> None:
        options = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        async with Worker(address, host="127.0.0.1", security=security, **options) as worker:
            await worker.finished()

    threading.Thread(target=exit_with_parent, daemon=True).start()
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.worker.http.routes": []})
    asyncio.run(run_worker())


if __name__ == "__main__":
    main()
