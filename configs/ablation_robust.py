"""The robust recipe with one part taken out at a time, and two networks with its augmentation.

python -m gearjax.main --config configs/ablation_robust.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import load_config, method_of


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("robust", dataset)
    config.name = "ablation_robust"
    config.goal = "compare"
    config.test.protocols = ("supported",)
    config.test.snr_db = (-4, 0)
    wdcnn = method_of("wdcnn", config)
    not_its_own = ("augment.", "train.schedule", "train.min_epoch_windows")
    config.variants = {
        "robust": {},
        "no_coherence": {"model.views": dict(target="signature", coherence=0)},
        "no_impulses": {"model.views": dict(target="signature", impulses=0)},
        "no_rhythm": {"model.views": dict(target="signature", rhythm=0)},
        "no_noise": {"augment.noise": 0},
        "trained_network": {
            "model.last_layer": "dense",
            "model.hidden": 512,
            "model.activation": "tanh",
            "model.dropout": 0.2,
            "train.epochs": 45,
            "train.batch_size": 64,
            "train.weight_decay": 1.5,
        },
        "wdcnn_augmented": {key: x for key, x in wdcnn.items() if not key.startswith(not_its_own)},
    }
    return config
