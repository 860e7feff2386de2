"""Runs a plain Flax module with faster equals of its convolutions, pooling and dense layers.

XLA's convolutions are many times slower inside a loop on a CPU, and under `vmap` on a GPU. They are
replaced in the traced program, so the module's weights and random numbers stay as they are.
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

from gearjax.models import pooling, tiles
from gearjax.runtime import tracing

_POOLS = {"reduce_window_max": pooling.max_pool, "reduce_window_sum": pooling.sum_pool}


def call_fast(module: nn.Module, x: Array, train: bool) -> Array:
    """`module(x, train=train)`, for a module that is bound."""
    if module.is_initializing() or tracing.is_as_written():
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
    """None for other operations, and for rare forms of these, which XLA keeps."""
    name, params = operation.primitive.name, operation.params
    if name not in ("conv_general_dilated", "dot_general", *_POOLS):
        return None
    arrays: list[Any] = [x.aval for x in (*operation.invars, *operation.outvars)]
    x = arrays[0]
    if not jnp.issubdtype(x.dtype, jnp.floating) or not all(each.size for each in arrays):
        return None
    if name in _POOLS:
        dilated = any(step > 1 for step in (*params["base_dilation"], *params["window_dilation"]))
        small = math.prod(params["window_dimensions"]) <= pooling.LARGEST_WINDOW
        return functools.partial(_pool, _POOLS[name]) if small and not dilated else None
    if x.ndim < 3 or any(each.dtype != x.dtype for each in arrays):
        return None
    if name == "conv_general_dilated":
        return _convolution if params["batch_group_count"] == 1 else None
    (of_x, of_kernel), (batch_axes, _) = params["dimension_numbers"]
    dense = [*of_x, *of_kernel] == [*range(x.ndim - len(of_x), x.ndim), *range(len(of_x))]
    return _dense if dense and of_x and not batch_axes else None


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
        params["precision"],
    )
    return y.transpose(np.argsort([of_result[0], *of_result[2:], of_result[1]]))


def _dense(x: Array, kernel: Array, **params: Any) -> Array:
    """`lax.dot_general` over the last axes of `x` and the first of `kernel`."""
    summed = len(params["dimension_numbers"][0][0])
    weights = kernel.reshape(math.prod(kernel.shape[:summed]), -1)
    y = tiles.product(x.reshape(-1, len(weights)), weights, params["precision"])
    return y.reshape(*x.shape[:-summed], *kernel.shape[summed:])


def _pool(pool: Callable[[Array, pooling.Windows], Array], x: Array, **params: Any) -> Array:
    axes = x.shape, params["window_dimensions"], params["window_strides"], params["padding"]
    return pool(x, tuple(pooling.Window(*sizes, *pads) for *sizes, pads in zip(*axes, strict=True)))
