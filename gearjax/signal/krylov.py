"""The Lanczos recurrence for a batch of symmetric operators, with its basis kept orthogonal."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gearjax.runtime import devices

Operator = Callable[[Array], Array]  # (batch, size) to (batch, size)

BLOCK = 16  # rows of the basis that a CPU keeps in cache
# Rounding errors grow fast only along rows whose diagonal is this many times the coupling.
_STEEP = 30


class Tip(NamedTuple):
    """What the three-term recurrence needs to go on."""

    vector: Array  # (batch, size)
    behind: Array  # (batch, size): the previous vector, times its coupling to this one


class Krylov(NamedTuple):
    """An orthonormal basis, and the tridiagonal matrix that the operator becomes in it."""

    basis: Array  # (blocks, batch, rows, size)
    entries: Array  # (2, blocks * rows, batch): the diagonal, and the coupling to the next row
    tip: Tip
    filled: Array  # rows so far; the rest are zero


def start_vector(size: int) -> np.ndarray:
    """A fixed unit vector with no structure of its own."""
    vector = np.random.default_rng(0).normal(size=size).astype(np.float32)
    return vector / np.linalg.norm(vector)


def start(batch: int, size: int, capacity: int) -> Krylov:
    """An empty basis with room for `capacity` rows, a multiple of `BLOCK`."""
    # A CPU skips the empty blocks. To an accelerator they cost less than a wait for the host.
    rows = BLOCK if devices.on_cpu() else capacity
    basis = jnp.zeros((capacity // rows, batch, rows, size + -size % BLOCK), "f4")
    vector = jnp.broadcast_to(start_vector(size), (batch, size))
    tip = Tip(vector, jnp.zeros_like(vector))
    return Krylov(basis, jnp.zeros((2, capacity, batch), "f4"), tip, jnp.int32(0))


def extend(operator: Operator, krylov: Krylov, steps: int) -> Krylov:
    """Fills `steps` more rows, or as many as the space holds."""
    size = krylov.tip.vector.shape[-1]
    steep = _steep_rows(krylov)

    def fill(count: Array, state: tuple[Array, Array, Tip]) -> tuple[Array, Array, Tip]:
        basis, entries, tip = state
        index = krylov.filled + count
        vector = jnp.where(index < size, tip.vector, 0)
        block, row = divmod(index, basis.shape[2])
        basis = lax.dynamic_update_slice(basis, vector[None, :, None], (block, 0, row, 0))
        # Along the other rows, cleaning every second vector is enough to stop the errors' growth.
        reach = jnp.where(count % 2 == 1, index + 1, jnp.minimum(steep, index + 1))
        diagonal, coupling, tip = step(operator, tip, basis, reach)
        entry = jnp.stack([diagonal, coupling])
        return basis, lax.dynamic_update_index_in_dim(entries, entry, index, 1), tip

    basis, entries, tip = lax.fori_loop(0, steps, fill, (krylov.basis, krylov.entries, krylov.tip))
    return Krylov(basis, entries, tip, jnp.minimum(krylov.filled + steps, size))


def step(operator: Operator, tip: Tip, basis: Array, reach: Array) -> tuple[Array, Array, Tip]:
    """The next diagonal entry and coupling (batch,), and the next tip, `outside` the basis."""
    image = operator(tip.vector)
    diagonal = jnp.sum(image * tip.vector, -1)
    image = outside(basis, reach, image - diagonal[:, None] * tip.vector - tip.behind)
    coupling = jnp.linalg.norm(image, axis=-1, keepdims=True)
    return diagonal, coupling[:, 0], Tip(image / coupling, tip.vector * coupling)


def outside(basis: Array, reach: Array, vector: Array) -> Array:
    """`vector` (batch, size) less its part in the first `reach` (batch,) rows of the basis."""
    blocks, _, height, width = basis.shape
    # On a CPU, matrix-vector products and long sums are each several times slower in some release
    # of XLA. Unrolled sums are fast in all.
    unroll = BLOCK if devices.on_cpu() else 1

    def partial_sums(rows: Array, factors: Array, axis: int) -> Array:
        pieces = jnp.split(rows, unroll, axis), jnp.split(factors, unroll, axis)
        return reduce(jnp.add, map(jnp.multiply, *pieces))

    def without(block: Array | int, vector: Array) -> Array:
        rows = basis[block]
        wanted = block * height + jnp.arange(height)[:, None] < reach[:, None, None]
        overlaps = jnp.where(wanted, partial_sums(rows, vector[:, None], 2), 0).sum(2)
        return vector - partial_sums(rows, overlaps[..., None], 1).sum(1)

    size = vector.shape[-1]
    vector = jnp.pad(vector, [(0, 0), (0, width - size)])
    if blocks == 1:
        return without(0, vector)[:, :size]
    return lax.fori_loop(0, (reach.max() + height - 1) // height, without, vector)[:, :size]


def _steep_rows(krylov: Krylov) -> Array:
    """How many rows (batch,) come before the spectrum levels off; all, if it has not yet."""
    diagonal, coupling = krylov.entries
    row = jnp.arange(len(diagonal))[:, None]
    weakest = jnp.min(coupling, 0, where=row < krylov.filled, initial=jnp.inf)
    rows = jnp.max(jnp.where(diagonal > _STEEP * weakest, row, 0), 0) + BLOCK // 2
    return jnp.where(rows + BLOCK <= krylov.filled, rows, len(diagonal))
