"""One training: a variant's settings on one fold of its data."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gearjax.config.sections import Settings
from gearjax.data.splits import Fold, Windows
from gearjax.errors import blaming
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Preprocess
from gearjax.inputs.windows import FoldData
from gearjax.models import Network, build
from gearjax.models.outline import Layer
from gearjax.runtime import tracing
from gearjax.training import ensemble, step
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trainer import Hyper, Trainer


@dataclass(frozen=True, eq=False)
class Trial:
    settings: Settings
    data: FoldData

    @property
    def fold(self) -> Fold:
        return self.data.fold

    @cached_property
    def preprocess(self) -> Preprocess:
        return Preprocess.of(self.settings, self.data.dataset.sensors)

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer.of(self.settings, len(self.fold.classes), len(self.data.conditions))

    @cached_property
    def hyper(self) -> Hyper:
        return Hyper.of(self.settings)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return _layers(self.trainer.network, self.preprocess)

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def adapts(self) -> bool:
        """Whether its method gets unlabelled windows."""
        return bool(self.fold.target) and self.settings.train.method.name != "supervised"

    @property
    def state_bytes(self) -> int:
        """Of one seed: its weights, Adam's two moments, and the next value of each."""
        return 4 * 6 * self.parameters

    @property
    def program(self) -> Hashable:
        """On one fold, trials with equal programs differ only in `Hyper` and train together."""
        augment, group = self.settings.augment, self.settings.train.seed_group
        return self.preprocess, self.trainer, augment.active, augment.crop, group

    @cached_property
    def operations(self) -> str:
        """A digest of all that JAX traces for this trial, from the shapes of its data alone."""
        leaves, structure = jax.tree.flatten(self.source_shapes())
        fix = "A plug-in must also run with train=True, and have a gradient."
        with blaming("The training cannot be traced", fix):
            return _operations(self.trainer, self.preprocess, structure, *leaves)

    def source_shapes(self) -> Sources:
        """The shapes of what `fit` draws its batches from."""
        kinds = Kinds.of([self.settings.augment])

        def source(windows: Windows) -> Source:
            drawn: Augmented | Prepared = Prepared.shapes(self.preprocess, len(windows))
            if self.settings.augment.active:
                drawn = Augmented.shapes(self.data, windows, self.preprocess, kinds)
            labels: Any = jax.ShapeDtypeStruct((len(windows),), "i4")
            return Source(drawn, labels, labels)

        target = self.fold.target
        return Sources(source(self.fold.train), source(target) if target and self.adapts else None)


@tracing.cached
def _layers(network: Network, preprocess: Preprocess) -> tuple[Layer, ...]:
    return build.layers(network, preprocess.shapes())


@tracing.cached
def _operations(trainer: Trainer, preprocess: Preprocess, structure: Any, *leaves: Any) -> str:
    sources, hyper, number = structure.unflatten(leaves), Hyper.of(Settings()), np.int32(0)
    start = step.initialise.trace(trainer, (number, hyper), sources)
    epoch = step.train_epoch.trace(trainer, (start.out_info, hyper), sources, number)
    inference = ensemble.traced(trainer.network, preprocess)[0]
    return tracing.operations(start.jaxpr, epoch.jaxpr, inference)
