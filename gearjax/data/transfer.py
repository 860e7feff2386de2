"""Ordered pairs of conditions: labelled windows of one, and unlabelled windows of the other.

Only `mostly_healthy` looks at the target's labels to choose the windows that a method sees.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gearjax.data import splits, takes
from gearjax.data.overlap import Places
from gearjax.data.recording import Recording
from gearjax.data.splits import Windows
from gearjax.data.takes import Block

_SHARES = (0.8, 0.2)  # of each condition: seen in training, and held back
_PARTS = 5  # of which one is held back
_HEALTHY_SHARE = 0.8
HEALTHY_NAMES = ("healthy", "health", "normal", "good", "ok", "baseline")
_log = logging.getLogger(__name__)


class Pair(NamedTuple):
    name: str
    classes: tuple[str, ...]
    train: Windows
    validation: Windows
    target: Windows  # still with its labels
    test: Windows


def pairs(
    recordings: Sequence[Recording], places: Places, window: int, per_class: int | None
) -> list[Pair]:
    """Every condition that has all classes is a source, for each of the other conditions."""
    labels = {x.label for x in recordings}
    total = per_class and per_class * len(labels)
    seen, held, sources = {}, {}, {}
    for condition in dict.fromkeys(x.condition for x in recordings):
        own = [x for x in recordings if x.condition == condition]
        trainable = [x for x in own if x.split != "test"]
        used = set(trainable or own)
        blocks = [x for x in splits.whole_blocks(recordings) if recordings[x.recording] in used]
        seen[condition], held[condition] = (
            splits.unlabelled_windows(recordings, part, window, total and round(total * share))
            for part, share in zip(_halves(blocks, places, window), _SHARES, strict=True)
        )
        classes = tuple(dict.fromkeys(x.label for x in trainable))
        if missing := labels - set(classes):
            _log.warning("%s is no source for transfer: it lacks %s.", condition, min(missing))
        else:
            sources[condition] = classes

    def pair(source: str, target: str) -> Pair:
        classes = sources[source]
        label_of = np.array([classes.index(x.label) for x in recordings])
        parts = seen[source], held[source], seen[target], held[target]
        labelled = [replace(x, label=label_of[x.recording]) for x in parts]
        return Pair(f"{source} to {target}", classes, *labelled)

    return [pair(a, b) for a, b in itertools.permutations(seen, 2) if a in sources and held[b]]


def mostly_healthy(pair: Pair, window: int) -> Pair:
    """Thins the target's faults to a fifth of its windows, both those seen and those tested."""
    named = [name.casefold() in HEALTHY_NAMES for name in pair.classes]
    healthy = int(np.argmax(named))  # the first class, if none has such a name

    def thinned(windows: Windows) -> Windows:
        kept = windows.label == healthy
        faults = np.unique(windows.label[~kept])
        allowed = kept.sum() * (1 / _HEALTHY_SHARE - 1)
        for label in faults:
            own = np.flatnonzero(windows.label == label)
            kept[own[_spread(len(own), max(1, round(allowed / len(faults))))]] = True
        return windows[kept]

    # Confined, or augmentation would read the windows that were dropped.
    return pair._replace(target=thinned(pair.target).confined(window), test=thinned(pair.test))


def filled(windows: Windows, count: int) -> Windows:
    """Repeats evenly spaced windows, so that there are `count`."""
    return windows[_spread(len(windows), count)]


def _spread(length: int, count: int) -> np.ndarray:
    return np.arange(count) * length // count


def _halves(blocks: list[Block], places: Places, window: int) -> tuple[list[Block], list[Block]]:
    """What is seen and what is held back. Takes are cut in time; of short ones, whole ones go."""
    seen: list[Block] = []
    held: list[Block] = []
    short = []
    for take in takes.group(blocks, places):
        first, last = takes.cut(take, places, _SHARES, window)
        if min(x.size for x in last) >= window:
            seen += first
            held += last
        else:
            short.append(take)
    for number, take in enumerate(short, 1):
        (seen if number % _PARTS else held).extend(take)
    return seen, held
