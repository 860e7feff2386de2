r"""The one network. Every model of both papers is a config of it.

    sensors -[stacked]- encoder -[fused]- temporal layer? - dense - logits -[vote]
    \------- branch -------/
    \-------------------------------- tower --------------------------/

A branch stacks its sensors as channels and encodes them. A tower fuses its branches and classifies.
If there are several towers, they vote. The data, feature and decision levels are the extremes: one
branch, one tower, or a tower for each sensor.

Arrays are joined with the batch as their last axis. The built-in layers work in that layout, so the
transpositions cancel when the program is compiled.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import DenyList
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.errors import InputError
from gearjax.models.fusions import Concatenate
from gearjax.models.rewrite import call_fast

# Collections into which a module may `sow` a loss.
LOSSES = ("losses", "loss", "aux_losses", "aux_loss")
LASTING = DenyList(("intermediates", *LOSSES))  # the collections that a model keeps


class Outputs(NamedTuple):
    logits: Array  # (batch, towers, classes)
    features: tuple[Array, ...]  # (batch, features) for each tower
    stages: dict[str, Array]  # (batch, values) after each stage, with all towers side by side
    # (batch, towers, sensors): what each sensor counts for in each tower. A tower's weights sum to
    # 1, or to 0 if its sensors are silent. It is None for one tower whose fusion weighs nothing.
    weights: Array | None = None
    # (batch, towers, classes): the towers' own logits, where a learnt vote has joined them to one.
    votes: Array | None = None


@dataclass(frozen=True)
class Branch:
    view: int  # which of the network's inputs it takes
    sensors: tuple[int, ...]  # those that it stacks as channels
    encoder: nn.Module | None = None  # a template: each branch gets weights of its own
    tower: int = 0
    viewed: tuple[int, ...] | None = None  # the sensors that the view holds, if not all

    def stack(self, views: Sequence[Array]) -> Array:
        """(batch, *space, channels) from the (batch, sensors, *space, channels) of each view."""
        rows = map(self.viewed.index, self.sensors) if self.viewed else self.sensors
        return jnp.concatenate([views[self.view][:, row] for row in rows], -1)


class Network(nn.Module):
    classes: int
    branches: tuple[Branch, ...]
    fusion: nn.Module = Concatenate()
    temporal: nn.Module | None = None
    hidden: int = 0
    activation: str = "relu"
    last_layer: str = "dense"
    lost_sensors: int = 0  # for how many sensors a discriminant has weights that do without one
    vote: nn.Module | None = None  # a fusion that joins the towers, in place of a fixed rule
    has_side_inputs: bool = False  # if so, they are the last view

    @property
    def sensor_count(self) -> int:
        return 1 + max(sensor for branch in self.branches for sensor in branch.sensors)

    @nn.compact
    def __call__(
        self,
        views: Sequence[Array],
        present: Array | None = None,
        train: bool = False,
        dropout_rate: ArrayLike = 0.0,
        frozen: Sequence[str] = (),
    ) -> Outputs:
        """Classifies a batch.

        Args:
            views: (batch, sensors, *space, channels) for each view.
            present: (batch, sensors), False where a sensor is silent.
            train: whether dropout and BatchNorm are in training mode.
            dropout_rate: of the features that go into the dense layer.
            frozen: names of the parts that run as in a test, even with `train`.
        """

        def trains(part: str) -> bool:
            return train and not is_within(part, frozen)

        present = jnp.ones((len(views[0]), self.sensor_count), bool) if present is None else present
        encoded = [
            self._apply(branch.encoder, f"encoder_{number}", branch.stack(views), trains)
            for number, branch in enumerate(self.branches)
        ]

        joined, features, logits, weights = [], [], [], []
        for tower in range(1 + max(branch.tower for branch in self.branches)):
            x, by_sensor = self._fuse(tower, encoded, present, trains(f"fusion_{tower}"))
            x = _side_by_side([self._apply(self.temporal, f"temporal_{tower}", x, trains)])
            joined.append(x)
            if train:
                x = dropout(self.make_rng("dropout"), x, dropout_rate)
            if self.has_side_inputs:
                x = _side_by_side([x, views[-1]])
            if self.hidden:
                x = getattr(nn, self.activation)(_dense(self.hidden, f"hidden_{tower}")(x))
            features.append(x)
            logits.append(self._logits(x, present, f"logits_{tower}"))
            weights.append(by_sensor)

        stages = {"input": _side_by_side(views)}
        if any(branch.encoder for branch in self.branches):
            stages["encoder"] = _side_by_side(encoded)
        if self.temporal:
            stages["temporal layer"] = _side_by_side(joined)
        if self.hidden:
            stages["dense layer"] = _side_by_side(features)
        by_tower = None if weights[0] is None else jnp.stack(weights, 1)
        outputs = Outputs(jnp.stack(logits, 1), tuple(features), stages, by_tower)
        return self._voted(outputs, trains("vote_0")) if self.vote and len(logits) > 1 else outputs

    def _voted(self, outputs: Outputs, train: bool) -> Outputs:
        """Joins the towers' log-probabilities, as one tower's outputs.

        No gradient flows back into the towers. Each learns alone, as under a fixed rule.
        """
        assert self.vote and outputs.weights is not None
        logs = list(lax.stop_gradient(nn.log_softmax(outputs.logits)).swapaxes(0, 1))
        has_a_say = outputs.weights.sum(-1) > 0
        joined = self.vote.copy(name="vote_0")(logs, has_a_say, train=train)
        joined, weights = joined if isinstance(joined, tuple) else (joined, has_a_say)
        if joined.shape[1:] != (self.classes,):
            # This layer starts at zero, so that the vote starts as the towers' geometric mean.
            layer = nn.Dense(self.classes, kernel_init=nn.initializers.zeros, name="logits_vote")
            mean = jnp.einsum("bt,tbc->bc", _shares(has_a_say), jnp.stack(logs))
            joined = mean + layer(_side_by_side([joined]))
        by_sensor = (_shares(weights)[..., None] * outputs.weights).sum(1, keepdims=True)
        features = (_side_by_side(outputs.features),)
        return Outputs(joined[:, None], features, outputs.stages, by_sensor, outputs.logits)

    def _apply(
        self, template: nn.Module | None, name: str, x: Array, trains: Callable[[str], bool]
    ) -> Array:
        return x if template is None else call_fast(template.copy(name=name), x, trains(name))

    def _fuse(
        self, tower: int, encoded: list[Array], present: Array, train: bool
    ) -> tuple[Array, Any]:
        """Joins one tower's branches. Also returns its part of `Outputs.weights`."""
        own = [number for number, branch in enumerate(self.branches) if branch.tower == tower]
        branches = [encoded[number] for number in own]
        if self.temporal is None:
            branches = [_side_by_side([x]) for x in branches]
        else:
            branches = _on_one_time_axis(branches)
        # (branches, sensors): which sensors each branch holds.
        holds = np.array([np.isin(range(present.shape[1]), self.branches[x].sensors) for x in own])
        heard = (present[:, None] & holds).any(-1)

        fused = self.fusion.copy(name=f"fusion_{tower}")(branches, heard, train=train)
        fused, weights = fused if isinstance(fused, tuple) else (fused, None)
        if weights is None and len(own) == len(self.branches):
            return fused, None
        shares = _shares(heard if weights is None else weights)
        by_sensor = (shares[..., None] * holds / holds.sum(1, keepdims=True)).sum(1)
        has_a_say = heard.any(1) | ~present.any(1)  # if all are silent, all towers vote
        return fused, by_sensor * has_a_say[:, None]

    def _logits(self, x: Array, present: Array, name: str) -> Array:
        if self.last_layer == "discriminant":
            return Discriminant(self.classes, self.lost_sensors, name=name)(x, present)
        return _dense(self.classes, name)(x)


class Discriminant(nn.Module):
    """A linear layer whose weights `training.discriminant` solves for.

    It has one set of weights for when all sensors work. With `lost_sensors`, it has one more for
    the loss of each of so many sensors.
    """

    classes: int
    lost_sensors: int = 0

    @nn.compact
    def __call__(self, x: Array, present: Array) -> Array:
        """(batch, classes) from (batch, features); `present` is (batch, sensors)."""
        cases, zeros = 1 + self.lost_sensors, nn.initializers.zeros
        kernel = self.param("kernel", zeros, (cases, x.shape[1], self.classes))
        scores = jnp.einsum("bf,kfc->bkc", x, kernel) + self.param(
            "bias", zeros, (cases, self.classes)
        )
        case = jnp.where(present.all(1), 0, 1 + present.argmin(1)) % cases
        return jnp.take_along_axis(scores, case[:, None, None], 1)[:, 0]


def is_within(path: str, names: Sequence[str]) -> bool:
    """Whether a path such as "encoder_0/Conv_1/bias" lies in one of the named parts or layers.

    A part's name without its number stands for that part in every branch or tower.
    """
    part, slash, rest = path.partition("/")
    spellings = f"{path}/", f"{part.rpartition('_')[0]}{slash}{rest}/"
    return any(x.startswith(f"{name}/") for x in spellings for name in names)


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
    """Shares (batch, branches) from weights (batch, ..., branches). Zeros give equal shares."""
    summed = weights.astype("f4").sum(range(1, weights.ndim - 1))
    summed = jnp.where(summed.any(-1, keepdims=True), summed, 1)
    return summed / summed.sum(-1, keepdims=True)


def _on_one_time_axis(branches: list[Array]) -> list[Array]:
    """All (batch, time, features) span the same window, so the shorter ones repeat their steps."""
    if any(x.ndim != 3 for x in branches):
        raise InputError(
            "model.temporal needs encoders that return (batch, time, features), "
            f"not {[x.shape[1:] for x in branches]} a window. Set model.temporal=None."
        )
    steps = max(x.shape[1] for x in branches)
    return [
        x if x.shape[1] == steps else x[:, np.arange(steps) * x.shape[1] // steps] for x in branches
    ]


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, kernel_init=nn.initializers.glorot_uniform(), name=name)


def _side_by_side(arrays: Sequence[Array]) -> Array:
    """Flattens each (batch, ...) array, and joins them as (batch, values)."""
    return jnp.concatenate([jnp.moveaxis(x, 0, -1).reshape(-1, len(x)) for x in arrays]).T
