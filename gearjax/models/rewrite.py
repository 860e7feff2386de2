"""Runs a plain Flax module with its convolutions and pooling replaced by faster equals.

XLA's own are many times slower inside a loop on a CPU, and under `vmap` on a GPU. The replacement
is made in the traced program, so the module, its weights and its random numbers stay as they are.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import lift
from jax import Array, lax
from jax.extend import core

from gearjax.models import tiles

_LONGEST_POOL = 16  # samples on an axis; each adds operations to compile


def call_fast(module: nn.Module, x: Array, train: bool) -> Array:
    """`module(x, train=train)`, for a module that is bound."""
    if module.is_initializing():
        return module(x, train=train)
    return nn.transforms.lift_transform(_lifted, lambda own: own(x, train=train))(module)


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Flax lets a module be traced only through a transform that carries its variables across."""

    def inner(open_scope: Any, close_scope: Any, variables: Any, keys: Any) -> Any:
        def pure() -> Any:
            scope = open_scope(variables, keys)
            return function(scope), close_scope(scope)

        program, shapes = jax.make_jaxpr(pure, return_shape=True)()
        results = core.jaxpr_as_fun(_rewritten(program))()
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return lift.pack(inner, [True], [True], [True])


def _rewritten(value: Any) -> Any:
    """A program, or any parameter of an operation. What holds nothing slow is returned itself."""
    if isinstance(value, core.Jaxpr):
        operations = [_replaced(operation) for operation in value.eqns]
        return value if _same(operations, value.eqns) else value.replace(eqns=operations)
    if isinstance(value, core.ClosedJaxpr):
        program = _rewritten(value.jaxpr)
        return value if program is value.jaxpr else value.replace(jaxpr=program)
    if type(value) is tuple:  # the branches of a condition
        items = tuple(map(_rewritten, value))
        return value if _same(items, value) else items
    return value


def _replaced(operation: core.JaxprEqn) -> core.JaxprEqn:
    equal = _faster_equal(operation)
    if equal is None:
        inner = {name: _rewritten(value) for name, value in operation.params.items()}
        unchanged = _same(inner.values(), operation.params.values())
        return operation if unchanged else operation.replace(params=inner)
    jitted = jax.jit(functools.partial(equal, **operation.params))
    (call,) = jax.make_jaxpr(jitted)(*(x.aval for x in operation.invars)).eqns
    return call.replace(invars=operation.invars, outvars=operation.outvars)


def _same(these: Any, those: Any) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _faster_equal(operation: core.JaxprEqn) -> Callable[..., Array] | None:
    name, params = operation.primitive.name, operation.params
    if name not in ("conv_general_dilated", *_POOLS):
        return None
    arrays: list[Any] = [x.aval for x in (*operation.invars, *operation.outvars)]
    if not all(x.size and jnp.issubdtype(x.dtype, jnp.floating) for x in arrays):
        return None
    if name in _POOLS:
        dilated = max(*params["base_dilation"], *params["window_dilation"]) > 1
        plain = not dilated and max(params["window_dimensions"]) <= _LONGEST_POOL
        return _POOLS[name] if plain else None
    return _convolution if params["batch_group_count"] == 1 and params["padding"] else None


def _convolution(x: Array, kernel: Array, **params: Any) -> Array:
    """`lax.conv_general_dilated`, from the parameters of its primitive."""
    of_x, of_kernel, of_result = params["dimension_numbers"]
    x = x.transpose(of_x[0], *of_x[2:], of_x[1])
    kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
    gaps = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(before, after, dilation - 1) for (before, after), dilation in gaps]
    y = tiles.convolve(
        lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)]),
        kernel,
        params["window_strides"],
        params["rhs_dilation"],
        params["feature_group_count"],
        functools.partial(jnp.matmul, precision=params["precision"]),
    )
    y = y.transpose(np.argsort([of_result[0], *of_result[2:], of_result[1]]))
    return y.astype(params["preferred_element_type"] or x.dtype)


def _pool(
    combine: Callable[[Array, Array], Array], neutral: float, x: Array, **params: Any
) -> Array:
    """`lax.reduce_window`, an axis at a time. The last goes first, so that ties fall alike."""
    windows = zip(
        params["window_dimensions"], params["window_strides"], params["padding"], strict=True
    )
    for axis, (size, stride, (before, after)) in reversed(list(enumerate(windows))):
        if (size, stride, before, after) == (1, 1, 0, 0):
            continue
        count = (before + x.shape[axis] + after - size) // stride + 1
        blocks = count + math.ceil(size / stride) - 1
        padding = [(0, 0, 0)] * x.ndim
        padding[axis] = before, blocks * stride - before - x.shape[axis], 0
        x = lax.pad(x, np.array(neutral, x.dtype), padding)
        # The gradient of a strided slice is slow, so the stride becomes an axis.
        phases = jnp.unstack(
            x.reshape(*x.shape[:axis], blocks, stride, *x.shape[axis + 1 :]), axis=axis + 1
        )
        members = [
            lax.slice_in_dim(phases[at % stride], at // stride, at // stride + count, axis=axis)
            for at in range(size)
        ]
        x = functools.reduce(combine, members)
    return x


def _first_largest(best: Array, other: Array) -> Array:
    """`jnp.maximum` would share the gradient between equals."""
    return lax.select((other > best) | (other != other), other, best)


_POOLS = {
    "reduce_window_max": functools.partial(_pool, _first_largest, -np.inf),
    "reduce_window_sum": functools.partial(_pool, lax.add, 0.0),
}
