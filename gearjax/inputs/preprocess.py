"""From raw windows to a network's inputs. Training, testing and diagnosis all come through here.

crop -> remove the mean -> denoise -> divide by the sensor's deviation -> view -> standardise
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gearjax.config.plugins import Part
from gearjax.config.sections import Settings
from gearjax.data.recording import Channels
from gearjax.errors import InputError, blaming
from gearjax.runtime import devices, tracing
from gearjax.signal import hankel_denoise

CHUNK = 256  # windows at a time: one shape, so one compilation for every set


class Scalers(NamedTuple):
    """What is fitted on the training set."""

    deviation: np.ndarray  # (sensors, 1), in the data's unit
    mean: list[np.ndarray]  # (sensors, 1, ..., channels) for each view, or one for each position
    spread: list[np.ndarray]  # (sensors, 1, ..., channels) for each view


class Inputs(NamedTuple):
    views: tuple[Array, ...]  # (windows, sensors, *space, channels) for each view
    present: Array  # (windows, sensors): False where a sensor is silent


@dataclass(frozen=True)
class Preprocess:
    """The fixed steps. What is fitted on the training set is passed beside it, as `Scalers`."""

    sensors: tuple[int, ...]
    length: int
    rank: int | str | None
    views: tuple[Part, ...]
    by_position: bool = False  # whether each position of a view has a mean of its own

    @classmethod
    def of(cls, settings: Settings, sensors: Sequence[str]) -> "Preprocess":
        """`sensors` are the dataset's; the model may take only some of them."""
        offered = Channels("model.sensors: the data", dict.fromkeys(sensors, np.empty(0)))
        chosen = [offered.find(sensor) for sensor in settings.model.sensors] or sensors
        if len(set(chosen)) < len(chosen):
            raise InputError(
                f"model.sensors names a sensor twice: {', '.join(chosen)}. Name each once."
            )
        rank = None if settings.denoise.rank == "off" else settings.denoise.rank
        indices, model = tuple(map(sensors.index, chosen)), settings.model
        return cls(indices, settings.length, rank, model.views, model.centre == "position")

    @tracing.cached
    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        """Each view's shape for one window: (1, sensors, *space, channels)."""
        window = jax.ShapeDtypeStruct((1, len(self.sensors), self.length), "f4")
        fix = "A view maps (..., time) to (..., *space, channels) with jax.numpy."
        with blaming("model.views failed", fix):
            shapes = [jax.eval_shape(view.call, window) for view in self.views]
            if any(x.ndim < 4 or x.shape[:2] != window.shape[:2] or not x.size for x in shapes):
                raise InputError(
                    f"model.views turned {window.shape} into {[x.shape for x in shapes]}. {fix}"
                )
        return shapes

    def neutral_scalers(self) -> Scalers:
        """Scalers that change nothing, in the shapes that fitted ones have."""
        shapes = [x.shape[1:] for x in self.shapes()]
        ones = [np.ones((x[0], *[1] * (len(x) - 2), x[-1]), "f4") for x in shapes]
        zeros = [np.zeros(x, "f4") for x in shapes] if self.by_position else [0 * x for x in ones]
        return Scalers(np.ones((len(self.sensors), 1), "f4"), zeros, ones)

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
        return _inputs(self.views, self.by_position, scalers, denoised)

    def input_chunks(self, scalers: Scalers, denoised: np.ndarray) -> Iterator[Inputs]:
        """The inputs, `CHUNK` windows at a time; the last chunk is padded."""
        program = partial(_compiled_inputs(), self.views, self.by_position, scalers)
        pieces = chunks(denoised, CHUNK)
        while some := list(itertools.islice(pieces, 8 * devices.cores())):
            yield from devices.dispatch(program, some)

    def fit(self, denoised: np.ndarray) -> Scalers:
        """Scalers from the training set (windows, sensors, length)."""
        power = np.einsum("wst,wst->s", denoised, denoised, dtype=np.float64)
        deviation = _nonzero(np.sqrt(power / (len(denoised) * self.length)))[:, None]
        chunked = self.input_chunks(self.neutral_scalers()._replace(deviation=deviation), denoised)
        parts = [[_moments(x, self.by_position) for x in chunk.views] for chunk in chunked]
        moments = jax.tree.map(lambda *each: np.concatenate(each)[: len(denoised)], *parts)
        return Scalers(
            deviation,
            [means.mean(0, np.float64).astype("f4") for means, _ in moments],
            [_spread(means, variances) for means, variances in moments],
        )


def chunks(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Equal pieces along the first axis; the last is padded with zeros."""
    for start in range(0, len(array), size):
        chunk = array[start : start + size]
        missing = size - len(chunk)
        yield np.pad(chunk, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else chunk


def _inputs(
    views: tuple[Part, ...], by_position: bool, scalers: Scalers, denoised: Array
) -> Inputs:
    parts = zip(views, scalers.mean, scalers.spread, strict=True)
    x, present = denoised / scalers.deviation, (denoised != 0).any(-1)
    standardised = [(view.call(x) - mean) / spread for view, mean, spread in parts]
    if by_position:  # a silent sensor then reads as an average one, which says nothing
        standardised = [
            jnp.where(jnp.expand_dims(present, range(2, each.ndim)), each, 0)
            for each in standardised
        ]
    return Inputs(tuple(standardised), present)


@cache
def _compiled_inputs() -> Any:
    options = devices.compiler_options("preparing")
    return jax.jit(_inputs, static_argnums=(0, 1), compiler_options=options)


def _moments(view: Array, by_position: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each window's mean and variance over the positions that share a mean."""
    x = np.asarray(view)
    shared = () if by_position else tuple(range(2, x.ndim - 1))
    return x.mean(shared, keepdims=True), x.var(shared, keepdims=True)


def _spread(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The deviation (sensors, 1, ..., channels) about the fitted means, from windows' moments."""
    variance = means.var(0, np.float64) + variances.mean(0, np.float64)
    return _nonzero(np.sqrt(variance.mean(tuple(range(1, variance.ndim - 1)), keepdims=True)))


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1).astype("f4")
