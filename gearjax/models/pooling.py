"""Max- and sum-pooling as shifted slices, with a gradient that gathers instead of scattering."""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gearjax.runtime.devices import fence

LARGEST_WINDOW = 64  # samples; each adds operations to compile, and its place must fit in a byte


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
    """As in XLA, the first of equal members gets the gradient."""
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
    """Each sample sums the gradients of the windows that hold it, or of those that it won.

    An axis is seen as (blocks, stride), since all samples of a block lie in the same windows.
    """
    blocks = [w.outputs + w.reach - 1 for w in windows]
    blocked = [n for count, w in zip(blocks, windows, strict=True) for n in (count, w.stride)]

    def padded(x: Array) -> Array:
        margins = [(w.reach - 1, w.reach - 1, 0) for w in windows]
        return fence(lax.pad(x, np.zeros((), x.dtype), margins))

    def of_blocks(x: Array, lags: tuple[int, ...]) -> Array:
        starts = [w.reach - 1 - lag for w, lag in zip(windows, lags, strict=True)]
        x = lax.slice(x, starts, np.add(starts, blocks).tolist())
        return lax.broadcast_in_dim(x, blocked, range(0, len(blocked), 2))

    gradient, winner = padded(gradient), None if winner is None else padded(winner)
    total = jnp.zeros(blocked, gradient.dtype)
    for lags in itertools.product(*(range(w.reach) for w in windows)):
        places = _places(windows, lags)
        gets = places >= 0 if winner is None else places == of_blocks(winner, lags)
        total += jnp.where(gets, of_blocks(gradient, lags), 0)
    total = fence(total.reshape([n * w.stride for n, w in zip(blocks, windows, strict=True)]))
    ends = zip(windows, total.shape, strict=True)
    cuts = [(-w.before, w.before + w.length - length, 0) for w, length in ends]
    return (lax.pad(total, np.zeros((), total.dtype), cuts),)


def _places(windows: Windows, lags: tuple[int, ...]) -> np.ndarray:
    """(1, stride, 1, stride, ...): the places of a block's samples in an earlier window, or -1."""
    places = np.arange(math.prod(w.size for w in windows)).reshape([w.size for w in windows])
    places = np.pad(places, [(0, -w.size % w.stride) for w in windows], constant_values=-1)
    places = places.reshape([n for w in windows for n in (w.reach, w.stride)])
    for axis, lag in enumerate(lags):
        places = places.take([lag], 2 * axis)
    return places.astype("i1")


max_pool.defvjp(_max_forward, _spread)
sum_pool.defvjp(lambda x, windows: (sum_pool(x, windows), None), _spread)
