"""How windows sound, in a few numbers that need no network. All are in dB, and on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

_SEGMENT = 512  # samples a frame
_MOST_WINDOWS = 256  # more of one recording change its mean no further
_CHUNK_SAMPLES = 2**17  # so that temporaries stay in cache
_FLOOR = 1e-7  # of a bin's mean power
_TINY = 1e-30
_SILENCE_DB = 15  # below a usual lull
DEAD = -299.0  # the level of a flat line is below this


class Profile(NamedTuple):
    shape: np.ndarray  # (windows, sensors, bins): the spectrum less its mean
    level: np.ndarray  # (windows, sensors)
    lull: np.ndarray  # (windows, sensors): the level of the quietest frame
    peak: np.ndarray  # (windows, sensors): the level of the largest sample

    def of(self, chosen: np.ndarray | slice) -> "Profile":
        """Of some of the windows."""
        return Profile(*(x[chosen] for x in self))

    def alive(self) -> np.ndarray:
        """Marks the windows in which no sensor is flat, or all if there are none."""
        alive = self.level.min(1) > DEAD
        return alive if alive.any() else ~alive

    @property
    def crest(self) -> np.ndarray:
        """(windows, sensors): how far each peak stands above the recording's usual level."""
        return self.peak - np.median(self.level, 0)

    def heard(self, usual: np.ndarray) -> np.ndarray:
        """Marks the windows that are not silent. If all are, those that are alive may show why."""
        audible = silence(self.lull, usual) <= 1
        return audible if audible.any() else self.alive()


def describe(windows: np.ndarray) -> Profile:
    """The profile of raw windows (windows, sensors, time)."""
    return Profile(*map(np.concatenate, zip(*map(_described, _chunks(windows)), strict=True)))


def silence(lulls: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """(windows,) scores, above 1 where a sensor's lull is far below its usual one."""
    return (usual - lulls).max(1) / _SILENCE_DB


def spaced(count: int, most: int = _MOST_WINDOWS) -> np.ndarray:
    """Evenly spaced indices of at most `most` among `count` windows."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def alias_free(bins: int) -> int:
    """How many of the lowest bins no recorder's or resampler's filter has marked."""
    return round(bins * 2 / 2.56)


def least_variance(length: int) -> float:
    """Of a bin of `shape`, in dB², between windows of Gaussian noise."""
    return (10 / np.log(10)) ** 2 / (2 * (length // _segment(length)) - 1)


def _segment(length: int) -> int:
    return min(_SEGMENT, length // 8 * 2)


def _chunks(windows: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, _CHUNK_SAMPLES // windows[0].size)
    return (windows[at : at + size].astype("f4", copy=False) for at in range(0, len(windows), size))


def _described(windows: np.ndarray) -> Profile:
    """Welch's estimate is of the window at unit energy, so that its floor suits any unit."""
    segment = _segment(windows.shape[-1])
    x, level = _centred(windows)
    peak = 20 * np.log10(np.maximum(x.max(-1), -x.min(-1)) + _TINY**0.5)
    x *= 10 ** (-level[..., None] / 20) / x.shape[-1] ** 0.5
    taper = np.hanning(segment + 1)[:-1].astype("f4")
    bins = fft.rfft(sliding_window_view(x, segment, -1)[..., :: segment // 2, :] * taper)
    parts = np.einsum("...fb,...fb->...b", bins.view("f4"), bins.view("f4"))
    logs = 10 * np.log10(parts[..., 0:-2:2] + parts[..., 1:-2:2] + _FLOOR)
    shape = logs - logs[..., : alias_free(segment // 2)].mean(-1, keepdims=True)
    return Profile(shape, level, _lull(windows), peak)


def _centred(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy of (..., time) without its offset, and its level (...)."""
    x = x - x[..., :1]  # so that a flat line is exactly zero
    x -= x.mean(-1, keepdims=True)
    return x, 10 * np.log10(np.vecdot(x, x) / x.shape[-1] + _TINY)


def _lull(x: np.ndarray) -> np.ndarray:
    segment = _segment(x.shape[-1])
    whole = x.shape[-1] // segment * segment
    return _centred(x[..., :whole].reshape(*x.shape[:-1], -1, segment))[1].min(-1)
