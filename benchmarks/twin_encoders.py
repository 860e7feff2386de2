"""One encoder of (batch, time, channels), written in Linen and in NNX."""

import flax.linen as nn
from flax import nnx
from jax import Array


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for features, kernel, stride in ((32, 64, 8), (64, 5, 1)):
            x = nn.Conv(features, (kernel,), stride)(x)
            x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
            x = nn.max_pool(nn.relu(x), (4,), (4,))
        return x


class Nnx(nnx.Module):
    def __init__(self, in_features: int, rngs: nnx.Rngs) -> None:
        sizes = (in_features, 32, 64, 8), (32, 64, 5, 1)
        self.convolutions = nnx.List(nnx.Conv(*x, rngs=rngs) for x in sizes)
        self.norms = nnx.List(nnx.BatchNorm(x[1], momentum=0.9, rngs=rngs) for x in sizes)

    def __call__(self, x: Array) -> Array:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = nnx.max_pool(nnx.relu(norm(convolution(x))), (4,), (4,))
        return x
