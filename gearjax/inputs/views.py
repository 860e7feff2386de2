"""What an encoder sees of a window. Each view maps (..., time) to (..., *space, channels)."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from gearjax import signal
from gearjax.signal.spectral import IMAGE_SIZE, of_next_sensor

_FLOOR = 1e-3  # windows arrive with unit variance over the training set


def waveform(x: Array) -> Array:
    """The samples themselves."""
    return x[..., None]


def spectrogram(x: Array, segment: int = 128, hop: int | None = None) -> Array:
    """The log-magnitude STFT: segment // 2 bins by 64 frames, or by a frame every `hop` samples."""
    if segment == 2 * IMAGE_SIZE and hop is None:
        return signal.stft_image(x)[..., None]
    frames = x.shape[-1] // hop if hop else IMAGE_SIZE
    bins = signal.stft(x, segment=segment, hop=hop)[..., : segment // 2, :frames]
    return jnp.log(jnp.abs(bins) + _FLOOR)[..., None]


def scalogram(x: Array, scales: int = 32, frames: int = 64, wavelet: str = "cmor1.5-1.0") -> Array:
    """The log magnitude of the continuous wavelet transform, as scales by frames.

    The scales rise geometrically from 2.5 to 64 samples.
    """
    sizes = tuple(np.geomspace(2.5, 64, scales).tolist())
    return jnp.log(signal.scalogram(x, scales=sizes, frames=frames, wavelet=wavelet) + _FLOOR)[
        ..., None
    ]


def spectrum_image(x: Array) -> Array:
    """The magnitude spectrum, both halves, folded row by row into a square grey image."""
    side = math.isqrt(x.shape[-1])
    return jnp.abs(jnp.fft.fft(x))[..., : side**2].reshape(*x.shape[:-1], side, side, 1)


def spectrum(x: Array) -> Array:
    """The log amplitude spectrum."""
    return jnp.log(signal.spectrum(x) + _FLOOR)[..., None]


def envelope_spectrum(x: Array) -> Array:
    """The lowest quarter of the envelope's log amplitude spectrum, where fault rates lie."""
    envelope = signal.envelope(x)
    return spectrum(envelope - envelope.mean(-1, keepdims=True))[..., : x.shape[-1] // 8, :]


def order_spectrum(x: Array, speed: Array, highest: float = 64, bins: int = 1024) -> Array:
    """The log amplitude in turns of the shaft, up to the `highest` order."""
    return jnp.log(signal.order_spectrum(x, speed, highest=highest, bins=bins) + _FLOOR)[..., None]


def envelope_order_spectrum(x: Array, speed: Array, highest: float = 32, bins: int = 512) -> Array:
    """The same of the envelope, relative to its mean."""
    amplitudes = signal.envelope_order_spectrum(x, speed, highest=highest, bins=bins)
    return jnp.log(amplitudes + _FLOOR)[..., None]


def order_evidence(x: Array, speed: Array, orders: dict[str, Array], harmonics: int = 3) -> Array:
    """How far each named order's harmonics and sidebands stand out of the envelope's spectrum."""
    stacked = jnp.stack(list(orders.values()), -1)
    evidence = signal.order_evidence(x, speed, stacked, harmonics=harmonics)
    return evidence.reshape(*x.shape[:-1], -1, 1)


def welch(x: Array, segment: int = 512) -> Array:
    """The log Welch spectrum over frames of `segment` samples."""
    return jnp.log(signal.welch(x, segment=segment) + _FLOOR**4)[..., None]


def spectral_shape(x: Array, segments: tuple[int, ...] = (1024, 256)) -> Array:
    """A fine and a coarse log Welch spectrum, each less its mean, so that loudness drops out.

    Long frames resolve lines; short ones average the noise away.
    """
    spectra = [welch(x, int(segment)) for segment in np.atleast_1d(segments)]
    return jnp.concatenate([each - each.mean(-2, keepdims=True) for each in spectra], -2)


def signature(
    x: Array, level: float = 0.25, coherence: float = 2, impulses: float = 4, rhythm: float = 16
) -> Array:
    """The spectral shape of (..., sensors, time), and what a shape cannot say.

    `level` is the share of the spectra's mean that they keep. The other arguments weigh a part
    against the spectra; zero leaves it out.
    """
    power, cross = signal.cross_spectra(x)
    pool = partial(signal.pool_bands, bands=min(256, power.shape[-1] // 2))
    # Widening bands resolve the low lines, which outlast noise. Even ones hold the resonances.
    widening, even = pool(power, widening=True) + _FLOOR**4, pool(power) + _FLOOR**4
    logs = jnp.log(widening), jnp.log(even)
    parts = [each - (1 - level) * each.mean(-1, keepdims=True) for each in logs]
    if coherence and x.shape[-2] > 1:
        # Two sensors get the sum and the difference of the two parts, and so hold both.
        shared = pool(cross.real + cross.imag, widening=True)
        amplitude = jnp.sqrt(widening)
        parts.append(coherence * shared / (amplitude * of_next_sensor(amplitude, x)))
    if impulses:
        measures = signal.impulsiveness(x, segment=min(64, x.shape[-1] // 4))
        parts += [impulses * each for each in measures]
    if rhythm:
        parts.append(rhythm * signal.envelope_correlation(x, lags=min(64, x.shape[-1] // 32)))
    return jnp.concatenate(parts, -1)[..., None]


def wavelet_packets(x: Array, wavelet: str = "db4", level: int = 3) -> Array:
    """The 2**level wavelet-packet bands, as channels."""
    return signal.wavelet_packets(x, wavelet=wavelet, level=level).mT


def band_energies(x: Array, wavelet: str = "db4", level: int = 3, frame: int = 8) -> Array:
    """The log energy of those bands, in frames of `frame` coefficients."""
    bands = wavelet_packets(x, wavelet, level)
    count = bands.shape[-2] // frame
    frames = bands[..., : count * frame, :].reshape(*x.shape[:-1], count, frame, 2**level)
    return jnp.log(jnp.mean(frames**2, -2) + _FLOOR**2)
