"""Splits recordings into blocks before it cuts windows, so no sample is in two splits."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gearjax.data import takes
from gearjax.data.overlap import Places, place_of
from gearjax.data.recording import Recording
from gearjax.data.takes import Block, Take
from gearjax.errors import InputError, suggest

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {  # as users write them
    **dict.fromkeys(["training", "train"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["testing", "test", "evaluation", "eval", "holdout"], "test"),
}


@dataclass(frozen=True)
class Windows:
    """Where each window comes from. Every field is (windows,) integers."""

    recording: np.ndarray
    start: np.ndarray
    label: np.ndarray
    block_start: np.ndarray  # augmentation may read from here
    block_stop: np.ndarray  # up to here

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
        """The same windows, each a block of its own."""
        return Windows(self.recording, self.start, self.label, self.start, self.start + length)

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

    def blocks(self) -> list[Block]:
        """All that these windows, or their augmentation, can read."""
        rows = np.stack([self.recording, self.block_start, self.block_stop], 1)
        return [Block(*row) for row in np.unique(rows, axis=0).tolist()]


@dataclass(frozen=True)
class Fold:
    """One training, and the test that it stands for."""

    name: str
    protocol: str
    classes: tuple[str, ...]
    train: Windows
    validation: Windows
    test: Windows
    # Windows of the tested condition that a method may learn from. Their labels are -1.
    target: Windows | None = field(default=None, kw_only=True)
    # Samples that training pads its signals to, so that folds of one size compile once.
    room: int = field(default=0, kw_only=True)
    # Test windows of a class that the fold lacks.
    strangers: Windows | None = field(default=None, kw_only=True)
    # What shaped it, besides the config and the recordings' order.
    decisions: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def parts(self) -> dict[str, Windows]:
        return dict(train=self.train, validation=self.validation, test=self.test)

    @property
    def all_parts(self) -> dict[str, Windows]:
        return self.parts | (dict(unlabelled=self.target) if self.target else {})

    def missing_from(self, part: Windows) -> list[str]:
        """The classes that have no window there."""
        return [name for label, name in enumerate(self.classes) if label not in part.label]


def whole_blocks(recordings: Sequence[Recording]) -> list[Block]:
    return [Block(index, 0, x.signal.shape[1]) for index, x in enumerate(recordings)]


def split_blocks(
    recordings: Sequence[Recording],
    places: Places,
    shares: Sequence[float],
    window: int,
    validates: bool = True,
) -> list[list[Block]]:
    """Training, validation and test blocks; whole takes wherever there are enough.

    A take is a recording, together with those that share samples with it.
    """
    train: list[Block] = []
    validation: list[Block] = []
    test: list[Block] = []
    splits = [train, validation, test]

    def cut_in_time(take: Take, shares: Sequence[float]) -> None:
        for split, pieces in zip(splits, takes.cut(take, places, shares, window), strict=False):
            split.extend(pieces)

    def state(block: Block) -> tuple[str, str, str]:
        x = recordings[block.recording]
        return x.label, x.condition, x.split

    groups = [takes.group(x, places) for x in _grouped(whole_blocks(recordings), state)]
    if any(x.split for x in recordings):
        _check_given_splits(recordings)
        validated = {x.label for x in recordings if x.split == "validation"}
        for group in groups:
            label, _, split = state(group[0][0])
            if split == "train" and label not in validated:
                kept, held = takes.hold_back(group, places, shares[:2], window, validates)
                train += kept
                validation += held
            else:
                splits[SPLITS.index(split)].extend(itertools.chain(*group))
        rank = {block.recording: take for take in itertools.chain(*groups) for block in take}
        return [sorted(split, key=lambda x: rank[x.recording][0]) for split in splits]

    for group in groups:
        if len(group) == 1:
            cut_in_time(group[0], shares)
        elif len(group) == 2:
            cut_in_time(group[0], shares[:2])
            test.extend(group[1])
        else:
            tested = min(max(1, round(len(group) * shares[2])), len(group) - 2)
            validating = min(max(1, round(len(group) * shares[1])), len(group) - tested - 1)
            trained = len(group) - tested - validating
            train.extend(itertools.chain(*group[:trained]))
            validation.extend(itertools.chain(*group[trained:-tested]))
            test.extend(itertools.chain(*group[-tested:]))
    # Classes and conditions were split apart, but may overlap, as windows at a change of class do.
    validation = takes.without(validation, test, places, window)
    return [takes.without(train, validation + test, places, window), validation, test]


def cut_windows(
    recordings: Sequence[Recording],
    blocks: Iterable[Block],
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
    recordings: Sequence[Recording], blocks: Iterable[Block], length: int, count: int | None = None
) -> Windows:
    """With the label -1. Neither their number nor their order depends on the recordings' labels."""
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


def _grouped(blocks: Iterable[Block], key: Callable[[Block], Hashable]) -> list[list[Block]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return list(groups.values())


def _check_given_splits(recordings: Sequence[Recording]) -> None:
    for x in recordings:
        if x.split not in SPLITS:
            raise InputError(f"{x.name} has the split {x.split!r}. {suggest(x.split, SPLITS)}")


def _too_short(recording: Recording, size: int, length: int) -> InputError:
    whole = recording.signal.shape[1]
    part = "" if size == whole else f", which leaves one split {size}"
    return InputError(
        f"{recording.name} has {whole} samples{part}: shorter than a window of {length}. "
        f"Lower data.window to {size} or less, or use a longer recording."
    )
