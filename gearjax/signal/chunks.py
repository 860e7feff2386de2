"""Working through many windows with flat memory."""

import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.runtime import devices


def in_chunks(function: Callable[[Array], Array], x: Array, size: int) -> Array:
    """Applies a function of (chunk, time) to (..., time), `size` windows at a time."""
    windows = x.reshape(-1, x.shape[-1])
    count, length = windows.shape
    if count <= size:
        results = function(windows)
    else:
        chunks = jnp.pad(windows, ((0, -count % size), (0, 0))).reshape(-1, size, length)
        results = lax.collapse(lax.map(function, chunks), 0, 2)[:count]
    return results.reshape(*x.shape[:-1], *results.shape[1:])


def is_traced(x: ArrayLike) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))


def on_every_core(
    function: Callable[..., Array], x: np.ndarray, size: int, **options: Hashable
) -> Array:
    """`in_chunks` outside `jit`. All chunks have one shape, so any count shares a compilation."""
    windows = x.reshape(-1, x.shape[-1])
    program = _compiled(function, **options)

    def fill(start: int) -> None:
        chunk = windows[start : start + size]
        padded = np.pad(chunk, [(0, size - len(chunk)), (0, 0)])
        results[start : start + size] = np.asarray(program(padded))[: len(chunk)]

    # Under a caller's `jit`, known windows are still worked out at once.
    with jax.core.eval_context():
        shape = program.eval_shape(jax.ShapeDtypeStruct((size, x.shape[-1]), "f4")).shape[1:]
        results = _aligned((len(windows), *shape))
        devices.dispatch(fill, range(0, len(windows), size))
        return jax.device_put(results.reshape(*x.shape[:-1], *shape), may_alias=True)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array on a 64-byte boundary, which JAX takes over without a copy."""
    size = math.prod(shape)
    room = np.empty(size + 16, "f4")
    start = -room.ctypes.data % 64 // room.itemsize
    return room[start : start + size].reshape(shape)


@cache
def _compiled(function: Callable[..., Array], **options: Hashable) -> Any:
    settings = devices.compiler_options("preparing")
    return jax.jit(partial(function, **options), compiler_options=settings)
