"""A labelled recording, and the channels of a file before any of them are chosen."""

import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gearjax.data import machines, unlike_rates
from gearjax.errors import InputError, blaming, suggest

Sensors = Sequence[str | int]  # names, or positions from 0


@dataclass(frozen=True, eq=False)
class Recording:
    """One unbroken stretch of vibration from one machine state.

    Args:
        signal: the samples, (time,) or (sensors, time), in any unit. It may also be a dict of each
            sensor's (time,) by name, which becomes one array at the highest of their rates. A
            single number in that dict goes to `side`.
        label: the class; empty if it is not known.
        sample_rate: in Hz, if it is known. With a dict of sensors, it may be a dict too.
        sensors: a name for each sensor.
        name: what messages and reports call the recording.
        condition: the operating condition, such as a speed or a load.
        split: "train", "validation" or "test"; empty leaves the choice to gearjax.
        fault, size: the kind of fault and how severe it is, for the unseen_size test.
        columns: set by `read` to every channel of the file, chosen or not.
        left_out: set by `read` to a (name, reason) for everything else in the file.
        side: slow or constant values by name, such as a temperature, for `data.side_inputs`. Each
            is one number, or several that span the recording evenly.
        speed: of the shaft in Hz, likewise one number or several.
        orders: by name, how often in a turn of the shaft each fault strikes.
        machine: its name, for the unseen_machine test.
        strides: set for sensors of unlike rates, to `sample_rate` over each one's own.

    Example:
        >>> Recording(np.ones((2, 6000)), "worn", 6000, ("input", "output"), condition="30 Hz")
        >>> Recording({"vib": x, "current": y}, "worn", {"vib": 6400, "current": 1600})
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
    side: Mapping[str, Any] = field(default_factory=dict)
    speed: float | np.ndarray | None = None
    orders: Mapping[str, float] = field(default_factory=dict)
    machine: str = ""
    strides: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        source, changes = self.name or "A recording", dict[str, Any]()
        if isinstance(self.signal, Mapping):
            changes = _from_named(source, self.signal, self.sample_rate)
        elif isinstance(self.sample_rate, Mapping):
            raise InputError(f"{source} has a rate for each sensor. Give the signal as a dict too.")
        if side := {**self.side, **changes.get("side", {})}:
            changes["side"] = {name: _side_values(source, name, x) for name, x in side.items()}
        if self.speed is not None:
            changes["speed"] = machines.checked_speed(source, self.speed)
        changes["orders"] = machines.checked_orders(source, self.orders or {})
        vars(self).update(changes)  # it is frozen from here on

    @property
    def machine_name(self) -> str:
        """Recordings that name no machine are told apart by their orders."""
        return self.machine or machines.listed_orders(self.orders)

    @property
    def details(self) -> dict[str, Any]:
        """All that is said about the samples, as keywords for another `Recording`."""
        names = "condition split fault size speed orders machine".split()
        return {name: getattr(self, name) for name in names}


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

    @classmethod
    def of_recording(cls, source: str, recording: Recording) -> "Channels":
        """Each sensor gets its own samples back, and the side values can be chosen by name."""
        channels = cls.of(source, recording.signal, recording.sensors)
        if recording.strides and (rate := recording.sample_rate):
            rows = unlike_rates.own_samples(recording.signal, recording.strides)
            rates = {
                x: (rate / k,) for x, k in zip(channels.samples, recording.strides, strict=True)
            }
            channels = cls(source, dict(zip(rates, rows, strict=True)), {**rates})
        return replace(channels, clocks=dict(recording.side))

    @classmethod
    def joined(
        cls, source: str, parts: Sequence[tuple[str, "Channels", float | None]]
    ) -> "Channels":
        """One recording from several files, each with a sensor's name and maybe its rate in Hz.

        A file gives its channel of that name, or else all its sensors under that name.
        """
        whole = cls(source, {})
        for sensor, part, rate in parts:
            same = [x for x in part.samples if x.casefold() == sensor.casefold()]
            taken = same or part._default()
            for own in taken:
                name = sensor if len(taken) == 1 else f"{sensor}_{own}"
                if name in whole.samples:
                    raise InputError(f"{source} has the sensor {name} twice. List it once.")
                part._check(own, part.samples[own], len(part.samples[own]))
                whole.samples[name] = part.samples[own]
                whole.rates[name] = (x,) if (x := rate or part._own_rate([own], None)) else ()
        return whole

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
        side: Sequence[str] = (),
        **details: Any,
    ) -> Recording:
        """A checked recording of the chosen channels; by default, of all that are sensors.

        `sample_rate` overrules any clock, and `fallback_rate` one that is uneven or contradicts
        another. The channels named in `side` become side values, and no sensors. `details` are
        further fields of the `Recording`.
        """
        available, aside = self.clocks | self.samples, [self.find(name) for name in side]
        chosen = [self.find(sensor) for sensor in sensors] or self._default()
        if not (names := [name for name in chosen if name not in aside]):
            raise InputError(f"{self.name} has no sensor but its side inputs. Choose one.")
        rates = self._unlike_rates(names, sample_rate)
        for name in names:
            self._check(name, available[name], len(available[name if rates else names[0]]))
        dead = [name for name in names if available[name].min() == available[name].max()]
        if dead and not (self.is_example and dead == names):  # such an example is only silence
            raise InputError(
                f"{self.name}: sensor {dead[0]} is dead: every sample is "
                f"{available[dead[0]][0]:g}. Record again, or leave it out with data.sensors."
            )
        reasons = dict.fromkeys(self.sensors, "not chosen") | self.left_out
        signal: Any = {name: available[name] for name in names}
        rate: Any = rates or sample_rate or self._own_rate(names, fallback_rate)
        details = dict(name=self.name, split=self.split) | details
        return Recording(
            signal if rates else np.stack([signal[name] for name in names], dtype=np.float32),
            label,
            rate,
            side={name: available[name] for name in aside},
            sensors=tuple(names),
            columns=tuple(self.samples),
            left_out=tuple(
                (name, why) for name, why in reasons.items() if name not in names + aside
            ),
            **details,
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

    def _unlike_rates(self, names: Sequence[str], highest: float | None) -> dict[str, float]:
        """Each channel's rate if they state different ones. `highest` overrules their scale."""
        stated = {name: self.rates.get(name, ()) for name in names}
        if any(len(x) != 1 for x in stated.values()) or self.uneven.keys() & stated.keys():
            return {}
        rates = {name: rate for name, (rate,) in stated.items()}
        lengths = {len((self.clocks | self.samples)[name]) for name in names}
        if len(distinct_rates(list(rates.values()), 1e-3)) == 1 or len(lengths) == 1:
            return {}
        scale = highest / max(rates.values()) if highest else 1
        return {name: scale * rate for name, rate in rates.items()}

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
                "Choose sensors that were recorded together. If their rates differ, state each "
                "one, as a manifest's columns recording, sensor and rate do."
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
            f"{source} has sensors of different lengths. Bring them to one length or, if their "
            "rates differ, give gearjax.Recording a dict of the sensors and a dict of their rates."
        ) from None


def _from_named(source: str, named: Mapping[str, Any], rate: Any) -> dict[str, Any]:
    """The fields of a `Recording` whose signal is a dict."""
    with blaming(f"{source} has sensors that are not numbers", "Give (time,) samples for each."):
        arrays = {str(name): np.squeeze(np.asarray(x, np.float32)) for name, x in named.items()}
    signals = {name: x for name, x in arrays.items() if x.ndim}
    if not signals or any(x.ndim > 1 or not x.size for x in signals.values()):
        shapes = {name: x.shape for name, x in arrays.items()}
        raise InputError(f"{source} has the shapes {shapes}. Give (time,) samples for each sensor.")
    side = {name: x for name, x in arrays.items() if not x.ndim}
    fields: dict[str, Any] = dict(sensors=tuple(signals), side=side)
    if not isinstance(rate, Mapping):
        return fields | dict(signal=_array(source, list(signals.values())))
    for name in signals:
        if not (isinstance(rate.get(name), numbers.Real) and 0 < rate[name] < math.inf):
            raise InputError(f"{source} has no rate for its sensor {name}. Give one in Hz.")
    signal, strides = unlike_rates.on_one_clock(source, signals, rate)
    highest = float(max(rate[name] for name in signals))
    return fields | dict(signal=signal, sample_rate=highest, strides=strides * (max(strides) > 1))


def _side_values(source: str, name: str, values: ArrayLike) -> np.ndarray:
    fix = "Give one number, or several that span the recording evenly."
    with blaming(f"{source}: {name} is not a number", fix):
        checked = np.atleast_1d(np.asarray(values).astype(np.float32))
    if checked.ndim > 1 or not checked.size or not np.isfinite(checked).all():
        raise InputError(f"{source}: {name} has missing values, or several columns. {fix}")
    return checked
