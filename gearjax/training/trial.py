"""One training: a variant's settings on one fold of its data."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from gearjax.config.sections import Settings
from gearjax.inputs.preprocess import Preprocess
from gearjax.inputs.windows import FoldData
from gearjax.models import build
from gearjax.models.outline import Layer
from gearjax.training.trainer import Hyper, Trainer


@dataclass(frozen=True, eq=False)
class Trial:
    settings: Settings
    data: FoldData

    @cached_property
    def preprocess(self) -> Preprocess:
        return Preprocess.of(self.settings, self.data.dataset.sensors)

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer.of(self.settings, len(self.data.fold.classes), len(self.data.conditions))

    @cached_property
    def hyper(self) -> Hyper:
        return Hyper.of(self.settings)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return build.layers(self.trainer.network, self.preprocess.shapes())

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def adapts(self) -> bool:
        """Whether its method gets unlabelled windows."""
        return bool(self.data.fold.target) and self.settings.train.method.name != "supervised"

    @property
    def state_bytes(self) -> int:
        """Of one seed: its weights, Adam's two moments, and the next value of each."""
        return 4 * 6 * self.parameters

    @property
    def program(self) -> Hashable:
        """Trials with equal programs differ only in their `Hyper`, and can be trained together."""
        augment, group = self.settings.augment, self.settings.train.seed_group
        return self.data, self.preprocess, self.trainer, augment.active, augment.crop, group
