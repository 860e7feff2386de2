"""Leading eigenvectors of a batch of operators H Hᵀ, by Lanczos iteration that checks itself.

`krylov` grows a basis, and `tridiagonal` solves the small eigenproblem in it. This module decides
when to stop: when the residuals are small, and a second iteration from a random vector, the probe,
finds no eigenvector that the first one missed.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gearjax.signal import krylov, tridiagonal
from gearjax.signal.krylov import Krylov, Operator, Tip

einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)

# The largest error allowed in the projection of H, relative to the norm of H. It is compared with
# an estimate that lies well above the true error.
_TOLERANCE = 3e-4
# A bound on the chance that the probe overlooks an eigenvector which the iteration has missed.
_OVERSIGHT = 1e-3
_PROBE_STEPS = 64


class Ritz(NamedTuple):
    """The best approximations to the leading eigenpairs in the first `steps` rows of a basis."""

    shares: Array  # (batch, rank): the eigenvalues, as shares of the trace
    coordinates: Array  # (batch, capacity, rank)
    cut: Array  # (batch,): halfway from the last wanted eigenvalue to the next
    link: Array  # (batch, size): the next Lanczos vector, the only one coupled to the basis
    feedback: Array  # (batch,): what the basis adds to the operator along `link`, at the cut
    steps: Array  # (batch,)
    error: Array  # (batch,), NaN where the iteration broke down


def leading_vectors(operator: Operator, probe: Array, rank: int) -> tuple[Array, Array]:
    """The top `rank` eigenvectors (batch, rank, size), and which sets passed every check (batch,).

    `probe` is (batch, size) of white noise, drawn anew for each operator.
    """
    basis, ritz = _converge(operator, probe, rank)
    vectors = einsum("bkr,bkn->brn", ritz.coordinates, basis)[..., : probe.shape[-1]]
    # Vectors with close eigenvalues are not quite orthogonal. One Newton-Schulz step mends that.
    overlap = einsum("brn,bsn->brs", vectors, vectors) - jnp.eye(rank, dtype="f4")
    vectors -= einsum("brs,bsn->brn", overlap / 2, vectors)
    leaning = jnp.sum(ritz.shares * jnp.sum(overlap**2, -1) ** 2, -1)
    return vectors, (ritz.error < _TOLERANCE) & (leaning < _TOLERANCE**2)


def _converge(operator: Operator, probe: Array, rank: int) -> tuple[Array, Ritz]:
    """Grows the basis until each operator passes its checks, or there is no more room.

    Real spectra have no gap at the cut, so no fixed number of steps is right for all of them.
    """
    batch, size = probe.shape
    spare = max(rank, 40)
    stretch = krylov.BLOCK * math.ceil(spare / 40)  # steps from one check to the next
    fewest, most = min(rank + spare, size), min(rank + round(3.4 * spare), size)
    capacity = stretch * math.ceil(most / stretch)

    def unfinished(space: Krylov, ritz: Ritz) -> Array:
        return (space.filled < most) & jnp.any(ritz.error >= _TOLERANCE)

    def check(space: Krylov, ritz: Ritz) -> Ritz:
        # An operator that has converged keeps its result, which thus never depends on how long the
        # rest of the batch takes.
        keep = partial(jax.vmap(jnp.where), ritz.error < _TOLERANCE)
        ritz = jax.tree.map(keep, ritz, _approximate(space, rank))
        due = ~unfinished(space, ritz) & (ritz.error < _TOLERANCE) & (ritz.steps < size)
        missed = _may_have_missed(operator, space.basis, ritz, probe, due)
        return ritz._replace(error=jnp.where(missed, 1, ritz.error))

    def go_on(state: tuple[Krylov, Ritz]) -> tuple[Krylov, Ritz]:
        space, ritz = krylov.extend(operator, state[0], stretch), state[1]
        return space, lax.cond(space.filled < fewest, lambda: ritz, lambda: check(space, ritz))

    ones = partial(jnp.ones, dtype="f4")
    nothing = Ritz(
        shares=ones((batch, rank)),
        coordinates=ones((batch, capacity, rank)),
        cut=ones(batch),
        link=ones((batch, size)),
        feedback=ones(batch),
        steps=jnp.zeros(batch, "i4"),
        error=ones(batch),
    )
    first = krylov.start(batch, size, capacity), nothing
    space, ritz = lax.while_loop(lambda state: unfinished(*state), go_on, first)
    return space.basis, ritz


def _approximate(space: Krylov, rank: int) -> Ritz:
    """The approximate eigenpairs in the basis so far, with an error estimated from residuals."""
    diagonal, coupling = space.entries[..., None]
    row = jnp.arange(len(diagonal))[:, None, None]
    trace = jnp.sum(diagonal, 0, where=row < space.filled)
    last = space.filled - 1
    leak = coupling[last] / trace
    # Unfilled rows get -1 and no coupling, so that they lie below every true eigenvalue.
    diagonal = jnp.where(row <= last, diagonal / trace, -1)
    coupling = jnp.where(row < last, coupling / trace, 0)
    values = tridiagonal.eigenvalues(diagonal, coupling, space.filled, rank + 1)
    coordinates = tridiagonal.eigenvectors(diagonal, coupling, values)
    residuals = jnp.abs(leak * coordinates[last]) + 2e-7 * values
    gaps = values[:, :rank] - (values + residuals)[:, rank:]
    angles = residuals[:, :rank] / jnp.maximum(gaps, residuals[:, :rank])
    # The cut has a floor: even if all eigenvalues below it were missed, the error would be allowed.
    cut = jnp.maximum(values[:, -2:].mean(-1, keepdims=True), _TOLERANCE**2 / rank)
    pivot, _ = tridiagonal.factorise(diagonal, coupling, space.filled, cut)
    return Ritz(
        shares=values[:, :rank],
        coordinates=coordinates[..., :rank].swapaxes(0, 1),
        cut=(trace * cut)[:, 0],
        link=space.tip.vector,
        feedback=(trace * leak**2 / -pivot)[:, 0],
        steps=jnp.full(len(values), space.filled),
        error=jnp.sqrt(jnp.sum(values[:, :rank] * angles**2, -1)),
    )


def _may_have_missed(
    operator: Operator, basis: Array, ritz: Ritz, probe: Array, due: Array
) -> Array:
    """(batch,): True for each operator that is `due` and may have an eigenvector still unfound.

    Residuals cannot show an eigenvector that the start vector lacks, or nearly lacks. So a second
    iteration starts from the random `probe`, on the operator's Schur complement outside the basis.
    By the law of inertia, nothing was missed if that complement has no eigenvalue above the cut.

    This iteration's latest unit vector is a polynomial of the complement, times the probe. While
    all the polynomial's roots lie below the cut, it magnifies any eigenvector above the cut by at
    least `gain`. The probe can then have held at most 1 / gain of such a vector. Once the gain is
    large, that is too unlikely for a random probe, and the check is passed.
    """
    batch, size = probe.shape
    enough = math.sqrt(size) / _OVERSIGHT
    reach = jnp.where(due, ritz.steps, 0)

    def complement(vector: Array) -> Array:
        along = ritz.feedback * jnp.sum(ritz.link * vector, -1)
        return operator(vector) + along[:, None] * ritz.link

    def undecided(gain: Array) -> Array:
        return due & (gain > 0) & (gain < enough)

    def unfinished(state: tuple) -> Array:
        count, *_, gain = state
        return (count < _PROBE_STEPS) & undecided(gain).any()

    def go_on(state: tuple) -> tuple:
        count, tip, coupling, pivot, gain = state
        diagonal, next_coupling, tip = krylov.step(complement, tip, basis, reach)
        pivot = tridiagonal.next_pivot(pivot, diagonal, coupling, ritz.cut)
        # A root above the cut makes the pivot positive, and so the gain negative.
        gain = jnp.where(undecided(gain), gain * -pivot / next_coupling, gain)
        return count + 1, tip, next_coupling, pivot, gain

    vector = krylov.outside(basis, reach, probe)
    tip = Tip(vector / jnp.linalg.norm(vector, axis=-1, keepdims=True), jnp.zeros_like(vector))
    ones = jnp.ones(batch, "f4")
    gain = lax.while_loop(unfinished, go_on, (0, tip, 0 * ones, ones, ones))[-1]
    return due & ~(gain >= enough)
