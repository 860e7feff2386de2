"""Finds stretches that two signals share, whatever their gain, offset and rounding.

As in audio fingerprinting, it picks landmarks that any copy has too: the steepest steps. The
samples around each give a hash, and a few random projections of them give a sketch. Landmarks with
equal hashes and close sketches vote for a shift between two signals. `confirms` then tells a true
copy from a signal that merely repeats itself.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gearjax.runtime import devices

_BLOCK = 64  # samples for each landmark
_END, _END_BLOCK = 256, 8  # landmarks are denser at the ends, where a short overlap would lie
_BATCH = 2**19  # samples
_PATCH = 32  # samples around a landmark: one bit of its hash each
_PROBES = np.linalg.qr(np.random.default_rng(0).normal(size=(_PATCH, 4)))[0].astype(np.float32)
_NEAR = 0.1  # distance between the sketches of two patches that may be one
_VERY_NEAR = 0.005  # at this distance a single vote is enough
_SHORTEST, _STRETCH = 64, 512  # samples that confirm a match
_FEWEST_CHANGES = 24  # a stretch whose value changes less often than this could agree by chance
_MISMATCH = 0.4  # how far copies may differ, as a share of their noise (see `_unpredictable`)
_CLICK = 3  # a stretch this many times as loud as the quiet ones may be a recorder's click
_RECURS = 0.01  # a stretch that comes again to within this share of itself is periodic


class Match(NamedTuple):
    """Sample `at` of signal `first` looks like sample `at + shift` of signal `second`."""

    first: int
    second: int
    shift: int
    at: int


def candidates(signals: Sequence[np.ndarray]) -> list[Match]:
    """Likely matches among (time,) signals, the likeliest first; at most one for each landmark."""
    usable = [index for index, x in enumerate(signals) if len(x) >= _SHORTEST]
    if len(usable) < 2:
        return []
    # Short signals of one length are worked on together, or the calls would take all the time.
    batches = itertools.groupby(usable, lambda i: (len(signals[i]), i * len(signals[i]) // _BATCH))
    found = devices.in_threads(partial(_fingerprints, signals), [list(x) for _, x in batches])
    owner, place, hashes, sketch = map(np.concatenate, zip(*found, strict=True))

    # Sorted by hash and then by sketch, copies lie side by side however common their hash is.
    order = np.argsort(hashes + sketch[:, 0].astype(np.float64) / 4)
    same_hash = np.flatnonzero(np.diff(hashes[order]) == 0)
    a, b = np.sort([order[same_hash], order[same_hash + 1]], axis=0)
    distance = np.linalg.norm(sketch[a] - sketch[b], axis=1)
    kept = (owner[a] != owner[b]) & (distance < _NEAR)
    a, b, distance = a[kept], b[kept], distance[kept]

    votes = np.stack([owner[a], owner[b], place[b] - place[a], place[a]], axis=1)
    order = np.lexsort(votes.T[::-1])
    votes, distance = votes[order], distance[order]
    starts = np.flatnonzero(np.diff(votes[:, :3], axis=0, prepend=-1).any(1))
    counts = np.diff(starts, append=len(votes))
    middles = starts + counts // 2
    likely = (counts > 1) | (distance[middles] < _VERY_NEAR)
    middles, counts = middles[likely], counts[likely]
    likeliest = middles[np.lexsort([distance[middles], -counts])]
    return [Match(*vote) for vote in votes[likeliest].tolist()]


def _fingerprints(signals: Sequence[np.ndarray], batch: list[int]) -> tuple[np.ndarray, ...]:
    """The landmarks of some signals of one length: each one's signal, place, hash and sketch."""
    samples = np.stack([signals[index] for index in batch])
    steps, half = np.diff(samples), _PATCH // 2
    inner = np.abs(steps[:, half:-half])
    tail = max(0, inner.shape[1] - _END)
    landmarks = [
        _steepest(inner, _BLOCK),
        _steepest(inner[:, :_END], _END_BLOCK),
        _steepest(inner[:, tail:], _END_BLOCK) + tail,
    ]
    places = np.sort(np.hstack(landmarks)) + half
    step = np.take_along_axis(steps, places, 1)
    kept = (np.diff(places, prepend=-1) > 0) & (step != 0)  # silence has no landmark
    rows, places = np.nonzero(kept)[0], places[kept]
    patches = sliding_window_view(samples, _PATCH, 1)[rows, places - half]
    patches = (patches - samples[rows, places, None]) / step[kept, None]  # without gain and sign
    patches -= patches.mean(1, keepdims=True)
    hashes = np.packbits(patches > 0, axis=1).view(np.uint32).ravel()
    norms = np.sqrt(np.einsum("ij,ij->i", patches, patches))
    return np.array(batch)[rows], places, hashes, patches @ _PROBES / norms[:, None]


def _steepest(steps: np.ndarray, block: int) -> np.ndarray:
    """Where each block has its largest step. Most of these stay when the blocks begin elsewhere."""
    count = steps.shape[1] // block
    blocks = steps[:, : count * block].reshape(len(steps), count, block)
    return blocks.argmax(2) + block * np.arange(count)


def confirms(first: np.ndarray, second: np.ndarray, shift: int, at: int) -> bool:
    """Whether a `Match` between two (time,) signals is a true copy.

    They must agree there even in their noise. The stretch must also occur only once, since a
    periodic signal matches itself anywhere.
    """
    low, high = max(0, -shift), min(len(first), len(second) - shift)
    pair = np.stack([first[low:high], second[low + shift : high + shift]])
    start = max(0, min(at - low - _STRETCH // 2, high - low - _STRETCH))
    stretch = pair[:, start : start + _STRETCH]
    if stretch.shape[1] < _SHORTEST or not _is_busy(stretch) or not (noise := _agree(*stretch)):
        return False
    if _is_only_a_click(pair, start):
        return False
    tolerance = max(2 * _MISMATCH * noise, _RECURS)
    places = _occurrences(_standardised(stretch[0]), min(first, second, key=len), tolerance)
    return len(places) == 0 or places[-1] - places[0] < _PATCH  # a smooth stretch fits nearby too


def _is_busy(pair: np.ndarray) -> np.ndarray:
    """Whether both of (2, ..., time) change often enough that they cannot agree by chance."""
    return np.count_nonzero(np.diff(pair), axis=-1).min(0) >= _FEWEST_CHANGES


def _agree(own: np.ndarray, other: np.ndarray) -> float:
    """How noisy two stretches are, if they agree to well within that noise; else 0."""
    a = _standardised(own)
    noise, mismatch = _unpredictable(a), 0.0
    if not np.array_equal(own, other):
        b = _standardised(other)
        noise, mismatch = max(noise, _unpredictable(b)), min(np.std(a - b), np.std(a + b))
    allowed = _MISMATCH * noise * len(a) / _STRETCH  # a short stretch agrees by chance more easily
    return noise if mismatch < allowed and noise >= 1e-10 else 0  # any two ramps agree


def _is_only_a_click(pair: np.ndarray, start: int) -> bool:
    """Whether (2, time) agree in a loud stretch, but not in the quiet ones before and after it.

    Separate recordings may begin with the same beep or click of the recorder.
    """
    blocks = pair[:, : pair.shape[1] // _STRETCH * _STRETCH].reshape(2, -1, _STRETCH)
    busy = np.flatnonzero(_is_busy(blocks))
    levels = blocks[0, busy].std(-1)
    usual = np.sort(levels)[len(busy) // 4] if len(busy) else np.inf
    if pair[0, start : start + _STRETCH].std() < _CLICK * usual:
        return False
    quiet = busy[levels <= 1.5 * usual]
    after = np.searchsorted(quiet, start / _STRETCH)
    nearest = quiet[max(0, after - 1) : after + 1]
    return not any(_agree(*blocks[:, x]) for x in nearest)


def _standardised(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float64)
    return (x - x.mean()) / x.std()


def _unpredictable(x: np.ndarray) -> float:
    """A stretch's noise: the deviation of linear prediction's errors, by their robust median."""
    rows = sliding_window_view(x, len(x) // 16 + 1).copy()
    past, present = rows[:, :-1], rows[:, -1]
    products = past.T @ past + 1e-11 * np.eye(past.shape[1])  # else singular for a pure tone
    errors = present - past @ np.linalg.solve(products, past.T @ present)
    return float(np.median(np.abs(errors))) / 0.6745


def _occurrences(stretch: np.ndarray, signal: np.ndarray, tolerance: float) -> np.ndarray:
    """Where a standardised stretch is in a signal, to within a root-mean-square difference."""
    length, signal = len(stretch), _standardised(signal)
    size = 2 ** len(signal).bit_length()
    spectrum = np.fft.rfft(signal, size) * np.fft.rfft(stretch, size).conj()
    covariance = np.fft.irfft(spectrum, size)[: len(signal) - length + 1] / length

    def moving_mean(x: np.ndarray) -> np.ndarray:
        sums = np.cumsum(np.append(0, x))
        return (sums[length:] - sums[:-length]) / length

    variance = moving_mean(signal**2) - moving_mean(signal) ** 2
    correlation = np.abs(covariance) / np.sqrt(np.maximum(variance, 1e-9))
    close = 2 * (1 - correlation) < tolerance**2
    return np.flatnonzero(close)
