"""Brings recordings to one sampling rate."""

from fractions import Fraction

import numpy as np

from gearjax.errors import InputError


def resample(signal: np.ndarray, rate: float, target: float) -> np.ndarray:
    """(sensors, time) from `rate` to `target` Hz, through an anti-aliasing filter."""
    ratio = Fraction(target / rate).limit_denominator(1000)
    if not 1 / 500 <= ratio <= 16:
        raise InputError(
            f"{rate:g} Hz is too far from {target:g} Hz to resample. Check that rates are in Hz."
        )
    if ratio == 1:
        return signal
    from scipy.signal import resample_poly

    return resample_poly(signal, *ratio.as_integer_ratio(), axis=-1, padtype="mean").astype("f4")
