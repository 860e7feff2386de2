"""What each row of the results ran on. A variant may have its own data or split."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from gearjax.config import dotted
from gearjax.config.sections import Data
from gearjax.runs import identity
from gearjax.runs.model import StoredModel
from gearjax.runs.run import Run


def describe(run: Run) -> pd.DataFrame:
    """The results with two more columns: `data`, a name for people, and `test_set`, which is equal
    only for the same source, the same split, and the very same test windows in every fold."""
    # Where the variants choose no folder, another root only means that the data moved.
    moved = not any(
        "data.root" in x for x in map(dotted.flatten, run.manifest.config.variants.values())
    )
    results, sections, folds = run.results, {}, defaultdict(list)
    for model in run.models():
        data = model.entry.settings.data
        sections[model.entry.variant] = data = (
            data.model_copy(update={"root": None}) if moved else data
        )
        for test in model.scores:
            folds[model.entry.variant, test].append(_test_set(model, data))
    rows = zip(results["variant"], results["test"], strict=True)
    return results.assign(
        data=results["variant"].map(_names(sections)),
        test_set=[" ".join(sorted(folds[row])) for row in rows],
    )


def _names(variants: Mapping[str, Data]) -> dict[str, str]:
    """Each variant's dataset, with its folder where that tells two apart."""
    names = {}
    for variant, own in variants.items():
        names[variant] = own.dataset
        roots = {x.root for x in variants.values() if x.dataset == own.dataset}
        if own.root and len(roots) > 1:
            last = Path(own.root).name
            namesakes = [x for x in roots if x and Path(x).name == last]
            names[variant] += f" ({last if len(namesakes) == 1 else own.root})"
    return names


def _test_set(model: StoredModel, data: Data) -> str:
    source = data.dataset, data.root, data.loads, data.speeds, data.seed
    cutting = data.split, data.shares, data.window, model.entry.fold
    card = model.card.classes, model.card.recordings, model.card.sample_rate
    return identity.digest([source, cutting, card, np.array(model.tested).tolist()])
