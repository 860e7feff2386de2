"""From trials to trained networks. It knows nothing of the run directory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gearjax.errors import blaming
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Scalers
from gearjax.inputs.windows import FoldData
from gearjax.runtime import devices, tracing
from gearjax.runtime.console import Console
from gearjax.training import methods
from gearjax.training.ensemble import Ensemble
from gearjax.training.learner import Job, Progress, Trained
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
    data, steps, learner = first.data, first.preprocess, first.learner
    with console.stage("preparing"):
        if steps.rank is not None:
            console.say(f"{title}: denoising")
        scalers = steps.fit(data.split(steps, "train"))
        guessed = guesses(first, scalers)
        sources = make_sources(trials, scalers, guessed)
        for line in _about_guesses(data, guessed):
            console.say(f"{title}: {line}")
        validation = list(steps.input_chunks(scalers, data.split(steps, "validation")))

    def by_trial(tree: Any) -> list[Any]:
        starts = range(0, len(trials) * len(seeds), len(seeds))
        return [jax.tree.map(lambda x, at=at: x[at : at + len(seeds)], tree) for at in starts]

    done = resume[0].history.shape[1] if resume else 0
    with console.stage("training"), console.epochs(title, done, learner.epochs) as report:
        job = Job(
            members=[trial.member(seed) for trial in trials for seed in seeds],
            group=group_size(first),
            sources=sources,
            validation=validation,
            validation_labels=data.fold.validation.label,
            resume=jax.tree.map(lambda *each: np.concatenate(each), *resume) if resume else None,
            last_epoch=last_epoch,
            save=lambda progress: save(by_trial(progress)),
            report=report,
        )
        trained = by_trial(learner.fit(job))
    return [
        Fitted(
            trial, Ensemble(steps, first.network, scalers, own.variables, _finite(own)), *own[1:]
        )
        for trial, own in zip(trials, trained, strict=True)
    ]


def group_size(trial: Trial) -> int:
    """How many members share one `vmap`.

    On a CPU it is one, which keeps its arrays in the cache. An accelerator takes as many as its
    memory would hold even if no operation were fused and nothing were ever freed.
    """
    if trial.settings.train.seed_group or devices.on_cpu():
        return trial.settings.train.seed_group or 1
    return max(1, devices.free_memory() // max(map(tracing.written_bytes, trial.traced)))


def make_sources(
    trials: Sequence[Trial], scalers: Scalers, guessed: np.ndarray | None = None
) -> Sources:
    """`guessed` holds the method's class for each unlabelled window, if it guesses any."""
    settings, data, steps = trials[0].settings, trials[0].data, trials[0].preprocess
    kinds = Kinds.of([trial.settings.augment for trial in trials])

    def source(split: str, labels: np.ndarray, kept: Any = slice(None)) -> Source:
        windows = getattr(data.fold, split)[kept]
        drawn: Augmented | Prepared
        if settings.augment.active:
            drawn = Augmented.of(data, windows, steps, kinds, scalers, settings.data.seed)
        else:
            chunks = steps.input_chunks(scalers, data.split(steps, split)[kept])
            drawn = Prepared.from_chunks(chunks, len(windows))
        return Source(drawn, labels[kept], data.condition_of(windows))

    labelled = source("train", data.fold.train.label)
    if not (trials[0].adapts and data.fold.target):
        return Sources(labelled)
    if guessed is None:
        return Sources(labelled, source("target", data.fold.target.label))
    if (guessed < 0).all():  # nothing is learnt from the new condition
        return Sources(labelled, labelled)
    return Sources(labelled, source("target", guessed, guessed >= 0))


def guesses(trial: Trial, scalers: Scalers) -> np.ndarray | None:
    """The method's class for each unlabelled window, or -1 for none; None if it never guesses."""
    data, steps, method = trial.data, trial.preprocess, methods.make(trial.settings.train.method)
    target = data.fold.target
    if not (target and trial.adapts and isinstance(method, methods.Guessing)):
        return None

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


def _about_guesses(data: FoldData, guessed: np.ndarray | None) -> Iterator[str]:
    """Gives the most frequent guess for each recording whose class nobody knows."""
    if guessed is None or not data.fold.target:
        return
    for index in np.unique(data.fold.target.recording):
        recording = data.dataset.recordings[index]
        label = np.bincount(guessed[data.fold.target.recording == index] + 1).argmax() - 1
        if not recording.label and label < 0:
            yield f"{recording.name} fits no class clearly, so nothing is learnt from it"
        elif not recording.label:
            yield f"{recording.name} is taken to be {data.fold.classes[label]}"


def _finite(trained: Trained) -> np.ndarray:
    """(seeds,): whether the loss and the weights stayed finite."""
    arrays = [trained.history[..., 0], *jax.tree.leaves(trained.variables)]
    return np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in arrays], 0)
