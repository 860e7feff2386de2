"""Reads a recording's channels from a file, through each format's usual library."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gearjax.data.recording import Channels
from gearjax.errors import InputError, blaming
from gearjax.io import tables
from gearjax.io.clock import channels_from_columns

MAX_FILE_BYTES = 2**31
_RATE = re.compile(r"fs|sr|rate|sampl(e|ing)[_ ]?(rate|freq\w*)(_hz)?", re.IGNORECASE)
_CWRU = re.compile(r"X(\d+)_(DE|FE|BA)_time")
_SHORTEST = 32  # an array with fewer values is a setting, not a signal


def is_recording(path: Path) -> bool:
    """By its suffix or, for a name such as 2003.10.22.12.06.24, by whether it holds a table."""
    if path.is_dir():
        return False
    if _has_extension(path):
        return path.suffix.lower() in READERS
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return tables.is_table(file.read(2**16))


def _has_extension(path: Path) -> bool:
    return bool(re.fullmatch(r"\.[a-z]\w{0,7}", path.suffix, re.IGNORECASE))


def read_all(path: Path) -> list[Channels]:
    """Each recording that the file holds."""
    return [read(path)]


def read(path: Path) -> Channels:
    """Every channel of the file, and its sampling rate if it states one."""
    suffix = path.suffix.lower() if _has_extension(path) else ".txt"
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if suffix not in READERS:
        raise InputError(f"{path} is not a format that gearjax reads. Use {', '.join(READERS)}.")
    _refuse_large(path, path.stat().st_size)
    with blaming(
        f"{path} cannot be read as {suffix}", "Check that it is whole, or export it again."
    ):
        return READERS[suffix](path)


def _refuse_large(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES >> 30} GiB a file. "
            "Split it into several recordings."
        )


def _text(path: Path) -> Channels:
    return tables.parse(str(path), path.read_text("utf-8-sig", "replace"))


def _zipped_text(path: Path) -> Channels:
    with zipfile.ZipFile(path) as archive:
        members = [x for x in archive.infolist() if not x.is_dir() and "__MACOSX" not in x.filename]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one table. Unzip it.")
        _refuse_large(path, members[0].file_size)
        text = io.TextIOWrapper(archive.open(members[0]), "utf-8-sig", "replace").read()
    return tables.parse(str(path), text)


def _workbook(path: Path) -> Channels:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, engine="calamine", keep_default_na=False
    )
    long = {name: sheet for name, sheet in sheets.items() if len(sheet) >= _SHORTEST}
    found = {}
    for name, sheet in (long or sheets).items():
        text = sheet.replace(r"[\r\n]+", " ", regex=True).to_csv(
            sep="\t", header=False, index=False, lineterminator="\n"
        )
        try:
            found[name] = tables.parse(str(path), text)
        except tables.NoTable:
            continue
    if len(found) != 1:
        raise InputError(
            f"{path} has {len(found)} sheets of samples among {', '.join(map(str, sheets))}. "
            "Save one recording a workbook, one row a sample and one column a sensor."
        )
    return found.popitem()[1]


def _matlab(path: Path) -> Channels:
    from pymatreader import read_mat
    from scipy.io.matlab import matfile_version

    variables = read_mat(str(path))
    if matfile_version(path)[0] == 2:  # v7.3 comes back in an order that changes from run to run
        variables = dict(sorted(_leaves(variables), key=lambda leaf: leaf[0]))
    return _from_variables(path, _cwru_variables(path, variables) or variables)


def _cwru_variables(path: Path, variables: Mapping[str, Any]) -> dict[str, Any]:
    """DE, FE and BA under those names, with the rate that CWRU's files do not store."""
    matches = [match for name in variables if (match := _CWRU.fullmatch(name))]
    held, named = {int(match[1]) for match in matches}, set(map(int, re.findall(r"\d+", path.stem)))
    # A few files hold a stray recording beside their own, and 174.mat calls its own 173.
    own = held if len(held) == 1 else held & named
    if len(own) != 1:
        return {}
    found = {match[2]: variables[match[0]] for match in matches if int(match[1]) in own}
    number = 174 if own == {173} else min(own)
    catalogue = pd.read_csv(Path(__file__).parent.parent / "datasets/cwru.csv")
    rates = dict(zip(catalogue["number"], catalogue["rate"], strict=True))
    rate = {"fs": rates[number]} if number in rates else {}
    settings = {name: x for name, x in variables.items() if _RATE.fullmatch(name)}
    return {name: found[name] for name in ("DE", "FE", "BA") if name in found} | rate | settings


def _numpy(path: Path) -> Channels:
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        fields = loaded.dtype.names
        return _from_variables(path, {x: loaded[x] for x in fields} if fields else {"": loaded})
    with loaded:
        return _from_variables(path, dict(loaded))


def _wav(path: Path) -> Channels:
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, samples = wavfile.read(path)
    if samples.dtype.kind in "iu":  # to full scale, so that bit depths agree
        limits = np.iinfo(samples.dtype)
        samples = (samples - float(limits.min)) / (limits.max - limits.min + 1) * 2 - 1
    return Channels.of(str(path), samples.T, sample_rate=float(rate))


def _tdms(path: Path) -> Channels:
    from nptdms import TdmsFile

    found = [x for group in TdmsFile.read(path).groups() for x in group.channels() if len(x)]
    unique = len({x.name for x in found}) == len(found)
    return _from_signals(
        path,
        [
            (
                x.name if unique else f"{x.group_name}/{x.name}",
                x[:],
                x.properties.get("wf_increment"),
            )
            for x in found
            if x.dtype.kind in "iuf"
        ],
    )


def _uff(path: Path) -> Channels:
    import pyuff

    uff = pyuff.UFF(str(path))
    sets = [uff.read_sets(i) for i, kind in enumerate(uff.get_set_types()) if kind == 58]
    in_time = [x for x in sets if x["func_type"] in (0, 1) and not np.iscomplexobj(x["data"])]
    return _from_signals(
        path, [(x["id1"].strip(), x["data"], x["x"][1] - x["x"][0]) for x in in_time]
    )


def _from_signals(path: Path, signals: list[tuple[str, np.ndarray, float | None]]) -> Channels:
    """From (name, samples, seconds between them). Slower channels than the longest are left out."""
    if not signals:
        raise InputError(f"{path} holds no time signal. Export the waveforms, not their spectra.")
    step = max(signals, key=lambda signal: len(signal[1]))[2]
    names, columns, _ = zip(*(signal for signal in signals if signal[2] == step), strict=True)
    rate = float(f"{1 / step:.5g}") if step and step != 1 else None  # 1 is the formats' default
    return channels_from_columns(str(path), columns, names, rate)


def _from_variables(path: Path, variables: Mapping[str, Any]) -> Channels:
    """Vectors and matrices are signals; a scalar with a name such as `fs` is the rate."""
    arrays = dict(_leaves(variables))
    short = [name.rpartition(".")[2] for name in arrays]
    rate, names, columns = None, [], []
    for name, leaf in zip(arrays, short, strict=True):
        array = np.squeeze(arrays[name])
        name = leaf if short.count(leaf) == 1 else name
        if array.ndim == 0 and _RATE.fullmatch(leaf) and 0 < array < np.inf:
            rate = float(array)
        elif array.ndim > 2 or (array.ndim == 2 and min(array.shape) > 64):
            raise InputError(
                f"{path}: {name or 'the array'} has shape {array.shape}. Save one recording a "
                "file, "
                "as (time, sensors) with up to 64 sensors; or give windows to gearjax.from_arrays."
            )
        elif max(array.shape, default=0) >= _SHORTEST:
            rows = np.atleast_2d(
                array.T if array.ndim == 2 and len(array) > array.shape[1] else array
            )
            columns += list(rows)
            names += (
                [name] if len(rows) == 1 else [name and f"{name}_{i}" for i in range(len(rows))]
            )
    if not columns:
        raise InputError(f"{path} holds no array of real numbers. Save the samples as one.")
    return channels_from_columns(str(path), columns, names, rate)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The real-valued arrays within structs and cells, by dotted name."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not key.startswith("__"):
                yield from _leaves(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and not all(np.isscalar(item) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}_{index}")
    elif np.asarray(value).dtype.kind in "iuf":
        yield name, np.asarray(value)


READERS: dict[str, Callable[[Path], Channels]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _text),
    ".zip": _zipped_text,
    ".xlsx": _workbook,
    ".mat": _matlab,
    **dict.fromkeys([".npy", ".npz"], _numpy),
    ".wav": _wav,
    ".tdms": _tdms,
    **dict.fromkeys([".uff", ".unv"], _uff),
}
