"""A table that lists recordings: file and label, and optionally rate, condition and split."""

import csv
import io
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from gearjax.data.splits import SPLIT_WORDS
from gearjax.errors import InputError, blaming
from gearjax.io import table_files

_WORKBOOKS = (".xlsx", ".xls")
_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS)
_HEADER_ROWS = 100  # the header is among these
# What each column may be called, in lower case and without spaces or punctuation.
_NAMES = dict(
    file="file(name|path)?|path",
    label="label|class",
    rate="(rate|fs|sr|srate|sfreq|(sampl|acq|daq|scan)[a-z]*(rate|freq|frequency))(in)?(k?hz|k?sp?s)?"
    "|samplingk?hz|samplespersec(ond)?",
    condition="condition",
    split="(data)?split",
    fault="fault",
    size="size",
    rpm="(shaft)?(speed)?(in)?(rpm|rmin)",
    machine="machine",
    recording="recording",
    sensor="sensor",
)
_ORDER = re.compile(r"order[ _](\w+)", re.IGNORECASE)
_LIKE_A_SPLIT = re.compile(r"(sub)?set|partition|k?fold|holdout|(is)?(train|test|val)|.*split.*")
_LIKE_A_RATE = re.compile(r".*(rate|freq|hz).*")
_A_STEP = re.compile(r"(dt|timestep|sampl[a-z]*(interval|period))[mu]?s?")
_SLOWEST_RATE = 500  # Hz; a lower frequency is taken to be a shaft's
_log = logging.getLogger(__name__)

_Rows = dict[int, list[str]]  # cells by line number


@dataclass(frozen=True)
class ListedFile:
    """A file, and what a manifest or its place among the folders says about it."""

    path: Path
    label: str
    sample_rate: float | None = None  # Hz
    condition: str = ""
    split: str = ""
    fault: str = ""
    size: str = ""
    loose: bool = False  # no folder or manifest gives the class, so the file's own labels count
    speed: float | None = None  # Hz
    orders: dict[str, float] = field(default_factory=dict)
    machine: str = ""
    side: dict[str, float] = field(default_factory=dict)
    # Where each sensor has a file of its own: which recording and which sensor this one holds.
    recording: str = ""
    sensor: str = ""


def is_unlabelled(label: str) -> bool:
    """Whether a cell or a folder's name says that the class is not known."""
    return label.casefold() in ("unlabelled", "unlabeled")


def find(root: Path) -> Path | None:
    """`root` itself if it is a manifest, else the manifest in it, if any."""
    if root.is_file():
        if root.suffix.lower() not in _SUFFIXES:
            return None
        return root if root.stem.lower() == "manifest" or _table(root, _HEADER_ROWS) else None
    found = [
        x for x in root.iterdir() if x.stem.lower() == "manifest" and x.suffix.lower() in _SUFFIXES
    ]
    if len(found) > 1:
        raise InputError(f"{root} holds {len(found)} manifests. Point data.root at one of them.")
    return found[0] if found else None


def read(path: Path, side_inputs: Sequence[str] = ()) -> list[ListedFile]:
    """The listed files, in order. If the manifest has no labels, each file must hold its own."""
    if not (table := _table(path)):
        raise InputError(
            f"{path} is not a manifest: no row names a column `file`. Add a header with file and "
            "label, or point data.root at a folder of recordings."
        )
    header, *_ = table.values()
    rows = dict(list(table.items())[1:])
    for line, cells in rows.items():
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header. Quote the cell that holds a "
                "separator."
            )
        cells += [""] * (len(header) - len(cells))
    wanted = {name.casefold() for name in side_inputs}
    side = {name: at for at, name in enumerate(header) if name.casefold() in wanted}
    orders = {x[1].lower(): at for at, name in enumerate(header) if (x := _ORDER.fullmatch(name))}
    columns = _columns(path, header, rows, {*side.values(), *orders.values()})
    names = [cells[columns["recording"]] for cells in rows.values() if "recording" in columns]
    if "sensor" not in columns or len(set(names)) == len(names):  # each line is a whole recording
        columns = {role: at for role, at in columns.items() if role not in ("recording", "sensor")}

    spellings: dict[tuple[str, str], str] = {}  # "Healthy" and "healthy" are one class
    entries = []
    for line, cells in rows.items():
        where = f"{path}, line {line}"
        row = {role: cells[index] for role, index in columns.items()}
        if "label" in row and (not row["label"] or is_unlabelled(row["label"])):
            # An unlabelled file serves only for adapting, so its other cells may be empty.
            row = {role: x for role, x in row.items() if role in ("file", "rate") or x}
            row["label"] = "unlabelled"
            if "split" in row and _split(row.pop("split"), where) != "train":
                raise InputError(f"{where} has no label, so it cannot be scored. Fill it in.")
        for role in ("file", "condition", "split", "recording", "sensor"):
            if role in row and not row[role]:
                raise InputError(f"{where} has no {role}. Fill it in on every line.")
        file = path.parent / row["file"].replace("\\", "/")
        if not file.is_file():
            raise InputError(
                f"{where} lists {file}, which does not exist. Paths start at the manifest's folder."
            )
        label, condition, fault, size = (
            spellings.setdefault((role, row.get(role, "").casefold()), row.get(role, ""))
            for role in ("label", "condition", "fault", "size")
        )
        rate = _hertz(row["rate"], header[columns["rate"]], where) if row.get("rate") else None
        split = _split(row["split"], where) if "split" in row else ""
        entries.append(
            ListedFile(
                *(file, label, rate, condition, split, fault, size),
                loose=not label,
                speed=_rpm(row.get("rpm", "")),
                orders={x: _number(cells[at], x, where) for x, at in orders.items() if cells[at]},
                side={x: _number(cells[at], x, where) for x, at in side.items() if cells[at]},
                machine=row.get("machine", ""),
                recording=row.get("recording", ""),
                sensor=row.get("sensor", ""),
            )
        )
    return entries


def _table(path: Path, most: int | None = None) -> _Rows:
    """The header and the filled rows under it, from the first `most` lines; {} with no header."""
    with blaming(f"{path} cannot be read as a manifest", "Save it as CSV UTF-8 or xlsx."):
        if path.suffix.lower() in _WORKBOOKS:
            readings = list(table_files.sheets(path, most).values())[:1]
        else:
            with path.open(encoding="utf-8-sig", errors="replace" if most else "strict") as file:
                text = file.read(most and 100 * most)
            readings = [
                list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
                for separator in ",;\t|"
            ]
    headers = []
    for reading in readings:
        for top, cells in enumerate(reading[:_HEADER_ROWS]):
            roles = set(map(_role, cells))
            if "file" in roles:
                headers.append(("label" in roles, len(roles - {""}), reading, top))
    if not headers:
        return {}
    labelled, _, reading, top = max(headers, key=lambda header: header[:2])
    rows = {
        line: [cell.strip() for cell in cells]
        for line, cells in enumerate(reading[top:], top + 1)
        if "".join(cells).strip()
    }
    # A recording's own header may have a line such as "File,run3.csv".
    column = list(map(_role, reading[top])).index("file")
    listed = (path.parent / cells[column] for cells in rows.values() if len(cells) > column)
    return rows if labelled or not most or any(map(os.path.isfile, listed)) else {}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _role(name: str) -> str:
    return next((role for role, x in _NAMES.items() if re.fullmatch(x, _plain(name))), "")


def _columns(path: Path, header: list[str], rows: _Rows, taken: set[int]) -> dict[str, int]:
    """The position of each column that has a role, such as "file" or "rate".

    A column with no role that looks like a split or a rate is refused, since ignoring it would
    change the results. Positions in `taken` are used otherwise, and so are not refused.
    """
    columns: dict[str, int] = {}
    unused = {}
    for index, name in enumerate(header):
        values = {cells[index].casefold() for cells in rows.values()} - {""}
        role = _role(name) or ("split" if _are_splits(values) else "")
        if role in columns and (values or role == "file"):
            raise InputError(
                f"{path} has two {role} columns, {header[columns[role]]} and {name}. Rename or "
                "remove one."
            )
        if role and (values or role == "file"):
            columns[role] = index
        elif values and index not in taken:
            unused[name] = values
    for name, values in unused.items():
        if "split" not in columns and _LIKE_A_SPLIT.fullmatch(_plain(name)):
            raise InputError(
                f"{path}: the column {name} looks like a split. Name it split and fill it with "
                "train, validation or test; or, if it is not a split, rename it."
            )
        if "rate" not in columns and _could_be_rates(_plain(name), values):
            raise InputError(
                f"{path}: the column {name} looks like a sampling rate. Name it rate and give it "
                "in Hz; or, if it is not a sampling rate, rename it."
            )
    if names := [name for name in unused if name]:
        _log.warning("%s: no use is made of the columns %s.", path, ", ".join(names))
    return columns


def _are_splits(values: set[str]) -> bool:
    return len({SPLIT_WORDS[x] for x in values if x in SPLIT_WORDS}) > 1


def _could_be_rates(name: str, values: set[str]) -> bool:
    if _A_STEP.fullmatch(name):
        return True
    if not _LIKE_A_RATE.fullmatch(name):
        return False
    if "khz" in name or any("khz" in x for x in values):
        return True
    numbers = pd.to_numeric(pd.Series([x.removesuffix("hz") for x in values]), errors="coerce")
    return bool((numbers >= _SLOWEST_RATE).all())


def _split(text: str, where: str) -> str:
    if text.casefold() not in SPLIT_WORDS:
        raise InputError(f"{where} has the split {text!r}. Write train, validation or test.")
    return SPLIT_WORDS[text.casefold()]


def _number(text: str, name: str, where: str) -> float:
    with blaming(f"{where} has {text!r} for {name}", "Write a plain number."):
        return float(text.replace(",", "."))


def _rpm(text: str) -> float | None:
    """A speed in rpm, as Hz. An unclear cell, such as "variable" or "1,800", gives None.

    That is not an error here, because only some models need the speed.
    """
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?) *(rpm|r/min)?", text, re.IGNORECASE)
    if not match or re.fullmatch(r"\d{1,2}[.,]\d{3}", match[1]):
        return None
    return float(match[1].replace(",", ".")) / 60 or None


def _hertz(text: str, heading: str, where: str) -> float:
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?(?:e\+?\d+)?) *(k?)(hz)?", text, re.IGNORECASE)
    if match:
        kilo = match[2] or (not match[3] and re.search("k(hz|sp?s)$", _plain(heading)))
        rate = float(match[1].replace(",", ".")) * (1000 if kilo else 1)
        # 12,000 and 12.000 are twelve thousand to some and twelve to others.
        if rate > 0 and (kilo or not re.fullmatch(r"\d{1,3}[.,]\d{3}", match[1])):
            return rate
    raise InputError(f"{where} has the rate {text!r}. Write it in Hz with no separator, as 12000.")
