"""Divides recordings among the splits before it cuts windows, so no sample is in two splits."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gearjax.data import recording_groups
from gearjax.data.overlap import Places, place_of
from gearjax.data.recording import Recording
from gearjax.data.recording_groups import Group, TimeBlock
from gearjax.errors import InputError, suggest

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {  # as users write them
    **dict.fromkeys(["training", "train"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["testing", "test", "evaluation", "eval", "holdout"], "test"),
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Windows:
    """Where each window comes from. Every field is (windows,) integers."""

    recording: np.ndarray
    start: np.ndarray
    label: np.ndarray
    block_start: np.ndarray  # augmentation may move a window as far back as this sample
    block_stop: np.ndarray  # and as far on as this one

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: np.ndarray) -> "Windows":
        return Windows(*(getattr(self, x.name)[chosen] for x in fields(self)))

    def cut(self, recordings: Sequence[Recording], length: int) -> np.ndarray:
        """The samples: (windows, sensors, length)."""
        samples = np.empty((len(self), len(recordings[0].signal), length), np.float32)
        for row, recording, start in zip(samples, self.recording, self.start, strict=True):
            row[:] = recordings[recording].signal[:, start : start + length]
        return samples

    def confined(self, length: int) -> "Windows":
        """The same windows, but augmentation may read nothing outside each."""
        return Windows(self.recording, self.start, self.label, self.start, self.start + length)

    def joined(self, other: "Windows") -> "Windows":
        pairs = ((getattr(self, x.name), getattr(other, x.name)) for x in fields(self))
        return Windows(*map(np.concatenate, pairs))

    def spread(self, count: int) -> "Windows":
        """Exactly `count` of the windows, evenly spaced; some are repeated if there are too few."""
        return self[np.arange(count) * len(self) // count]

    @property
    def reach(self) -> int:
        """How many samples these windows, or their augmentation, can read."""
        return sum(block.size for block in self.blocks())

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the windows without their repeats, and each window's place among those."""
        places = np.stack([self.recording, self.start], 1)
        return np.unique(places, return_index=True, return_inverse=True, axis=0)[1:]

    def disjoint(self, length: int, places: Places | None = None) -> int:
        """The most windows that can be picked with no overlap."""
        starts = []
        for recording, start in zip(self.recording.tolist(), self.start.tolist(), strict=True):
            timeline, offset = place_of(places or {}, recording)
            starts.append((timeline, start + (offset or 0)))
        count, free = 0, (-1, 0)
        for timeline, start in sorted(starts):
            if (timeline, start) >= free:
                count, free = count + 1, (timeline, start + length)
        return count

    def blocks(self) -> list[TimeBlock]:
        """The blocks that these windows, or their augmentation, can read."""
        rows = np.stack([self.recording, self.block_start, self.block_stop], 1)
        return [TimeBlock(*row) for row in np.unique(rows, axis=0).tolist()]


@dataclass(frozen=True)
class Fold:
    """The windows that one model is trained, validated and tested on."""

    name: str
    protocol: str
    classes: tuple[str, ...]
    train: Windows
    validation: Windows
    test: Windows
    # Windows of the tested condition that a method may learn from. Their labels are -1.
    target: Windows | None = field(default=None, kw_only=True)
    # Training windows whose labels few_shot or data.train_windows withheld. Their labels are -1.
    withheld: Windows | None = field(default=None, kw_only=True)
    # Training pads its signals to this many samples, so that several folds share one compilation.
    room: int = field(default=0, kw_only=True)
    # Test windows of a class that is not among `classes`, which should be called unknown.
    strangers: Windows | None = field(default=None, kw_only=True)
    # Choices that shaped the fold and that no config key shows. They enter a run's identity.
    decisions: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def parts(self) -> dict[str, Windows]:
        return dict(train=self.train, validation=self.validation, test=self.test)

    @property
    def all_parts(self) -> dict[str, Windows]:
        return self.parts | (dict(unlabelled=self.target) if self.target else {})

    def missing_from(self, part: Windows) -> list[str]:
        """The classes that have no window in one of the splits."""
        return [name for label, name in enumerate(self.classes) if label not in part.label]


def check_classes(key: str, named: Iterable[str], recordings: Sequence[Recording]) -> None:
    """Refuses a name in a config's key that is no recording's class, nor its fault."""
    known = dict.fromkeys(name for x in recordings for name in (x.label, x.fault) if name)
    for name in named:
        if name not in known:
            raise InputError(f"{key} names {name}, which is no class. {suggest(name, known)}")


def whole_blocks(recordings: Sequence[Recording]) -> list[TimeBlock]:
    return [TimeBlock(index, 0, x.signal.shape[1]) for index, x in enumerate(recordings)]


def split_blocks(
    recordings: Sequence[Recording],
    places: Places,
    shares: Sequence[float],
    window: int,
    validates: bool = True,
) -> list[list[TimeBlock]]:
    """The training, validation and test blocks.

    Each class at each condition is split on its own: by whole groups of recordings if it has
    enough, and else in time. `validates` says whether the validation blocks will be used.
    """

    def state(block: TimeBlock) -> tuple[str, str, str]:
        x = recordings[block.recording]
        return x.label, x.condition, x.split

    states = [recording_groups.group(x, places) for x in _grouped(whole_blocks(recordings), state)]
    if not any(x.split for x in recordings):
        return _kept_apart([_by_shares(x, places, shares, window) for x in states], places, window)

    validated = {x.label for x in recordings if x.split == "validation"}
    splits: list[list[TimeBlock]] = [[], [], []]
    for groups in states:
        label, _, split = state(groups[0][0])
        if split not in SPLITS:
            name = recordings[groups[0][0].recording].name
            raise InputError(f"{name} has the split {split!r}. {suggest(split, SPLITS)}")
        if split == "train" and label not in validated:
            train, validation = recording_groups.hold_back(
                groups, places, shares[:2], window, validates
            )
            splits[0] += train
            splits[1] += validation
        else:
            splits[SPLITS.index(split)] += itertools.chain(*groups)
    first = {x.recording: group[0] for groups in states for group in groups for x in group}
    return [sorted(split, key=lambda x: first[x.recording]) for split in splits]


def _by_shares(
    groups: list[Group], places: Places, shares: Sequence[float], window: int
) -> list[list[TimeBlock]]:
    if len(groups) <= 2:
        sizes = _at_least_a_window(shares[: 4 - len(groups)], groups[0], window)
        return [*recording_groups.cut(groups[0], places, sizes, window), *groups[1:]]
    tested = _count(len(groups), shares[2], len(groups) - 2)
    trained = len(groups) - tested - _count(len(groups), shares[1], len(groups) - tested - 1)
    parts = groups[:trained], groups[trained:-tested], groups[-tested:]
    return [list(itertools.chain(*part)) for part in parts]


def _at_least_a_window(shares: Sequence[float], group: Group, window: int) -> Sequence[float]:
    """The shares, unless they leave a split of a short recording less than it has room for."""
    size, parts = group[0].size, len(shares)
    is_tight = parts * window <= size < window * sum(shares) / min(shares)
    if len(group) > 1 or not is_tight:
        return shares
    return [size - (parts - 1) * window, *[window] * (parts - 1)]


def cross_validation_blocks(
    recordings: Sequence[Recording],
    places: Places,
    shares: Sequence[float],
    window: int,
    count: int,
) -> list[list[list[TimeBlock]]]:
    """The training, validation and test blocks of `count` folds, which test every sample once.

    A class with a group of recordings for every fold is split by whole groups, and others in time.
    """
    if any(x.split for x in recordings):
        _log.warning("data.folds tests every recording in turn, whichever split it is marked for.")
    validating = shares[1] / (shares[0] + shares[1])

    def in_turn(hands: list[list[Group]]) -> Iterator[list[list[TimeBlock]]]:
        """Tests each hand of groups once. The groups that follow it validate; the rest train."""
        for fold, hand in enumerate(hands):
            rest = list(itertools.chain(*hands[fold + 1 :], *hands[:fold]))
            if len(rest) == 1:
                seen = recording_groups.cut(rest[0], places, [1 - validating, validating], window)
            else:
                held = _count(len(rest), validating, len(rest) - 1)
                seen = [list(itertools.chain(*x)) for x in (rest[held:], rest[:held])]
            yield [*seen, list(itertools.chain(*hand))]

    turns, scarce = [], []
    for blocks in _grouped(whole_blocks(recordings), lambda x: recordings[x.recording].label):
        groups = recording_groups.group(blocks, places)
        if len(groups) >= count:
            # Dealt in this order, the groups of each condition go to different folds.
            groups.sort(key=lambda group: recordings[group[0].recording].condition)
            turns.append(in_turn([groups[fold::count] for fold in range(count)]))
            continue
        scarce.append(recordings[blocks[0].recording].label)
        size = 4 if count == 2 else 1  # pieces a fold; the untested ones must be two or more
        for group in groups:
            pieces = recording_groups.cut(group, places, [1] * (count * size), window)
            turns.append(in_turn([pieces[at : at + size] for at in range(0, len(pieces), size)]))
    if scarce:
        _log.warning(
            "With fewer than %d recordings, these classes are split into folds by time, so that "
            "training and test share recordings: %s.",
            count,
            ", ".join(scarce),
        )
    return [_kept_apart(x, places, window, sorted) for x in zip(*turns, strict=True)]


def _count(total: int, share: float, most: int) -> int:
    """That share of a total, but at least one and no more than `most`."""
    return min(max(1, round(total * share)), most)


def _kept_apart(
    parts: Sequence[list[list[TimeBlock]]], places: Places, window: int, order: Callable = list
) -> list[list[TimeBlock]]:
    """Joins the splits of several classes. Samples that two splits hold are left to the later one.

    Classes can share samples where the user's windows slide over a change of class.
    """
    train, validation, test = (order(itertools.chain(*x)) for x in zip(*parts, strict=True))
    validation = recording_groups.without(validation, test, places, window)
    return [recording_groups.without(train, validation + test, places, window), validation, test]


def cut_windows(
    recordings: Sequence[Recording],
    blocks: Iterable[TimeBlock],
    label_of: Callable[[Recording], int],
    length: int,
    per_class: int | None = None,
) -> Windows:
    """All disjoint windows of the blocks or, with `per_class`, that many, evenly spread."""
    rows = []
    for group in _grouped(blocks, lambda block: label_of(recordings[block.recording])):
        label = label_of(recordings[group[0].recording])
        sizes = np.array([block.size for block in group])
        if sizes.min() < length:
            raise _too_short(recordings[group[sizes.argmin()].recording], sizes.min(), length)
        counts = np.diff(np.round(np.cumsum([0, *sizes]) * (per_class or 0) / sizes.sum()))
        for block, count in zip(group, counts.astype(int).tolist(), strict=True):
            last = block.size - length
            if count > last + 1:
                raise InputError(
                    f"{recordings[block.recording].name} is too short for {count} different "
                    "windows in one split. Lower data.windows_per_class."
                )
            offsets: Any = range(0, last + 1, length)
            if per_class is not None:
                offsets = np.linspace(0, last, count).round()
            rows += [(block.recording, block.start + x, label, *block[1:]) for x in offsets]
    return Windows(*np.array(rows, int).reshape(-1, 5).T.copy())


def unlabelled_windows(
    recordings: Sequence[Recording],
    blocks: Iterable[TimeBlock],
    length: int,
    count: int | None = None,
) -> Windows:
    """Windows with the label -1. Not even their number or order shows the recordings' labels."""
    return cut_windows(recordings, blocks, lambda x: -1, length, count)


def split_at_random(
    windows: Windows, shares: Sequence[float], length: int, seed: int
) -> list[Windows]:
    """The papers' split: each class's windows are shuffled, whether or not they overlap."""
    random = np.random.default_rng(seed)
    parts = []
    for label in np.unique(windows.label):
        order = random.permutation(np.flatnonzero(windows.label == label))
        parts.append(np.split(order, np.round(np.cumsum(shares[:2]) * len(order)).astype(int)))
    return [
        windows[np.sort(np.concatenate(part))].confined(length) for part in zip(*parts, strict=True)
    ]


def _grouped(
    blocks: Iterable[TimeBlock], key: Callable[[TimeBlock], Hashable]
) -> list[list[TimeBlock]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return list(groups.values())


def _too_short(recording: Recording, size: int, length: int) -> InputError:
    whole = recording.signal.shape[1]
    part = "" if size == whole else f", which leaves one split {size}"
    return InputError(
        f"{recording.name} has {whole} samples{part}: shorter than a window of {length}. "
        f"Lower data.window to {size} or less, or use a longer recording."
    )
