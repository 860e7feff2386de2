"""A labelled recording, and the channels of a file before any of them are chosen."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gearjax.errors import InputError, blaming, suggest

Sensors = Sequence[str | int]  # names, or positions from 0


@dataclass(frozen=True, eq=False)
class Recording:
    """One unbroken stretch of vibration from one machine state.

    Args:
        signal: the samples, (time,) or (sensors, time), in any unit.
        label: the class; empty if it is not known.
        sample_rate: in Hz, if it is known.
        sensors: a name for each sensor.
        name: what messages and reports call the recording.
        condition: the operating condition, such as a speed or a load.
        split: "train", "validation" or "test"; empty leaves the choice to gearjax.
        fault, size: the kind of fault and how severe it is, for the unseen_size test.
        columns: set by `read` to every channel of the file, chosen or not.
        left_out: set by `read` to a (name, reason) for everything else in the file.

    Example:
        >>> Recording(np.ones((2, 6000)), "worn", 6000, ("input", "output"), condition="30 Hz")
    """

    signal: np.ndarray
    label: str
    sample_rate: float | None = None
    sensors: tuple[str, ...] = ()
    name: str = ""
    condition: str = ""
    split: str = ""
    fault: str = ""
    size: str = ""
    columns: tuple[str, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Channels:
    """One recording as a file holds it.

    `samples` has every channel that can be chosen by its position. Those that are no sensors, such
    as a tachometer, are also listed in `left_out`, and are used only if the user asks for them.
    """

    source: str
    samples: dict[str, np.ndarray]  # name: (time,)
    rates: dict[str, tuple[float, ...]] = field(default_factory=dict)  # name: each Hz stated
    problems: dict[str, str] = field(default_factory=dict)  # name: why it cannot be used
    left_out: dict[str, str] = field(default_factory=dict)  # name: why it is no sensor
    part: str = ""  # which of a file's several recordings this is, such as a sheet's name
    label: str = ""  # from the file's own labels
    split: str = ""  # from an array's name, such as x_train
    is_example: bool = False  # whether it is one row of a set of examples
    clocks: dict[str, np.ndarray] = field(default_factory=dict)  # these are chosen by name only
    uneven: dict[str, str] = field(default_factory=dict)  # name: what is wrong with its clock
    undecided: str = ""  # why the user must say which channels are the sensors

    @property
    def sensors(self) -> list[str]:
        """The channels that are taken by default."""
        return [name for name in self.samples if name not in self.left_out]

    @property
    def name(self) -> str:
        return f"{self.source} ({self.part})" if self.part else self.source

    @classmethod
    def of(cls, source: str, signal: ArrayLike, names: Sequence[str] = ()) -> "Channels":
        """From (time,) or (sensors, time); the longer axis is taken as time."""
        with blaming(f"{source} is not an array of numbers", "Give (sensors, time) samples."):
            rows = np.atleast_2d(_array(source, signal).astype(np.float32, casting="same_kind"))
        if rows.ndim != 2 or not rows.size:
            raise InputError(f"{source} has shape {rows.shape}. Give (sensors, time) samples.")
        rows = rows.T if len(rows) > rows.shape[1] else rows
        if len(names) and not len(set(names)) == len(names) == len(rows):
            raise InputError(f"{source} has {len(rows)} sensors. Give each a name of its own.")
        return cls(source, dict(zip(names or unnamed(len(rows)), rows, strict=True)))

    def find(self, sensor: str | int) -> str:
        """A channel's name, from its position or its name in any letter case."""
        names = list(self.samples)
        for name in sorted([*names, *self.clocks], key=lambda name: name != sensor):
            if isinstance(sensor, str) and name.casefold() == sensor.strip().casefold():
                return name
        if isinstance(sensor, int) and 0 <= sensor < len(names):
            return names[sensor]
        raise InputError(
            f"{self.source} has no sensor {sensor!r} among its {len(names)} "
            f"(positions count from 0). {suggest(str(sensor), names)}"
        )

    def choose(
        self,
        sensors: Sensors,
        label: str,
        sample_rate: float | None = None,
        fallback_rate: float | None = None,
        **details: Any,
    ) -> Recording:
        """A checked recording of the chosen channels; by default, of all that are sensors.

        `sample_rate` overrules any clock, and `fallback_rate` one that is uneven or contradicts
        another. `details` are further fields of the `Recording`.
        """
        names = [self.find(sensor) for sensor in sensors] or self._default()
        available = self.clocks | self.samples
        for name in names:
            self._check(name, available[name], len(available[names[0]]))
        dead = [name for name in names if available[name].min() == available[name].max()]
        if dead and not (self.is_example and dead == names):  # such an example is only silence
            raise InputError(
                f"{self.name}: sensor {dead[0]} is dead: every sample is "
                f"{available[dead[0]][0]:g}. Record again, or leave it out with data.sensors."
            )
        reasons = dict.fromkeys(self.sensors, "not chosen") | self.left_out
        return Recording(
            np.stack([available[name] for name in names], dtype=np.float32),
            label,
            sample_rate or self._own_rate(names, fallback_rate),
            sensors=tuple(names),
            columns=tuple(self.samples),
            left_out=tuple((name, why) for name, why in reasons.items() if name not in names),
            **dict(name=self.name, split=self.split) | details,
        )

    def _default(self) -> list[str]:
        if self.undecided:
            raise InputError(f"{self.name}: {self.undecided}")
        if not self.sensors:
            reasons = "; ".join(f"{name} is {self.left_out[name]}" for name in self.samples)
            raise InputError(
                f"{self.name} has no sensor: {reasons}. Name one with {key('sensors')}."
            )
        return self.sensors

    def _own_rate(self, names: Sequence[str], fallback: float | None) -> float | None:
        rates = distinct_rates([x for name in names for x in self.rates.get(name, ())], 1e-3)
        fault = next((self.uneven[name] for name in names if name in self.uneven), "")
        if len(rates) > 1 and not fault:
            listed = " and ".join(f"{x:g}" for x in rates)
            fault = f"it states the rates {listed} Hz for {', '.join(names)}."
        if fault and not fallback:
            raise InputError(
                f"{self.name}: {fault} If the samples are evenly spaced and only the clock is "
                f"wrong, give their rate with {key('sample_rate')}."
            )
        return fallback if fault else next(iter(rates), None)

    def _check(self, name: str, samples: np.ndarray, length: int) -> None:
        subject = f"{self.name}: sensor {name}"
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


def key(name: str) -> str:
    """For a message: how a key that overrules the readers is spelled wherever it can be given."""
    return f"data.{name} ({name}= in Python, --{name.replace('_', '-')} for predict)"


def unnamed(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"sensor{position}" for position in range(count))


def distinct_rates(rates: Sequence[float], tolerance: float) -> tuple[float, ...]:
    """The rates, without those that are within a relative tolerance of an earlier one."""
    distinct: list[float] = []
    for rate in rates:
        if not any(math.isclose(rate, x, rel_tol=tolerance) for x in distinct):
            distinct.append(rate)
    return tuple(distinct)


def is_one_hot(labels: np.ndarray) -> bool:
    """Whether each row of an array has a single 1 among zeros."""
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind not in "biuf":
        return False
    return bool(np.all(np.count_nonzero(labels, axis=1) == 1) and np.all(labels.sum(1) == 1))


def label_text(source: str, label: Any) -> str:
    """A class's name, from a label that was given in Python."""
    if isinstance(label, list | tuple | set | np.ndarray):
        items = np.array([*label] if isinstance(label, set) else label, object).ravel()
        if len(items) != 1:
            raise InputError(
                f"{source} has the labels {items.tolist()}, but a recording has one class. Name a "
                'combination of faults as a class of its own, such as "chip and inner".'
            )
        label = items[0]
    return "" if label is None else str(label)


def from_arrays(
    signals: Sequence[ArrayLike] | np.ndarray,
    labels: Sequence[Any] | np.ndarray,
    sample_rate: float | None = None,
    sensors: Sequence[str] = (),
) -> list[Recording]:
    """Makes recordings for `gearjax.run` from samples in memory.

    Args:
        signals: a (time,) or (sensors, time) array for each recording; their lengths may differ.
        labels: one class for each recording, or one-hot (recordings, classes). None is unlabelled.
        sample_rate: of all the signals, in Hz.
        sensors: a name for each sensor.

    Example:
        >>> from_arrays(np.random.randn(2, 3, 60000), ["healthy", "worn"], 12000, ["x", "y", "z"])
    """
    if len(signals) != len(labels):
        raise InputError(
            f"There are {len(signals)} signals and {len(labels)} labels. Give one each."
        )
    signals, labels = (np.asarray(x) if hasattr(x, "iloc") else x for x in (signals, labels))
    with suppress(ValueError):  # labels of different shapes are refused below
        labels = np.asarray(labels).argmax(1) if is_one_hot(np.asarray(labels)) else labels
    return [
        Recording(
            _array(f"recording {index}", signal),
            label_text(f"recording {index}", label),
            sample_rate,
            tuple(sensors),
        )
        for index, (signal, label) in enumerate(zip(signals, labels, strict=True))
    ]


def _array(source: str, signal: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(signal)
    except ValueError:
        raise InputError(
            f"{source} has sensors of different lengths. Bring them to one rate and one length, "
            "so that they form a (sensors, time) array."
        ) from None
