"""Flax layers, encoders and the fusion network. Configs name them as "gearjax.models:NAME"."""

from gearjax.models.backbones import InceptionTime, ResNet, Transformer
from gearjax.models.encoders import ConvStack, MultiScale
from gearjax.models.network import Network
from gearjax.models.recurrent import GRU, LSTM

__all__ = [
    "GRU",
    "LSTM",
    "ConvStack",
    "InceptionTime",
    "MultiScale",
    "Network",
    "ResNet",
    "Transformer",
]
