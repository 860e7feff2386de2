"""Bearing faults by the rate at which they strike, so that a model carries to another machine.

Every recording needs its shaft's speed and its machine's orders.

python -m gearjax.main --config configs/orders.py --config.test.protocols=unseen_machine
"""

from ml_collections import ConfigDict

from gearjax.config import default_config


def get_config(dataset: str = "simulated_bearings") -> ConfigDict:
    config = default_config("orders", dataset)
    # One second, whatever a machine's own rate. The evidence does not show that rate, so each
    # machine keeps its whole band.
    config.data.resample_to, config.data.window, config.data.band = 51200, 51200, "own"
    config.model.views = ("order_evidence",)
    config.model.centre = "position"
    config.model.last_layer = "discriminant"
    config.train.label_smoothing = 0.01
    config.train.min_epoch_windows = 96
    # Seeded faults are loud. Heavy noise shows the model how a faint one looks.
    config.augment.crop = True
    config.augment.noise = 0.75
    config.augment.snr_db = (-20, 0)
    return config
