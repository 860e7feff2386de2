"""Example windows and t-SNE maps, stored with a run so that its report needs no data."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from scipy.linalg import hankel, svdvals

from gearjax import signal
from gearjax.evaluation import tsne
from gearjax.inputs.preprocess import Inputs, Preprocess, chunks
from gearjax.models import Network, layer_table
from gearjax.runs import files
from gearjax.runs.records import Card
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel
from gearjax.runtime import programs
from gearjax.training.ensemble import Ensemble
from gearjax.training.fit import Fitted
from gearjax.training.trial import Trial

_EXAMPLES = 8  # windows of each class
_POINTS = 256  # in a t-SNE map
_MOST_SENSORS = 4  # that get maps of their own
_LONGEST_SVD = 2048  # samples
_STAGES = ("input", "encoder", "temporal layer", "dense layer")


class EarlyFigures:
    """Works on one trial's figures in the background, while the study is still training."""

    def __init__(self, start: Callable[..., Future], run: Run, variant: str, trial: Trial) -> None:
        self.trial, self._start = trial, start
        self._signals = start(_signals, trial)
        self.pictures = start(self._draw, run, variant)
        start(_prepare_maps, trial)
        self._maps: Future | None = None

    def add_maps(self, fitted: Fitted) -> None:
        if fitted.trial is self.trial:
            self._maps = self._start(_maps, self.trial, fitted.ensemble)

    def save(self, model: StoredModel) -> None:
        maps = self._maps.result() if self._maps else _maps(self.trial, model.ensemble())
        _write(model, self._signals.result() | maps)

    def _draw(self, run: Run, variant: str) -> list:
        from gearjax.report import page  # Matplotlib is slow to import

        card, denoises = Card.of(self.trial), self.trial.preprocess.rank is not None
        return page.write_signals(run, variant, card, denoises, self._signals.result())


def save(model: StoredModel, trial: Trial) -> None:
    """Stores what the figures of a model's trial are drawn from, unless that is there."""
    if not model.folder.exhibits.exists():
        _write(model, _signals(trial) | _maps(trial, model.ensemble()))


def _write(model: StoredModel, arrays: dict[str, Any]) -> None:
    with files.atomically(model.folder.exhibits) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _signals(trial: Trial) -> dict[str, Any]:
    """Some training windows of each class, and what denoising makes of them."""
    fold = trial.data.fold
    chosen = [
        _spread(np.flatnonzero(fold.train.label == x), _EXAMPLES) for x in range(len(fold.classes))
    ]
    examples = np.stack([trial.data.raw(fold.train[x]) for x in chosen])
    examples -= examples.mean(-1, keepdims=True)

    steps = trial.preprocess
    exhibits: dict[str, Any] = dict(examples=examples, sensor=steps.sensors[0])
    if steps.rank is not None:
        exhibits |= _denoising(steps, examples[:, 0])
    return exhibits


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, count).astype(int)]


def _denoising(steps: Preprocess, windows: np.ndarray) -> dict[str, Any]:
    """Of the model's first sensor, from a window of each class (classes, sensors, time)."""
    centred = steps.centre(windows)
    denoised = steps.denoise(centred)[:, 0]  # the model's own denoiser is already compiled
    noisy = centred[-1, 0, :: (steps.strides or [1])[0]][:_LONGEST_SVD]
    rows = len(noisy) // 2
    values = svdvals(hankel(noisy[:rows], noisy[rows - 1 :]))  # SciPy has nothing to compile
    return dict(
        singular_values=values,
        differences=signal.difference_spectrum(values),
        rank=steps.rank if isinstance(steps.rank, int) else int(signal.auto_rank(values)),
        denoised=denoised[-1],
        denoised_examples=denoised,
    )


def _maps(trial: Trial, ensemble: Ensemble) -> dict[str, np.ndarray]:
    """Test windows after each stage of the first seed's network, in two dimensions."""
    test, steps = trial.data.fold.test, trial.preprocess
    if not ensemble.places or len(test) < 8:
        return {}
    points = test[_spread(np.arange(len(test)), min(_POINTS, len(test)))]
    windows = steps.denoise(steps.centre(trial.data.raw(points)))
    (inputs,) = chunks(
        steps.inputs(ensemble.scalers, windows, trial.data.context(steps, points)), _POINTS
    )
    first = jax.tree.map(lambda x: x[ensemble.places[0]], ensemble.variables)
    stages = jax.device_get(programs.of(_stages, trial.network, work="once")(first, inputs))
    panels = []
    for name in filter(stages.__contains__, _STAGES):
        for sensor, values in _by_sensor(trial, name, stages[name], inputs).items():
            panels.append((name, sensor, values[: len(points)]))
    names, sensors, activations = map(list, zip(*panels, strict=True))
    return dict(
        stages=np.array(names),
        map_sensors=np.array(sensors),
        maps=np.stack([tsne.embed(x) for x in activations]),
        map_labels=points.label,
    )


def _prepare_maps(trial: Trial) -> None:
    """Starts to compile what `_maps` runs."""
    views = trial.preprocess.shapes()
    shapes = (
        layer_table.variable_shapes(trial.network, *views),
        Inputs.shapes(views, trial.network.sensor_count, _POINTS),
    )
    programs.of(_stages, trial.network, work="once").prepare(*shapes)


def _stages(network: Network, variables: dict, inputs: Inputs) -> dict[str, jax.Array]:
    outputs: Any = network.apply(variables, *inputs)
    return outputs.stages


def _by_sensor(trial: Trial, name: str, stage: np.ndarray, inputs: Inputs) -> dict[int, np.ndarray]:
    """A stage's (windows, values) by sensor while they are apart, or else all under -1."""
    sensors, model = trial.preprocess.sensors, trial.settings.model
    are_alike = all(x.shape[1] == len(sensors) for x in inputs.views) and not model.branches
    if not (are_alike and 1 < len(sensors) <= _MOST_SENSORS):
        return {-1: stage}
    if name == "input":
        views = [np.asarray(x).reshape(len(stage), len(sensors), -1) for x in inputs.views]
        return dict(zip(sensors, np.concatenate(views, -1).swapaxes(0, 1), strict=True))
    if name == "encoder" and model.fusion_level != "data" and len(model.views) == 1:
        return dict(zip(sensors, np.split(stage, len(sensors), 1), strict=True))
    return {-1: stage}
