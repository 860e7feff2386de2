"""Makes each sensor the same one in every recording, and refuses sensors that are copies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from gearjax.data.recording import Channels, Recording, Sensors, unnamed
from gearjax.errors import InputError

_SAME = 0.99999  # correlation above which two signals are one, up to gain and rounding
_COMPARED = 2**16  # samples


def as_in(first: Channels, channels: Channels, sensors: Sensors) -> Sensors:
    """Positions count in the first file: another that has the columns there gives them by name."""
    names = [first.find(sensor) for sensor in sensors]
    held = {name.casefold() for name in channels.samples}
    return names if held.issuperset(name.casefold() for name in names) else sensors


def lone_array(columns: Sequence[str]) -> bool:
    """Whether they are one vector or matrix, whose name tells no sensor from another."""
    stem = columns[0].removesuffix("_0")
    numbered = tuple(f"{stem}_{position}" for position in range(len(columns)))
    return len(columns) == 1 or tuple(columns) in (numbered, unnamed(len(columns)))


def aligned(recordings: Sequence[Recording], by_position: bool) -> list[Recording]:
    """With the first one's sensors, in its order. Names decide wherever they are the same."""
    layouts = {(x.columns or x.sensors, x.sensors) for x in recordings}
    positions = {tuple(name in chosen for name in columns) for columns, chosen in layouts}
    lone = len(positions) == 1 and all(lone_array(columns) for columns, _ in layouts)
    return [_ordered_like(recordings[0], x, by_position or lone) for x in recordings]


def _ordered_like(first: Recording, recording: Recording, by_position: bool) -> Recording:
    ours, theirs = ([name.casefold() for name in x.sensors] for x in (first, recording))
    if ours != theirs and sorted(ours) == sorted(theirs):
        order = [theirs.index(name) for name in ours]
        return replace(recording, signal=recording.signal[order], sensors=first.sensors)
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


def refuse_copies(recordings: Sequence[Recording]) -> None:
    # These products are small, and BLAS threads that wait for a busy core take seconds.
    with threadpool_limits(1):
        for x in recordings:
            if pairs := copies(x.signal):
                name, other = (x.sensors[index] for index in pairs[0])
                raise InputError(
                    f"{x.name}: sensors {name} and {other} are copies of each other, so they are "
                    "one sensor and could give the class away. Choose one of them with "
                    "data.sensors."
                )


def copies(signals: np.ndarray) -> list[list[int]]:
    """The pairs of rows of (rows, time) that are the same, up to gain, offset and rounding."""
    if len(signals) < 2:
        return []
    changing = (signals[:, 1:] != signals[:, :-1]).any(0)  # silence shows nothing either way
    head = signals[:, np.flatnonzero(changing)[:_COMPARED]].astype(np.float64)
    if not head.size:
        return []
    head -= head.mean(1, keepdims=True)
    head /= np.maximum(np.linalg.norm(head, axis=1, keepdims=True), 1e-300)
    correlation = head @ head.T

    def spread(x: np.ndarray) -> float:
        return float(np.ptp(np.quantile(x, [0.25, 0.75])))

    # One large step or click in both rows is enough to make them correlate. In true copies the
    # ordinary samples agree too.
    return [
        [a, b]
        for a, b in np.argwhere(np.triu(np.abs(correlation) > _SAME, 1)).tolist()
        if spread(head[a] - head[b] / correlation[a, b]) <= spread(head[a]) / 2 + 1e-9
    ]
