"""How branches meet at the feature level. A fusion is a Flax module, called as

    fusion(branches, present, train=...)

`branches` holds a (batch, features) array for each view and sensor, or (batch, time, features)
where a temporal layer follows. `present` is (batch, branches): False where the sensor is silent.
It returns one array with the same leading axes.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Concatenate(nn.Module):
    """The branches' features side by side, as in both papers."""

    def __call__(self, branches: Sequence[Array], present: Array, train: bool) -> Array:
        return jnp.concatenate([x.T for x in branches]).T
