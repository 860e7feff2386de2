"""Lays recordings that share samples on one timeline, so that a split can treat them as one."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gearjax.data import search, sensors
from gearjax.data.recording import Recording
from gearjax.errors import InputError

_NEARLY_ALL = 0.95
_PATIENCE = 4  # false matches after which a recording is taken to be periodic


class Place(NamedTuple):
    """Where a recording lies among those that it shares samples with."""

    timeline: int  # the index of the first of them
    start: int | None  # in samples; None if they were spliced, so that no one order fits


Places = Mapping[int, Place]  # by a recording's index; one that shares nothing is absent


def place_of(places: Places, recording: int) -> Place:
    return places.get(recording, Place(recording, 0))


def find(recordings: Sequence[Recording]) -> dict[int, Place]:
    """From the samples alone, in time proportional to their number."""
    timelines = _Timelines(recordings)
    for first, second in _identical(recordings):
        timelines.join(first, second, 0)
    with threadpool_limits(1):
        for sensor in range(len(recordings[0].signal)):
            _join_matches([x.signal[sensor] for x in recordings], timelines)
    return timelines.places()


def refuse_duplicates(recordings: Sequence[Recording], places: Places) -> None:
    """A copy of nearly all of a recording adds nothing, and would pass for a second measurement."""
    spans = sorted(
        (place.timeline, place.start, -recordings[index].signal.shape[1], index)
        for index, place in places.items()
        if place.start is not None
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


def _identical(recordings: Sequence[Recording]) -> list[tuple[int, int]]:
    """Exact copies, which count even if they are periodic."""
    firsts: dict[tuple, int] = {}
    pairs = []
    for index, x in enumerate(recordings):
        stride = 1 + x.signal.shape[1] // 256
        first = firsts.setdefault((x.signal.shape, x.signal[:, ::stride].tobytes()), index)
        if first != index and np.array_equal(recordings[first].signal, x.signal):
            pairs.append((first, index))
    return pairs


def _join_matches(signals: Sequence[np.ndarray], timelines: "_Timelines") -> None:
    failures: Counter[int] = Counter()
    for first, second, shift, at in search.candidates(signals):
        hopeless = min(failures[first], failures[second]) >= _PATIENCE
        if hopeless or timelines.implies(first, second, shift):
            continue
        if search.confirms(signals[first], signals[second], shift, at):
            timelines.join(first, second, shift)
        else:
            failures.update([first, second])


class _Timelines:
    """Disjoint sets of recordings. In a match, sample t of the first is t + shift of the second."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self._members = [[index] for index in range(len(recordings))]  # a set shares one list
        self._start = [0] * len(recordings)
        self._spliced = [False] * len(recordings)

    def implies(self, first: int, second: int, shift: int) -> bool:
        """Whether the match would add nothing."""
        in_place = self._start[first] == self._start[second] + shift
        joined = self._members[first] is self._members[second]
        return joined and (in_place or self._spliced[first])

    def join(self, first: int, second: int, shift: int) -> None:
        a, b = self._recordings[first], self._recordings[second]
        _refuse_two_labels(a, b, shift)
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


def _refuse_two_labels(a: Recording, b: Recording, shift: int) -> None:
    """Neighbouring windows may differ in class; a recording and its copy may not."""
    if a.label == b.label or not (a.label and b.label):
        return
    lengths = a.signal.shape[1], b.signal.shape[1]
    start, stop = max(0, -shift), min(lengths[0], lengths[1] - shift)
    rows = zip(a.signal[:, start:stop], b.signal[:, start + shift : stop + shift], strict=True)
    if stop - start == min(lengths) and all(sensors.copies(np.stack(pair)) for pair in rows):
        raise InputError(
            f"{a.name} ({a.label}) and {b.name} ({b.label}) are the same recording: it would be "
            "in two classes. Remove one."
        )
