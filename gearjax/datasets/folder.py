"""The user's own recordings: a folder a class, a file a class, a manifest, or labelled files."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels, Recording, Sensors
from gearjax.data.sensors import as_in
from gearjax.datasets import folder_scan
from gearjax.errors import InputError
from gearjax.io import manifest, readers, table_files
from gearjax.io.manifest import ListedFile
from gearjax.runtime import devices

_log = logging.getLogger(__name__)


class _Found(NamedTuple):
    """One recording of a file, and what the file's place or the manifest says about it."""

    entry: ListedFile
    channels: Channels
    name: str
    has_named_parts: bool  # whether the file's sheets or variables have names that may be classes


def folder(
    root: str | None = None, sensors: Sensors = (), read_options: ReadOptions = readers.DEFAULTS
) -> list[Recording]:
    """Reads the user's recordings, and gives each its class and split.

    `root` is a folder with a subfolder or a file for each class, a manifest, or one file that holds
    several classes. docs/data.md describes each layout.
    """
    if not root or not Path(root).exists():
        raise InputError(
            f"data.root {'is not set' if not root else f'is {root}, which does not exist'}. "
            "Point --config.data.root at your folder or manifest."
        )
    path = Path(root)
    if listing := manifest.find(path):
        entries = manifest.read(listing, read_options.side_inputs)
    else:
        entries = folder_scan.scan(path) if path.is_dir() else [ListedFile(path, "", loose=True)]
    parts = _read(entries, path, read_options, skip_notes=path.is_dir() and not listing)
    if not parts:
        raise InputError(f"{root} holds no recording. Give it a folder or a file for each class.")
    if listing:
        parts = _joined(parts, listing) if entries[0].recording else parts
        splits = [x.entry.split or x.channels.split for x in parts]
    else:
        parts.sort(key=lambda x: manifest.is_unlabelled(x.entry.label))
        splits = _splits([x for x in parts if not manifest.is_unlabelled(x.entry.label)])
        splits += [x.entry.split for x in parts[len(splits) :]]

    recordings, seen = [], set()
    for part, label, split in zip(parts, _labels(parts, splits), splits, strict=True):
        entry, channels, name, _ = part
        listed = {name: np.array([x]) for name, x in entry.side.items()}
        recording = replace(channels, clocks=channels.clocks | listed).choose(
            as_in(parts[0].channels, channels, sensors),
            "" if manifest.is_unlabelled(label) else label,
            entry.sample_rate,
            read_options.sample_rate,
            read_options.side_columns,
            name=name,
            condition=entry.condition,
            split=split,
            fault=entry.fault,
            size=entry.size,
            speed=entry.speed,
            orders=entry.orders,
            machine=entry.machine,
        )
        # A set of examples may repeat some, to balance its classes or by chance. Keep one of each.
        content = channels.is_example and hashlib.sha256(recording.signal.data).digest()
        if not content or (entry.path, label, split, content) not in seen:
            recordings.append(recording)
        seen.add((entry.path, label, split, content))
    if repeats := len(parts) - len(recordings):
        _log.warning("Skipped %d examples that repeat an earlier one in their file.", repeats)
    return recordings


def _read(
    entries: Sequence[ListedFile], root: Path, options: ReadOptions, skip_notes: bool
) -> list[_Found]:
    paths = [x.path for x in entries]
    readers.require_memory(paths, str(root))
    label_files = readers.label_files(paths)

    def read(path: Path) -> list[Channels]:
        """Skips a small .txt file that holds only notes, even with a few numbers in them."""
        may_be_notes = skip_notes and path.suffix.lower() == ".txt" and path.stat().st_size <= 2**14
        with suppress(*[table_files.NoTable] * may_be_notes):
            held = readers.read_with_labels(path, label_files.get(path), options)
            lengths = (np.isfinite(x).sum() for each in held for x in each.samples.values())
            if not may_be_notes or any(length >= 16 for length in lengths):
                return held
        _log.warning("Skipped %s: it holds notes, not samples.", path)
        return []

    # A file such as y.npy is a recording only if it has not served as another's labels.
    first = [x for x in paths if x not in label_files.values()]
    contents = dict(zip(first, devices.in_threads(read, first), strict=True))
    served = {label_files[x] for x in label_files if any(y.is_example for y in contents[x][1:2])}
    contents |= {x: [] if x in served else read(x) for x in paths if x not in contents}

    base, parts = root if root.is_dir() else root.parent, []
    for entry in entries:
        held = contents[entry.path]
        file = entry.path.relative_to(base) if entry.path.is_relative_to(base) else entry.path
        # Sheet1 and Sheet2, or train and test, tell recordings apart but name no class.
        titles = {folder_scan.split_in(x)[1] for x in {_title(x) for x in held}}
        named = len({re.sub(r"[\W\d_]", "", x) for x in titles}) > 1
        for x in held:
            name = file.as_posix() if len(held) == 1 else f"{file.as_posix()} ({x.part})"
            parts.append(_Found(entry, x, name, named))
    labels = {part.entry.label for part in parts}
    for entry in entries:
        if entry.label not in labels and not entry.loose:
            raise folder_scan.empty_class(entry.path.parent)
    return parts


def _joined(parts: Sequence[_Found], listing: Path) -> list[_Found]:
    """Makes one recording of the files that a manifest lists as its sensors."""
    by_recording = defaultdict(list)
    for part in parts:
        by_recording[part.entry.recording].append(part)
    joined = []
    for name, own in by_recording.items():
        source, entries = f"{listing}, recording {name}", [x.entry for x in own]
        for column in ("label", "condition", "split"):
            if len(values := {getattr(x, column) for x in entries}) > 1:
                raise InputError(
                    f"{source} has the {column}s {' and '.join(sorted(values))}. Give all its "
                    "sensors the same one, and each recording a name of its own."
                )
        files = [(x.entry.sensor, x.channels, x.entry.sample_rate) for x in own]
        side = {key: x for entry in entries for key, x in entry.side.items()}
        entry = replace(entries[0], sample_rate=None, side=side)
        joined.append(_Found(entry, Channels.joined(source, files), name, False))
    return joined


def _title(channels: Channels) -> str:
    """The name of the sheet, cell or variable that a recording comes from."""
    return re.sub(r" ?row \d+$", "", channels.part) if channels.is_example else channels.part


def _splits(parts: list[_Found]) -> list[str]:
    """Each recording's split, from the name of its array, its file, its folder or its sheet."""
    splits = [x.channels.split or x.entry.split for x in parts]
    if not any(splits):
        by_sheet = [folder_scan.split_in(x.channels.part)[0] for x in parts]
        splits = by_sheet if {"train", "test"} <= set(by_sheet) else splits
    if len(set(splits)) == 1:  # such as a lone train folder
        return [""] * len(parts)
    if "train" not in splits:
        return [split or "train" for split in splits]
    if "" in splits:
        marked, unmarked = (parts[splits.index(split)].entry.path for split in ("train", ""))
        raise InputError(
            f"{marked} is named as training data, but {unmarked} is in no split. Move it to a "
            "folder named train, validation or test."
        )
    return splits


def _labels(parts: Sequence[_Found], splits: Sequence[str]) -> list[str]:
    """Each recording's class, from the first of these that gives one.

    They are: its folder or the manifest, the labels in its file, and its sheet's or file's name.
    """
    known = [x for x in parts if not manifest.is_unlabelled(x.entry.label)]
    _refuse_contradicted_classes([x for x in known if not x.entry.loose and x.channels.label])
    pairs = {(x.entry.label, x.channels.label) for x in known if x.entry.loose}
    names, stated = {name for name, _ in pairs}, {label for _, label in pairs}
    # healthy.csv and worn.csv say more than the 0 and the 1 in their label columns.
    only_codes = len(names) == len(stated) == len(pairs) and all(map(str.isdigit, stated))
    by_column = "" in names or (len(stated) > 1 and not only_codes)

    labels, by_name = [], defaultdict(list)
    for part, split in zip(parts, splits, strict=True):
        if not part.entry.loose or manifest.is_unlabelled(part.entry.label):
            labels.append(part.entry.label)
        elif by_column and part.channels.label:
            labels.append(part.channels.label)
        else:
            labels.append(_by_name(part, split, only_file=len(names) == 1))
            by_name[split].append((labels[-1], part.entry.path))
    trained = {label for label, split in zip(labels, splits, strict=True) if split == "train"}
    for label, path in by_name["test"] if by_name["train"] else ():
        if label not in trained:  # as with train_data/1.csv and test_data/2.csv
            raise _no_class(path, "and no training file has its name")
    return labels


def _by_name(part: _Found, split: str, only_file: bool) -> str:
    entry, title = part.entry, _title(part.channels)
    if part.has_named_parts and (only_file or not entry.label):
        return folder_scan.split_in(title)[1] if split else title
    if part.has_named_parts:
        raise InputError(
            f"{entry.path} holds several recordings, so their class could be {entry.label} or a "
            f"name such as {title}. Put the file in its class's folder, or save a file for each "
            "class."
        )
    if not entry.label:
        raise _no_class(entry.path, "and no manifest gives its label")
    return entry.label


def _no_class(path: Path, more: str) -> InputError:
    return InputError(
        f"Nothing says which class {path} is: it is in no class's folder, has no label column, "
        f"{more}. Add a manifest.csv with the columns file and label, and split if it is given."
    )


def _refuse_contradicted_classes(parts: Sequence[_Found]) -> None:
    """Refuses folders or a manifest whose classes contradict the labels inside the files.

    A class may merge several labels, and a label may be divided among several classes, but not both
    at once. No file may hold several labels.
    """
    by_file, by_class, by_label = defaultdict(set), defaultdict(set), defaultdict(set)
    for entry, channels, *_ in parts:
        by_file[entry.path].add(channels.label)
        by_class[entry.label].add(channels.label)
        by_label[channels.label].add(entry.label)
    for entry, channels, *_ in parts:
        crosswise = len(by_class[entry.label]) > 1 and len(by_label[channels.label]) > 1
        if crosswise or len(by_file[entry.path]) > 1:
            raise InputError(
                f"{entry.path} is given the class {entry.label}, but the label column there or "
                f"beside it says {', '.join(sorted(by_class[entry.label]))}. To go by that column, "
                "put the files side by side, or list them in a manifest without labels."
            )
