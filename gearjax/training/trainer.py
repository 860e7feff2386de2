"""A training's settings, parted into what is compiled in and what is traced."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.config.sections import Settings
from gearjax.errors import InputError
from gearjax.inputs.augmentation import Strengths
from gearjax.models import Network, build
from gearjax.training.methods import Method


class Hyper(NamedTuple):
    """Traced, and mapped beside the seed: a sweep over these compiles once."""

    learning_rate: ArrayLike
    decay: ArrayLike
    weight_decay: ArrayLike
    label_smoothing: ArrayLike
    dropout: ArrayLike
    strengths: Strengths

    @classmethod
    def of(cls, settings: Settings) -> "Hyper":
        train = settings.train
        rate, smoothing, dropout = (
            train.learning_rate,
            train.label_smoothing,
            settings.model.dropout,
        )
        numbers = np.array([rate, train.decay, train.weight_decay, smoothing, dropout], "f4")
        return cls._make([*numbers, Strengths.of(settings.augment)])


@dataclass(frozen=True)
class Trainer:
    """Everything about a training that is fixed at compile time."""

    network: Network
    conditions: int
    method: Part
    optimizer: Part
    epochs: int
    batch_size: int
    schedule: str
    loss: str
    min_epoch_windows: int
    precision: str
    select: str

    @classmethod
    def of(cls, settings: Settings, classes: int, conditions: int = 1) -> "Trainer":
        train = settings.train
        if train.weight_decay and not train.optimizer.takes("weight_decay"):
            raise InputError(
                f"train.optimizer={train.optimizer.name} takes no weight_decay. "
                "Set train.weight_decay=0, or choose another optimizer."
            )
        return cls(
            build.network(settings.model, classes),
            conditions,
            train.method,
            train.optimizer,
            train.epochs,
            train.batch_size,
            train.schedule,
            train.loss,
            train.min_epoch_windows,
            train.precision,
            train.select,
        )

    def make_method(self) -> Method:
        return self.method.instance("a training method", "init", "loss")

    def epoch_windows(self, windows: int) -> int:
        """A small set is passed over several times an epoch if `min_epoch_windows` asks."""
        return windows * max(1, round(self.min_epoch_windows / windows))

    def make_optimizer(self, hyper: Hyper, windows: int) -> optax.GradientTransformation:
        steps = self.epochs * math.ceil(self.epoch_windows(windows) / self.batch_size)
        cosine = optax.warmup_cosine_decay_schedule(0.0, 1.0, steps // 20, steps)

        def rate(step: Any) -> Array:
            shape = cosine(step) if self.schedule == "cosine" else 1.0
            # The decay is that of the Keras that the papers used.
            return hyper.learning_rate * shape / (1 + hyper.decay * step)

        if self.optimizer.takes("weight_decay"):
            return self.optimizer.call(rate, weight_decay=hyper.weight_decay)
        return self.optimizer.call(rate)

    def losses(self, logits: Array, labels: Array, smoothing: ArrayLike) -> Array:
        """(batch, towers) from (batch, towers, classes): each tower has a loss of its own."""
        targets = jnp.broadcast_to(jax.nn.one_hot(labels, logits.shape[-1])[:, None], logits.shape)
        if self.loss == "cosine":
            return optax.cosine_distance(logits, targets, epsilon=1e-6)
        return optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, smoothing))
