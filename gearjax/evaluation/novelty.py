"""How far a recording is from all that a model was trained on. It does not depend on the network.

A *state* is one class at one condition, or one long recording of it. A recording's mean spectral
shape is compared with each state's, by the Mahalanobis distance, for each sensor apart. Its limit
is a radius, for what differs between recordings of one state, plus the scatter of a mean
of so few windows. Distances are squared, and in units of one window's scatter.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearjax.evaluation import profiles
from gearjax.evaluation.profiles import DEAD, Profile

_OWN_STATE = 32  # windows from which a recording is a state of its own
_SHRINKAGE = 0.3  # of the covariance towards equal, independent bins
_RADIUS = 0.3  # of the usual squared distance from a state to the nearest other class
_UNVALIDATED_RADIUS = 0.45  # a few windows understate how much a recording varies
_LEAST_RADIUS_DB = 0.25  # rms over the bins
_DRIFT_MARGIN = 2  # times what nine in ten known recordings reach
_LEVEL_MARGIN_DB = 8
_SILENCE_DB = 15  # below the quietest recording's usual lull
_SWAP_GAIN = 2  # how much better two sensors must fit in each other's place


class Example(NamedTuple):
    """Disjoint windows of one known recording."""

    label: int
    condition: int
    profile: Profile


class Finding(NamedTuple):
    """Scores are 1 at their thresholds. Those after `state` are against that state."""

    novelty: float
    state: int  # the nearest by spectral shape
    shape: float
    level: float
    silence: float
    swap: float
    swapped: tuple[int, int]  # the sensors that `swap` is about
    shape_db: np.ndarray  # (sensors, bins) above the state's; 0 where not compared
    level_db: np.ndarray  # (sensors,) above or below its class's range


class Reference(NamedTuple):
    """What training and validation data were like."""

    label: np.ndarray  # (states,)
    windows: np.ndarray  # (states,): how many it has
    shape: np.ndarray  # (sensors, states, bins) in dB
    level: np.ndarray  # (sensors, states) in dB
    radius: np.ndarray  # (sensors,)
    whitening: np.ndarray  # (sensors, bins, compared); triangular, so top bins can be left off
    scatter: np.ndarray  # (sensors,): the distance that few single windows pass
    shape_spread: np.ndarray  # (sensors, bins): one window's deviation in dB
    level_spread: np.ndarray  # (sensors,): the same
    level_range: np.ndarray  # (2, sensors, states): the lowest and highest of its class
    level_margin: float  # dB
    lull: np.ndarray  # (sensors,): the quietest recording's usual one

    def of(self, sensors: np.ndarray) -> "Reference":
        """For some of the sensors, chosen by a (sensors,) mask."""
        common = ("label", "windows", "level_range", "level_margin")
        own = {name: x[sensors] for name, x in self._asdict().items() if name not in common}
        return self._replace(level_range=self.level_range[:, sensors], **own)

    def audible(self, lulls: np.ndarray, present: np.ndarray | None = None) -> np.ndarray:
        """(windows,) from (windows, sensors): False where a sensor falls silent for a frame."""
        return _silence(self.lull, lulls, present) <= 1

    def judge(
        self, profile: Profile, present: np.ndarray | None = None, whole_band: bool = True
    ) -> Finding:
        """Compares a recording's disjoint windows with every state. Silent ones are left out.

        `present` is (sensors,), False for those to ignore. Without `whole_band` the top of the
        band is ignored, where a resampler leaves its mark.
        """
        present = np.ones(len(self.lull), bool) if present is None else present
        silence = _silence(self.lull, profile.lull, present)
        profile = _heard(profile, silence)
        count, (_, bins, compared) = len(profile.level), self.whitening.shape
        if not whole_band:
            compared = min(compared, profiles.alias_free(bins))
        mean = profile.shape.mean(0)

        distances = _distances(mean, self.shape, self.whitening[..., :compared])
        chance = _chance(self.scatter, compared, count, self.windows)
        own = np.einsum("iig->ig", distances)
        shape = own[present].sum(0) / (self.radius[:, None] + chance)[present].sum(0)

        loudness = profile.level.mean(0)[:, None]
        level_db = (loudness - loudness.clip(*self.level_range)) * present[:, None]
        margin = self.level_margin + 3 * self.level_spread[:, None] / np.sqrt(count)
        level = (np.abs(level_db) / margin).max(0)

        swap, swapped = _swap(distances, chance, present)
        state = int(shape.argmin())
        shape_db = (mean - self.shape[:, state]) * present[:, None]
        shape_db[:, compared:] = 0
        silent = float(silence.min()) if silence.min() > 1 else 0.0
        return Finding(
            max(float(np.maximum(shape, level).min()), silent, swap),
            state,
            float(shape[state]),
            float(level[state]),
            silent,
            swap,
            swapped,
            shape_db,
            level_db[:, state],
        )


def fit(
    train: Sequence[Example],
    validation: Sequence[Example],
    length: int,
    gain_db: float = 0,
    band: float = 1,
) -> Reference:
    """`length` is a window's samples, and `gain_db` how far training varied their level.

    Only the lowest `band` of the spectrum, from 0 to 1, is compared.
    """
    usual = [np.median(_alive(x.profile).lull, 0) for x in train]
    lull = np.min(usual, 0)
    train, validation = (
        [x._replace(profile=_heard(x.profile, _silence(lull, x.profile.lull))) for x in part]
        for part in (train, validation)
    )
    states = _states(train)
    label = np.array([x.label for x in states])
    count = np.array([len(x.profile.level) for x in states])
    shape = np.stack([x.profile.shape.mean(0) for x in states], 1)
    level = np.stack([x.profile.level.mean(0) for x in states], 1)

    residuals = np.concatenate([_residuals(x.profile.shape) for x in states])
    least = profiles.least_variance(length)
    each = [_whitening(residuals[:, sensor], least, band) for sensor in range(len(lull))]
    whitening, scatter, shape_spread = map(np.array, zip(*each, strict=True))

    known = [*train, *validation]
    white = shape @ whitening
    radius = (_RADIUS if validation else _UNVALIDATED_RADIUS) * _separation(white, label, count)
    least_radius = np.maximum(
        _DRIFT_MARGIN * _drift(validation or train, white, count, whitening, scatter),
        _LEAST_RADIUS_DB**2 / (shape_spread**2).mean(1),
    )
    levels = np.concatenate([_residuals(x.profile.level) for x in states])
    return Reference(
        label,
        count,
        shape,
        level,
        np.maximum(radius, least_radius),
        whitening,
        scatter,
        shape_spread,
        np.sqrt((levels**2).sum(0) / max(1, len(levels))),
        _level_ranges(known, label),
        _LEVEL_MARGIN_DB + gain_db,
        lull,
    )


def _silence(usual: np.ndarray, lulls: np.ndarray, present: np.ndarray | None = None) -> np.ndarray:
    """(windows,) scores, above 1 for a silent one."""
    below = (usual - lulls) / _SILENCE_DB
    return (below if present is None else below[:, present]).max(1)


def _heard(profile: Profile, silence: np.ndarray) -> Profile:
    """The audible windows. If none is, the others may yet show why."""
    return profile.of(silence <= 1) if silence.min() <= 1 else _alive(profile)


def _alive(profile: Profile) -> Profile:
    alive = profile.level.min(1) > DEAD
    return profile.of(alive) if alive.any() else profile


def _states(train: Sequence[Example]) -> list[Example]:
    """Recordings may differ by conditions that nobody noted, so only the short ones are pooled."""
    states, short = [], defaultdict(list)
    for example in train:
        if len(example.profile.level) >= _OWN_STATE:
            states.append(example)
        else:
            short[example.label, example.condition].append(example.profile)
    for (label, condition), each in short.items():
        pooled = Profile(*map(np.concatenate, zip(*each, strict=True)))
        states.append(Example(label, condition, pooled))
    return states


def _residuals(values: np.ndarray) -> np.ndarray:
    """(windows - 1, ...) with the scatter of (windows, ...) and no mean: Helmert's contrasts."""
    before = np.arange(1, len(values)).reshape(-1, *[1] * (values.ndim - 1))
    earlier = values.cumsum(0, float)[:-1] / before
    return (values[1:] - earlier) * np.sqrt(before / (before + 1))


def _whitening(
    residuals: np.ndarray, least: float, band: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """One sensor's `whitening`, `scatter` and `shape_spread`, from (windows, bins)."""
    count, bins = residuals.shape
    measured = residuals.T @ residuals / max(1, count)
    shrinkage = max(_SHRINKAGE, bins / (bins + count))
    variance = max(least, np.trace(measured) / bins)
    covariance = (1 - shrinkage) * measured + shrinkage * variance * np.eye(bins)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T[:, : max(1, int(band * bins))]
    # What each window would score, had the covariance been measured without it.
    inside = ((residuals @ whitening) ** 2).sum(1)
    outside = inside / (1 - inside * (1 - shrinkage) / max(1, count)) / whitening.shape[1]
    unit = max(outside.sum() / max(1, count), least / variance / 2) if count else 2.0
    scatter = np.quantile(outside / unit, 0.99) if count else 2.0
    return whitening / np.sqrt(unit), scatter, np.sqrt(np.diag(covariance))


def _chance(scatter: np.ndarray, bins: int, count: int, counts: np.ndarray) -> np.ndarray:
    """(sensors, states): how far a mean of `count` windows may lie from a state's by chance.

    Neighbouring bins are correlated, so about half of them count. An odd window, which makes
    `scatter` larger than a Gaussian's, weighs less the more there are.
    """
    gaussian = 1 + 3 * np.sqrt(4 / bins)
    odd = (scatter[:, None] - gaussian).clip(0)
    return gaussian * (1 / count + 1 / counts) + odd / count**2


def _distances(mean: np.ndarray, states: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """(the model's sensors, the recording's sensors, states), from its (sensors, bins)."""
    return _between(mean @ whitening, states @ whitening)


def _between(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mean squared differences (sensors, n, m) of (sensors, n, bins) and (sensors, m, bins)."""
    squares = (one**2).sum(-1)[..., None] + (other**2).sum(-1)[:, None]
    return (squares - 2 * one @ other.mT).clip(0) / one.shape[-1]


def _separation(white: np.ndarray, label: np.ndarray, count: np.ndarray) -> np.ndarray:
    """(sensors,): the median distance from a state to the nearest other class, beyond chance."""
    if len(set(label.tolist())) < 2:
        return np.zeros(len(white))
    apart = (_between(white, white) - 1 / count - 1 / count[:, None]).clip(0)
    nearest = np.where(label[:, None] != label, apart.mean(0), np.inf).argmin(1)
    own = apart[:, np.arange(len(label)), nearest]
    return np.median(own.mean(0)) * own.mean(1) / max(own.mean(), 1e-12)


def _drift(
    known: Sequence[Example],
    white: np.ndarray,
    count: np.ndarray,
    whitening: np.ndarray,
    scatter: np.ndarray,
) -> np.ndarray:
    """(sensors,): how far beyond chance nine in ten known recordings lie from their state."""
    means = np.stack([x.profile.shape.mean(0) for x in known], 1)
    windows = [len(x.profile.level) for x in known]
    chance = np.stack([_chance(scatter, white.shape[-1], x, count) for x in windows], 1)
    beyond = _between(means @ whitening, white) - chance
    nearest = beyond.mean(0).argmin(1)
    return np.quantile(beyond[:, np.arange(len(known)), nearest], 0.9, 1, method="higher")


def _level_ranges(known: Sequence[Example], label: np.ndarray) -> np.ndarray:
    """(2, sensors, states)."""
    levels = np.array([x.profile.level.mean(0) for x in known])
    labels = np.array([x.label for x in known])
    return np.stack([np.quantile(levels[labels == x], [0, 1], 0) for x in label], -1)


def _swap(
    distances: np.ndarray, chance: np.ndarray, present: np.ndarray
) -> tuple[float, tuple[int, int]]:
    """How much better the likeliest two sensors fit in each other's place, and which they are."""
    own = np.einsum("iig->ig", distances)
    as_given = (own[:, None] + own).min(-1)
    exchanged = (distances + distances.swapaxes(0, 1) + chance[:, None] + chance).min(-1)
    scores = np.triu(as_given / exchanged / _SWAP_GAIN * np.outer(present, present), 1)
    first, second = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), (int(first), int(second))
