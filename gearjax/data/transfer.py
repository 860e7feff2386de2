"""The transfer protocols: a model learns at a source condition, and adapts to a target one.

Only `mostly_healthy` looks at the target's labels to choose the windows that a method sees.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gearjax.data import recording_groups, splits
from gearjax.data.overlap import Places
from gearjax.data.recording import Recording
from gearjax.data.splits import Fold, Windows

_SHARES = (0.8, 0.2)  # of each condition: what training sees, and what is held back to be scored
_HEALTHY_SHARE = 0.8
HEALTHY_NAMES = ("healthy", "health", "normal", "good", "ok", "baseline")
_log = logging.getLogger(__name__)


def folds(
    recordings: Sequence[Recording], places: Places, window: int, per_class: int | None
) -> list[Fold]:
    """A fold for each pair of a source and a target condition. A source must have every class."""
    labels = {x.label for x in recordings}
    total = per_class and per_class * len(labels)
    seen, held, sources = {}, {}, {}
    for condition in dict.fromkeys(x.condition for x in recordings):
        own = [x for x in recordings if x.condition == condition]
        trainable = [x for x in own if x.split != "test"]
        used = set(trainable or own)
        blocks = [x for x in splits.whole_blocks(recordings) if recordings[x.recording] in used]
        parts = recording_groups.hold_back(
            recording_groups.group(blocks, places), places, _SHARES, window
        )
        seen[condition], held[condition] = (
            splits.unlabelled_windows(recordings, part, window, total and round(total * share))
            for part, share in zip(parts, _SHARES, strict=True)
        )
        classes = tuple(dict.fromkeys(x.label for x in trainable))
        if missing := labels - set(classes):
            _log.warning(
                "%s is no source for transfer: it lacks the class %s.", condition, min(missing)
            )
        else:
            sources[condition] = classes

    # All folds repeat windows up to one size, so that they share one compiled program.
    count = max(map(len, seen.values()))
    room = max(x.reach for x in seen.values())

    def fold(source: str, target: str) -> Fold:
        classes = sources[source]
        label_of = np.array([classes.index(x.label) for x in recordings])
        parts = seen[source].spread(count), held[source], held[target]
        return Fold(
            f"transfer {source} to {target}",
            "transfer",
            classes,
            *(replace(x, label=label_of[x.recording]) for x in parts),
            target=seen[target].spread(count),
            room=room,
        )

    return [fold(a, b) for a, b in itertools.permutations(seen, 2) if a in sources and held[b]]


def mostly_healthy(fold: Fold, recordings: Sequence[Recording], window: int) -> Fold:
    """Drops faulty windows of the target until 80 % are healthy, both for adapting and testing."""
    healthy = next((x for x in fold.classes if x.casefold() in HEALTHY_NAMES), fold.classes[0])

    def thinned(windows: Windows) -> Windows:
        windows = windows[np.sort(windows.distinct()[0])]
        labels = np.array([x.label for x in recordings])[windows.recording]
        kept = labels == healthy
        faults = np.unique(labels[~kept])
        allowed = kept.sum() * (1 / _HEALTHY_SHARE - 1)
        for label in faults:
            own = np.flatnonzero(labels == label)
            count = max(1, round(allowed / len(faults)))
            kept[own[np.arange(count) * len(own) // count]] = True
        return windows[kept]

    assert fold.target
    return replace(
        fold,
        name=fold.name.replace("transfer", "transfer_healthy", 1),
        protocol="transfer_healthy",
        # Augmentation must not read the windows that were dropped, which lie between these.
        target=thinned(fold.target).confined(window).spread(len(fold.target)),
        test=thinned(fold.test),
    )
