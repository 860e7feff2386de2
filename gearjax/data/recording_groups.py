"""Groups the recordings that share samples, and cuts groups so that no sample is in two parts.

Most groups are one recording. Trimmed copies, or windows that were cut with overlap, form larger
ones. `overlap.find` has placed those on a common timeline, along which they are cut here.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gearjax.data.overlap import Places, place_of


class TimeBlock(NamedTuple):
    """Samples `start` to `stop` of a recording, given by its index."""

    recording: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


Group = list[TimeBlock]  # one block, or several that share samples


class _Span(NamedTuple):
    """A stretch of a timeline, in samples."""

    timeline: int
    start: float
    stop: float


def group(blocks: Iterable[TimeBlock], places: Places) -> list[Group]:
    """Groups the blocks that overlap. The groups keep the order of their first recordings."""
    groups: list[Group] = []
    reach = (-1, -math.inf)
    for (timeline, start, stop), block in sorted((_span(x, places), x) for x in blocks):
        if (timeline, start) >= reach:
            groups.append([])
        groups[-1].append(block)
        reach = max(reach, (timeline, stop))
    return sorted(map(sorted, groups))


def cut(own: Group, places: Places, shares: Sequence[float], window: int) -> list[list[TimeBlock]]:
    """Cuts a group of whole recordings in time, into one part for each share.

    Pieces that are shorter than `window` samples are dropped.
    """
    offsets = [place_of(places, block.recording).start or 0 for block in own]
    first = min(offsets)
    last = max(offset + block.stop for block, offset in zip(own, offsets, strict=True))
    edges = first + np.round(np.cumsum([0, *shares]) / sum(shares) * (last - first)).astype(int)
    parts = []
    for start, stop in itertools.pairwise(edges.tolist()):
        pieces = [
            TimeBlock(block.recording, max(0, start - offset), min(block.stop, stop - offset))
            for block, offset in zip(own, offsets, strict=True)
        ]
        # If every piece is too short, the longest stays, so that a later error can name it.
        shortest = min(window, max(x.size for x in pieces))
        parts.append([x for x in pieces if x.size >= shortest])
    return parts


def hold_back(
    groups: list[Group], places: Places, shares: Sequence[float], window: int, both: bool = True
) -> tuple[list[TimeBlock], list[TimeBlock]]:
    """Divides the groups into a kept and a held-back part, in the ratio of the two `shares`.

    Each group is cut in time. If that would leave a piece shorter than a window, the group goes
    whole to one part. With `both=False`, the held-back pieces may be shorter than a window.
    """
    kept: list[TimeBlock] = []
    held: list[TimeBlock] = []
    short = []
    for own in groups:
        first, last = cut(own, places, shares, window)
        if min(x.size for x in (first + last if both else first)) >= window:
            kept += first
            held += last
        else:
            short.append(own)
    every = max(2, round(sum(shares) / shares[1]))
    for number, own in enumerate(short, 1):
        (kept if number % every else held).extend(own)
    return kept, held


def without(
    blocks: list[TimeBlock], others: list[TimeBlock], places: Places, window: int
) -> list[TimeBlock]:
    """The blocks without the samples that the others hold. Pieces under a window are dropped."""
    if not places and not {x.recording for x in blocks} & {x.recording for x in others}:
        return blocks
    held = _covered(others, places)
    kept = []
    for block in blocks:
        span = _span(block, places)
        shared = _meeting(span, held)
        # A spliced recording cannot be trimmed. It stays, and the check for leaks then names it.
        if not shared or math.isinf(span.stop):
            kept.append(block)
            continue
        offset = span.start - block.start
        starts = [span.start, *(x.stop for x in shared)]
        stops = [*(x.start for x in shared), span.stop]
        for start, stop in zip(starts, stops, strict=True):
            if stop - start >= window:
                kept.append(TimeBlock(block.recording, int(start - offset), int(stop - offset)))
    return kept


def shared_pair(
    blocks: list[TimeBlock], others: list[TimeBlock], places: Places
) -> list[TimeBlock]:
    """A block of each list that may hold the same samples; empty if there are none."""
    held = _covered(others, places)
    for block in blocks:
        span = _span(block, places)
        if _meeting(span, held):
            return [block, next(x for x in others if _meeting(_span(x, places), [span]))]
    return []


def _span(block: TimeBlock, places: Places) -> _Span:
    timeline, offset = place_of(places, block.recording)
    if offset is None:  # spliced: any of its samples may be anywhere
        return _Span(timeline, -math.inf, math.inf)
    return _Span(timeline, offset + block.start, offset + block.stop)


def _covered(blocks: list[TimeBlock], places: Places) -> list[_Span]:
    """The stretches of timelines that the blocks cover, sorted and without overlap."""
    covered = []
    for own in group(blocks, places):
        timelines, starts, stops = zip(*(_span(x, places) for x in own), strict=True)
        covered.append(_Span(timelines[0], min(starts), max(stops)))
    return sorted(covered)


def _meeting(span: _Span, covered: list[_Span]) -> list[_Span]:
    """Those spans of `covered` that overlap the given one."""
    timeline, start, stop = span
    first = bisect.bisect_right(covered, (timeline, start), key=lambda x: (x.timeline, x.stop))
    last = bisect.bisect_left(covered, (timeline, stop), key=lambda x: (x.timeline, x.start))
    return covered[first:last]
