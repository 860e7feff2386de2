"""The user's own recordings: a folder a class, a file a class, or a manifest."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from gearjax import devices, limits
from gearjax.data.recording import Channels, Recording, Sensors
from gearjax.errors import InputError
from gearjax.io import manifest, readers, tables

_STRAY = re.compile(r"[.~].*|__MACOSX|__pycache__|(read_?me|licen[cs]e)\b.*", re.IGNORECASE)
_log = logging.getLogger(__name__)


def folder(root: str | None = None, sensors: Sensors = ()) -> list[Recording]:
    """`root` is a folder of recordings or of class folders, or a manifest or its folder."""
    if not root or not Path(root).exists():
        raise InputError(
            f"data.root {'is not set' if not root else f'is {root}, which does not exist'}. "
            "Point --config.data.root at your folder or manifest."
        )
    listing = manifest.find(Path(root))
    base = listing.parent if listing else Path(root)
    entries = manifest.read(listing) if listing else _survey(base)
    # Text takes about ten bytes a sample, and 16-bit WAV two.
    paths = [path for path, _ in entries if path.is_file()]
    size = sum(
        path.stat().st_size * (2 if path.suffix.lower() == ".wav" else 0.4) for path in paths
    )
    limits.require_host_memory(2 * size, f"Reading {root}", "Use fewer or shorter recordings.")

    def recording(entry: tuple[Path, dict[str, Any]]) -> Recording | None:
        path, details = entry
        channels = readers.read(path) if listing else _unless_notes(path)
        if channels is None:
            _log.warning("Skipped %s: it holds notes, not samples.", path)
            return None
        name = path.relative_to(base).as_posix() if path.is_relative_to(base) else str(path)
        return channels.choose(sensors, name=name, **details)

    recordings = [each for each in devices.in_threads(recording, entries) if each]
    found = {each.label for each in recordings}
    for path, details in entries:
        if details["label"] not in found and path.parent != base:
            raise _empty_class(base / details["label"])
    return recordings


def _unless_notes(path: Path) -> Channels | None:
    """A small .txt file may be prose, even with a few numbers in it."""
    if path.suffix.lower() != ".txt" or path.stat().st_size > 2**14:
        return readers.read(path)
    try:
        channels = readers.read(path)
    except tables.NoTable:
        return None
    readable = channels.samples.values()
    return channels if max(np.isfinite(x).sum() for x in readable) >= 16 else None


def _survey(root: Path) -> list[tuple[Path, dict[str, Any]]]:
    loose = [path for path in _children(root) if _is_recording(path)]
    classes = {path: _recordings_under(path) for path in _children(root) if path.is_dir()}
    if sum(map(bool, classes.values())) < 2 <= len(loose):
        for path in filter(classes.get, classes):
            _log.warning("Skipped %s: the files beside it are the classes.", path)
        return [(path, dict(label=path.stem)) for path in loose]
    if not classes:
        raise InputError(
            f"{root} holds fewer than two classes. Give it a folder or a file for each class, "
            f"in one of these formats: {', '.join(readers.READERS)}."
        )
    for path in loose:
        _log.warning("Skipped %s: it is in no class's folder.", path)
    for path, files in classes.items():
        if not files:
            raise _empty_class(path)
    return [(file, dict(label=path.name)) for path, files in classes.items() for file in files]


def _empty_class(path: Path) -> InputError:
    return InputError(
        f"{path} is an empty class: it holds no recording ({', '.join(readers.READERS)}). "
        "Add one, or move the folder away."
    )


def _children(directory: Path) -> list[Path]:
    """In natural order, without stray files and gearjax's own runs."""

    def natural(path: Path) -> list[str]:
        return [x.zfill(20) if x.isdigit() else x for x in re.split(r"(\d+)", path.name.casefold())]

    def is_run(path: Path) -> bool:
        return (path / "run.json").exists() or any(path.glob("*/run.json"))

    paths = [x for x in directory.iterdir() if not _STRAY.fullmatch(x.name) and not is_run(x)]
    return sorted(sorted(paths), key=natural)


def _is_recording(path: Path) -> bool:
    return path.suffix.lower() in readers.READERS and not path.is_dir()


def _recordings_under(directory: Path) -> list[Path]:
    nested = [_recordings_under(x) if x.is_dir() else [x] for x in _children(directory)]
    return [path for paths in nested for path in paths if _is_recording(path)]
