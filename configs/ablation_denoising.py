"""Does the fusion model need its denoising, and its SVC? Each network is trained once for both.

python -m gearjax.main --config configs/ablation_denoising.py:cwru48 --config.test.snr_db=0
"""

from ml_collections import ConfigDict

from gearjax.config import load_config, sweep


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = load_config("fusion", dataset)
    config.name = "ablation_denoising"
    config.goal = "compare"
    config.variants = sweep(
        {"denoise.rank": (80, "off", "auto"), "model.classifier": ("svc", "softmax")}
    )
    return config
