"""Methods that adapt to a new condition by making its features look like the source's."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from gearjax.errors import InputError
from gearjax.training.methods import Both, Sizes, Step

_WIDTHS = (0.25, 0.5, 1, 2, 4)  # of MMD's kernels, in mean squared distances


class AdaBn:
    """Li et al. (2016): BatchNorm keeps the target's statistics in place of the source's."""

    needs_target = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        if not sizes.has_statistics:
            raise InputError(
                "train.method=adabn changes BatchNorm's statistics, and this model has none. "
                "Set model.encoder.batch_norm=True, or choose another method."
            )
        return (), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        logits = step.forward(step.batch, track=False).logits
        step.forward(step.target)
        return step.supervised(logits, step.batch), logits, state


@dataclass(frozen=True)
class Mmd:
    """Long et al. (2015): both conditions' features are to have one mean under Gaussian kernels."""

    weight: float = 1.0
    needs_target = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        _require_features(sizes)
        return (), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        both = Both.of(step)
        signed = jnp.where(both.is_target, -both.weight, both.weight)
        gap = sum(discrepancy(x, signed) for x in both.outputs.features)
        step.log("discrepancy", jnp.asarray(gap))
        supervised = step.supervised(both.source_logits, step.batch)
        return supervised + self.weight * _ramp(step.progress) * gap, both.source_logits, state


@dataclass(frozen=True)
class Dann:
    """Ganin et al. (2016): the features are to fool a critic that tells the conditions apart."""

    weight: float = 1.0
    hidden: int = 256  # the width of the critic's two layers
    needs_target = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        """Makes a critic for each tower."""
        _require_features(sizes)
        logits = jnp.zeros((1, sizes.classes))
        shown = [self.shown(jnp.zeros((1, width)), logits) for width in sizes.features]
        return list(map(self._critic().init, jax.random.split(key, len(shown)), shown)), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        both, strength = Both.of(step), self.weight * _ramp(step.progress)
        loss = step.supervised(both.source_logits, step.batch)
        for tower, features in enumerate(both.outputs.features):
            shown = self.shown(_reverse_gradient(features, strength), both.outputs.logits[:, tower])
            guesses: Any = self._critic().apply(params[tower], shown)
            errors = optax.sigmoid_binary_cross_entropy(guesses[:, 0], both.is_target)
            step.log("critic_loss", critic_loss := errors @ both.weight / 2)
            loss += critic_loss
        return loss, both.source_logits, state

    def shown(self, features: Array, logits: Array) -> Array:
        """What the critic sees of (batch, features) and (batch, classes)."""
        return features

    def _critic(self) -> nn.Module:
        first, second = nn.Dense(self.hidden), nn.Dense(self.hidden)
        return nn.Sequential([first, nn.relu, second, nn.relu, nn.Dense(1)])


class Cdan(Dann):
    """Long et al. (2018): DANN, with a critic that also sees which class is predicted."""

    def shown(self, features: Array, logits: Array) -> Array:
        probabilities = lax.stop_gradient(jax.nn.softmax(logits))
        return (probabilities[:, :, None] * features[:, None]).reshape(len(features), -1)


def discrepancy(features: Array, signed: Array) -> Array:
    """The squared MMD of (n, features). The (n,) weights sum to 1 in one set, -1 in the other."""
    lengths = jnp.sum(features**2, 1)
    distances = jnp.maximum(lengths + lengths[:, None] - 2 * features @ features.T, 0)
    scale = lax.stop_gradient(distances.mean()) + 1e-12
    return signed @ sum(jnp.exp(-distances / (width * scale)) for width in _WIDTHS) @ signed


def _reverse_gradient(x: Array, strength: Array) -> Array:
    """Returns `x` itself, with its gradient multiplied by -strength."""
    return lax.stop_gradient(x) - strength * (x - lax.stop_gradient(x))


def _ramp(progress: Array) -> Array:
    """Ganin's schedule from 0 to 1, so that features are aligned only once they mean something."""
    return jnp.tanh(5 * progress)


def _require_features(sizes: Sizes) -> None:
    if not sizes.learns_features:
        raise InputError(
            "This train.method aligns the features that a network learns, and this one takes its "
            "views as they are. Set train.method=matching, or give it model.hidden or an encoder."
        )
