"""Fresh, perturbed windows at every step. None reads outside its own block of training data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.config.sections import Augment, Settings
from gearjax.data.context import SPEED_POINTS, Context
from gearjax.data.splits import Windows
from gearjax.errors import InputError
from gearjax.inputs.preprocess import CHUNK, Inputs, Preprocess, Scalers, chunks
from gearjax.inputs.windows import FoldData
from gearjax.runtime import programs
from gearjax.signal import add_noise

_NOISE_SAMPLES = 2**21
_REACH = 2  # windows by which a draw can lie before or after its own
_DENOISED_COPIES = 4  # of each window


class Strengths(NamedTuple):
    """The `augment` keys of the same names, as traced values."""

    stretch: ArrayLike
    gain_db: ArrayLike
    noise: ArrayLike
    snr_db: Array | np.ndarray  # (2,): the lowest and the highest
    lone_noise: ArrayLike
    keep_level: ArrayLike
    drop_sensor: ArrayLike

    @classmethod
    def of(cls, augment: Augment) -> "Strengths":
        return cls._make(np.array(getattr(augment, name), "f4") for name in cls._fields)


class Kinds(NamedTuple):
    """Which perturbations the program holds. At a strength of zero, each changes nothing."""

    crop: bool
    stretch: bool
    noise: bool
    drop_sensor: bool
    transforms: tuple[Part, ...] = ()  # the user's own; all trainings of a program have the same

    @classmethod
    def of(cls, augments: Sequence[Augment]) -> "Kinds":
        held = [any(getattr(x, name) for x in augments) for name in cls._fields[:-1]]
        return cls._make([*held, augments[0].transforms])


@struct.dataclass
class Augmented:
    preprocess: Preprocess = struct.field(pytree_node=False)
    kinds: Kinds = struct.field(pytree_node=False)
    copies: int = struct.field(pytree_node=False)  # of each window that `signal` holds ready
    signal: Array  # (sensors, time): the blocks, end to end
    starts: Array  # (windows,) in `signal`
    blocks: Array  # (windows, 2): where each window's block starts and stops in `signal`
    noise: Array  # (time,): slicing ready-made noise costs far less than drawing it
    scalers: Scalers
    context: Context  # of each window or copy
    # (windows, SPEED_POINTS): the speed over all the samples that a draw can read.
    speeds_around: Array

    @classmethod
    def of(
        cls,
        data: FoldData,
        windows: Windows,
        steps: Preprocess,
        kinds: Kinds,
        scalers: Scalers,
        settings: Settings,
    ) -> "Augmented":
        """Puts the blocks that the windows lie in on the device."""
        origins = np.stack([windows.recording, windows.block_start, windows.block_stop], 1)
        blocks, block_of = np.unique(origins, axis=0, return_inverse=True)
        recordings = data.dataset.recordings
        parts = [recordings[i].signal[steps.sensors, start:stop] for i, start, stop in blocks]
        edges = np.cumsum([0, *(part.shape[1] for part in parts)])
        starts = edges[block_of] + windows.start - windows.block_start
        bounds = np.stack([edges[block_of], edges[block_of + 1]], 1)
        # A stream of its own: the test sets' noise is never seen in training.
        noise = np.random.default_rng([settings.data.seed, 1]).standard_normal(_NOISE_SAMPLES, "f4")
        spare = np.zeros((len(steps.sensors), max(0, data.fold.room - edges[-1])), "f4")
        before = windows.start - _REACH * steps.length
        span = 2 * _REACH * steps.length + steps.length
        around = steps.needs.of_many(recordings, windows.recording, before, span).speed
        told = data.context(steps, windows), around
        arrays = np.concatenate([*parts, spare], 1), starts, bounds, noise, scalers, *told
        fresh = cls(steps, kinds, 0, *jax.device_put(arrays))
        return fresh._denoised(settings, _copies(steps, kinds)) if steps.rank else fresh

    def _denoised(self, settings: Settings, copies: int) -> "Augmented":
        """Denoises a few perturbed copies of each window once, for all seeds and epochs.

        An SVD in every step would take hours. The gain and the lost sensor commute with denoising,
        so those are still drawn afresh.
        """
        strengths = Strengths.of(settings.augment.model_copy(update=dict(gain_db=0, drop_sensor=0)))
        indices, steps = np.arange(len(self.starts), dtype="i4").repeat(copies), self.preprocess
        program, drawn = programs.of(_draw_windows, work="brief"), []
        for number, chunk in enumerate(chunks(indices, CHUNK)):
            stream = np.array([settings.data.seed, number], "u4")
            drawn.append(jax.device_get(program(self, chunk, stream, strengths)))
        windows, context = jax.tree.map(lambda *x: np.concatenate(x)[: len(indices)], *drawn)
        signal = steps.denoise(windows).swapaxes(0, 1).reshape(len(steps.sensors), -1)
        return jax.device_put(replace(self, copies=copies, signal=signal, context=context))

    @classmethod
    def shapes(
        cls, data: FoldData, windows: Windows, steps: Preprocess, kinds: Kinds
    ) -> "Augmented":
        """The shapes that `of` gives."""
        shape: Any = jax.ShapeDtypeStruct
        samples = max(data.fold.room, sum(block.size for block in windows.blocks()))
        if copies := _copies(steps, kinds):
            samples = copies * len(windows) * steps.length
        return cls(
            steps,
            kinds,
            copies,
            signal=shape((len(steps.sensors), samples), "f4"),
            starts=shape((len(windows),), "i4"),
            blocks=shape((len(windows), 2), "i4"),
            noise=shape((_NOISE_SAMPLES,), "f4"),
            scalers=jax.tree.map(lambda x: shape(x.shape, x.dtype), steps.neutral_scalers()),
            context=steps.arguments(max(1, copies) * len(windows))[2],
            speeds_around=steps.arguments(len(windows))[2].speed,
        )

    def draw(
        self, indices: Array, key: Array, strengths: Strengths, lost: Array | None = None
    ) -> Inputs:
        """The inputs for (batch,) indices of windows. The sensor `lost` is silenced in all."""
        x, context = self._windows(indices, key, strengths)
        for number, part in enumerate(self.kinds.transforms, 1):
            x = _transformed(part, x, self.scalers.deviation, jax.random.fold_in(key, number))
        if lost is not None:
            x *= (jnp.arange(len(self.signal)) != lost)[:, None]
        return self.preprocess.inputs(self.scalers, x, context)

    def _windows(self, indices: Array, key: Array, strengths: Strengths) -> tuple[Array, Context]:
        draws = jax.random.uniform(key, (len(indices), 7, len(self.signal)), "f4")
        return jax.vmap(self._window, (0, 0, None))(indices, draws, strengths)

    def _window(self, index: Array, draws: Array, strengths: Strengths) -> tuple[Array, Context]:
        """One (sensors, length) window and its context, from (7, sensors) uniform draws."""
        place, speed, gain, noisy, level, offset, drop = draws
        length = self.preprocess.length
        if self.copies:
            copy = index * self.copies + (place[0] * self.copies).astype("i4")
            x = lax.dynamic_slice_in_dim(self.signal, copy * length, length, 1)
            context = jax.tree.map(lambda each: each[copy], self.context)
        else:
            start, rate = self._place(index, place[0], speed[0], strengths.stretch)
            x, context = self._cut(index, start, rate), self._context(index, start, rate)
            x -= x.mean(-1, keepdims=True)
        if self.kinds.noise and not self.copies:
            offsets = (offset * (len(self.noise) - length)).astype("i4")
            noise = jax.vmap(lambda at: lax.dynamic_slice_in_dim(self.noise, at, length))(offsets)
            low, high = strengths.snr_db
            is_noisy = noisy[0] < strengths.noise
            if len(x) > 1:
                is_noisy &= _is_chosen(level[1], len(x)) | (noisy[1] >= strengths.lone_noise)
            snr_db = jnp.where(is_noisy, low + (high - low) * level[0], jnp.inf)[..., None]
            x = add_noise(x, noise, snr_db)
            is_kept = noisy[0] < jnp.multiply(strengths.noise, strengths.keep_level)
            x /= jnp.where(is_kept, jnp.sqrt(1 + 10 ** (-snr_db / 10)), 1)
        scale = 10 ** (strengths.gain_db * (2 * gain - 1) / 20)
        if self.kinds.drop_sensor and len(x) > 1:
            is_lost = _is_chosen(drop[1], len(x)) & (drop[0] < strengths.drop_sensor)
            scale = jnp.where(is_lost, 0, scale)
        return x * scale[:, None], context

    def _place(
        self, index: Array, place: Array, speed: Array, stretch: ArrayLike
    ) -> tuple[Array, Array]:
        """A random start near the window's own, and a random rate to play it at."""
        length, (first, stop) = self.preprocess.length, self.blocks[index]
        rate = jnp.minimum((1 + stretch) ** (2 * speed - 1), (stop - first - 1) / (length - 1))
        span = jnp.minimum(jnp.ceil(rate * (length - 1)).astype("i4") + 1, stop - first)
        reach = length if self.kinds.crop else 0
        earliest = jnp.clip(self.starts[index] - reach, first, stop - span)
        latest = jnp.clip(self.starts[index] + reach, first, stop - span)
        return earliest + (place * (latest - earliest + 1)).astype("i4"), rate

    def _context(self, index: Array, start: Array, rate: Array) -> Context:
        """The window's own, but with the speed of the samples that are read, as they are played."""
        context = jax.tree.map(lambda each: each[index], self.context)
        if not self.preprocess.needs.speed:
            return context
        shift = (start - self.starts[index]) / self.preprocess.length
        known = jnp.linspace(-_REACH, 1 + _REACH, SPEED_POINTS)
        wanted = shift + rate * jnp.linspace(0, 1, SPEED_POINTS)
        return context._replace(speed=rate * jnp.interp(wanted, known, self.speeds_around[index]))

    def _cut(self, index: Array, start: Array, rate: Array) -> Array:
        length, stop = self.preprocess.length, self.blocks[index, 1]
        if not self.kinds.stretch:
            return lax.dynamic_slice_in_dim(self.signal, start, length, 1)
        whole, fraction = jnp.divmod(rate * jnp.arange(length, dtype="f4"), 1)
        left, right = (
            self.signal.at[:, jnp.minimum(start + whole.astype("i4") + step, stop - 1)].get(
                mode="promise_in_bounds"
            )
            for step in (0, 1)
        )
        return left + fraction * (right - left)


def _transformed(part: Part, x: Array, deviation: ArrayLike, key: Array) -> Array:
    """Applies one of `augment.transforms` to (batch, sensors, length), at the scale of a view."""
    changed = part.call(x / deviation, key)
    if getattr(changed, "shape", None) != x.shape:
        raise InputError(
            f"{part.name} turned {x.shape} into {getattr(changed, 'shape', type(changed))}. One of "
            "augment.transforms takes (windows, key), and returns windows of the same shape."
        )
    return jnp.where(x.any(-1, keepdims=True), changed * deviation, 0)  # silence stays silent


def _copies(steps: Preprocess, kinds: Kinds) -> int:
    if steps.rank is None:
        return 0
    return _DENOISED_COPIES if kinds.crop or kinds.stretch or kinds.noise else 1


def _draw_windows(
    source: Augmented, indices: Array, stream: Array, strengths: Strengths
) -> tuple[Array, Context]:
    return source._windows(
        indices, jax.random.wrap_key_data(stream, impl="threefry2x32"), strengths
    )


def _is_chosen(draw: Array, sensors: int) -> Array:
    """(sensors,): True for the one that a uniform draw picks."""
    return jnp.arange(sensors) == jnp.floor(draw * sensors)
