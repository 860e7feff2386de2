"""Puts sensors with rates of their own on the clock of the fastest.

Each sample of a slower sensor is held until its next one. A window is then the same stretch of time
in every sensor, and one split serves them all. A sensor's *stride* says how many ticks each of its
samples lasts, so taking every `stride`-th value gives its own samples back.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from gearjax.errors import InputError

_SAME_RATE = 1e-3
_SAME_DURATION = 0.02
_FINE_STRIDE = 64  # from here on, a tick is too short a time to matter to the sensor


def on_one_clock(
    source: str, signals: Mapping[str, np.ndarray], rates: Mapping[str, float]
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Returns (sensors, time) at the highest of the `rates` (Hz), and each sensor's stride.

    A rate that does not divide the highest is first raised to the nearest one that does.
    """
    fastest = max(signals, key=rates.__getitem__)
    top, seconds = rates[fastest], {name: len(x) / rates[name] for name, x in signals.items()}
    rows, strides = [], []
    for name, x in signals.items():
        slack = max(_SAME_DURATION * seconds[fastest], 2 / rates[name])
        if abs(seconds[name] - seconds[fastest]) > slack:
            raise InputError(
                f"{source}: sensor {name} lasts {seconds[name]:.4g} s at {rates[name]:g} Hz, but "
                f"{fastest} lasts {seconds[fastest]:.4g} s at {top:g} Hz. Check the rates, and "
                "give the same stretch of time of each."
            )
        ticks = top / rates[name]
        stride = math.floor(ticks * (1 + _SAME_RATE))
        if stride >= _FINE_STRIDE:
            ticked = np.arange(len(signals[fastest])) / ticks
            rows.append(x[ticked.astype(int).clip(max=len(x) - 1)])
        else:
            rows.append(_raised(x, ticks / stride).repeat(stride))
        strides.append(stride)
    length = min(map(len, rows))
    return np.stack([x[:length] for x in rows], dtype=np.float32), tuple(strides)


def own_samples(signal: np.ndarray, strides: Sequence[int]) -> list[np.ndarray]:
    """Each sensor's (time,) at its own rate. No strides stand for one rate."""
    return [row[::stride] for row, stride in zip(signal, strides or [1] * len(signal), strict=True)]


def _raised(x: np.ndarray, factor: float) -> np.ndarray:
    up, down = Fraction(factor).limit_denominator(10_000).as_integer_ratio()
    if up == down:
        return x
    from scipy.signal import resample_poly

    return resample_poly(x, up, down, padtype="mean")
