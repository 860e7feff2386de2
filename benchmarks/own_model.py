"""A small ResNet as a user would write it, for a waveform or an image."""

import flax.linen as nn
from jax import Array

from gearjax import models


class SmallResNet(nn.Module):
    width: int = 16

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        axes = x.ndim - 2

        def layer(x: Array, kernel: int, stride: int = 1) -> Array:
            x = nn.Conv(self.width, (kernel,) * axes, stride, kernel // 2, use_bias=False)(x)
            return nn.BatchNorm(use_running_average=not train)(x)

        x = nn.max_pool(nn.relu(layer(x, 7, stride=2)), (2,) * axes, (2,) * axes)
        for _ in range(3):
            x = nn.relu(x + layer(nn.relu(layer(x, 3)), 3))
        return x.mean(range(1, axes + 1))


class ResNet(models.ResNet):
    """The built-in network as a user's code, so that a race shows only what a plug-in costs."""
