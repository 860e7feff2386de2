"""Encoders: (batch, *space, channels) and a `train` flag to (batch, ..., features)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from gearjax.models.conv import ConvPool
from gearjax.runtime.devices import fence


class ConvStack(nn.Module):
    """Blocks of convolution, ReLU and max-pooling, over a waveform or an image.

    `kernels`, `strides` and `pools` are one number for all blocks, or one for each.
    """

    features: tuple[int, ...]
    kernels: int | tuple[int, ...] = 3
    strides: int | tuple[int, ...] = 1
    pools: int | tuple[int, ...] = 2
    batch_norm: bool = False
    global_pool: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        sizes = [
            (size,) * len(self.features) if isinstance(size, int) else size
            for size in (self.kernels, self.strides, self.pools)
        ]
        # Alone, and in two dimensions, the transposition gets a tiled kernel.
        columns = fence(fence(x.reshape(len(x), -1)).T)
        x = jnp.moveaxis(columns.reshape(*x.shape[1:], len(x)), -2, 0)
        for features, kernel, stride, pool in zip(self.features, *sizes, strict=True):
            x = ConvPool(features, kernel, stride, pool, self.batch_norm)(x, train)
        x = jnp.swapaxes(fence(x), 0, -1)
        return x.mean(range(1, x.ndim - 1)) if self.global_pool else x


class MultiScale(nn.Module):
    """One `ConvStack` for each kernel size, side by side."""

    features: tuple[int, ...]
    kernels: tuple[int, ...] = (3, 5, 7)
    pools: int | tuple[int, ...] = 2

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        stacks = [ConvStack(self.features, kernel, pools=self.pools) for kernel in self.kernels]
        return jnp.concatenate([stack(x, train) for stack in stacks], -1)
