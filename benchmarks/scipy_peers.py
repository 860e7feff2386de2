"""The signal processing with NumPy, SciPy and PyWavelets."""

from collections.abc import Callable

import numpy as np
import pywt
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal

from benchmarks.worker import Entry, Share, Task, part

_RANK = 80
SCALES = tuple(np.geomspace(2.5, 64, 32).tolist())
RUN_UP = np.linspace(0.01, 0.015, 1024)  # turns a sample


def svd_denoise(window: np.ndarray) -> np.ndarray:
    """As the paper describes it, in float64."""
    matrix = _hankel(window.astype(np.float64))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return _average(left[:, :_RANK].T * values[:_RANK, None], right[:_RANK])


def gram_denoise(window: np.ndarray) -> np.ndarray:
    """Only the wanted eigenvectors of the Gram matrix, in float32."""
    matrix = np.ascontiguousarray(_hankel(window))
    top = (len(matrix) - _RANK, len(matrix) - 1)
    vectors = scipy.linalg.eigh(matrix @ matrix.T, subset_by_index=top, check_finite=False)[1].T
    return _average(vectors, vectors @ matrix)


def stft_images(windows: np.ndarray) -> np.ndarray:
    """(windows, 1024) to (windows, 64, 64), in pieces that stay in cache."""
    pieces = np.array_split(windows, -(-len(windows) // 32))
    bins = (scipy.signal.stft(x, nperseg=128, noverlap=112)[2][:, :64, :64] for x in pieces)
    return np.concatenate([np.log(np.abs(x) + 1e-3) for x in bins])


def scalograms(windows: np.ndarray) -> np.ndarray:
    """(windows, 1024) to (windows, scales, 64), in pieces that stay in cache."""
    pieces = np.array_split(windows, -(-len(windows) // 32))
    each = (pywt.cwt(x, SCALES, "cmor1.5-1.0", method="fft")[0].swapaxes(0, 1) for x in pieces)
    powers = ((x.real**2 + x.imag**2).reshape(*x.shape[:2], 64, -1).mean(-1) for x in each)
    return np.sqrt(np.concatenate(list(powers)))


def tracked_windows(task: Task, share: Share) -> Entry:
    """Order tracking by a cubic spline, with a speed of its own for each window."""

    def track(window: np.ndarray) -> np.ndarray:
        turns = scipy.integrate.cumulative_trapezoid(RUN_UP, initial=0)
        places = np.interp(np.linspace(0, turns[-1], len(turns)), turns, np.arange(len(turns)))
        return scipy.ndimage.map_coordinates(window, [places], order=3, mode="nearest")

    smooth = np.sin(np.arange(1024) / 9, dtype="f4")  # on noise, no two interpolators agree
    return track(smooth)[None, 8:-8], lambda: [track(x) for x in part(task["windows"], share)]


def wavelet_images(task: Task, share: Share) -> Entry:
    return _entry(scalograms, task, share)


def svd(task: Task, share: Share) -> Entry:
    return _entry(lambda windows: np.stack([svd_denoise(x) for x in windows]), task, share)


def gram(task: Task, share: Share) -> Entry:
    return _entry(lambda windows: np.stack([gram_denoise(x) for x in windows]), task, share)


def images(task: Task, share: Share) -> Entry:
    return _entry(stft_images, task, share)


def _entry(function: Callable[[np.ndarray], np.ndarray], task: Task, share: Share) -> Entry:
    return function(task["windows"][:32]), lambda: function(part(task["windows"], share))


def _hankel(window: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(window, len(window) // 2 + 1)


def _average(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The anti-diagonal means of `left.T @ right`, as a sum of convolutions."""
    length = left.shape[1] + right.shape[1] - 1
    products = scipy.fft.rfft(left, length) * scipy.fft.rfft(right, length)
    counts = np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1))
    return scipy.fft.irfft(products.sum(0), length) / counts
