"""Several seeds of one trained network, run together."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from scipy.special import log_softmax, logsumexp

from gearjax.data.context import Context
from gearjax.inputs.preprocess import Inputs, Preprocess, Scalers, chunks
from gearjax.models import Network, layer_table
from gearjax.runtime import devices, tracing
from gearjax.runtime.programs import Work
from gearjax.training.seeds import Seeds

Variables = dict[str, Any]  # Flax's "params", and collections such as "batch_stats"
_ACCELERATOR_GROUP = 16  # seeds at a time
_CHUNKS_AT_ONCE = 32  # whose outputs wait on the device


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
    work: Work = "brief"  # that of the training, if its compiled program is to be used again

    @property
    def places(self) -> list[int]:
        """The positions of the seeds that did not diverge."""
        return np.flatnonzero(self.finite).tolist()

    def infer(self, inputs: Inputs, with_features: bool = True) -> Inferred:
        """Runs every seed's network.

        Set `with_features=False` to save memory: the features can be larger than the windows.
        """
        seeds, variables = self._placed
        pieces = [seeds.share(x) for x in chunks(inputs, chunk_size())]
        return infer(self.network, seeds, variables, pieces, len(inputs.present), with_features)

    def infer_windows(self, denoised: np.ndarray, context: Context | None = None) -> Inferred:
        """The same from denoised (windows, sensors, length)."""
        return self.infer(self.preprocess.inputs(self.scalers, denoised, context))

    def only(self, place: int) -> "Ensemble":
        """An ensemble that begins with the seed at one place.

        On a CPU it has no other. An accelerator runs as many copies as there were seeds sooner
        than it compiles a program for one.
        """
        places = [place] * (1 if devices.on_cpu() else len(self.finite))
        variables, finite = jax.tree.map(lambda x: x[places], (self.variables, self.finite))
        return replace(self, variables=variables, finite=finite)

    @cached_property
    def _placed(self) -> tuple[Seeds, list[Variables]]:
        seeds = inference_seeds(len(self.finite), self.work)
        return seeds, seeds.scatter(self.variables)


def inference_seeds(count: int, work: Work) -> Seeds:
    return Seeds(count, 1 if devices.on_cpu() else _ACCELERATOR_GROUP, work)


def chunk_size() -> int:
    """Windows in one call of the network. A CPU is fastest on what fits in its cache."""
    return 32 if devices.on_cpu() else 256


def infer(
    network: Network,
    seeds: Seeds,
    variables: list[Variables],
    pieces: Sequence[Inputs],
    count: int,
    with_features: bool = True,
) -> Inferred:
    """The outputs for the first `count` windows of the chunks `pieces`."""
    program = seeds.program(infer_chunk, network)
    parts: list[Inferred] = []
    for start in range(0, len(pieces), _CHUNKS_AT_ONCE):
        shared = [(piece,) for piece in pieces[start : start + _CHUNKS_AT_ONCE]]
        outputs = seeds.map_each(program, variables, shared)
        wanted = [[x if with_features else x._replace(features=()) for x in own] for own in outputs]
        parts += map(seeds.gather, jax.device_get(wanted))
    return jax.tree.map(lambda *each: np.concatenate(each, 1)[:, :count], *parts)


@partial(jax.jit, static_argnums=0)
def infer_chunk(network: Network, variables: Variables, chunk: Inputs) -> Inferred:
    """One seed's outputs, so without their axis of seeds."""
    outputs: Any = network.apply(variables, *chunk)
    return Inferred(outputs.logits, outputs.features, outputs.weights)


def prepare(seeds: Seeds, network: Network, *views: jax.ShapeDtypeStruct) -> Future:
    """Starts to compile the inference."""
    return seeds.prepare(seeds.program(infer_chunk, network), *_shapes(network, *views))


@tracing.cached
def traced(network: Network, steps: Preprocess) -> list[ClosedJaxpr]:
    """The programs from denoised windows to views, and from those to the network's outputs."""
    return [steps.trace(), infer_chunk.trace(network, *_shapes(network, *steps.shapes())).jaxpr]


def is_edited_since_traced(network: Network, steps: Preprocess) -> bool:
    """Traces the code afresh, which a notebook may have changed."""
    run = partial(infer_chunk.__wrapped__, network)  # type: ignore[attr-defined]
    anew = steps.trace(), jax.make_jaxpr(run)(*_shapes(network, *steps.shapes()))
    return tracing.operations(*anew) != tracing.operations(*traced(network, steps))


def output_shapes(network: Network, *views: jax.ShapeDtypeStruct) -> Inferred:
    """Those of one seed's outputs for a chunk of windows."""
    return infer_chunk.eval_shape(network, *_shapes(network, *views))


def _shapes(network: Network, *views: jax.ShapeDtypeStruct) -> tuple[Variables, Inputs]:
    return layer_table.variable_shapes(network, *views), Inputs.shapes(
        views, network.sensor_count, chunk_size()
    )


def softmax_scores(logits: np.ndarray | Array, labels: np.ndarray) -> np.ndarray:
    """The cross-entropy and the accuracy (seeds, 2) of the towers' mean probability.

    `logits` are (seeds, windows, towers, classes), and `labels` (windows,).
    """
    logs = log_probabilities(logits)
    losses = -logs[:, np.arange(len(labels)), labels]
    return np.stack([losses.mean(1), (logs.argmax(-1) == labels).mean(1)], 1)


def log_probabilities(logits: np.ndarray | Array) -> np.ndarray:
    """(seeds, windows, classes): the log of the towers' mean probability."""
    with np.errstate(all="ignore"):  # a diverged seed is reported by its status
        return logsumexp(log_softmax(logits, -1), -2) - np.log(logits.shape[-2])


def class_scores(predictions: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The (seeds,) scores in which each class of `labels` (windows,) counts alike.

    `predictions` are (seeds, windows) class indices.
    """
    # These are (seeds, windows, classes).
    given, true = (x[..., None] == np.unique(labels) for x in (predictions, labels[None]))
    hits = (given & true).sum(1)
    return dict(
        macro_f1=np.mean(2 * hits / (given.sum(1) + true.sum(1)), 1),
        balanced_accuracy=np.mean(hits / true.sum(1), 1),
    )
