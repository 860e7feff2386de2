"""Makes each sensor the same one in every recording, whatever order or names the files have."""

from collections.abc import Sequence
from dataclasses import replace

from gearjax.data.recording import Channels, Recording, Sensors, unnamed
from gearjax.errors import InputError


def as_in(first: Channels, channels: Channels, sensors: Sensors) -> Sensors:
    """The chosen `sensors`, for use on another file's `channels`.

    Positions refer to the `first` file. If this file has the same names, those are returned, so
    that the order of its columns does not matter.
    """
    names = [first.find(sensor) for sensor in sensors]
    held = {name.casefold() for name in channels.samples}
    return names if held.issuperset(name.casefold() for name in names) else sensors


def lone_array(columns: Sequence[str]) -> bool:
    """Whether the columns come from one vector or matrix, so that their names mean nothing."""
    stem = columns[0].removesuffix("_0")
    numbered = tuple(f"{stem}_{position}" for position in range(len(columns)))
    return len(columns) == 1 or tuple(columns) in (numbered, unnamed(len(columns)))


def aligned(recordings: Sequence[Recording], by_position: bool) -> list[Recording]:
    """Gives every recording the first one's sensors, in its order: by name wherever names agree."""
    layouts = {(x.columns or x.sensors, x.sensors) for x in recordings}
    positions = {tuple(name in chosen for name in columns) for columns, chosen in layouts}
    lone = len(positions) == 1 and all(lone_array(columns) for columns, _ in layouts)
    return [_ordered_like(recordings[0], x, by_position or lone) for x in recordings]


def _ordered_like(first: Recording, recording: Recording, by_position: bool) -> Recording:
    ours, theirs = ([name.casefold() for name in x.sensors] for x in (first, recording))
    if ours != theirs and sorted(ours) == sorted(theirs):
        order = [theirs.index(name) for name in ours]
        strides = tuple(recording.strides[x] for x in order if recording.strides)
        return replace(
            recording, signal=recording.signal[order], sensors=first.sensors, strides=strides
        )
    if ours == theirs or (by_position and len(ours) == len(theirs)):
        return replace(recording, sensors=first.sensors)
    reasons = dict(recording.left_out + first.left_out)
    why = "".join(
        f" ({x} is {reasons[x]})" for x in first.sensors + recording.sensors if x in reasons
    )
    raise InputError(
        f"{recording.name} has the sensors {', '.join(recording.sensors)}, but {first.name} has "
        f"{', '.join(first.sensors)}{why}. Choose those they share with data.sensors, by name or "
        "position."
    )
