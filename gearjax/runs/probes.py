"""Runs plug-ins on fixed inputs, to learn what their code computes today."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

import gearjax
from gearjax.config.plugins import Part
from gearjax.errors import InputError, blaming
from gearjax.evaluation.evaluate import perturbed
from gearjax.evaluation.heads import Classifier, learns, make
from gearjax.evaluation.tests import Test
from gearjax.inputs.preprocess import Inputs, Preprocess, Scalers
from gearjax.models import Network
from gearjax.runs.fingerprints import Fingerprint, change, sketch
from gearjax.runtime import devices
from gearjax.training import step
from gearjax.training.ensemble import Ensemble, Inferred
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trial import Trial

_HEAD_WINDOWS = 256
_HEAD_FIX = "Return (windows, classes) from scores, or class indices (windows,) from decide."
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 5e-2


def forget_traces() -> None:
    """JAX keeps a function's trace even when a helper that it calls has been edited since."""
    jax.clear_caches()


def of_training(trial: Trial) -> Fingerprint:
    """All that plug-ins add to a training: weights, both modes, loss, gradient and update."""
    trainer, steps, hyper = trial.trainer, trial.preprocess, trial.hyper

    def start(windows: jax.Array) -> tuple[step.State, Sources, step.Draw]:
        views = tuple(view.call(windows) for view in steps.views)
        order = jnp.arange(len(windows))
        prepared = Prepared(Inputs(views, jnp.ones(windows.shape[:2], bool).at[0, 1:].set(False)))
        source = Source(prepared, order % trainer.network.classes, order % trainer.conditions)
        sources = Sources(source, source if trial.data.fold.target else None)
        key = jax.random.key(0, impl="threefry2x32")
        draw = step.Draw(order, jnp.ones(len(order)), key, jnp.float32(0.5))
        return step.initialise(trainer, (jnp.int32(0), hyper), sources), sources, draw

    def behaviour(windows: jax.Array) -> dict[str, Any]:
        state, sources, draw = start(windows)
        inputs = sources.labelled.windows.draw(draw.indices, draw.key, hyper.strengths)
        loss, (after, _) = step.objective(state.trained, trainer, state, hyper, sources, draw)
        options: Any = dict(train=True, rngs={"dropout": draw.key}, mutable=True)
        in_training: Any = trainer.network.apply(state.variables, *inputs, **options)[0]
        optimizer = trainer.make_optimizer(hyper, len(trial.data.fold.train))
        moments, gradients = state.optimizer, jax.tree.map(jnp.cos, state.trained)
        for _ in range(2):  # a warm-up makes the first update zero
            updates, moments = optimizer.update(gradients, moments, state.trained)
        return {
            "initial weights": (state.variables, state.method_params),
            "outputs": trainer.network.apply(state.variables, *inputs)[:2],
            "outputs in training": in_training[:2],
            "running statistics": (after.variables | {"params": ()}, after.method_state),
            "losses": loss,
            "updates": updates,
        }

    def epoch(windows: jax.Array) -> Any:
        state, sources, _ = start(windows)
        return step.train_epoch(trainer, (state, hyper), sources, jnp.int32(0))

    windows = _windows(steps)
    with jax.default_matmul_precision("highest"):
        # An epoch is traced but not run: rounding can switch a ReLU, and the gradient then jumps.
        text = "".join(_jit(x).lower(windows).as_text() for x in (behaviour, epoch))
        sketches = _sketches(_jit(behaviour)(windows))
    if guess := getattr(trainer.make_method(), "guess", None):
        labels = np.arange(_HEAD_WINDOWS) % trainer.network.classes
        width, random = sum(x.size for x in steps.shapes()), np.random.RandomState(0)
        source, target = (_clusters(labels, (width,), random) for _ in range(2))
        sketches["guesses"] = sketch([guess(source, labels, target, labels)])
    return Fingerprint(
        sketches=sketches,
        tolerance=_tolerance(text),
        program=hashlib.sha256(text.encode()).hexdigest(),
        tracer=f"gearjax {gearjax.__version__}, jax {jax.__version__}, flax {flax.__version__}, "
        f"{jax.default_backend()}",
    )


def of_inference(ensemble: Ensemble, place: int) -> Callable[[], Fingerprint]:
    """A function that probes one seed's weights; it is quick after its first call.

    It draws nothing with JAX, and multiplies in full precision, so its result holds on every
    device and release.
    """
    steps, scalers = ensemble.preprocess, ensemble.scalers

    @_jit
    def behaviour(variables: dict, scalers: Scalers, windows: jax.Array) -> dict[str, Any]:
        outputs: Any = ensemble.network.apply(variables, *steps.inputs(scalers, windows))
        return {"outputs": outputs.logits, "features": outputs.features}

    windows = _windows(steps) * scalers.deviation
    arguments = jax.device_put(
        (jax.tree.map(lambda x: x[place], ensemble.variables), scalers, windows)
    )
    with jax.default_matmul_precision("highest"):
        tolerance = _tolerance(behaviour.lower(*arguments).as_text())

    def probe() -> Fingerprint:
        with jax.default_matmul_precision("highest"):
            return Fingerprint(sketches=_sketches(behaviour(*arguments)), tolerance=tolerance)

    return probe


def of_head(head: Part, network: Network, steps: Preprocess) -> Fingerprint:
    """Fits it on seeded features of the network's sizes, and scores others."""
    shapes = jax.eval_shape(network.init_with_output, jax.random.key(0), steps.shapes())[0]
    labels, random = np.arange(_HEAD_WINDOWS) % network.classes, np.random.RandomState(0)

    def outputs() -> Inferred:
        drawn = jax.tree.map(lambda x: _clusters(labels, x.shape[1:], random)[None], shapes[:2])
        return Inferred(*drawn)

    train, test = outputs(), outputs()

    def behaviour() -> dict[str, Any]:
        fitted = Classifier.fit(head, train, labels, [0]) if learns(head) else Classifier(head, {})
        (scores,) = fitted.scores(test, [0])
        with blaming(f"The head {head.name} failed", _HEAD_FIX):
            classes = np.asarray(fitted.decide(scores))
        wide_enough = hasattr(make(head), "decide") or scores.shape[1:] == (network.classes,)
        is_index = np.isin(classes, range(network.classes)).all()
        if not (classes.shape == labels.shape and wide_enough and is_index):
            raise InputError(f"The head {head.name} gives scores {scores.shape}. {_HEAD_FIX}")
        return {"scores": scores, "classes": classes}

    return _of_repeatable(head.name, behaviour)


def of_test(trial: Trial, test: Test) -> Fingerprint:
    def behaviour() -> dict[str, Any]:
        return {f"windows in {test.name}": perturbed(trial, test) - perturbed(trial, Test(""))}

    return _of_repeatable(f"The test {test.name}", behaviour)


def _of_repeatable(subject: str, behaviour: Callable[[], dict[str, Any]]) -> Fingerprint:
    first, second = (
        Fingerprint(sketches=_sketches(behaviour()), tolerance=_TOLERANCE) for _ in range(2)
    )
    if change(first, second):
        raise InputError(f"{subject} gives another result each time. Seed its random numbers.")
    return first


def _clusters(labels: np.ndarray, shape: tuple, random: np.random.RandomState) -> np.ndarray:
    """(windows, *shape): noise around a fixed mean for each of the (windows,) labels."""
    means = np.random.RandomState(1).standard_normal((labels.max() + 1, *shape))[labels]
    return (means + random.standard_normal(means.shape)).astype("f4")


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
