"""Finds the samples in a text table, under whatever an acquisition program wrote above them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gearjax.data.recording import Channels
from gearjax.errors import InputError
from gearjax.io.clock import channels_from_columns

_HEAD_LINES = 400  # the samples must begin within these
_MOST_COLUMNS = 128
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DRESSED = re.compile(
    r"[-+\u2212(']?\d[\d.,' \xa0\u202f]*([eEdD][-+]?\d+)?\)?( ?(g|m?V|%|m/s\S*))?"
)
_SOILED = re.compile(r"\W{0,2}\d+[.,\uff0e]\d+\D{0,6}")  # meant as a sample, so refused as one
_STAMP = re.compile(r"\d+[-/.]\d+[-/.]\d|\d+:\d")
_GAP = re.compile(r"|[-+]?(nan|inf\w*)|n/?a|null|none|#.+[!?a]|-+", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].*[\])]|[mµμun]?(s|sec|seconds?|g|v|volts?|m|m/s\S*)|hz|rpm|n\.?m|pa|-", re.I
)


class NoTable(InputError):
    """The text is prose, or empty."""


@dataclass(frozen=True)
class _Layout:
    separator: str  # " " is any run of white space
    rows: list[list[str]]  # the cells of the head's lines
    tail: list[list[str]]  # the last fifth of them, which shows what a row of samples looks like
    numeric: list[int]  # columns of numbers
    stamps: list[int]  # columns of dates or times of day


def is_table(head: str) -> bool:
    """Whether text that begins so holds columns of numbers."""
    lines = head.split("\n", _HEAD_LINES)[:-1]
    try:
        return "\0" not in head and len(lines) >= 16 and bool(_layout("", lines))
    except InputError as error:
        return not isinstance(error, NoTable)


def parse(source: str, text: str) -> Channels:
    """The numeric columns of a delimited table."""
    if "\0" in text[:1000]:
        raise InputError(f'{source} is not UTF-8 text. Save it as "CSV UTF-8".')
    layout = _layout(source, text[: 2**22].split("\n", _HEAD_LINES)[:_HEAD_LINES])
    first = next((i for i, row in enumerate(layout.rows) if _holds_samples(row, layout)), 0)
    body = [row for row in layout.rows[first:] if any(row)]
    comma = any("," in x and _NUMBER.fullmatch(x) for row in body for x in row)
    frame = _read(source, text, first, max(map(len, body)), layout.separator, comma)

    # A sensor that was silent where the layout was read still counts: its gaps are then refused.
    late = [
        x
        for x in frame
        if x not in layout.numeric and _numbers(frame[x].dropna()[-50:], comma).notna().any()
    ]
    layout = replace(layout, numeric=sorted({*layout.numeric, *late}))
    names, units = _header(layout, first)
    _refuse_ambiguous_commas(source, layout, names)
    columns, problems = [], {}
    for position, column in enumerate(layout.numeric):
        values = _numbers(frame[column], comma)
        if len(bad := values.index[values.isna()]):
            cell = frame[column][bad[0]]
            problems[position] = (
                f"has {'no value' if pd.isna(cell) else f'{cell!r} for a number'} on line "
                f"{first + bad[0] + 1} ({len(bad)} missing samples in all). "
                "Mend or remove such lines, or export the recording again."
            )
        columns.append(values.to_numpy(np.float64))
    titles = [f"{name} {unit}" for name, unit in zip(names, units, strict=True)]
    return channels_from_columns(source, columns, names, problems=problems, titles=titles)


def _numbers(cells: pd.Series, comma: bool) -> pd.Series:
    """NaN for each cell that is no number."""
    if cells.dtype.kind in "iuf":
        return cells
    written = cells.astype(str).str.strip()
    if comma:  # a point beside decimal commas may group thousands: no guessing
        written = written.str.replace(".", "?").str.replace(",", ".")
    return pd.to_numeric(written, errors="coerce")


def _layout(source: str, head: list[str]) -> _Layout:
    """By the first separator that cuts most rows into cells, some of them numbers."""
    for separator in "\t;|, ":
        rows = [_cells(line, separator) for line in head]
        filled = [row for row in rows if any(row)]
        tail = filled[-max(2, len(filled) // 5) :]
        if separator != " " and 2 * sum(len(row) > 1 for row in tail) <= len(tail):
            continue
        # No whole number is written 025 or -0, so in 3,025 or -0,5 the comma is a decimal one.
        joined = "\n".join(",".join(row) for row in tail)
        unquoted = not any("," in x for row in tail for x in row)
        if (
            separator == ","
            and unquoted
            and re.search(r"\d,0\d|-0,", joined)
            and not re.search(r"[.:]", joined)
        ):
            continue
        numbers = Counter(i for row in tail for i, x in enumerate(row) if _NUMBER.fullmatch(x))
        words = Counter(i for row in tail for i, x in enumerate(row) if not _is_sample(x))
        stamps = Counter(i for row in tail for i, x in enumerate(row) if _STAMP.match(x))
        numeric = sorted(i for i in numbers if numbers[i] >= words[i])
        if len(numeric) > _MOST_COLUMNS:
            raise InputError(
                f"{source} has {len(numeric)} columns (the limit is {_MOST_COLUMNS}), so its "
                "samples seem to run along the rows. Save one row a sample and one column a sensor."
            )
        for column in words:
            if 2 * sum(bool(_DRESSED.fullmatch(_cell(row, column))) for row in tail) > len(
                tail
            ) and column not in {*numeric, *stamps}:
                raise InputError(
                    f"{source} has numbers such as {_cell(tail[-1], column)!r} in column "
                    f"{column + 1}. "
                    "Save them plain: no units, no thousands separators, and - for minus."
                )
        if any(2 * numbers[i] > len(tail) for i in numeric):
            timed = [i for i in stamps if 2 * stamps[i] > len(tail)]
            return _Layout(separator, rows, tail, numeric, timed)
    raise NoTable(
        f"{source} has no columns of numbers in its first {_HEAD_LINES} lines. "
        "Save one row a sample and one column a sensor."
    )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        return [
            x.strip() for x in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return [line]


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _is_sample(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _GAP.fullmatch(cell))


def _holds_samples(row: list[str], layout: _Layout) -> bool:
    counting = [str(i) for i in range(len(row))]
    if len(row) > 1 and row in (counting, ["", *counting[:-1]]):
        return False  # the header that pandas gives an unnamed table
    cells = [_cell(row, column) for column in layout.numeric]
    dated = all(_STAMP.match(_cell(row, column)) for column in layout.stamps)
    meant = all(_is_sample(x) or _SOILED.fullmatch(x) for x in cells)
    return any(x.strip("-") for x in cells) and meant and dated


def _header(layout: _Layout, first: int) -> tuple[list[str], list[str]]:
    """Names and units of the numeric columns, from the nearest rows above that can be them."""
    count = len(layout.numeric)
    units = [""] * count
    repeated: list[str] = []
    for row in reversed(layout.rows[:first]):
        if row and row[0].casefold() == "legend":  # a row's own title, ahead of the names
            row = row[1:]
        elif layout.separator == " " and row and len(row) != len(layout.tail[-1]):
            row = re.findall(r"[^\s#]+(?: [\[(].*?[\])])?", " ".join(row))
            if len(row) != len(layout.tail[-1]):
                continue
        cells = [_cell(row, column).lstrip("#% ") for column in layout.numeric]
        filled = [x for x in cells if x]
        if not filled or not all(cells[1:]) or any(_NUMBER.fullmatch(x) for x in filled):
            continue
        if all(_UNIT.fullmatch(x) for x in filled) and not any(units):
            units = cells
        elif len(set(cells)) == count:
            return cells, units
        else:
            repeated = repeated or cells
    return repeated or [""] * count, units


def _refuse_ambiguous_commas(source: str, layout: _Layout, names: list[str]) -> None:
    """The text 1,25 is one number or two. Only a header with a name for each can tell."""
    rows = [[_cell(row, column) for column in layout.numeric] for row in layout.tail]
    whole = all(re.fullmatch(r"[-+]?\d*([eE][-+]?\d+)?", x) for row in rows for x in row)
    unsigned_last = not any(row[-1].startswith("-") for row in rows)
    if layout.separator == "," and len(names) > 1 and whole and unsigned_last and not any(names):
        raise InputError(
            f"{source}: in {','.join(layout.tail[-1])!r} the commas may be decimal commas or "
            "separators. Save it with decimal points, or add a header that names each column."
        )


def _read(source: str, text: str, first: int, width: int, separator: str, comma: bool) -> Any:
    """The rows from line `first` on, indexed by line, without the empty ones."""
    try:
        frame = pd.read_csv(
            io.BytesIO(text.split("\n", first)[-1].encode()),
            sep=r"\s+" if separator == " " else separator,
            decimal="," if comma and separator != "," else ".",
            names=range(width + 1),
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{source} has rows of different lengths ({str(error).strip()}; counting from line "
            f"{first + 1}). Mend that row, or export the recording again."
        ) from error
    if len(extra := frame.index[frame[width].notna()]):
        raise InputError(
            f"{source} has an extra cell on line {first + extra[0] + 1}. Mend or remove that line."
        )
    return frame.dropna(how="all")
