"""How branches meet. A fusion is a Flax module, called as

    fusion(branches, present, train=...)

`branches` holds a (batch, features) array for each view and sensor, or (batch, time, features)
where a temporal layer follows. `present` is (batch, branches): False where the sensor is silent.
It returns one array with the same leading axes. If it weighs the branches, it may return a pair:
that array, and the weights as (batch, branches) or (batch, time, branches).

At the decision level, `branches` holds each tower's log-probabilities (batch, classes). A result of
that shape is taken as logits, and any other goes through a dense layer that corrects their mean.
"""

import math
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


class CrossAttention(nn.Module):
    """Each branch attends to all branches, at all their time steps. They end side by side.

    A branch's weight is the attention that it receives.
    """

    features: int = 32  # of each branch
    heads: int = 4

    @nn.compact
    def __call__(
        self, branches: Sequence[Array], present: Array, train: bool
    ) -> tuple[Array, Array]:
        # Each branch has a projection of its own, so a token shows which branch it is from.
        nodes = jnp.stack([nn.Dense(self.features)(x) for x in branches], -2)
        tokens = nodes.reshape(len(nodes), -1, self.features)
        audible = jnp.tile(present, tokens.shape[1] // len(branches))
        split = self.heads, math.ceil(self.features / self.heads)
        normed = nn.LayerNorm()(tokens)
        query, key, value = (nn.DenseGeneral(split)(normed) for _ in range(3))
        scores = jnp.einsum("bqhf,bkhf->bhqk", query, key) / math.sqrt(split[1])
        attention = _softmax(scores, audible[:, None, None])
        mixed = jnp.einsum("bhqk,bkhf->bqhf", attention, value)
        tokens += nn.DenseGeneral(self.features, (-2, -1))(mixed)
        tokens = nn.LayerNorm()(tokens) * audible[..., None]
        received = attention.mean((1, 2)).reshape(len(nodes), -1, len(branches)).sum(1)
        return tokens.reshape(*nodes.shape[:-2], -1), received


class Graph(nn.Module):
    """Graph convolutions (Kipf and Welling, 2017) with a node for each branch.

    All nodes are linked, by edges whose strengths are learnt. They end side by side.
    """

    features: int = 32  # of each node
    layers: int = 2

    @nn.compact
    def __call__(self, branches: Sequence[Array], present: Array, train: bool) -> Array:
        count, present = len(branches), _over_time(present, branches[0])
        nodes = jnp.stack([nn.Dense(self.features)(x) for x in branches], -2)
        edges = self.param("edges", nn.initializers.zeros, (count, count), "f4")
        linked = nn.sigmoid(edges + edges.T) * present[..., None] * present[..., None, :]
        adjacency = jnp.where(jnp.eye(count, dtype=bool), 1, linked).astype(nodes.dtype)
        scale = adjacency.sum(-1, keepdims=True) ** -0.5
        for _ in range(self.layers):
            nodes += nn.relu((scale * adjacency * scale.mT) @ nn.Dense(self.features)(nodes))
        return (nn.LayerNorm()(nodes) * present[..., None]).reshape(*nodes.shape[:-2], -1)


def _softmax(scores: Array, present: Array) -> Array:
    return nn.softmax(jnp.where(present, scores, jnp.finfo(scores.dtype).min))


def _joined(branches: Sequence[Array]) -> Array:
    return jnp.concatenate([x.T for x in branches]).T


def _scaled(branches: Sequence[Array], weights: Array) -> list[Array]:
    return [x * weights[..., index, None] for index, x in enumerate(branches)]


def _over_time(present: Array, like: Array) -> Array:
    return present[:, None] if like.ndim == 3 else present
