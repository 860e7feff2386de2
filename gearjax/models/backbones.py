"""Well-known encoders of (batch, time, channels), in plain Flax: copy one to start your own.

Each returns (batch, features), or (batch, time, features) without `global_pool`.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class ResNet(nn.Module):
    """The residual network of He et al. (2016) in one dimension. The defaults make ResNet-18."""

    features: tuple[int, ...] = (64, 128, 256, 512)  # of each stage
    blocks: int = 2  # in each stage
    global_pool: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = _norm(_conv(x, self.features[0], 7, stride=2), train)
        x = nn.relu(nn.max_pool(x, (3,), (2,), [(1, 1)]))
        for stage, features in enumerate(self.features):
            for block in range(self.blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                y = nn.relu(_norm(_conv(x, features, 3, stride), train))
                y = _norm(_conv(y, features, 3), train)
                if stride > 1:
                    x = _norm(_conv(x, features, 1, stride), train)
                x = nn.relu(x + y)
        return x.mean(1) if self.global_pool else x


class InceptionTime(nn.Module):
    """One network of InceptionTime (Ismail Fawaz et al., 2020), with its kernels made odd."""

    features: int = 32  # of each of a module's parallel paths
    kernels: tuple[int, ...] = (39, 19, 9)
    depth: int = 6  # modules; a shortcut spans every three
    global_pool: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shortcut = x
        for module in range(self.depth):
            bottleneck = _conv(x, self.features, 1) if x.shape[-1] > 1 else x
            paths = [_conv(bottleneck, self.features, kernel) for kernel in self.kernels]
            paths.append(_conv(nn.max_pool(x, (3,), padding="SAME"), self.features, 1))
            x = nn.relu(_norm(jnp.concatenate(paths, -1), train))
            if module % 3 == 2:
                x = shortcut = nn.relu(x + _norm(_conv(shortcut, x.shape[-1], 1), train))
        return x.mean(1) if self.global_pool else x


class Transformer(nn.Module):
    """A pre-norm Transformer on patches of the signal, with learned positions."""

    features: int = 64
    patch: int = 16  # samples in a token
    depth: int = 3
    heads: int = 4
    global_pool: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = nn.Conv(self.features, self.patch, self.patch, "VALID")(x)
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:], "f4")
        for _ in range(self.depth):
            x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x))
            hidden = nn.gelu(nn.Dense(2 * self.features)(nn.LayerNorm()(x)))
            x += nn.Dense(self.features)(hidden)
        x = nn.LayerNorm()(x)
        return x.mean(1) if self.global_pool else x


def _conv(x: Array, features: int, kernel: int, stride: int = 1) -> Array:
    padding = [((kernel - 1) // 2, kernel // 2)]
    return nn.Conv(features, kernel, stride, padding, use_bias=False)(x)


def _norm(x: Array, train: bool) -> Array:
    return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
