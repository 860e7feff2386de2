"""Reads the recordings in a file, by its format."""

import re
from collections.abc import Callable
from pathlib import Path

from gearjax.data.recording import Channels
from gearjax.errors import InputError, blaming
from gearjax.io import delimited, variables, waveforms
from gearjax.runtime import limits

READERS: dict[str, Callable[[Path], list[Channels]]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".lvm"], delimited.text),
    ".zip": delimited.zipped,
    **dict.fromkeys([".xlsx", ".xls"], delimited.workbook),
    ".parquet": delimited.parquet,
    ".mat": variables.matlab,
    **dict.fromkeys([".npy", ".npz"], variables.numpy),
    ".wav": waveforms.wav,
    ".tdms": waveforms.tdms,
    **dict.fromkeys([".uff", ".unv"], waveforms.uff),
}


def is_recording(path: Path) -> bool:
    """By its suffix or, for a name such as 2003.10.22.12.06.24, by whether it holds a table."""
    if path.suffix.lower() in READERS:
        return not path.is_dir()
    has_extension = re.fullmatch(r"\.[a-z]\w{0,7}", path.suffix, re.IGNORECASE)
    return path.is_file() and not has_extension and _holds_table(path)


def _holds_table(path: Path) -> bool:
    with (
        blaming(f"{path} cannot be opened", "Check its permissions."),
        path.open(encoding="utf-8-sig", errors="replace") as file,
    ):
        return delimited.is_table(file.read(2**18))


def read_all(path: Path) -> list[Channels]:
    """Each recording that the file holds. A table may have any name."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if suffix not in READERS and not _holds_table(path):
        raise InputError(f"{path} is not a format that gearjax reads. Use {', '.join(READERS)}.")
    limits.require_file_size(path, path.stat().st_size)
    with blaming(
        f"{path} cannot be read as {suffix if suffix in READERS else 'a table'}",
        "Check that it is whole, or export it again.",
    ):
        return READERS.get(suffix, delimited.text)(path)


def read(path: Path) -> Channels:
    """The file's only recording."""
    found = read_all(path)
    if len(found) > 1:
        parts = ", ".join(x.part for x in found[:3]) + (", ..." if len(found) > 3 else "")
        raise InputError(
            f"{path} holds {len(found)} recordings ({parts}), where one is needed. Save each in a "
            "file of its own, or take them one by one from gearjax.read."
        )
    return found[0]
