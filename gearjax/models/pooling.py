"""Max- and sum-pooling as shifted slices. `rewrite` puts these in the place of XLA's own.

In the gradient, each sample gathers from the windows that hold it, which is faster than scattering
from each window. A window here is a pooling window, and its members are the samples in it.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gearjax.runtime.devices import fence

LARGEST_WINDOW = 64  # members; each adds operations to compile, and its index must fit in a byte


class Window(NamedTuple):
    """How one axis is pooled."""

    length: int
    size: int
    stride: int
    before: int  # padding
    after: int

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.size) // self.stride + 1

    @property
    def reach(self) -> int:
        """How many windows can hold one sample."""
        return math.ceil(self.size / self.stride)


Windows = tuple[Window, ...]  # one for every axis of the array


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def max_pool(x: Array, windows: Windows) -> Array:
    """Max-pooling. As in XLA, the first of several equal maxima gets the gradient."""
    return _max_forward(x, windows)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def sum_pool(x: Array, windows: Windows) -> Array:
    return functools.reduce(lax.add, _members(x, windows, 0))


def _members(x: Array, windows: Windows, fill: float) -> list[Array]:
    """For each place in a window, the sample that every window has there."""
    x = fence(lax.pad(x, np.array(fill, x.dtype), [(w.before, w.after, 0) for w in windows]))
    extents = np.array([(w.outputs - 1) * w.stride + 1 for w in windows])
    return [
        lax.slice(x, place, (place + extents).tolist(), [w.stride for w in windows])
        for place in itertools.product(*(range(w.size) for w in windows))
    ]


def _max_forward(x: Array, windows: Windows) -> tuple[Array, Array]:
    best, *others = _members(x, windows, -np.inf)
    winner = jnp.zeros(best.shape, "i1")
    for place, member in enumerate(others, 1):
        winner = jnp.where(member > best, place, winner)
        best = jnp.maximum(best, member)
    return best, fence(winner)


def _spread(windows: Windows, winner: Array | None, gradient: Array) -> tuple[Array]:
    """The gradient of the input: each sample sums the gradients of the windows that hold it.

    For max-pooling, only the windows count in which that sample was the `winner`. Each axis is cut
    into blocks of one stride, since the samples of a block lie in the same windows. The blocks are
    laid out in one flat row, because a CPU does not vectorise short rows.
    """
    blocks = [w.outputs + w.reach - 1 for w in windows]
    strides, axes, size = [w.stride for w in windows], len(windows), math.prod(blocks)
    offsets = {
        lags: int(np.ravel_multi_index(lags, blocks))
        for lags in itertools.product(*(range(w.reach) for w in windows))
    }

    def flat(x: Array) -> Array:
        """Flattens it, with zeros in front and after each row for windows that do not exist."""
        margins = [(0, w.reach - 1, 0) for w in windows]
        rows = math.ceil(max(offsets.values()) / math.prod(blocks[1:]))
        margins[0] = rows, windows[0].reach - 1, 0
        return fence(fence(lax.pad(x, np.zeros((), x.dtype), margins)).ravel())

    gradient, winner = flat(gradient), None if winner is None else flat(winner)
    total = jnp.zeros((math.prod(strides), size), gradient.dtype)
    for lags, offset in offsets.items():
        earlier = slice(len(gradient) - offset - size, len(gradient) - offset)
        places = _places(windows, lags).reshape(-1, 1)
        gets = places >= 0 if winner is None else places == winner[earlier]
        total += jnp.where(gets, gradient[earlier], 0)
    total = jnp.moveaxis(
        fence(total).reshape(*strides, *blocks), range(axes), range(1, 2 * axes, 2)
    )
    total = fence(total.reshape(np.multiply(blocks, strides)))
    ends = zip(windows, total.shape, strict=True)
    cuts = [(-w.before, w.before + w.length - length, 0) for w, length in ends]
    return (lax.pad(total, np.zeros((), total.dtype), cuts),)


def _places(windows: Windows, lags: tuple[int, ...]) -> np.ndarray:
    """The places of a block's samples in the window that began `lags` blocks before, or -1."""
    places = np.arange(math.prod(w.size for w in windows), dtype="i1")
    places = places.reshape([w.size for w in windows])
    places = np.pad(places, [(0, -w.size % w.stride) for w in windows], constant_values=-1)
    steps = zip(windows, lags, strict=True)
    return places[*(slice(lag * w.stride, (lag + 1) * w.stride) for w, lag in steps)]


max_pool.defvjp(_max_forward, _spread)
sum_pool.defvjp(lambda x, windows: (sum_pool(x, windows), None), _spread)
