"""The contract of fitting. `descent` meets it step by step, and `discriminant` in closed form."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import ArrayLike

from gearjax.config.sections import Settings
from gearjax.errors import InputError
from gearjax.inputs.augmentation import Strengths
from gearjax.inputs.preprocess import Inputs, chunks
from gearjax.models import Network
from gearjax.runtime.programs import Work
from gearjax.training import ensemble
from gearjax.training.ensemble import Inferred, Variables
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Sources

HISTORY = ("train_loss", "train_accuracy", "validation_loss", "validation_accuracy")
Curves = dict[str, np.ndarray]  # further columns of the history, each (members, epochs)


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
    start: Variables | None = None  # trained weights, for those parts that are not drawn anew

    def key(self, stream: ArrayLike) -> jax.Array:
        """The random key of the first weights for `stream` 0, or of that epoch, counted from 1."""
        # With the "rbg" generator, a seed's draws would depend on its neighbours in the vmap.
        return jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), stream)


class Progress(NamedTuple):
    """A checkpoint: all that is needed to go on from the end of an epoch."""

    state: dict[str, np.ndarray]  # arrays (members, ...), by their paths in the learner's state
    history: np.ndarray  # (members, epochs so far, 4), with the columns `HISTORY`
    seconds: np.ndarray  # (members,): each one's share of the time


class Trained(NamedTuple):
    variables: Variables  # arrays (members, ...)
    history: np.ndarray  # as in `Progress`
    seconds: np.ndarray  # (members,), without the time for compiling
    curves: Curves
    validated: Inferred | None = None  # these variables' outputs on the validation set, if known


class Job(NamedTuple):
    """What a learner is asked to fit."""

    members: Sequence[Member]
    group: int  # how many members share one vmap
    sources: Sources
    validation: Inputs | None = None
    validation_labels: np.ndarray = np.zeros(0, int)
    work: Work = "brief"
    resume: Progress | None = None
    last_epoch: int | None = None  # to stop early, after that many epochs
    save: Callable[[Progress], None] = lambda progress: None  # called now and then
    report: Callable[[np.ndarray, Curves], None] = lambda history, curves: None  # after each epoch
    name: str = "The model"  # for messages

    def broken(self) -> InputError:
        """The error for a NaN that every member has before it has learnt anything."""
        return InputError(
            f"{self.name} gives NaN or infinity from the start, so the learning rate is not the "
            "cause. Find the line with --debug, or with gearjax.debug(config)."
        )


class Learner(Protocol):
    """A way to find a network's weights. Equal learners share their compiled programs."""

    def __hash__(self) -> int: ...

    @property
    def network(self) -> Network: ...

    @property
    def epochs(self) -> int:
        """The length of the history that it returns."""

    def prepare(self, job: Job) -> list[Future]:
        """Starts to compile what `fit` runs. Shapes can stand in for the job's arrays."""

    def fit(self, job: Job) -> Trained: ...

    def steps(self, windows: int) -> int:
        """How often its longest program's loop runs in all, for so many training windows."""

    def trace(self, member: Member, sources: Sources) -> list[jax.stages.Traced]:
        """The programs that `fit` runs for each member. Shapes can stand in for the arrays."""


class Validation:
    """A job's validation set, kept on the device."""

    def __init__(self, network: Network, seeds: Seeds, job: Job) -> None:
        self._network, self._seeds, self._labels = network, seeds, job.validation_labels
        pieces = chunks(job.validation, ensemble.chunk_size()) if job.validation else ()
        self._pieces = [seeds.share(x) for x in pieces]

    def __call__(self, variables: list[Variables]) -> tuple[np.ndarray, Inferred | None]:
        """Returns the loss and the accuracy (members, 2), NaN if it is empty, and the outputs."""
        if not self._pieces:
            return np.full((self._seeds.count, 2), np.nan), None
        arguments = self._network, self._seeds, variables, self._pieces, len(self._labels)
        outputs = ensemble.infer(*arguments, with_features=False)
        return ensemble.softmax_scores(outputs.logits, self._labels), outputs


def stacked(trees: Sequence[Any]) -> Any:
    """One tree whose arrays have a new first axis, from several trees of one structure."""
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def are_finite(*trees: Any) -> np.ndarray:
    """(members,): whether all values are finite, in trees of arrays (members, ...)."""
    return np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(trees)], 0)


def epoch_windows(windows: int, least: int) -> int:
    """A small training set is passed over several times an epoch, to come near `least` windows."""
    return windows * max(1, round(least / windows))
