"""Several seeds of one trained network, run together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr
from scipy.special import log_softmax, logsumexp

from gearjax.inputs.preprocess import CHUNK, Inputs, Preprocess, Scalers
from gearjax.models import Network
from gearjax.runtime import devices, tracing
from gearjax.training.learner import Job, Variables
from gearjax.training.seeds import Seeds

_ACCELERATOR_GROUP = 16  # seeds at a time


class Inferred(NamedTuple):
    logits: np.ndarray  # (seeds, windows, towers, classes)
    features: tuple[np.ndarray, ...]  # (seeds, windows, features) for each tower
    weights: np.ndarray | None = None  # (seeds, windows, towers, sensors), as in `Outputs`


@dataclass(frozen=True)
class Ensemble:
    preprocess: Preprocess
    network: Network
    scalers: Scalers
    variables: Variables  # arrays (seeds, ...)
    finite: np.ndarray  # (seeds,): whether the seed trained without diverging

    @property
    def places(self) -> list[int]:
        """The positions of the seeds that did not diverge."""
        return np.flatnonzero(self.finite).tolist()

    def infer(self, denoised: np.ndarray, with_features: bool = True) -> Inferred:
        """Runs every seed's network on denoised (windows, sensors, length).

        Set `with_features=False` to save memory: the features can be larger than the windows.
        """
        chunks = self.preprocess.input_chunks(self.scalers, denoised)
        return infer(self.network, *self._placed, chunks, len(denoised), with_features)

    def infer_seed(self, denoised: np.ndarray, place: int) -> Inferred:
        """The outputs of the seed at one place, without the axis of seeds."""
        if devices.on_cpu():
            return jax.tree.map(lambda x: x[0], self.only(place).infer(denoised))
        # An accelerator runs all seeds sooner than it compiles a program for one.
        return jax.tree.map(lambda x: x[place], self.infer(denoised))

    def only(self, place: int) -> "Ensemble":
        """An ensemble of the seed at one place."""
        variables, finite = jax.tree.map(lambda x: x[[place]], (self.variables, self.finite))
        return replace(self, variables=variables, finite=finite)

    def output_shapes(self) -> Inferred:
        return output_shapes(self.network, self.preprocess)

    @property
    def uses_half_precision(self) -> bool:
        return any(
            "float16" in x for x in tracing.lines(traced(self.network, self.preprocess)[0].jaxpr)
        )

    def first_variables(self) -> Variables:
        """Those of the first finite seed."""
        return jax.tree.map(lambda x: x[self.places[0]], self.variables)

    @cached_property
    def _placed(self) -> tuple[Seeds, list[Variables]]:
        seeds = Seeds(len(self.finite), 1 if devices.on_cpu() else _ACCELERATOR_GROUP)
        return seeds, seeds.scatter(self.variables)


def infer(
    network: Network,
    seeds: Seeds,
    variables: list[Variables],
    chunks: Iterable[Inputs],
    count: int,
    with_features: bool = True,
) -> Inferred:
    """The outputs for the first `count` windows of the chunks."""
    parts, brief = [], not devices.on_cpu()  # an accelerator spends its time compiling
    for chunk in chunks:
        rounds = seeds.map(infer_chunk, network, variables, seeds.share(chunk), once=brief)
        parts.append(seeds.gather([x if with_features else (x[0], (), x[2]) for x in rounds]))
    return Inferred(*jax.tree.map(lambda *each: np.concatenate(each, 1)[:, :count], *parts))


def validate(network: Network, seeds: Seeds, variables: list[Variables], job: Job) -> np.ndarray:
    """The loss and the accuracy (members, 2) on the job's validation set; NaN if it has none."""
    if not len(labels := job.validation_labels):
        return np.full((seeds.count, 2), np.nan)
    outputs = infer(network, seeds, variables, job.validation, len(labels), with_features=False)
    return softmax_scores(outputs.logits, labels)


def infer_chunk(
    network: Network, variables: Variables, chunk: Inputs
) -> tuple[Array, tuple[Array, ...], Array | None]:
    """The fields of `Inferred`, for one seed and `CHUNK` windows."""

    def run(part: Inputs) -> tuple:
        outputs: Any = network.apply(variables, *part)
        return outputs.logits, outputs.features, outputs.weights

    size = 32 if devices.on_cpu() else CHUNK  # a CPU is faster on what fits in its cache
    parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), chunk)
    outputs = lax.map(run, parts)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


@tracing.cached
def traced(network: Network, preprocess: Preprocess) -> tuple[ClosedJaxpr, Inferred]:
    """The program from one raw window to the network's outputs, and those outputs' shapes."""
    variables = jax.eval_shape(network.init, jax.random.key(0), preprocess.shapes())

    def run(variables: Variables, scalers: Scalers, window: Array) -> Inferred:
        outputs: Any = network.apply(variables, *preprocess.inputs(scalers, window))
        return jax.tree.map(lambda x: x[None], Inferred(outputs.logits, outputs.features))

    window = jax.ShapeDtypeStruct((1, len(preprocess.sensors), preprocess.length), "f4")
    return jax.make_jaxpr(run, return_shape=True)(variables, preprocess.neutral_scalers(), window)


def is_edited_since_traced(network: Network, preprocess: Preprocess) -> bool:
    anew = traced.__wrapped__(network, preprocess)[0]  # type: ignore[attr-defined]
    return tracing.operations(anew) != tracing.operations(traced(network, preprocess)[0])


def output_shapes(network: Network, preprocess: Preprocess) -> Inferred:
    """Those of one seed's outputs for one window."""
    return traced(network, preprocess)[1]


def softmax_scores(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Cross-entropy and accuracy (seeds, 2) of the towers' mean probability.

    `logits` are (seeds, windows, towers, classes), and `labels` (windows,).
    """
    with np.errstate(all="ignore"):  # a diverged seed is reported by its status
        logs = logsumexp(log_softmax(logits, -1), -2) - np.log(logits.shape[-2])
    losses = -logs[:, np.arange(len(labels)), labels]
    return np.stack([losses.mean(1), (logs.argmax(-1) == labels).mean(1)], 1)
