"""How branches meet at the feature level. A fusion is a Flax module, called as

    fusion(branches, present, train=...)

`branches` holds a (batch, features) array for each view and sensor, or (batch, time, features)
where a temporal layer follows. `present` is (batch, branches): False where the sensor is silent.
It returns one array with the same leading axes. If it weighs the branches, it may return a pair:
that array, and the weights as (batch, branches) or (batch, time, branches).
"""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Concatenate(nn.Module):
    """The branches' features side by side, as in both papers."""

    def __call__(self, branches: Sequence[Array], present: Array, train: bool) -> Array:
        return _joined(branches)


class Gating(nn.Module):
    """Side by side, each times a gate that all branches set.

    The gates average 1. Free ones would all open fully, and tell no branch from another.
    """

    hidden: int = 16

    @nn.compact
    def __call__(
        self, branches: Sequence[Array], present: Array, train: bool
    ) -> tuple[Array, Array]:
        present = _over_time(present, branches[0])
        context = nn.tanh(nn.Dense(self.hidden)(_joined(_scaled(branches, present))))
        openings = nn.Dense(len(branches), kernel_init=nn.initializers.zeros)(context)
        gates = _softmax(openings, present) * present.sum(-1, keepdims=True)
        return _joined(_scaled(branches, gates)), gates


class Attention(nn.Module):
    """A weighted mean of the branches, each projected to one width. The weights sum to 1."""

    features: int | None = None  # by default the widest branch's, up to 256
    hidden: int = 16

    @nn.compact
    def __call__(
        self, branches: Sequence[Array], present: Array, train: bool
    ) -> tuple[Array, Array]:
        width = self.features or min(256, max(x.shape[-1] for x in branches))
        values = [nn.Dense(width)(x) for x in branches]
        key = nn.Dense(self.hidden)
        query = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)
        scores = jnp.concatenate([query(nn.tanh(key(x))) for x in values], -1)
        weights = _softmax(scores, _over_time(present, scores))
        return jnp.stack(_scaled(values, weights)).sum(0), weights


def _softmax(scores: Array, present: Array) -> Array:
    return nn.softmax(jnp.where(present, scores, jnp.finfo(scores.dtype).min))


def _joined(branches: Sequence[Array]) -> Array:
    return jnp.concatenate([x.T for x in branches]).T


def _scaled(branches: Sequence[Array], weights: Array) -> list[Array]:
    return [x * weights[..., index, None] for index, x in enumerate(branches)]


def _over_time(present: Array, like: Array) -> Array:
    return present[:, None] if like.ndim == 3 else present
