"""Denoising by a truncated SVD of each window's Hankel matrix, H[i, j] = x[i + j].

The matrix is rarely built. Its product with a vector is a correlation, which an FFT computes, and
`lanczos` finds the leading singular vectors from such products alone.
"""

from concurrent.futures import Future
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from threadpoolctl import threadpool_limits

from gearjax.errors import InputError
from gearjax.runtime import devices
from gearjax.signal import chunks, lanczos
from gearjax.signal.chunks import in_chunks, is_traced, on_every_core

_SIGNIFICANT_PEAK = 0.01  # of the largest peak in the difference spectrum


def hankel_denoise(x: ArrayLike, *, rank: int | str = 80) -> Array:
    """Keeps the top singular triplets of each window's Hankel matrix and averages anti-diagonals.

    Args:
        x: (..., time), in any unit. The matrix is time // 2 by time - time // 2 + 1.
        rank: how many triplets to keep, or "auto" for each window's own `auto_rank`.

    Returns:
        (..., time) in float32, within 1e-3 of a float64 SVD, relative to the window's norm.

    Example:
        >>> hankel_denoise(jnp.ones((8, 256)), rank=20).shape
        (8, 256)
    """
    if rank != "auto" and not (isinstance(rank, int | np.integer) and rank > 0):
        raise InputError(f'rank must be a positive whole number or "auto", not {rank!r}.')
    x = jnp.asarray(x, "f4") if is_traced(x) else np.asarray(x, "f4")
    if x.size == 0 or _keeps_all(x.shape[-1], rank):
        return jnp.asarray(x)
    if not isinstance(x, np.ndarray):
        return _traced(x, rank)
    with threadpool_limits(1):  # chunks already run on every core, so LAPACK gets one thread
        return on_every_core(_denoise, x, _chunk_size(x.shape[-1], rank), rank)


def prepare(length: int, rank: int | str) -> Future | None:
    """Starts to compile `hankel_denoise` for that length; None if the rank would remove nothing."""
    if _keeps_all(length, rank):
        return None
    return chunks.prepare(_denoise, (_chunk_size(length, rank), length), rank)


@jax.jit
def singular_values(x: ArrayLike) -> Array:
    """The singular values of each window's Hankel matrix, largest first.

    `x` is (..., time). The result is (..., time // 2), in the unit of `x`.

    Example:
        >>> singular_values(jnp.ones((8, 256))).shape
        (8, 128)
    """
    x = jnp.asarray(x, "f4")
    values = lax.map(lambda row: jnp.linalg.svdvals(_matrix(row)), x.reshape(-1, x.shape[-1]))
    return values.reshape(*x.shape[:-1], -1)


@jax.jit
def difference_spectrum(values: Array) -> Array:
    """The drop in energy from each singular value to the next, as a share of the total energy.

    `values` and the result are (..., order). The energy of a singular value is its square.

    Example:
        >>> difference_spectrum(jnp.array([1.0, 1.0, 0.0])).tolist() == [0, 0.5, 0]
        True
    """
    energy = (values / jnp.maximum(values[..., :1], 1e-30)) ** 2
    return -jnp.diff(energy, append=0.0) / jnp.maximum(energy.sum(-1, keepdims=True), 1)


@jax.jit
def auto_rank(values: Array) -> Array:
    """The rank at the last peak of the `difference_spectrum` that is above 1 % of the largest.

    `values` are (..., order) singular values, largest first. The result is (...) whole numbers.

    Example:
        >>> int(auto_rank(jnp.array([9.0, 8.0, 0.2, 0.1])))
        2
    """
    drops = difference_spectrum(values)
    significant = drops > _SIGNIFICANT_PEAK * drops.max(-1, keepdims=True)
    return jnp.max(significant * jnp.arange(1, values.shape[-1] + 1), -1)


@partial(jax.jit, static_argnames="rank")
def _traced(x: Array, rank: int | str) -> Array:
    return _differentiable(x, rank)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _differentiable(x: Array, rank: int | str) -> Array:
    size = _chunk_size(x.shape[-1], rank)
    lifted = jax.custom_batching.custom_vmap(lambda x: in_chunks(partial(_denoise, rank), x, size))
    # Under `vmap`, treat the new axis as more windows. JAX's own rule would run all chunks at once,
    # and both branches of every conditional.
    lifted.def_vmap(lambda _size, _batched, x: (lifted(x), True))
    return lifted(x)


@_differentiable.defjvp
def _derivative(
    rank: int | str, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """JAX cannot differentiate Lanczos' loops, so a full eigendecomposition stands in for them."""
    smooth = partial(in_chunks, partial(_first_order, rank=rank), size=1)
    return _traced(primals[0], rank), jax.jvp(smooth, primals, tangents)[1]


def _first_order(x: Array, rank: int | str) -> Array:
    """A function with the value and the derivative of `_denoise` at `x`, which is (chunk, time).

    A rotation among the kept eigenvectors leaves the result as it is. So only their rotations
    towards the dropped ones are computed, which avoids dividing by the gaps between kept values.
    """
    matrix = _matrix(x)
    gram = lanczos.einsum("bik,bjk->bij", matrix, matrix)
    energies, vectors = jnp.linalg.eigh(lax.stop_gradient(gram))
    values = jnp.sqrt(jnp.maximum(energies[:, ::-1], 0))
    count = auto_rank(values)[:, None] if isinstance(rank, str) else jnp.full((len(x), 1), rank)
    kept = jnp.arange(energies.shape[-1])[::-1] < count
    gaps = energies[:, :, None] - energies[:, None]
    across = kept[:, :, None] & ~kept[:, None] & (gaps > 0)
    change = lanczos.einsum("bij,bjk->bik", gram - lax.stop_gradient(gram), vectors)
    turns = lanczos.einsum("bji,bjk->bik", vectors, change) / jnp.where(across, gaps, jnp.inf)
    turned = vectors.mT + lanczos.einsum("bik,bjk->bij", turns, vectors)
    return _project(x, turned * kept[..., None])


def _keeps_all(length: int, rank: int | str) -> bool:
    return (1 if isinstance(rank, str) else rank) >= length // 2


def _chunk_size(length: int, rank: int | str) -> int:
    """Windows to denoise at once: few on a CPU, to stay in its cache; many on an accelerator."""
    if rank != "auto":
        return max(1, (2**13 if devices.on_cpu() else 2**19) // length)
    # On a CPU, a batched `eigh` waits on XLA's own threads, and can deadlock them.
    return 1 if devices.on_cpu() else max(1, 2**26 // length**2)


def _denoise(rank: int | str, x: Array) -> Array:
    """Denoises (chunk, time)."""
    peak = jnp.max(jnp.abs(x), -1, keepdims=True)
    x /= jnp.where(peak > 0, peak, 1)
    vectors = _auto_vectors(x) if isinstance(rank, str) else _leading_vectors(x, int(rank))
    return _project(x, vectors) * peak


def _leading_vectors(x: Array, rank: int) -> Array:
    """Left singular vectors (chunk, rank, rows), by Lanczos or, where its checks fail, an SVD."""
    rows = x.shape[-1] // 2
    transform = _transform(x)

    def gram(vectors: Array) -> Array:
        return _correlate(transform, _correlate(transform, vectors, x.shape[-1] - rows + 1), rows)

    def redo_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
        vectors, failed = state
        index = failed.argmax()
        exact = jnp.linalg.svd(_matrix(x[index]), full_matrices=False)[0][:, :rank].T
        return vectors.at[index].set(exact), failed.at[index].set(False)

    vectors, sound = lanczos.leading_vectors(gram, _own_noise(x, rows), rank)
    has_signal = jnp.sum(x**2, -1) > 0  # neither silent nor NaN
    vectors = jnp.where(has_signal[:, None, None], vectors, 0)
    state = vectors, has_signal & ~sound
    return lax.while_loop(lambda state: state[1].any(), redo_one, state)[0]


def _own_noise(x: Array, size: int) -> Array:
    """White noise (chunk, size), chosen by each window's bits: repeatable, but unlike others'."""
    choices = 8191  # a prime, so that every bit counts
    noise = np.random.default_rng(1).standard_normal(choices + size, np.float32)
    starts = jnp.sum(lax.bitcast_convert_type(x, "u4"), -1) % choices
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(noise, start, size))(starts)


def _auto_vectors(x: Array) -> Array:
    """Left singular vectors (chunk, rows, rows), with zeros for those beyond the `auto_rank`.

    That rank lies at a wide gap between singular values, where `eigh` of H Hᵀ is accurate enough.
    """
    matrix = _matrix(x)
    energies, vectors = jnp.linalg.eigh(lanczos.einsum("bik,bjk->bij", matrix, matrix))
    rank = auto_rank(jnp.sqrt(jnp.maximum(energies[:, ::-1], 0)))
    kept = jnp.arange(energies.shape[-1])[::-1] < rank[:, None]
    return vectors.mT * kept[..., None]


def _project(x: Array, vectors: Array) -> Array:
    """Anti-diagonal means of U Uᵀ H, as convolutions; `vectors` is Uᵀ: (chunk, rank, rows)."""
    length, rows = x.shape[-1], vectors.shape[-1]
    transform, size = _transform(x)[:, None], _fft_size(length)
    weights = _correlate(transform, vectors, length - rows + 1)
    sums = jnp.fft.irfft(jnp.sum(jnp.fft.rfft(vectors, size) * jnp.fft.rfft(weights, size), 1))
    counts = np.convolve(np.ones(rows, "f4"), np.ones(length - rows + 1, "f4"))
    return sums[:, :length] / counts


def _matrix(x: Array) -> Array:
    rows = x.shape[-1] // 2
    return x[..., jnp.arange(rows)[:, None] + jnp.arange(x.shape[-1] - rows + 1)]


def _fft_size(length: int) -> int:
    return 1 << (length - 1).bit_length()


def _transform(x: Array) -> Array:
    return jnp.fft.rfft(x, _fft_size(x.shape[-1]))


def _correlate(transform: Array, vectors: Array, length: int) -> Array:
    """H @ vector for each of `vectors`, where `transform` is the FFT of the window that makes H."""
    size = 2 * (transform.shape[-1] - 1)
    return jnp.fft.irfft(transform * jnp.conj(jnp.fft.rfft(vectors, size)))[..., :length]
