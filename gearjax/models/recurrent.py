"""Temporal layers: (batch, time, channels) and a `train` flag to (batch, ..., features)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from gearjax.models.conv import product
from gearjax.runtime import devices, tracing

_SMALL_STATE = 32  # features
_LONG_TRAINING = 4000  # steps


class GRU(nn.Module):
    """The GRU of the PCNN-GRU paper's equations 5 to 8. Returns the state at every step."""

    features: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        gates = 3 * self.features
        # Inputs are projected for all steps at once, which leaves the loop one small product.
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), (gates, x.shape[2]), "f4")
        bias = self.param("bias", nn.initializers.zeros, (gates,), "f4")
        inputs = product(kernel, x.T.reshape(x.shape[2], -1)) + bias[:, None]
        inputs = inputs.reshape(3, self.features, -1, len(x)).transpose(2, 0, 1, 3)
        recurrent = self.param(
            "recurrent", nn.initializers.orthogonal(), (gates, self.features), "f4"
        )
        recur = tracing.unless_eager(_recur)
        return recur(recurrent.reshape(3, self.features, -1), inputs).transpose(2, 0, 1)


class LSTM(nn.Module):
    """Flax's LSTM. Returns the last state."""

    features: int

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        return nn.RNN(nn.OptimizedLSTMCell(self.features), return_carry=True)(x)[1][:, -1]


def _cell(projected: list[Array], carried: list[Array], state: Array) -> Array:
    """The next state, from the update, reset and candidate terms of the input and of the state."""
    update = nn.sigmoid(projected[0] + carried[0])
    reset = nn.sigmoid(projected[1] + carried[1])
    update, reset = devices.fence((update, reset))  # a CPU does not vectorise the whole cell
    return update * state + (1 - update) * jnp.tanh(projected[2] + reset * carried[2])


@jax.custom_vjp
def _recur(recurrent: Array, inputs: Array) -> Array:
    """(time, features, batch) from (3, features, features) and (time, 3, features, batch)."""

    def step(state: Array, projected: Array) -> tuple[Array, Array]:
        state = _cell(list(projected), [_product(matrix, state) for matrix in recurrent], state)
        return state, state

    return lax.scan(step, jnp.zeros_like(inputs[0, 0]), inputs, unroll=_unroll())[1]


def _recur_forward(recurrent: Array, inputs: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    states = _recur(recurrent, inputs)
    return states, (recurrent, inputs, states)


def _recur_backward(saved: tuple[Array, Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The cell acts on each entry alone, so its slopes are found for all steps at once.

    That leaves the loop a linear recurrence, of one kernel a step.
    """
    recurrent, inputs, states = saved
    before = jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]])
    carried = jnp.einsum("gfs,tsb->gtfb", recurrent, before)
    cell_slopes = jax.grad(lambda *terms: _cell(*terms).sum(), (0, 1, 2))
    by_input, by_carried, by_state = cell_slopes(list(inputs.swapaxes(0, 1)), list(carried), before)
    by_input, by_carried = jnp.stack(by_input, 1), jnp.stack(by_carried, 1)
    gradient, by_input, by_carried = devices.fence((gradient, by_input, by_carried))
    transposed = recurrent.reshape(-1, recurrent.shape[-1]).T

    def step(later: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        own, by_carried, by_state = now
        total = later + own
        through_gates = _product(transposed, lax.collapse(by_carried * total, 0, 2))
        return by_state * total + through_gates, later

    later = lax.scan(
        step,
        jnp.zeros_like(states[0]),
        (gradient, by_carried, by_state),
        reverse=True,
        unroll=_unroll(),
    )[1]
    total = devices.fence(later + gradient)[:, None]
    return jnp.einsum("tgfb,tsb->gfs", by_carried * total, before), by_input * total


_recur.defvjp(_recur_forward, _recur_backward)


def _product(matrix: Array, columns: Array) -> Array:
    """A small product as a sum, which an accelerator fuses with the gates around it."""
    if devices.on_cpu() or len(matrix) > _SMALL_STATE or tracing.is_as_written():
        return matrix @ columns
    return jnp.sum(matrix[:, :, None] * columns, 1)


def _unroll() -> int:
    """On an accelerator, a loop's own bookkeeping takes more kernels than a step does.

    But a loop that is unrolled in full takes seconds longer to compile, which only a long training
    wins back.
    """
    if devices.on_cpu():
        return 1
    return 32 if devices.expected_steps() >= _LONG_TRAINING else 4
