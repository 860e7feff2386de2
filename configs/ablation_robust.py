"""The robust recipe with a part taken out or put in, and other networks trained as it is.

python -m gearjax.main --config configs/ablation_robust.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import load_config, method_of


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("robust", dataset)
    config.name = "ablation_robust"
    config.test.protocols = ("supported",)
    config.test.snr_db = (-4, 0)

    def network_of(study: str) -> dict:
        return {key: x for key, x in method_of(study, config).items() if key.startswith("model.")}

    config.variants = {
        "robust": {},
        "no_noise": {"augment.noise": 0},
        "no_crops": {"augment.crop": False},
        "spectral_shape": {"model.views": "spectral_shape"},
        "wdcnn_augmented": network_of("wdcnn"),
        "pcnn_gru_augmented": network_of("pcnn_gru"),
    }
    return config
