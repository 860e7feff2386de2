"""Loads recordings, brings them to one rate and one order of sensors, and checks them."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gearjax.config import paths, plugins
from gearjax.config.sections import DATASETS, Data, ReadOptions
from gearjax.data import copies, overlap, rates
from gearjax.data.recording import Channels, Recording, Sensors, label_text
from gearjax.data.sensors import aligned, as_in
from gearjax.errors import InputError, blaming
from gearjax.runtime import devices, limits


class Origin(NamedTuple):
    """What a recording was like before it was brought into line with the others."""

    sensors: tuple[str, ...]  # by its own names, in its own order
    sample_rate: float | None  # Hz


@dataclass(frozen=True)
class Dataset:
    """Recordings with the same sensors, in the same order, at the same rate; unlabelled last."""

    recordings: Sequence[Recording]
    origins: Sequence[Origin]  # of each recording
    places: overlap.Places  # of the recordings that share samples
    sample_rate: float | None = None  # Hz
    band: float | None = None  # if their rates differed, only what lies below these Hz was kept
    levelled: bool = False  # whether all were scaled to one loudness, lest it show their rates

    @property
    def sensors(self) -> tuple[str, ...]:
        return self.recordings[0].sensors

    @property
    def source_rates(self) -> tuple[float, ...]:
        """The different rates that the recordings had before they were resampled, in Hz."""
        return tuple(sorted({x.sample_rate for x in self.origins if x.sample_rate}))

    def checksums(self) -> dict[str, str]:
        """Each recording's SHA-256, over its samples and all that is said about them."""

        def checksum(x: Recording) -> str:
            about = (x.label, x.sample_rate, x.sensors, x.condition, x.split, x.fault, x.size)
            digest = hashlib.sha256(repr(about).encode())
            digest.update(np.ascontiguousarray(x.signal).data)
            return digest.hexdigest()

        return {x.name: checksum(x) for x in self.recordings}


def load(data: Data, recordings: Sequence[Recording] | None) -> Dataset:
    """Reads the dataset that a config names, or checks the `recordings` that stand in for it."""
    if (recordings is None) == (data.dataset == "arrays"):
        raise InputError(
            "This config was trained on arrays. Pass them to gearjax.run as recordings."
        )
    recordings = _call_dataset(data) if recordings is None else adopt(recordings, data.sensors)
    by_position = any(isinstance(sensor, int) for sensor in data.sensors)
    dataset = assemble(recordings, by_position, data.sample_rate, data.resample_to)
    copies.refuse_copied_recordings(dataset.recordings, dataset.places)
    return dataset


def _call_dataset(data: Data) -> list[Recording]:
    """A dataset's function gets the keys that are set, and names those that apply to it."""
    target = DATASETS.get(data.dataset, data.dataset)
    function = plugins.resolve(target)
    with blaming(f"The dataset {target} failed", "It must return a list of gearjax.Recording."):
        accepted = inspect.signature(function).parameters
        keys = {"root", "loads", "speeds"}
        if "read_options" not in accepted:
            keys |= ReadOptions.model_fields.keys() - {"sample_rate"}
        given = data.model_dump(mode="json", include=keys | {"sensors"}, exclude_defaults=True)
        for name in given.keys() - accepted.keys() - {"sensors"}:
            raise InputError(
                f"data.{name} does not apply to {target.partition(':')[2]}. Leave it out."
            )
        offered = given | dict(seed=data.seed, read_options=data)
        recordings = list(function(**{name: offered[name] for name in offered if name in accepted}))
    return adopt(recordings, () if "sensors" in accepted else data.sensors)


def adopt(recordings: Sequence[Recording], sensors: Sensors) -> list[Recording]:
    """Checks recordings that did not come from a file as if they had, and chooses sensors."""
    adopted, first = [], None
    for index, x in enumerate(recordings):
        if not isinstance(x, Recording):
            raise InputError(f"Recording {index} is a {type(x).__name__}. Use gearjax.Recording.")
        label = label_text(x.name or f"recording {index}", x.label)
        x = replace(
            x, label=label, condition=str(x.condition), fault=str(x.fault), size=str(x.size)
        )
        if x.columns and not sensors:
            adopted.append(x)
            continue
        channels = Channels.of(x.name or f"recording {index}", x.signal, x.sensors)
        first = first or channels
        adopted.append(
            channels.choose(
                as_in(first, channels, sensors),
                x.label,
                sample_rate=x.sample_rate,
                condition=x.condition,
                split=x.split,
                fault=x.fault,
                size=x.size,
            )
        )
    return adopted


def assemble(
    recordings: Sequence[Recording],
    by_position: bool = False,
    sample_rate: float | None = None,
    resample_to: float | None = None,
) -> Dataset:
    """Checks the recordings as a whole, and resamples them to `resample_to` or the lowest rate."""
    recordings = sorted(recordings, key=lambda x: not x.label)
    labels = list(dict.fromkeys(x.label for x in recordings if x.label))
    if len(labels) < 2:
        if recordings and not recordings[-1].label:
            raise InputError(f"{recordings[-1].name} has no label. Label at least two classes.")
        raise InputError(f"The data has the classes {labels}. Give recordings of at least two.")
    names = paths.short_names([x.name for x in recordings])
    recordings = [replace(x, name=name) for x, name in zip(recordings, names, strict=True)]
    name, count = Counter(x.name for x in recordings).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two recordings are named {name}. Give each a name of its own.")
    own_sensors = [x.sensors for x in recordings]
    recordings = aligned(recordings, by_position)
    copies.refuse_copied_sensors(recordings)

    own_rates = rates.source_rates(recordings, sample_rate, resample_to)
    if not own_rates:
        origins = [Origin(sensors, None) for sensors in own_sensors]
        return Dataset(recordings, origins, overlap.find(recordings))
    origins = list(map(Origin, own_sensors, own_rates))
    return _at_one_rate(recordings, origins, own_rates, float(resample_to or min(own_rates)))


def _at_one_rate(
    recordings: Sequence[Recording], origins: list[Origin], own_rates: list[float], target: float
) -> Dataset:
    ratios = [rates.ratio(rate, target) for rate in own_rates]
    size = sum(x.signal.nbytes * ratio for x, ratio in zip(recordings, ratios, strict=True))
    limits.require_host_memory(float(size), "Resampling", "Lower data.resample_to.")
    band = rates.common_band(own_rates, target)
    levelled = rates.level_shows_rate(recordings, own_rates)

    def resampled(x: Recording, rate: float) -> Recording:
        signal = rates.resample(x.signal, rate, target, band, levelled)
        return replace(x, signal=signal, sample_rate=target)

    # The search comes first: once resampled, a trimmed copy no longer has the same samples.
    places = overlap.find(recordings)
    for index, (timeline, start) in places.items():
        if start is not None:
            places[index] = overlap.Place(timeline, round(start * ratios[index]))
    recordings = devices.in_threads(resampled, recordings, own_rates)
    return Dataset(recordings, origins, places, target, band, levelled)
