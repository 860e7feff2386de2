"""Example windows and t-SNE maps, stored with a run so that its report needs no data."""

from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from gearjax import signal
from gearjax.runs import files
from gearjax.runs.model import StoredModel
from gearjax.runtime import devices
from gearjax.training.ensemble import Ensemble
from gearjax.training.trial import Trial

_EXAMPLES = 8  # windows of each class
_POINTS = 256  # in a t-SNE map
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
    noisy = examples[-1, 0, steps.sensors[0], : min(steps.length, _LONGEST_SVD)]
    values = signal.singular_values(noisy)
    rank = steps.rank if isinstance(steps.rank, int) else int(signal.auto_rank(values))
    # The model's own denoiser is already compiled.
    own = steps.rank is not None and len(noisy) == steps.length
    exhibits = dict(
        examples=examples,
        spectra=np.sqrt(np.mean(np.square(signal.spectrum(examples)), 1)),
        images=signal.stft_image(
            examples[:, 0, steps.sensors[0]] / examples[:, :, steps.sensors[0]].std()
        ),
        sensor=steps.sensors[0],
        singular_values=values,
        differences=signal.difference_spectrum(values),
        rank=rank,
        denoised=steps.denoise(noisy[None, None])[0, 0]
        if own
        else signal.hankel_denoise(noisy, rank="auto" if steps.rank is None else steps.rank),
    )
    exhibits |= _maps(trial, model.ensemble())
    with files.atomically(model.folder.exhibits) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **exhibits)


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, count).astype(int)]


def _maps(trial: Trial, ensemble: Ensemble) -> dict[str, np.ndarray]:
    """Test windows after each stage of the first seed's network, in two dimensions."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import euclidean_distances

    test, steps = trial.data.fold.test, trial.preprocess
    if not ensemble.places or len(test) < 8:
        return {}
    points = test[_spread(np.arange(len(test)), min(_POINTS, len(test)))]
    windows = steps.denoise(steps.centre(trial.data.raw(points)))
    inputs = next(steps.input_chunks(ensemble.scalers, windows))
    variables = ensemble.first_variables()

    def stages(variables: dict, inputs: tuple) -> list[jax.Array]:
        outputs: Any = ensemble.network.apply(variables, *inputs)
        names.extend(outputs.stages)
        return list(outputs.stages.values())

    def embed(activations: jax.Array) -> np.ndarray:
        distances = euclidean_distances(np.asarray(activations)[: len(points)])
        perplexity = min(30, (len(points) - 1) / 3)
        tsne = TSNE(
            perplexity=perplexity, max_iter=400, metric="precomputed", init="random", random_state=0
        )
        with threadpool_limits(1, "openmp"):
            return tsne.fit_transform(distances)

    names: list[str] = []
    activations = jax.jit(stages, compiler_options=devices.compiler_options("once"))(
        variables, inputs
    )
    maps = np.stack(devices.in_threads(embed, activations))
    return dict(stages=np.array(names), maps=maps, map_labels=points.label)
