"""The backbones in PyTorch, on (batch, channels, height, width) with the channels last in memory.

A waveform is an image of one row. Layers take their weights in the order that Flax numbers them.
BatchNorm keeps no running statistics, which `vmap` could not update.
"""

import itertools
from collections import defaultdict

import torch
from torch import Tensor
from torch.nn import functional as F


class Layers:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        self._numbers: dict[str, itertools.count] = defaultdict(itertools.count)

    def next(self, kind: str, *names: str) -> list[Tensor]:
        number = next(self._numbers[kind])
        return [self.weights[f"encoder_0.{kind}_{number}.{name}"] for name in names]

    def conv(self, x: Tensor, stride: int = 1) -> Tensor:
        (kernel,) = self.next("Conv", "kernel")
        return F.conv2d(x, kernel, None, stride, [size // 2 for size in kernel.shape[2:]])

    def norm(self, x: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, *self.next("BatchNorm", "scale", "bias"), training=True)

    def layer_norm(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.next("LayerNorm", "scale", "bias"), eps=1e-6)

    def dense(self, x: Tensor) -> Tensor:
        return _linear(x, *self.next("Dense", "kernel", "bias"))

    def attention(self, x: Tensor) -> Tensor:
        names = [f"{a}.{b}" for a in ("query", "key", "value", "out") for b in ("kernel", "bias")]
        *weights, kernel, bias = self.next("MultiHeadDotProductAttention", *names)
        projected = _linear(x, torch.stack(weights[::2], 1).flatten(1), torch.cat(weights[1::2]))
        heads = projected.unflatten(-1, (3, *weights[1].shape)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2)
        return _linear(mixed.flatten(2), kernel.flatten(0, 1), bias)


def small_resnet(layers: Layers, x: Tensor) -> Tensor:
    x = layers.norm(layers.conv(x, 2))
    x = F.relu_(F.max_pool2d(x, (min(x.shape[2], 2), 2)))
    for _ in range(3):
        y = F.relu_(layers.norm(layers.conv(x)))
        x = F.relu_(x + layers.norm(layers.conv(y)))
    return x.mean((2, 3))


def resnet(layers: Layers, x: Tensor) -> Tensor:
    x = F.relu_(F.max_pool2d(layers.norm(layers.conv(x, 2)), (1, 3), (1, 2), (0, 1)))
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        y = F.relu_(layers.norm(layers.conv(x, stride)))
        y = layers.norm(layers.conv(y))
        x = F.relu_(y + (layers.norm(layers.conv(x, stride)) if stride > 1 else x))
    return x.mean((2, 3))


def inception_time(layers: Layers, x: Tensor) -> Tensor:
    for _ in range(2):
        shortcut = x
        for _ in range(3):
            bottleneck = layers.conv(x)
            paths = [layers.conv(bottleneck) for _ in range(3)]
            paths.append(layers.conv(F.max_pool2d(x, (1, 3), 1, (0, 1))))
            x = F.relu_(layers.norm(torch.cat(paths, 1)))
        x = F.relu_(x + layers.norm(layers.conv(shortcut)))
    return x.mean((2, 3))


def transformer(layers: Layers, x: Tensor) -> Tensor:
    kernel, bias = layers.next("Conv", "kernel", "bias")
    x = F.conv2d(x, kernel, bias, kernel.shape[2:])[:, :, 0].mT
    x = x + layers.weights["encoder_0.positions"]
    for _ in range(3):
        x = x + layers.attention(layers.layer_norm(x))
        x = x + layers.dense(F.gelu(layers.dense(layers.layer_norm(x)), approximate="tanh"))
    return layers.layer_norm(x).mean(1)


def _linear(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, kernel.T, bias.flatten())


ENCODERS = dict(
    own_1d=small_resnet,
    own_2d=small_resnet,
    resnet=resnet,
    inception_time=inception_time,
    transformer=transformer,
)
