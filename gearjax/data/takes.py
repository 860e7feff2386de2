"""Blocks of recordings, and how those that share samples are grouped, cut and kept apart."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gearjax.data.overlap import Places, place_of


class Block(NamedTuple):
    """Samples `start` to `stop` of a recording, given by its index."""

    recording: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


Take = list[Block]  # a recording, or several that share samples


class _Span(NamedTuple):
    """A stretch of a timeline, in samples."""

    timeline: int
    start: float
    stop: float


def group(blocks: Iterable[Block], places: Places) -> list[Take]:
    """Joins blocks that overlap. Takes keep the order of their first recordings."""
    takes: list[Take] = []
    reach = (-1, -math.inf)
    for (timeline, start, stop), block in sorted((_span(x, places), x) for x in blocks):
        if (timeline, start) >= reach:
            takes.append([])
        takes[-1].append(block)
        reach = max(reach, (timeline, stop))
    return sorted(map(sorted, takes))


def cut(take: Take, places: Places, shares: Sequence[float], window: int) -> list[list[Block]]:
    """Cuts a take of whole recordings in time, by the shares. Scraps are dropped."""
    offsets = [place_of(places, block.recording).start or 0 for block in take]
    first = min(offsets)
    last = max(offset + block.stop for block, offset in zip(take, offsets, strict=True))
    edges = first + np.round(np.cumsum([0, *shares]) / sum(shares) * (last - first)).astype(int)
    parts = []
    for start, stop in itertools.pairwise(edges.tolist()):
        pieces = [
            Block(block.recording, max(0, start - offset), min(block.stop, stop - offset))
            for block, offset in zip(take, offsets, strict=True)
        ]
        # If all are scraps the longest stays, to be refused by name when windows are cut.
        shortest = min(window, max(x.size for x in pieces))
        parts.append([x for x in pieces if x.size >= shortest])
    return parts


def hold_back(
    takes: list[Take], places: Places, shares: Sequence[float], window: int, both: bool = True
) -> tuple[list[Block], list[Block]]:
    """Divides takes in two by the shares: in time or, if they are too short for that, whole.

    `both` says that windows will be cut from the second part too.
    """
    kept: list[Block] = []
    held: list[Block] = []
    short = []
    for take in takes:
        first, last = cut(take, places, shares, window)
        if min(x.size for x in (first + last if both else first)) >= window:
            kept += first
            held += last
        else:
            short.append(take)
    every = max(2, round(sum(shares) / shares[1]))
    for number, take in enumerate(short, 1):
        (kept if number % every else held).extend(take)
    return kept, held


def without(blocks: list[Block], others: list[Block], places: Places, window: int) -> list[Block]:
    """The blocks, less the samples that the others hold, and less the scraps that this leaves."""
    if not places and not {x.recording for x in blocks} & {x.recording for x in others}:
        return blocks
    held = _covered(others, places)
    kept = []
    for block in blocks:
        span = _span(block, places)
        shared = _meeting(span, held)
        if not shared or math.isinf(span.stop):  # a spliced one stays, to be refused by name
            kept.append(block)
            continue
        offset = span.start - block.start
        starts = [span.start, *(x.stop for x in shared)]
        stops = [*(x.start for x in shared), span.stop]
        for start, stop in zip(starts, stops, strict=True):
            if stop - start >= window:
                kept.append(Block(block.recording, int(start - offset), int(stop - offset)))
    return kept


def shared_pair(blocks: list[Block], others: list[Block], places: Places) -> list[Block]:
    """A block of each list that may hold the same samples; empty if there are none."""
    held = _covered(others, places)
    for block in blocks:
        span = _span(block, places)
        if _meeting(span, held):
            return [block, next(x for x in others if _meeting(_span(x, places), [span]))]
    return []


def _span(block: Block, places: Places) -> _Span:
    timeline, offset = place_of(places, block.recording)
    if offset is None:  # spliced: any of its samples may be anywhere
        return _Span(timeline, -math.inf, math.inf)
    return _Span(timeline, offset + block.start, offset + block.stop)


def _covered(blocks: list[Block], places: Places) -> list[_Span]:
    """Sorted and disjoint."""
    covered = []
    for take in group(blocks, places):
        timelines, starts, stops = zip(*(_span(x, places) for x in take), strict=True)
        covered.append(_Span(timelines[0], min(starts), max(stops)))
    return sorted(covered)


def _meeting(span: _Span, covered: list[_Span]) -> list[_Span]:
    """Those of the sorted, disjoint spans that overlap one."""
    timeline, start, stop = span
    first = bisect.bisect_right(covered, (timeline, start), key=lambda x: (x.timeline, x.stop))
    last = bisect.bisect_left(covered, (timeline, stop), key=lambda x: (x.timeline, x.start))
    return covered[first:last]
