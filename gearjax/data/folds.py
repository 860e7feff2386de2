"""Cross-validation: every sample is tested once, and none is in two splits of a fold."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gearjax.data import splits, takes
from gearjax.data.overlap import Places
from gearjax.data.recording import Recording
from gearjax.data.takes import Block, Take

_log = logging.getLogger(__name__)

Parts = tuple[list[Block], list[Block], list[Block]]  # training, validation, test


def shares(given: Sequence[float], count: int) -> tuple[float, float, float]:
    """A fold tests its part, and divides the rest as `data.shares` would."""
    rest = (1 - 1 / count) / (given[0] + given[1])
    return rest * given[0], rest * given[1], 1 / count


def split_blocks(
    recordings: Sequence[Recording], places: Places, given: Sequence[float], window: int, count: int
) -> list[list[list[Block]]]:
    """The training, validation and test blocks of each of `count` folds.

    A class with a take for every fold is split by whole takes, and any other by blocks of time.
    """
    if any(x.split for x in recordings):
        _log.warning("data.folds tests every recording in turn, whichever split it is marked for.")
    by_class = defaultdict(list)
    for block in splits.whole_blocks(recordings):
        by_class[recordings[block.recording].label].append(block)

    validating = given[1] / (given[0] + given[1])
    turns, scarce = [], []
    for label, blocks in by_class.items():
        own = takes.group(blocks, places)
        if len(own) >= count:
            # Dealt in this order, each condition's takes go to different folds.
            own.sort(key=lambda take: recordings[take[0].recording].condition)
            turns.append(list(_by_take(own, places, validating, window, count)))
        else:
            scarce.append(label)
            turns += [list(_by_time(take, places, validating, window, count)) for take in own]
    if scarce:
        _log.warning(
            "With fewer than %d recordings, these classes are split into folds by time, so that "
            "training and test share recordings: %s.",
            count,
            ", ".join(scarce),
        )

    folds = []
    for parts in zip(*turns, strict=True):
        train, validation, test = (_joined(each) for each in zip(*parts, strict=True))
        # Classes were split apart, but may overlap, as windows at a change of class do.
        validation = takes.without(validation, test, places, window)
        folds.append([takes.without(train, validation + test, places, window), validation, test])
    return folds


def _by_take(
    own: list[Take], places: Places, validating: float, window: int, count: int
) -> Iterator[Parts]:
    hands = [own[fold::count] for fold in range(count)]
    for fold, hand in enumerate(hands):
        rest = list(itertools.chain(*hands[fold + 1 :], *hands[:fold]))
        if len(rest) == 1:
            train, validation = takes.cut(rest[0], places, [1 - validating, validating], window)
        else:
            train, validation = _divided(rest, validating)
        yield train, validation, _joined(hand)


def _by_time(
    take: Take, places: Places, validating: float, window: int, count: int
) -> Iterator[Parts]:
    size = 4 if count == 2 else 1  # pieces a fold: the rest must be divisible
    pieces = takes.cut(take, places, [1] * (count * size), window)
    for start in range(0, len(pieces), size):
        rest = pieces[start + size :] + pieces[:start]
        yield *_divided(rest, validating), _joined(pieces[start : start + size])


def _divided(rest: list[list[Block]], validating: float) -> tuple[list[Block], list[Block]]:
    """Training and validation blocks, from two or more pieces."""
    held = min(max(1, round(len(rest) * validating)), len(rest) - 1)
    return _joined(rest[held:]), _joined(rest[:held])


def _joined(pieces: Sequence[list[Block]]) -> list[Block]:
    return sorted(itertools.chain(*pieces))
