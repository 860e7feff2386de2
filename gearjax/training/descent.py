"""Fits by gradient descent: the loop over epochs, with its validation and its checkpoints."""

import math
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gearjax.config.sections import Settings, Train
from gearjax.errors import InputError
from gearjax.models import Network
from gearjax.runtime import devices
from gearjax.runtime.programs import Program
from gearjax.training import ensemble, step
from gearjax.training.learner import (
    Curves,
    Hyper,
    Job,
    Member,
    Progress,
    Trained,
    Validation,
    Variables,
    are_finite,
    epoch_windows,
    stacked,
)
from gearjax.training.seeds import Seeds, over_seeds
from gearjax.training.sources import Sources

_SAVING_SHARE = 0.02  # checkpoints take at most this share of the training time
_BEST = "best|"  # in a checkpoint, the paths of the best epoch's variables begin with this
_CURVE = "curve|"  # and the names of the history's further columns with this
_F1 = "validation_macro_f1"


@dataclass(frozen=True)
class GradientDescent:
    recipe: step.Recipe
    selects_by_f1: bool = False  # whether the best epoch is that of the highest macro F1

    @classmethod
    def of(
        cls,
        settings: Settings,
        network: Network,
        views: tuple,
        windows: int,
        conditions: int = 1,
        class_weights: tuple[float, ...] = (),
    ) -> "GradientDescent":
        """The arguments after the settings are those of `Recipe`."""
        train = settings.train
        if train.weight_decay and not train.optimizer.takes("weight_decay"):
            raise InputError(
                f"train.optimizer={train.optimizer.name} takes no weight_decay. "
                "Set train.weight_decay=0, or choose another optimizer."
            )
        defaults = {name: x for name, x in Train() if name in (*Hyper._fields, "tensorboard")}
        compiled = train.model_copy(update=defaults)
        recipe = step.Recipe(network, compiled, views, windows, conditions, class_weights)
        return cls(recipe, train.select == "best" and settings.choose_by == "macro_f1")

    @property
    def network(self) -> Network:
        return self.recipe.network

    @property
    def epochs(self) -> int:
        return self.recipe.train.epochs

    def trace(self, member: Member, sources: Sources) -> list[jax.stages.Traced]:
        start = step.initialise.trace(self.recipe, member)
        current = start.out_info, member.hyper
        return [start, step.train_epoch.trace(self.recipe, current, sources, np.int32(0))]

    def steps(self, windows: int) -> int:
        train = self.recipe.train
        return train.epochs * math.ceil(
            epoch_windows(windows, train.min_epoch_windows) / train.batch_size
        )

    def prepare(self, job: Job) -> list[Future]:
        seeds, initialise, train_epoch = self._programs(job)
        member = job.members[0]
        state = step.initialise.eval_shape(self.recipe, member)
        return [
            seeds.prepare(train_epoch, (state, member.hyper), job.sources, np.int32(0)),
            seeds.prepare(initialise, member),
            ensemble.prepare(seeds, self.network, *self.recipe.views),
        ]

    def fit(self, job: Job) -> Trained:
        """Returns the last epoch's variables or, with `train.select=best`, each member's best."""
        wait(self.prepare(job))
        started = time.perf_counter()
        seeds, initialise, train_epoch = self._programs(job)
        members, sources = seeds.split(stacked(job.members)), seeds.share(job.sources)
        states = seeds.place(jax.device_get(seeds.map(initialise, members)))
        hypers, validate = (
            seeds.place([x.hyper for x in members]),
            Validation(self.network, seeds, job),
        )
        saved, history, earlier = job.resume or ({}, np.zeros((seeds.count, 0, 4)), 0.0)
        best = {path: leaf for path, leaf in saved.items() if path.startswith(_BEST)}
        curves = {x.removeprefix(_CURVE): saved[x] for x in saved if x.startswith(_CURVE)}
        if saved:
            states = seeds.scatter(_from_paths(states[0], saved))
        selects = self.recipe.train.select == "best" and len(job.validation_labels) > 0

        next_save, seconds, outputs = 0.0, earlier + np.zeros(seeds.count), None
        for epoch in range(history.shape[1], job.last_epoch or self.epochs):
            current = list(zip(states, hypers, strict=True))
            stepped = seeds.map(train_epoch, current, sources, np.int32(epoch))
            states = [state for state, _ in stepped]
            variables = [state.variables for state in states]
            validated, outputs = validate(variables)  # the epoch's one wait for the device
            scores, logged = seeds.gather([scores for _, scores in stepped])
            no_accuracy = np.full((seeds.count, 2 - scores.shape[1]), np.nan)
            row = np.hstack([scores, no_accuracy, validated])
            history = np.concatenate([history, row[:, None]], 1)
            if self.selects_by_f1 and outputs:
                predicted = ensemble.log_probabilities(outputs.logits).argmax(-1)
                logged[_F1] = ensemble.class_scores(predicted, job.validation_labels)["macro_f1"]
            curves = _extended(curves, logged, epoch)
            # A gradient's NaN in an epoch of one step shows only in the next epoch's loss.
            if epoch < 2 and not np.isfinite(scores[:, 0]).any():
                self._refuse_a_broken_step(job, members, sources)
            if selects and (improved := best_epochs(history, curves.get(_F1)) == epoch).any():
                best = _renewed(best, seeds.gather(variables), improved)

            now = time.perf_counter()
            seconds = earlier + np.full(seeds.count, (now - started) / seeds.count)
            if epoch + 1 < self.epochs and seeds.agree(now >= next_save):
                named = {_CURVE + name: x for name, x in curves.items()}
                job.save(Progress(by_path(seeds.gather(states)) | best | named, history, seconds))
                next_save = now + (time.perf_counter() - now) / _SAVING_SHARE
            job.report(history, curves)
        last = seeds.gather([state.variables for state in states])
        if selects:
            return Trained(_from_paths(last, best, _BEST), history, seconds, curves)
        return Trained(last, history, seconds, curves, outputs)

    def _refuse_a_broken_step(self, job: Job, members: list[Member], sources: Sources) -> None:
        """Repeats the first epoch with next to no learning. A NaN then is the code's fault."""
        seeds, initialise, train_epoch = self._programs(job)
        states = seeds.place(jax.device_get(seeds.map(initialise, members)))
        rate = np.full(seeds.rounds.shape[1], 1e-12, "f4")  # some optimisers divide by it
        hypers = seeds.place([x.hyper._replace(learning_rate=rate) for x in members])
        current = list(zip(states, hypers, strict=True))
        state, (scores, _) = seeds.gather(seeds.map(train_epoch, current, sources, np.int32(0)))
        if not are_finite(scores[:, 0], state.variables, state.method_params).any():
            raise job.broken()

    def _programs(self, job: Job) -> tuple[Seeds, Program, Program]:
        seeds = Seeds(len(job.members), job.group, job.work, all_hosts=True)
        # The host compiles the first weights' program several times as fast as a GPU does.
        initialise = over_seeds(
            step.initialise, self.recipe, None, "once", False, devices.host_backend()
        )
        return seeds, initialise, seeds.program(step.train_epoch, self.recipe, may_spread=True)


def best_epochs(history: np.ndarray, score: np.ndarray | None = None) -> np.ndarray:
    """Each member's epoch, from 0, of the highest score, and then of the lowest validation loss.

    `score` is (members, epochs), and by default the validation accuracy.
    """
    return np.lexsort((history[..., 2], -(history[..., 3] if score is None else score)))[:, 0]


def _extended(curves: Curves, newest: dict[str, np.ndarray], epochs: int) -> Curves:
    """Adds a (members,) value to each curve of so many epochs. An older checkpoint may lack one."""
    return {
        name: np.column_stack([curves.get(name, np.full((len(x), epochs), np.nan)), x])
        for name, x in newest.items()
    }


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves in their order, by names such as "variables|params|logits_0|bias"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="|"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _from_paths(like: Any, leaves: dict[str, np.ndarray], prefix: str = "") -> Any:
    """The inverse of `by_path`, for a tree with the structure of `like`."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[prefix + x] for x in by_path(like)])


def _renewed(
    best: dict[str, np.ndarray], variables: Variables, improved: np.ndarray
) -> dict[str, np.ndarray]:
    """Replaces the best variables of those (members,) that have `improved`."""
    renewed = {}
    for path, leaf in by_path(variables).items():
        rows = improved.reshape(-1, *[1] * (leaf.ndim - 1))
        renewed[_BEST + path] = np.where(rows, leaf, best.get(_BEST + path, leaf))
    return renewed
