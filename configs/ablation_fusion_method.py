"""How should sensors meet, and what is left when one fails? Six fusions on PCNN-GRU.

python -m gearjax.main --config configs/ablation_fusion_method.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import load_config


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("pcnn_gru", dataset)
    config.name = "ablation_fusion_method"
    config.goal = "compare"
    config.data.min_sensors = 2
    config.test.protocols = ("clean", "sensor_lost", "sensor_noisy")
    config.test.snr_db = (0,)
    levels = {
        "feature": ("concatenate", "gating", "attention", "cross_attention", "graph"),
        "decision": ("mean", "product", "dempster_shafer"),  # these share one training
    }
    config.variants = {
        fusion: {"model.fusion_level": level, "model.fusion": fusion}
        for level, fusions in levels.items()
        for fusion in fusions
    } | {"only_{sensor}": {}}
    return config
