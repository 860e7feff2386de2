"""Signals counted in turns of a shaft: order tracking, order spectra, and evidence at an order.

An *order* is a frequency in events a turn. A fault strikes at a fixed order whatever the speed, and
on any machine with that bearing or gear. Every `speed` here is in turns a sample, which is the
shaft's Hz over the sampling rate. It is one number, (..., 1), or (..., time) if it varies.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gearjax.signal.spectral import envelope, tukey_taper

_SAMPLES_A_KNOT = 8  # a shaft's angle is smooth, so it is worked out only this often
_PADDING = 3  # spectra are computed this many times more finely than they resolve
_TINY = 1e-12
# Where `band_envelopes` listens, in 64ths of the sampling rate: 0.5 to 19 kHz at 51.2 kHz.
_BAND_STARTS = 0.6, 1.25, 2.5, 3.75, 2.5, 5, 7.5, 10, 16
_BAND_STOPS = 2.5, 3.75, 5, 7.5, 10.5, 10, 12.5, 18, 24
_SLIPS = np.linspace(-0.02, 0.02, 41, dtype="f4")  # bearings slip, and stated speeds are rough
_FLOOR_REACH = 3  # orders to either side of a line, over which its noise floor is measured


@jax.jit
def order_track(x: ArrayLike, speed: ArrayLike) -> tuple[Array, Array]:
    """Resamples a signal at even steps of the shaft's angle, from its first sample to its last.

    Args:
        x: (..., time).
        speed: in turns a sample.

    Returns:
        The samples (..., time), and the turns (..., 1) from each of them to the next.

    Example:
        >>> run_up = jnp.linspace(10, 20, 6000) / 6000  # from 10 to 20 Hz, sampled at 6 kHz
        >>> tracked, step = order_track(jnp.ones((8, 6000)), run_up)
    """
    x, speed = jnp.asarray(x, "f4"), jnp.atleast_1d(jnp.asarray(speed, "f4"))
    if speed.shape[-1] == 1:
        return x, speed
    length = x.shape[-1]
    knots = jnp.linspace(0, length - 1, length // _SAMPLES_A_KNOT + 2)
    at_knots = _read(speed, knots * ((speed.shape[-1] - 1) / (length - 1)))
    between = (at_knots[..., 1:] + at_knots[..., :-1]) / 2
    step = between.mean(-1, keepdims=True)
    # Only the shaft's lead over a steady one is summed, in samples, which keeps float32 exact.
    lead = jnp.cumsum(between / (step + _TINY) - 1, -1) * knots[1]
    lead = jnp.concatenate([jnp.zeros_like(step), lead], -1)
    by_angle = jnp.vectorize(lambda own: jnp.interp(knots, knots + own, own), signature="(k)->(k)")
    samples = jnp.arange(length, dtype="f4")
    return _read(x, samples - _read(by_angle(lead), samples / knots[1]), taps=6), step


@partial(jax.jit, static_argnames=("highest", "bins"))
def order_spectrum(
    x: ArrayLike, speed: ArrayLike, *, highest: float = 64, bins: int = 1024
) -> Array:
    """The amplitude spectrum of the tracked signal, under a Hann window and in the unit of `x`.

    Args:
        x: (..., time).
        speed: in turns a sample.
        highest, bins: bin k lies at the order k * highest / bins.

    Returns:
        (..., bins). Each bin holds the highest amplitude within it, so that no line is missed.

    Example:
        >>> tone = jnp.cos(2 * jnp.pi * 5 * 0.01 * jnp.arange(4096))  # five cycles a turn
        >>> int(order_spectrum(tone, 0.01, highest=16, bins=16).argmax())
        5
    """
    power, per_order = _tracked_power(x, speed, flat_share=0)

    @partial(jnp.vectorize, signature="(n),(one)->(bins)")
    def binned(own: Array, per_bin: Array) -> Array:
        places = jnp.arange(bins) * per_bin
        centres = jnp.where(places < len(own), _read(own, places), 0)
        nearest = jnp.round(jnp.arange(len(own)) / (per_bin + _TINY)).clip(0, bins).astype("i4")
        return centres.at[nearest].max(own, mode="drop", indices_are_sorted=True)

    return 2 * jnp.sqrt(binned(power, per_order * (highest / bins)))


@partial(jax.jit, static_argnames=("highest", "bins"))
def envelope_order_spectrum(
    x: ArrayLike, speed: ArrayLike, *, highest: float = 32, bins: int = 512
) -> Array:
    """The `order_spectrum` (..., bins) of the envelope of (..., time), relative to its mean.

    A signal whose loudness swings by 30 % three times a turn gives 0.3 at the order 3.
    """
    return order_spectrum(_swing(envelope(x)), speed, highest=highest, bins=bins)


@jax.jit
def band_envelopes(x: ArrayLike) -> Array:
    """The envelopes of nine overlapping bands, each relative to its mean.

    Nobody knows beforehand at which resonance a machine's impacts ring. Strong tones are first cut
    down to the level around them, since gears and drives would otherwise fill the envelope.

    Args:
        x: (..., time).

    Returns:
        (..., 9, time // 8): their sampling rate is an eighth of the signal's.
    """
    x = jnp.asarray(x, "f4")
    length, width = x.shape[-1], max(1, x.shape[-1] // 200)
    bins = jnp.fft.rfft(x)[..., : length // 2 // width * width].reshape(*x.shape[:-1], -1, width)
    logs = jnp.log(bins.real**2 + bins.imag**2 + _TINY) / 2
    ceiling = logs.mean(-1, keepdims=True) + math.log(3)
    white = (bins * jnp.exp(-jnp.maximum(logs, ceiling))).reshape(*x.shape[:-1], -1)
    edges = (np.c_[_BAND_STARTS, _BAND_STOPS] * length / 64).astype(int)
    bands = jnp.stack([jnp.fft.ifft(white[..., low:high], length // 8) for low, high in edges], -2)
    return _swing(jnp.sqrt(bands.real**2 + bands.imag**2))


@partial(jax.jit, static_argnames="harmonics")
def order_evidence(
    x: ArrayLike, speed: ArrayLike, orders: ArrayLike, *, harmonics: int = 3
) -> Array:
    """How clearly a signal strikes at each of some orders, whatever its loudness and resonances.

    Each order is looked for in all the `band_envelopes`, and within 2 % of its stated value. The
    band and the value at which its harmonics stand out most are taken.

    Args:
        x: (..., time), over ten turns or more.
        speed: in turns a sample.
        orders: (..., orders).
        harmonics: how many multiples of each order to read.

    Returns:
        (..., orders, harmonics + 1): log(1 + power / noise floor) at each harmonic, and then the
        mean of that at their sidebands, one order to either side. Noise gives 1 to 2.

    Example:
        >>> order_evidence(jnp.ones((8, 51200)), 30 / 51200, jnp.array([5.4, 3.6])).shape
        (8, 2, 4)
    """
    swings, speed = band_envelopes(x), jnp.atleast_1d(jnp.asarray(speed, "f4"))
    slower = np.shape(x)[-1] / swings.shape[-1]
    power, per_order = _tracked_power(swings, slower * speed[..., None, :], flat_share=0.5)
    each = jnp.vectorize(partial(_evidence, harmonics), signature="(b,n),(),(o)->(o,h)")
    return each(jnp.log(power + _TINY), per_order[..., 0, 0], jnp.asarray(orders, "f4"))


def _evidence(harmonics: int, logs: Array, per_order: Array, orders: Array) -> Array:
    """(orders, harmonics + 1) from one window's log power (bands, bins), `per_order` bins apart."""
    last = logs.shape[1] - 1
    nominal = orders[:, None, None] * jnp.arange(1, harmonics + 1)
    lines = nominal * (1 + _SLIPS[:, None])  # (orders, slips, harmonics)
    is_near = jnp.abs(jnp.arange(last + 1) - per_order * nominal[..., None]) <= (
        _FLOOR_REACH * per_order
    )
    shares = is_near / is_near.sum(-1, keepdims=True).clip(1)
    # The mean log of a noise's power lies Euler's constant below the log of its mean power.
    floor = jnp.einsum("bn,oshn->bosh", logs, shares, precision="highest") + np.euler_gamma

    def strength(shift: int) -> Array:
        places = jnp.round(jnp.abs(lines + shift) * per_order).astype("i4")
        return jnp.where(places <= last, jax.nn.softplus(logs[:, places.clip(0, last)] - floor), 0)

    sidebands = (strength(-1) + strength(1)) / 2
    # A rub or a chipped tooth gives a line at every whole order. So a line that could be one of
    # those counts only as far as it exceeds its neighbours, unless a whole order was asked for.
    first, turns = lines[..., :1], per_order / _PADDING
    distance = (first - jnp.round(first)) / (0.01 * first + 0.4 / (turns + _TINY))
    doubt = jnp.exp(-(distance**2) / 2) * (nominal[..., :1] % 1 != 0)
    neighbours = sidebands / 2 + (strength(-2) + strength(2)) / 4
    own = strength(0) - doubt * jax.nn.relu(neighbours - math.log(2))

    found = jnp.concatenate([own, sidebands.mean(-1, keepdims=True)], -1)
    found = found.swapaxes(0, 1).reshape(len(orders), -1, harmonics + 1)
    return found[jnp.arange(len(orders)), found[..., :harmonics].sum(-1).argmax(1)]


def _tracked_power(x: ArrayLike, speed: ArrayLike, flat_share: float) -> tuple[Array, Array]:
    """The power spectrum (..., bins) of the tracked signal, and the bins (..., 1) to an order.

    Its Tukey window is flat over that share of the time. With none, it is Hann's.
    """
    tracked, step = order_track(x, speed)
    length = tracked.shape[-1]
    bins = jnp.fft.rfft(tracked * tukey_taper(length, flat_share), _PADDING * length)
    return bins.real**2 + bins.imag**2, _PADDING * length * step


def _swing(envelopes: Array) -> Array:
    mean = envelopes.mean(-1, keepdims=True)
    return (envelopes - mean) / (mean + _TINY)


def _read(values: Array, places: Array, taps: int = 2) -> Array:
    """Reads (..., n) at fractional `places` (..., m), by a polynomial through `taps` samples."""
    dimensions = max(values.ndim, places.ndim)
    values, places = (jnp.array(x, ndmin=dimensions) for x in (values, places))
    whole = jnp.floor(places)
    offsets, total = range(1 - taps // 2, 1 + taps // 2), jnp.zeros(())
    for tap in offsets:
        weight = math.prod((places - whole - x) / (tap - x) for x in offsets if x != tap)
        at = (whole.astype("i4") + tap).clip(0, values.shape[-1] - 1)
        total += weight * jnp.take_along_axis(values, at, -1, mode="promise_in_bounds")
    return total
