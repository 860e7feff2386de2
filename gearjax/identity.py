"""Whether a stored run is the one asked for: by its config, its data and its plug-ins."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from gearjax import fingerprints, settings

_NOT_IDENTITY = ("data.root", "train.seed_group")  # the data is known by its checksums


def digest(manifest: Mapping[str, Any]) -> str:
    """Ten hexadecimal digits for the config and the data."""
    text = json.dumps([_identity(manifest["config"]), manifest["checksums"]])
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def config_changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A phrase for each key that differs. A key newer than the run counts at its default."""
    differences = _differences(_identity(stored), _identity(wanted))
    return [f"{key} is {old!r} there and {new!r} here" for key, old, new in differences]


def content_changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A phrase for each recording and each model that differs between two manifests."""
    checksums = wanted["checksums"]
    if "fingerprints" not in stored:  # 0.1.0 listed the plug-ins' files among the recordings
        checksums = checksums | wanted["sources"]
    changes = [
        f"{name} {'is new' if old is None else 'is gone' if new is None else 'has changed'}"
        for name, old, new in _differences(stored["checksums"], checksums)
    ]
    for variant, old in stored.get("fingerprints", {}).items():
        new = wanted["fingerprints"].get(variant)
        if not changes and new and (what := fingerprints.change(old, new)):
            changes.append(f"an edited plug-in gives {variant} other {what}")
    return changes


def _identity(config: Mapping[str, Any]) -> dict[str, Any]:
    complete = settings.checked({}) | dict(config)
    return {key: value for key, value in complete.items() if key not in _NOT_IDENTITY}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    pairs = ((key, old.get(key), new.get(key)) for key in {**old, **new})
    return [(key, before, after) for key, before, after in pairs if before != after]
