"""Runs a model that has plug-ins on fixed windows, to learn what its code computes today."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import flax
import jax
import numpy as np

import gearjax
from gearjax import devices
from gearjax.fingerprints import Fingerprint, sketch
from gearjax.models import Network
from gearjax.preprocess import Preprocess, Scalers

_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2


def forget_traces() -> None:
    """JAX keeps a function's trace even when a helper that it calls has been edited since."""
    jax.clear_caches()


def of_training(network: Network, steps: Preprocess) -> Fingerprint:
    """Covers all that plug-ins add to a training: initial weights, both modes and the gradient."""

    def forward(variables: dict, inputs: list, key: jax.Array) -> Any:
        state = [name for name in variables if name != "params"]
        outputs: Any = network.apply(variables, inputs, True, rngs={"dropout": key}, mutable=state)
        return outputs[0][:2], outputs[1]

    def behaviour(windows: jax.Array, key: jax.Array) -> dict[str, Any]:
        inputs = [view(windows) for view in steps.views]
        variables = dict(network.init(key, inputs))
        outputs, state = forward(variables, inputs, key)
        return {
            "initial weights": variables,
            "outputs": network.apply(variables, inputs)[:2],
            "outputs in training": outputs,
            "running statistics": state,
        }

    def gradient(windows: jax.Array, key: jax.Array) -> Any:
        inputs = [view(windows) for view in steps.views]
        variables = dict(network.init(key, inputs))

        def total(params: Any) -> jax.Array:
            (logits, _), _ = forward(variables | {"params": params}, inputs, key)
            return logits.sum()

        return jax.grad(total)(variables["params"])

    arguments = _windows(steps), jax.random.key(0, impl="threefry2x32")
    with jax.default_matmul_precision("highest"):
        # The gradient is traced but not run: rounding can switch a ReLU, and then it jumps.
        text = "".join(_jit(x).lower(*arguments).as_text() for x in (behaviour, gradient))
        sketches = _sketches(_jit(behaviour)(*arguments))
    return Fingerprint(
        sketches=sketches,
        tolerance=_tolerance(text),
        program=hashlib.sha256(text.encode()).hexdigest(),
        tracer=f"gearjax {gearjax.__version__}, jax {jax.__version__}, flax {flax.__version__}, "
        f"{jax.default_backend()}",
    )


def of_inference(
    network: Network, steps: Preprocess, variables: dict[str, Any], scalers: Scalers
) -> Callable[[], Fingerprint]:
    """A function that probes one seed's trained `variables`; it is quick after its first call.

    It draws nothing with JAX, and multiplies in full precision, so its result holds on every
    device and release.
    """

    @_jit
    def behaviour(variables: dict, scalers: Scalers, windows: jax.Array) -> dict[str, Any]:
        outputs: Any = network.apply(variables, steps.inputs(scalers, windows))
        return {"outputs": outputs.logits, "features": outputs.features}

    arguments = jax.device_put((variables, scalers, _windows(steps) * scalers["deviation"]))
    with jax.default_matmul_precision("highest"):
        tolerance = _tolerance(behaviour.lower(*arguments).as_text())

    def probe() -> Fingerprint:
        with jax.default_matmul_precision("highest"):
            return Fingerprint(sketches=_sketches(behaviour(*arguments)), tolerance=tolerance)

    return probe


def _windows(steps: Preprocess) -> np.ndarray:
    """(4, sensors, length) in deviations: plain noise, quiet noise, a tone, and impacts."""
    windows = np.random.RandomState(0).standard_normal((4, len(steps.sensors), steps.length))
    windows[1] *= 0.1
    windows[2] += 2 * np.sin(0.3 * np.arange(steps.length))
    windows[3, :, ::50] *= 20
    return windows.astype("f4")


def _jit(function: Callable) -> Any:
    return jax.jit(function, compiler_options=devices.compiler_options("once"))


def _sketches(behaviour: dict[str, Any]) -> dict[str, list[float]]:
    return {name: sketch(jax.tree.leaves(tree)) for name, tree in behaviour.items()}


def _tolerance(program: str) -> float:
    """Devices round 16-bit floats at different steps."""
    return _HALF_PRECISION_TOLERANCE if re.search(r"[<x]b?f16>", program) else _TOLERANCE
