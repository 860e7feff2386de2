"""The evidence behind a verdict: over time, over frequency, and by sensor."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import softmax

from gearjax import signal
from gearjax.data import machines
from gearjax.data.transfer import HEALTHY_NAMES
from gearjax.diagnosis.cutting import Cut
from gearjax.diagnosis.verdict import Diagnosis
from gearjax.evaluation import profiles
from gearjax.evaluation.novelty import Finding, Reference

_BANDS = 32
_PROBED_WINDOWS = 16  # each goes through the model once for every band and sensor
_STRETCH_WINDOWS, _MOST_STRETCHES = 16, 60
_TURNS, _MOST_PIECES, _BINS = 32, 8, 1024  # of the spectrum in orders, which is a mean of pieces


class Timeline(NamedTuple):
    probabilities: np.ndarray  # (windows, classes); NaN for a silent window
    edges: np.ndarray  # (stretches + 1,) in windows
    novelty: np.ndarray  # (stretches,); NaN for a silent stretch


class Spectra(NamedTuple):
    """The arrays are (sensors, bins) in dB, from 0 Hz to half the sampling rate."""

    recording: np.ndarray
    against: str  # the class that `low` and `high` are of
    low: np.ndarray
    high: np.ndarray


class Drivers(NamedTuple):
    """For an unknown recording, each band's share of its distance from the class.

    For a known one, the log-odds that the verdict loses to the class when that band alone is
    filtered to the class's spectrum.
    """

    against: str
    weights: np.ndarray  # (sensors, bands), in equal bands up to half the sampling rate


class OrderSpectra(NamedTuple):
    """Each sensor's envelope spectrum in turns of the shaft, in its most telling band."""

    orders: np.ndarray  # (bins,)
    depth: np.ndarray  # (sensors, bins): the envelope's swing as a share of its mean
    named: Mapping[str, float]  # the machine's own orders

    @classmethod
    def of(cls, cut: Cut, sensors: tuple[int, ...], rate: float | None) -> "OrderSpectra | None":
        """None unless the speed is known. `rate` is that of the windows, in Hz."""
        if cut.speed is None or not rate:
            return None
        samples = np.concatenate(cut.windows[:, sensors], -1)
        length = min(samples.shape[1], 2 ** math.ceil(math.log2(_TURNS * rate / cut.told.speed)))
        starts = length * profiles.spaced(samples.shape[1] // length, _MOST_PIECES)
        pieces = np.stack([samples[:, start : start + length] for start in starts])
        envelopes = signal.band_envelopes(pieces - pieces.mean(-1, keepdims=True))
        times = starts[:, None] + np.linspace(0, length, envelopes.shape[-1])
        speed = machines.at(cut.speed, times / samples.shape[1]) / rate * length / times.shape[1]
        highest = min(3.3 * max([3, *cut.orders.values()]), 0.5 / speed.mean())
        each = signal.order_spectrum(envelopes, speed[:, None, None], highest=highest, bins=_BINS)
        depths = np.sqrt(np.mean(np.square(each), 0))  # (sensors, bands, bins)
        orders = np.arange(_BINS) * highest / _BINS
        near = [np.abs(orders / x - 1) < 0.02 for x in cut.orders.values() if x < highest]
        watched = np.any(near, 0) if np.any(near) else orders > 0.5
        clearest = (depths[..., watched].max(-1) / (np.median(depths, -1) + 1e-9)).argmax(1)
        return cls(orders, depths[np.arange(len(depths)), clearest], cut.orders)


class Explanation(NamedTuple):
    diagnosis: Diagnosis
    sensors: list[str]  # those that the model takes
    sample_rate: float | None  # the model's, in Hz
    window: int  # samples
    timeline: Timeline
    spectra: Spectra
    drivers: Drivers
    in_orders: OrderSpectra | None = None


@dataclass(frozen=True)
class Evidence:
    """One recording, as a model has heard it."""

    diagnosis: Diagnosis
    finding: Finding
    reference: Reference
    windows: np.ndarray  # raw (windows, the run's sensors, time)
    sensors: tuple[int, ...]  # those that the model takes
    audible: np.ndarray  # (windows,)
    judge: Callable[[np.ndarray], Finding | None]  # from the indices of some of the windows
    # From changed windows, and the indices of those that they were made of, to (windows, classes).
    logits: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def timeline(self, logits: np.ndarray) -> Timeline:
        """`logits` are those of all the windows."""
        count = len(self.windows)
        stretches = np.clip(count // _STRETCH_WINDOWS, 1, _MOST_STRETCHES)
        edges = np.linspace(0, count, stretches + 1).round().astype(int)
        novelty = np.full(stretches, np.nan)
        for index, own in enumerate(np.split(np.arange(count), edges[1:-1])):
            if self.audible[own].any() and (finding := self.judge(own)):
                novelty[index] = finding.novelty
        return Timeline(
            np.where(self.audible[:, None], softmax(logits, -1), np.nan), edges, novelty
        )

    def comparison(self) -> tuple[Spectra, Drivers]:
        """A fault is compared with the healthy class, if there is one; others with the nearest."""
        diagnosis, reference = self.diagnosis, self.reference
        classes, heard = list(diagnosis.probabilities), np.flatnonzero(self.audible)
        if stretch := self.finding.stretch:
            heard = heard[(heard >= stretch.start) & (heard < stretch.stop)]
        profile = profiles.describe(
            self.windows[heard[profiles.spaced(len(heard))]][:, self.sensors]
        )
        shape, nearest = profile.shape.mean(0), classes.index(diagnosis.nearest)
        # From the recording to each state: (sensors, states, bins)
        off = reference.shape - shape[:, None]
        off -= np.median(off, -1, keepdims=True)
        off[..., reference.whitening.shape[-1] :] = 0
        distances = (off / reference.shape_spread[:, None]) ** 2
        order = distances.sum((0, 2)).argsort()

        if diagnosis.label != diagnosis.nearest:
            state = next(x for x in order if reference.label[x] == nearest)
            shown = rival = reference.label[state]
            weights = _banded(distances[:, state]) / distances[:, state].sum()
        else:
            healthy = [i for i, name in enumerate(classes) if name.casefold() in HEALTHY_NAMES]
            others = [x for x in order if reference.label[x] != nearest]
            state = min(others, key=lambda x: reference.label[x] not in healthy)
            rival = reference.label[state]
            shown = rival if rival in healthy else nearest
            probed = heard[profiles.spaced(len(heard), _PROBED_WINDOWS)]
            weights = self._losses(probed, off[:, state], nearest, rival)

        usual = _absolute(reference.shape, reference.level)[:, reference.label == shown]
        margin = 3 * reference.shape_spread / np.sqrt(len(profile.level))
        low, high = usual.min(1) - margin, usual.max(1) + margin
        spectra = Spectra(_absolute(shape, profile.level.mean(0)), classes[shown], low, high)
        return spectra, Drivers(classes[rival], weights)

    def _losses(self, probed: np.ndarray, off: np.ndarray, label: int, rival: int) -> np.ndarray:
        """(sensors, bands). `off` is the gain (sensors, bins) in dB to the rival's shape."""
        windows = self.windows[probed]
        length, bins = windows.shape[-1], off.shape[-1]
        bands = min(_BANDS, bins)
        spectrum = fft.rfft(windows)
        bin_of = (fft.rfftfreq(length) * 2 * bins).round().astype(int).clip(0, bins - 1)
        in_band = bin_of * bands // bins == np.arange(bands)[:, None]

        def log_odds(x: np.ndarray) -> np.ndarray:
            logits = self.logits(x, np.resize(probed, len(x)))
            return (logits[:, label] - logits[:, rival]).reshape(-1, len(windows)).mean(1)

        def filtered(sensor: int, decibels: np.ndarray) -> np.ndarray:
            """(bands * windows, sensors, time)."""
            gains = 10 ** (in_band * decibels[bin_of] / 20)
            changed = np.tile(windows.astype("f4"), (bands, 1, 1, 1))
            changed[:, :, sensor] = fft.irfft(spectrum[:, sensor] * gains[:, None], length)
            return np.concatenate(changed)

        each = [log_odds(x) for x in map(filtered, self.sensors, off)]
        return log_odds(windows) - np.array(each)


def _absolute(shape: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Spectra (..., bins) whose powers sum to their levels (...)."""
    return shape + (level - 10 * np.log10((10 ** (shape / 10)).sum(-1)))[..., None]


def _banded(values: np.ndarray) -> np.ndarray:
    """Sums (sensors, bands) of (sensors, bins)."""
    bins = values.shape[-1]
    bands = min(_BANDS, bins)
    return values @ (np.arange(bins)[:, None] * bands // bins == np.arange(bands))
