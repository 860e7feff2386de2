"""DANN (Ganin et al., 2016): the features are to fool a critic that tells the domains apart."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from gearjax.training.adaptation.alignment import Both, ramp, require_features
from gearjax.training.methods import Sizes, Step


@dataclass(frozen=True)
class Dann:
    weight: float = 1.0
    hidden: int = 256  # of the critic's two layers
    needs_target = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        """A critic for each tower."""
        require_features(sizes)
        logits = jnp.zeros((1, sizes.classes))
        shown = [self.shown(jnp.zeros((1, width)), logits) for width in sizes.features]
        return list(map(self._critic().init, jax.random.split(key, len(shown)), shown)), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        both, strength = Both.of(step), self.weight * ramp(step.progress)
        loss = step.supervised(both.source_logits, step.batch)
        for tower, features in enumerate(both.outputs.features):
            shown = self.shown(reverse_gradient(features, strength), both.outputs.logits[:, tower])
            guesses: Any = self._critic().apply(params[tower], shown)
            errors = optax.sigmoid_binary_cross_entropy(guesses[:, 0], both.is_target)
            loss += errors @ both.weight / 2
        return loss, both.source_logits, state

    def shown(self, features: Array, logits: Array) -> Array:
        """What the critic sees of (batch, features) and (batch, classes)."""
        return features

    def _critic(self) -> nn.Module:
        first, second = nn.Dense(self.hidden), nn.Dense(self.hidden)
        return nn.Sequential([first, nn.relu, second, nn.relu, nn.Dense(1)])


def reverse_gradient(x: Array, strength: Array) -> Array:
    """`x` itself, with its gradient multiplied by -strength."""
    return lax.stop_gradient(x) - strength * (x - lax.stop_gradient(x))
