"""A table that lists recordings: file and label, and optionally rate, condition and split."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from gearjax.errors import InputError, blaming

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ALIASES = {"filename": "file", "file_name": "file", "path": "file", "class": "label"}
_ALIASES |= dict.fromkeys(
    ["sample_rate", "sampling_rate", "fs", "rate_hz", "sample_rate_hz"], "rate"
)
_SPLITS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}


def find(root: Path) -> Path | None:
    """`root` itself if it is a file, else the manifest in it, if any."""
    if root.is_file():
        return root
    found = [
        x for x in root.iterdir() if x.stem.lower() == "manifest" and x.suffix.lower() in _SUFFIXES
    ]
    if len(found) > 1:
        raise InputError(f"{root} holds {len(found)} manifests. Point data.root at one of them.")
    return found[0] if found else None


def read(path: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Each listed file, with the fields of its `Recording`."""
    rows = _rows(path)
    spellings: dict[tuple[str, str], str] = {}
    entries = []
    for line, row in rows.items():
        where = f"{path}, line {line}"
        for column in ("file", "label", "condition", "split"):
            if not row.get(column) and (
                column in ("file", "label") or any(x.get(column) for x in rows.values())
            ):
                raise InputError(f"{where} has no {column}. Fill it in on every line.")
        file = path.parent / row["file"].replace("\\", "/")
        if not file.is_file():
            raise InputError(
                f"{where} lists {file}, which does not exist. Paths start at the manifest's folder."
            )
        # "Healthy" and "healthy" are one class.
        details: dict[str, Any] = {
            column: spellings.setdefault((column, row[column].casefold()), row[column])
            for column in ("label", "condition", "fault", "size")
            if row.get(column)
        }
        if split := row.get("split", "").lower():
            details["split"] = _SPLITS.get(split, split)
        if row.get("rate"):
            details["sample_rate"] = _hertz(row["rate"], where)
        entries.append((file, details))
    return entries


def _rows(path: Path) -> dict[int, dict[str, str]]:
    """The rows under the header, by line number."""
    with blaming(f"{path} cannot be read as a manifest", "Save it as CSV UTF-8 or xlsx."):
        if path.suffix.lower() == ".xlsx":
            sheet = pd.read_excel(
                path, header=None, dtype=str, engine="calamine", keep_default_na=False
            )
            readings = [sheet.to_numpy().tolist()]
        else:
            text = path.read_text("utf-8-sig")
            readings = [
                list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
                for separator in ",;\t|"
            ]
    for table in readings:
        for top, cells in enumerate(table):
            names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
            names = [_ALIASES.get(name, name) for name in names]
            if names.count("file") == names.count("label") == 1:
                body = dict(enumerate(table[top + 1 :], top + 2))
                for line, row in body.items():
                    if any(row[len(names) :]):
                        raise InputError(
                            f"{path}, line {line} has more cells than the header. Quote the cell "
                            "that holds a separator."
                        )
                return {
                    line: {name: cell.strip() for name, cell in zip(names, row, strict=False)}
                    for line, row in body.items()
                    if "".join(row).strip()
                }
    raise InputError(
        f"{path} is not a manifest: no row names one column `file` and one `label`. "
        "Add that header, or point data.root at a folder of recordings."
    )


def _hertz(text: str, where: str) -> float:
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?(?:e\+?\d+)?) *(k?)(hz)?", text, re.IGNORECASE)
    # 12,000 and 12.000 are twelve thousand to some and twelve to others.
    if match and (match[2] or not re.fullmatch(r"\d{1,3}[.,]\d{3}", match[1])):
        rate = float(match[1].replace(",", ".")) * (1000 if match[2] else 1)
        if rate > 0:
            return rate
    raise InputError(f"{where} has the rate {text!r}. Write it in Hz with no separator, as 12000.")
