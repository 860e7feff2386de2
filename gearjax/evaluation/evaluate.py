"""From a trained network to its scores on a test. It knows nothing of the run directory."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gearjax.config.plugins import Part
from gearjax.errors import InputError, blaming
from gearjax.evaluation import heads, profiles
from gearjax.evaluation.heads import Classifier, Validated
from gearjax.evaluation.tests import Test
from gearjax.training.ensemble import class_scores, softmax_scores
from gearjax.training.fit import Fitted
from gearjax.training.trial import Trial

METRICS = ("accuracy", "loss", "macro_f1", "softmax_accuracy")
# These are stored with a fold's own test.
VALIDATION = ("validation_accuracy", "validation_loss", "validation_macro_f1")
_CALIBRATING_WINDOWS = 512  # are kept of the validation set; they decide only one number


class Scores(NamedTuple):
    predictions: np.ndarray  # (seeds, windows) class indices; -1 for a seed that failed
    metrics: dict[str, np.ndarray]  # (seeds,) by their columns in the results; NaN likewise


def fit_head(fitted: Fitted, head: Part) -> Classifier:
    """On what the network makes of the training set."""
    data, ensemble = fitted.trial.data, fitted.ensemble
    if not heads.learns(head):
        return Classifier(head, {})
    return Classifier.fit(head, fitted.outputs("train"), data.fold.train.label, ensemble.places)


def validate(fitted: Fitted, classifier: Classifier) -> tuple[Validated, dict[str, np.ndarray]]:
    """Scores the validation set. Returns what calibration needs, and the `VALIDATION` metrics."""
    data, ensemble = fitted.trial.data, fitted.ensemble
    labels, metrics = data.fold.validation.label, np.full((3, len(ensemble.finite)), np.nan)
    kept, chosen = {}, profiles.spaced(len(labels), _CALIBRATING_WINDOWS)
    if len(labels):
        outputs = fitted.outputs("validation", classifier.reads_features)
        losses = softmax_scores(outputs.logits, labels)[:, 0]
        for place, scores in zip(
            ensemble.places, classifier.scores(outputs, ensemble.places), strict=True
        ):
            decided = np.asarray(classifier.decide(scores))
            (f1,) = class_scores(decided[None], labels)["macro_f1"]
            metrics[:, place] = np.mean(decided == labels), losses[place], f1
            kept[place] = np.asarray(scores, "f4")[chosen]
    return Validated(kept, labels[chosen]), dict(zip(VALIDATION, metrics, strict=True))


def evaluate(fitted: Fitted, test: Test, classifier: Classifier | None = None) -> Scores:
    """Scores every seed on a test. Without a `classifier`, the trial's own head is fitted first."""
    classifier = classifier or fit_head(fitted, fitted.trial.settings.head)
    data, steps = fitted.trial.data, fitted.ensemble.preprocess
    labels, windows = data.fold.test.label, partial(perturbed, fitted.trial, test)
    which = test.name, id(test.perturb)  # variants may give one name to tests of different strength
    outputs = fitted.outputs(which if test.perturb else "test", classifier.reads_features, windows)
    loss, softmax_accuracy = softmax_scores(outputs.logits, labels).T.astype(float)

    predictions, places = np.full(outputs.logits.shape[:2], -1), fitted.ensemble.places
    for place, scores in zip(places, classifier.scores(outputs, places), strict=True):
        predictions[place] = classifier.decide(scores)
    accuracy = np.mean(predictions == labels, 1)
    metrics = dict(accuracy=accuracy, loss=loss, softmax_accuracy=softmax_accuracy)
    metrics |= class_scores(predictions, labels)
    if len(steps.sensors) > 1 and (weights := classifier.weights(outputs)) is not None:
        names = [f"weight_{data.dataset.sensors[index]}" for index in steps.sensors]
        metrics |= zip(names, weights.mean(1, float).T, strict=True)
    sound = fitted.ensemble.finite & np.isfinite(loss)
    return Scores(predictions, {name: np.where(sound, x, np.nan) for name, x in metrics.items()})


def perturbed(trial: Trial, test: Test) -> np.ndarray:
    """The raw test windows (windows, sensors, time). Every variant gets the same random numbers."""
    raw = trial.data.raw(trial.data.fold.test)
    if test.perturb is None:
        return raw
    fix = "Its perturb(windows, random) must return finite windows of the same shape."
    with blaming(f"The test {test.name} failed", fix):
        random = np.random.default_rng([trial.settings.data.seed, 2])
        windows = np.asarray(test.perturb(raw, random), "f4")
    if windows.shape != raw.shape or not np.isfinite(windows).all():
        raise InputError(f"The test {test.name} turned {raw.shape} into {windows.shape}. {fix}")
    return windows
