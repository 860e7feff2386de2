"""The weights of a `Discriminant`: a shrunk linear discriminant of augmented windows.

Gradient descent stops at the few features that part the training classes, which are often lines of
the training speeds. A discriminant weighs all the evidence, and so holds better at a new speed.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from gearjax.inputs.augmentation import Strengths
from gearjax.training.sources import Source
from gearjax.training.trainer import Trainer

_EPOCHS, _MOST_WINDOWS = 4, 12288  # what is drawn for all sensors; their losses share as many again
_BATCH = 64
_SHRINKAGE = 0.6  # added to the diagonal of the features' correlation within a class
_ITERATIONS = 40
_LOGIT_SPREAD = 3  # at most, before training settles the scale

_product = partial(jnp.matmul, precision="highest")


def held_bytes(trainer: Trainer, windows: int, features: int) -> int:
    """What one seed holds while it solves, for a training set of that many windows."""
    if trainer.network.last_layer != "discriminant":
        return 0
    return 3 * 4 * features * _drawn_count(trainer, windows)


def solved(
    trainer: Trainer,
    variables: dict[str, Any],
    sources: list[Source],
    strengths: Strengths,
    key: Array,
) -> dict[str, Any]:
    """The network's parameters, with each tower's last layer solved. All `sources` have labels."""
    network, params = trainer.network, variables["params"]
    total = _drawn_count(trainer, len(sources[0].label))

    def solve(count: int, live: Array) -> list[tuple[Array, Array]]:
        """Each tower's kernel and bias, where only the (sensors,) that are `live` give a signal."""
        fixed = strengths._replace(drop_sensor=0.0, live=live)

        def features(source: Source, draw: tuple[Array, Array]) -> tuple[Array, ...]:
            outputs: Any = network.apply(variables, *source.windows.draw(*draw, fixed))
            return outputs.features

        drawn = []
        for source, own_key in zip(sources, jax.random.split(key, len(sources)), strict=True):
            labels = jnp.asarray(source.label)
            draws = _balanced(labels, network.classes, count // len(sources), own_key)
            drawn.append((lax.map(partial(features, source), draws), labels[draws[0]]))
        towers, labels = jax.tree.map(lambda *each: jnp.concatenate(each), *drawn)
        members = jax.nn.one_hot(labels.ravel(), network.classes)
        rows = [x.reshape(len(members), -1) for x in towers]
        return [_tempered(x, *_discriminant(x, members)) for x in rows]

    weights = jax.tree.map(lambda x: x[None], solve(total, jnp.ones(1)))
    if sensors := len(params["logits_0"]["bias"]) - 1:
        lives = 1 - jnp.eye(sensors) * jnp.sign(strengths.drop_sensor)
        losses = lax.map(partial(solve, total // sensors), lives)
        weights = jax.tree.map(lambda *each: jnp.concatenate(each), weights, losses)
    return params | {
        f"logits_{tower}": params[f"logits_{tower}"] | dict(kernel=kernel, bias=bias)
        for tower, (kernel, bias) in enumerate(weights)
    }


def _drawn_count(trainer: Trainer, windows: int) -> int:
    return min(_EPOCHS * trainer.epoch_windows(windows), _MOST_WINDOWS)


def _balanced(labels: Array, classes: int, count: int, key: Array) -> tuple[Array, Array]:
    """Indices (batches, batch) that favour no class, and a key for each batch."""
    batches, (pick_key, draw_key) = math.ceil(max(count, 1) / _BATCH), jax.random.split(key)
    chances = 1 / jnp.bincount(labels, length=classes)[labels]
    indices = jax.random.choice(pick_key, len(labels), (batches, _BATCH), p=chances / chances.sum())
    return indices, jax.random.split(draw_key, batches)


def _discriminant(x: Array, members: Array) -> tuple[Array, Array]:
    """A kernel and a bias from (windows, features) and one-hot (windows, classes).

    Conjugate gradients never build the covariance, whose size is the square of the sensors'.
    """
    means = _product(members.T, x) / members.sum(0).clip(1)[:, None]
    scatter = (x - _product(members, means)) / math.sqrt(len(x))
    variance = jnp.sum(scatter**2, 0)
    # A lost sensor's features are constant, and so are all of a class with one window.
    variance += 1e-4 * (variance + means.var(0)).mean() + 1e-12
    centre = means.mean(0)

    def covariance(rows: Array) -> Array:
        return _product(_product(rows, scatter.T), scatter) + _SHRINKAGE * variance * rows

    rows, _ = cg(
        covariance, means - centre, tol=1e-3, maxiter=_ITERATIONS, M=lambda x: x / variance
    )
    return rows.T, -jnp.sum(rows * (means + centre), 1) / 2


def _tempered(x: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
    """A Gaussian's own odds on (windows, features) are far too sure."""
    temperature = jnp.maximum(1, (x @ kernel + bias).std(1).mean() / _LOGIT_SPREAD)
    return kernel / temperature, bias / temperature
