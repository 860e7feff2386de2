"""Learns features without any label, for another training to start from."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from gearjax.errors import InputError
from gearjax.training.methods import Sizes, Step


@dataclass(frozen=True)
class Contrastive:
    """SimCLR (Chen et al., 2020): each window's features are to pick out another draw of it.

    It learns from the withheld windows or, where the fold has none, from the training windows.
    """

    temperature: float = 0.2
    features: int = 64  # of the projection in which the draws are compared
    uses_withheld = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        """Makes a projection for each tower."""
        if not sizes.learns_features:
            raise InputError(
                "train.method=contrastive learns features, and this model takes its views as they "
                "are. Give it model.hidden or an encoder."
            )
        examples = [jnp.zeros((1, width)) for width in sizes.features]
        keys = jax.random.split(key, len(examples))
        return list(map(self._projection().init, keys, examples)), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, None, Any]:
        batch = step.withheld or step.batch
        both = jax.tree.map(lambda *each: jnp.concatenate(each), batch, step.redraw(batch))
        loss = jnp.zeros(())
        for own, features in zip(params, step.forward(both).features, strict=True):
            projected: Any = self._projection().apply(own, features)
            loss += pairing_loss(projected, both.weight, self.temperature)
        return loss / len(params), None, state

    def _projection(self) -> nn.Module:
        return nn.Sequential([nn.Dense(2 * self.features), nn.relu, nn.Dense(self.features)])


def pairing_loss(x: Array, weight: Array, temperature: float) -> Array:
    """The cross-entropy of finding each row's partner among the other rows, by their cosines.

    In (2 * batch, features), row i and row batch + i are partners. A row of `weight` 0 is left out.
    """
    unit = x * jax.lax.rsqrt(jnp.sum(x**2, 1, keepdims=True) + 1e-12)
    is_rival = (weight > 0) & ~jnp.eye(len(x), dtype=bool)
    logits = jnp.where(is_rival, unit @ unit.T / temperature, -1e9)
    partners = jnp.roll(jnp.arange(len(x)), len(x) // 2)
    each = optax.softmax_cross_entropy_with_integer_labels(logits, partners)
    return each @ weight / weight.sum()
