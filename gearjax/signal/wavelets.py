"""The wavelet-packet transform, and the continuous wavelet transform."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy.fft import next_fast_len

from gearjax.runtime import devices
from gearjax.signal.chunks import in_chunks


@partial(jax.jit, static_argnames=("wavelet", "level"))
def wavelet_packets(x: ArrayLike, *, wavelet: str = "db4", level: int = 3) -> Array:
    """Splits a signal into bands of equal width, as PyWavelets does in its "periodization" mode.

    Args:
        x: (..., time).
        wavelet: the name of one of PyWavelets' discrete wavelets.
        level: how often every band is halved.

    Returns:
        (..., 2**level, time / 2**level) coefficients, with the lowest band first.

    Example:
        >>> wavelet_packets(jnp.ones((4, 1024))).shape
        (4, 8, 128)
    """
    import pywt

    filters = np.array(pywt.Wavelet(wavelet).filter_bank[:2], "f4")
    taps = filters.shape[1]
    bands = jnp.asarray(x, "f4")[..., None, :]
    for _ in range(level):
        if bands.shape[-1] % 2:
            bands = jnp.concatenate([bands, bands[..., -1:]], -1)
        halves = sum(
            jnp.roll(bands, tap - taps // 2, -1)[..., None, ::2] * filters[:, tap, None]
            for tap in range(taps)
        )
        bands = jnp.reshape(halves, (*bands.shape[:-2], -1, bands.shape[-1] // 2))
    order = np.arange(2**level)
    # Downsampling mirrors each high half, so frequency order is the Gray code.
    return bands[..., order ^ (order >> 1), :]


@partial(jax.jit, static_argnames=("scales", "wavelet"))
def cwt(x: ArrayLike, *, scales: tuple[float, ...], wavelet: str = "cmor1.5-1.0") -> Array:
    """The continuous wavelet transform, as `pywt.cwt` gives it.

    Args:
        x: (..., time).
        scales: in samples. The default wavelet, a complex Morlet, has one cycle in a scale.
        wavelet: the name of one of PyWavelets' continuous wavelets.

    Returns:
        (..., scales, time), complex if the wavelet is.

    Example:
        >>> cwt(jnp.ones((8, 1024)), scales=(2, 4, 8)).shape
        (8, 3, 1024)
    """
    x = jnp.asarray(x, "f4")
    return in_chunks(_transformer(x.shape[-1], scales, wavelet), x, _chunk_size(x.shape[-1]))


@partial(jax.jit, static_argnames=("scales", "frames", "wavelet"))
def scalogram(
    x: ArrayLike, *, scales: tuple[float, ...], frames: int = 64, wavelet: str = "cmor1.5-1.0"
) -> Array:
    """The root mean square of `cwt` within each of several frames of equal length.

    `x`, `scales` and `wavelet` are as for `cwt`, and the result is (..., scales, frames). Samples
    that are left over after the last frame are not used.

    Example:
        >>> scalogram(jnp.ones((8, 1024)), scales=(2, 4, 8)).shape
        (8, 3, 64)
    """
    x = jnp.asarray(x, "f4")
    transform, hop = _transformer(x.shape[-1], scales, wavelet), max(1, x.shape[-1] // frames)

    def pooled(chunk: Array) -> Array:
        values = transform(chunk)[..., : frames * hop]
        power = values.real**2 + values.imag**2
        return jnp.sqrt(power.reshape(*power.shape[:2], -1, hop).mean(-1))

    return in_chunks(pooled, x, _chunk_size(x.shape[-1]))


def _transformer(length: int, scales: tuple[float, ...], wavelet: str) -> Callable[[Array], Array]:
    """Returns a function from (chunk, length) to (chunk, scales, length).

    Its filters are PyWavelets' own responses to an impulse.
    """
    import pywt

    bounds = pywt.ContinuousWavelet(wavelet)
    reach = min(length, math.ceil(max(scales) * max(-bounds.lower_bound, bounds.upper_bound)) + 2)
    responses = pywt.cwt(np.arange(-reach, reach + 1) == 0.0, scales, wavelet, method="fft")[0]
    size = next_fast_len(max(length + reach, 2 * reach + 1), real=True)
    padded = np.pad(responses, [(0, 0), (0, size - responses.shape[1])])
    filters = np.fft.fft(np.roll(padded, -reach, 1)).astype("c8")

    def transform(chunk: Array) -> Array:
        values = jnp.fft.ifft(jnp.fft.fft(chunk, size)[:, None] * filters)[..., :length]
        return values if np.iscomplexobj(responses) else values.real

    return transform


def _chunk_size(length: int) -> int:
    return max(1, (2**12 if devices.on_cpu() else 2**18) // length)
