"""What the methods that align the source's features with the target's have in common."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gearjax.errors import InputError
from gearjax.models.network import Outputs
from gearjax.training.methods import Sizes, Step


class Both(NamedTuple):
    """The source's batch and then the target's, run as one so that BatchNorm sees both."""

    outputs: Outputs
    weight: Array  # (2 * batch,): each domain's sum to one
    is_target: Array  # (2 * batch,)

    @classmethod
    def of(cls, step: Step) -> "Both":
        assert step.target
        joined = jax.tree.map(lambda *each: jnp.concatenate(each), step.batch, step.target)
        weight = jnp.concatenate([x.weight / x.weight.sum() for x in (step.batch, step.target)])
        return cls(step.forward(joined), weight, jnp.arange(len(weight)) >= len(weight) // 2)

    @property
    def source_logits(self) -> Array:
        return jnp.split(self.outputs.logits, 2)[0]


def require_features(sizes: Sizes) -> None:
    if not sizes.learns_features:
        raise InputError(
            "This train.method aligns the features that a network learns, and this one takes its "
            "views as they are. Set train.method=matching, or give it model.hidden or an encoder."
        )


def ramp(progress: Array) -> Array:
    """Ganin's schedule from 0 to 1: features are aligned only once they mean something."""
    return jnp.tanh(5 * progress)
