"""Where should sensors meet? Each level has the same size, and its own best learning rate.

python -m gearjax.main --config configs/ablation_fusion_level.py:phm09
python -m gearjax.main --config configs/ablation_fusion_level.py:my_config.py:folder
"""

from typing import Any

from ml_collections import ConfigDict

from gearjax.config import dotted, is_config, load_config
from gearjax.config.sections import RULES, ModelSection


def get_config(base: str = "simulated") -> ConfigDict:
    """`base` is a dataset for PCNN-GRU, or any config, such as "my_config.py:phm09"."""
    if is_config(base):
        config = load_config(base)
    else:
        config = load_config("pcnn_gru", base)
        # The paper's decay ends the learning early, which hurts the levels that learn slowly.
        config.train.update(decay=0.0, schedule="cosine", epochs=20, learning_rate=0.003)
    config.name = "fusion_levels"
    config.goal, config.reference, config.match_parameters = "compare", "feature", "feature"
    config.data.min_sensors = 2
    config.test.protocols = ("clean", "sensor_lost", "sensor_noisy")
    config.test.snr_db = (0,)
    if config.model.last_layer == "dense":
        rate = config.train.learning_rate
        config.tune.grid = {
            "train.learning_rate": [float(f"{x * rate:.2g}") for x in (1 / 3, 1, 3)]
        }
    config.variants = _levels(dotted.checked(config).model)
    return config


def _levels(model: ModelSection) -> dict[str, dict[str, Any]]:
    """The base's own fusion and branches are kept wherever a level allows."""
    joins_towers = model.fusion.name in RULES or model.fusion_level == "decision"
    branches = [x.model_dump() | dict(tower=None) for x in model.branches]

    def level(name: str, fusion: Any, branches: list) -> dict[str, Any]:
        return {"model.fusion_level": name, "model.fusion": fusion, "model.branches": branches}

    feature = level("feature", "concatenate" if joins_towers else model.fusion.plain(), branches)
    return {
        "data": level("data", "concatenate", [dict()]),  # one stack of all sensors for each view
        "feature": feature,
        "decision": level("decision", model.fusion.plain() if joins_towers else "mean", branches),
        **({"as_given": {}} if branches else {"{mixed}": feature}),
        "only_{sensor}": feature,
    }
