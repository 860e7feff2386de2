"""The one network. Every model of both papers is a config of it.

    view -[data]- encoder -[feature]- temporal layer? - dense - logits -[decision]

A branch is one view of one sensor; the fusion level is the place where branches meet.
Arrays are joined with the batch last: those transpositions cancel the built-in layers' own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import DenyList
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.config.sections import Model
from gearjax.errors import InputError
from gearjax.models.discriminant import Discriminant
from gearjax.models.fusions import Concatenate
from gearjax.models.rewrite import call_fast

_DEFAULTS = Model()
# Collections into which a module may `sow` a loss.
LOSSES = ("losses", "loss", "aux_losses", "aux_loss")
LASTING = DenyList(("intermediates", *LOSSES))  # the collections that a model keeps


class Outputs(NamedTuple):
    """There is one tower, except at the decision level, which has one for each branch."""

    logits: Array  # (batch, towers, classes)
    features: tuple[Array, ...]  # (batch, features) for each tower
    stages: dict[str, Array]  # (batch, anything) after each stage, all towers side by side
    # (batch, branches), each row summing to 1; None where the fusion weighs nothing.
    weights: Array | None = None


class Network(nn.Module):
    classes: int
    encoders: tuple[nn.Module | None, ...]  # one for each view; each sensor gets its own weights
    fusion_level: str = _DEFAULTS.fusion_level
    fusion: nn.Module = Concatenate()
    temporal: nn.Module | None = None
    hidden: int = _DEFAULTS.hidden
    activation: str = _DEFAULTS.activation
    last_layer: str = _DEFAULTS.last_layer

    @nn.compact
    def __call__(
        self,
        views: Sequence[Array],
        present: Array | None = None,
        train: bool = False,
        dropout_rate: ArrayLike = 0.0,
    ) -> Outputs:
        """`views` are (batch, sensors, *space, channels); `present` is (batch, sensors)."""
        encoded: list[Array] = []
        for view, encoder in zip(views, self.encoders, strict=True):
            sensors = list(jnp.unstack(view, axis=1))
            for x in [jnp.concatenate(sensors, -1)] if self.fusion_level == "data" else sensors:
                encoded.append(self._apply(encoder, f"encoder_{len(encoded)}", x, train))

        present = jnp.ones(views[0].shape[:2], bool) if present is None else present
        by_branch = jnp.tile(present, len(views))
        towers, weights = encoded, None
        if self.fusion_level == "feature":
            fused, weights = self._fuse(encoded, by_branch, train)
            towers = [fused]
        elif self.fusion_level == "decision":
            weights = _shares(by_branch)
        joined = [self._read(tower, f"temporal_{i}", train) for i, tower in enumerate(towers)]
        dropped = [self._drop(x, dropout_rate) for x in joined] if train else joined
        features = tuple(self._hidden(x, f"hidden_{i}") for i, x in enumerate(dropped))
        logits = [self._logits(x, present, f"logits_{i}") for i, x in enumerate(features)]

        stages = {"input": _side_by_side(views)}
        if any(self.encoders):
            stages["encoder"] = _side_by_side(encoded)
        if self.temporal:
            stages["temporal layer"] = _side_by_side(joined)
        if self.hidden:
            stages["dense layer"] = _side_by_side(features)
        return Outputs(jnp.stack(logits, 1), features, stages, weights)

    def _apply(self, template: nn.Module | None, name: str, x: Array, train: bool) -> Array:
        return x if template is None else call_fast(template.copy(name=name), x, train)

    def _fuse(
        self, branches: list[Array], present: Array, train: bool
    ) -> tuple[Array, Array | None]:
        if self.temporal is None:
            branches = [_side_by_side([x]) for x in branches]
        else:
            _require_sequences(branches)
        fused = self.fusion.copy(name="fusion_0")(branches, present, train=train)
        return (fused[0], _shares(fused[1])) if isinstance(fused, tuple) else (fused, None)

    def _read(self, x: Array, name: str, train: bool) -> Array:
        if self.temporal is not None:
            _require_sequences([x])
        return _side_by_side([self._apply(self.temporal, name, x, train)])

    def _drop(self, x: Array, rate: ArrayLike) -> Array:
        return dropout(self.make_rng("dropout"), x, rate)

    def _hidden(self, x: Array, name: str) -> Array:
        return getattr(nn, self.activation)(_dense(self.hidden, name)(x)) if self.hidden else x

    def _logits(self, x: Array, present: Array, name: str) -> Array:
        if self.last_layer == "discriminant":
            return Discriminant(self.classes, name=name)(x, present)
        return _dense(self.classes, name)(x)


def dropout(key: Array, x: Array, rate: ArrayLike) -> Array:
    """Inverted dropout on (batch, features) that draws as few random bits as the rate needs."""
    batch, features = x.shape
    rate = jnp.asarray(rate, "f4")

    def kept(bits: int) -> Array:
        shifts = jnp.arange(0, 32, bits, dtype="u4")
        words = jax.random.bits(key, (math.ceil(features / len(shifts)), batch), "u4")
        draws = (words >> shifts[:, None, None]) & (2**bits - 1)
        return draws.reshape(-1, batch)[:features] >= jnp.round(rate * 2**bits).astype("u4")

    masks = [lambda: jnp.ones((features, batch), bool), lambda: kept(1), lambda: kept(16)]
    mask = lax.switch(jnp.select([rate == 0, rate == 0.5], [0, 1], 2), masks)
    return jnp.where(mask, x.T * (1 / (1 - rate)).astype(x.dtype), 0).T


def _shares(weights: Array) -> Array:
    """(batch, branches) from (batch, ..., branches). A row of zeros gets equal shares."""
    summed = weights.astype("f4").sum(range(1, weights.ndim - 1))
    summed = jnp.where(summed.any(-1, keepdims=True), summed, 1)
    return summed / summed.sum(-1, keepdims=True)


def _require_sequences(branches: list[Array]) -> None:
    if any(x.ndim != 3 or x.shape[1] != branches[0].shape[1] for x in branches):
        raise InputError(
            "model.temporal needs encoders that return (batch, time, features) of one length, "
            f"not {[x.shape[1:] for x in branches]} a window. Set model.temporal=None."
        )


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, kernel_init=nn.initializers.glorot_uniform(), name=name)


def _side_by_side(arrays: Sequence[Array]) -> Array:
    return jnp.concatenate([jnp.moveaxis(x, 0, -1).reshape(-1, len(x)) for x in arrays]).T
