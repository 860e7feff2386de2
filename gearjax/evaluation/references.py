"""Measures a novelty `Reference` on training and validation recordings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearjax.data.machines import listed_orders
from gearjax.data.recording import Recording
from gearjax.evaluation import circumstances, profiles
from gearjax.evaluation.novelty import Reference, between, by_chance
from gearjax.evaluation.profiles import Profile

_OWN_STATE = 32  # windows from which a recording is a state of its own
_SHRINKAGE = 0.3  # of the covariance towards equal, independent bins
_RADIUS = 0.3  # of the usual squared distance from a state to the nearest other class
_UNVALIDATED_RADIUS = 0.45  # a few windows understate how much a recording varies
_LEAST_RADIUS_DB = 0.25  # rms over the bins
_DRIFT_MARGIN = 2  # times what nine in ten known recordings reach
_LEVEL_MARGIN_DB = 8
_GAUSSIAN_CREST_DB = 13  # what noise reaches within seconds, and so any class may


class Example(NamedTuple):
    """Disjoint windows of one known recording."""

    label: int
    condition: str
    profile: Profile
    speeds: tuple[float, float] = np.nan, np.nan  # the shaft's lowest and highest, in Hz
    machines: tuple[str, ...] = ()  # each name that its machine goes by

    @classmethod
    def of(cls, recording: Recording, label: int, profile: Profile) -> "Example":
        told = circumstances.Circumstances.of(recording)
        speeds = np.atleast_1d(told.speed if recording.speed is None else recording.speed)
        machines = told.machine, listed_orders(recording.orders)
        return cls(int(label), told.condition, profile, (speeds.min(), speeds.max()), machines)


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
    usual = [np.median(x.profile.lull[x.profile.alive()], 0) for x in train]
    lull = np.min(usual, 0)
    train, validation = (
        [x._replace(profile=x.profile.of(x.profile.heard(lull))) for x in part]
        for part in (train, validation)
    )
    states = _states(train)
    machines = np.array(sorted({name for x in train for name in x.machines}), str)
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
        _level_ranges(known, states),
        _LEVEL_MARGIN_DB + gain_db,
        lull,
        _crests(known, label),
        np.array([x.condition for x in states], str),
        np.array([x.speeds for x in states]).T,
        machines,
    )


def _states(train: Sequence[Example]) -> list[Example]:
    """Recordings may differ by conditions that nobody noted, so only the short ones are pooled."""
    states, short = [], defaultdict(list)
    speeds = np.mean([x.speeds for x in train], 1)
    settings = circumstances.settings([x.condition for x in train], speeds)
    for example, setting in zip(train, settings, strict=True):
        if len(example.profile.level) >= _OWN_STATE:
            states.append(example)
        else:
            short[example.label, setting].append(example)
    for each in short.values():
        pooled = Profile(*map(np.concatenate, zip(*(x.profile for x in each), strict=True)))
        span = np.min([x.speeds for x in each]), np.max([x.speeds for x in each])
        states.append(each[0]._replace(profile=pooled, speeds=span))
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


def _separation(white: np.ndarray, label: np.ndarray, count: np.ndarray) -> np.ndarray:
    """(sensors,): the median distance from a state to the nearest other class, beyond chance."""
    if len(set(label.tolist())) < 2:
        return np.zeros(len(white))
    apart = (between(white, white) - 1 / count - 1 / count[:, None]).clip(0)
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
    chance = np.stack([by_chance(scatter, white.shape[-1], x, count) for x in windows], 1)
    beyond = between(means @ whitening, white) - chance
    nearest = beyond.mean(0).argmin(1)
    return np.quantile(beyond[:, np.arange(len(known)), nearest], 0.9, 1, method="higher")


def _crests(known: Sequence[Example], labels: np.ndarray) -> np.ndarray:
    """(sensors, states): the highest crest in any recording of each state's class."""
    highest = [
        np.max([x.profile.crest.max(0) for x in known if x.label == label], 0) for label in labels
    ]
    return np.maximum(np.transpose(highest), _GAUSSIAN_CREST_DB)


def _level_ranges(known: Sequence[Example], states: Sequence[Example]) -> np.ndarray:
    """(2, sensors, states): the lowest and the highest."""
    levels = defaultdict(list)
    for example in known:
        levels[example.label, example.condition].append(example.profile.level.mean(0))
    ranges = {key: np.quantile(each, [0, 1], 0) for key, each in levels.items()}
    return np.stack([ranges[x.label, x.condition] for x in states], -1)
