"""From trials to trained networks. It knows nothing of the run directory."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from gearjax.errors import blaming
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Scalers
from gearjax.inputs.windows import FoldData, Samples
from gearjax.runtime import devices
from gearjax.runtime.console import Console
from gearjax.training import ensemble, methods
from gearjax.training.ensemble import Ensemble, Inferred
from gearjax.training.learner import Curves, Job, Progress, are_finite
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trial import Trial


@dataclass(frozen=True)
class Fitted:
    trial: Trial
    ensemble: Ensemble
    history: np.ndarray  # (seeds, epochs, 4), as in `Progress`
    seconds: np.ndarray  # (seeds,)
    curves: Curves = field(default_factory=dict)
    known: dict[Hashable, Inferred] = field(default_factory=dict)  # outputs, by their windows' name

    def outputs(
        self, name: Hashable, with_features: bool = True, raw: Samples | None = None
    ) -> Inferred:
        """The network's outputs for the windows that `FoldData.denoised` gives by that name."""
        if with_features or name not in self.known:
            inputs = self.trial.data.inputs(self.trial.preprocess, self.ensemble.scalers, name, raw)
            outputs = self.ensemble.infer(inputs, with_features)
            self.known[name] = outputs._replace(features=())  # features are too large to keep
            return outputs
        return self.known[name]


def prepare(*trials: Trial, seeds: range) -> list[Future]:
    """Starts to compile all that fitting and testing these trials will run. It needs no data."""
    first = trials[0]
    job = _job(trials, seeds, first.source_shapes(Kinds.of([x.settings.augment for x in trials])))
    testing = ensemble.inference_seeds(len(seeds), job.work)
    started = first.preprocess.prepare() + first.learner.prepare(job)
    return [*started, ensemble.prepare(testing, first.network, *first.preprocess.shapes())]


def fit(
    *trials: Trial,
    seeds: range,
    resume: Sequence[Progress] = (),
    save: Callable[[list[Progress]], None] = lambda each: None,
    console: Console | None = None,
    title: str = "",
    last_epoch: int | None = None,
    watch: Callable[[list[tuple[np.ndarray, Curves]]], None] | None = None,
) -> list[Fitted]:
    """Trains those seeds of each trial. Several trials must have the same `program`.

    `resume` and what `save` receives hold one `Progress` for each trial. With `last_epoch`, the
    training stops early, after that many epochs. After each epoch, `watch` gets each trial's
    history and curves so far.
    """
    first, console = trials[0], console or Console(verbose=False)
    data, steps, learner = first.data, first.preprocess, first.learner
    with console.stage("preparing"):
        if steps.rank is not None:
            console.say(f"{title}: denoising")
        scalers = data.scalers(steps)
        guessed = guesses(first, scalers)
        sources = make_sources(trials, scalers, guessed)
        for line in _about_guesses(data, guessed):
            console.say(f"{title}: {line}")
        labels = data.fold.validation.label
        validation = data.inputs(steps, scalers, "validation") if len(labels) else None
        job = _job(trials, seeds, sources)
    with console.stage("compiling"):
        wait(learner.prepare(job))

    def by_trial(tree: Any) -> list[Any]:
        starts = range(0, len(trials) * len(seeds), len(seeds))
        return [jax.tree.map(lambda x, at=at: x[at : at + len(seeds)], tree) for at in starts]

    done = resume[0].history.shape[1] if resume else 0

    def report(history: np.ndarray, curves: Curves) -> None:
        advance(history)
        if watch:
            watch(by_trial((history, curves)))

    with console.stage("training"), console.epochs(title, done, learner.epochs) as advance:
        job = job._replace(
            validation=validation,
            validation_labels=labels,
            resume=jax.tree.map(lambda *each: np.concatenate(each), *resume) if resume else None,
            last_epoch=last_epoch,
            save=lambda progress: save(by_trial(progress)),
            report=report,
            name=title or job.name,
        )
        trained = by_trial(learner.fit(job))
    fitted = []
    for trial, own in zip(trials, trained, strict=True):
        finite = are_finite(own.history[..., 0], own.variables)
        networks = Ensemble(steps, first.network, scalers, own.variables, finite, job.work)
        known: dict = {"validation": own.validated} if own.validated else {}
        fitted.append(Fitted(trial, networks, own.history, own.seconds, own.curves, known))
    return fitted


def _job(trials: Sequence[Trial], seeds: range, sources: Sources) -> Job:
    members = [trial.member(seed) for trial in trials for seed in seeds]
    return Job(members, group_size(trials[0]), sources, work=trials[0].work(len(members)))


def group_size(trial: Trial) -> int:
    """How many members share one `vmap`.

    On a CPU it is one, which keeps its arrays in the cache. An accelerator takes as many as its
    memory would hold even if no operation were fused and nothing were ever freed.
    """
    if trial.settings.train.seed_group or devices.on_cpu():
        return trial.settings.train.seed_group or 1
    return max(1, devices.free_memory() // trial.step_bytes)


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
            drawn = Augmented.of(data, windows, steps, kinds, scalers, settings)
        else:
            drawn = Prepared(jax.tree.map(lambda x: x[kept], data.inputs(steps, scalers, split)))
        return Source(drawn, labels[kept], data.condition_of(windows))

    labelled, withheld = source("train", data.fold.train.label), trials[0].withheld
    if not (trials[0].adapts and data.fold.target):
        target = None
    elif guessed is None:
        target = source("target", data.fold.target.label)
    elif (guessed < 0).all():  # nothing is learnt from the new condition
        target = labelled
    else:
        target = source("target", guessed, guessed >= 0)
    return Sources(labelled, target, source("withheld", withheld.label) if withheld else None)


def guesses(trial: Trial, scalers: Scalers) -> np.ndarray | None:
    """The method's class for each unlabelled window, or -1 for none; None if it never guesses."""
    data, steps, method = trial.data, trial.preprocess, methods.make(trial.settings.train.method)
    target = data.fold.target
    if not (target and trial.adapts and isinstance(method, methods.Guessing)):
        return None

    def flattened(split: str) -> np.ndarray:
        return np.hstack([x.reshape(len(x), -1) for x in data.inputs(steps, scalers, split).views])

    # A fold may repeat windows, which would pass for more evidence than there is.
    once, again = target.distinct()
    source, unlabelled = flattened("train"), flattened("target")[once]
    fix = "Check its guess(source, labels, target, recordings)."
    arguments = source, data.fold.train.label, unlabelled, target.recording[once]
    with blaming(f"The method {trial.settings.train.method.name} failed", fix):
        told: dict[str, Any] = {}
        if "one_condition" in inspect.signature(method.guess).parameters:
            conditions = {data.conditions[x] for x in data.condition_of(target)}
            told["one_condition"] = len(conditions) == 1 and "" not in conditions
        guessed = method.guess(*arguments, **told)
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
