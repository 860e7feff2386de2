"""Cuts a file, a recording or an array into windows like those that the model was trained on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from gearjax import io
from gearjax.config.sections import Data, ReadOptions
from gearjax.data import context, rates
from gearjax.data.context import Context
from gearjax.data.recording import Channels, Recording, Sensors, unnamed
from gearjax.data.sensors import lone_array
from gearjax.diagnosis.missing_sensors import ABSENT, MissingSensors
from gearjax.errors import InputError
from gearjax.evaluation.circumstances import Circumstances
from gearjax.inputs.preprocess import Preprocess
from gearjax.io import readers
from gearjax.runs.records import Card

Source = str | os.PathLike | Recording | Mapping[str, Any] | ArrayLike
_ARRAY, _RECORDING = "The array", "The recording"
_RATE_TOLERANCE = 0.01  # recorders that are set alike differ by less


class Cut(NamedTuple):
    windows: np.ndarray  # (windows, sensors, window) at the model's rate
    context: Context
    sensors: tuple[str, ...]  # as the source names them
    sample_rate: float | None  # Hz that the source states, or was taken to have
    rate_assumed: bool
    lost: tuple[int, ...] = ()  # the sensors that are dead or missing; their samples are zero
    told: Circumstances = Circumstances()
    speed: float | np.ndarray | None = None  # as in `Recording`
    orders: Mapping[str, float] = {}


@dataclass(frozen=True)
class Cutter:
    card: Card
    data: Data  # the run's settings
    steps: Preprocess
    missing: MissingSensors

    def cut(
        self,
        source: Source,
        sample_rate: float | None = None,
        sensors: Sensors = (),
        side: Mapping[str, Any] | None = None,
        speed: ArrayLike | None = None,
        condition: str | None = None,
        machine: str | None = None,
        **keys: Any,
    ) -> Cut:
        """Takes the options of `Model.predict`. Rows of examples are cut one by one."""
        options = io.read_options(sample_rate=sample_rate, **keys)
        told = source.details if isinstance(source, Recording) else {}
        given: dict[str, Any] = dict(speed=speed, condition=condition, machine=machine)
        given["orders"] = dict(options.orders) or None
        told |= {name: x for name, x in given.items() if x is not None}
        is_array = not isinstance(source, str | os.PathLike | Recording | Mapping)
        if is_array and np.ndim(source) == 3 and options.layout != "rows":  # type: ignore[arg-type]
            return self._cut_already(np.asarray(source), options, side or {}, told)
        parts = [
            self._cut_channels(
                replace(x, clocks=x.clocks | dict(side or {})), options, sensors, told
            )
            for x in self._read(source, options)
        ]
        windows, whole = jax.tree.map(lambda *x: np.concatenate(x), *(x[:2] for x in parts))
        return parts[0]._replace(windows=windows, context=whole)

    def is_native(self, cut: Cut) -> bool:
        """Whether the source had the rate of a training file, and so passed the same filters."""
        if not cut.sample_rate or not self.card.source_rates:
            return True
        return bool(np.isclose(cut.sample_rate, self.card.source_rates, 1e-3).any())

    def _read(self, source: Source, options: ReadOptions) -> list[Channels]:
        if isinstance(source, str | os.PathLike):
            if options.layout == "rows":
                return readers.read_all(Path(source), options)
            return [readers.read(Path(source), options)]
        if isinstance(source, Recording):
            channels = Channels.of_recording(_RECORDING, source)
            if source.sample_rate and not source.strides:
                return [
                    replace(channels, rates=dict.fromkeys(channels.samples, (source.sample_rate,)))
                ]
            return [channels]
        if isinstance(source, Mapping):
            parts = [(name, self._read(x, options)[0], None) for name, x in source.items()]
            return [Channels.joined(f"The recording of {', '.join(source)}", parts)]
        rows = np.atleast_2d(source) if options.layout == "rows" else [source]
        return [Channels.of(_ARRAY, row) for row in rows]

    def _cut_channels(
        self, channels: Channels, options: ReadOptions, sensors: Sensors, told: dict[str, Any]
    ) -> Cut:
        card, window = self.card, self.data.window
        options = self._with_the_runs_columns(options, channels, told)
        aside = dict.fromkeys(map(channels.find, options.side_columns), "a side input")
        channels = replace(channels, left_out=channels.left_out | aside)
        chosen = sensors or self.missing.among(channels) or self._matching(channels)
        if len(chosen) != len(card.sensors):
            raise InputError(
                f"The run needs {len(card.sensors)} sensors, for "
                f"{', '.join(card.sensors)}. Name that many."
            )
        lost = self.missing.lost(channels, chosen)
        alive = [index for index in range(len(chosen)) if index not in lost]
        timed = self._with_the_runs_rates(channels, chosen)
        recording = timed.choose(
            [chosen[x] for x in alive], "", options.sample_rate, side=options.side_columns, **told
        )
        stated = recording.sample_rate
        rate = options.sample_rate or self._rate(stated, channels.source)
        recording = context.completed(replace(recording, sample_rate=rate), options)
        is_held = bool(card.strides) and not stated  # as `Recording.signal` has it
        signal = recording.signal if is_held or not rate else self._resampled(recording, alive)
        if (count := signal.shape[1] // window) == 0:
            raise InputError(
                f"{channels.source} has {signal.shape[1]} samples at the run's rate: shorter than "
                f"a window of {window}. Use a longer recording."
            )
        names = list(recording.sensors)
        for index in lost:
            signal = np.insert(signal, index, 0, axis=0)
            names.insert(index, card.sensors[index])
        windows = signal[:, : count * window].reshape(len(signal), count, -1).swapaxes(0, 1)
        brought = replace(recording, signal=signal, sample_rate=card.sample_rate)
        known = self.steps.needs.of(brought, window * np.arange(count), self.steps.length)
        is_assumed = not options.sample_rate and (rate != stated or timed is not channels)
        about = Circumstances.of(recording), recording.speed, recording.orders
        return Cut(windows, known, tuple(names), rate, is_assumed, lost, *about)

    def _with_the_runs_columns(
        self, options: ReadOptions, channels: Channels, told: dict[str, Any]
    ) -> ReadOptions:
        """The run's side inputs must be there. Its tachometer serves if the source has it."""
        held = {name.casefold() for name in channels.samples | channels.clocks}
        for name in self.data.side_inputs:
            if name.casefold() not in held:
                raise InputError(
                    f"{channels.name} has no {name}, which the model takes as a side input. Give "
                    f"it with --side {name}=VALUE, or in Python with side={{{name!r}: VALUE}}."
                )
        changes: dict[str, Any] = dict(side_inputs=self.data.side_inputs)
        is_told = told.get("speed") is not None or options.speed_column or options.rpm
        if not is_told and (self.data.speed_column or "?").casefold() in held:
            changes |= self.data.model_dump(include={"speed_column", "pulses_per_turn"})
        return options.model_copy(update=changes)

    def _with_the_runs_rates(self, channels: Channels, chosen: Sensors) -> Channels:
        """Sensors of different lengths that state no rates are taken to have the run's."""
        card = self.card
        strides = {
            channels.find(x): k for x, k in zip(chosen, card.strides, strict=False) if x != ABSENT
        }
        lengths = {len(channels.samples.get(name, ())) for name in strides}
        if len(lengths) < 2 or all(map(channels.rates.get, strides)) or not card.sample_rate:
            return channels
        own = {x: channels.rates.get(x) or (card.sample_rate / k,) for x, k in strides.items()}
        return replace(channels, rates=own)

    def _rate(self, stated: float | None, source: str) -> float | None:
        """A source's true rate. One that states none has that of the training files."""
        if stated:  # a clock that the training overruled is wrong here too
            wrong = (true for said, true in self.card.overruled if np.isclose(said, stated, 1e-3))
            return next(wrong, stated)
        if len(known := self.card.source_rates) > 1:
            raise InputError(
                f"{source} states no sampling rate, and the run was trained on several "
                f"({rates.listed(known)} Hz). Give it with --sample-rate."
            )
        return known[0] if known else None

    def _resampled(self, recording: Recording, alive: list[int]) -> np.ndarray:
        """(sensors, time) on the run's clock. `alive` are their places among the run's sensors."""
        card, source, rate = self.card, recording.name, recording.sample_rate
        assert rate
        if not card.sample_rate:
            raise InputError(
                f"{source} is at {rate:g} Hz, but the run's training data had no rate to bring it "
                "to. Train again with data.sample_rate or, if the rates are equal, give the "
                "samples with none."
            )
        strides = np.array(card.strides or [1] * len(card.sensors))[alive]
        lowest = min([card.sample_rate, *card.source_rates]) / strides
        for own, least in zip(rates.of_sensors(recording), lowest, strict=True):
            if own < least * (1 - _RATE_TOLERANCE) and self.data.band == "common":
                raise InputError(
                    f"{source} is at {own:g} Hz, and lacks the top of the band that the model "
                    f"learnt from. Record at {least:g} Hz or more, or train with data.resample_to="
                    f"{own:g}. If the file's clock is wrong, give the true rate with --sample-rate."
                )
        signal = recording.signal
        if card.strides or recording.strides:
            signal = rates.each_to(recording, (card.sample_rate / strides).tolist()).signal
            signal, rate = signal.repeat(strides.min(), -1), card.sample_rate
        return rates.resample(signal, rate, card.sample_rate, card.band, card.levelled)

    def _cut_already(
        self, windows: np.ndarray, options: ReadOptions, side: Mapping, told: dict[str, Any]
    ) -> Cut:
        """Side inputs and speeds may be one number, or one for each window."""
        card, window, rate = self.card, self.data.window, options.sample_rate
        shape = (len(card.sensors), window)
        if windows.shape[1:] != shape or not len(windows) or rate not in (None, card.sample_rate):
            raise InputError(
                f"Windows must be (windows, {shape[0]}, {shape[1]}) at the run's rate, not "
                f"{windows.shape}."
            )
        if not (np.abs(windows) < 1e15).all():
            raise InputError(
                "The windows have missing or non-finite samples. Leave those windows out."
            )
        flat = ~np.ptp(windows, axis=-1).any(0)
        lost = tuple(np.flatnonzero(flat).tolist())
        lost = lost if self.missing.cover(lost) else ()
        if own := card.sample_rate:
            windows = rates.resample(windows, own, own, card.band, card.levelled)
        windows = np.where(flat[:, None], 0, windows) if lost else windows
        about = Recording(windows[0], "", name=_ARRAY, side=side, **told)
        known = self.steps.needs.of_windows(len(windows), side, about.speed, about.orders, own)
        parts = card.sensors, own, bool(own and not rate), lost, Circumstances.of(about)
        return Cut(windows, jax.device_get(known), *parts, about.speed, about.orders)

    def _matching(self, channels: Channels) -> Sensors:
        """The channels that are the run's sensors: by name or, without names, by position."""
        theirs, trained = tuple(channels.samples), self.card.columns
        if theirs != unnamed(len(theirs)) and trained != unnamed(len(trained)):
            if {x.casefold() for x in self.card.sensors} <= {x.casefold() for x in theirs}:
                return self.card.sensors
            if len(theirs) == len(trained) and lone_array(theirs) and lone_array(trained):
                return [trained.index(name) for name in self.card.sensors]
            if len(trained) == len(channels.sensors) == 1:  # lone vectors need no common name
                return channels.sensors
        elif len(theirs) == len(self.card.sensors) and channels.source in (_ARRAY, _RECORDING):
            return range(len(theirs))
        elif len(theirs) == len(trained):
            return [trained.index(name) for name in self.card.sensors]
        elif len(channels.sensors) == len(self.card.sensors):
            return channels.sensors
        if channels.undecided:
            raise InputError(f"{channels.name}: {channels.undecided}")
        raise InputError(
            f"{channels.source} has the sensors {', '.join(theirs)}, and the run needs "
            f"{', '.join(self.card.sensors)}. Say which to take, in that order, with --sensors."
        )
