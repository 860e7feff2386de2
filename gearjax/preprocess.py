"""From raw windows to a network's inputs. Training, testing and diagnosis all come through here.

crop -> remove the mean -> denoise -> divide by the sensor's deviation -> view -> standardise
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from gearjax import devices
from gearjax.signal import hankel_denoise

CHUNK = 256  # windows at a time: one shape, so one compilation for every set

# "deviation" is (sensors, 1); "mean" and "spread" hold (sensors, 1, ..., channels) for each view.
Scalers = dict[str, Any]
Views = tuple[Callable[[Array], Array], ...]
Inputs = tuple[Array, ...]  # (windows, sensors, *space, channels) for each view


@dataclass(frozen=True)
class Preprocess:
    """The fixed steps. What is fitted on the training set is passed beside it, as `Scalers`."""

    sensors: tuple[int, ...]
    length: int
    rank: int | str | None
    views: Views

    def centre(self, windows: np.ndarray) -> np.ndarray:
        """The model's share of (windows, sensors, time), without offsets: they can name a class."""
        chosen = windows[:, self.sensors, : self.length].astype(np.float32, copy=False)
        chosen -= chosen.mean(-1, keepdims=True, dtype=np.float64)
        return chosen

    def denoise(self, centred: np.ndarray) -> np.ndarray:
        """Denoises (windows, sensors, length)."""
        if self.rank is None:
            return centred
        return np.array(hankel_denoise(centred, rank=self.rank))

    def inputs(self, scalers: Scalers, denoised: Array) -> Inputs:
        """Standardised views of (windows, sensors, length). Pure, so it also runs inside a step."""
        return _inputs(self.views, scalers, denoised)

    def input_chunks(self, scalers: Scalers, denoised: np.ndarray) -> Iterator[Inputs]:
        """The inputs, `CHUNK` windows at a time; the last chunk is padded."""
        program, pieces = partial(_compiled_inputs(), self.views, scalers), chunks(denoised, CHUNK)
        while some := list(itertools.islice(pieces, 8 * devices.cores())):
            yield from devices.dispatch(program, some)

    def fit(self, denoised: np.ndarray) -> Scalers:
        """Scalers from the training set (windows, sensors, length)."""
        power = np.einsum("wst,wst->s", denoised, denoised, dtype=np.float64)
        deviation = _nonzero(np.sqrt(power / (len(denoised) * self.length)))[:, None]
        # In the final scalers' shapes, so that one compiled program serves both passes.
        window = jax.ShapeDtypeStruct((1, *denoised.shape[1:]), "f4")
        shapes = [jax.eval_shape(view, window).shape for view in self.views]
        ones = [np.ones((x[1], *[1] * (len(x) - 3), x[-1]), "f4") for x in shapes]
        neutral = dict(deviation=deviation, mean=[0 * x for x in ones], spread=ones)
        parts = map(_moments, self.input_chunks(neutral, denoised))
        moments = jax.tree.map(lambda *each: np.concatenate(each)[: len(denoised)], *parts)
        return dict(
            deviation=deviation,
            mean=[means.mean(0, np.float64).astype("f4") for means, _ in moments],
            spread=[
                _nonzero(np.sqrt(means.var(0, np.float64) + variances.mean(0, np.float64)))
                for means, variances in moments
            ],
        )


def chunks(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Equal pieces along the first axis; the last is padded with zeros."""
    for start in range(0, len(array), size):
        chunk = array[start : start + size]
        missing = size - len(chunk)
        yield np.pad(chunk, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else chunk


def _inputs(views: Views, scalers: Scalers, denoised: Array) -> Inputs:
    parts = zip(views, scalers["mean"], scalers["spread"], strict=True)
    x = denoised / scalers["deviation"]
    return tuple((view(x) - mean) / spread for view, mean, spread in parts)


@cache
def _compiled_inputs() -> Any:
    return jax.jit(_inputs, static_argnums=0, compiler_options=devices.compiler_options("crowded"))


def _moments(inputs: Inputs) -> list[tuple]:
    """Each window's mean and variance over space, for each view."""
    arrays = [(np.asarray(x), tuple(range(2, x.ndim - 1))) for x in inputs]
    return [(x.mean(space, keepdims=True), x.var(space, keepdims=True)) for x, space in arrays]


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1).astype("f4")
