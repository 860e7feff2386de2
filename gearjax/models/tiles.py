"""Computes any convolution as matrix products. `rewrite` puts this in the place of XLA's own.

The output is cut into tiles of a few neighbouring values, and the stretch of input that a tile
reads is its patch. There are two ways to compute a tile:

- `_direct` multiplies the patch by a matrix of shifted copies of the kernel.
- `_interpolated` transforms patch and kernel, multiplies them point by point, and transforms back.
  This needs fewer multiplications. It uses Winograd's transform for short patches, and Fourier's
  for long ones.

`_cheapest` chooses the way and the tile's size, by a rough count of the work. The calls of `fence`
change no value: they only keep a CPU's compiler from repeating a copy.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.runtime import devices
from gearjax.runtime.devices import fence

_WINOGRAD_POINTS = 6  # the longest patch for Winograd's transform; more would lose precision
_FEW_TAPS = 12  # up to this many, a depthwise kernel is applied as a sum of slices
_NARROW = 32  # a matrix with at most this many columns is not worth transposing beforehand


@dataclass(frozen=True)
class Axis:
    """How one axis of a convolution is cut into tiles."""

    outputs: int
    taps: int
    stride: int
    tile: int  # outputs in a tile

    @property
    def count(self) -> int:
        return math.ceil(self.outputs / self.tile)

    @property
    def hop(self) -> int:
        """Samples from one tile to the next."""
        return self.tile * self.stride

    @property
    def span(self) -> int:
        """Samples that a tile reads."""
        return self.hop - self.stride + self.taps


def convolve(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    precision: lax.PrecisionLike,
) -> Array:
    """Convolves without padding, as `lax.conv_general_dilated` does with "VALID".

    `x` is (batch, *space, channels), and `kernel` is (*taps, channels / groups, features).
    """
    if groups > 1 and kernel.shape[-2] == 1 and math.prod(kernel.shape[:-2]) <= _FEW_TAPS:
        return _depthwise(x, kernel, strides, dilations)
    if groups > 1:
        each = jax.vmap(lambda x, own: convolve(x, own, strides, dilations, 1, precision), -2, -2)
        y = each(_split(x, x.ndim - 1, groups), _split(kernel, kernel.ndim - 1, groups))
        return lax.collapse(y, -2)
    if max(dilations) > 1:
        return _dilated(x, kernel, strides, dilations, precision)
    sizes = zip(x.shape[1:-1], kernel.shape[:-2], strides, strict=True)
    axes = [Axis((length - taps) // stride + 1, taps, stride, 1) for length, taps, stride in sizes]
    # Interpolation magnifies rounding errors, so it needs full precision. Accelerators round the
    # factors of a matrix product to fewer bits, and therefore always take the direct way.
    exact = devices.on_cpu() and x.dtype in (jnp.float32, jnp.float64)
    way, axes = _cheapest(axes, len(x), kernel.shape[-2], kernel.shape[-1], exact)
    y = way(fence(x), kernel, axes, precision)
    y = y.reshape(len(x), *(axis.count * axis.tile for axis in axes), -1)
    y = y[:, *(slice(axis.outputs) for axis in axes)]
    if way is _interpolated:
        # Interpolation leaves faint noise where the true sum is exactly zero, and a ReLU would
        # open for it. Subtracting that noise as a constant keeps the gradient as it is.
        y -= lax.stop_gradient(jnp.where(_reads_anything(x, axes), 0, y))
    return fence(y)


def _reads_anything(x: Array, axes: list[Axis]) -> Array:
    """(batch, *outputs, 1): whether any input under the kernel is not zero, for strides of one."""
    found = fence((x != 0).any(-1, keepdims=True))
    for at, axis in enumerate(axes, 1):
        reach = 1
        while step := min(reach, axis.taps - reach):  # each round nearly doubles the reach
            early, late = (
                lax.slice_in_dim(found, *ends, axis=at) for ends in [(0, -step), (step, None)]
            )
            found, reach = fence(early | late), reach + step
    return found


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(left: Array, right: Array, precision: lax.PrecisionLike) -> Array:
    """`left @ right`. Its gradient avoids a transposed left factor, which is slow on a CPU."""
    return jnp.matmul(left, right, precision=precision)


def _product_backward(
    precision: lax.PrecisionLike, saved: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    (left, right), gradient = saved, fence(gradient)
    to_left = jnp.matmul(gradient, right.mT, precision=precision)
    if left.size <= gradient.size:
        return to_left, _sum_over_rows(fence(left), gradient, precision)
    return to_left, _sum_over_rows(gradient, left, precision).mT


def _sum_over_rows(narrow: Array, wide: Array, precision: lax.PrecisionLike) -> Array:
    """`narrow.mT @ wide`. Unless the factor is very narrow, a CPU gains by transposing it first."""
    transposed = narrow.mT if narrow.shape[-1] <= _NARROW else fence(narrow.mT)
    return fence(jnp.matmul(transposed, wide, precision=precision))


product.defvjp(lambda *each: (product(*each), each[:2]), _product_backward)


def _depthwise(x: Array, kernel: Array, strides: Sequence[int], dilations: Sequence[int]) -> Array:
    """Convolves each channel alone, by summing shifted slices: too little work for a product."""
    x = fence(jnp.repeat(x, kernel.shape[-1] // x.shape[-1], -1))
    extents = np.subtract(x.shape[1:-1], np.subtract(kernel.shape[:-2], 1) * dilations)
    terms = []
    for tap in np.ndindex(kernel.shape[:-2]):
        starts = np.multiply(tap, dilations)
        shifted = lax.slice(
            x, [0, *starts, 0], [len(x), *(starts + extents), x.shape[-1]], [1, *strides, 1]
        )
        terms.append((shifted * kernel[tap][0]).astype(jnp.promote_types(x.dtype, "f4")))
    return fence(functools.reduce(jnp.add, terms).astype(x.dtype))


def _dilated(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    precision: lax.PrecisionLike,
) -> Array:
    """A dilation of d is d plain convolutions, each over every d-th sample (one phase)."""
    at = int(np.argmax(dilations))
    axis, phases, stride = at + 1, dilations[at], strides[at]
    outputs = x.shape[axis] - (kernel.shape[at] - 1) * phases
    rows = math.ceil(x.shape[axis] / phases)
    x = jnp.moveaxis(_split(_resize(x, axis, rows * phases), axis, rows), axis + 1, 0)
    strides, dilations = ([*each[:at], 1, *each[axis:]] for each in (strides, dilations))
    y = convolve(lax.collapse(x, 0, 2), kernel, strides, dilations, 1, precision)
    y = lax.collapse(jnp.moveaxis(_split(y, 0, phases), 0, axis + 1), axis, axis + 2)
    return lax.slice_in_dim(y, 0, outputs, stride, axis)


def _direct(x: Array, kernel: Array, axes: list[Axis], precision: lax.PrecisionLike) -> Array:
    """Multiplies patches by shifted kernels. Returns (batch, count, tile, ..., features).

    There is one pair of `count` and `tile` for each axis.
    """
    rank = len(axes)
    for at, axis in enumerate(axes):
        shifted = [
            _resize(kernel, at, axis.span, before) for before in range(0, axis.hop, axis.stride)
        ]
        kernel = jnp.stack(shifted, -2)
    patches = fence(_blocks(x, axes, samples_at=rank + 1))
    for at, axis in reversed(list(enumerate(axes, 1))):
        patches = fence(_overlapping(patches, axis, samples_at=rank + at, tiles_at=at))
    weights = fence(kernel.reshape(math.prod(patches.shape[rank + 1 :]), -1))
    y = product(patches.reshape(-1, len(weights)), weights, precision)
    y = y.reshape(*patches.shape[: rank + 1], *kernel.shape[rank + 1 :])
    return jnp.moveaxis(y, range(rank + 1, 2 * rank + 1), range(2, 2 * rank + 1, 2))


def _interpolated(x: Array, kernel: Array, axes: list[Axis], precision: lax.PrecisionLike) -> Array:
    """As `_direct`, for strides of one."""
    rank, batch, (channels, features) = len(axes), len(x), kernel.shape[-2:]
    of_patch, of_kernel, of_tile = zip(*map(_transforms, axes), strict=True)
    # With the batch beside the channels, every shifted slice is a few long runs.
    x = _blocks(lax.collapse(jnp.moveaxis(x, 0, -2), -2)[None], axes, samples_at=0)
    for at, axis in enumerate(axes):
        x = _overlapping(fence(x), axis, samples_at=at, tiles_at=rank + 1 + at)
        x = _transform(of_patch[at].astype(x.dtype), x, at)
        kernel = _transform(of_kernel[at].astype(x.dtype), fence(kernel), at)
    kernel = fence(kernel).reshape(-1, channels, features)
    y = product(fence(x).reshape(len(kernel), -1, channels), kernel, precision)
    y = y.reshape(*x.shape[:rank], -1)
    for at in range(rank):
        y = _transform(of_tile[at].T.astype(x.dtype), fence(y), at)
    y = fence(y).reshape(*y.shape[:rank], *(axis.count for axis in axes), batch, features)
    return jnp.moveaxis(y, [-2, *range(rank)], range(0, 2 * rank + 1, 2))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _transform(matrix: ArrayLike, x: Array, axis: int) -> Array:
    """A constant matrix times one axis of `x`. A small one is quicker as a sum."""
    if x.shape[axis] > _WINOGRAD_POINTS:
        return jnp.moveaxis(jnp.tensordot(matrix, fence(x), (1, axis)), 0, axis)
    columns = jnp.expand_dims(jnp.transpose(matrix), range(2, x.ndim - axis + 1))
    terms = [column * lax.index_in_dim(x, n, axis) for n, column in enumerate(columns)]
    return functools.reduce(jnp.add, terms)


_transform.defvjp(
    lambda matrix, x, axis: (_transform(matrix, x, axis), matrix),
    lambda axis, matrix, gradient: (None, fence(_transform(fence(matrix.T), gradient, axis))),
)


def _transforms(axis: Axis) -> list[np.ndarray]:
    """The matrices P, K and T for which tile = T.T @ ((P @ patch) * (K @ kernel))."""
    sizes = axis.span, axis.taps, axis.tile
    if axis.span <= _WINOGRAD_POINTS:
        angles = np.pi * np.arange(axis.span)[:, None] / axis.span
        powers = [
            np.cos(angles) ** np.arange(n) * np.sin(angles) ** np.arange(n)[::-1] for n in sizes
        ]
        return [np.linalg.inv(powers[0]).T, *powers[1:]]
    # Three phases of each frequency make a complex product out of three real ones.
    frequencies = np.repeat(np.pi * np.arange(1, axis.span, 2) / axis.span, 3)[:, None]
    phases = np.resize(np.pi * np.arange(3) / 3, frequencies.shape)
    patch, kernel, tile = (frequencies * np.arange(n) + phases for n in sizes)
    return [np.cos(patch + phases) * 8 / (3 * axis.span), np.cos(kernel), np.cos(tile)]


def _blocks(x: Array, axes: list[Axis], samples_at: int) -> Array:
    """Cuts each axis of (batch, *space, channels) into blocks of one hop.

    The axes that count blocks stay in place. Those within a block move to `samples_at`.
    """
    rank = len(axes)
    for at, axis in reversed(list(enumerate(axes, 1))):
        blocks = axis.count + math.ceil(axis.span / axis.hop) - 1
        x = _split(_resize(x, at, blocks * axis.hop), at, blocks)
    return jnp.moveaxis(x, range(2, 2 * rank + 1, 2), range(samples_at, samples_at + rank))


def _overlapping(x: Array, axis: Axis, samples_at: int, tiles_at: int) -> Array:
    """Joins neighbouring blocks of one hop into overlapping patches of one span."""
    pieces = []
    for block, start in enumerate(range(0, axis.span, axis.hop)):
        piece = lax.slice_in_dim(x, block, block + axis.count, axis=tiles_at)
        pieces.append(lax.slice_in_dim(piece, 0, min(axis.hop, axis.span - start), axis=samples_at))
    return jnp.concatenate(pieces, samples_at)


def _cheapest(
    axes: list[Axis], batch: int, channels: int, features: int, exact: bool
) -> tuple[Callable[..., Array], list[Axis]]:
    """The way and the tiles with the least work, counted in multiplications."""
    copy = 16 if devices.on_cpu() else 256  # what it costs to write a number and read it again

    def work(choice: tuple[Callable[..., Array], Sequence[Axis]]) -> int:
        way, tiled = choice
        rows = batch * math.prod(axis.count for axis in tiled)
        span, tile = math.prod(x.span for x in tiled), math.prod(x.tile for x in tiled)
        patches = rows * span * channels * copy
        if way is _direct:
            return patches + span * channels * tile * features * (rows + 2 * copy)
        points = math.prod(x.span * 3 // 2 if x.span > _WINOGRAD_POINTS else x.span for x in tiled)
        transforms = rows * points * (channels * (span + copy) + features * (tile + copy))
        return patches + transforms + points * channels * features * (rows + 2 * copy)

    def tilings(tiles: Callable[[int], list[int]]) -> list[tuple[Axis, ...]]:
        options = [[replace(x, tile=n) for n in tiles(x.taps)] if x.taps > 1 else [x] for x in axes]
        return list(itertools.product(*options))

    choices = [(_direct, tiled) for tiled in tilings(lambda taps: [1, 2, 4, 8, 16, 32])]
    if exact and all(axis.stride == 1 for axis in axes):
        choices += [(_interpolated, tiled) for tiled in tilings(_interpolated_tiles)]
    way, tiled = min(choices, key=work)
    return way, list(tiled)


def _interpolated_tiles(taps: int) -> list[int]:
    """The sizes of tile to try. All give an even span, which Fourier's transform needs here."""
    spans = 4, _WINOGRAD_POINTS, 12, 16, 24, 32, 48, 64, 96, 128, 192
    return [span - taps + 1 for span in spans if span > taps]


def _split(x: Array, axis: int, parts: int) -> Array:
    return x.reshape(*x.shape[:axis], parts, -1, *x.shape[axis + 1 :])


def _resize(x: Array, axis: int, length: int, before: int = 0) -> Array:
    """Puts `before` zeros in front, and cuts or fills up the end."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = before, length - before - x.shape[axis], 0
    return lax.pad(x, np.zeros((), x.dtype), padding)
