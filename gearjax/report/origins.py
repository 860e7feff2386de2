"""What each row of the results ran on. A variant may have its own data or split."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gearjax import config
from gearjax.runs import Run, StoredModel

_SOURCE = ("dataset", "root", "loads", "speeds", "seed", "split", "shares", "window")


def describe(run: Run) -> pd.DataFrame:
    """The results with two more columns: `data`, a name for people, and `test_set`, which is equal
    only for the same source, the same split, and the very same test windows in every fold."""
    # Unless the variants choose folders, another root only means that the data moved mid-run.
    changes = run.manifest["config"]["variants"].values()
    ignored = {} if any("data.root" in config.flatten(x) for x in changes) else {"data.root": None}
    results, settings, folds = run.results, {}, defaultdict(list)
    for model in run.models():
        variant = model.card["variant"]
        settings[variant] = model.card["settings"] | ignored
        for test in model.card["tests"]:
            folds[variant, test].append(_test_set(model, settings[variant]))
    rows = zip(results["variant"], results["test"], strict=True)
    return results.assign(
        data=results["variant"].map(_names(settings)),
        test_set=[" ".join(sorted(folds[row])) for row in rows],
    )


def _names(variants: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Each variant's dataset, with its folder where that tells two apart."""
    names = {}
    for variant, own in variants.items():
        dataset, root = own["data.dataset"], own["data.root"]
        roots = {x["data.root"] for x in variants.values() if x["data.dataset"] == dataset}
        if root and len(roots) > 1:
            namesakes = [x for x in roots if x and Path(x).name == Path(root).name]
            dataset += f" ({Path(root).name if len(namesakes) == 1 else root})"
        names[variant] = dataset
    return names


def _test_set(model: StoredModel, settings: Mapping[str, Any]) -> str:
    card = model.card
    source = [settings[f"data.{key}"] for key in _SOURCE]
    about = [source, card["fold"], card["classes"], card["recordings"], card["sample_rate"]]
    windows = np.array([model.records[key] for key in ("recording", "start", "labels")], "i8")
    return hashlib.sha256(json.dumps(about).encode() + windows.tobytes()).hexdigest()
