"""Refuses a sensor or a recording that is only a copy of another."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from gearjax.data.recording import Recording
from gearjax.errors import InputError

_SAME = 0.99999  # correlation above which two signals are one, up to gain and rounding
_COMPARED = 2**16  # at most this many samples are compared
_NEARLY_ALL = 0.95  # an excerpt with this share of a recording counts as a copy of it


def refuse_copied_sensors(recordings: Sequence[Recording]) -> None:
    # These products are small, and BLAS threads that wait for a busy core take seconds.
    with threadpool_limits(1):
        for x in recordings:
            if found := pairs(x.signal):
                name, other = (x.sensors[index] for index in found[0])
                raise InputError(
                    f"{x.name}: sensors {name} and {other} are copies of each other, so they are "
                    "one sensor and could give the class away. Choose one of them with "
                    "data.sensors."
                )


def pairs(signals: np.ndarray) -> list[list[int]]:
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


def refuse_copied_recordings(
    recordings: Sequence[Recording], places: Mapping[int, tuple[int, int | None]]
) -> None:
    """Refuses a copy of all or nearly all of a recording, which would pass for a new measurement.

    `places` is what `overlap.find` returns.
    """
    spans = sorted(
        (timeline, start, -recordings[index].signal.shape[1], index)
        for index, (timeline, start) in places.items()
        if start is not None
    )
    for (timeline, start, _, first), (other, later, _, second) in itertools.pairwise(spans):
        whole, copy = recordings[first], recordings[second]
        length, copied = whole.signal.shape[1], copy.signal.shape[1]
        inside = timeline == other and later + copied <= start + length
        if inside and copied >= _NEARLY_ALL * length and whole.label == copy.label:
            raise InputError(
                f"{copy.name} is a copy of {whole.name}, so the same recording is there twice. "
                "Remove one."
            )


def refuse_two_labels(a: Recording, b: Recording, shift: int) -> None:
    """Refuses two overlapping recordings with different labels, if one lies wholly in the other.

    Sample t of `a` is sample t + shift of `b`. A partial overlap is allowed, since neighbouring
    windows of one measurement may belong to different classes.
    """
    if a.label == b.label or not (a.label and b.label):
        return
    lengths = a.signal.shape[1], b.signal.shape[1]
    start, stop = max(0, -shift), min(lengths[0], lengths[1] - shift)
    rows = zip(a.signal[:, start:stop], b.signal[:, start + shift : stop + shift], strict=True)
    if stop - start == min(lengths) and all(pairs(np.stack(two)) for two in rows):
        raise InputError(
            f"{a.name} ({a.label}) and {b.name} ({b.label}) are the same recording: it would be "
            "in two classes. Remove one."
        )
