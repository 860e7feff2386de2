"""Variants whose names stand for several, which only the data's sensors can spell out."""

import itertools
from collections.abc import Iterator

from gearjax.config import dotted
from gearjax.config.sections import Settings
from gearjax.data.assembly import Dataset
from gearjax.errors import InputError
from gearjax.models import layout

_MOST_FOR_SUBSETS = 8  # sensors, which have 254 subsets


def is_template(name: str) -> bool:
    return "{sensor}" in name or "{mixed}" in name


def expand(name: str, settings: Settings, dataset: Dataset) -> Iterator[tuple[str, Settings]]:
    """Each variant that a name stands for, with its settings."""
    if "{sensor}" in name:
        for chosen in _subsets(settings, dataset):
            own = dotted.changed(settings, {"model.sensors": chosen})
            yield name.replace("{sensor}", "+".join(chosen)), own
    elif "{mixed}" in name:
        for level, branches in _mixed_levels(settings, dataset).items():
            own = dotted.changed(settings, {"model.branches": branches})
            yield name.replace("{mixed}", level), own
    else:
        yield name, settings


def _subsets(settings: Settings, dataset: Dataset) -> Iterator[tuple[str, ...]]:
    """Each sensor alone or, with `subsets`, every choice of them but all."""
    sensors = dataset.sensors
    if settings.model.branches:
        sensors = tuple(sensors[x] for x in layout.of(settings.model, sensors).sensors)
    if settings.subsets and len(sensors) > _MOST_FOR_SUBSETS:
        raise InputError(
            f"subsets=True is limited to {_MOST_FOR_SUBSETS} sensors, not {len(sensors)}. Choose "
            "fewer with data.sensors."
        )
    for count in range(1, max(2, len(sensors))) if settings.subsets else [1]:
        yield from itertools.combinations(sensors, count)


def _mixed_levels(settings: Settings, dataset: Dataset) -> dict[str, list[dict]]:
    """Three sensors or more meet within groups at one level, and the groups at a later one.

    The groups are the sensors of one rate, if some share theirs and others do not. Otherwise they
    are the first half of the sensors and the second.
    """
    used = layout.of(settings.model, dataset.sensors).sensors
    if len(used) < 3:
        return {}
    keys = [dataset.strides[x] if dataset.strides else 1 for x in used]
    if not 1 < len(set(keys)) < len(used):
        keys = [2 * place // len(used) for place in range(len(used))]
    groups = [
        [dataset.sensors[x] for x, own in zip(used, keys, strict=True) if own == key]
        for key in dict.fromkeys(keys)
    ]
    return {
        "data+feature": [dict(sensors=x, tower=0) for x in groups],
        "data+decision": [dict(sensors=x, tower=i) for i, x in enumerate(groups)],
        "feature+decision": [dict(sensors=y, tower=i) for i, x in enumerate(groups) for y in x],
    }
