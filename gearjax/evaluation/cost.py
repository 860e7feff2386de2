"""What one seed of a model costs on one window. Denoising and the head are not counted."""

import math
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from gearjax.data.context import Context
from gearjax.inputs.preprocess import Preprocess, Scalers
from gearjax.models import Network, layer_table
from gearjax.runtime import programs, tracing

_LAPS, _PATIENCE = 50, 0.1  # the timing ends after so many calls, or so many seconds


class Cost(NamedTuple):
    flops: int  # in products, convolutions and FFTs, with two for each multiply-add
    bytes: int  # of the weights and the running statistics
    latency_ms: float  # the median time from the host's samples to the host's logits


def prepare(steps: Preprocess, network: Network) -> Future:
    """Starts to compile what `measure` runs."""
    return _program(steps, network).prepare(*_shapes(steps, network))


def measure(steps: Preprocess, network: Network) -> Cost:
    """The weights' values change neither the counts nor the time, so it needs no training."""
    variables, _, window, _ = shapes = _shapes(steps, network)
    compiled, random = prepare(steps, network).result(), np.random.default_rng(0)
    weights = jax.device_put(jax.tree.map(lambda x: np.full(x.shape, 0.01, x.dtype), variables))
    fixed = weights, jax.device_put(steps.neutral_scalers())
    samples, laps = random.standard_normal(window.shape, "f4"), list[float]()
    context = steps.needs.neutral(1)
    while len(laps) < 3 or (len(laps) < _LAPS and sum(laps[1:]) < _PATIENCE):
        started = time.perf_counter()
        np.asarray(compiled(*fixed, samples, context))
        laps.append(time.perf_counter() - started)
    return Cost(
        round(flops(_program(steps, network).jitted.trace(*shapes).jaxpr.jaxpr)),
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(variables)),
        round(1000 * float(np.median(laps[1:])), 4),
    )


def flops(program: core.Jaxpr) -> float:
    """Counts each convolution as its definition has it, however it is computed."""
    total = 0.0
    for operation in program.eqns:
        name, params = operation.primitive.name, operation.params
        arrays: list[Any] = [x.aval for x in (*operation.invars, *operation.outvars)]
        if name == "dot_general":
            summed = math.prod(arrays[0].shape[x] for x in params["dimension_numbers"][0][0])
            total += 2 * summed * arrays[-1].size
        elif name == "conv_general_dilated":
            features = arrays[1].shape[params["dimension_numbers"].rhs_spec[0]]
            total += 2 * arrays[1].size / features * arrays[-1].size
        elif params.get("name") == "pooling_members":
            total += 2 * arrays[1].size / arrays[1].shape[-1] * arrays[-1].size
        elif name == "fft":
            is_real = not all(np.issubdtype(x.dtype, np.complexfloating) for x in arrays)
            per_sample = (2.5 if is_real else 5) * math.log2(math.prod(params["fft_lengths"]))
            total += per_sample * max(x.size for x in arrays)
        else:
            total += params.get("length", 1) * sum(map(flops, tracing.called(operation)))
    return total


def _program(steps: Preprocess, network: Network) -> programs.Program:
    return programs.of(_one_window, steps.without_choice_of_sensors(), network, work="brief")


def _shapes(steps: Preprocess, network: Network) -> tuple[Any, Any, Any, Context]:
    scalers = jax.tree.map(programs.shape_of, steps.neutral_scalers())
    return layer_table.variable_shapes(network, *steps.shapes()), scalers, *steps.arguments(1)[1:]


def _one_window(
    steps: Preprocess, network: Network, variables: Any, scalers: Scalers, x: Any, context: Context
) -> jax.Array:
    with tracing.as_written():
        outputs: Any = network.apply(variables, *steps.inputs(scalers, x, context))
    return outputs.logits
