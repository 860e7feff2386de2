"""Loads recordings, brings them to one rate and one order of sensors, and checks them."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gearjax.config import paths, plugins
from gearjax.config.sections import DATASETS, Data
from gearjax.data import context, copies, overlap, rates
from gearjax.data.recording import Channels, Recording, Sensors, label_text
from gearjax.data.sensors import aligned, as_in
from gearjax.errors import InputError, blaming
from gearjax.runtime import devices, limits


class Origin(NamedTuple):
    """What a recording was like before it was brought into line with the others."""

    sensors: tuple[str, ...]  # by its own names, in its own order
    sample_rate: float | None  # Hz
    stated_rate: float | None = None  # what its own clock said, which may have been overruled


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
    def strides(self) -> tuple[int, ...]:
        """`sample_rate` over each sensor's own rate; empty if they all have one rate."""
        return self.recordings[0].strides

    @property
    def order_names(self) -> tuple[str, ...]:
        """The orders that every recording has, in the order of the alphabet."""
        return tuple(sorted(set.intersection(*(set(x.orders) for x in self.recordings))))

    @property
    def source_rates(self) -> tuple[float, ...]:
        """The different rates that the recordings had before they were resampled, in Hz."""
        return tuple(sorted({x.sample_rate for x in self.origins if x.sample_rate}))

    @property
    def overruled(self) -> tuple[tuple[float, float], ...]:
        """Each rate that some recordings stated wrongly, with the true one, in Hz."""
        pairs = {(x.stated_rate, x.sample_rate) for x in self.origins}
        wrong = ((said, true) for said, true in pairs if said and true and said != true)
        return tuple(sorted(x for x in wrong if x[0] not in self.source_rates))

    def checksums(self) -> dict[str, str]:
        """Each recording's SHA-256, over its samples and all that is said about them."""

        def checksum(x: Recording) -> str:
            about = (x.label, x.sample_rate, x.sensors, x.condition, x.split, x.fault, x.size)
            digest = hashlib.sha256(repr(about).encode())
            for values in (x.signal, *x.side.values(), np.array(x.strides, "i8")):
                digest.update(np.ascontiguousarray(values).data)
            return digest.hexdigest()

        return {x.name: checksum(x) for x in self.recordings}


def load(data: Data, recordings: Sequence[Recording] | None) -> Dataset:
    """Reads the dataset that a config names, or checks the `recordings` that stand in for it."""
    if (recordings is None) == (data.dataset == "arrays"):
        raise InputError(
            "This config was trained on arrays. Pass them to gearjax.run as recordings."
        )
    if recordings is None:
        recordings = _call_dataset(data)
    else:
        recordings = adopt(recordings, data.sensors, data.side_columns)
    recordings = [context.completed(x, data) for x in recordings]
    by_position = any(isinstance(sensor, int) for sensor in data.sensors)
    dataset = assemble(recordings, by_position, data.sample_rate, data.resample_to, data.band)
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
            keys |= {"layout", "label_column", "decimal", "encoding"}
        given = data.model_dump(mode="json", include=keys | {"sensors"}, exclude_defaults=True)
        for name in given.keys() - accepted.keys() - {"sensors"}:
            raise InputError(
                f"data.{name} does not apply to {target.partition(':')[2]}. Leave it out."
            )
        offered = given | dict(seed=data.seed, read_options=data)
        recordings = list(function(**{name: offered[name] for name in offered if name in accepted}))
    return adopt(recordings, () if "sensors" in accepted else data.sensors, data.side_columns)


def adopt(
    recordings: Sequence[Recording], sensors: Sensors, side: Sequence[str] = ()
) -> list[Recording]:
    """Checks recordings that did not come from a file as if they had, and chooses sensors."""
    adopted, first = [], None
    for index, x in enumerate(recordings):
        if not isinstance(x, Recording):
            raise InputError(f"Recording {index} is a {type(x).__name__}. Use gearjax.Recording.")
        label = label_text(x.name or f"recording {index}", x.label)
        x = replace(
            x, label=label, condition=str(x.condition), fault=str(x.fault), size=str(x.size)
        )
        if x.columns and not sensors and not set(side) & set(x.sensors):
            adopted.append(x)
            continue
        channels = Channels.of_recording(x.name or f"recording {index}", x)
        first = first or channels
        chosen = as_in(first, channels, sensors)
        own = channels.choose(
            chosen, x.label, None if x.strides else x.sample_rate, side=side, **x.details
        )
        adopted.append(own)
    return adopted


def assemble(
    recordings: Sequence[Recording],
    by_position: bool = False,
    sample_rate: float | None = None,
    resample_to: float | None = None,
    band: str = "common",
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
    origins = list(map(Origin, own_sensors, own_rates, [x.sample_rate for x in recordings]))
    if any(x.strides for x in recordings):
        return _at_unlike_rates(recordings, origins, own_rates, resample_to)
    target = resample_to or (min(own_rates) if band == "common" else max(own_rates))
    return _at_one_rate(recordings, origins, own_rates, float(target), band == "common")


def _at_one_rate(
    recordings: Sequence[Recording],
    origins: list[Origin],
    own_rates: list[float],
    target: float,
    hides_rates: bool,
) -> Dataset:
    ratios = [rates.ratio(rate, target) for rate in own_rates]
    size = sum(x.signal.nbytes * ratio for x, ratio in zip(recordings, ratios, strict=True))
    limits.require_host_memory(float(size), "Resampling", "Lower data.resample_to.")
    band = rates.common_band(own_rates, target) if hides_rates else None
    levelled = hides_rates and rates.level_shows_rate(recordings, own_rates)

    def resampled(x: Recording, rate: float) -> Recording:
        signal = rates.resample(x.signal, rate, target, band, levelled)
        return replace(x, signal=signal, sample_rate=target)

    # The search comes first: once resampled, a trimmed copy no longer has the same samples.
    places = _rescaled(overlap.find(recordings), ratios)
    recordings = devices.in_threads(resampled, recordings, own_rates)
    return Dataset(recordings, origins, places, target, band, levelled)


def _at_unlike_rates(
    recordings: Sequence[Recording], origins: list[Origin], tops: list[float], highest: float | None
) -> Dataset:
    """`tops` are the rates of each one's fastest sensor. Only rates above `highest` change."""
    recordings = [replace(x, sample_rate=top) for x, top in zip(recordings, tops, strict=True)]
    first, wanted = recordings[0], rates.of_sensors(recordings[0])
    for x in recordings:
        if x.strides != first.strides or not np.allclose(rates.of_sensors(x), wanted, 1e-3):
            raise InputError(
                f"{x.name} has its sensors at {rates.listed(rates.of_sensors(x))} Hz, and "
                f"{first.name} at {rates.listed(wanted)} Hz. Where sensors have rates of their "
                "own, each must keep its rate in all recordings. Resample the others."
            )
    places: overlap.Places = overlap.find(recordings)
    if highest and highest < tops[0]:
        lowered = np.minimum(wanted, highest).tolist()
        recordings = devices.in_threads(lambda x: rates.each_to(x, lowered), recordings)
        places = _rescaled(places, [highest / tops[0]] * len(recordings))
    return Dataset(recordings, origins, places, recordings[0].sample_rate)


def _rescaled(places: overlap.Places, ratios: Sequence[Any]) -> overlap.Places:
    """The places after each recording's samples were multiplied in number by its ratio."""
    return {
        index: overlap.Place(timeline, start and round(start * ratios[index]))
        for index, (timeline, start) in places.items()
    }
