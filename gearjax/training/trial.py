"""A trial is one training: a variant's settings on one fold of its data."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from gearjax.config.sections import Settings
from gearjax.data import seen
from gearjax.data.splits import Fold, Windows, check_classes
from gearjax.errors import blaming
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Inputs, Preprocess
from gearjax.inputs.windows import FoldData
from gearjax.models import Network, build, layer_table
from gearjax.runtime import devices, tracing
from gearjax.runtime.programs import Work
from gearjax.training import ensemble, methods
from gearjax.training.descent import GradientDescent
from gearjax.training.discriminant import ClosedForm
from gearjax.training.learner import Hyper, Learner, Member
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.start import Start

# Bytes that a training would write if no operation were fused. Both stand for some seconds of work.
_LONG_ON_A_CPU, _LONG = 4e9, 5e13


@dataclass(frozen=True, eq=False)
class Trial:
    settings: Settings
    data: FoldData
    start: Start | None = None

    @property
    def fold(self) -> Fold:
        return self.data.fold

    @cached_property
    def preprocess(self) -> Preprocess:
        dataset = self.data.dataset
        return Preprocess.of(self.settings, dataset.sensors, dataset.strides, dataset.order_names)

    @cached_property
    def network(self) -> Network:
        dataset = self.data.dataset
        return build.network(
            self.settings, dataset.sensors, len(self.fold.classes), dataset.strides
        )

    @cached_property
    def learner(self) -> Learner:
        if self.settings.model.last_layer == "discriminant":
            return ClosedForm.of(self.settings, self.network, self.preprocess.shapes())
        return self.descent(self.preprocess.shapes())

    def descent(self, views: tuple[jax.ShapeDtypeStruct, ...]) -> GradientDescent:
        """Its gradient descent, for the network's inputs for one window."""
        sizes = len(self.fold.train), len(self.data.conditions)
        return GradientDescent.of(self.settings, self.network, views, *sizes, self.class_weights)

    @property
    def class_weights(self) -> tuple[float, ...]:
        """Those of `train.class_weight`, scaled so that the training windows' mean weight is 1."""
        if not (given := self.settings.train.class_weight):
            return ()
        classes, labels = self.fold.classes, self.fold.train.label
        if isinstance(given, str):
            weights = 1 / np.bincount(labels, minlength=len(classes))
        else:
            check_classes("train.class_weight", dict(given), self.data.dataset.recordings)
            weights = np.array([dict(given).get(name, 1.0) for name in classes])
        return tuple((weights / weights[labels].mean()).tolist())

    def member(self, seed: int) -> Member:
        start = self.start.of_seed(seed) if self.start else None
        return Member(np.int32(seed), Hyper.of(self.settings), start)

    @property
    def layers(self) -> tuple[layer_table.Layer, ...]:
        return layer_table.trace(self.network, *self.preprocess.shapes())

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def adapts(self) -> bool:
        """Whether its method gets unlabelled windows."""
        return bool(self.fold.target) and self.settings.train.method.name != "supervised"

    @property
    def withheld(self) -> Windows | None:
        """The fold's windows without their labels, if its method asks for them."""
        asks = getattr(methods.make(self.settings.train.method), "uses_withheld", False)
        return self.fold.withheld if asks else None

    @property
    def learnt_from(self) -> list[Windows]:
        """The windows that it trains on, with labels or without."""
        parts = self.fold.train, self.fold.target if self.adapts else None, self.withheld
        return [part for part in parts if part]

    @property
    def seen(self) -> np.ndarray:
        """The samples that it or its start learns from or validates on, as `seen` records them."""
        blocks = (x for part in (*self.learnt_from, self.fold.validation) for x in part.blocks())
        own = self.data.keep(
            ("seen", self.adapts, bool(self.withheld)),
            lambda: seen.record(self.data.dataset.recordings, blocks, self.data.window),
        )
        return np.union1d(own, self.start.seen) if self.start else own

    @property
    def state_bytes(self) -> int:
        """What one seed holds: its weights, Adam's two moments, and the next value of each."""
        return 4 * 6 * self.parameters

    @property
    def program(self) -> Hashable:
        """On one fold, trials with equal programs differ only in `Hyper` and train together."""
        augment, group = self.settings.augment, self.settings.train.seed_group
        # A model that denoises has its perturbed windows made beforehand, for one set of strengths.
        fixed = (
            augment if self.preprocess.rank else (augment.active, augment.crop, augment.transforms)
        )
        return self.preprocess, self.learner, fixed, group, self.start and self.start.parts

    @cached_property
    def traced(self) -> list[ClosedJaxpr]:
        """One seed's training and inference, as JAX traces them from the shapes of the data."""
        fix = "A plug-in must also run with train=True, and have a gradient. Try --debug."
        member = Member(np.int32(0), Hyper.of(self.settings))  # its start may not be trained yet
        with blaming("The training cannot be traced", fix):
            programs = self.learner.trace(member, self.source_shapes())
        return [*(x.jaxpr for x in programs), *ensemble.traced(self.network, self.preprocess)]

    @property
    def operations(self) -> str:
        """A digest of all that is traced."""
        return tracing.operations(*self.traced)

    @cached_property
    def step_bytes(self) -> int:
        """What one step of one seed would write if none of its operations were fused."""
        return max(map(tracing.written_bytes, self.traced[:-2]))

    def work(self, members: int) -> Work:
        """Whether training so many members takes long enough to be worth a thorough compilation.

        On a CPU the number of members does not count. A seed's numbers then never depend on which
        others it is trained with, not even in their rounding.
        """
        written = self.step_bytes * self.learner.steps(len(self.fold.train))
        is_long = written > _LONG_ON_A_CPU if devices.on_cpu() else members * written > _LONG
        return "long" if is_long else "brief"

    def source_shapes(self, kinds: Kinds | None = None) -> Sources:
        """The shapes of what `fit` draws its batches from."""
        kinds = kinds or Kinds.of([self.settings.augment])

        def source(windows: Windows) -> Source:
            drawn: Augmented | Prepared = Prepared(
                Inputs.shapes(self.preprocess.shapes(), len(self.preprocess.sensors), len(windows))
            )
            if self.settings.augment.active:
                drawn = Augmented.shapes(self.data, windows, self.preprocess, kinds)
            labels: Any = jax.ShapeDtypeStruct((len(windows),), "i4")
            return Source(drawn, labels, labels)

        target = self.fold.target
        return Sources(
            source(self.fold.train),
            source(target) if target and self.adapts else None,
            source(self.withheld) if self.withheld else None,
        )
