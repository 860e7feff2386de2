"""From a trained network to its scores on a test. It knows nothing of the run directory."""

from typing import NamedTuple

import numpy as np

from gearjax.config.plugins import Part
from gearjax.errors import InputError, blaming
from gearjax.evaluation import heads
from gearjax.evaluation.heads import Classifier
from gearjax.evaluation.tests import Test
from gearjax.training.ensemble import Inferred, softmax_scores
from gearjax.training.fit import Fitted
from gearjax.training.trial import Trial

METRICS = ("accuracy", "loss", "macro_f1", "softmax_accuracy")
VALIDATION = ("validation_accuracy", "validation_loss")  # stored with a fold's own test


class Scores(NamedTuple):
    predictions: np.ndarray  # (seeds, windows) class indices; -1 for a seed that failed
    metrics: dict[str, np.ndarray]  # (seeds,) by their columns in the results; NaN likewise


def fit_head(fitted: Fitted, head: Part) -> Classifier:
    """On what the network makes of the training set."""
    data, ensemble = fitted.trial.data, fitted.ensemble
    if not heads.learns(head):
        return Classifier(head, {})
    outputs = ensemble.infer(data.split(ensemble.preprocess, "train"))
    return Classifier.fit(head, outputs, data.fold.train.label, ensemble.places)


def evaluate(fitted: Fitted, test: Test, classifier: Classifier | None = None) -> Scores:
    """By default with the trial's own head, which is then fitted first."""
    from sklearn.metrics import accuracy_score, f1_score

    classifier = classifier or fit_head(fitted, fitted.trial.settings.head)
    data, steps = fitted.trial.data, fitted.ensemble.preprocess
    windows, labels = perturbed(fitted.trial, test), data.fold.test.label
    which = test.name, id(test.perturb)  # variants may give one name to tests of different strength
    outputs = fitted.ensemble.infer(data.denoised(steps, windows, which), classifier.reads_features)
    loss, softmax_accuracy = softmax_scores(outputs.logits, labels).T.astype(float)

    predictions = _predictions(classifier, outputs, fitted.ensemble.places)
    metrics = dict(
        accuracy=[accuracy_score(labels, x) for x in predictions],
        loss=loss,
        macro_f1=[
            f1_score(labels, x, labels=np.unique(labels), average="macro") for x in predictions
        ],
        softmax_accuracy=softmax_accuracy,
    )
    if len(steps.sensors) > 1 and (weights := classifier.weights(outputs)) is not None:
        by_sensor = weights.mean(1, float).reshape(len(weights), -1, len(steps.sensors)).sum(1)
        names = [f"weight_{data.dataset.sensors[index]}" for index in steps.sensors]
        metrics |= zip(names, by_sensor.T, strict=True)
    if test.perturb is None:
        metrics |= zip(VALIDATION, _validated(fitted, classifier), strict=True)
    sound = fitted.ensemble.finite & np.isfinite(loss)
    return Scores(predictions, {name: np.where(sound, x, np.nan) for name, x in metrics.items()})


def _predictions(classifier: Classifier, outputs: Inferred, places: list[int]) -> np.ndarray:
    """(seeds, windows) class indices; -1 for the seeds that are not at `places`."""
    predictions = np.full(outputs.logits.shape[:2], -1)
    for place, scores in zip(places, classifier.scores(outputs, places), strict=True):
        predictions[place] = classifier.decide(scores)
    return predictions


def _validated(fitted: Fitted, classifier: Classifier) -> np.ndarray:
    """(2, seeds): the head's accuracy and the softmax's loss on the validation set, if any."""
    data, ensemble = fitted.trial.data, fitted.ensemble
    labels = data.fold.validation.label
    if not len(labels):
        return np.full((2, len(ensemble.finite)), np.nan)
    outputs = ensemble.infer(
        data.split(ensemble.preprocess, "validation"), classifier.reads_features
    )
    hits = _predictions(classifier, outputs, ensemble.places) == labels
    return np.stack([hits.mean(1), softmax_scores(outputs.logits, labels)[:, 0]])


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
