"""Loads recordings, brings them to one rate and one order of sensors, and checks them."""

import hashlib
import inspect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gearjax import limits, plugins
from gearjax.data.rates import resample
from gearjax.data.recording import Channels, Recording, Sensors
from gearjax.errors import InputError, blaming

_SAME = 0.99999  # correlation above which two signals are one, up to gain and rounding
_HEAD = 512  # samples that fingerprint a recording


@dataclass(frozen=True)
class Dataset:
    """Recordings with the same sensors, in the same order, at the same rate."""

    recordings: Sequence[Recording]
    sample_rate: float | None  # Hz
    source_rates: tuple[float, ...]  # Hz, before resampling

    @property
    def sensors(self) -> tuple[str, ...]:
        return self.recordings[0].sensors

    def checksums(self) -> dict[str, str]:
        """Each recording's SHA-256, over its samples and all that is said about them."""
        checksums = {}
        for x in self.recordings:
            about = (x.label, x.sample_rate, x.sensors, x.condition, x.split, x.fault, x.size)
            checksums[x.name] = hashlib.sha256(
                repr(about).encode() + x.signal.tobytes()
            ).hexdigest()
        return checksums


def call(target: str, seed: int, **options: Any) -> list[Recording]:
    """Calls a dataset function with the options that are set; it names those that it takes."""
    function = plugins.resolve(target)
    with blaming(f"The dataset {target} failed", "It must return a list of gearjax.Recording."):
        takes = inspect.signature(function).parameters
        options = {name: value for name, value in options.items() if value}
        for name in options.keys() - takes.keys() - {"sensors"}:
            raise InputError(
                f"data.{name} does not apply to {target.partition(':')[2]}. Leave it out."
            )
        offered = options | {"seed": seed}
        recordings = list(function(**{name: offered[name] for name in offered if name in takes}))
    return adopt(recordings, () if "sensors" in takes else options.get("sensors", ()))


def adopt(recordings: Sequence[Recording], sensors: Sensors) -> list[Recording]:
    """Checks recordings that did not come from a file as if they had, and chooses sensors."""
    adopted = []
    for index, x in enumerate(recordings):
        if not isinstance(x, Recording):
            raise InputError(f"Recording {index} is a {type(x).__name__}. Use gearjax.Recording.")
        if not x.columns or sensors:
            chosen = Channels.of(x.name or f"recording {index}", x.signal, x.sensors).choose(
                sensors, ""
            )
            described = {
                name: str(getattr(x, name)) for name in ("label", "condition", "fault", "size")
            }
            x = replace(chosen, sample_rate=x.sample_rate, split=x.split, **described)  # type: ignore[arg-type]
        adopted.append(x)
    return adopted


def assemble(
    recordings: Sequence[Recording],
    by_position: bool = False,
    sample_rate: float | None = None,
    resample_to: float | None = None,
) -> Dataset:
    """`sample_rate` is for recordings that state none. By default all go to the lowest rate."""
    labels = list(dict.fromkeys(x.label for x in recordings))
    if len(labels) < 2:
        raise InputError(f"The data has the classes {labels}. Give recordings of at least two.")
    recordings = [_ordered_like(recordings[0], x, by_position) for x in recordings]
    for recording in recordings:
        _refuse_copied_sensors(recording)
    _refuse_copied_recordings(recordings)

    rates = _rates(recordings, sample_rate, resample_to)
    if not rates:
        return Dataset(recordings, None, ())
    target = float(resample_to or min(rates))
    size = sum(x.signal.nbytes * target / rate for x, rate in zip(recordings, rates, strict=True))
    limits.require_host_memory(size, "Resampling", "Lower data.resample_to.")
    resampled = [
        replace(x, signal=resample(x.signal, rate, target), sample_rate=target)
        for x, rate in zip(recordings, rates, strict=True)
    ]
    return Dataset(resampled, target, tuple(sorted(set(rates))))


def _rates(
    recordings: Sequence[Recording], declared: float | None, target: float | None
) -> list[float]:
    """Each recording's rate in Hz; empty if none is known."""
    stated = [float(x.sample_rate) for x in recordings if x.sample_rate]
    silent = [x.name for x in recordings if not x.sample_rate]
    if declared and not silent and not np.isclose(stated, declared, rtol=1e-3).any():
        raise InputError(
            f"data.sample_rate is {declared:g} Hz, but {recordings[0].name} states {stated[0]:g} "
            "Hz. "
            "To change the rate use data.resample_to; to correct a file, a manifest's rate column."
        )
    if silent and not declared:
        if stated or target:
            reason = "other recordings do" if stated else "data.resample_to needs one"
            raise InputError(
                f"{silent[0]} states no sampling rate, and {reason}. Set data.sample_rate."
            )
        return []
    return [float(x.sample_rate or declared or 0) for x in recordings]


def _ordered_like(first: Recording, recording: Recording, by_position: bool) -> Recording:
    ours, theirs = ([name.casefold() for name in x.sensors] for x in (first, recording))
    if by_position or ours == theirs:
        return replace(recording, sensors=first.sensors)
    if sorted(ours) != sorted(theirs):
        raise InputError(
            f"{recording.name} has the sensors {', '.join(recording.sensors)}, but {first.name} "
            "has "
            f"{', '.join(first.sensors)}. Choose those they share with data.sensors, by name or "
            "position."
        )
    order = [theirs.index(name) for name in ours]
    return replace(recording, signal=recording.signal[order], sensors=first.sensors)


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two (time,) signals are the same over the length they share."""
    length = min(len(a), len(b), 2**16)
    a, b = (x[:length] - x[:length].mean(dtype=np.float64) for x in (a, b))
    return bool(abs(a @ b) > _SAME * np.sqrt((a @ a) * (b @ b)))


def _refuse_copied_sensors(recording: Recording) -> None:
    named = zip(recording.sensors, recording.signal, strict=True)
    for (name, a), (other, b) in itertools.combinations(named, 2):
        if _alike(a, b):
            raise InputError(
                f"{recording.name}: sensors {name} and {other} are copies of each other, so they "
                "are "
                "one sensor and could give the class away. Choose one of them with data.sensors."
            )


def _refuse_copied_recordings(recordings: Sequence[Recording]) -> None:
    """Sorted by a fingerprint that survives gain and rounding, copies end up side by side."""
    head = min(_HEAD, *(x.signal.shape[1] for x in recordings))
    probe = np.random.default_rng(0).normal(size=head)

    def fingerprint(recording: Recording) -> float:
        start = recording.signal[0, :head] - recording.signal[0, :head].mean(dtype=np.float64)
        return abs(start @ probe) / (np.linalg.norm(start) or 1)

    for a, b in itertools.pairwise(sorted(recordings, key=fingerprint)):
        if all(map(_alike, a.signal, b.signal)):
            a_is, b_is = (f"{x.name} ({' '.join([x.label, x.split]).strip()})" for x in (a, b))
            raise InputError(
                f"{a_is} and {b_is} are the same recording: it would be in two classes or splits. "
                "Remove one."
            )
    names = sorted(x.name for x in recordings)
    for name, other in itertools.pairwise(names):
        if name == other:
            raise InputError(f"Two recordings are named {name}. Give each a name of its own.")
