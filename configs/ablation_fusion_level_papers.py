"""The fusion levels with the papers' own sizes and rates: PCNN-GRU's sensors, and the CNN's views.

python -m gearjax.main --config configs/ablation_fusion_level_papers.py:phm09
"""

from ml_collections import ConfigDict

from gearjax.config import load_config, method_of


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("pcnn_gru", dataset)
    config.name = "ablation_fusion_level"
    config.data.min_sensors = 2
    config.goal = "compare"
    config.reference = "feature"
    views = method_of("fusion", config) | {"model.sensors": 0, "model.crop": 1024}
    config.variants = {
        "data": {"model.fusion_level": "data"},
        "feature": {"model.fusion_level": "feature"},
        "decision": {"model.fusion_level": "decision"},
        "only_{sensor}": {"model.fusion_level": "feature"},
        "views_feature": views | {"model.fusion_level": "feature"},
        "views_decision": views | {"model.fusion_level": "decision"},
    }
    return config
