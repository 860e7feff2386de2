"""The one network. Every model of both papers is a config of it.

    view -[data]- encoder -[feature]- temporal layer? - dense - logits -[decision]

A branch is one view of one sensor; the fusion level is the place where branches meet.
Arrays are joined with the batch last: those transpositions cancel the built-in layers' own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gearjax.errors import InputError
from gearjax.models.rewrite import call_fast


class Outputs(NamedTuple):
    """There is one tower, except at the decision level, which has one for each branch."""

    logits: Array  # (batch, towers, classes)
    features: tuple[Array, ...]  # (batch, features) for each tower
    stages: dict[str, Array]  # (batch, anything) after each stage, all towers side by side


class Network(nn.Module):
    """Takes one (batch, sensors, *space, channels) array for each view."""

    classes: int
    encoders: tuple[nn.Module | None, ...]  # one for each view; each sensor gets its own weights
    fusion_level: str = "feature"
    temporal: nn.Module | None = None
    dropout: float = 0.0
    hidden: int = 0
    activation: str = "relu"

    @nn.compact
    def __call__(self, views: Sequence[Array], train: bool = False) -> Outputs:
        encoded: list[Array] = []
        for view, encoder in zip(views, self.encoders, strict=True):
            sensors = list(jnp.unstack(view, axis=1))
            for x in [jnp.concatenate(sensors, -1)] if self.fusion_level == "data" else sensors:
                encoded.append(self._apply(encoder, f"encoder_{len(encoded)}", x, train))

        towers = [[x] for x in encoded] if self.fusion_level == "decision" else [encoded]
        joined = [self._join(tower, f"temporal_{i}", train) for i, tower in enumerate(towers)]
        features = tuple(self._hidden(x, f"hidden_{i}", train) for i, x in enumerate(joined))
        logits = [_dense(self.classes, f"logits_{i}")(x) for i, x in enumerate(features)]

        stages = {"input": _side_by_side(views)}
        if any(self.encoders):
            stages["encoder"] = _side_by_side(encoded)
        if self.temporal:
            stages["temporal layer"] = _side_by_side(joined)
        if self.hidden:
            stages["dense layer"] = _side_by_side(features)
        return Outputs(jnp.stack(logits, 1), features, stages)

    def _apply(self, template: nn.Module | None, name: str, x: Array, train: bool) -> Array:
        return x if template is None else call_fast(template.copy(name=name), x, train)

    def _join(self, branches: list[Array], name: str, train: bool) -> Array:
        if self.temporal is None:
            return _side_by_side(branches)
        if any(x.ndim != 3 or x.shape[1] != branches[0].shape[1] for x in branches):
            raise InputError(
                "model.temporal needs encoders that return (batch, time, features) of one length, "
                f"not {[x.shape[1:] for x in branches]} a window. Set model.temporal=None."
            )
        joined = jnp.concatenate([x.T for x in branches]).T
        return _side_by_side([self._apply(self.temporal, name, joined, train)])

    def _hidden(self, x: Array, name: str, train: bool) -> Array:
        if train and self.dropout:
            x = dropout(self.make_rng("dropout"), x, self.dropout)
        return getattr(nn, self.activation)(_dense(self.hidden, name)(x)) if self.hidden else x


def dropout(key: Array, x: Array, rate: float) -> Array:
    """Inverted dropout on (batch, features) that draws as few random bits as the rate needs."""
    width = 1 if rate == 0.5 else 16
    shifts = jnp.arange(0, 32, width, dtype="u4")
    words = jax.random.bits(key, (-(-x.shape[1] // len(shifts)), len(x)), "u4")
    draws = (words >> shifts[:, None, None] & 2**width - 1).reshape(-1, len(x))[: x.shape[1]]
    return jnp.where(draws >= round(rate * 2**width), x.T / (1 - rate), 0).T


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, kernel_init=nn.initializers.glorot_uniform(), name=name)


def _side_by_side(arrays: Sequence[Array]) -> Array:
    return jnp.concatenate([jnp.moveaxis(x, 0, -1).reshape(-1, len(x)) for x in arrays]).T
