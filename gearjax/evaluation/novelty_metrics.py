"""A fold's novelty reference, and how well it tells the fold's strangers from known recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gearjax.config.plugins import Part
from gearjax.config.sections import HEADS
from gearjax.data.splits import Windows
from gearjax.evaluation import circumstances, drift, profiles, references
from gearjax.evaluation.circumstances import Circumstances
from gearjax.evaluation.evaluate import perturbed
from gearjax.evaluation.heads import Classifier
from gearjax.evaluation.novelty import Reference
from gearjax.evaluation.profiles import Profile
from gearjax.evaluation.references import Example
from gearjax.evaluation.tests import Test
from gearjax.inputs.windows import FoldData
from gearjax.runtime import devices
from gearjax.training.fit import Fitted, guesses
from gearjax.training.trial import Trial

_SOFTMAX = Classifier(Part.of("softmax", HEADS), {})
_STRETCH_SECONDS = 0.5
_STRETCH_WINDOWS = 16  # where the rate is not known
_MOST_RECORDINGS = 500  # whose verdicts are counted, evenly spaced among those of a test


class ReferenceKey(NamedTuple):
    """All that a reference depends on. Trials that agree in it share one."""

    data: FoldData
    sensors: tuple[int, ...]
    gain_db: float
    lowest_snr_db: float
    by_orders: bool
    adapted: tuple[int, ...] = ()  # a class for each unlabelled window that the model learnt from

    @classmethod
    def of(cls, fitted: Fitted) -> "ReferenceKey":
        steps, augment = fitted.trial.preprocess, fitted.trial.settings.augment
        tolerances = augment.gain_db, drift.lowest_snr_db(augment), steps.reads_only_orders
        return cls(fitted.trial.data, steps.sensors, *tolerances, _adapted(fitted))


@dataclass(frozen=True, eq=False)
class NoveltyMetrics:
    key: ReferenceKey
    _metrics: dict[int, dict[str, float]] = field(default_factory=dict, init=False)
    _adjusted: dict[str, Reference] = field(default_factory=dict, init=False)

    @cached_property
    def reference(self) -> Reference:
        data, _, gain_db, *_, adapted = self.key

        def examples(windows: Windows) -> list[Example]:
            each = _by_recording(windows, data.window)
            return [
                Example.of(data.dataset.recordings[windows.recording[x[0]]], windows.label[x[0]], y)
                for x, y in zip(each, self._profiles(windows, each), strict=True)
            ]

        train, validation = examples(data.fold.train), examples(data.fold.validation)
        if adapted and data.fold.target:
            target = replace(data.fold.target, label=np.array(adapted))
            train += examples(target[target.label >= 0])
        band, rate = data.dataset.band, data.dataset.sample_rate
        recorded = 2 * band / rate if band and rate else 1  # above it there is only filler
        return references.fit(train, validation, data.window, gain_db, recorded)

    def metrics(self, fitted: Fitted, test: Test) -> dict[str, np.ndarray]:
        """(seeds,) by their columns in the results."""
        if id(test) not in self._metrics:  # a user's test need not be hashable
            self._metrics[id(test)] = self._measure(fitted.trial, test)
        metrics = self._metrics[id(test)] | (_baselines(fitted) if self._strangers else {})
        return {name: np.where(fitted.ensemble.finite, x, np.nan) for name, x in metrics.items()}

    @property
    def _strangers(self) -> Windows | None:
        return self.key.data.fold.strangers

    def _measure(self, trial: Trial, test: Test) -> dict[str, float]:
        data = self.key.data
        samples = perturbed(trial, test) if test.perturb else None
        metrics = dict(known_rejected=self._share_unknown(data.fold.test, samples))
        if strangers := self._strangers:
            parts = [self._novelties(x, _stretches(data, x)) for x in (data.fold.test, strangers)]
            metrics |= dict(unknown_caught=self._share_unknown(strangers), auroc=_auroc(*parts))
        return metrics

    def _profiles(
        self, windows: Windows, groups: list[np.ndarray], samples: np.ndarray | None = None
    ) -> list[Profile]:
        """One for each group of indices. `samples` stand in for those of `windows`."""
        data, sensors, *_ = self.key

        def profile(group: np.ndarray) -> Profile:
            chosen = group[profiles.spaced(len(group))]
            raw = data.raw(windows[chosen]) if samples is None else samples[chosen]
            return profiles.describe(raw[:, sensors])

        return devices.in_threads(profile, groups)

    def _novelties(
        self, windows: Windows, groups: list[np.ndarray], samples: np.ndarray | None = None
    ) -> np.ndarray:
        """(groups,), each by the sensors that give any signal, and told its own circumstances."""
        novelties = []
        for group, profile in zip(groups, self._profiles(windows, groups, samples), strict=True):
            told = Circumstances.of(self.key.data.dataset.recordings[windows.recording[group[0]]])
            if (name := f"{told.condition} {told.speed:.3g} {told.machine}") not in self._adjusted:
                suited = circumstances.adjusted(self.reference, told, self.key.by_orders)
                self._adjusted[name] = suited.reference
            present = profile.level.max(0) > profiles.DEAD
            present |= not present.any()
            own, reference = Profile(*(x[:, present] for x in profile)), self._adjusted[name]
            found = reference.of(present).judge(own, lowest_snr_db=self.key.lowest_snr_db)
            novelties.append(found.novelty)
        return np.array(novelties)

    def _share_unknown(self, windows: Windows, samples: np.ndarray | None = None) -> float:
        each = _by_recording(windows, self.key.data.window)
        counted = [each[x] for x in profiles.spaced(len(each), _MOST_RECORDINGS)]
        return float(np.mean(self._novelties(windows, counted, samples) > 1))


def _adapted(fitted: Fitted) -> tuple[int, ...]:
    """The class that the model has learnt for each unlabelled window, or -1 for none.

    Those recordings then count as known, or the condition that it adapted to would be novel.
    """
    ensemble, target = fitted.ensemble, fitted.trial.fold.target
    if not (target and fitted.trial.adapts and ensemble.places):
        return ()
    if (guessed := guesses(fitted.trial, ensemble.scalers)) is not None:
        return tuple(guessed.tolist())
    outputs = fitted.outputs("target", with_features=False)
    scores = _SOFTMAX.seed_scores(outputs, ensemble.places[0])
    classes = {x: scores[target.recording == x].sum(0).argmax() for x in set(target.recording)}
    return tuple(int(classes[x]) for x in target.recording)


def _baselines(fitted: Fitted) -> dict[str, np.ndarray]:
    """The AUROC of each seed's own doubt, over the same stretches.

    One score is the highest mean softmax. The other is the cosine between the mean features of
    the last hidden layer and those of the nearest training stretch.
    """
    data, ensemble = fitted.trial.data, fitted.ensemble

    def means(split: str) -> tuple[np.ndarray, np.ndarray]:
        """The highest probability (seeds, stretches), and unit (seeds, stretches, features)."""
        outputs = fitted.outputs(split)
        features = np.concatenate(outputs.features, -1)[ensemble.places]
        scores = np.array(_SOFTMAX.scores(outputs, ensemble.places))
        stretches = _stretches(data, getattr(data.fold, split))
        scores, features = (
            np.stack([x[:, own].mean(1) for own in stretches], 1) for x in (scores, features)
        )
        lengths = np.linalg.norm(features, axis=-1, keepdims=True)
        return scores.max(-1), features / np.where(lengths > 0, lengths, 1)

    aurocs = np.full((2, len(ensemble.finite)), np.nan)
    if ensemble.places:
        (_, train), *tested = map(means, ["train", "test", "strangers"])
        for row, place in enumerate(ensemble.places):
            by_softmax = [-highest[row] for highest, _ in tested]
            by_neighbour = [-(features[row] @ train[row].T).max(1) for _, features in tested]
            aurocs[:, place] = _auroc(*by_softmax), _auroc(*by_neighbour)
    return dict(auroc_softmax=aurocs[0], auroc_neighbours=aurocs[1])


def _auroc(known: Sequence[float] | np.ndarray, unknown: Sequence[float] | np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    scores = np.concatenate([known, unknown])
    is_unknown = np.arange(len(scores)) >= len(known)
    return float(roc_auc_score(is_unknown, scores)) if np.isfinite(scores).all() else np.nan


def _by_recording(windows: Windows, length: int) -> list[np.ndarray]:
    """For each recording, the indices of as many of its windows as do not overlap, in order."""
    groups: dict[int, list[int]] = {}
    for index in np.lexsort([windows.start, windows.recording]).tolist():
        own = groups.setdefault(windows.recording[index], [])
        if not own or windows.start[index] >= windows.start[own[-1]] + length:
            own.append(index)
    return [np.array(own) for own in groups.values()]


def _stretches(data: FoldData, windows: Windows) -> list[np.ndarray]:
    """The same indices, in runs of half a second. A shorter recording is one run."""
    rate = data.dataset.sample_rate
    size = max(1, round(_STRETCH_SECONDS * rate / data.window)) if rate else _STRETCH_WINDOWS
    return [
        own[at : at + size]
        for own in _by_recording(windows, data.window)
        for at in range(0, max(1, len(own) - size + 1), size)
    ]
