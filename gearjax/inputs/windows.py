"""A fold's windows. They are denoised once, and viewed once, for all the models that use them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np

from gearjax.data.assembly import Dataset
from gearjax.data.context import Context
from gearjax.data.splits import Fold, Windows
from gearjax.inputs.preprocess import Inputs, Preprocess, Scalers

Value = TypeVar("Value")
Samples = Callable[[], np.ndarray]  # gives raw (windows, the dataset's sensors, window)


@dataclass(frozen=True, eq=False)
class FoldData:
    dataset: Dataset
    fold: Fold
    window: int  # samples
    _kept: dict[tuple, Any] = field(default_factory=dict, init=False, repr=False)
    _locks: dict[tuple, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock), init=False, repr=False
    )

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(x.condition for x in self.dataset.recordings))

    def condition_of(self, windows: Windows) -> np.ndarray:
        """(windows,) indices into `conditions`."""
        known = self.conditions
        indices = [known.index(x.condition) for x in self.dataset.recordings]
        return np.array(indices)[windows.recording]

    def raw(self, windows: Windows) -> np.ndarray:
        """(windows, the dataset's sensors, window), as recorded."""
        return windows.cut(self.dataset.recordings, self.window)

    def context(self, steps: Preprocess, windows: Windows) -> Context:
        """What the model is told about those windows beside their samples."""
        recordings = self.dataset.recordings
        return steps.needs.of_many(recordings, windows.recording, windows.start, steps.length)

    def denoised(self, steps: Preprocess, name: Hashable, raw: Samples | None = None) -> np.ndarray:
        """(windows, sensors, length) of the split `name`, such as "train".

        Perturbed test windows can be given as `raw`, under a `name` that stands for them alone.
        """
        samples = raw or (lambda: self.raw(getattr(self.fold, str(name))))
        if steps.rank is None:
            return steps.centre(samples())
        key = "denoised", name, steps.sensors, steps.length, steps.rank
        return self.keep(key, lambda: steps.denoise(steps.centre(samples())))

    def scalers(self, steps: Preprocess) -> Scalers:
        """Fitted on the training set."""

        def fit() -> Scalers:
            scalers, inputs = steps.fit(
                self.denoised(steps, "train"), self.context(steps, self.fold.train)
            )
            self._kept[_inputs_key(steps, scalers, "train")] = inputs
            return scalers

        return self.keep((steps, "scalers"), fit)

    def inputs(
        self, steps: Preprocess, scalers: Scalers, name: Hashable, raw: Samples | None = None
    ) -> Inputs:
        """What the network takes for the windows of `denoised`."""

        def compute() -> Inputs:
            windows = getattr(self.fold, name) if isinstance(name, str) else self.fold.test
            return steps.inputs(
                scalers, self.denoised(steps, name, raw), self.context(steps, windows)
            )

        return self.keep(_inputs_key(steps, scalers, name), compute)

    def keep(self, key: tuple, compute: Callable[[], Value]) -> Value:
        """Computes a value once. A second thread that asks for it waits for the first."""
        with self._locks[key]:
            if key not in self._kept:
                self._kept[key] = compute()
            return self._kept[key]

    def forget(self, steps: Preprocess | None = None) -> None:
        """Frees the inputs of one preprocessing or, by default, all that is kept."""
        for key in list(self._kept):
            if steps is None or key[0] == steps:
                del self._kept[key]


def _inputs_key(steps: Preprocess, scalers: Scalers, name: Hashable) -> tuple:
    return steps, name, b"".join(x.tobytes() for x in jax.tree.leaves(scalers))
