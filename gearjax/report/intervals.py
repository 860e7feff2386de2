"""How far an accuracy may be from the truth, given how little was tested and trained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from gearjax.data.splits import Windows
from gearjax.runs.stored import StoredModel

_TAIL = 0.025  # on each side of a 95 % interval


class Sample(NamedTuple):
    """The windows of one test over all its folds. Every field is (windows,)."""

    label: np.ndarray  # names
    recording: np.ndarray  # names
    start: np.ndarray
    stop: np.ndarray
    weight: np.ndarray  # sums to 1, and is the same for every fold
    hit: np.ndarray  # the share of the seeds that are right; NaN if all failed

    @classmethod
    def of(cls, folds: Sequence[tuple[StoredModel, str]]) -> "Sample":
        """From each fold's model, and its name for the test."""
        parts = []
        for model, test in folds:
            tested, (predictions, metrics) = model.tested, model.scores[test]
            hits = predictions[np.isfinite(metrics["accuracy"])] == tested.label
            count = len(tested.label)
            parts.append(
                cls(
                    np.array(model.card.classes)[tested.label],
                    np.array(model.card.recordings)[tested.recording],
                    tested.start,
                    tested.start + model.entry.settings.data.window,
                    np.full(count, 1 / (count * len(folds))),
                    hits.mean(0) if len(hits) else np.full(count, np.nan),
                )
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def disjoint(self) -> int:
        """The most windows that can be picked with no overlap."""
        recording = np.unique(self.recording, return_inverse=True)[1]
        windows = Windows(recording, self.start, self.label, self.start, self.stop)
        return windows.disjoint(int(self.stop[0] - self.start[0]))

    def recalls(self) -> dict[str, float]:
        labels = dict.fromkeys(self.label.tolist())
        return {label: self.hit[self.label == label].mean() for label in labels}


def over_seeds(values: np.ndarray) -> float:
    """The margin of Student's interval of the mean; NaN for fewer than two values."""
    if len(values) < 2:
        return np.nan
    return _student(len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))


def over_recordings(accuracy: float, sample: Sample) -> tuple[float, float]:
    """Korn and Graubard's interval: Clopper and Pearson's, for as many independent windows as
    these are worth. Windows of one recording err together, and overlapping ones count once."""
    windows, (variance, freedom) = sample.disjoint(), _between_recordings(sample)
    binomial = accuracy * (1 - accuracy)
    worth = float(binomial / variance if variance * windows > binomial > 0 else windows)
    worth *= min(1, (_student(max(1, windows - 1)) / _student(freedom)) ** 2)
    right, wrong = accuracy * worth, (1 - accuracy) * worth
    low = special.betaincinv(right, wrong + 1, _TAIL) if right > 0 else 0.0
    high = special.betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 0 else 1.0
    return low, high


def over_both(accuracies: np.ndarray, sample: Sample) -> tuple[float, float]:
    """For the mean of the seeds' accuracies. The two margins add as independent errors do."""
    if not len(accuracies):
        return np.nan, np.nan
    mean, seeds = accuracies.mean(), np.nan_to_num(over_seeds(accuracies))
    low, high = over_recordings(mean, sample)
    return max(0, mean - np.hypot(mean - low, seeds)), min(1, mean + np.hypot(high - mean, seeds))


def _between_recordings(sample: Sample) -> tuple[float, int]:
    """The variance of the accuracy, and its degrees of freedom.

    Recordings are compared within their class if every class has two, and else all together.
    """
    _, first, recording = np.unique(sample.recording, return_index=True, return_inverse=True)
    _, group, sizes = np.unique(sample.label[first], return_inverse=True, return_counts=True)
    if sizes.min() < 2:
        group, sizes = np.zeros_like(group), np.array([len(group)])
    weights = np.bincount(recording, sample.weight)
    hits = np.bincount(recording, sample.weight * sample.hit)
    means = np.bincount(group, hits) / np.bincount(group, weights)
    squares = np.bincount(group, (hits - weights * means[group]) ** 2)
    return np.sum(squares * sizes / np.maximum(sizes - 1, 1)), max(1, len(group) - len(sizes))


def _student(freedom: int) -> float:
    return special.stdtrit(freedom, 1 - _TAIL)
