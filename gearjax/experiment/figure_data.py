"""Example windows and t-SNE maps, stored with a run so that its report needs no data."""

from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from gearjax import signal
from gearjax.inputs.preprocess import Inputs, Preprocess
from gearjax.runs import files
from gearjax.runs.stored import StoredModel
from gearjax.runtime import devices
from gearjax.training.ensemble import Ensemble
from gearjax.training.trial import Trial

_EXAMPLES = 8  # windows of each class
_POINTS = 256  # in a t-SNE map
_MOST_SENSORS = 4  # that get maps of their own
_LONGEST_SVD = 2048  # samples


def save(model: StoredModel, trial: Trial) -> None:
    """Stores the exhibits of a model's trial, unless it has them."""
    if model.folder.exhibits.exists():
        return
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
    exhibits |= _maps(trial, model.ensemble())
    with files.atomically(model.folder.exhibits) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **exhibits)


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, count).astype(int)]


def _denoising(steps: Preprocess, windows: np.ndarray) -> dict[str, Any]:
    """Of the model's first sensor, from a window of each class (classes, sensors, time)."""
    centred = steps.centre(windows)[:, :1]
    denoised = steps.denoise(centred)[:, 0]  # the model's own denoiser is already compiled
    noisy = centred[-1, 0, :_LONGEST_SVD]
    values = signal.singular_values(noisy)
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
    inputs = next(steps.input_chunks(ensemble.scalers, windows))

    def stages(variables: dict, inputs: tuple) -> list[jax.Array]:
        outputs: Any = ensemble.network.apply(variables, *inputs)
        names.extend(outputs.stages)
        return list(outputs.stages.values())

    names: list[str] = []
    program = jax.jit(stages, compiler_options=devices.compiler_options("once"))
    panels = []
    for name, stage in zip(names, program(ensemble.first_variables(), inputs), strict=True):
        for sensor, values in _by_sensor(trial, name, np.asarray(stage), inputs).items():
            panels.append((name, sensor, values[: len(points)]))
    names, sensors, activations = map(list, zip(*panels, strict=True))
    return dict(
        stages=np.array(names),
        map_sensors=np.array(sensors),
        maps=np.stack(_embedded(activations)),
        map_labels=points.label,
    )


def _by_sensor(trial: Trial, name: str, stage: np.ndarray, inputs: Inputs) -> dict[int, np.ndarray]:
    """A stage's (windows, values) by sensor while they are apart, or else all under -1."""
    sensors, model = trial.preprocess.sensors, trial.settings.model
    if not 1 < len(sensors) <= _MOST_SENSORS:
        return {-1: stage}
    if name == "input":
        views = [np.asarray(x).reshape(len(stage), len(sensors), -1) for x in inputs.views]
        return dict(zip(sensors, np.concatenate(views, -1).swapaxes(0, 1), strict=True))
    if name == "encoder" and model.fusion_level != "data" and len(model.views) == 1:
        return dict(zip(sensors, np.split(stage, len(sensors), 1), strict=True))
    return {-1: stage}


def _embedded(activations: list[np.ndarray]) -> list[np.ndarray]:
    """(windows, 2) for each (windows, values)."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import euclidean_distances

    def embed(values: np.ndarray) -> np.ndarray:
        tsne = TSNE(
            perplexity=min(30, (len(values) - 1) / 3),
            max_iter=400,
            angle=0.8,
            metric="precomputed",
            init="random",
            random_state=0,
        )
        with threadpool_limits(1, "openmp"):
            return tsne.fit_transform(euclidean_distances(values))

    return devices.in_threads(embed, activations)
