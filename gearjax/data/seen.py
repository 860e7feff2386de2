"""A small record of the samples that a model has seen, to keep them out of a later test.

It holds the hashes of short stretches: about one for each window and sensor. A test set is searched
for them at every position, so a copy is found however it was named, trimmed or cut into windows.
A copy that was resampled or rescaled is not found.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gearjax.data.recording import Recording
from gearjax.data.recording_groups import TimeBlock

_STRETCH = 32  # samples
_FEWEST_VALUES = 8  # a flat, clipped or square stretch could also be in an unrelated recording
_ROUGH_BITS = 12  # of a sample's 23, which are ignored since two processors may round differently
# NumPy promises never to change RandomState's stream, so stored hashes stay valid.
_FACTORS = np.random.RandomState(0).randint(2**64, size=_STRETCH, dtype="u8")


def record(recordings: Sequence[Recording], blocks: Iterable[TimeBlock], window: int) -> np.ndarray:
    """The hashes (stretches,) at both ends of each block, and every `window` samples between."""
    found = [np.zeros((0, _STRETCH), "u4")]
    for index, start, stop in blocks:
        starts = np.append(np.arange(start, stop - _STRETCH, window), stop - _STRETCH)
        samples = recordings[index].signal[:, starts[:, None] + np.arange(_STRETCH)]
        found.append(_rounded(samples).reshape(-1, _STRETCH))
    stretches = np.concatenate(found)
    values = 1 + np.count_nonzero(np.diff(np.sort(stretches)), axis=1)
    return np.unique(_hashes(stretches[values >= _FEWEST_VALUES]))


def find(
    seen: np.ndarray, recordings: Sequence[Recording], blocks: Iterable[TimeBlock]
) -> Recording | None:
    """The recording of the first block that holds a stretch of the sorted record `seen`."""
    for index, start, stop in blocks if len(seen) else ():
        for samples in recordings[index].signal[:, start:stop]:
            hashes = _hashes(sliding_window_view(_rounded(samples), _STRETCH))
            if (seen.take(seen.searchsorted(hashes), mode="clip") == hashes).any():
                return recordings[index]
    return None


def _rounded(samples: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(samples, "f4").view("u4") >> _ROUGH_BITS


def _hashes(stretches: np.ndarray) -> np.ndarray:
    """(stretches,) from (stretches, samples). The sums overflow on purpose."""
    return np.einsum("ns,s->n", stretches, _FACTORS)
