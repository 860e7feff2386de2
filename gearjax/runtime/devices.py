"""What this machine has, and how to keep all of it busy."""

import math
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from typing import Any

import jax
import numpy as np

import gearjax
from gearjax.runtime import limits

_STEPS = ContextVar("steps", default=0)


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


def host_backend() -> str | None:
    """Names the host's backend, if JAX may use it beside an accelerator."""
    allowed = jax.config.values["jax_platforms"]
    return "cpu" if not on_cpu() and (not allowed or "cpu" in allowed) else None


def aligned_empty(shape: tuple[int, ...], dtype: Any = "f4") -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX takes over on a CPU without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, "u1")
    start = -room.ctypes.data % 64
    return room[start : start + size].view(dtype).reshape(shape)


@contextmanager
def expecting_steps(count: int) -> Iterator[None]:
    """Tells the layers that are traced within how often their program will run."""
    token = _STEPS.set(count)
    try:
        yield
    finally:
        _STEPS.reset(token)


def expected_steps() -> int:
    return _STEPS.get()


def fence(arrays: Any) -> Any:
    """Keeps a CPU from fusing a copy into its consumers and redoing it. Others judge that well."""
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays


def with_these_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets another thread call the function with this thread's matrix precision."""
    precision = jax.default_matmul_precision.value

    def call(*arguments: Any) -> Any:
        with jax.default_matmul_precision(precision):
            return function(*arguments)

    return call


@contextmanager
def background() -> Iterator[Callable[..., Future]]:
    """Yields a function that queues a call for one background thread, and returns its future.

    At the end it waits for the call that is running, and drops those that have not begun.
    """
    pool = ThreadPoolExecutor(1)
    try:
        yield lambda function, *arguments: pool.submit(with_these_settings(function), *arguments)
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map` with one thread a core, for work that releases the GIL."""
    pool = ThreadPoolExecutor(cores())
    try:
        return list(pool.map(with_these_settings(function), *arguments))
    finally:
        pool.shutdown(cancel_futures=True)


def dispatch(program: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map` for a compiled program. XLA keeps only about one CPU core busy with small operations,
    so there the calls run side by side; an accelerator takes them in turn."""
    if not on_cpu() or jax.local_device_count() > 1:
        return list(map(program, *arguments))
    return in_threads(lambda *each: jax.block_until_ready(program(*each)), *arguments)
