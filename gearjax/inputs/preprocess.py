"""From raw windows to a network's inputs. Training, testing and diagnosis all come through here.

crop -> remove the mean -> denoise -> divide by the sensor's deviation -> view -> standardise
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.config.sections import Settings
from gearjax.data import machines
from gearjax.data.context import SPEED_POINTS, Context, Needs
from gearjax.errors import InputError, blaming
from gearjax.models import layout
from gearjax.models.layout import View
from gearjax.runtime import devices, programs, tracing
from gearjax.signal import hankel, hankel_denoise

CHUNK = 256  # windows whose views are computed at a time; one shape means one compilation
_CHUNK_SAMPLES = 2**20  # long windows go in smaller chunks, or most of the last would be padding
_FEWEST_SAMPLES = 16  # of a sensor in a window


class Scalers(NamedTuple):
    """What is fitted on the training set."""

    deviation: np.ndarray  # (sensors, 1), in the data's unit
    mean: list[np.ndarray]  # (sensors, 1, ..., channels) for each view, or one for each position
    spread: list[np.ndarray]  # (sensors, 1, ..., channels) for each view


class Inputs(NamedTuple):
    # (windows, its sensors, *space, channels) for each view. Side inputs come last, as if they were
    # the channels of one more view: (windows, 1, 1, side inputs).
    views: tuple[Any, ...]
    present: Any  # (windows, sensors): False where a sensor is silent

    @classmethod
    def shapes(cls, views: Sequence[jax.ShapeDtypeStruct], sensors: int, windows: int) -> "Inputs":
        """The shapes for so many windows, from the views' shapes for one."""
        each = tuple(jax.ShapeDtypeStruct((windows, *x.shape[1:]), x.dtype) for x in views)
        return cls(each, jax.ShapeDtypeStruct((windows, sensors), bool))


@dataclass(frozen=True)
class Preprocess:
    """The fixed steps. What is fitted on the training set is passed beside it, as `Scalers`."""

    sensors: tuple[int, ...]
    length: int
    rank: int | str | None
    views: tuple[View, ...]
    by_position: bool = False  # whether each position of a view has a mean of its own
    strides: tuple[int, ...] = ()  # of its sensors, if their rates differ
    needs: Needs = field(default_factory=Needs)

    @classmethod
    def of(
        cls,
        settings: Settings,
        sensors: Sequence[str],
        strides: Sequence[int] = (),
        orders: Sequence[str] = (),
    ) -> "Preprocess":
        """The arguments after the settings describe the data. The model may take a part of it."""
        laid, length = layout.of(settings.model, sensors, strides), settings.length
        own_strides = tuple(strides[x] for x in laid.sensors if strides)
        for sensor, stride in zip(laid.sensors, own_strides, strict=False):
            if length // stride < _FEWEST_SAMPLES:
                raise InputError(
                    f"Sensor {sensors[sensor]} has {length / stride:.2g} samples a window, "
                    "too few for a signal. Name it in data.side_inputs to use its value, leave "
                    "it out with data.sensors, or raise data.window."
                )
        asked = {name for view in laid.views for name in _asked_for(view.part)}
        if "orders" in asked and not orders:
            raise InputError(
                "The model reads a machine's orders, and there is none that all recordings have. "
                f"{machines.HOW_TO_GIVE_ORDERS}"
            )
        needs = Needs(
            settings.data.side_inputs, "speed" in asked, tuple(orders) * ("orders" in asked)
        )
        rank = None if settings.denoise.rank == "off" else settings.denoise.rank
        by_position = settings.model.centre == "position"
        return cls(laid.sensors, length, rank, laid.views, by_position, own_strides, needs)

    @tracing.cached
    def shapes(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """Each view's shape for one window: (1, its sensors, *space, channels)."""
        fix = "A view maps (..., time) to (..., *space, channels) with jax.numpy."
        with blaming("model.views failed", fix):
            shapes = jax.eval_shape(partial(_views, self), *self.arguments(1)).views
        for view, x in zip(self.views, shapes, strict=False):
            window = 1, len(view.sensors), self.length // view.stride
            if x.ndim < 4 or x.shape[:2] != window[:2] or not x.size:
                raise InputError(f"model.views turned {window} into {x.shape}. {fix}")
        return shapes

    def arguments(self, windows: int) -> tuple[Any, Any, Context]:
        """The shapes of the sensors' deviations, of so many denoised windows, and of a context."""
        shapes = (len(self.sensors), 1), (windows, len(self.sensors), self.length)
        deviation, denoised = (jax.ShapeDtypeStruct(x, "f4") for x in shapes)
        return deviation, denoised, jax.tree.map(programs.shape_of, self.needs.neutral(windows))

    def neutral_scalers(self) -> Scalers:
        """Scalers that change nothing, in the shapes that fitted ones have."""
        shapes = [x.shape[1:] for x in self.shapes()]
        ones = [np.ones((x[0], *[1] * (len(x) - 2), x[-1]), "f4") for x in shapes]
        zeros = [np.zeros(x, "f4") for x in shapes] if self.by_position else [0 * x for x in ones]
        return Scalers(np.ones((len(self.sensors), 1), "f4"), zeros, ones)

    def prepare(self) -> list[Future]:
        """Starts to compile the denoiser and the views."""
        lengths = {math.ceil(self.length / stride) for stride in self.strides or [1]}
        started = [hankel.prepare(length, self.rank) for length in lengths if self.rank]
        return [*filter(None, started), self._program.prepare(*self.arguments(self._chunk))]

    def trace(self) -> ClosedJaxpr:
        """The program of the views."""
        return jax.make_jaxpr(partial(_views, self))(*self.arguments(CHUNK))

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
        xp, rank = centred.__array_namespace__(), self.rank
        if not self.strides:
            return xp.asarray(hankel_denoise(centred, rank=rank))
        rows = [  # each is denoised at its own rate, and then held again
            xp.asarray(hankel_denoise(centred[:, sensor, ::stride], rank=rank)).repeat(stride, -1)
            for sensor, stride in enumerate(self.strides)
        ]
        return xp.stack([x[:, : self.length] for x in rows], 1)

    def inputs(self, scalers: Scalers, denoised: Any, context: Context | None = None) -> Inputs:
        """The standardised views of (windows, sensors, length), as NumPy's or JAX's arrays."""
        arguments = scalers.deviation, denoised, context or self.needs.neutral(len(denoised))
        on_host = isinstance(denoised, np.ndarray)
        viewed = self._viewed(*arguments) if on_host else _views(self, *arguments)
        return self._standardised(scalers, viewed)

    def fit(self, denoised: np.ndarray, context: Context | None = None) -> tuple[Scalers, Inputs]:
        """Fits the scalers on the training set (windows, sensors, length), and gives its inputs."""
        deviation, viewed = self.fit_views(denoised, context)
        for view, x in zip(self.views, viewed.views, strict=False):
            if not np.isfinite(x.sum(dtype=np.float64)):
                bad = (~np.isfinite(x)).reshape(len(x), -1).any(1).sum()
                raise InputError(
                    f"The view {view.part.name} gives NaN or infinity for {bad} of {len(x)} "
                    "training windows. Look for a logarithm, a root or a division that lacks a "
                    "small floor, as in jnp.log(jnp.abs(x) + 1e-3). --debug finds the line."
                )
        means, spreads = [], []
        for view in viewed.views:
            pieces = (view[at : at + CHUNK] for at in range(0, len(view), CHUNK))
            parts = devices.in_threads(partial(_moments, by_position=self.by_position), pieces)
            mean, variance = map(np.concatenate, zip(*parts, strict=True))
            means.append(mean.mean(0, np.float64).astype("f4"))
            spreads.append(_spread(mean, variance))
        scalers = Scalers(deviation, means, spreads)
        return scalers, self._standardised(scalers, viewed)

    def fit_views(
        self, denoised: np.ndarray, context: Context | None = None
    ) -> tuple[np.ndarray, Inputs]:
        """The first half of `fit`: the sensors' deviations, and views that are not standardised."""
        power = np.einsum("wst,wst->s", denoised, denoised, dtype=np.float64)
        deviation = _nonzero(np.sqrt(power / (len(denoised) * self.length)))[:, None]
        context = context or self.needs.neutral(len(denoised))
        return deviation, self._masked(self._viewed(deviation, denoised, context))

    def without_choice_of_sensors(self) -> "Preprocess":
        """The steps after denoising, which models of different sensors can share a program for."""
        return replace(self, sensors=tuple(range(len(self.sensors))), rank=None)

    @property
    def reads_only_orders(self) -> bool:
        """Whether every view looks at named orders, and so may carry to another machine."""
        return all("orders" in _asked_for(view.part) for view in self.views)

    @property
    def _chunk(self) -> int:
        return max(1, min(CHUNK, _CHUNK_SAMPLES // self.length))

    @property
    def _program(self) -> programs.Program:
        return programs.of(_views, self.without_choice_of_sensors(), work="brief")

    def _viewed(self, deviation: np.ndarray, denoised: np.ndarray, context: Context) -> Inputs:
        """Computes the views on the device a chunk at a time, and collects them on the host."""
        if tracing.is_eager():
            pieces = (slice(at, at + CHUNK) for at in range(0, len(denoised), CHUNK))
            each = [_views(self, deviation, jnp.array(denoised[x]), context.of(x)) for x in pieces]
            return jax.tree.map(lambda *parts: np.concatenate(parts), *each)
        shapes = Inputs.shapes(self.shapes(), len(self.sensors), len(denoised))
        whole = jax.tree.map(lambda x: devices.aligned_empty(x.shape, x.dtype), shapes)
        size = self._chunk
        compiled = self._program.prepare(*self.arguments(size)).result()
        windows = denoised.astype("f4", copy=False), context

        def fill(start: int) -> None:
            (chunk,) = chunks(jax.tree.map(lambda x: x[start : start + size], windows), size)
            parts = jax.device_get(compiled(deviation, *chunk))
            for array, part in zip(jax.tree.leaves(whole), jax.tree.leaves(parts), strict=True):
                array[start : start + size] = part[: len(array) - start]

        devices.dispatch(fill, range(0, len(denoised), size))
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
        views = list(inputs.views)
        for index, (view, x) in enumerate(zip(self.views, views, strict=False)):
            heard = xp.expand_dims(present[:, view.sensors], tuple(range(2, x.ndim)))
            views[index] = xp.where(heard, x, 0)
        return Inputs(tuple(views), present)


def chunks(tree: Any, size: int) -> Iterator[Any]:
    """Cuts arrays into equal pieces along their first axis. The last is padded with zeros."""

    def piece(array: np.ndarray, start: int) -> np.ndarray:
        chunk = array[start : start + size]
        missing = size - len(chunk)
        return np.pad(chunk, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else chunk

    for start in range(0, len(jax.tree.leaves(tree)[0]), size):
        yield jax.tree.map(partial(piece, start=start), tree)


def _views(steps: Preprocess, deviation: ArrayLike, denoised: Array, context: Context) -> Inputs:
    scaled, views = denoised / deviation, []
    for part, sensors, stride in steps.views:
        x = scaled if len(sensors) == scaled.shape[1] else scaled[:, sensors, :]
        x = x[..., : steps.length // stride * stride : stride]
        given: dict[str, Any] = {}
        if "speed" in _asked_for(part):
            times = np.arange(x.shape[-1]) * stride * (SPEED_POINTS - 1) / (steps.length - 1)
            ramps = np.maximum(0, 1 - np.abs(times - np.arange(SPEED_POINTS)[:, None]), dtype="f4")
            given["speed"] = jnp.matmul(context.speed, stride * ramps, precision="highest")[:, None]
        if "orders" in _asked_for(part):
            given["orders"] = dict(
                zip(steps.needs.orders, context.orders.T[..., None], strict=True)
            )
        views.append(part.call(x, **given))
    side = [context.side[:, None, None]] if steps.needs.side else []
    return Inputs((*views, *side), (denoised != 0).any(-1))


def _asked_for(view: Part) -> set[str]:
    """A view gets the `speed` and the `orders` if it has such parameters with no value."""
    return {"speed", "orders"} & view.missing_arguments()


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
