"""The user's own recordings: a folder a class, a file a class, a manifest, or one file."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gearjax.data.recording import Channels, Recording, Sensors
from gearjax.data.sensors import as_in
from gearjax.datasets import survey
from gearjax.errors import InputError
from gearjax.io import delimited, manifest, readers
from gearjax.io.manifest import Entry
from gearjax.runtime import devices, limits

_log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """One recording of a file, and what the file's place or the manifest says about it."""

    entry: Entry
    channels: Channels
    siblings: list[str]  # the names of the file's parts, its own among them


def folder(root: str | None = None, sensors: Sensors = ()) -> list[Recording]:
    """`root` is a folder of recordings or of class folders, a manifest, or a file of classes."""
    if not root or not Path(root).exists():
        raise InputError(
            f"data.root {'is not set' if not root else f'is {root}, which does not exist'}. "
            "Point --config.data.root at your folder or manifest."
        )
    path = Path(root)
    base = path if path.is_dir() else path.parent
    if listing := manifest.find(path):
        parts = _read(manifest.read(listing), root, skip_notes=False)
    elif path.is_dir():
        parts = _read(survey.survey(path), root, skip_notes=True)
        unlabelled = [x for x in parts if manifest.is_unlabelled(x.entry.label)]
        known = [x for x in parts if not manifest.is_unlabelled(x.entry.label)]
        parts = _with_splits(known) + unlabelled
    else:
        parts = _with_splits(_read([Entry(path, "", loose=True)], root, skip_notes=False))
    if not parts:
        raise InputError(f"{root} holds no recording. Give it a folder or a file for each class.")

    def recording(part: _Part, label: str) -> Recording:
        entry, channels, siblings = part
        file = entry.path.relative_to(base) if entry.path.is_relative_to(base) else entry.path
        name = file.as_posix() if len(siblings) == 1 else f"{file.as_posix()} ({channels.part})"
        rate = {"sample_rate": entry.sample_rate} if entry.sample_rate else {}
        return channels.choose(
            as_in(parts[0].channels, channels, sensors),
            "" if manifest.is_unlabelled(label) else label,
            name=name,
            condition=entry.condition,
            split=entry.split,
            fault=entry.fault,
            size=entry.size,
            **rate,
        )

    return devices.in_threads(recording, parts, _labels(parts))


def _read(entries: Sequence[Entry], root: str, skip_notes: bool) -> list[_Part]:
    paths = [x.path for x in entries]
    # Text takes about ten bytes a sample, and 16-bit WAV two.
    size = sum(x.stat().st_size * (2 if x.suffix.lower() == ".wav" else 0.4) for x in paths)
    limits.require_host_memory(2 * size, f"Reading {root}", "Use fewer or shorter recordings.")
    contents = devices.in_threads(_unless_notes if skip_notes else readers.read_all, paths)
    parts = []
    for entry, held in zip(entries, contents, strict=True):
        siblings = [channels.part for channels in held]
        parts += [_Part(entry, channels, siblings) for channels in held]
    labels = {part.entry.label for part in parts}
    for entry in entries:
        if entry.label not in labels and not entry.loose:
            raise survey.empty_class(entry.path.parent)
    return parts


def _unless_notes(path: Path) -> list[Channels]:
    """A small .txt file may be prose, even with a few numbers in it."""
    if path.suffix.lower() != ".txt" or path.stat().st_size > 2**14:
        return readers.read_all(path)
    try:
        held = readers.read_all(path)
    except delimited.NoTable:
        held = []
    if any(np.isfinite(x).sum() >= 16 for channels in held for x in channels.samples.values()):
        return held
    _log.warning("Skipped %s: it holds notes, not samples.", path)
    return []


def _with_splits(parts: list[_Part]) -> list[_Part]:
    """Takes splits from the names of sheets too, and settles those that nothing names."""
    splits = [part.entry.split for part in parts]
    by_sheet = [survey.split_in(part.channels.part)[0] for part in parts]
    if not any(splits) and {"train", "test"} <= set(by_sheet):
        splits = by_sheet
    if len(set(splits)) == 1:  # such as a lone train folder
        splits = [""] * len(parts)
    elif "train" not in splits:
        splits = [split or "train" for split in splits]
    elif "" in splits:
        marked, unmarked = (parts[splits.index(split)].entry.path for split in ("train", ""))
        raise InputError(
            f"{marked} is named as training data, but {unmarked} is in no split. Move it to a "
            "folder named train, validation or test."
        )
    return [
        part._replace(entry=replace(part.entry, split=split))
        for part, split in zip(parts, splits, strict=True)
    ]


def _labels(parts: Sequence[_Part]) -> list[str]:
    """A folder or a manifest names the class. Else a label column does, or the sheet or file."""
    known = [x for x in parts if not manifest.is_unlabelled(x.entry.label)]
    _refuse_contradicted_classes([x for x in known if not x.entry.loose and x.channels.label])
    pairs = {(x.entry.label, x.channels.label) for x in known if x.entry.loose}
    names, stated = {name for name, _ in pairs}, {label for _, label in pairs}
    # healthy.csv and worn.csv say more than the 0 and the 1 in their label columns.
    only_codes = len(names) == len(stated) == len(pairs) and all(map(str.isdigit, stated))
    by_column = "" in names or (len(stated) > 1 and not only_codes)

    labels = []
    for part in parts:
        if not part.entry.loose or manifest.is_unlabelled(part.entry.label):
            labels.append(part.entry.label)
        elif by_column and part.channels.label:
            labels.append(part.channels.label)
        else:
            labels.append(_by_name(part, only_file=len(names) == 1))
    return labels


def _by_name(part: _Part, only_file: bool) -> str:
    entry, channels, siblings = part
    # Sheet1 and Sheet2, or train and test, tell recordings apart but name no class.
    named_part = len({re.sub(r"[\W\d_]", "", survey.split_in(x)[1]) for x in siblings}) > 1
    if named_part and (only_file or not entry.label):
        return survey.split_in(channels.part)[1] if entry.split else channels.part
    if named_part:
        raise InputError(
            f"{entry.path} holds several recordings, so their class could be {entry.label} or a "
            f"name such as {channels.part}. Put the file in its class's folder, or save a file for "
            "each class."
        )
    if not entry.label:
        raise InputError(
            f"Nothing says which class {entry.path} is: it is in no class's folder, has no label "
            "column, and no manifest gives its label. A manifest needs the columns file and label."
        )
    return entry.label


def _refuse_contradicted_classes(parts: Sequence[_Part]) -> None:
    """A class may merge the labels in its files, or split one; it may not cut across them."""
    by_file, by_class, by_label = defaultdict(set), defaultdict(set), defaultdict(set)
    for entry, channels, _ in parts:
        by_file[entry.path].add(channels.label)
        by_class[entry.label].add(channels.label)
        by_label[channels.label].add(entry.label)
    for entry, channels, _ in parts:
        crosswise = len(by_class[entry.label]) > 1 and len(by_label[channels.label]) > 1
        if crosswise or len(by_file[entry.path]) > 1:
            raise InputError(
                f"{entry.path} is given the class {entry.label}, but the label column there or "
                f"beside it says {', '.join(sorted(by_class[entry.label]))}. To go by that column, "
                "put the files side by side, or list them in a manifest without labels."
            )
