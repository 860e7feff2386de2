"""MK-MMD (Long et al., 2015): the domains' features are to have one mean under Gaussian kernels."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gearjax.training.adaptation.alignment import Both, ramp, require_features
from gearjax.training.methods import Sizes, Step

_WIDTHS = (0.25, 0.5, 1, 2, 4)  # of the kernels, in mean squared distances


@dataclass(frozen=True)
class Mmd:
    weight: float = 1.0
    needs_target = True

    def init(self, key: Array, sizes: Sizes) -> tuple[Any, Any]:
        require_features(sizes)
        return (), ()

    def loss(self, params: Any, state: Any, step: Step) -> tuple[Array, Array, Any]:
        both = Both.of(step)
        signed = jnp.where(both.is_target, -both.weight, both.weight)
        gap = sum(discrepancy(x, signed) for x in both.outputs.features)
        supervised = step.supervised(both.source_logits, step.batch)
        return supervised + self.weight * ramp(step.progress) * gap, both.source_logits, state


def discrepancy(features: Array, signed: Array) -> Array:
    """The squared MMD of (n, features). The (n,) weights sum to 1 in a domain, -1 in the other."""
    lengths = jnp.sum(features**2, 1)
    distances = jnp.maximum(lengths + lengths[:, None] - 2 * features @ features.T, 0)
    scale = lax.stop_gradient(distances.mean()) + 1e-12
    return signed @ sum(jnp.exp(-distances / (width * scale)) for width in _WIDTHS) @ signed
