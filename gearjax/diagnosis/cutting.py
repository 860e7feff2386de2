"""Cuts a file, a recording or an array into windows like those that the model was trained on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gearjax import io
from gearjax.data.rates import resample
from gearjax.data.recording import Channels, Recording, Sensors, unnamed
from gearjax.data.sensors import lone_array
from gearjax.diagnosis.missing_sensors import MissingSensors
from gearjax.errors import InputError
from gearjax.io import readers
from gearjax.runs.records import Card

Source = str | os.PathLike | Recording | ArrayLike
_ARRAY, _RECORDING = "The array", "The recording"
_RATE_TOLERANCE = 0.01  # recorders that are set alike differ by less


class Cut(NamedTuple):
    windows: np.ndarray  # (windows, sensors, window) at the model's rate
    sensors: tuple[str, ...]  # as the source names them
    sample_rate: float | None  # Hz that the source states, or was taken to have
    rate_assumed: bool
    lost: tuple[int, ...] = ()  # the sensors that are dead or missing; their samples are zero


@dataclass(frozen=True)
class Cutter:
    card: Card
    window: int  # samples
    missing: MissingSensors

    def cut(
        self, source: Source, sample_rate: float | None = None, sensors: Sensors = (), **keys: Any
    ) -> Cut:
        """`keys` are the other options of `gearjax.read`. Rows of examples are cut one by one."""
        rate = (
            source.sample_rate
            if isinstance(source, Recording) and sample_rate is None
            else sample_rate
        )
        options = io.read_options(sample_rate=rate, **keys)
        in_rows = options.layout == "rows"
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            parts = readers.read_all(path, options) if in_rows else [readers.read(path, options)]
        elif isinstance(source, Recording):
            parts = [Channels.of(_RECORDING, source.signal, source.sensors)]
        elif in_rows:
            parts = [Channels.of(_ARRAY, row) for row in np.atleast_2d(source)]
        elif np.ndim(source) == 3:
            return self._cut_already(np.asarray(source), rate)
        else:
            parts = [Channels.of(_ARRAY, source)]
        first, *others = (self._cut_channels(x, options.sample_rate, sensors) for x in parts)
        if others:
            return first._replace(windows=np.concatenate([x.windows for x in (first, *others)]))
        return first

    def is_native(self, cut: Cut) -> bool:
        """Whether the source had the rate of a training file, and so passed the same filters."""
        if not cut.sample_rate or not self.card.source_rates:
            return True
        return bool(np.isclose(cut.sample_rate, self.card.source_rates, 1e-3).any())

    def _cut_channels(self, channels: Channels, rate: float | None, sensors: Sensors) -> Cut:
        chosen = sensors or self.missing.among(channels) or self._matching(channels)
        if len(chosen) != len(self.card.sensors):
            raise InputError(
                f"The run needs {len(self.card.sensors)} sensors, for "
                f"{', '.join(self.card.sensors)}. Name that many."
            )
        lost = self.missing.lost(channels, chosen)
        alive = [x for index, x in enumerate(chosen) if index not in lost]
        recording = channels.choose(alive, "", rate)

        signal, stated = recording.signal, recording.sample_rate
        if rate := stated or self._training_rate(channels.source):
            signal = self._resampled(signal, rate, channels.source)
        if (count := signal.shape[1] // self.window) == 0:
            raise InputError(
                f"{channels.source} has {signal.shape[1]} samples at the run's rate: shorter than "
                f"a window of {self.window}. Use a longer recording."
            )
        names = list(recording.sensors)
        for index in lost:
            signal = np.insert(signal, index, 0, axis=0)
            names.insert(index, self.card.sensors[index])
        windows = signal[:, : count * self.window].reshape(len(signal), count, -1).swapaxes(0, 1)
        return Cut(windows, tuple(names), rate, bool(rate and not stated), lost)

    def _resampled(self, signal: np.ndarray, rate: float, source: str) -> np.ndarray:
        card = self.card
        if not card.sample_rate:
            raise InputError(
                f"{source} is at {rate:g} Hz, but the run's training data had no rate to bring it "
                "to. Train again with data.sample_rate or, if the rates are equal, give the "
                "samples with none."
            )
        least = min([card.sample_rate, *card.source_rates])
        if rate < least * (1 - _RATE_TOLERANCE):
            raise InputError(
                f"{source} is at {rate:g} Hz, and lacks the top of the band that the model learnt "
                f"from. Record at {least:g} Hz or more, or train with data.resample_to={rate:g}. "
                "If the file's clock is wrong, give the true rate with --sample-rate."
            )
        return resample(signal, rate, card.sample_rate, card.band, card.levelled)

    def _cut_already(self, windows: np.ndarray, rate: float | None) -> Cut:
        card = self.card
        shape = (len(card.sensors), self.window)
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
        if card.sample_rate:
            windows = resample(
                windows, card.sample_rate, card.sample_rate, card.band, card.levelled
            )
        cut = Cut(windows, card.sensors, card.sample_rate, bool(card.sample_rate and not rate))
        if lost and self.missing.cover(lost):
            return cut._replace(windows=np.where(flat[:, None], 0, windows), lost=lost)
        return cut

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

    def _training_rate(self, source: str) -> float | None:
        """For a recording that states none: the rate of the training files, before resampling."""
        rates = self.card.source_rates
        if len(rates) > 1:
            raise InputError(
                f"{source} states no sampling rate, and the run was trained on several "
                f"({', '.join(f'{x:g}' for x in rates)} Hz). Give it with --sample-rate."
            )
        return rates[0] if rates else None
