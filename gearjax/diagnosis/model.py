"""All seeds of a stored model, deciding together."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import softmax

from gearjax.data.recording import Sensors
from gearjax.diagnosis import verdict
from gearjax.diagnosis.cutting import Cut, Cutter, Source
from gearjax.diagnosis.explanation import Evidence, Explanation
from gearjax.diagnosis.guard import checker, guard
from gearjax.diagnosis.missing_sensors import MissingSensors
from gearjax.diagnosis.pure import Pure
from gearjax.diagnosis.verdict import Diagnosis
from gearjax.errors import InputError, device_memory, suggest
from gearjax.evaluation import calibration, profiles
from gearjax.evaluation.novelty import Finding, Reference
from gearjax.inputs.preprocess import CHUNK
from gearjax.runs import growth
from gearjax.runs.fingerprints import Fingerprint
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel
from gearjax.training.ensemble import Inferred

_MEMORY_FIX = "Stop other programs on it, or use the CPU with JAX_PLATFORMS=cpu."


class Model:
    """All seeds of a trained variant.

    Its methods take a file, a `Recording`, an array (time,) or (sensors, time), or windows already
    cut as (windows, sensors, time). An array has the run's sensors, in the run's order.
    """

    def __init__(self, stored: StoredModel, head_probe: Fingerprint | None = None) -> None:
        card = stored.card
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
        self._refuse_edits = guard(stored, self._ensemble, head_probe)
        dropped = stored.entry.settings.augment.drop_sensor > 0
        missing = MissingSensors(card, self._ensemble.preprocess.sensors, dropped)
        self._cutter, self._reference = (
            Cutter(card, self.window, missing),
            stored.folder.reference(),
        )
        # Its programs are traced later, and so are checked afresh.
        self._pure = Pure(
            card,
            self._ensemble,
            self._classifier,
            lambda: checker(stored, self._ensemble, head_probe)(),
        )
        self._validated = _validated(stored)
        self._temperatures: dict[tuple[int, ...], float | None] = {}

    @device_memory(_MEMORY_FIX)
    def predict(
        self,
        source: Source,
        *,
        sample_rate: float | None = None,
        sensors: Sensors = (),
        seed: int | None = None,
        **options: Any,
    ) -> Diagnosis:
        """Classifies each disjoint window, by all seeds together or by one, and counts the votes.

        `sample_rate` (Hz) overrides the file's. `sensors` picks the file's channels, in the run's
        order, where their names differ from the run's; "none" stands for one that is missing.
        `options` are those of `gearjax.read`, such as `layout` and `encoding`.
        """
        seeds = self._chosen(seed)
        cut = self._cutter.cut(source, sample_rate, sensors, **options)
        with ThreadPoolExecutor(1) as beside:  # the check costs no time while the network runs
            screened = beside.submit(self._screen, cut)
            scores = self._scores(cut.windows, seeds)
        return self._diagnosis(cut, scores, seeds, *screened.result())

    @device_memory(_MEMORY_FIX)
    def explain(
        self,
        source: Source,
        *,
        sample_rate: float | None = None,
        sensors: Sensors = (),
        seed: int | None = None,
        **options: Any,
    ) -> Explanation:
        """`predict`'s verdict, with the evidence that `predict --explain` draws."""
        seeds, cut = self._chosen(seed), self._cutter.cut(source, sample_rate, sensors, **options)
        taken, reference = self._heard(cut)
        if not reference:
            raise InputError(
                "The run has no reference to explain a verdict by. Repeat its command to add one; "
                "nothing is trained again."
            )
        scores = self._scores(cut.windows, seeds)
        audible, finding = self._screen(cut)
        evidence = Evidence(
            self._diagnosis(cut, scores, seeds, audible, finding),
            reference,
            cut.windows,
            taken,
            audible if audible.any() else ~audible,
            lambda windows: self._screen(cut._replace(windows=windows))[1],
            lambda windows: self._logits(self._scores(windows, seeds), seeds),
        )
        names = [cut.sensors[index] for index in taken]
        found = evidence.timeline(self._logits(scores, seeds)), *evidence.comparison()
        return Explanation(evidence.diagnosis, names, self.sample_rate, self.window, *found)

    def apply(self, windows: ArrayLike) -> jax.Array:
        """Probabilities (windows, classes) from raw (windows, sensors, window) at the run's rate.

        It is pure, so it works under `jit`, `grad` and `jax.export`. It checks no novelty.
        """
        windows, shape = jnp.asarray(windows, "f4"), (len(self.sensors), self.window)
        if windows.shape[1:] != shape:
            raise InputError(
                f"Windows must be (windows, {shape[0]}, {shape[1]}), not {windows.shape}."
            )
        return jax.nn.softmax(self._logits(self._pure.scores(windows), tuple(self.seeds)))

    @device_memory(_MEMORY_FIX)
    def features(
        self,
        source: Source,
        *,
        sample_rate: float | None = None,
        sensors: Sensors = (),
        **options: Any,
    ) -> np.ndarray:
        """(seeds, windows, features) from the last hidden layer, with towers side by side."""
        outputs = self._outputs(self._cutter.cut(source, sample_rate, sensors, **options).windows)
        return np.concatenate([np.concatenate(x.features, -1)[self.seeds] for x in outputs], 1)

    def _chosen(self, seed: int | None) -> tuple[int, ...]:
        if seed is not None and seed not in self.seeds:
            raise InputError(f"The run has no trained seed {seed}. Choose from {self.seeds}.")
        return tuple(self.seeds) if seed is None else (seed,)

    def _diagnosis(
        self,
        cut: Cut,
        scores: np.ndarray,
        seeds: tuple[int, ...],
        audible: np.ndarray,
        finding: Finding | None,
    ) -> Diagnosis:
        voting = audible if audible.any() else ~audible
        decided = self._classifier.decide(scores)
        shares = np.bincount(decided[voting], minlength=len(self.classes)) / voting.sum()
        probabilities = softmax(self._logits(scores[voting], seeds), -1).mean(0, float)

        label = nearest = self.classes[shares.argmax()]
        unknown, reason = verdict.unknown_label(self.classes), None
        taken, reference = self._heard(cut)
        if not (reference and finding):
            reason = verdict.NOT_CHECKED
        elif finding.novelty > 1:
            names = [cut.sensors[index] for index in taken]
            reason = verdict.reason(finding, reference, self.classes, names, self.sample_rate)
            label = unknown
        lost = tuple(cut.sensors[x] for x in self._ensemble.preprocess.sensors if x in cut.lost)
        if lost:
            without = f"diagnosed without sensor {lost[0]}, which is dead or missing"
            reason = f"{without}; {reason}" if reason else without
        return Diagnosis(
            label=label,
            share=float(shares.max()),
            shares=dict(zip(self.classes, shares.tolist(), strict=True)),
            windows=np.array([*self.classes, unknown])[np.where(voting, decided, -1)].tolist(),
            sensors=cut.sensors,
            sample_rate=cut.sample_rate,
            rate_assumed=cut.rate_assumed,
            nearest=nearest,
            reason=reason,
            novelty=finding.novelty if finding else None,
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            calibrated=self._temperature(seeds) is not None and not lost,
            silent_windows=int((~voting).sum()),
            lost_sensors=lost,
        )

    def _heard(self, cut: Cut) -> tuple[tuple[int, ...], Reference | None]:
        """The model's sensors that the recording has, and the reference for those."""
        taken = np.array(self._ensemble.preprocess.sensors)
        alive = ~np.isin(taken, cut.lost)
        return tuple(taken[alive].tolist()), self._reference.of(alive) if self._reference else None

    def _screen(self, cut: Cut) -> tuple[np.ndarray, Finding | None]:
        """Which windows are audible, and how novel they are together."""
        taken, reference = self._heard(cut)
        if not reference:
            return np.ones(len(cut.windows), bool), None
        windows = cut.windows[:, taken]
        lulls = profiles.lulls(windows)
        audible = reference.audible(lulls)
        heard = np.flatnonzero(audible if audible.any() else ~audible)
        chosen = heard[profiles.spaced(len(heard))]
        profile = profiles.describe(windows[chosen], lulls[chosen])
        return audible, reference.judge(profile, whole_band=self._cutter.is_native(cut))

    def _scores(self, windows: np.ndarray, seeds: tuple[int, ...]) -> np.ndarray:
        """(windows, the head's scores)."""
        each = [np.mean(self._classifier.scores(x, seeds), 0) for x in self._outputs(windows)]
        return np.concatenate(each)

    def _logits(self, scores: Any, seeds: tuple[int, ...]) -> np.ndarray:
        """Calibrated (windows, classes), from NumPy's or JAX's scores."""
        return self._classifier.logits(scores, len(self.classes)) / (self._temperature(seeds) or 1)

    def _temperature(self, seeds: tuple[int, ...]) -> float | None:
        """None if those seeds have no validation scores."""
        scores, labels = self._validated
        if seeds not in self._temperatures and all(seed in scores for seed in seeds):
            mean = np.mean([scores[seed] for seed in seeds], 0)
            logits = self._classifier.logits(mean, len(self.classes))
            self._temperatures[seeds] = calibration.temperature(logits, labels)
        return self._temperatures.get(seeds)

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
    if not stored.probe and (path := growth.edited_source(run.manifest, stored.entry)):
        logging.getLogger(__name__).warning(
            "The file of %s has changed since %s was trained. If it now computes something "
            "else, the verdicts are wrong: restore it, or train again.",
            path,
            run.directory,
        )
    return Model(stored, run.manifest.fingerprints.get(stored.entry.head_probe))


def _validated(stored: StoredModel) -> calibration.Validated:
    """Of all blocks, by seed."""
    scores: dict[int, np.ndarray] = {}
    labels, head = np.zeros(0, int), stored.entry.head
    for block in stored.blocks:
        if block.has_validation(head):
            own, labels = block.validation(head)
            scores |= {block.seeds[place]: x for place, x in own.items()}
    return calibration.Validated(scores, labels)
