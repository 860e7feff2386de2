"""What this machine has, and how to keep all of it busy."""

import os
import platform
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any, Literal

import jax
import jaxlib

import gearjax
from gearjax.runtime import limits

# A program runs once and briefly; or prepares chunks of windows on every core; or is run again and
# again, either with every core taken by its like, or with cores to spare.
Use = Literal["once", "preparing", "crowded", "alone"]
_DEADLOCKING = ("0.11.1", "0.11.2")


def backend() -> str:
    """What sizes, unrolling and compiler options are chosen for: "cpu", "gpu" or "tpu"."""
    return jax.default_backend()


def on_cpu() -> bool:
    return backend() == "cpu"


def describe() -> str:
    """Such as "cpu (2 cores)" or "4 x NVIDIA H100"."""
    count, kind = jax.device_count(), jax.devices()[0].device_kind
    name = kind if count == 1 else f"{count} x {kind}"
    return f"{name} ({cores()} cores)" if on_cpu() else name


def versions() -> dict[str, str]:
    """Those of Python, of gearjax, and of the libraries that its results depend on."""
    libraries = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "scikit-learn")
    own = {"python": platform.python_version(), "gearjax": gearjax.__version__}
    return own | {name: metadata.version(name) for name in libraries}


def cores() -> int:
    """The cores that this process may use, which a scheduler may have narrowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Bytes free on one device."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return limits.free_host_memory()


def compiler_options(use: Use) -> dict[str, Any]:
    """XLA's settings for one program, which leave the process's own alone."""
    if backend() == "gpu":
        if use in ("once", "preparing"):  # trying out kernels takes longer than any of them runs
            return {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
        # Branches are too small to fill the device, so their kernels run side by side.
        return {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"}
    if not on_cpu():
        return {}
    # In these releases, FFTs that run side by side wait for each other's threads for ever.
    safe: dict[str, Any] = (
        {"xla_cpu_multi_thread_eigen": False} if jaxlib.__version__ in _DEADLOCKING else {}
    )
    if use == "once":
        return safe | {"xla_backend_optimization_level": 1}
    # Without the first pass, the CPU honours optimisation barriers as other backends do.
    # Without the second, it does not spread small loops over cores that are already busy.
    skipped = ["cse_barrier_expander"]
    if use != "alone":
        skipped.append("cpu-parallel-task-assigner")
    return safe | {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_disable_hlo_passes": ",".join(skipped),
    }


def fence(arrays: Any) -> Any:
    """Keeps a CPU from fusing a copy into its consumers and redoing it. Others judge that well."""
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map` with one thread a core, for work that releases the GIL."""
    pool = ThreadPoolExecutor(cores())
    try:
        return list(pool.map(function, *arguments))
    finally:
        pool.shutdown(cancel_futures=True)


def dispatch(program: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map` for a compiled program. XLA keeps only about one CPU core busy with small operations,
    so there the calls run side by side; an accelerator takes them in turn."""
    if not on_cpu() or jax.local_device_count() > 1:
        return list(map(program, *arguments))
    return in_threads(lambda *each: jax.block_until_ready(program(*each)), *arguments)
