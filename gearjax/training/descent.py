"""Fits by gradient descent: the loop over epochs, with its validation and its checkpoints."""

import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gearjax.config.sections import Settings, Train
from gearjax.errors import InputError
from gearjax.models import Network
from gearjax.training import ensemble, step
from gearjax.training.learner import Hyper, Job, Member, Progress, Trained, Variables, stacked
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Sources

_SAVING_SHARE = 0.02  # checkpoints take at most this share of the training time
_BEST = "best|"  # in a checkpoint, the paths of the best epoch's variables begin with this


@dataclass(frozen=True)
class GradientDescent:
    recipe: step.Recipe

    @classmethod
    def of(cls, settings: Settings, network: Network, conditions: int = 1) -> "GradientDescent":
        train = settings.train
        if train.weight_decay and not train.optimizer.takes("weight_decay"):
            raise InputError(
                f"train.optimizer={train.optimizer.name} takes no weight_decay. "
                "Set train.weight_decay=0, or choose another optimizer."
            )
        traced = {name: x for name, x in Train() if name in Hyper._fields}
        return cls(step.Recipe(network, train.model_copy(update=traced), conditions))

    @property
    def network(self) -> Network:
        return self.recipe.network

    @property
    def epochs(self) -> int:
        return self.recipe.train.epochs

    def trace(self, member: Member, sources: Sources) -> list[jax.stages.Traced]:
        start = step.initialise.trace(self.recipe, member, sources)
        current = start.out_info, member.hyper
        return [start, step.train_epoch.trace(self.recipe, current, sources, np.int32(0))]

    def fit(self, job: Job) -> Trained:
        """Returns the last epoch's variables or, with `train.select=best`, each member's best."""
        seeds = Seeds(len(job.members), job.group, all_hosts=True)
        sources, members = seeds.share(job.sources), seeds.scatter(stacked(job.members))
        started = time.perf_counter()
        states = seeds.map(step.initialise, self.recipe, members, sources, once=True)
        saved, history, earlier = job.resume or ({}, np.zeros((seeds.count, 0, 4)), 0.0)
        best = {path: leaf for path, leaf in saved.items() if path.startswith(_BEST)}
        if saved:
            states = seeds.scatter(_from_paths(states[0], saved))
        selects = self.recipe.train.select == "best" and len(job.validation_labels) > 0

        next_save, seconds = 0.0, earlier + np.zeros(seeds.count)
        for epoch in range(history.shape[1], job.last_epoch or self.epochs):
            current = [(state, own.hyper) for state, own in zip(states, members, strict=True)]
            stepped = seeds.map(step.train_epoch, self.recipe, current, sources, np.int32(epoch))
            states = [state for state, _ in stepped]
            variables = [state.variables for state in states]
            validated = ensemble.validate(self.network, seeds, variables, job)
            row = np.hstack([seeds.gather([scores for _, scores in stepped]), validated])
            history = np.concatenate([history, row[:, None]], 1)
            if selects and (improved := best_epochs(history) == epoch).any():
                best = _renewed(best, seeds.gather(variables), improved)

            now = time.perf_counter()
            seconds = earlier + np.full(seeds.count, (now - started) / seeds.count)
            if epoch + 1 == self.epochs or seeds.agree(now >= next_save):
                job.save(Progress(by_path(seeds.gather(states)) | best, history, seconds))
                next_save = now + (time.perf_counter() - now) / _SAVING_SHARE
            job.report(history)
        last = seeds.gather([state.variables for state in states])
        return Trained(_from_paths(last, best, _BEST) if selects else last, history, seconds)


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
