"""Fits in closed form: a shrunk linear discriminant of the views of augmented windows.

Gradient descent stops at the few features that part the training classes, and those are often
lines of the training speeds. A discriminant weighs all the evidence, so it holds better at a new
speed.
"""

import math
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from gearjax.config.sections import Settings
from gearjax.errors import InputError
from gearjax.models import Network, layer_table
from gearjax.training import ensemble, methods
from gearjax.training.learner import (
    Job,
    Member,
    Trained,
    Validation,
    Variables,
    are_finite,
    epoch_windows,
    stacked,
)
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Prepared, Source, Sources

# The model of all sensors draws this many epochs' worth of windows, up to the limit.
_EPOCHS, _MOST_WINDOWS = 4, 12288
_LOST_BUDGET = 4  # the models for a lost sensor together draw at most this many times as much
_BATCH = 64
_SHRINKAGE = 0.6  # each feature's variance within a class is raised by this share
_ITERATIONS = 40
_LOGIT_SPREADS = np.geomspace(0.1, 30, 41, dtype="f4")  # among which the temperature is chosen

_product = partial(jnp.matmul, precision="highest")


@dataclass(frozen=True)
class ClosedForm:
    network: Network
    views: tuple[jax.ShapeDtypeStruct, ...]  # its inputs for one window
    min_epoch_windows: int = 0
    epochs = 1

    @classmethod
    def of(cls, settings: Settings, network: Network, views: tuple) -> "ClosedForm":
        method, layers = settings.train.method, layer_table.trace(network, *views)
        learnt_layers = [x.name for x in layers if x.parameters and not x.name.startswith("logits")]
        if network.vote:
            raise InputError(
                f"model.fusion={settings.model.fusion.name} at the decision level needs gradient "
                "descent. Set model.last_layer=dense, or choose mean, product or dempster_shafer."
            )
        if learnt_layers:
            raise InputError(
                "model.last_layer=discriminant solves for the last layer alone, so "
                f"{learnt_layers[0]} would keep its random weights. Set model.last_layer=dense and "
                "more train.epochs, or leave out the encoder and the hidden layer."
            )
        if method.name != "supervised" and not isinstance(methods.make(method), methods.Guessing):
            raise InputError(
                f"train.method={method.name} needs gradient descent, and the discriminant takes "
                "its views as they are. Set train.method=matching, or model.last_layer=dense."
            )
        return cls(network, views, settings.train.min_epoch_windows)

    def trace(self, member: Member, sources: Sources) -> list[jax.stages.Traced]:
        return [solve.trace(self, member, sources)]

    def steps(self, windows: int) -> int:
        return 2 * self.drawn(windows) // _BATCH

    def drawn(self, windows: int) -> int:
        """How many windows the model of all sensors draws from a training set of that size."""
        return min(_EPOCHS * epoch_windows(windows, self.min_epoch_windows), _MOST_WINDOWS)

    def prepare(self, job: Job) -> list[Future]:
        members, _ = _distinct(job)
        seeds = Seeds(len(members), job.group, job.work, all_hosts=True)
        solving = seeds.prepare(seeds.program(solve, self, True), members[0], job.sources)
        return [solving, ensemble.prepare(seeds, self.network, *self.views)]

    def fit(self, job: Job) -> Trained:
        wait(self.prepare(job))
        started, (members, copies) = time.perf_counter(), _distinct(job)
        seeds = Seeds(len(members), job.group, job.work, all_hosts=True)
        rounds, sources = seeds.scatter(stacked(members)), seeds.share(job.sources)
        solved = seeds.map(seeds.program(solve, self, True), rounds, sources)
        validated, outputs = Validation(self.network, seeds, job)([x for x, _ in solved])
        variables, scores = seeds.gather(solved)
        if not are_finite(variables).any():
            raise job.broken()
        history = np.hstack([scores, validated])[copies, None]
        job.report(history, {})
        seconds = np.full(len(copies), (time.perf_counter() - started) / len(copies))
        variables, outputs = jax.tree.map(lambda x: x[copies], (variables, outputs))
        return Trained(variables, history, seconds, {}, outputs)


def _distinct(job: Job) -> tuple[list[Member], np.ndarray]:
    """The members that need solving, and the one among them that each member of the job copies.

    With nothing to augment, every seed would find the same weights, so seed 0 solves for all.
    """
    members = job.members
    if isinstance(job.sources.labelled.windows, Prepared):
        members = [x._replace(seed=np.int32(0)) for x in members]
    keys = [np.hstack(jax.tree.leaves(x)) for x in members]
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return [members[index] for index in firsts], copies


@partial(jax.jit, static_argnums=0)
def solve(learner: ClosedForm, member: Member, sources: Sources) -> tuple[Variables, Array]:
    """One member's variables, and their [loss, accuracy] on the windows that were drawn.

    A target source counts as labelled here: its labels are the method's guesses.
    """
    network, known = learner.network, list(filter(None, [sources.labelled, sources.target]))
    keys = jax.random.split(jax.random.fold_in(member.key(0), 2), len(known))
    total = learner.drawn(len(sources.labelled.label))
    strengths = member.hyper.strengths._replace(drop_sensor=0.0)

    def solve_case(count: int, lost: Array | None = None) -> list[tuple[Array, Array, Array]]:
        """Each tower's kernel, bias and scores, with the sensor `lost` silenced if one is given."""

        def features(source: Source, draw: tuple[Array, Array]) -> tuple[Array, ...]:
            inputs = source.windows.draw(*draw, strengths, lost)
            outputs: Any = network.init_with_output(draw[1], *inputs)[0]  # no weight matters here
            return outputs.features

        drawn = []
        for source, key in zip(known, keys, strict=True):
            labels = jnp.asarray(source.label)
            draws = _balanced(labels, network.classes, count // len(known), key)
            drawn.append((lax.map(partial(features, source), draws), labels[draws[0]]))
        towers, labels = jax.tree.map(lambda *each: jnp.concatenate(each), *drawn)
        targets = jax.nn.one_hot(labels.ravel(), network.classes)
        rows = [x.reshape(len(targets), -1) for x in towers]
        if len(drawn) > 1:
            rows = [_with_stand_ins(x, targets) for x in rows]
        smoothed = optax.smooth_labels(targets, member.hyper.label_smoothing)
        return [_tempered(x, smoothed, *_discriminant(x, targets)) for x in rows]

    cases = jax.tree.map(lambda x: x[None], solve_case(total))
    if sensors := network.lost_sensors:
        # Each needs as many windows as any model of its sensors. For one sensor, half will do.
        count = min(total, total * (sensors - 1) // 2, total * _LOST_BUDGET // sensors)
        without_one = lax.map(partial(solve_case, count), jnp.arange(sensors))
        cases = jax.tree.map(lambda *each: jnp.concatenate(each), cases, without_one)
    params = {f"logits_{i}": dict(kernel=x[0], bias=x[1]) for i, x in enumerate(cases)}
    return {"params": params}, jnp.stack([scores[0] for _, _, scores in cases]).mean(0)


def _balanced(labels: Array, classes: int, count: int, key: Array) -> tuple[Array, Array]:
    """Draws indices (batches, batch) that favour no class, and a key for each batch."""
    batches, (pick_key, draw_key) = math.ceil(max(count, 1) / _BATCH), jax.random.split(key)
    chances = 1 / jnp.bincount(labels, length=classes)[labels]
    indices = jax.random.choice(pick_key, len(labels), (batches, _BATCH), p=chances / chances.sum())
    return indices, jax.random.split(draw_key, batches)


def _with_stand_ins(x: Array, targets: Array) -> Array:
    """Moves half of the windows of each class that has no guess to the new condition.

    Otherwise the new condition itself would count as evidence against that class. The first half
    of (windows, features) and one-hot (windows, classes) is the source's, the rest the target's.
    """
    halves = zip(jnp.split(x, 2), jnp.split(targets, 2), strict=True)
    source, target = (_product(y.T, own) / y.sum(0).clip(1)[:, None] for own, y in halves)
    is_guessed = jnp.split(targets, 2)[1].any(0)
    shift = _product(is_guessed / is_guessed.sum(), target - source)
    is_moved = (targets @ ~is_guessed) * (jnp.arange(len(x)) % 2)
    return x + is_moved[:, None] * shift


def _discriminant(x: Array, targets: Array) -> tuple[Array, Array]:
    """The kernel and the bias, from (windows, features) and one-hot (windows, classes).

    The covariance would grow with the square of the number of sensors. Conjugate gradients need
    only its products, so it is never built.
    """
    means = _product(targets.T, x) / targets.sum(0).clip(1)[:, None]
    scatter = (x - _product(targets, means)) / math.sqrt(len(x))
    variance = jnp.sum(scatter**2, 0)
    # The floor is for constant features: those of a lost sensor, or of a class with one window.
    variance += 1e-4 * (variance + means.var(0)).mean() + 1e-12
    centre = means.mean(0)

    def covariance(rows: Array) -> Array:
        return _product(_product(rows, scatter.T), scatter) + _SHRINKAGE * variance * rows

    rows, _ = cg(
        covariance, means - centre, tol=1e-3, maxiter=_ITERATIONS, M=lambda x: x / variance
    )
    return rows.T, -jnp.sum(rows * (means + centre), 1) / 2


def _tempered(x: Array, targets: Array, kernel: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Scales the weights for the least cross-entropy, as a Gaussian's own odds are far too sure.

    Returns them, and their [loss, accuracy] on (windows, features) with (windows, classes).
    """
    logits = x @ kernel + bias
    scales = _LOGIT_SPREADS / jnp.maximum(logits.std(1).mean(), 1e-6)
    losses = jax.vmap(lambda scale: optax.softmax_cross_entropy(scale * logits, targets).mean())(
        scales
    )
    scale, accuracy = scales[losses.argmin()], jnp.mean(logits.argmax(1) == targets.argmax(1))
    return scale * kernel, scale * bias, jnp.stack([losses.min(), accuracy])
