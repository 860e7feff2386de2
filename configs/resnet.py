"""ResNet-18 in one dimension, with the sensors as its input channels.

python -m gearjax.main --config configs/resnet.py:cwru12
"""

from ml_collections import ConfigDict

from gearjax.config import default_config


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = default_config("resnet", dataset, paper_windows=300)
    config.data.window = 1024
    config.model.encoder = dict(target="gearjax.models:ResNet")
    config.model.fusion_level = "data"
    config.train.schedule = "cosine"
    config.train.epochs = 20
    return config
