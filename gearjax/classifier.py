"""All seeds of a trained model, from denoised windows to classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from gearjax import devices, probes
from gearjax.fingerprints import Fingerprint
from gearjax.models import Network, svc
from gearjax.preprocess import Preprocess
from gearjax.training import loop
from gearjax.training.seeds import Seeds

_ACCELERATOR_GROUP = 16  # seeds at a time


class Outputs(NamedTuple):
    logits: np.ndarray  # (seeds, windows, towers, classes)
    features: tuple[np.ndarray, ...]  # (seeds, windows, features) for each tower


@dataclass(frozen=True)
class Classifier:
    """`arrays` is what a run stores: "variables", "scalers", "finite" (seeds,) and, if SVCs
    decide, "svcs": for each tower, those of the finite seeds, stacked."""

    preprocess: Preprocess
    network: Network
    arrays: dict[str, Any]

    @property
    def seeds(self) -> np.ndarray:
        """The seeds that trained without diverging."""
        return np.flatnonzero(self.arrays["finite"])

    def outputs(self, denoised: np.ndarray) -> Outputs:
        """Runs every seed's network on (windows, sensors, length)."""
        chunks = self.preprocess.input_chunks(self.arrays["scalers"], denoised)
        return Outputs(*loop.infer(self.network, *self._placed, chunks, len(denoised)))

    def probe(self) -> Callable[[], Fingerprint]:
        """A function that shows what today's code makes of the first finite seed's weights."""
        variables = jax.tree.map(lambda x: x[self.seeds[0]], self.arrays["variables"])
        return probes.of_inference(self.network, self.preprocess, variables, self.arrays["scalers"])

    def with_svcs(
        self, train: Outputs, labels: np.ndarray, c: float, gamma: float | str
    ) -> "Classifier":
        """Fits an SVC for each seed and tower on the training set's features."""
        if not len(self.seeds):
            return self
        svcs = [
            svc.stack(
                devices.in_threads(
                    lambda x: svc.fit(x, labels, c, gamma), (tower[i] for i in self.seeds)
                )
            )
            for tower in train.features
        ]
        return Classifier(self.preprocess, self.network, self.arrays | {"svcs": svcs})

    def scores(self, outputs: Outputs) -> np.ndarray:
        """(finite seeds, windows, ...): probabilities, or the SVCs' pairwise margins.

        Either can be averaged over seeds before `decide`.
        """
        if "svcs" not in self.arrays:
            return np.exp(loop.log_probabilities(outputs.logits[self.seeds]))

        def margins(place: int) -> np.ndarray:
            towers = zip(self.arrays["svcs"], outputs.features, strict=True)
            seed = self.seeds[place]
            each = [
                svc.margins({key: x[place] for key, x in stack.items()}, f[seed])
                for stack, f in towers
            ]
            return np.mean(each, 0)

        with threadpool_limits(1):
            return np.stack(devices.in_threads(margins, range(len(self.seeds))))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Class indices (...) from scores (..., classes or pairs)."""
        return (
            svc.vote(scores, self.network.classes) if "svcs" in self.arrays else scores.argmax(-1)
        )

    @cached_property
    def _placed(self) -> tuple[Seeds, list]:
        seeds = Seeds(len(self.arrays["finite"]), 1 if devices.on_cpu() else _ACCELERATOR_GROUP)
        return seeds, seeds.scatter(self.arrays["variables"])
