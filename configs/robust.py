"""Our recipe for noise, unseen speeds and few labels. Start here with your own recordings.

python -m gearjax.main --config configs/robust.py:folder --config.data.root=DIR
"""

from ml_collections import ConfigDict

from gearjax.config import default_config


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = default_config("robust", dataset, paper_windows=300)
    config.model.views = ("signature",)
    config.model.centre = "position"
    config.model.last_layer = "discriminant"
    # These three matter only with model.last_layer=dense.
    config.train.epochs = 1
    config.train.learning_rate = 0.002
    config.train.schedule = "cosine"
    config.train.label_smoothing = 0.01
    config.train.min_epoch_windows = 3000
    config.augment.crop = True
    config.augment.noise = 0.45
    config.augment.snr_db = (-6, 8)
    config.augment.lone_noise = 0.3
    config.augment.keep_level = 0.9
    config.augment.drop_sensor = 0.3
    return config
