"""Spectra, short-time spectra and envelopes, and what is measured on them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.errors import InputError
from gearjax.runtime import devices
from gearjax.signal.chunks import in_chunks, is_traced, on_every_core

IMAGE_SIZE = 64
_IMAGES_A_THREAD = 128
_FLOOR = 1e-12  # added to a power before its logarithm; signals have about unit variance


@partial(jax.jit, static_argnames=("segment", "hop"))
def stft(x: ArrayLike, *, segment: int = 128, hop: int | None = None) -> Array:
    """The short-time Fourier transform: Hann window, centred frames, SciPy's scaling.

    Args:
        x: (..., time).
        segment: samples in a frame.
        hop: samples between frames; by default time // 64.

    Returns:
        Complex (..., segment // 2 + 1, time // hop + 1): frequency, then frame.

    Example:
        >>> stft(jnp.ones((8, 1024)), segment=256, hop=32).shape
        (8, 129, 33)
    """
    x = jnp.asarray(x, "f4")
    hop = _default_hop(x) if hop is None else hop
    if segment < 2 or hop < 1:
        raise InputError(f"stft needs segment >= 2 and hop >= 1, not {segment} and {hop}.")

    def transform(chunk: Array) -> Array:
        padded = jnp.pad(chunk, [(0, 0), (segment // 2, segment - segment // 2)])
        return _tapered_transform(_frames(padded, segment, hop)).mT

    return in_chunks(transform, x, _chunk_size(x.shape[-1]))


def stft_image(x: ArrayLike) -> Array:
    """The image that the fusion CNN sees: log(|stft(x)| + 0.001), in the first 64 bins and frames.

    `x` is (..., time). The result is (..., 64, 64): frequency, then frame.

    Example:
        >>> stft_image(jnp.ones((8, 1024))).shape
        (8, 64, 64)
    """
    many = not is_traced(x) and math.prod(np.shape(x)[:-1]) >= 2 * _IMAGES_A_THREAD
    if many and devices.on_cpu():
        return on_every_core(_stft_image, np.asarray(x, "f4"), _IMAGES_A_THREAD)
    return _stft_image(x)


@jax.jit
def _stft_image(x: ArrayLike) -> Array:
    """Computes the transform by two small matrix products, which take less time than an FFT.

    The Hann window is symmetric, so the cosine terms need only a frame's even part (its samples
    plus their mirror images), and the sine terms only its odd part.
    """
    x, size = jnp.asarray(x, "f4"), IMAGE_SIZE
    hop = _default_hop(x)
    shifts = math.ceil(2 * size / hop)
    basis = np.fft.rfft(np.diag(_taper(2 * size)), axis=0)[:size, 1 : size + 1]
    basis[:, -1] /= 2  # the middle sample is its own mirror image

    def image(chunk: Array) -> Array:
        after = (size + shifts) * hop - size - chunk.shape[1]
        padded = lax.pad(chunk, np.float32(0), [(0, 0, 0), (size, after, 0)])
        phases = lax.optimization_barrier(padded.reshape(len(chunk), -1, hop).transpose(2, 0, 1))
        frames = jnp.concatenate([phases[..., at : at + size] for at in range(shifts)])
        frames = lax.optimization_barrier(frames[: 2 * size]).reshape(2 * size, -1)
        early, late = frames[1 : size + 1], frames[: size - 1 : -1]
        even, odd = lax.optimization_barrier((early + late, early - late))
        cosines = jnp.matmul(basis.real, even, precision="highest")
        sines = jnp.matmul(basis.imag, odd, precision="highest")
        logs = jnp.log(jnp.sqrt(cosines**2 + sines**2) + 1e-3)
        return logs.reshape(size, len(chunk), size).swapaxes(0, 1)

    return in_chunks(image, x, _chunk_size(4 * x.shape[-1]))


@jax.jit
def spectrum(x: ArrayLike) -> Array:
    """The amplitude spectrum under a Hann window: a sine of amplitude 1 gives a peak of 1.

    `x` is (..., time). The result is (..., time // 2), and bin k lies at k / time times the rate.

    Example:
        >>> int(spectrum(jnp.sin(2 * jnp.pi * 50 * jnp.arange(1024) / 1024)).argmax())
        50
    """
    x = jnp.asarray(x, "f4")
    bins = _tapered_transform(x)[..., : x.shape[-1] // 2]
    return 2 * jnp.sqrt(bins.real**2 + bins.imag**2)  # `abs` takes several times as long


@partial(jax.jit, static_argnames="segment")
def welch(x: ArrayLike, *, segment: int = 512) -> Array:
    """Welch's power spectrum: the mean over Hann-windowed frames that overlap by half.

    Args:
        x: (..., time).
        segment: samples in a frame; at most the length of `x` is used.

    Returns:
        (..., segment // 2), from 0 Hz to just below Nyquist, in the unit of `x` squared. The power
        is not doubled, so a sine of amplitude 1 gives a peak of 1/4.

    Example:
        >>> welch(jnp.ones((8, 2048))).shape
        (8, 256)
    """
    x = jnp.asarray(x, "f4")
    segment = min(segment, x.shape[-1])
    bins = _tapered_transform(_frames(x, segment, segment // 2))[..., : segment // 2]
    return jnp.mean(bins.real**2 + bins.imag**2, -2)


@jax.jit
def envelope(x: ArrayLike) -> Array:
    """The envelope: the magnitude of the analytic signal, which the Hilbert transform gives.

    `x` is (..., time) and should have a mean of zero. The result has the same shape and unit.

    Example:
        >>> round(float(envelope(3 * jnp.sin(jnp.pi / 8 * jnp.arange(256))).min()), 2)
        3.0
    """
    x = jnp.asarray(x, "f4")
    length = x.shape[-1]
    bins = np.arange(length // 2 + 1)
    # The Hilbert transform has no term at 0 Hz or at Nyquist. They are set to zero here, since
    # cuFFT, unlike a CPU's FFT, does not ignore imaginary values there.
    quarter_turn = np.where((bins == 0) | (2 * bins == length), 0, -1j).astype("c8")
    return jnp.sqrt(x**2 + jnp.fft.irfft(quarter_turn * jnp.fft.rfft(x), length) ** 2)


@partial(jax.jit, static_argnames="segment")
def cross_spectra(x: ArrayLike, *, segment: int = 2048) -> tuple[Array, Array]:
    """Each sensor's power spectrum, and its cross spectrum with the next sensor.

    Both are means over frames that overlap by half. The taper is a Tukey window that is flat over
    three quarters, because Hann's would waste half of a signal that is only one frame long.

    Args:
        x: (..., sensors, time). The last sensor is paired with the first. Among three or more,
            a sensor of zeros is passed over.
        segment: samples in a frame; at most the length of `x` is used.

    Returns:
        The real power and the complex cross power, each (..., sensors, segment // 2).

    Example:
        >>> power, cross = cross_spectra(jnp.ones((8, 2, 4096)))  # both (8, 2, 1024)
    """
    x = jnp.asarray(x, "f4")
    segment = min(segment, x.shape[-1])
    frames = _frames(x, segment, segment // 2) * tukey_taper(segment, flat_share=0.75)
    bins = jnp.fft.rfft(frames)[..., : segment // 2]
    cross = bins * of_next_sensor(bins, x).conj()
    return jnp.mean(bins.real**2 + bins.imag**2, -2), cross.mean(-2)


def of_next_sensor(values: Array, x: Array) -> Array:
    """Gives each sensor of `x` (..., sensors, time) the next one's `values` (..., sensors, ...).

    A flat sensor is passed over. Its neighbours are then paired as if it had never been there.
    """
    axis = x.ndim - 2
    following = jnp.roll(values, -1, axis)
    if x.shape[axis] < 3:
        return following
    is_flat = jnp.expand_dims((x == 0).all(-1), range(axis + 1, values.ndim))
    return jnp.where(jnp.roll(is_flat, -1, axis), jnp.roll(values, -2, axis), following)


def pool_bands(x: ArrayLike, *, bands: int, widening: bool = False) -> Array:
    """Averages a spectrum's bins into fewer bands, with overlapping triangular weights.

    Args:
        x: (..., bins). The result is (..., bands), in the same unit.
        bands: from 2 to `bins`.
        widening: if true, the bands start as single bins and widen with frequency. Otherwise they
            are evenly spaced.

    Example:
        >>> pool_bands(jnp.ones((8, 1024)), bands=64).shape
        (8, 64)
    """
    x, band = jnp.asarray(x, "f4"), np.arange(bands)
    bins = x.shape[-1]
    centres = band + (bins - bands) * (band / (bands - 1)) ** (3 if widening else 1)
    places = np.interp(np.arange(bins), centres, band)
    triangles = np.maximum(0, 1 - np.abs(places[:, None] - band)).astype("f4")
    return jnp.matmul(x, triangles / triangles.sum(0), precision="highest")


@partial(jax.jit, static_argnames="segment")
def impulsiveness(x: ArrayLike, *, segment: int = 64) -> tuple[Array, Array]:
    """Two measures of how much each frequency's power varies over time, as it does under impacts.

    Args:
        x: (..., time).
        segment: samples in a frame. Frames overlap by half.

    Returns:
        Two arrays (..., segment // 2), which are zero for a steady power. The first is the log of
        the power's mean square over its squared mean (spectral kurtosis). The second is the log of
        its arithmetic over its geometric mean.

    Example:
        >>> kurtosis, unevenness = impulsiveness(jnp.ones((8, 2048)))  # both (8, 32)
    """
    frames = _frames(jnp.asarray(x, "f4"), segment, segment // 2)
    bins = _tapered_transform(frames)[..., : segment // 2]
    power = bins.real**2 + bins.imag**2 + _FLOOR
    relative = power / power.mean(-2, keepdims=True)
    return jnp.log(jnp.mean(relative**2, -2)), -jnp.log(relative).mean(-2)


@partial(jax.jit, static_argnames=("block", "lags"))
def envelope_correlation(x: ArrayLike, *, block: int = 8, lags: int = 64) -> Array:
    """The autocorrelation of the log envelope, which peaks at the period of repeated impacts.

    The envelope here is the power of the first difference in each block of samples. Taking the
    difference favours the high frequencies at which impacts ring.

    Args:
        x: (..., time).
        block: samples for each value of the envelope.
        lags: how many lags to return, from one block to `lags` blocks.

    Returns:
        (..., lags), between -1 and 1. A steady envelope gives zeros.

    Example:
        >>> envelope_correlation(jnp.ones((8, 2048))).shape
        (8, 64)
    """
    steps = jnp.diff(jnp.asarray(x, "f4"))
    count = steps.shape[-1] // block
    blocks = steps[..., : count * block].reshape(*steps.shape[:-1], count, block)
    envelope = jnp.log(jnp.mean(blocks**2, -1) + _FLOOR)
    envelope -= envelope.mean(-1, keepdims=True)
    length = 2 ** (count + lags).bit_length()
    bins = jnp.fft.rfft(envelope, length)
    covariance = jnp.fft.irfft(bins.real**2 + bins.imag**2, length) / count
    return covariance[..., 1 : lags + 1] / (covariance[..., :1] + 1e-2)


@jax.jit
def add_noise(x: ArrayLike, noise: ArrayLike, snr_db: ArrayLike) -> Array:
    """Adds noise to each window, scaled to give a signal-to-noise ratio.

    Args:
        x: (..., time). A window's power is its variance, so an offset does not count as signal.
        noise: (..., time), with a variance of 1.
        snr_db: the ratio in dB: one number, or (..., 1) for one in each window.

    Example:
        >>> x = jnp.sin(jnp.arange(1024.0))
        >>> noisy = add_noise(x, jax.random.normal(jax.random.key(0), x.shape), snr_db=0)
    """
    x = jnp.asarray(x, "f4")
    return x + jnp.std(x, -1, keepdims=True) * 10 ** (-jnp.asarray(snr_db) / 20) * noise


def _frames(x: Array, segment: int, hop: int) -> Array:
    starts = jnp.arange(0, x.shape[-1] - segment + 1, hop)
    cut = partial(lax.dynamic_slice_in_dim, x, slice_size=segment, axis=-1)
    return jax.vmap(cut, out_axes=-2)(starts)


def _chunk_size(length: int) -> int:
    # A CPU wants a chunk's temporaries in cache; an accelerator wants a wide batch.
    return max(1, (2**14 if devices.on_cpu() else 2**19) // length)


def _default_hop(x: Array) -> int:
    return max(1, x.shape[-1] // IMAGE_SIZE)


def _taper(length: int) -> np.ndarray:
    """The periodic Hann window, summing to one."""
    taper = np.hanning(length + 1)[:-1].astype("f4")
    return taper / taper.sum()


def tukey_taper(length: int, flat_share: float) -> np.ndarray:
    """The periodic Tukey window (length,), flat over that share of it and summing to one."""
    from_edge = np.minimum(np.arange(length), length - np.arange(length)) / (length / 2)
    taper = np.sin(np.pi / 2 * np.minimum(1, from_edge / (1 - flat_share)), dtype="f4") ** 2
    return taper / taper.sum()


def _tapered_transform(frames: Array) -> Array:
    return jnp.fft.rfft(frames * _taper(frames.shape[-1]))
