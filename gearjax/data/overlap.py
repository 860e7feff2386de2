"""Finds recordings that share samples, so that a split can keep them from leaking into a test.

Recordings that were cut from one measurement are laid on one timeline, each at its start. One that
fits no single start, such as a file joined from several pieces, is called spliced.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gearjax.data import copies, overlap_search
from gearjax.data.recording import Recording

_PATIENCE = 4  # after this many false matches, a recording is taken to be periodic and is given up


class Place(NamedTuple):
    """Where a recording lies among those that it shares samples with."""

    timeline: int  # the lowest index among those recordings
    start: int | None  # its first sample's time; None if it was spliced, and has no single place


Places = Mapping[int, Place]  # by a recording's index; one that shares nothing is absent


def place_of(places: Places, recording: int) -> Place:
    return places.get(recording, Place(recording, 0))


def find(recordings: Sequence[Recording]) -> dict[int, Place]:
    """Searches every sensor for shared samples, in time proportional to their number."""
    timelines = _Timelines(recordings)
    for first, second in _identical(recordings):
        timelines.join(first, second, 0)
    with threadpool_limits(1):
        # The fastest sensors go first, since they place a copy most exactly.
        strides = recordings[0].strides or [1] * len(recordings[0].signal)
        for stride, sensor in sorted(zip(strides, range(len(strides)), strict=True)):
            _join_matches([x.signal[sensor, ::stride] for x in recordings], stride, timelines)
    return timelines.places()


def _identical(recordings: Sequence[Recording]) -> list[tuple[int, int]]:
    """The pairs of exact copies. Unlike partial copies, these count even if they are periodic."""
    firsts: dict[tuple, int] = {}
    pairs = []
    for index, x in enumerate(recordings):
        stride = 1 + x.signal.shape[1] // 256
        first = firsts.setdefault((x.signal.shape, x.signal[:, ::stride].tobytes()), index)
        if first != index and np.array_equal(recordings[first].signal, x.signal):
            pairs.append((first, index))
    return pairs


def _join_matches(signals: Sequence[np.ndarray], stride: int, timelines: "_Timelines") -> None:
    failures: Counter[int] = Counter()
    for first, second, shift, at in overlap_search.candidates(signals):
        hopeless = min(failures[first], failures[second]) >= _PATIENCE
        if hopeless or timelines.implies(first, second, stride * shift, stride):
            continue
        if overlap_search.confirms(signals[first], signals[second], shift, at):
            timelines.join(first, second, stride * shift)
        else:
            failures.update([first, second])


class _Timelines:
    """The sets of recordings that are known to share samples, with each one's start.

    A match says that sample t of the first recording is sample t + shift of the second.
    """

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self._members = [[index] for index in range(len(recordings))]  # a set shares one list
        self._start = [0] * len(recordings)
        self._spliced = [False] * len(recordings)

    def implies(self, first: int, second: int, shift: int, stride: int) -> bool:
        """Whether earlier matches already say the same, to within one sample of that sensor."""
        in_place = abs(self._start[second] + shift - self._start[first]) < stride
        joined = self._members[first] is self._members[second]
        return joined and (in_place or self._spliced[first])

    def join(self, first: int, second: int, shift: int) -> None:
        a, b = self._recordings[first], self._recordings[second]
        copies.refuse_two_labels(a, b, shift)
        if len(self._members[first]) < len(self._members[second]):
            first, second, shift = second, first, -shift
        kept, moved = self._members[first], self._members[second]
        move = self._start[first] - shift - self._start[second]
        contradicts = kept is moved or a.sample_rate != b.sample_rate
        if kept is not moved:
            for index in moved:
                self._start[index] += move
                self._members[index] = kept
            kept.extend(moved)
        if contradicts or self._spliced[first] != self._spliced[second]:
            for index in kept:
                self._spliced[index] = True

    def places(self) -> dict[int, Place]:
        places = {}
        for first, members in enumerate(self._members):
            if len(members) > 1 and first not in places:
                for index in members:
                    start = self._start[index] - self._start[first]
                    places[index] = Place(first, None if self._spliced[index] else start)
        return dict(sorted(places.items()))
