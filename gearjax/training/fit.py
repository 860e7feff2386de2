"""From trials to trained networks. It knows nothing of the run directory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gearjax.errors import blaming
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Scalers
from gearjax.inputs.windows import FoldData
from gearjax.runtime.console import Console
from gearjax.training import loop
from gearjax.training.ensemble import Ensemble
from gearjax.training.loop import Progress
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trial import Trial


@dataclass(frozen=True)
class Fitted:
    trial: Trial
    ensemble: Ensemble
    history: np.ndarray  # (seeds, epochs, 4), as in `Progress`
    seconds: np.ndarray  # (seeds,)


def fit(
    *trials: Trial,
    seeds: range,
    resume: Sequence[Progress] = (),
    save: Callable[[list[Progress]], None] = lambda each: None,
    console: Console | None = None,
    title: str = "",
    last_epoch: int | None = None,
) -> list[Fitted]:
    """Trains those seeds of each trial. Several trials must have the same `program`.

    `resume` and what `save` receives hold one `Progress` for each trial. With `last_epoch`, the
    training stops early, after that many epochs.
    """
    first, console = trials[0], console or Console(verbose=False)
    data, steps, trainer = first.data, first.preprocess, first.trainer
    with console.stage("preparing"):
        if steps.rank is not None:
            console.say(f"{title}: denoising")
        scalers = steps.fit(data.split(steps, "train"))
        sources = make_sources(trials, scalers)
        for name, label in _guessed_classes(data, sources).items():
            console.say(f"{title}: {name} is taken to be {label}")
        validation = list(steps.input_chunks(scalers, data.split(steps, "validation")))

    def by_trial(tree: Any) -> list[Any]:
        starts = range(0, len(members), len(seeds))
        return [jax.tree.map(lambda x, at=at: x[at : at + len(seeds)], tree) for at in starts]

    members = [(seed, trial.hyper) for trial in trials for seed in seeds]
    group = first.settings.train.seed_group or loop.fitting_group(trainer, first.hyper, sources)
    joined = jax.tree.map(lambda *each: np.concatenate(each), *resume) if resume else None
    done = joined.history.shape[1] if joined else 0
    with console.stage("training"), console.epochs(title, done, trainer.epochs) as report:
        trained = loop.train(
            trainer,
            members,
            group,
            sources,
            (validation, data.fold.validation.label),
            joined,
            lambda progress: save(by_trial(progress)),
            report,
            last_epoch,
        )
    return [
        Fitted(
            trial,
            Ensemble(steps, trainer.network, scalers, own.variables, _finite(own)),
            own.history,
            own.seconds,
        )
        for trial, own in zip(trials, by_trial(trained), strict=True)
    ]


def make_sources(trials: Sequence[Trial], scalers: Scalers) -> Sources:
    settings, data, steps = trials[0].settings, trials[0].data, trials[0].preprocess
    kinds = Kinds.of([trial.settings.augment for trial in trials])

    def source(split: str, labels: np.ndarray) -> Source:
        windows = getattr(data.fold, split)
        drawn: Augmented | Prepared
        if settings.augment.active:
            drawn = Augmented.of(data, windows, steps, kinds, scalers, settings.data.seed)
        else:
            chunks = steps.input_chunks(scalers, data.split(steps, split))
            drawn = Prepared.from_chunks(chunks, len(windows))
        return Source(drawn, labels, data.condition_of(windows))

    labelled = source("train", data.fold.train.label)
    if not trials[0].adapts:
        return Sources(labelled)
    return Sources(labelled, source("target", _guesses(trials[0], scalers)))


def _guesses(trial: Trial, scalers: Scalers) -> np.ndarray:
    """(windows,): the target's classes as the method guesses them, if it does."""
    data, steps, method = trial.data, trial.preprocess, trial.trainer.make_method()
    target = data.fold.target
    assert target
    if not hasattr(method, "guess"):
        return target.label

    def flattened(denoised: np.ndarray) -> np.ndarray:
        chunks = jax.device_get([x.views for x in steps.input_chunks(scalers, denoised)])
        rows = [np.hstack([x.reshape(len(x), -1) for x in views]) for views in chunks]
        return np.concatenate(rows)[: len(denoised)]

    # A fold may repeat windows, which would pass for more evidence than there is.
    once, again = target.distinct()
    source = flattened(data.split(steps, "train"))
    unlabelled = flattened(data.split(steps, "target")[once])
    fix = "Check its guess(source, labels, target, recordings)."
    with blaming(f"The method {trial.settings.train.method.name} failed", fix):
        guessed = method.guess(source, data.fold.train.label, unlabelled, target.recording[once])
        return np.asarray(guessed, target.label.dtype)[again]


def _guessed_classes(data: FoldData, sources: Sources) -> dict[str, str]:
    """The most frequent guess for each recording whose class nobody knows, by its name."""
    if not data.fold.target or not sources.target:
        return {}
    found = {}
    for index in np.unique(data.fold.target.recording):
        recording = data.dataset.recordings[index]
        guesses = sources.target.label[data.fold.target.recording == index]
        if not recording.label and guesses.min() >= 0:
            found[recording.name] = data.fold.classes[np.bincount(guesses).argmax()]
    return found


def _finite(trained: loop.Trained) -> np.ndarray:
    """(seeds,): whether the loss and the weights stayed finite."""
    arrays = [trained.history[..., 0], *jax.tree.leaves(trained.variables)]
    return np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in arrays], 0)
