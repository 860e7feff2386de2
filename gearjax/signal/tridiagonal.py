"""The largest eigenpairs of a batch of symmetric tridiagonal matrices with unit trace.

Eigenvalues come from bisection, and eigenvectors from a twisted factorisation. Unlike `eigh`, these
keep small eigenvalues accurate in float32, and they are plain array code on every backend.

`diagonal` and `coupling` (the entry between each row and the next) are (rows, batch, 1). Unused
rows at the end must have a negative diagonal, and the couplings to them must be zero.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from gearjax.runtime import devices

# Bisection searches from this share of the trace up to the whole trace, and halves 28 times.
_RANGE = 1e-14
_BITS = 28


def next_pivot(previous: Array, diagonal: Array, coupling: Array, shift: Array) -> Array:
    """The next pivot in the LDLᵀ factorisation of T - shift, kept away from zero.

    Each positive pivot stands for one eigenvalue above the shift.
    """
    pivot = diagonal - shift - coupling**2 / previous
    return jnp.where(pivot == 0, 1e-8 * shift, pivot)


def factorise(diagonal: Array, coupling: Array, rows: Array, shifts: Array) -> tuple[Array, Array]:
    """The last of `rows` pivots, and how many are positive, for `shifts` (..., batch, count)."""
    # Unused rows are rolled to the front. A CPU starts after them. An accelerator runs them too,
    # since a loop of fixed length can be unrolled into fewer kernel launches.
    unused = len(diagonal) - rows
    first, unroll = (unused, 1) if devices.on_cpu() else (0, math.gcd(len(diagonal), 16))
    entries = jnp.stack([jnp.roll(diagonal, unused, 0), jnp.roll(coupling, unused + 1, 0)], 1)
    blocks = entries.reshape(-1, unroll, *entries.shape[1:])

    def eliminate(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot, positive = state
        for on_diagonal, before in blocks[index]:
            pivot = next_pivot(pivot, on_diagonal, before, shifts)
            positive += pivot > 0
        return pivot, positive

    state = jnp.ones_like(shifts), jnp.zeros_like(shifts)
    return lax.fori_loop(first, len(blocks), eliminate, state)


def eigenvalues(diagonal: Array, coupling: Array, rows: Array, count: int) -> Array:
    """The `count` largest eigenvalues (batch, count) of the first `rows` rows, largest first."""
    # An accelerator pays for each pass, not for its width, so it tries many shifts at once.
    bits = 1 if devices.on_cpu() else 4
    fractions = jnp.arange(1, 2**bits, dtype="f4")[:, None, None] / 2**bits

    def narrow(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        shifts = low * (high / low) ** fractions
        higher = factorise(diagonal, coupling, rows, shifts)[1] > jnp.arange(count)
        return jnp.where(higher, shifts, low).max(0), jnp.where(higher, high, shifts).min(0)

    high = jnp.full((diagonal.shape[1], count), 1.001, "f4")
    low, high = lax.fori_loop(0, math.ceil(_BITS / bits), narrow, (high * _RANGE, high))
    return (low + high) / 2


def eigenvectors(diagonal: Array, coupling: Array, values: Array) -> Array:
    """Unit eigenvectors (rows, batch, count), grown both ways from their largest entry."""

    def both_ways(down: Array, up: Array) -> Array:
        return jnp.stack([down, up[::-1]], 1)

    def factor(previous: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot = next_pivot(previous, *row, values)
        return pivot, pivot

    def grow(entry: Array, ratio: Array) -> tuple[Array, Array]:
        return entry * ratio, entry * ratio

    unroll = 1 if devices.on_cpu() else 4
    ones = jnp.ones((2, *values.shape), "f4")
    before = jnp.roll(coupling, 1, 0)
    rows = both_ways(diagonal, diagonal), both_ways(before, coupling)
    pivots = lax.scan(factor, ones * jnp.inf, rows, unroll=unroll)[1]
    down, up = pivots[:, 0], pivots[::-1, 1]
    twist = jnp.argmin(jnp.abs(down + up - (diagonal - values)), 0)
    row = jnp.arange(len(diagonal))[:, None, None]
    ratios = both_ways(
        jnp.where(row > twist, -before / up, 1), jnp.where(row < twist, -coupling / down, 1)
    )
    halves = lax.scan(grow, ones, ratios, unroll=unroll)[1]
    vectors = halves[:, 0] * halves[::-1, 1]
    return vectors / jnp.linalg.norm(vectors, axis=0)
