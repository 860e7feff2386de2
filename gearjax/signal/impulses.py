"""How impulsive a signal is, and at what intervals its impulses return."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gearjax.signal.spectral import _frames, _tapered_transform

_FLOOR = 1e-12  # of a power; signals have about unit variance


@partial(jax.jit, static_argnames="segment")
def impulsiveness(x: ArrayLike, *, segment: int = 64) -> tuple[Array, Array]:
    """Two (..., segment // 2) measures of how each bin's power varies between frames.

    They are the log of the mean square over the squared mean (spectral kurtosis), and the log of
    the arithmetic over the geometric mean. Both are zero for a steady power.
    """
    frames = _frames(jnp.asarray(x, "f4"), segment, segment // 2)
    bins = _tapered_transform(frames)[..., : segment // 2]
    power = bins.real**2 + bins.imag**2 + _FLOOR
    relative = power / power.mean(-2, keepdims=True)
    return jnp.log(jnp.mean(relative**2, -2)), -jnp.log(relative).mean(-2)


@partial(jax.jit, static_argnames=("block", "lags"))
def envelope_correlation(x: ArrayLike, *, block: int = 8, lags: int = 64) -> Array:
    """The autocorrelation (..., lags) of the log envelope, from a lag of one block on.

    The envelope is the power of the first difference in each `block` samples: the difference
    favours the high frequencies at which impacts ring. A steady envelope gives zeros.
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
