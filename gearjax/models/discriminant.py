"""A linear last layer whose weights are solved for, and of which training only sets the scale."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

_PACE = 50  # lets an ordinary learning rate settle the scale within a hundred steps
_REACH = 4  # of the scale's logarithm, so that no learning rate can flatten the logits


class Discriminant(nn.Module):
    """It has a case for all sensors working, and one for the loss of each. See `solving`."""

    classes: int

    @nn.compact
    def __call__(self, x: Array, present: Array) -> Array:
        """(batch, classes) from (batch, features); `present` is (batch, sensors)."""
        sensors, zeros = present.shape[1], nn.initializers.zeros
        cases = 1 + sensors if sensors > 1 else 1
        kernel = self.param("kernel", zeros, (cases, x.shape[1], self.classes))
        bias = self.param("bias", zeros, (cases, self.classes))
        scale = jnp.exp(jnp.clip(_PACE * self.param("scale", zeros, (cases, 1)), -_REACH, _REACH))

        scores = jnp.einsum("bf,kfc->bkc", x, lax.stop_gradient(kernel)) + lax.stop_gradient(bias)
        case = jnp.where(present.all(1), 0, 1 + present.argmin(1)) % cases
        return jnp.take_along_axis(scale * scores, case[:, None, None], 1)[:, 0]
