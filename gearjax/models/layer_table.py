"""A network's layers, with their outputs and parameters, from one trace of it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from gearjax.config import plugins
from gearjax.errors import blaming
from gearjax.models.conv import ConvPool
from gearjax.models.network import LASTING, Network
from gearjax.runtime import tracing

Path = tuple[str, ...]
_KEY = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))


class Layer(NamedTuple):
    name: str  # the path of its parameters
    kind: str
    shape: tuple[int, ...]  # of its output for one window
    parameters: int


def variable_shapes(network: Network, *views: jax.ShapeDtypeStruct) -> dict[str, Any]:
    """The shapes of one seed's weights and running statistics."""
    return _traced(network, *views)[1].eval_shape(_KEY)


def first_variables(
    network: Network, key: jax.Array, *views: jax.ShapeDtypeStruct
) -> dict[str, Any]:
    """Draws one seed's first weights and running statistics."""
    return _traced(network, *views)[1](key)


def trace(network: Network, *views: jax.ShapeDtypeStruct) -> tuple[Layer, ...]:
    """Lists the inputs, the network's parts and their own parts, in the order in which they end.

    It runs nothing, but it does show whether the parts fit together.
    """
    return _traced(network, *views)[0]


@tracing.cached
def _traced(network: Network, *views: jax.ShapeDtypeStruct) -> tuple[tuple[Layer, ...], Any]:
    called: dict[Path, Layer] = {}

    def record(method: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or module.scope is None:
            return method(*args, **kwargs)
        call = _blamed(module, method) if len(module.path) == 1 else method
        output = call(*args, **kwargs)
        if len(module.path) == 1 or (len(module.path) == 2 and hasattr(output, "shape")):
            shape = jax.tree.leaves(output)[0].shape
            # ConvPool alone keeps its channels first and its batch last.
            shape = (*shape[1:-1], shape[0]) if isinstance(module, ConvPool) else shape[1:]
            called[module.path] = Layer("/".join(module.path), _kind(module), shape, 0)
        return output

    fix = (
        "Check the model's parts: encoders and temporal layers are called as module(x, train=...), "
        "and a fusion as module(branches, present, train=...)."
    )
    initialise = jax.jit(lambda key: dict(nn.unbox(network.lazy_init(key, views, mutable=LASTING))))
    with blaming("The model does not fit its input", fix), nn.intercept_methods(record):
        variables = initialise.eval_shape(_KEY)
    counts = dict.fromkeys(called, 0)
    for keys, array in jax.tree.leaves_with_path(variables["params"]):
        path = tuple(key.key for key in keys[:2])
        counts[path if path in called else path[:1]] += array.size

    towers = {branch.tower for branch in network.branches}
    layers = [Layer("input", "", x.shape[1:], 0) for x in views]
    for path, layer in called.items():
        # A part that only passes on the output of its last layer has nothing to add.
        repeats = layers[-1].name.startswith(f"{layer.name}/") and layers[-1].shape == layer.shape
        joins_nothing = layer.kind == "Concatenate" and len(towers) == len(network.branches)
        if counts[path] or not (repeats or joins_nothing):
            layers.append(layer._replace(parameters=counts[path]))
    return tuple(layers), initialise


def _blamed(part: nn.Module, method: Callable[..., Any]) -> Callable[..., Any]:
    """The part's call, with an error that says what its input was."""

    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        inspect.signature(method).bind(x, *args, **kwargs)  # a wrong signature gets other advice
        shapes = " and ".join(str(array.shape) for array in jax.tree.leaves(x))
        subject = f"{part.name} ({_kind(part)}) failed on a batch of shape {shapes}"
        with blaming(subject, "Run with --debug to step through it."):
            return method(x, *args, **kwargs)

    return call


def _kind(module: nn.Module) -> str:
    """The name of its class or, for a bridge to NNX, that of the class behind it."""
    part = getattr(module, "part", None)
    return (plugins.resolve(part.path) if isinstance(part, plugins.Part) else type(module)).__name__
