"""A labelled recording, and the channels of a file before any are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gearjax.errors import InputError, blaming, suggest

Sensors = Sequence[str | int]  # names, or positions from 0


@dataclass(frozen=True, eq=False)
class Recording:
    """One unbroken stretch of vibration from one machine state."""

    signal: np.ndarray  # (sensors, time), in any unit
    label: str
    sample_rate: float | None = None  # Hz
    sensors: tuple[str, ...] = ()
    name: str = ""
    condition: str = ""  # such as a speed or a load
    split: str = ""  # "train", "validation" or "test"; empty leaves it to gearjax
    fault: str = ""  # the label without its size
    size: str = ""  # how severe the fault is
    columns: tuple[str, ...] = ()  # every channel of the file, chosen or not
    left_out: tuple[tuple[str, str], ...] = ()  # (name, why) for the rest of the file


@dataclass(frozen=True)
class Channels:
    """What a file holds, without its time or index columns."""

    source: str
    samples: dict[str, np.ndarray]  # name: (time,)
    sample_rate: float | None = None  # Hz
    problems: dict[str, str] = field(default_factory=dict)  # name: why it cannot be used
    left_out: dict[str, str] = field(default_factory=dict)  # name: why it is no sensor
    part: str = ""  # which of a file's several recordings, such as a sheet's name
    label: str = ""  # from the file's own label column

    @classmethod
    def of(
        cls, source: str, signal: ArrayLike, names: Sequence[str] = (), **rest: Any
    ) -> "Channels":
        """From (time,) or (sensors, time); the longer axis is taken as time."""
        with blaming(f"{source} is not an array of numbers", "Give (sensors, time) samples."):
            rows = np.atleast_2d(np.asarray(signal).astype(np.float32, casting="same_kind"))
        if rows.ndim != 2 or not rows.size:
            raise InputError(f"{source} has shape {rows.shape}. Give (sensors, time) samples.")
        rows = rows.T if len(rows) > rows.shape[1] else rows
        if len(names) and not len(set(names)) == len(names) == len(rows):
            raise InputError(f"{source} has {len(rows)} sensors. Give each a name of its own.")
        return cls(source, dict(zip(names or unnamed(len(rows)), rows, strict=True)), **rest)

    def find(self, sensor: str | int) -> str:
        """A channel's name, from its position or its name in any letter case."""
        names = list(self.samples)
        for name in sorted(names, key=lambda name: name != sensor):
            if isinstance(sensor, str) and name.casefold() == sensor.strip().casefold():
                return name
        if isinstance(sensor, int) and 0 <= sensor < len(names):
            return names[sensor]
        raise InputError(
            f"{self.source} has no sensor {sensor!r} among its {len(names)} "
            f"(positions count from 0). {suggest(str(sensor), names)}"
        )

    def choose(self, sensors: Sensors, label: str, **details: Any) -> Recording:
        """A checked recording of the chosen sensors; by default, of all the longest."""
        longest = max(map(len, self.samples.values()))
        names = [self.find(sensor) for sensor in sensors] or [
            name for name, samples in self.samples.items() if len(samples) == longest
        ]
        for name in names:
            self._check(name, len(self.samples[names[0]]))
        signal = np.stack([self.samples[name] for name in names], dtype=np.float32)
        details = dict(name=self.source, sample_rate=self.sample_rate) | details
        return Recording(
            signal, label, sensors=tuple(names), columns=tuple(self.samples), **details
        )

    def _check(self, name: str, length: int) -> None:
        samples, subject = self.samples[name], f"{self.source}: sensor {name}"
        if name in self.problems:
            raise InputError(f"{subject} {self.problems[name]}")
        if len(samples) != length:
            raise InputError(
                f"{subject} has {len(samples)} samples and the first has {length}. "
                "Choose sensors that were recorded together."
            )
        if len(bad := np.flatnonzero(~(np.abs(samples) < 1e15))):
            raise InputError(
                f"{subject} has {len(bad)} missing or non-finite samples; the first is sample "
                f"{bad[0] + 1} ({samples[bad[0]]}). Cut the recording there, or export it again."
            )
        if samples.min() == samples.max():
            raise InputError(
                f"{subject} is dead: every sample is {samples[0]:g}. "
                "Record again, or leave it out with data.sensors."
            )


def unnamed(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"sensor{position}" for position in range(count))


def from_arrays(
    signals: Sequence[ArrayLike] | np.ndarray,
    labels: Sequence[Any] | np.ndarray,
    sample_rate: float | None = None,
    sensors: Sequence[str] = (),
) -> list[Recording]:
    """Recordings for `gearjax.run`. Each signal is (time,) or (sensors, time), and has a label."""
    if len(signals) != len(labels):
        raise InputError(
            f"There are {len(signals)} signals and {len(labels)} labels. Give one each."
        )
    return [
        Recording(np.asarray(signal), str(label), sample_rate, tuple(sensors))
        for signal, label in zip(signals, labels, strict=True)
    ]
