"""InceptionTime: long and short kernels side by side. One network a seed, not an ensemble.

python -m gearjax.main --config configs/inception_time.py:cwru12
"""

from ml_collections import ConfigDict

from gearjax.config import default_config


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = default_config("inception_time", dataset, paper_windows=300)
    config.data.window = 1024
    config.model.encoder = dict(target="gearjax.models:InceptionTime")
    config.model.fusion_level = "data"
    config.train.schedule = "cosine"
    config.train.epochs = 20
    return config
