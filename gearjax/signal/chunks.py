"""Works through many windows a chunk at a time, which bounds the memory for temporaries."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.runtime import devices, programs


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
    function: Callable[..., Array], x: np.ndarray, size: int, *static: Hashable
) -> Array:
    """Does what `in_chunks` does, for windows that are not traced, on all of a CPU's cores.

    It calls `function(*static, chunk)`. All chunks have one shape, so any number of windows shares
    one compilation.
    """
    windows = x.reshape(-1, x.shape[-1])

    # These windows are not traced, so compute them now, even inside a caller's `jit`.
    with jax.core.eval_context():
        compiled = prepare(function, (size, x.shape[-1]), *static).result()
        shape = compiled.out_info.shape[1:]
        results = devices.aligned_empty((len(windows), *shape))

        def fill(start: int) -> None:
            chunk = windows[start : start + size]
            padded = np.pad(chunk, [(0, size - len(chunk)), (0, 0)])
            results[start : start + size] = np.asarray(compiled(padded))[: len(chunk)]

        devices.dispatch(fill, range(0, len(windows), size))
        return jax.device_put(results.reshape(*x.shape[:-1], *shape), may_alias=True)


def prepare(function: Callable[..., Array], shape: tuple[int, int], *static: Hashable) -> Future:
    """Starts to compile what `on_every_core` runs, for chunks of that shape."""
    # On a GPU, a thorough compilation would take longer than the work that it speeds up.
    program = programs.of(function, *static, work="long" if devices.on_cpu() else "brief")
    return program.prepare(jax.ShapeDtypeStruct(shape, "f4"))
