"""Reads classes and splits off the names of folders and files."""

import json
import logging
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from gearjax.data.splits import SPLIT_WORDS
from gearjax.errors import InputError
from gearjax.io import readers
from gearjax.io.manifest import ListedFile
from gearjax.io.names import one_spelling

_HIDDEN = re.compile(r"[.~].*|__MACOSX|__pycache__|\$RECYCLE\.BIN|@eaDir", re.IGNORECASE)
_PROSE = re.compile(r"(read_?me|licen[cs]e)\b.*", re.IGNORECASE)
# A word of its own, as in worn_test, wornTest, test2 or TestSet; not in "latest" or "valve".
_SPLIT = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    rf"(?i:({'|'.join(SPLIT_WORDS)})(?:[ _-]?(?:set|data|split))?)"
    r"(?![a-z]|(?<=[A-Z])[A-Z])"
)
_log = logging.getLogger(__name__)


def scan(root: Path) -> list[ListedFile]:
    """The recordings under `root`, in natural order."""
    files = _recordings_under(root)
    entries = [_entry(root, file, in_longer_names=True) for file in files]
    # "Test 3" may be the third measurement, and "gear train" a class. Within a longer name, such a
    # word is a split only if some class has both "train" and "test".
    if not _has_pair(entries):
        entries = [_entry(root, file, in_longer_names=False) for file in files]
    if not {"train", "test"} & {x.split for x in entries}:  # "valid" may be a class
        entries = [_plain_entry(root, file) for file in files]

    labels = one_spelling(x.label for x in entries)  # as in train/Healthy and test/healthy
    entries = [replace(x, label=label) for x, label in zip(entries, labels, strict=True)]
    loose = [x for x in entries if x.loose]
    folders = dict.fromkeys(x.label for x in entries if not x.loose)
    in_root = [x for x in loose if x.path.parent == root]
    if loose and (not folders or len(folders) < 2 <= len(in_root)):
        return _file_a_class(root, entries)

    filled = {
        parent for folder in {file.parent for file in files} for parent in (folder, *folder.parents)
    }
    for folder in _class_folders(root):
        if folder not in filled:
            raise empty_class(folder)
    if not entries:
        raise InputError(
            f"{root} holds no recording. Give it a folder or a file for each class, in one of "
            f"these formats: {', '.join(readers.READERS)}."
        )
    kept = []
    for x in entries:
        if not x.loose or (x.split and x.label in folders):
            kept.append(replace(x, loose=False))
        else:
            _log.warning("Skipped %s: it is in no class's folder.", x.path)
    return kept


def empty_class(path: Path) -> InputError:
    return InputError(
        f"{path} is an empty class: it holds no recording ({', '.join(readers.READERS)}). "
        "Add one, or move the folder away."
    )


def split_in(name: str) -> tuple[str, str]:
    """The split that a name mentions, if it mentions one, and the rest of the name."""
    splits = {SPLIT_WORDS[word.lower()] for word in _SPLIT.findall(name)}
    if len(splits) != 1:
        return "", name
    return splits.pop(), _SPLIT.sub("", name).strip(" _-.()")


def _entry(root: Path, file: Path, in_longer_names: bool) -> ListedFile:
    """A file's class and split. The class is the outermost name in its path that is not a split.

    With `in_longer_names`, a split may also be part of a name, as in worn_test.
    """
    names = _names(root, file)
    split, labels = "", []
    for depth, name in enumerate(names, 1):
        is_file = depth == len(names)
        mentioned, rest = split_in(name)
        if mentioned and not rest and split not in ("", mentioned):
            raise InputError(
                f"{file} is named both as {split} and as {mentioned} data. Move or rename it."
            )
        if mentioned and (in_longer_names or not rest):
            split = split or mentioned
            name = "" if rest.isdigit() and not is_file else rest
        if name:
            labels.append((name, is_file))
    label, loose = labels[0] if labels else ("", True)
    return ListedFile(file, label, split=split, loose=loose)


def _plain_entry(root: Path, file: Path) -> ListedFile:
    return ListedFile(file, _names(root, file)[0], loose=file.parent == root)


def _names(root: Path, file: Path) -> list[str]:
    stem = file.stem if file.suffix.lower() in readers.READERS else file.name
    return [*file.relative_to(root).parts[:-1], stem]


def _has_pair(entries: list[ListedFile]) -> bool:
    """Whether some class has both training and test files."""
    splits = defaultdict(set)
    for x in entries:
        splits[x.label.casefold()].add(x.split)
    return any({"train", "test"} <= named for named in splits.values())


def _file_a_class(root: Path, entries: list[ListedFile]) -> list[ListedFile]:
    """Keeps the files that are each a class, and warns of everything else."""
    paths = {x.path for x in entries}
    for label in {x.label for x in entries if not x.loose}:
        _log.warning("Skipped the folder %s: the files beside it are the classes.", label)
    for path in _children(root):
        if path.is_file() and path not in paths:
            _log.warning("Skipped %s: it is not in a format that gearjax reads.", path)
    return [x for x in entries if x.loose]


def _class_folders(directory: Path) -> list[Path]:
    folders = []
    for path in _children(directory):
        if not path.is_dir() or any(map(_is_run, path.iterdir())):
            continue
        split, rest = split_in(path.name)
        folders += _class_folders(path) if split and not rest else [path]
    return folders


def _recordings_under(directory: Path) -> list[Path]:
    files = []
    for path in _children(directory):
        if path.is_dir():
            files += _recordings_under(path)
        elif readers.is_recording(path):
            files.append(path)
    return files


def _children(directory: Path) -> list[Path]:
    """A folder's contents, sorted with 9 before 10, without hidden files, READMEs and runs."""

    def natural(path: Path) -> list[str]:
        return [x.zfill(20) if x.isdigit() else x for x in re.split(r"(\d+)", path.name.casefold())]

    def is_stray(path: Path) -> bool:
        return bool(_HIDDEN.fullmatch(path.name) or _PROSE.fullmatch(path.name)) or _is_run(path)

    return sorted(sorted(x for x in directory.iterdir() if not is_stray(x)), key=natural)


def _is_run(path: Path) -> bool:
    """Whether it is a run of gearjax. Other software may write a run.json too, so it is read."""
    if not path.is_dir():
        return False
    try:
        return {"format", "config", "variants"} <= set(json.loads((path / "run.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return any(path.glob("models/*/model.json")) or any(path.glob("trials/*/card.json"))
