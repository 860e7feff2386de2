"""From each condition to each other one, with no labels there. This is UDTL's benchmark:

python -m gearjax.main --config configs/transfer.py:phm09_helical \
    --config.data.speeds=30,35,40,45 --config.data.sensors=input
"""

from ml_collections import ConfigDict

from gearjax.config import default_config, method_of


def get_config(dataset: str = "simulated") -> ConfigDict:
    config = default_config("transfer", dataset)
    config.data.window = 1024
    config.data.speeds = (12, 15, 18) if dataset == "simulated" else ()
    config.test.protocols = ("transfer",)
    cnn = {
        "model.views": "spectrum",
        "model.encoder": dict(
            target="gearjax.models:ConvStack",
            features=(16, 32, 64, 128),
            kernels=(15, 3, 3, 3),
            pools=(2, 2, 2, 4),
            batch_norm=True,
        ),
        "model.fusion_level": "data",
        "model.dropout": 0.5,
        "model.hidden": 256,
        "train.batch_size": 64,
        "train.schedule": "cosine",
    }
    robust = method_of("robust", config)
    config.variants = {
        "source_only": cnn,
        **{name: cnn | {"train.method": name} for name in ("adabn", "mmd", "dann", "cdan")},
        "robust": robust,
        "robust_adapted": robust | {"train.method": "matching"},
    }
    return config
