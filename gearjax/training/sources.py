"""Where a step's batch comes from. A source stays on the device."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gearjax.inputs.augmentation import Augmented, Strengths
from gearjax.inputs.preprocess import CHUNK, Inputs, Preprocess
from gearjax.training.methods import Batch


class Prepared(NamedTuple):
    """Fixed windows, whose views are computed once for all seeds and epochs."""

    inputs: Inputs

    @classmethod
    def from_chunks(cls, chunks: Iterable[Inputs], count: int) -> "Prepared":
        """Fills the device's arrays in place, so that no second copy ever exists."""
        rows, whole = math.ceil(count / CHUNK) * CHUNK, None
        for index, chunk in enumerate(chunks):
            whole = _write(whole or _zeros(chunk, rows), chunk, index * CHUNK)
        assert whole
        return cls(whole)

    @classmethod
    def shapes(cls, steps: Preprocess, count: int) -> "Prepared":
        """The shapes that `from_chunks` gives for so many windows."""
        rows = math.ceil(count / CHUNK) * CHUNK
        views: Any = [jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype) for x in steps.shapes()]
        present: Any = jax.ShapeDtypeStruct((rows, len(steps.sensors)), bool)
        return cls(Inputs(tuple(views), present))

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
    target: Source | None = None  # unlabelled


@partial(jax.jit, static_argnums=1)
def _zeros(chunk: Inputs, rows: int) -> Inputs:
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), chunk)


@partial(jax.jit, donate_argnums=0)
def _write(whole: Inputs, chunk: Inputs, start: int) -> Inputs:
    return jax.tree.map(
        lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, 0), whole, chunk
    )
