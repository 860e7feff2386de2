"""The contract of fitting. `descent` meets it step by step, and `discriminant` in closed form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import ArrayLike

from gearjax.config.sections import Settings
from gearjax.inputs.augmentation import Strengths
from gearjax.inputs.preprocess import Inputs
from gearjax.models import Network
from gearjax.training.sources import Sources

Variables = dict[str, Any]  # Flax's "params", and collections such as "batch_stats"


class Hyper(NamedTuple):
    """The settings that are traced and not compiled in, so that a sweep over them compiles once."""

    learning_rate: ArrayLike
    decay: ArrayLike
    weight_decay: ArrayLike
    label_smoothing: ArrayLike
    dropout: ArrayLike
    strengths: Strengths

    @classmethod
    def of(cls, settings: Settings) -> "Hyper":
        train = settings.train
        numbers = [train.learning_rate, train.decay, train.weight_decay, train.label_smoothing]
        scalars = np.array([*numbers, settings.model.dropout], "f4")
        return cls._make([*scalars, Strengths.of(settings.augment)])


class Member(NamedTuple):
    """One network to be trained. Many members train side by side, and never affect each other."""

    seed: ArrayLike
    hyper: Hyper

    def key(self, stream: ArrayLike) -> jax.Array:
        """The random key of the first weights for `stream` 0, or of that epoch, counted from 1."""
        # With the "rbg" generator, a seed's draws would depend on its neighbours in the vmap.
        return jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), stream)


class Progress(NamedTuple):
    """A checkpoint: all that is needed to go on from the end of an epoch."""

    state: dict[str, np.ndarray]  # arrays (members, ...), by their paths in the learner's state
    history: np.ndarray  # (members, epochs so far, 4): loss and accuracy, training then validation
    seconds: np.ndarray  # (members,): each one's share of the time


class Trained(NamedTuple):
    variables: Variables  # arrays (members, ...)
    history: np.ndarray  # as in `Progress`
    seconds: np.ndarray


class Job(NamedTuple):
    """What a learner is asked to fit."""

    members: Sequence[Member]
    group: int  # how many members share one vmap
    sources: Sources
    validation: Sequence[Inputs] = ()  # in chunks, of which the last is padded
    validation_labels: np.ndarray = np.zeros(0, int)
    resume: Progress | None = None
    last_epoch: int | None = None  # to stop early, after that many epochs
    save: Callable[[Progress], None] = lambda progress: None  # called now and then
    report: Callable[[np.ndarray], None] = lambda history: None  # called after each epoch


class Learner(Protocol):
    """A way to find a network's weights. Equal learners share their compiled programs."""

    def __hash__(self) -> int: ...

    @property
    def network(self) -> Network: ...

    @property
    def epochs(self) -> int:
        """The length of the history that it returns."""

    def fit(self, job: Job) -> Trained: ...

    def trace(self, member: Member, sources: Sources) -> list[jax.stages.Traced]:
        """The programs that `fit` runs for each member. Shapes can stand in for the arrays."""


def stacked(trees: Sequence[Any]) -> Any:
    """One tree whose arrays have a new first axis, from several trees of one structure."""
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def epoch_windows(windows: int, least: int) -> int:
    """A small training set is passed over several times an epoch, to come near `least` windows."""
    return windows * max(1, round(least / windows))
