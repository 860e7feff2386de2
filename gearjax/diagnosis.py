"""A stored model, applied to new recordings with the run's own preprocessing."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gearjax.data.rates import resample
from gearjax.data.recording import Channels, Sensors, unnamed
from gearjax.data.sensors import lone_array
from gearjax.errors import InputError, blaming, device_memory, suggest
from gearjax.inputs.preprocess import CHUNK
from gearjax.io import readers
from gearjax.runs import fingerprints, growth, probes
from gearjax.runs.fingerprints import Fingerprint
from gearjax.runs.model import StoredModel
from gearjax.runs.run import Run
from gearjax.training.ensemble import Ensemble, Inferred

Source = str | os.PathLike | ArrayLike
_MEMORY_FIX = "Stop other programs on it, or use the CPU with JAX_PLATFORMS=cpu."


@dataclass(frozen=True)
class Diagnosis:
    """The verdict on one recording."""

    label: str  # the class of most windows
    share: float  # of the windows, from 0 to 1
    shares: dict[str, float]  # for every class
    windows: list[str]  # each window's class, in order
    sensors: tuple[str, ...]  # as the recording names them
    sample_rate: float | None  # Hz that the recording states, or was taken to have
    rate_assumed: bool  # whether that is only the training data's rate


class Model:
    """All seeds of a trained variant.

    Its methods take a file, an array (time,) or (sensors, time), or windows already cut as
    (windows, sensors, time). An array has the run's sensors, in the run's order.
    """

    def __init__(self, stored: StoredModel, head_probe: Fingerprint | None = None) -> None:
        self._card = card = stored.card
        self.classes: list[str] = list(card.classes)
        self.sensors: list[str] = list(card.sensors)
        self.sample_rate: float | None = card.sample_rate
        self.window: int = stored.entry.settings.data.window
        self._ensemble, self._classifier = stored.ensemble(), stored.classifier()
        self.seeds: list[int] = self._ensemble.places
        if not self.seeds:
            raise InputError(
                f"Every seed of {stored.entry.variant} diverged. Train again with a lower "
                "train.learning_rate."
            )
        self._refuse_edits = _guard(stored, self._ensemble, head_probe)

    @device_memory(_MEMORY_FIX)
    def predict(
        self,
        source: Source,
        *,
        sample_rate: float | None = None,
        sensors: Sensors = (),
        seed: int | None = None,
    ) -> Diagnosis:
        """Classifies each disjoint window, by all seeds together or by one, and counts the votes.

        `sample_rate` (Hz) overrides the file's. `sensors` picks the file's channels, in the run's
        order, where their names differ from the run's.
        """
        if seed is not None and seed not in self.seeds:
            raise InputError(f"The run has no trained seed {seed}. Choose from {self.seeds}.")
        chosen = self.seeds if seed is None else [seed]
        windows, about = self._windows(source, sample_rate, sensors)
        decided = [
            self._classifier.decide(np.mean(self._classifier.scores(outputs, chosen), 0))
            for outputs in self._outputs(windows)
        ]
        indices = np.concatenate(decided)
        shares = np.bincount(indices, minlength=len(self.classes)) / len(indices)
        return Diagnosis(
            self.classes[shares.argmax()],
            float(shares.max()),
            dict(zip(self.classes, shares.tolist(), strict=True)),
            [self.classes[index] for index in indices],
            **about,
        )

    @device_memory(_MEMORY_FIX)
    def features(
        self, source: Source, *, sample_rate: float | None = None, sensors: Sensors = ()
    ) -> np.ndarray:
        """(seeds, windows, features) from the last hidden layer, with towers side by side."""
        outputs = self._outputs(self._windows(source, sample_rate, sensors)[0])
        return np.concatenate([np.concatenate(x.features, -1)[self.seeds] for x in outputs], 1)

    def _outputs(self, windows: np.ndarray) -> Iterator[Inferred]:
        self._refuse_edits()
        steps = self._ensemble.preprocess
        for start in range(0, len(windows), 4 * CHUNK):
            outputs = self._ensemble.infer(
                steps.denoise(steps.centre(windows[start : start + 4 * CHUNK]))
            )
            if not np.isfinite(outputs.logits[self.seeds]).all():
                raise InputError(
                    "The samples overflow the model. Give them in the training data's unit."
                )
            yield outputs

    def _windows(
        self, source: Source, rate: float | None, sensors: Sensors
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """(windows, sensors, window) at the model's rate, and how the source was read."""
        if rate is not None and not 0 < rate < np.inf:
            raise InputError(f"The sample rate is {rate}, but must be a positive number of Hz.")
        if isinstance(source, str | os.PathLike):
            channels = readers.read(Path(source))
        elif np.ndim(source) == 3:
            return self._cut_already(np.asarray(source), rate)
        else:
            channels = Channels.of("The array", source)
        recording = channels.choose(sensors or self._matching(channels), "", sample_rate=rate)
        if len(recording.sensors) != len(self.sensors):
            raise InputError(
                f"The run needs {len(self.sensors)} sensors, for {', '.join(self.sensors)}. Name "
                "that many."
            )

        signal, stated = recording.signal, recording.sample_rate
        rate = stated or self._training_rate(channels.source)
        if rate and self.sample_rate:
            signal = resample(signal, rate, self.sample_rate, self._card.band)
        if (count := signal.shape[1] // self.window) == 0:
            raise InputError(
                f"{channels.source} has {signal.shape[1]} samples at the run's rate: shorter than "
                f"a window of {self.window}. Use a longer recording."
            )
        windows = signal[:, : count * self.window].reshape(len(signal), count, -1).swapaxes(0, 1)
        return windows, dict(
            sensors=recording.sensors, sample_rate=rate, rate_assumed=bool(rate and not stated)
        )

    def _cut_already(
        self, windows: np.ndarray, rate: float | None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        shape = (len(self.sensors), self.window)
        if windows.shape[1:] != shape or not len(windows) or rate not in (None, self.sample_rate):
            raise InputError(
                f"Windows must be (windows, {shape[0]}, {shape[1]}) at the run's rate, not "
                f"{windows.shape}."
            )
        if not np.isfinite(windows).all():
            raise InputError(
                "The windows have missing or non-finite samples. Leave those windows out."
            )
        if self.sample_rate:
            windows = resample(windows, self.sample_rate, self.sample_rate, self._card.band)
        return windows, dict(
            sensors=tuple(self.sensors), sample_rate=self.sample_rate, rate_assumed=not rate
        )

    def _matching(self, channels: Channels) -> Sensors:
        """By name; where either side has no names, by position, if the layout leaves no doubt."""
        theirs, trained = tuple(channels.samples), self._card.columns
        if theirs != unnamed(len(theirs)) and trained != unnamed(len(trained)):
            if {x.casefold() for x in self.sensors} <= {x.casefold() for x in theirs}:
                return self.sensors
            if len(theirs) == len(trained) and lone_array(theirs) and lone_array(trained):
                return [trained.index(name) for name in self.sensors]
            if len(trained) == len(channels.sensors) == 1:  # lone vectors need no common name
                return channels.sensors
        elif len(theirs) == len(self.sensors) and channels.source == "The array":
            return range(len(theirs))
        elif len(theirs) == len(trained):
            return [trained.index(name) for name in self.sensors]
        elif len(channels.sensors) == len(self.sensors):
            return channels.sensors
        raise InputError(
            f"{channels.source} has the sensors {', '.join(theirs)}, and the run needs "
            f"{', '.join(self.sensors)}. Say which to take, in that order, with --sensors."
        )

    def _training_rate(self, source: str) -> float | None:
        """For a recording that states none: the rate of the training files, before resampling."""
        rates = self._card.source_rates
        if len(rates) > 1:
            raise InputError(
                f"{source} states no sampling rate, and the run was trained on several "
                f"({', '.join(f'{x:g}' for x in rates)} Hz). Give it with --sample-rate."
            )
        return rates[0] if rates else None


@device_memory(_MEMORY_FIX)
def load(run_dir: str | os.PathLike, variant: str | None = None, fold: str | None = None) -> Model:
    """A run's trained model: by default its reference variant, on the first of its folds."""
    run = Run(run_dir)
    variant = variant or run.reference
    if variant not in run.variants:
        raise InputError(
            f"{run.directory} has no variant {variant}. {suggest(variant, run.variants)}"
        )
    entries = {entry.fold: entry for entry in run.manifest.entries if entry.variant == variant}
    if fold and fold not in entries:
        raise InputError(f"{run.directory} has no fold {fold}. {suggest(fold, entries)}")
    stored = run.model(entries[fold or next(iter(entries))])
    if not stored.blocks:
        raise InputError(
            f"{run.directory} has not finished training {variant}. Repeat the run's command to go "
            "on."
        )
    if not stored.weights.probe and (path := growth.edited_source(run.manifest, stored.entry)):
        logging.getLogger(__name__).warning(
            "The file of %s has changed since %s was trained. If it now computes something "
            "else, the verdicts are wrong: restore it, or train again.",
            path,
            run.directory,
        )
    return Model(stored, run.manifest.fingerprints.get(stored.entry.head_probe))


def _guard(
    stored: StoredModel, ensemble: Ensemble, head_probe: Fingerprint | None
) -> Callable[[], None]:
    """Refuses plug-ins that no longer compute what was trained, and returns that check.

    A notebook can edit them after loading too. So the model is compiled now, from the checked
    code; whenever JAX forgets that program, it also traces the check anew.
    """
    settings, steps = stored.entry.settings, ensemble.preprocess
    names = ", ".join(x.name for x in [*settings.model.plugins, settings.head] if x.is_plugin)
    subject = f"The code of {names} has changed since {stored.entry.variant} was trained"
    fix = "Restore that code and its helpers, or train again."
    pairs: list[tuple[Fingerprint, Callable[[], Fingerprint]]] = []
    if stored.weights.probe:
        probes.forget_traces()
        with blaming(subject, fix):
            pairs.append((stored.weights.probe, probes.of_inference(ensemble)))
    if head_probe:
        pairs.append((head_probe, lambda: probes.of_head(settings.head, ensemble.network, steps)))

    def check() -> None:
        for recorded, probe in pairs:
            with blaming(subject, fix):
                what = fingerprints.change(recorded, probe())
            if what:
                raise InputError(f"{subject}: the same weights give other {what}. {fix}")

    check()
    if stored.weights.probe:
        ensemble.infer(np.zeros((1, len(steps.sensors), steps.length), "f4"))
    return check
