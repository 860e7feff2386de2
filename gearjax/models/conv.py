"""Convolution, ReLU and max-pooling as one matrix product.

Under `vmap` over seeds, `nn.Conv` becomes a grouped convolution, which is slow. Here one patch
spans a whole pooling window, so one product gives every member of the window. Arrays are
(channels, *space, batch): with the batch last, each shifted slice is a run of whole vectors.
"""

import itertools
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from gearjax.errors import InputError
from gearjax.runtime import tracing
from gearjax.runtime.devices import fence


class ConvPool(nn.Module):
    """A "same" convolution, optional BatchNorm, ReLU and max-pooling, in any number of axes."""

    features: int
    kernel: int
    stride: int = 1
    pool: int = 2
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        """(channels, *space, batch) to (features, *space / (stride * pool), batch)."""
        axes = x.ndim - 2
        shape = (*[self.kernel] * axes, len(x), self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape, "f4")
        bias = self.param("bias", nn.initializers.zeros, (self.features,), "f4")

        members = pooling_members(Pooling(self.kernel, self.stride, self.pool), x, kernel)
        if self.batch_norm:
            members = nn.BatchNorm(not train, axis=1, momentum=0.9, use_bias=False)(members)
        lengths = [-(-length // self.stride) // self.pool for length in x.shape[1:-1]]
        return _pooled(members, bias).reshape(self.features, *lengths, x.shape[-1])


class Pooling(NamedTuple):
    """The sizes of a convolution and of the pooling after it, in samples along each axis."""

    kernel: int
    stride: int
    pool: int

    @property
    def _hop(self) -> int:
        """Samples from one pooling window to the next."""
        return self.stride * self.pool

    @property
    def _blocks(self) -> int:
        """How many blocks of `_hop` samples one pooling window reads."""
        return 1 + -(-(self.kernel - self.stride) // self._hop)

    def patches(self, x: Array) -> Array:
        """(blocks, *[hop] * axes, channels, *pooled space, batch): what each window reads."""
        axes, counts, padding, blocked = x.ndim - 2, [], [], []
        for length in x.shape[1:-1]:
            outputs = -(-length // self.stride)
            before = max((outputs - 1) * self.stride + self.kernel - length, 0) // 2
            counts.append(outputs // self.pool)
            blocked += [counts[-1] + self._blocks - 1, self._hop]
            padding.append((before, blocked[-2] * self._hop - before - length, 0))
        if 0 in counts:
            raise InputError(
                "The input is too short for the encoder's pooling. Raise data.window, "
                "or use fewer layers."
            )
        x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
        x = x.reshape(len(x), *blocked, x.shape[-1])
        x = jnp.moveaxis(x, range(2, 2 * axes + 1, 2), range(axes))
        return jnp.stack(
            [
                x[..., *(slice(at, at + n) for at, n in zip(shifts, counts, strict=True)), :]
                for shifts in itertools.product(range(self._blocks), repeat=axes)
            ]
        )

    def shifted_kernels(self, kernel: Array) -> Array:
        """The kernel at each place in a pooling window: (members * features, patch size)."""
        axes, slack = kernel.ndim - 2, self._blocks * self._hop - self.kernel
        shifted = jnp.stack(
            [
                jnp.pad(kernel, [(shift, slack - shift) for shift in shifts] + [(0, 0)] * 2)
                for shifts in itertools.product(range(0, self._hop, self.stride), repeat=axes)
            ]
        )
        shifted = shifted.reshape(-1, *(self._blocks, self._hop) * axes, *kernel.shape[-2:])
        shifted = jnp.moveaxis(shifted, [-1, *range(1, 2 * axes, 2)], range(1, axes + 2))
        return shifted.reshape(len(shifted) * kernel.shape[-1], -1)


@partial(jax.jit, static_argnums=0)
def pooling_members(sizes: Pooling, x: Array, kernel: Array) -> Array:
    """The convolution's outputs as (members of a pooling window, features, windows * batch).

    It is jitted so that all layers of one shape, in all of a study's variants, are traced once.
    """
    patches, weights = fence(sizes.patches(fence(x))), sizes.shifted_kernels(kernel)
    members = product(weights, patches.reshape(weights.shape[1], -1))
    return members.reshape(sizes.pool ** (x.ndim - 2), kernel.shape[-1], -1)


@jax.custom_vjp
def _product(weights: Array, patches: Array) -> Array:
    return weights @ patches


def _product_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """As autodiff would, but it transposes the smaller operand, and never a large result."""
    weights, patches = saved
    to_patches = fence(weights.T) @ gradient
    if len(patches) > len(gradient):
        return fence(patches @ gradient.T).T, to_patches
    return gradient @ patches.T, to_patches


_product.defvjp(lambda *operands: (_product(*operands), operands), _product_backward)
product = tracing.unless_eager(_product)


@jax.custom_vjp
def pool_relu(members: Array, bias: Array) -> Array:
    """relu(max + bias) over (members, features, places). The gradient keeps one byte an output."""
    return _pool_forward(members, bias)[0]


def _pool_forward(members: Array, bias: Array) -> tuple[Array, tuple[Array, Array]]:
    places = jnp.arange(len(members), dtype="i1" if len(members) < 128 else "i4")
    best, winner = members[0], jnp.zeros(members.shape[1:], places.dtype)
    for place in range(1, len(members)):
        winner = jnp.where(members[place] > best, place, winner)
        best = jnp.maximum(best, members[place])
    best += bias[:, None]
    return jnp.maximum(best, 0), (jnp.where(best > 0, winner, -1), places)


def _pool_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    winner, places = saved
    routed = jnp.where(winner == places[:, None, None], gradient, 0)
    return routed, jnp.where(winner >= 0, gradient, 0).sum(1)


pool_relu.defvjp(_pool_forward, _pool_backward)
_pooled = jax.jit(tracing.unless_eager(pool_relu))
