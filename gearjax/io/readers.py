"""Reads the recordings in a file, by its format."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels, key
from gearjax.errors import InputError, blaming
from gearjax.io import array_files, examples, table_files, waveform_files
from gearjax.io.column import SHORTEST
from gearjax.runtime import devices, limits

DEFAULTS = ReadOptions()
_LFS_POINTER = "version https://git-lfs"
_ARRAY_FORMATS, _TEXT_FORMATS = (".mat", ".npy", ".npz"), (".csv", ".tsv", ".txt")
READERS: dict[str, Callable[[Path, ReadOptions], list[Channels]]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".lvm"], table_files.text),
    ".zip": table_files.zipped,
    **dict.fromkeys([".xlsx", ".xls"], table_files.workbook),
    ".parquet": table_files.parquet,
    ".mat": array_files.matlab,
    **dict.fromkeys([".npy", ".npz"], array_files.numpy),
    ".wav": waveform_files.wav,
    ".tdms": waveform_files.tdms,
    **dict.fromkeys([".uff", ".unv"], waveform_files.uff),
}


def is_recording(path: Path) -> bool:
    """Whether it has a known suffix, or has none (as in 2003.10.22.12.06.24) and holds a table."""
    if path.suffix.lower() in READERS:
        return not path.is_dir()
    has_extension = re.fullmatch(r"\.[a-z]\w{0,7}", path.suffix, re.IGNORECASE)
    return path.is_file() and not has_extension and _holds_table(path)


def _head(path: Path, size: int) -> str:
    with (
        blaming(f"{path} cannot be opened", "Check its permissions."),
        path.open(encoding="utf-8-sig", errors="replace") as file,
    ):
        return file.read(size)


def _holds_table(path: Path) -> bool:
    head = _head(path, 2**18)
    return head.startswith(_LFS_POINTER) or table_files.is_table(head)


def require_memory(paths: Sequence[Path], what: str) -> None:
    """Refuses files that would not fit in memory while they are read, one on each core."""
    if not paths:
        return
    sizes = sorted(x.stat().st_size for x in paths)
    largest = max(paths, key=lambda x: x.stat().st_size)
    limits.require_file_size(largest, sizes[-1])
    head = _head(largest, 2**16)
    if "\0" not in head and (numbers := re.findall(r"\d[\d.e+-]*", head)):  # it is text
        bytes_a_number = len(head) / len(numbers)
    else:
        bytes_a_number = 2 if largest.suffix.lower() == ".wav" else 4
    # Every number ends up in two float32 copies. While its file is being parsed, it is also held in
    # two float64 copies, and each core parses one file at a time.
    kept = 8 * sum(sizes) / bytes_a_number
    parsing = sum(sizes[-devices.cores() :]) * (1 + 16 / bytes_a_number)
    limits.require_host_memory(kept + parsing, f"Reading {what}", "Use fewer or shorter files.")


def refuse_stand_in(path: Path) -> None:
    """Refuses the small text file that Git leaves in the place of a large file."""
    if _head(path, 100).startswith(_LFS_POINTER):
        raise InputError(
            f"{path} is a Git LFS pointer, not the recording itself. Run `git lfs pull` in its "
            "repository, or download the file itself."
        )


def read(path: Path, options: ReadOptions = DEFAULTS) -> Channels:
    """Reads a file that must hold exactly one recording."""
    found = read_all(path, options)
    if len(found) > 1:
        parts = ", ".join(x.part for x in found[:3]) + (", ..." if len(found) > 3 else "")
        raise InputError(
            f"{path} holds {len(found)} recordings ({parts}), where one is needed. Save each in a "
            "file of its own, or take them one by one from gearjax.read. To diagnose rows of "
            f"examples together, set {key('layout')} to rows."
        )
    return found[0]


def read_all(path: Path, options: ReadOptions = DEFAULTS) -> list[Channels]:
    """Each recording in a file. Examples get their labels from a file such as y.npy beside it."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    require_memory([path], str(path))
    return read_with_labels(path, label_files([path]).get(path), options)


def label_files(paths: Sequence[Path]) -> dict[Path, Path]:
    """Maps each file of samples to the file of labels beside it, as x_train.npy to y_train.npy."""
    labels = {
        (folder, examples.subject(x.stem)): x
        for folder in {x.parent for x in paths}
        for x in sorted(folder.glob("*"))
        if x.suffix.lower() in _ARRAY_FORMATS + _TEXT_FORMATS and examples.names_labels(x.stem)
    }
    samples = [x for x in paths if labels and not examples.names_labels(x.stem)]
    return {x: y for x in samples if (y := labels.get((x.parent, examples.subject(x.stem))))}


def read_with_labels(path: Path, labels: Path | None, options: ReadOptions) -> list[Channels]:
    """As `read_all`, for a caller that has already looked for the file of `labels`."""
    if labels and options.layout != "sensors" and options.label_column == "auto":
        rows = _read(path, options.model_copy(update=dict(layout="rows", label_column=None)))
        if len(rows) > 1 and rows[0].is_example:  # otherwise x.npy and y.npy may be two sensors
            texts, split = _labels(labels, path, len(rows), options), examples.split_of(path.stem)
            return [replace(x, label=y, split=split) for x, y in zip(rows, texts, strict=True)]
    found = _read(path, options)
    if options.layout == "rows" and not found[0].is_example:
        raise InputError(
            f"{path} has no rows of {SHORTEST} or more samples, so its rows cannot be examples. "
            f"Leave {key('layout')} at auto, or save one example a row."
        )
    return found


def _read(path: Path, options: ReadOptions) -> list[Channels]:
    suffix = path.suffix.lower()
    refuse_stand_in(path)
    if suffix not in READERS and not _holds_table(path):
        raise InputError(f"{path} is not a format that gearjax reads. Use {', '.join(READERS)}.")
    with blaming(
        f"{path} cannot be read as {suffix if suffix in READERS else 'a table'}",
        "Check that it is whole, or export it again.",
    ):
        return READERS.get(suffix, table_files.text)(path, options)


def _labels(path: Path, samples: Path, count: int, options: ReadOptions) -> list[str]:
    """The labels of the `count` examples in the file `samples`."""
    refuse_stand_in(path)
    fix = "Save one array of numbers or of text, as np.save(path, labels.astype(str)) does."
    with blaming(f"{path} cannot be read as the labels of {samples.name}", fix):
        if path.suffix.lower() in _ARRAY_FORMATS:
            (array,) = array_files.load(path).values()
        else:
            text = path.read_text(options.encoding).removeprefix("\ufeff")
            lines = re.sub(r"[;\t]|(?<=\d) (?=\d)", ",", text).splitlines()
            rows = [own for row in csv.reader(lines) if (own := [x for x in row if x.strip()])]
            table = pd.DataFrame(rows[1:] if len(rows) == count + 1 else rows)  # less its header
            if table.shape[1] > 1 and table[0].tolist() == list(map(str, range(count))):
                table = table.drop(columns=0)  # pandas's index
            numbers = table.apply(pd.to_numeric, errors="coerce")
            array = table if numbers.isna().any(axis=None) else numbers
        labels = examples.as_labels(np.squeeze(np.asarray(array)))
    if labels.ndim != 1:
        raise InputError(f"{path} has shape {labels.shape}. Save one label a row, or one-hot rows.")
    if len(labels) != count:
        raise examples.count_mismatch(str(samples), count, path, len(labels))
    return examples.label_texts(str(path), labels)
