"""Ordinary drift: what added noise and a slightly different speed do to a known spectrum."""

import functools
from typing import NamedTuple

import numpy as np

from gearjax.config.sections import Augment
from gearjax.evaluation import profiles

SPEED_TOLERANCE = 0.02
USUAL_SNR_DB = 20  # noise this faint is allowed even if training added none
_FACTORS = 1 + np.linspace(-SPEED_TOLERANCE, SPEED_TOLERANCE, 9)
_FAINTEST_SNR_DB, _COARSE_STEP_DB = 44, 4
_RIPPLE_DB = 3


class Drifted(NamedTuple):
    shape: np.ndarray  # (sensors, states, bins) in dB
    noise: np.ndarray  # (sensors, states): the added noise's power, over the state's own
    kept: np.ndarray  # (sensors, states): the mean share of a bin's power that is the state's own


def lowest_snr_db(augment: Augment) -> float:
    """How much noise counts as drift, for a model that was trained with that augmentation."""
    return min(USUAL_SNR_DB, *augment.snr_db) if augment.noise else USUAL_SNR_DB


def towards(
    target: np.ndarray, shapes: np.ndarray, whitening: np.ndarray, lowest_snr_db: float
) -> Drifted:
    """Brings each state as near to a recording as white noise and a change of speed can.

    Each sensor has its own noise, and all share the speed. Both are found by a search on a grid.

    Args:
        target: the recording's mean shape (sensors, bins) in dB.
        shapes: (sensors, states, bins) in dB.
        whitening: (sensors, bins, compared), which measures how near they are.
        lowest_snr_db: the most noise that may be added.
    """
    top = profiles.alias_free(shapes.shape[-1])
    whitening, target = whitening[..., :top].astype("f4"), target[:, None].astype("f4")

    def misfit(power: np.ndarray, snr_db: np.ndarray) -> np.ndarray:
        """(candidates, sensors, states), from arrays with that shape or one that broadcasts."""
        return (((_with_noise(power, snr_db).shape - target) @ whitening) ** 2).sum(-1)

    def best_noise(power: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        each = np.broadcast_to(candidates, (len(candidates), *shapes.shape[:2]))
        return np.take_along_axis(each, misfit(power, each).argmin(0)[None], 0)[0]

    # Noise that is stated against a whole recording can be a little louder against one state.
    loudest = lowest_snr_db - 1
    powers = 10 ** (shapes.astype("f4") @ _warps(shapes.shape[-1])[:, None] / 10)
    coarse = np.r_[np.inf, np.arange(loudest, _FAINTEST_SNR_DB, _COARSE_STEP_DB)]
    snr_db = best_noise(powers[len(powers) // 2], coarse[:, None, None])
    speeds = misfit(powers, snr_db).sum(1).argmin(0)
    power = np.take_along_axis(powers, speeds[None, None, :, None], 0)[0]
    fine = snr_db + np.arange(1 - _COARSE_STEP_DB, _COARSE_STEP_DB)[:, None, None]
    found = _with_noise(power, best_noise(power, fine.clip(loudest)))
    # A filter may take more from the top of the band than in training. The recording then falls
    # away there, and its loss hardly shrinks as the frequency rises, unlike that of a missing line.
    fall = target[..., top // 2 : top].max(-1, keepdims=True) - target
    loss = np.flip(np.minimum(found.shape - target, fall)[..., top:], -1).clip(0)
    by_filter = loss.clip(max=np.minimum.accumulate(loss, -1) + _RIPPLE_DB)
    found.shape[..., top:] -= np.flip(by_filter, -1)
    return found


def _with_noise(power: np.ndarray, snr_db: np.ndarray) -> Drifted:
    noise = (10 ** (-snr_db / 10)).astype("f4")
    noisy = power + noise[..., None] * power.mean(-1, keepdims=True)
    logs = 10 * np.log10(noisy)
    shape = logs - logs[..., : profiles.alias_free(logs.shape[-1])].mean(-1, keepdims=True)
    return Drifted(shape, noise, (power / noisy).mean(-1))


@functools.cache
def _warps(bins: int) -> np.ndarray:
    """(factors, bins, bins): each matrix stretches a spectrum by one factor of speed."""
    from scipy.interpolate import CubicSpline

    places = (np.arange(bins) / _FACTORS[:, None]).clip(max=bins - 1)
    return CubicSpline(np.arange(bins), np.eye(bins))(places).mT.astype("f4")
