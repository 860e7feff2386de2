"""Where a step's batch comes from. A source stays on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gearjax.inputs.augmentation import Augmented, Strengths
from gearjax.inputs.preprocess import Inputs
from gearjax.training.methods import Batch


class Prepared(NamedTuple):
    """Fixed windows, whose views are computed once for all seeds and epochs."""

    inputs: Inputs

    def draw(
        self, indices: Array, key: Array, strengths: Strengths, lost: Array | None = None
    ) -> Inputs:
        return jax.tree.map(lambda x: x.at[indices].get(mode="promise_in_bounds"), self.inputs)


class Source(NamedTuple):
    windows: Prepared | Augmented
    label: Array | np.ndarray  # (windows,)
    condition: Array | np.ndarray  # (windows,)

    def batch(self, indices: Array, weight: Array, key: Array, strengths: Strengths) -> Batch:
        views, present = self.windows.draw(indices, key, strengths)
        label, condition = (jnp.asarray(x)[indices] for x in (self.label, self.condition))
        return Batch(views, label, condition, weight, present)


class Sources(NamedTuple):
    labelled: Source
    target: Source | None = None  # unlabelled windows of the tested condition
    withheld: Source | None = None  # training windows without their labels
