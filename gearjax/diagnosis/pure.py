"""The whole model as JAX operations: what `Model.apply` traces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.data import rates
from gearjax.data.context import Context
from gearjax.errors import InputError
from gearjax.evaluation.heads import Classifier
from gearjax.runs.records import Card
from gearjax.training.ensemble import Ensemble, Inferred
from gearjax.training.learner import Variables


@dataclass(frozen=True, eq=False)
class Pure:
    card: Card
    ensemble: Ensemble
    classifier: Classifier
    refuse_edits: Callable[[], None]  # called whenever the network is traced

    def scores(self, windows: Array, context: Context) -> Array:
        """The head's (windows, scores), by all seeds, from raw (windows, sensors, time)."""
        if jax.export.is_symbolic_dim(windows.shape[0]):  # layers need to know their batch's size
            return lax.map(self._of_one, (windows, context))
        outputs = self._compiled(self.ensemble.variables, windows, context)
        each = [self.classifier.seed_scores(outputs, x) for x in self.ensemble.places]
        return jnp.stack(each).mean(0)

    def joined(self, sensors: Mapping[str, ArrayLike], window: int) -> Array:
        """(windows, sensors, window) from each sensor's (windows, time) at its own rate."""
        rows, card = [], self.card
        for name, stride in zip(card.sensors, card.strides or [1] * len(card.sensors), strict=True):
            x = jnp.asarray(sensors.get(name, ()), "f4")
            if x.shape[1:] != (window // stride,):
                raise InputError(
                    f"The windows of {name} must be (windows, {window // stride}), not {x.shape}."
                )
            rows.append(
                x[:, (np.arange(window) // stride).clip(max=x.shape[1] - 1)] if stride > 1 else x
            )
        return jnp.stack(rows, 1)

    def _of_one(self, one: tuple[Array, Context]) -> Array:
        return self.scores(*jax.tree.map(lambda x: x[None], one))[0]

    @cached_property
    def _compiled(self) -> Callable[[Variables, Array, Context], Inferred]:
        return jax.jit(self._outputs)

    def _outputs(self, variables: Variables, windows: Array, context: Context) -> Inferred:
        with jax.core.eval_context():
            self.refuse_edits()
        steps, card = self.ensemble.preprocess, self.card
        x = windows - windows[..., :1]  # so that a flat line is exactly zero
        if card.band and card.sample_rate:
            x = _confined(x, card.band / (card.sample_rate / 2))
        if card.levelled:
            x = rates.levelled(x)
        inputs = steps.inputs(self.ensemble.scalers, steps.denoise(steps.centre(x)), context)

        def run(own: Variables) -> Inferred:
            outputs: Any = self.ensemble.network.apply(own, *inputs)
            return Inferred(outputs.logits, outputs.features, outputs.weights)

        return lax.map(run, variables)


def _confined(x: Array, stop: float) -> Array:
    """As `rates.resample` confines (..., time) to a band, but with the same noise every time."""
    row = partial(rates.confined, stop=stop, convolve=partial(jnp.convolve, precision="highest"))
    noise = np.random.default_rng(0).standard_normal(x.shape[-2:], "f4")
    return jnp.vectorize(row, signature="(t),(t)->(t)")(x, noise)
