"""Working through many windows with flat memory."""

from collections.abc import Callable, Hashable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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


def on_every_core(
    function: Callable[..., Array], x: np.ndarray, size: int, **options: Hashable
) -> Array:
    """`in_chunks` outside `jit`. All chunks have one shape, so any count shares a compilation."""
    windows = x.reshape(-1, x.shape[-1])
    program = _compiled(function, **options)
    chunks = np.pad(windows, ((0, -len(windows) % size), (0, 0))).reshape(-1, size, x.shape[-1])
    # Under a caller's `jit`, known windows are still worked out at once.
    with jax.core.eval_context():
        results = np.concatenate(devices.dispatch(program, chunks))[: len(windows)]
        return jax.device_put(results.reshape(*x.shape[:-1], *results.shape[1:]))


@cache
def _compiled(function: Callable[..., Array], **options: Hashable) -> Callable[..., Array]:
    settings = devices.compiler_options("preparing")
    return jax.jit(partial(function, **options), compiler_options=settings)
