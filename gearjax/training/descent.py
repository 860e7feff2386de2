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
    Hyper,
    Job,
    Member,
    Progress,
    Trained,
    Validation,
    Variables,
    epoch_windows,
    stacked,
)
from gearjax.training.seeds import Seeds, over_seeds
from gearjax.training.sources import Sources

_SAVING_SHARE = 0.02  # checkpoints take at most this share of the training time
_BEST = "best|"  # in a checkpoint, the paths of the best epoch's variables begin with this


@dataclass(frozen=True)
class GradientDescent:
    recipe: step.Recipe

    @classmethod
    def of(
        cls, settings: Settings, network: Network, views: tuple, windows: int, conditions: int = 1
    ) -> "GradientDescent":
        """The arguments after the settings are those of `Recipe`."""
        train = settings.train
        if train.weight_decay and not train.optimizer.takes("weight_decay"):
            raise InputError(
                f"train.optimizer={train.optimizer.name} takes no weight_decay. "
                "Set train.weight_decay=0, or choose another optimizer."
            )
        traced = {name: x for name, x in Train() if name in Hyper._fields}
        return cls(
            step.Recipe(network, train.model_copy(update=traced), views, windows, conditions)
        )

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
            row = np.hstack([seeds.gather([scores for _, scores in stepped]), validated])
            history = np.concatenate([history, row[:, None]], 1)
            if selects and (improved := best_epochs(history) == epoch).any():
                best = _renewed(best, seeds.gather(variables), improved)

            now = time.perf_counter()
            seconds = earlier + np.full(seeds.count, (now - started) / seeds.count)
            if epoch + 1 < self.epochs and seeds.agree(now >= next_save):
                job.save(Progress(by_path(seeds.gather(states)) | best, history, seconds))
                next_save = now + (time.perf_counter() - now) / _SAVING_SHARE
            job.report(history)
        last = seeds.gather([state.variables for state in states])
        if selects:
            return Trained(_from_paths(last, best, _BEST), history, seconds)
        return Trained(last, history, seconds, outputs)

    def _programs(self, job: Job) -> tuple[Seeds, Program, Program]:
        seeds = Seeds(len(job.members), job.group, job.work, all_hosts=True)
        # The host compiles the first weights' program several times as fast as a GPU does.
        initialise = over_seeds(
            step.initialise, self.recipe, None, "once", False, devices.host_backend()
        )
        return seeds, initialise, seeds.program(step.train_epoch, self.recipe, may_spread=True)


def best_epochs(history: np.ndarray) -> np.ndarray:
    """Each member's epoch, from 0, of the highest validation accuracy, and then the lowest loss."""
    return np.lexsort((history[..., 2], -history[..., 3]))[:, 0]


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
