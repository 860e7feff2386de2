"""Learns features from windows without their labels, and then the classes from a few with them.

python -m gearjax.main --config configs/self_supervised.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import load_config


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("wdcnn", dataset)
    config.name = "self_supervised"
    config.goal = "compare"
    config.reference = "scratch"
    config.data.train_windows = 3  # a class; the other training windows lose their labels
    config.train.schedule = "cosine"
    config.train.epochs, config.train.min_epoch_windows = 20, 480
    # All variants get this augmentation, but only the unlabelled windows have room to be cropped.
    config.augment.crop = True
    config.augment.gain_db = 3
    config.augment.noise, config.augment.snr_db = 0.5, (5, 20)
    config.variants = {
        "scratch": {},
        "pretrained": {
            "train.method": "contrastive",
            "train.batch_size": 64,
            "train.min_epoch_windows": 3200,
            # Its softmax learns nothing, so it is scored by an SVC on the few labelled windows.
            "model.classifier": "svc",
            "svc.c": 10,
            "svc.gamma": "scale",
        },
        "frozen": {"model.init_variant": "pretrained", "train.freeze": "encoder"},
        "fine_tuned": {"model.init_variant": "pretrained"},
    }
    return config
