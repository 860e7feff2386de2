"""AdaBN (Li et al., 2016): BatchNorm keeps the target's statistics in place of the source's."""

from typing import Any

from jax import Array

from gearjax.errors import InputError
from gearjax.training.methods import Sizes, Step


class AdaBn:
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
