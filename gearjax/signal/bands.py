"""Power and cross spectra at full resolution, and bands to pool them in."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gearjax.signal.spectral import _frames


@partial(jax.jit, static_argnames="segment")
def cross_spectra(x: ArrayLike, *, segment: int = 2048) -> tuple[Array, Array]:
    """Each sensor's power, and its complex cross power with the next; the last's is with the first.

    (..., sensors, time) gives two (..., sensors, segment // 2), as means over half-overlapping
    frames. Their Tukey window is flat over three quarters: Hann's wastes half of a lone frame.
    """
    x = jnp.asarray(x, "f4")
    segment = min(segment, x.shape[-1])
    from_edge = np.minimum(np.arange(segment), segment - np.arange(segment))
    taper = np.sin(np.pi / 2 * np.minimum(1, 8 * from_edge / segment), dtype="f4") ** 2
    frames = _frames(x, segment, segment // 2) * (taper / taper.sum())
    bins = jnp.fft.rfft(frames)[..., : segment // 2]
    cross = bins * jnp.roll(bins, -1, -3).conj()
    return jnp.mean(bins.real**2 + bins.imag**2, -2), cross.mean(-2)


def pool_bands(x: ArrayLike, *, bands: int, widening: bool = False) -> Array:
    """Means of (..., bins) under overlapping triangles: (..., bands), for 2 to `bins` bands.

    They are evenly spaced or, if `widening`, start as single bins and widen with frequency.
    """
    x, band = jnp.asarray(x, "f4"), np.arange(bands)
    bins = x.shape[-1]
    centres = band + (bins - bands) * (band / (bands - 1)) ** (3 if widening else 1)
    places = np.interp(np.arange(bins), centres, band)
    triangles = np.maximum(0, 1 - np.abs(places[:, None] - band)).astype("f4")
    return jnp.matmul(x, triangles / triangles.sum(0), precision="highest")
