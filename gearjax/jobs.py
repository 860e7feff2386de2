"""Carries out one job: prepares its windows, trains its seeds, and tests each of its variants."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from gearjax import build, plugins
from gearjax.classifier import Classifier
from gearjax.console import Console
from gearjax.plan import Job
from gearjax.preprocess import Scalers
from gearjax.settings import section
from gearjax.signal import add_noise
from gearjax.training import loop
from gearjax.training.seeds import Seeds
from gearjax.training.sources import Augmented, Prepared, Source


class Tested(NamedTuple):
    """What a run stores of one variant on one fold."""

    variant: str
    card: dict[str, Any]
    records: dict[str, Any]
    arrays: dict[str, Any]


class Worker:
    """Keeps the current fold's denoised windows, so that its variants denoise them once."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._fold: object = None
        self._denoised: dict[tuple, np.ndarray] = {}

    def train(
        self,
        job: Job,
        title: str,
        resume: loop.Progress | None,
        save: Callable[[loop.Progress], None],
    ) -> tuple[Classifier, loop.Trained]:
        steps, fold = job.preprocess, job.fold
        with self.console.stage("preparing"):
            if steps.rank is not None:
                self.console.say(f"{title}: denoising")
            scalers = steps.fit(self.windows(job, "train"))
            source = self._source(job, scalers)
            validation = list(steps.input_chunks(scalers, self.windows(job, "validation")))
        group = job.settings["train.seed_group"] or loop.fitting_group(job.trainer, source)
        seeds = Seeds(job.settings["seeds"], group, all_hosts=True)
        done = resume.history.shape[1] if resume else 0
        with (
            self.console.stage("training"),
            self.console.epochs(title, done, job.trainer.epochs) as report,
        ):
            trained = loop.train(
                job.trainer,
                seeds,
                source,
                (validation, fold.validation.label),
                resume,
                save,
                report,
            )
        arrays = dict(variables=trained.variables, scalers=scalers, finite=trained.finite)
        return Classifier(steps, job.trainer.network, arrays), trained

    def test(self, job: Job, softmax: Classifier, trained: loop.Trained) -> Iterator[Tested]:
        fold = job.fold
        with self.console.stage("testing"):
            outputs = {
                name: softmax.outputs(self.windows(job, "test", snr))
                for name, snr in job.tests.items()
            }
            fingerprint = None
            if plugins.in_model(job.settings) and len(softmax.seeds):
                probe = softmax.probe()
                fingerprint = probe()
        train_outputs = None
        for variant, settings in job.variants.items():
            classifier = softmax
            if settings["model.classifier"] == "svc":
                with self.console.stage("SVC"):
                    train_outputs = train_outputs or softmax.outputs(self.windows(job, "train"))
                    classifier = softmax.with_svcs(
                        train_outputs, fold.train.label, **section(settings, "svc")
                    )
            results, predictions = (
                [],
                np.full((len(outputs), len(trained.history), len(fold.test)), -1),
            )
            with self.console.stage("testing"):
                for (test, output), predicted in zip(outputs.items(), predictions, strict=True):
                    predicted[classifier.seeds] = classifier.decide(classifier.scores(output))
                    for seed, scores in enumerate(
                        _scores(output.logits, predicted, fold.test.label)
                    ):
                        results.append(
                            dict(variant=variant, test=test, seed=seed, **scores)
                            | dict(
                                classifier=settings["model.classifier"],
                                parameters=job.parameters,
                                train_seconds=round(trained.seconds / len(predicted), 3),
                                dataset=settings["data.dataset"],
                                split=settings["data.split"],
                            )
                        )
            names, origins = np.unique(fold.test.recording, return_inverse=True)
            card = dict(
                variant=variant,
                fold=fold.name,
                tests=list(outputs),
                classes=fold.classes,
                sensors=job.dataset.sensors,
                columns=job.dataset.recordings[0].columns,
                sample_rate=job.dataset.sample_rate,
                source_rates=job.dataset.source_rates,
                band=job.dataset.band,
                recordings=[job.dataset.recordings[index].name for index in names],
                settings=settings,
                results=results,
                fingerprint=fingerprint,
            )
            records = dict(
                history=trained.history,
                predictions=predictions,
                labels=fold.test.label,
                recording=origins,
                start=fold.test.start,
            )
            yield Tested(variant, card, records, classifier.arrays)

    def windows(self, job: Job, split: str, snr_db: float | None = None) -> np.ndarray:
        """A split's denoised windows (windows, sensors, length), any noise added first."""
        steps = job.preprocess
        if self._fold is not job.fold:
            self._fold, self._denoised = job.fold, {}
        key = (split, snr_db, steps.sensors, steps.length, steps.rank)
        if key in self._denoised:
            return self._denoised[key]
        raw = raw_windows(job, split, snr_db)
        denoised = steps.denoise(steps.centre(raw))
        if steps.rank is not None:
            self._denoised[key] = denoised
        return denoised

    def _source(self, job: Job, scalers: Scalers) -> Source:
        steps, windows = job.preprocess, job.fold.train
        if not (augment := build.augment(job.settings)):
            chunks = steps.input_chunks(scalers, self.windows(job, "train"))
            return Prepared.from_chunks(chunks, windows.label)
        origins = np.stack([windows.recording, windows.block_start, windows.block_stop], 1)
        blocks, block_of = np.unique(origins, axis=0, return_inverse=True)
        signal = np.concatenate(
            [
                job.dataset.recordings[index].signal[steps.sensors, start:stop]
                for index, start, stop in blocks
            ],
            1,
        )
        edges = np.cumsum([0, *(blocks[:, 2] - blocks[:, 1])])
        starts = edges[block_of] + windows.start - windows.block_start
        bounds = np.stack([edges[block_of], edges[block_of + 1]], 1)
        # A stream of its own: the test sets' noise is never seen in training.
        noise = np.random.default_rng([job.settings["data.seed"], 1]).standard_normal(2**21, "f4")
        arrays = jax.device_put((signal, starts, bounds, windows.label, noise, scalers))
        return Augmented(steps, augment, *arrays)


def raw_windows(job: Job, split: str, snr_db: float | None = None) -> np.ndarray:
    """(windows, the dataset's sensors, data.window). Every variant gets the same noise."""
    raw = getattr(job.fold, split).cut(job.dataset.recordings, job.settings["data.window"])
    if snr_db is None:
        return raw
    noise = np.random.default_rng([job.settings["data.seed"], 2]).standard_normal(raw.shape, "f4")
    return np.asarray(add_noise(raw, noise, snr_db))


def _scores(
    logits: np.ndarray, predicted: np.ndarray, labels: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Each seed's scores, from logits and (seeds, windows) predictions; -1 marks a failed seed."""
    for (loss, softmax_accuracy), guesses in zip(
        loop.softmax_scores(logits, labels), predicted, strict=True
    ):
        if guesses[0] < 0 or not np.isfinite(loss):
            yield dict.fromkeys(["accuracy", "loss", "macro_f1", "softmax_accuracy"]) | {
                "status": "failed"
            }
            continue
        present = np.unique(labels)[:, None]
        truth, claims = labels == present, guesses == present
        f1 = 2 * (truth & claims).sum(1) / (truth.sum(1) + claims.sum(1))
        yield dict(
            accuracy=float(np.mean(guesses == labels)),
            loss=float(loss),
            macro_f1=float(f1.mean()),
            softmax_accuracy=float(softmax_accuracy),
            status="ok",
        )
