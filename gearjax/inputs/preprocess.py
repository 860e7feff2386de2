"""From raw windows to a network's inputs. Training, testing and diagnosis all come through here.

crop -> remove the mean -> denoise -> divide by the sensor's deviation -> view -> standardise
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.config.sections import Settings
from gearjax.data.recording import Channels
from gearjax.errors import InputError, blaming
from gearjax.runtime import devices, programs, tracing
from gearjax.signal import hankel, hankel_denoise

CHUNK = 256  # windows whose views are computed at a time; one shape means one compilation


class Scalers(NamedTuple):
    """What is fitted on the training set."""

    deviation: np.ndarray  # (sensors, 1), in the data's unit
    mean: list[np.ndarray]  # (sensors, 1, ..., channels) for each view, or one for each position
    spread: list[np.ndarray]  # (sensors, 1, ..., channels) for each view


class Inputs(NamedTuple):
    views: tuple[Any, ...]  # (windows, sensors, *space, channels) for each view
    present: Any  # (windows, sensors): False where a sensor is silent

    @classmethod
    def shapes(cls, views: Sequence[jax.ShapeDtypeStruct], windows: int) -> "Inputs":
        """The shapes for so many windows, from the views' shapes for one."""
        each = tuple(jax.ShapeDtypeStruct((windows, *x.shape[1:]), x.dtype) for x in views)
        return cls(each, jax.ShapeDtypeStruct((windows, views[0].shape[1]), bool))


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
    def shapes(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """Each view's shape for one window: (1, sensors, *space, channels)."""
        window = jax.ShapeDtypeStruct((1, len(self.sensors), self.length), "f4")
        fix = "A view maps (..., time) to (..., *space, channels) with jax.numpy."
        with blaming("model.views failed", fix):
            shapes = [jax.eval_shape(view.call, window) for view in self.views]
            if any(x.ndim < 4 or x.shape[:2] != window.shape[:2] or not x.size for x in shapes):
                raise InputError(
                    f"model.views turned {window.shape} into {[x.shape for x in shapes]}. {fix}"
                )
        return tuple(shapes)

    def neutral_scalers(self) -> Scalers:
        """Scalers that change nothing, in the shapes that fitted ones have."""
        shapes = [x.shape[1:] for x in self.shapes()]
        ones = [np.ones((x[0], *[1] * (len(x) - 2), x[-1]), "f4") for x in shapes]
        zeros = [np.zeros(x, "f4") for x in shapes] if self.by_position else [0 * x for x in ones]
        return Scalers(np.ones((len(self.sensors), 1), "f4"), zeros, ones)

    def prepare(self) -> list[Future]:
        """Starts to compile the denoiser and the views."""
        started = [hankel.prepare(self.length, self.rank)] if self.rank else []
        return [*started, self._program.prepare(*self._chunk_shapes)]

    def trace(self) -> ClosedJaxpr:
        """The program of the views."""
        return jax.make_jaxpr(partial(_views, self.views))(*self._chunk_shapes)

    def centre(self, windows: Any) -> Any:
        """The model's part of raw (windows, sensors, time), as NumPy's or JAX's array.

        Each window loses its offset, which could give the class away.
        """
        chosen = windows[:, self.sensors, : self.length].astype("f4")
        chosen -= chosen[..., :1]  # this makes a flat line exactly zero, however large its offset
        chosen -= chosen.mean(-1, keepdims=True)
        return chosen

    def denoise(self, centred: Any) -> Any:
        """Denoises (windows, sensors, length), as NumPy's or JAX's array."""
        if self.rank is None:
            return centred
        denoised = hankel_denoise(centred, rank=self.rank)
        return np.asarray(denoised) if isinstance(centred, np.ndarray) else denoised

    def inputs(self, scalers: Scalers, denoised: Any) -> Inputs:
        """The standardised views of (windows, sensors, length), as NumPy's or JAX's arrays."""
        if isinstance(denoised, np.ndarray):
            return self._standardised(scalers, self._viewed(scalers.deviation, denoised))
        return self._standardised(scalers, _views(self.views, scalers.deviation, denoised))

    def fit(self, denoised: np.ndarray) -> tuple[Scalers, Inputs]:
        """Fits the scalers on the training set (windows, sensors, length), and gives its inputs."""
        power = np.einsum("wst,wst->s", denoised, denoised, dtype=np.float64)
        deviation = _nonzero(np.sqrt(power / (len(denoised) * self.length)))[:, None]
        viewed = self._masked(self._viewed(deviation, denoised))
        means, spreads = [], []
        for view in viewed.views:
            pieces = (view[at : at + CHUNK] for at in range(0, len(view), CHUNK))
            parts = devices.in_threads(partial(_moments, by_position=self.by_position), pieces)
            mean, variance = map(np.concatenate, zip(*parts, strict=True))
            means.append(mean.mean(0, np.float64).astype("f4"))
            spreads.append(_spread(mean, variance))
        scalers = Scalers(deviation, means, spreads)
        return scalers, self._standardised(scalers, viewed)

    @property
    def _program(self) -> programs.Program:
        return programs.of(_views, self.views, work="brief")

    @property
    def _chunk_shapes(self) -> list[jax.ShapeDtypeStruct]:
        sensors = len(self.sensors)
        return [
            jax.ShapeDtypeStruct(x, "f4") for x in [(sensors, 1), (CHUNK, sensors, self.length)]
        ]

    def _viewed(self, deviation: np.ndarray, denoised: np.ndarray) -> Inputs:
        """Computes the views on the device a chunk at a time, and collects them on the host."""
        shapes = Inputs.shapes(self.shapes(), len(denoised))
        whole = jax.tree.map(lambda x: devices.aligned_empty(x.shape, x.dtype), shapes)
        compiled = self._program.prepare(*self._chunk_shapes).result()

        def fill(start: int) -> None:
            (chunk,) = chunks(denoised[start : start + CHUNK].astype("f4", copy=False), CHUNK)
            parts = jax.device_get(compiled(deviation, chunk))
            for array, part in zip(jax.tree.leaves(whole), jax.tree.leaves(parts), strict=True):
                array[start : start + CHUNK] = part[: len(array) - start]

        devices.dispatch(fill, range(0, len(denoised), CHUNK))
        return whole

    def _standardised(self, scalers: Scalers, viewed: Inputs) -> Inputs:
        """NumPy's arrays are changed in place, since they can fill most of the memory."""
        views = list(viewed.views)
        for index, (mean, spread) in enumerate(zip(scalers.mean, scalers.spread, strict=True)):
            views[index] -= mean
            views[index] /= spread
        return self._masked(Inputs(tuple(views), viewed.present))

    def _masked(self, inputs: Inputs) -> Inputs:
        """Centred by position, a silent sensor reads as an average one, which says nothing."""
        present, xp = inputs.present, inputs.present.__array_namespace__()
        if not self.by_position or (xp is np and present.all()):
            return inputs
        views = [
            xp.where(xp.expand_dims(present, tuple(range(2, x.ndim))), x, 0) for x in inputs.views
        ]
        return Inputs(tuple(views), present)


def chunks(tree: Any, size: int) -> Iterator[Any]:
    """Cuts arrays into equal pieces along their first axis. The last is padded with zeros."""

    def piece(array: np.ndarray, start: int) -> np.ndarray:
        chunk = array[start : start + size]
        missing = size - len(chunk)
        return np.pad(chunk, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else chunk

    for start in range(0, len(jax.tree.leaves(tree)[0]), size):
        yield jax.tree.map(partial(piece, start=start), tree)


def _views(views: tuple[Part, ...], deviation: ArrayLike, denoised: Array) -> Inputs:
    scaled = denoised / deviation
    return Inputs(tuple(view.call(scaled) for view in views), (denoised != 0).any(-1))


def _moments(x: np.ndarray, by_position: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each window's mean and variance over the positions that share a mean."""
    shared = () if by_position else tuple(range(2, x.ndim - 1))
    return x.mean(shared, keepdims=True), x.var(shared, keepdims=True)


def _spread(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The deviation (sensors, 1, ..., channels) about the fitted means, from windows' moments."""
    variance = means.var(0, np.float64) + variances.mean(0, np.float64)
    return _nonzero(np.sqrt(variance.mean(tuple(range(1, variance.ndim - 1)), keepdims=True)))


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1).astype("f4")
