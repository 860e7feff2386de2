"""The Lanczos recurrence for a batch of symmetric operators.

Each step applies the operator to the newest vector, and removes the result's part along the earlier
ones. That builds an orthonormal basis, stored as rows, in which the operator is tridiagonal. The
entries beside that matrix's diagonal are called couplings here.
"""

import math
from collections.abc import Callable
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
    """The last two vectors of the basis, from which the recurrence computes the next."""

    vector: Array  # (batch, size)
    behind: Array  # (batch, size): the previous vector, times its coupling to this one


class Krylov(NamedTuple):
    """An orthonormal basis, and the tridiagonal matrix that the operator becomes in it."""

    basis: Array  # (batch, capacity, size), the size padded to a multiple of `BLOCK`
    entries: Array  # (2, capacity, batch): the diagonal, and the coupling to the next row
    tip: Tip
    filled: Array  # rows so far; the rest are zero


def start_vector(size: int) -> np.ndarray:
    """A random unit vector, the same on every call."""
    vector = np.random.default_rng(0).normal(size=size).astype(np.float32)
    return vector / np.linalg.norm(vector)


def start(batch: int, size: int, capacity: int) -> Krylov:
    """An empty basis with room for `capacity` rows, a multiple of `BLOCK`."""
    basis = jnp.zeros((batch, capacity, BLOCK * math.ceil(size / BLOCK)), "f4")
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
        basis = lax.dynamic_update_index_in_dim(basis, vector, index, 1)
        # Rounding spoils orthogonality. Every vector is cleaned against the steep rows, where
        # errors grow fast; against the other rows, cleaning every second vector is enough.
        reach = jnp.where(count % 2 == 1, index + 1, jnp.minimum(steep, index + 1))
        diagonal, coupling, tip = step(operator, tip, basis, reach)
        entry = jnp.stack([diagonal, coupling])
        return basis, lax.dynamic_update_index_in_dim(entries, entry, index, 1), tip

    basis, entries, tip = lax.fori_loop(0, steps, fill, (krylov.basis, krylov.entries, krylov.tip))
    return Krylov(basis, entries, tip, jnp.minimum(krylov.filled + steps, size))


def step(operator: Operator, tip: Tip, basis: Array, reach: Array) -> tuple[Array, Array, Tip]:
    """One step. Returns the diagonal entry and the coupling, each (batch,), and the next tip.

    The new vector is made orthogonal to the first `reach` (batch,) rows of the basis.
    """
    image = operator(tip.vector)
    diagonal = jnp.sum(image * tip.vector, -1)
    image = outside(basis, reach, image - diagonal[:, None] * tip.vector - tip.behind)
    coupling = jnp.linalg.norm(image, axis=-1, keepdims=True)
    return diagonal, coupling[:, 0], Tip(image / coupling, tip.vector * coupling)


def outside(basis: Array, reach: Array, vector: Array) -> Array:
    """`vector` (batch, size) less its part in the first `reach` (batch,) rows of the basis."""
    batch, capacity, width = basis.shape
    # A CPU visits only the rows in reach, block by block, and unrolls its sums, since some releases
    # of XLA are several times slower at matrix-vector products or at long sums. An accelerator
    # takes all rows at once: a loop of unknown length would make it wait for the host.
    height, unroll = (BLOCK, BLOCK) if devices.on_cpu() else (capacity, 1)

    def part(row: Array | int, rows: int, column: int, columns: int) -> Array:
        # Each term slices the basis anew, since XLA would copy a block that several terms shared.
        start, shape = (np.int32(0), jnp.int32(row), np.int32(column)), (batch, rows, columns)
        return lax.dynamic_slice(basis, start, shape, allow_negative_indices=False)

    def without(block: Array | int, vector: Array) -> Array:
        top, rows, columns = block * height, height // unroll, width // unroll
        pieces = enumerate(jnp.split(vector[:, None], unroll, 2))
        sums = sum(part(top, height, i * columns, columns) * piece for i, piece in pieces)
        wanted = top + jnp.arange(height)[:, None] < reach[:, None, None]
        overlaps = jnp.where(wanted, sums, 0).sum(2, keepdims=True)
        pieces = enumerate(jnp.split(overlaps, unroll, 1))
        sums = sum(part(top + i * rows, rows, 0, width) * piece for i, piece in pieces)
        return vector - jnp.sum(sums, 1)

    size = vector.shape[-1]
    vector = jnp.pad(vector, [(0, 0), (0, width - size)])
    if height == capacity:
        return without(0, vector)[:, :size]
    return lax.fori_loop(0, (reach.max() + height - 1) // height, without, vector)[:, :size]


def _steep_rows(krylov: Krylov) -> Array:
    """How many first rows (batch,) are steep, as `_STEEP` defines; all, until enough are not."""
    diagonal, coupling = krylov.entries
    row = jnp.arange(len(diagonal))[:, None]
    weakest = jnp.min(coupling, 0, where=row < krylov.filled, initial=jnp.inf)
    rows = jnp.max(jnp.where(diagonal > _STEEP * weakest, row, 0), 0) + BLOCK // 2
    return jnp.where(rows + BLOCK <= krylov.filled, rows, len(diagonal))
