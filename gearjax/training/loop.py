"""Trains many members epoch by epoch. A member is one seed with its own `Hyper`."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from gearjax.inputs.preprocess import Inputs
from gearjax.runtime import devices
from gearjax.training import ensemble, solving, step
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Sources
from gearjax.training.trainer import Hyper, Trainer

_SAVING_SHARE = 0.02  # of the training time, at most
_BEST = "best|"  # begins the paths of the best epoch's variables in a `Progress`

Member = tuple[int, Hyper]


class Progress(NamedTuple):
    """All that is needed to go on from the end of an epoch."""

    state: dict[str, np.ndarray]  # the leaves of `step.State` by path, each (members, ...)
    history: np.ndarray  # (members, epochs so far, 4): loss and accuracy, training then validation
    seconds: np.ndarray  # (members,): each one's share of the time


class Trained(NamedTuple):
    variables: step.Variables  # arrays (members, ...)
    history: np.ndarray
    seconds: np.ndarray


def fitting_group(trainer: Trainer, hyper: Hyper, sources: Sources) -> int:
    """Members in one `vmap`: one on a CPU, to stay in cache; elsewhere as many as memory holds."""
    if devices.on_cpu():
        return 1

    def saved_for_gradient(seed: jax.Array, sources: Sources) -> Any:
        state = step.initialise(trainer, (seed, hyper), sources)
        draws = step.draws(trainer, seed, seed, len(sources.labelled.label))
        others = trainer, state, hyper, sources, jax.tree.map(lambda x: x[0], draws)
        pullback = jax.vjp(lambda x: step.objective(x, *others)[0], state.trained)[1]
        return state.trained, pullback

    saved = jax.tree.leaves(jax.eval_shape(saved_for_gradient, np.int32(0), sources))
    # Gradients, Adam's moments and temporaries come on top of what the forward pass saves.
    needed = 8 * sum(x.size * x.dtype.itemsize for x in saved)
    one = np.zeros(1, "i4"), jax.random.key(0), hyper.strengths
    values = sum(x.size for x in jax.eval_shape(sources.labelled.windows.draw, *one).views)
    needed += solving.held_bytes(trainer, len(sources.labelled.label), values)
    return max(1, devices.free_memory() // needed)


def train(
    trainer: Trainer,
    members: Sequence[Member],
    group: int,
    sources: Sources,
    validation: tuple[list[Inputs], np.ndarray],
    resume: Progress | None = None,
    save: Callable[[Progress], None] = lambda progress: None,
    report: Callable[[np.ndarray], None] = lambda history: None,
    last_epoch: int | None = None,
) -> Trained:
    """Trains to the last epoch. `validation` is input chunks and labels.

    Returns the last epoch's variables, or under `select="best"` those of each member's best one.
    """
    seeds = Seeds(len(members), group, all_hosts=True)
    sources, (chunks, labels) = seeds.share(sources), validation
    placed = seeds.scatter(stacked(members))
    hypers = [hyper for _, hyper in placed]
    started = time.perf_counter()
    states = seeds.map(step.initialise, trainer, placed, sources, once=True)
    history, earlier = np.zeros((seeds.count, 0, 4)), np.zeros(seeds.count)
    selects = trainer.select == "best" and len(labels) > 0
    best: dict[str, np.ndarray] = {}
    if resume:
        best = {path: leaf for path, leaf in resume.state.items() if path.startswith(_BEST)}
        leaves = [resume.state[path] for path in by_path(states[0])]
        states = seeds.scatter(jax.tree.unflatten(jax.tree.structure(states[0]), leaves))
        history, earlier = resume.history, resume.seconds

    next_save, seconds = 0.0, earlier
    for epoch in range(history.shape[1], last_epoch or trainer.epochs):
        current = list(zip(states, hypers, strict=True))
        stepped = seeds.map(step.train_epoch, trainer, current, sources, np.int32(epoch))
        states = [state for state, _ in stepped]
        scores = np.full((seeds.count, 2), np.nan)
        if len(labels):
            variables = [state.variables for state in states]
            outputs = ensemble.infer(trainer.network, seeds, variables, chunks, len(labels), False)
            scores = ensemble.softmax_scores(outputs.logits, labels)
        row = np.concatenate([seeds.gather([metrics for _, metrics in stepped]), scores], 1)
        history = np.concatenate([history, row[:, None]], 1)
        if selects and (improved := best_epochs(history) == epoch).any():
            best = _renewed(best, seeds.gather([state.variables for state in states]), improved)

        now = time.perf_counter()
        seconds = earlier + (now - started) / seeds.count
        if epoch + 1 == trainer.epochs or seeds.agree(now >= next_save):
            save(Progress(by_path(seeds.gather(states)) | best, history, seconds))
            next_save = now + (time.perf_counter() - now) / _SAVING_SHARE
        report(history)
    kept = seeds.gather([state.variables for state in states])
    if selects:
        chosen = [best[_BEST + path] for path in by_path(kept)]
        kept = jax.tree.unflatten(jax.tree.structure(kept), chosen)
    return Trained(kept, history, seconds)


def best_epochs(history: np.ndarray) -> np.ndarray:
    """(members,) from 0: the highest validation accuracy, and among equals the lowest loss."""
    return np.lexsort((history[..., 2], -history[..., 3]))[:, 0]


def _renewed(
    best: dict[str, np.ndarray], variables: step.Variables, improved: np.ndarray
) -> dict[str, np.ndarray]:
    renewed = {}
    for path, leaf in by_path(variables).items():
        rows = improved.reshape(-1, *[1] * (leaf.ndim - 1))
        renewed[_BEST + path] = np.where(rows, leaf, best.get(_BEST + path, leaf))
    return renewed


def stacked(members: Sequence[Member]) -> tuple[np.ndarray, Hyper]:
    """The seeds (members,), and their `Hyper`s with that axis in front."""
    seeds, hypers = zip(*members, strict=True)
    return np.array(seeds, "i4"), jax.tree.map(lambda *each: np.stack(each), *hypers)


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves in their order, by names such as "variables|params|logits_0|bias"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="|"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
