"""All seeds of a stored model, deciding together."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import softmax

from gearjax.data.context import Context
from gearjax.data.recording import Sensors
from gearjax.data.transfer import HEALTHY_NAMES
from gearjax.diagnosis import verdict
from gearjax.diagnosis.cutting import Cut, Cutter, Source
from gearjax.diagnosis.explanation import Evidence, Explanation, OrderSpectra
from gearjax.diagnosis.missing_sensors import MissingSensors
from gearjax.diagnosis.pure import Pure
from gearjax.diagnosis.verdict import Diagnosis
from gearjax.errors import InputError, device_memory, suggest
from gearjax.evaluation import circumstances, drift, heads, profiles
from gearjax.evaluation.novelty import Finding, Reference
from gearjax.evaluation.profiles import Profile
from gearjax.inputs.preprocess import CHUNK
from gearjax.runs import checkpoints, fingerprints
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel
from gearjax.runtime import tracing
from gearjax.training import ensemble
from gearjax.training.ensemble import Inferred, Variables

_MEMORY_FIX = "Stop other programs on it, or use the CPU with JAX_PLATFORMS=cpu."


class Model:
    """All seeds of a trained variant.

    Its methods take a file, a `Recording`, an array (time,) or (sensors, time), or windows already
    cut as (windows, sensors, time). An array has the run's sensors, in the run's order. They also
    take a dict with a file or an array for each sensor.
    """

    def __init__(self, stored: StoredModel) -> None:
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
        self._stored, settings = stored, stored.entry.settings
        self._has_plugins = bool(settings.model.plugins) or settings.head.is_plugin
        if settings.model.plugins or not fingerprints.source_digest():
            tracing.forget()
        if self._has_plugins or not fingerprints.is_unchanged(stored.folder.code()):
            stored.refuse_edits(self._ensemble)
        dropped = stored.entry.settings.augment.drop_sensor > 0
        missing = MissingSensors(card, self._ensemble.preprocess.sensors, dropped)
        self._cutter = Cutter(card, settings.data, self._ensemble.preprocess, missing)
        self._reference = stored.folder.reference()
        self._lowest_snr_db = drift.lowest_snr_db(settings.augment)
        # Adjusting takes a while, and one verdict asks for the result several times.
        self._adjusted = functools.lru_cache(8)(self._adjust)
        self._pure = Pure(card, self._ensemble, self._classifier, self._refuse_edited_trace)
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
        `options` are those of `gearjax.read`, such as `layout`, `speed_column` and `orders`, and:

        - `speed`: of the shaft in Hz; one number, or several that span the recording evenly.
        - `condition`, `machine`: their names, so that the verdict can tell if they are untrained.
        - `side`: by name, the values of the side inputs that the source does not hold.
        """
        seeds = self._chosen(seed)
        cut = self._cutter.cut(source, sample_rate, sensors, **options)
        with ThreadPoolExecutor(1) as beside:  # this costs no time while the network runs
            described = beside.submit(self._profile, cut)
            scores = self._scores(cut.windows, cut.context, seeds)
        return self._diagnosis(cut, scores, seeds, described.result())[0]

    @device_memory(_MEMORY_FIX)
    def explain(self, source: Source, *, seed: int | None = None, **options: Any) -> Explanation:
        """`predict`'s verdict, with the evidence that `predict --explain` draws."""
        seeds, cut = self._chosen(seed), self._cutter.cut(source, **options)
        taken, reference = self._heard(cut)
        if not reference:
            raise InputError(
                "The run has no reference to explain a verdict by. Repeat its command to add one; "
                "nothing is trained again."
            )
        scores = self._scores(cut.windows, cut.context, seeds)
        profile = self._profile(cut)
        diagnosis, finding = self._diagnosis(cut, scores, seeds, profile)
        assert finding
        evidence = Evidence(
            diagnosis,
            finding,
            reference,
            cut.windows,
            taken,
            self._voting(cut, profile),
            lambda part: self._judged(cut, profile.of(part), diagnosis.nearest),
            lambda windows, origins: self._logits(
                self._scores(windows, cut.context.of(origins), seeds), seeds
            ),
        )
        names = [cut.sensors[index] for index in taken]
        found = evidence.timeline(self._logits(scores, seeds)), *evidence.comparison()
        in_orders = OrderSpectra.of(cut, taken, self.sample_rate)
        return Explanation(diagnosis, names, self.sample_rate, self.window, *found, in_orders)

    def apply(
        self,
        windows: ArrayLike | Mapping[str, ArrayLike],
        *,
        side: Mapping[str, ArrayLike] | None = None,
        speed: ArrayLike | None = None,
        orders: Mapping[str, ArrayLike] | None = None,
    ) -> jax.Array:
        """The model as a pure function, for `jit`, `grad` and `jax.export`. It checks no novelty.

        Args:
            windows: raw (windows, sensors, window) at the run's rate, or a dict with each sensor's
                (windows, time) at its own rate.
            side, speed, orders: for a model that takes them. Each value is a number or (windows,),
                and the speed is in Hz.

        Returns:
            Calibrated probabilities (windows, classes).
        """
        if isinstance(windows, Mapping):
            windows = self._pure.joined(windows, self.window)
        windows, shape = jnp.asarray(windows, "f4"), (len(self.sensors), self.window)
        if windows.shape[1:] != shape:
            raise InputError(
                f"Windows must be (windows, {shape[0]}, {shape[1]}), not {windows.shape}."
            )
        told = side or {}, speed, orders or {}, self.sample_rate
        context = self._ensemble.preprocess.needs.of_windows(windows.shape[0], *told)
        return jax.nn.softmax(self._logits(self._pure.scores(windows, context), tuple(self.seeds)))

    @device_memory(_MEMORY_FIX)
    def features(self, source: Source, **options: Any) -> np.ndarray:
        """(seeds, windows, features) from the last hidden layer, with towers side by side."""
        outputs = self._outputs(*self._cutter.cut(source, **options)[:2])
        return np.concatenate([np.concatenate(x.features, -1)[self.seeds] for x in outputs], 1)

    @property
    def variables(self) -> Variables:
        """A copy of Flax's "params" and "batch_stats", with a first axis for `self.seeds`."""
        return jax.tree.map(lambda x: x[self.seeds], self._ensemble.variables)

    def save(self, path: str | os.PathLike, *, seed: int | None = None) -> None:
        """Writes `variables` as an Orbax checkpoint; for one `seed`, without their first axis.

        Its custom metadata holds the classes, the sensors and the scalers of the inputs. It also
        records the training's samples, so that `model.init_from` can keep them out of a test.
        """
        variables = self.variables
        if seed is not None:
            place = self.seeds.index(*self._chosen(seed))
            variables = jax.tree.map(lambda x: x[place], variables)
        about: dict[str, Any] = dict(
            classes=self.classes,
            sensors=[self.sensors[x] for x in self._ensemble.preprocess.sensors],
            scalers=jax.tree.map(np.ndarray.tolist, self._ensemble.scalers._asdict()),
        )
        if (seen := self._stored.folder.seen()) is not None:
            about["seen"] = seen.tolist()
        checkpoints.save(Path(path), variables, about)

    def _refuse_edits(self) -> None:
        """A notebook can edit a plug-in after the model was loaded, so each use checks again."""
        if self._has_plugins:
            self._stored.refuse_edits(self._ensemble)

    def _refuse_edited_trace(self) -> None:
        """`apply` traces the code as it is now, and not as it was when it was checked."""
        self._refuse_edits()
        parts = self._ensemble.network, self._ensemble.preprocess
        if self._has_plugins and ensemble.is_edited_since_traced(*parts):
            raise InputError(
                "The model's code has changed since it was loaded. Load the run again."
            )

    def _chosen(self, seed: int | None) -> tuple[int, ...]:
        if seed is not None and seed not in self.seeds:
            raise InputError(f"The run has no trained seed {seed}. Choose from {self.seeds}.")
        return tuple(self.seeds) if seed is None else (seed,)

    def _diagnosis(
        self, cut: Cut, scores: np.ndarray, seeds: tuple[int, ...], profile: Profile
    ) -> tuple[Diagnosis, Finding | None]:
        voting = self._voting(cut, profile)
        decided = self._classifier.decide(scores)
        shares = np.bincount(decided[voting], minlength=len(self.classes)) / voting.sum()
        probabilities = softmax(self._logits(scores[voting], seeds), -1).mean(0, float)

        label = nearest = self.classes[shares.argmax()]
        unknown, reason = verdict.unknown_label(self.classes), None
        taken, reference = self._heard(cut)
        finding = self._judged(cut, profile, nearest)
        if finding and finding.novelty <= 1:
            finding = verdict.outvoted(finding, decided, voting, self._allowed(nearest)) or finding
        if not (reference and finding):
            reason = verdict.NOT_CHECKED
        elif finding.novelty > 1:
            names = [cut.sensors[index] for index in taken]
            words = verdict.Words(self.classes, names, self.sample_rate, self.window)
            reason = words.reason(finding, reference, nearest, decided)
            label = unknown
        lost = tuple(cut.sensors[x] for x in self._ensemble.preprocess.sensors if x in cut.lost)
        suited = self._adjusted(cut.told)
        remarks = [f"diagnosed without sensor {x}, which is dead or missing" for x in lost[:1]]
        reason = "; ".join(filter(None, [*remarks, suited and suited.note, reason])) or None
        untrained = suited.untrained if suited else None
        is_unchecked = untrained == "machine" and label == nearest
        stretch = finding and finding.stretch
        diagnosis = Diagnosis(
            label=label,
            share=float(shares.max()),
            shares=dict(zip(self.classes, shares.tolist(), strict=True)),
            windows=np.array([*self.classes, unknown])[np.where(voting, decided, -1)].tolist(),
            sensors=cut.sensors,
            sample_rate=cut.sample_rate,
            rate_assumed=cut.rate_assumed,
            nearest=nearest,
            reason=reason,
            novelty=finding.novelty if finding and not is_unchecked else None,
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            calibrated=self._temperature(seeds) is not None and not (lost or untrained),
            silent_windows=int((~voting).sum()),
            lost_sensors=lost,
            stretch=(stretch.start, stretch.stop) if stretch else None,
            untrained=untrained,
        )
        return diagnosis, finding

    def _heard(self, cut: Cut) -> tuple[tuple[int, ...], Reference | None]:
        """The model's sensors that the recording has, and the reference for those."""
        taken = np.array(self._ensemble.preprocess.sensors)
        alive = ~np.isin(taken, cut.lost)
        suited = self._adjusted(cut.told)
        return tuple(taken[alive].tolist()), suited.reference.of(alive) if suited else None

    def _adjust(self, told: circumstances.Circumstances) -> circumstances.Adjusted | None:
        by_orders = self._ensemble.preprocess.reads_only_orders
        return circumstances.adjusted(self._reference, told, by_orders) if self._reference else None

    def _profile(self, cut: Cut) -> Profile:
        return profiles.describe(cut.windows[:, self._heard(cut)[0]])

    def _voting(self, cut: Cut, profile: Profile) -> np.ndarray:
        """Marks the windows that are not silent, or all if every one is."""
        reference = self._heard(cut)[1]
        audible = reference.audible(profile.lull) if reference else np.ones(len(cut.windows), bool)
        return audible if audible.any() else ~audible

    def _allowed(self, nearest: str) -> list[int]:
        """The classes that a stretch may be of, `nearest` first. A fault may begin in health."""
        healthy = [x for x in self.classes if x.casefold() in HEALTHY_NAMES]
        return [self.classes.index(x) for x in (nearest, *healthy)]

    def _judged(self, cut: Cut, profile: Profile, nearest: str) -> Finding | None:
        """How novel the windows of the profile are; None if the run has no reference."""
        if not (reference := self._heard(cut)[1]):
            return None
        is_native, allowed = self._cutter.is_native(cut), self._allowed(nearest)
        return reference.judge(profile, is_native, allowed, self._lowest_snr_db)

    def _scores(self, windows: np.ndarray, context: Context, seeds: tuple[int, ...]) -> np.ndarray:
        """(windows, the head's scores)."""
        each = [
            np.mean(self._classifier.scores(x, seeds), 0) for x in self._outputs(windows, context)
        ]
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
            self._temperatures[seeds] = heads.temperature(logits, labels)
        return self._temperatures.get(seeds)

    def _outputs(self, windows: np.ndarray, context: Context) -> Iterator[Inferred]:
        self._refuse_edits()
        steps = self._ensemble.preprocess
        for start in range(0, len(windows), 4 * CHUNK):
            part = slice(start, start + 4 * CHUNK)
            denoised = steps.denoise(steps.centre(windows[part]))
            outputs = self._ensemble.infer_windows(denoised, context.of(part))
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
    entries = {entry.fold: entry for entry in run.entries if entry.variant == variant}
    if fold and fold not in entries:
        raise InputError(f"{run.directory} has no fold {fold}. {suggest(fold, entries)}")
    stored = run.model(entries[fold or next(iter(entries))])
    if not stored.blocks:
        raise InputError(
            f"{run.directory} has not finished training {variant}. Repeat the run's command to go "
            "on."
        )
    own = [
        x.name
        for x in (*stored.entry.settings.model.plugins, stored.entry.settings.head)
        if x.is_plugin
    ]
    if own and not stored.blocks[0].has("fingerprints", stored.entry.head):
        logging.getLogger(__name__).warning(
            "%s does not record what %s computed, so an edit of that code would go unnoticed. "
            "Repeat the run's command to check it; nothing is trained again.",
            run.directory,
            ", ".join(own),
        )
    return Model(stored)


def _validated(stored: StoredModel) -> heads.Validated:
    """Of all blocks, by seed."""
    scores: dict[int, np.ndarray] = {}
    labels, head = np.zeros(0, int), stored.entry.head
    for block in stored.blocks:
        if block.has("validation", head):
            own, labels = block.validation(head)
            scores |= {block.seeds[place]: x for place, x in own.items()}
    return heads.Validated(scores, labels)
