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
    label: str  # empty if it is not known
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
    """One recording as a file holds it.

    `samples` has all that has a position: the sensors, and such channels as a tachometer, which
    are in `left_out` too and are taken only if asked for. A clock has no position.
    """

    source: str
    samples: dict[str, np.ndarray]  # name: (time,)
    rates: dict[str, tuple[float, ...]] = field(default_factory=dict)  # name: each Hz stated
    problems: dict[str, str] = field(default_factory=dict)  # name: why it cannot be used
    left_out: dict[str, str] = field(default_factory=dict)  # name: why it is no sensor
    part: str = ""  # which of a file's several recordings, such as a sheet's name
    label: str = ""  # from the file's own label column
    by_name: dict[str, np.ndarray] = field(default_factory=dict)  # the clocks, as (time,)
    uneven: dict[str, str] = field(default_factory=dict)  # name: what is wrong with its clock
    undecided: str = ""  # why the user must say which channels are the sensors

    @property
    def sensors(self) -> list[str]:
        """The channels that are taken by default."""
        return [name for name in self.samples if name not in self.left_out]

    @property
    def sample_rate(self) -> float | None:
        """Hz of those channels, if the file states one rate for them."""
        rates = self._rates(self.sensors)
        return rates[0] if len(rates) == 1 else None

    @property
    def name(self) -> str:
        return f"{self.source} ({self.part})" if self.part else self.source

    @classmethod
    def of(cls, source: str, signal: ArrayLike, names: Sequence[str] = ()) -> "Channels":
        """From (time,) or (sensors, time); the longer axis is taken as time."""
        with blaming(f"{source} is not an array of numbers", "Give (sensors, time) samples."):
            rows = np.atleast_2d(np.asarray(signal).astype(np.float32, casting="same_kind"))
        if rows.ndim != 2 or not rows.size:
            raise InputError(f"{source} has shape {rows.shape}. Give (sensors, time) samples.")
        rows = rows.T if len(rows) > rows.shape[1] else rows
        if len(names) and not len(set(names)) == len(names) == len(rows):
            raise InputError(f"{source} has {len(rows)} sensors. Give each a name of its own.")
        return cls(source, dict(zip(names or unnamed(len(rows)), rows, strict=True)))

    def find(self, sensor: str | int) -> str:
        """A channel's name, from its position or its name in any letter case."""
        names = list(self.samples)
        for name in sorted([*names, *self.by_name], key=lambda name: name != sensor):
            if isinstance(sensor, str) and name.casefold() == sensor.strip().casefold():
                return name
        if isinstance(sensor, int) and 0 <= sensor < len(names):
            return names[sensor]
        raise InputError(
            f"{self.source} has no sensor {sensor!r} among its {len(names)} "
            f"(positions count from 0). {suggest(str(sensor), names)}"
        )

    def choose(self, sensors: Sensors, label: str, **details: Any) -> Recording:
        """A checked recording of the chosen channels; by default, of all that are sensors.

        `details` are fields of the `Recording`; a `sample_rate` among them replaces the file's.
        """
        names = [self.find(sensor) for sensor in sensors] or self._default()
        available = self.by_name | self.samples
        for name in names:
            self._check(name, available[name], len(available[names[0]]))
        rates = [details["sample_rate"]] if details.get("sample_rate") else self._rates(names)
        if len(rates) > 1:
            raise InputError(
                f"{self.name} states the rates {' and '.join(f'{x:g}' for x in rates)} Hz for "
                f"{', '.join(names)}. Choose sensors of one rate, or give the right one: in a "
                "manifest's rate column or, to predict, with --sample-rate."
            )
        reasons = dict.fromkeys(self.sensors, "not chosen") | self.left_out
        details = dict(name=self.name) | details
        details["sample_rate"] = rates[0] if rates else None
        return Recording(
            np.stack([available[name] for name in names], dtype=np.float32),
            label,
            sensors=tuple(names),
            columns=tuple(self.samples),
            left_out=tuple((name, why) for name, why in reasons.items() if name not in names),
            **details,
        )

    def _default(self) -> list[str]:
        if self.undecided:
            raise InputError(f"{self.name}: {self.undecided}")
        if not self.sensors:
            reasons = "; ".join(f"{name} is {self.left_out[name]}" for name in self.samples)
            raise InputError(f"{self.name} has no sensor: {reasons}. Name one with data.sensors.")
        return self.sensors

    def _rates(self, names: Sequence[str]) -> list[float]:
        """Those that differ by more than rounding."""
        distinct: list[float] = []
        for rate in (rate for name in names for rate in self.rates.get(name, ())):
            if not np.isclose(rate, distinct, rtol=1e-3).any():
                distinct.append(rate)
        return distinct

    def _check(self, name: str, samples: np.ndarray, length: int) -> None:
        subject = f"{self.name}: sensor {name}"
        if name in self.uneven:
            raise InputError(f"{self.name}: {self.uneven[name]}")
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
        Recording(
            np.asarray(signal), "" if label is None else str(label), sample_rate, tuple(sensors)
        )
        for signal, label in zip(signals, labels, strict=True)
    ]
