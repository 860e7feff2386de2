"""The digests that name stored things. Each covers what decides the numbers, and nothing else."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from gearjax.config import dotted
from gearjax.config.plugins import Part
from gearjax.config.sections import RULES, Data, Settings

# A run directory may be asked for more of these, or for other values. Data and first weights are
# known by their content.
FREE_KEYS = (
    "seeds",
    "reference",
    "variants",
    "goal",
    "subsets",
    "test.",
    "data.root",
    "data.layout",
    "data.label_column",
    "data.decimal",
    "data.encoding",
    "data.min_sensors",
    "model.init_from",
    "model.init_variant",
    "train.seed_group",
    "train.tensorboard",
)
_NOT_TRAINING = (*FREE_KEYS, "name", "tune.", "match_parameters", "svc.", "model.classifier")
_PROTOCOL_KEYS = {"unseen_condition": "test.held_out", "few_shot": "test.shots"}


def digest(value: Any) -> str:
    """Twelve hexadecimal digits for plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def recorded(data: Data, checksums: dict[str, str]) -> dict[str, str]:
    """What tells each recording. The simulator's rounding differs between machines."""
    if data.dataset not in ("simulated", "simulated_bearings"):
        return checksums
    return dict.fromkeys(
        checksums, digest([data.seed, data.sensors, data.speeds, data.resample_to])
    )


def of_data(checksums: Mapping[str, str]) -> str:
    """From each recording's checksum. Their order counts, since it decides the split."""
    return digest(list(checksums.items()))


def of_trial(settings: Settings, fold: str, data: str, decisions: Sequence[str] = ()) -> str:
    """Keys at their defaults are left out, so that a new key never orphans a run.

    `data` is the digest of the recordings' checksums, and `decisions` are the fold's.
    """
    changes = dotted.differences(Settings(), settings)
    if settings.model.fusion.name in RULES:
        del changes["model.fusion"]
    if settings.train.select == "last":  # no epoch is chosen then
        changes.pop("choose_by", None)
    deciding = {
        key: value
        for key, value in changes.items()
        if not key.startswith(_NOT_TRAINING) or key == _PROTOCOL_KEYS.get(fold)
    }
    return digest([deciding, fold, data, decisions])


def of_head(head: Part) -> str:
    return digest(head.plain())


def of_test(name: str, part: Part | None = None) -> str:
    """`part` made the test, unless it is the fold's own."""
    return digest([name, part and part.plain()])
