"""Brings recordings to one sampling rate and, if theirs differed, to one band."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from gearjax.data import unlike_rates
from gearjax.data.recording import Recording
from gearjax.errors import InputError

_ALIAS_FREE = 1 / 2.56  # below this share of the rate, a recorder's anti-alias filter is flat
_MUCH_POWER = 0.15  # losing this share of its power in resampling makes a file clearly quieter
_TRANSITION = 0.08  # the width of the low-pass filter's edge, as a share of the band
_STOP_DB = 120
_FILL = 0.01  # the noise above the band, as a share of the standard deviation of what is kept
_CLOCK_ERROR = 0.03  # how far a rounded time step can move a rate
_OVERRULED = (
    "%s states %g Hz, which data.sample_rate=%g overrules. To resample instead, use "
    "data.resample_to."
)
_KEPT = (
    "%s keeps its own rate of %g Hz. Other files agree with data.sample_rate=%g, so the data is "
    "taken to have several rates. To overrule single files, give their rates in a manifest."
)
_log = logging.getLogger(__name__)


def source_rates(
    recordings: Sequence[Recording], given: float | None, target: float | None
) -> list[float]:
    """Each recording's rate in Hz; empty if none is known.

    `given` is `data.sample_rate`, and `target` is `data.resample_to`. The given rate overrules what
    the recordings state, except in data of several rates: if some recordings have the given rate or
    state none, those that state another one keep it.
    """
    stated = [float(x.sample_rate or 0) for x in recordings]
    if all(stated) and given:
        agrees = np.isclose(stated, given, rtol=_CLOCK_ERROR)
        rates = np.where(agrees | ~agrees.any(), given, stated).tolist()
        if not agrees.all():
            first = int(agrees.argmin())
            outcome = _KEPT if agrees.any() else _OVERRULED
            _log.warning(outcome, recordings[first].name, stated[first], given)
        return rates
    if all(stated) or given:
        return [rate or given or 0 for rate in stated]
    if any(stated) or target:
        reason = "other recordings do" if any(stated) else "data.resample_to needs one"
        raise InputError(
            f"{recordings[stated.index(0)].name} states no sampling rate, and {reason}. "
            "Set data.sample_rate."
        )
    return []


def common_band(rates: Sequence[float], target: float) -> float | None:
    """The frequency above which a spectrum would show its file's rate; None if rates are equal.

    Near its Nyquist frequency the slowest file falls off as its recorder's filter does, and the
    others as the resampling filter does. A model could tell a class with its own rate by that edge.
    """
    band = min(rates) * _ALIAS_FREE
    mixed = len({ratio(rate, target) for rate in set(rates)}) > 1
    return band if mixed and band < target / 2 else None


def level_shows_rate(recordings: Sequence[Recording], rates: Sequence[float]) -> bool:
    """Whether classes differ in rate, and the faster files lose much power in being resampled.

    The resampled files are then quieter for no fault of the machine, and a model could use that.
    """
    lowest, by_class = min(rates), defaultdict(set)
    ratios = {rate: ratio(rate, lowest) for rate in set(rates)}
    for x, rate in zip(recordings, rates, strict=True):
        by_class[x.label].add(ratios[rate])
    if len({frozenset(own) for label, own in by_class.items() if label}) < 2:
        return False
    lost = []
    for x, rate in zip(recordings, rates, strict=True):
        if ratios[rate] != 1:
            start = x.signal[:, : 2**16]
            kept = resample(start, rate, lowest).var(-1) / np.maximum(start.var(-1), 1e-30)
            lost.append(1 - kept.min())
    return bool(np.median(lost) > _MUCH_POWER)


def levelled(signal: Any) -> Any:
    """Scales each row of NumPy's or JAX's (..., time) to a deviation of 1, unless it is flat."""
    variance = signal.var(-1, keepdims=True)
    return signal / (variance + (variance == 0)) ** 0.5


@cache
def ratio(rate: float, target: float) -> Fraction:
    """`target` / `rate`, rounded to the fraction that resampling really uses."""
    fraction = Fraction(target / rate).limit_denominator(1000)
    if not 1 / 500 <= fraction <= 16:
        raise InputError(
            f"{rate:g} Hz is too far from {target:g} Hz to resample. Check that rates are in Hz."
        )
    return fraction


def resample(
    signal: np.ndarray, rate: float, target: float, band: float | None = None, level: bool = False
) -> np.ndarray:
    """(..., time) from `rate` to `target` Hz without aliasing, keeping what is below `band`.

    With `level`, the result is also `levelled`.
    """
    up, down = ratio(rate, target).as_integer_ratio()
    if up != down:
        from scipy.signal import resample_poly

        signal = resample_poly(signal, up, down, axis=-1, padtype="mean").astype(np.float32)
    if band:
        signal = np.apply_along_axis(_confined_row, -1, signal, band / (target / 2))
    return levelled(signal) if level else signal


def of_sensors(recording: Recording) -> list[float]:
    """Each sensor's own rate in Hz, for a recording that has a rate."""
    strides = recording.strides or [1] * len(recording.signal)
    return [(recording.sample_rate or 0) / stride for stride in strides]


def each_to(recording: Recording, targets: Sequence[float]) -> Recording:
    """Resamples each sensor from its own rate to its own target, in Hz."""
    rows = unlike_rates.own_samples(recording.signal, recording.strides)
    signals = map(resample, rows, of_sensors(recording), targets)
    named: Any = [dict(zip(recording.sensors, x, strict=True)) for x in (signals, targets)]
    return replace(recording, signal=named[0], sample_rate=named[1])


def listed(rates: Sequence[float]) -> str:
    return ", ".join(f"{rate:g}" for rate in rates)


def confined(row: Any, noise: Any, stop: float, convolve: Callable[..., Any]) -> Any:
    """Replaces all of a row above `stop` times the Nyquist frequency with faint `noise`.

    An empty band would sink to the fixed floor of a logarithmic view, and its depth would then
    show how loud the recording is. The noise follows the loudness, so the depth is always the same.
    `row` and `noise` are (time,), and `convolve` is SciPy's or JAX's, to suit them.
    """
    from scipy.signal import firwin, kaiserord

    width = _TRANSITION * stop
    length, beta = kaiserord(_STOP_DB, width)
    taps = firwin(length // 2 * 2 + 1, stop - width / 2, window=("kaiser", beta))
    pad = row.__array_namespace__().pad
    kept, low = (convolve(pad(x, len(taps) // 2, "reflect"), taps, "valid") for x in (row, noise))
    return kept + _FILL * kept.std() * (noise - low)


def _confined_row(row: np.ndarray, stop: float) -> np.ndarray:
    from scipy.signal import oaconvolve

    # The samples seed the noise, so it is the same each time and shared with no other recording.
    noise = np.random.default_rng(zlib.crc32(row.tobytes())).standard_normal(len(row))
    return confined(row.astype(np.float64), noise, stop, oaconvolve).astype(np.float32)
