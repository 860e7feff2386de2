"""Confidence intervals for an accuracy, and p-values for the difference between two.

Windows that lie close together tend to be wrong together, so they are not counted as independent.
They are grouped into units that are. If the model never saw the test's recordings, a unit is a
whole recording. If training and test windows come from the same recordings, a unit is a block of
time, and the result then says nothing about a new recording.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from gearjax.runs.stored import StoredModel

NEW_RECORDINGS, SAME_RECORDINGS = "new recordings", "more windows of these recordings"
_TAIL = 0.025  # on each side of a 95 % interval
_FEWEST_UNITS = 4  # with fewer, the interval of even a flawless test would reach below 30 %


class TestedWindows(NamedTuple):
    """The windows of one test over all its folds. Every array is (windows,)."""

    label: np.ndarray  # class names
    recording: np.ndarray  # names; recordings that share samples have one name
    start: np.ndarray  # in samples
    length: int  # of a window, in samples
    weight: np.ndarray  # sums to 1, and every fold has an equal share
    hit: np.ndarray  # the share of the seeds that are right; NaN if all failed
    same_recordings: bool = False  # whether the model also learnt from these recordings

    @classmethod
    def of(cls, folds: Sequence[tuple[StoredModel, str]]) -> "TestedWindows":
        """Joins the folds, each given as its model and that model's name for the test."""
        parts = []
        for model, test in folds:
            tested, (predictions, metrics) = model.tested, model.scores[test]
            hits = predictions[np.isfinite(metrics["accuracy"])] == tested.label
            count, card = len(tested.label), model.card
            origins = card.cut_from or [(name, 0) for name in card.recordings]
            names, offsets = map(np.array, zip(*origins, strict=True))
            parts.append(
                (
                    np.array(card.classes)[tested.label],
                    names[tested.recording],
                    offsets[tested.recording] + tested.start,
                    np.full(count, 1 / (count * len(folds))),
                    hits.mean(0) if len(hits) else np.full(count, np.nan),
                )
            )
        label, recording, start, weight, hit = map(np.concatenate, zip(*parts, strict=True))
        length = folds[0][0].entry.settings.data.window
        same = any(model.card.same_recordings for model, _ in folds)
        return cls(label, recording, start, length, weight, hit, same)

    @property
    def covers(self) -> str:
        """What an interval or a p-value from these windows generalises to, in words."""
        return SAME_RECORDINGS if self.same_recordings else NEW_RECORDINGS

    def disjoint(self) -> int:
        """The most windows that can be picked with no overlap."""
        return int(self._disjoint_places()[1].sum())

    def units(self) -> np.ndarray:
        """(windows,): the number of the recording, or block of time, that each window is in."""
        recording = np.unique(self.recording, return_inverse=True)[1]
        if not self.same_recordings:
            return recording
        place, disjoint = self._disjoint_places()
        # A recording of n disjoint windows is cut into sqrt(n) blocks. A longer one thus gets more
        # blocks, which narrows the interval, and longer ones, which allows for lasting errors.
        blocks = np.ceil(np.sqrt(disjoint)).astype(int)
        first_block = (blocks.cumsum() - blocks)[recording]
        return first_block + place * blocks[recording] // disjoint[recording]

    def recalls(self) -> dict[str, float]:
        labels = dict.fromkeys(self.label.tolist())
        return {label: self.hit[self.label == label].mean() for label in labels}

    def _disjoint_places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each window's place among its recording's disjoint windows, and how many each has."""
        recording = np.unique(self.recording, return_inverse=True)[1]
        counts, free = [0] * (recording.max() + 1), [-np.inf] * (recording.max() + 1)
        place, order = np.zeros(len(recording), int), np.argsort(self.start)
        for index, own, start in zip(order, recording[order], self.start[order], strict=True):
            if start >= free[own]:
                counts[own], free[own] = counts[own] + 1, start + self.length
            place[index] = counts[own] - 1
        return place, np.array(counts)


def seed_margin(accuracies: np.ndarray) -> float:
    """The margin of Student's interval for the mean over seeds; NaN for fewer than two."""
    if len(accuracies) < 2:
        return np.nan
    quantile = special.stdtrit(len(accuracies) - 1, 1 - _TAIL)
    return quantile * accuracies.std(ddof=1) / np.sqrt(len(accuracies))


def interval(accuracies: np.ndarray, tested: TestedWindows) -> tuple[float, float]:
    """The 95 % interval of the mean of the seeds' accuracies; NaN if too little was tested."""
    weights, hits = _by_unit(tested, tested.hit)
    if not len(accuracies) or len(weights) < _FEWEST_UNITS:
        return np.nan, np.nan
    below = weights @ hits - _lower_bound(weights, hits)
    above = weights @ (1 - hits) - _lower_bound(weights, 1 - hits)
    # The test set's margin and the seeds' add up as independent errors do.
    mean, seeds = accuracies.mean(), np.nan_to_num(seed_margin(accuracies))
    return max(0, mean - np.hypot(below, seeds)), min(1, mean + np.hypot(above, seeds))


def p_value(differences: np.ndarray, tested: TestedWindows, baseline: TestedWindows) -> float:
    """Tests whether two variants that had the same test windows are equally accurate.

    `differences` are those of the accuracies, seed by seed. This is a paired t-test whose variance
    is that between the units plus that between the seeds, with Satterthwaite's degrees of freedom.
    The result is NaN for one seed, or if too little was tested.
    """
    weights, gaps = _by_unit(tested, tested.hit - baseline.hit)
    seeds, units = len(differences), 1 / np.sum(weights**2)
    if seeds < 2 or len(weights) < _FEWEST_UNITS or np.isnan(gaps).any():
        return np.nan
    of_test = np.sum((weights * (gaps - weights @ gaps)) ** 2) * units / (units - 1)
    of_seeds = differences.var(ddof=1) / seeds
    if abs(differences.mean()) < 1e-12:
        return 1.0
    if of_test + of_seeds < 1e-20:  # t is undefined with no spread, so the sign test stands in
        return 2.0 ** (1 - len(weights))
    freedom = (of_test + of_seeds) ** 2 / (of_test**2 / (units - 1) + of_seeds**2 / (seeds - 1))
    return 2 * special.stdtr(freedom, -abs(differences.mean()) / np.sqrt(of_test + of_seeds))


def _by_unit(tested: TestedWindows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's share of the test, and its mean of the (windows,) values."""
    units = tested.units()
    weights = np.bincount(units, tested.weight)
    return weights, np.bincount(units, tested.weight * values) / weights


def _lower_bound(weights: np.ndarray, values: np.ndarray) -> float:
    """A lower confidence bound for the weighted mean of values between 0 and 1.

    This is Gaffke's bound, which holds even if the few values that were seen all agree. One more
    unit, of the largest weight, is taken to score 0, and the bound is a quantile of the mean under
    Dirichlet weights. A beta distribution with the same two moments gives that quantile. For equal
    units that score 0 or 1, it is Clopper and Pearson's bound.
    """
    counts, values = np.append(weights / weights.max(), 1), np.append(values, 0)
    mean = np.average(values, weights=counts)
    variance = np.average((values - mean) ** 2, weights=counts) / (counts.sum() + 1)
    if mean < 1e-12:
        return 0.0
    size = mean * (1 - mean) / variance - 1
    return special.betaincinv(mean * size, (1 - mean) * size, _TAIL)
