"""Novelty at a speed, a condition or a machine that is known to be untrained.

A known fault at a new speed lies as far from the training data as a new fault at a known speed, so
no score can tell the two apart. Once the user has said which it is, the limits can be set by how
far each trained condition lay from the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearjax.data import machines
from gearjax.data.recording import Recording
from gearjax.evaluation import profiles
from gearjax.evaluation.drift import SPEED_TOLERANCE
from gearjax.evaluation.novelty import Reference

_SHRINKAGE = 0.4  # of the covariance towards equal, independent bins
_MARGIN = 2.5  # times the median distance of a condition that is left out
_SPEED_SCALE = 0.4  # of the mean speed; such a step changes a spectrum as much as all else does
_MOST_LEFT_OUT = 24


class Circumstances(NamedTuple):
    """What is known of how a recording was made."""

    condition: str = ""
    speed: float = np.nan  # the shaft's mean, in Hz
    machine: str = ""

    @classmethod
    def of(cls, recording: Recording) -> "Circumstances":
        condition, speed = str(recording.condition), recording.speed
        hertz = machines.speed_named(condition) if speed is None else float(np.mean(speed))
        return cls(condition, hertz, recording.machine_name)


class Adjusted(NamedTuple):
    reference: Reference
    untrained: str | None = None  # "speed", "condition" or "machine"
    note: str = ""  # the same in words, for the verdict's reason


def adjusted(reference: Reference, told: Circumstances, by_orders: bool) -> Adjusted:
    """The reference that suits a recording. `by_orders` says that the model reads only orders."""
    if reference.speeds is None or reference.condition is None or reference.machines is None:
        return Adjusted(reference)
    if by_orders and told.machine not in reference.machines:
        note = "the machine is untrained, so a fault at none of the model's orders would be missed"
        return Adjusted(_blind(reference), "machine", note)
    low, high = reference.speeds * [[1 - 1.25 * SPEED_TOLERANCE], [1 + 1.25 * SPEED_TOLERANCE]]
    names = {name.casefold() for name in reference.condition.tolist()}
    is_comparable = np.isfinite([told.speed, *low]).all()
    if is_comparable and not ((low <= told.speed) & (told.speed <= high)).any():
        untrained, value = "speed", f"of {told.speed:.3g} Hz"
    elif told.condition and "" not in names and told.condition.casefold() not in names:
        if is_comparable and np.isfinite(machines.speed_named(told.condition)):
            return Adjusted(reference)  # it is only another name for a trained speed
        untrained, value = "condition", told.condition
    else:
        return Adjusted(reference)
    note = f"the {untrained} {value} is untrained"
    return Adjusted(_across_conditions(reference, told.speed), untrained, note)


def settings(conditions: Sequence, speeds: np.ndarray) -> np.ndarray:
    """Numbers (n,) that are equal for the same condition at about the same speed (n,) in Hz."""
    known = np.sort(speeds[np.isfinite(speeds)])
    steps = known[1:][known[1:] > known[:-1] * (1 + 3 * SPEED_TOLERANCE)]
    keys = list(zip(conditions, np.searchsorted(steps, speeds, "right").tolist(), strict=True))
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.array([numbers[key] for key in keys])


def _blind(reference: Reference) -> Reference:
    """Another machine's spectrum and level are its own, so only a flat line is still noticed."""
    return reference._replace(
        whitening=np.zeros_like(reference.whitening),
        level_margin=np.inf,
        lull=np.full_like(reference.lull, profiles.DEAD + 30),
        crest=None,
    )


def _across_conditions(reference: Reference, speed: float) -> Reference:
    """Has one state for each class, and tolerates what a change of condition does.

    If no class has two conditions, nothing shows what that is, and the limits stay as they are.
    """
    assert reference.speeds is not None and reference.condition is not None
    speeds = reference.speeds.mean(0)
    setting = settings(reference.condition.tolist(), speeds)
    pairs, cell = np.unique(np.c_[reference.label, setting], axis=0, return_inverse=True)
    label, setting = pairs.T
    cells, relative = _means(reference.shape, cell), _means(speeds[None], cell)[0] / speeds.mean()
    others = (label[:, None] == label) & (setting[:, None] != setting)  # (cells, cells)
    if not len(left_out := np.flatnonzero(others.any(1))):
        return reference

    def distances(own: int) -> np.ndarray:
        """(sensors,), had that cell not been trained on, and over what its speed would explain."""
        kept = (label != label[own]) & ((setting != setting[own]) | (others[own].sum() == 1))
        off = cells[:, own] - cells[:, others[own]].mean(1)
        white = off[:, None] @ _whitening(reference, cells[:, kept], label[kept])
        return (white**2).mean((1, 2)) / _expected(relative[own], relative[others[own]])

    tried = left_out[profiles.spaced(len(left_out), _MOST_LEFT_OUT)]
    usual = np.median([distances(own) for own in tried], 0)
    expected = _expected(speed / speeds.mean(), _means(relative[None], setting)[0])
    classes, firsts, member = np.unique(reference.label, return_index=True, return_inverse=True)
    ranges = [reference.level_range[..., reference.label == x] for x in classes]
    low, high = np.stack([[x.min((0, 2)), x.max((0, 2))] for x in ranges], -1)
    return reference._replace(
        label=classes,
        windows=np.bincount(member, reference.windows),
        shape=_means(cells, label),
        level=_means(reference.level, member),
        radius=np.maximum(_MARGIN * usual * expected, reference.radius),
        whitening=_whitening(reference, cells, label),
        level_range=np.stack([low - (high - low) / 2, high + (high - low) / 2]),
        crest=None if reference.crest is None else reference.crest[:, firsts],
        condition=None,
        speeds=None,
    )


def _expected(speed: float, trained: np.ndarray) -> float:
    """How far a new condition should lie from the mean of some `trained` ones, up to a factor.

    That is less between their speeds than beyond them. Speeds are shares of the usual one.
    """
    step = np.nan_to_num(speed - trained.mean()) / _SPEED_SCALE
    return 1 + 1 / len(trained) + step**2


def _whitening(reference: Reference, cells: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Like the reference's own, but it also discounts how the classes vary with the condition.

    `cells` (sensors, cells, bins) are the shapes of the classes `label` at each condition.
    """
    compared = reference.whitening.shape[-1]
    root = np.linalg.inv(reference.whitening[:, :compared])
    classes, member = np.unique(label, return_inverse=True)
    off = (cells - _means(cells, label)[:, member])[..., :compared]
    covariance = root.mT @ root + off.mT @ off / max(1, len(label) - len(classes))
    variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / compared
    covariance = (1 - _SHRINKAGE) * covariance + _SHRINKAGE * variance * np.eye(compared)
    whitening = np.zeros_like(reference.whitening)
    whitening[:, :compared] = np.linalg.inv(np.linalg.cholesky(covariance)).mT
    return whitening


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of (sensors, n, ...) in each of the `groups` (n,), in their sorted order."""
    means = [values[:, groups == x].mean(1) for x in np.unique(groups)]
    return np.stack(means, 1) if means else values
