"""Noise, an unseen condition, few labels and an unseen fault size: all that the data supports.

python -m gearjax.main --config configs/stress.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import default_config, method_of


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = default_config("stress", dataset, paper_windows=300)
    config.test.protocols = ("supported",)
    config.test.snr_db = (-4, 0, 4, 10)
    config.variants = {
        "robust": method_of("robust", config),
        "pcnn_gru": method_of("pcnn_gru", config),
        "fusion": method_of("fusion", config) | {"model.sensors": 0, "model.crop": 1024},
        "wdcnn": method_of("wdcnn", config),
        "welch_svc": {
            "model.views": "welch",
            "model.last_layer": "discriminant",  # only the SVC is read, so no epoch is run
            "model.classifier": "svc",
            "svc.c": 10,
            "svc.gamma": "scale",
        },
    }
    return config
