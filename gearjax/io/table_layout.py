"""Finds the samples in a text table, under whatever an acquisition program wrote above them."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from gearjax.data.recording import key
from gearjax.errors import InputError
from gearjax.io import names
from gearjax.io.cells import NUMBER, is_sample, ungrouped
from gearjax.io.clocks import STAMP
from gearjax.io.column import SHORTEST

HEAD_LINES = 400  # the samples must begin within these
# Cells that are nearly numbers. _DRESSED has a unit or separators, as in "0.5 g"; _HEDGED has a
# word in front, as in "about 0.5"; and _SOILED has stray characters, as in "*0.5".
_DRESSED = re.compile(r"[-+(']?\d[\d.,' \xa0\u202f]*([eEdD][-+]?\d+)?[-)]?( ?[^\s\d]{1,5}2?)?")
_HEDGED = re.compile(r"[a-z.]+ [-+]?\d+([.,]\d+)?")
_SOILED = re.compile(r"\W{0,2}\d+[.,\uff0e]\d+\D{0,6}")
_UNIT = re.compile(
    r"[\[(].*[\])]|[mµμun]?(s|secs?|seconds?|g|v|volts?|m|m/s\S*)|hz|rpm|1/min|n\.?m|pa|-"
    r"|counts?|lsb|°c",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"(?P<name>[^\d:=;,|\t]+?)[\s:=;,|\"]+(?P<value>\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
    r"(?![\d:]|[.,' ]\d{3})[ \t;,\"]*(?P<unit>k?hz|k?s/s|[mµu]?s\b)?",
    re.IGNORECASE,
)


class NoTable(InputError):
    """The text is prose, or empty."""


@dataclass(frozen=True)
class TableLayout:
    """What a table's first lines show."""

    separator: str  # " " is any run of white space
    rows: list[list[str]]  # the cells of the head's lines
    tail: list[list[str]]  # the last fifth of them, which shows what a row of samples looks like
    numeric: list[int]  # columns of numbers
    stamps: list[int]  # columns of dates or times of day


def find(source: str, head: list[str], decimal: str = "auto") -> TableLayout:
    """Tries each separator until one cuts most rows into cells, some of which are numbers."""
    for separator in "\t;|, ":
        if separator != " " and not any(separator in line for line in head):
            continue
        rows = [[ungrouped(x, decimal) for x in _cells(line, separator)] for line in head]
        filled = [row for row in rows if any(row)]
        tail = filled[-max(2, len(filled) // 5) :]
        if separator != " " and 2 * sum(len(row) > 1 for row in tail) <= len(tail):
            continue
        if separator == "," and _commas_are_decimal(tail, decimal):
            continue
        numbers = Counter(i for row in tail for i, x in enumerate(row) if NUMBER.fullmatch(x))
        words = Counter(i for row in tail for i, x in enumerate(row) if not is_sample(x))
        stamps = Counter(i for row in tail for i, x in enumerate(row) if STAMP.match(x))
        numeric = sorted(i for i in numbers if numbers[i] >= words[i])
        for column in sorted(words.keys() - {*numeric, *stamps}):
            _refuse_dressed(source, [cell(row, column) for row in tail], column)
        if any(2 * numbers[i] > len(tail) for i in numeric):
            timed = [i for i in stamps if 2 * stamps[i] > len(tail)]
            return TableLayout(separator, rows, tail, numeric, timed)
    raise NoTable(
        f"{source} has no columns of numbers in its first {HEAD_LINES} lines. "
        "Save one row a sample and one column a sensor."
    )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [x.strip() for x in row]


def cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _commas_are_decimal(rows: list[list[str]], decimal: str) -> bool:
    """Whether commas mark decimals, not cells. 3,025 and -0,5 show it: nobody writes 025 or -0."""
    if decimal == "." or any("," in x for row in rows for x in row):  # the latter were quoted
        return False
    joined = "\n".join(",".join(row) for row in rows)
    other_marks = re.search(r"[.:]|,\S*,\d", joined)  # no number has two decimal marks
    return decimal == "," or bool(re.search(r"\d,0\d|-0,", joined) and not other_marks)


def _refuse_dressed(source: str, cells: list[str], column: int) -> None:
    """Refuses a column of cells such as `0.5 g`, which would otherwise be dropped as text."""
    dressed = [x for x in cells if _DRESSED.fullmatch(x)]
    if 2 * len(dressed) > len(cells) and len(set(dressed)) > 2:  # else a label, such as 30Hz
        example = next(x for x in dressed if not NUMBER.fullmatch(x))
        raise InputError(
            f"{source} has numbers such as {example!r} in column {column + 1}. "
            "Save them plain, with no units and with - for minus. If they have thousands "
            f"separators, give the decimal mark with {key('decimal')}."
        )


def first_sample(layout: TableLayout) -> int:
    """The line, from 0, on which the samples begin."""
    margin = layout.numeric[0] - 1
    has_margin = margin >= 0 and not any(cell(row, margin) for row in layout.tail)
    for line, row in enumerate(layout.rows):
        if _numbers_the_columns(row):
            continue
        if has_margin and cell(row, margin):
            continue  # a setting, whose name stands where samples leave the cell empty
        cells = [cell(row, column) for column in layout.numeric]
        dated = all(STAMP.match(cell(row, column)) for column in layout.stamps)
        meant = all(is_sample(x) or _SOILED.fullmatch(x) for x in cells)
        if any(x.strip("-") for x in cells) and meant and dated:
            return line - 1 if line > 1 and _is_hedged(layout.rows[line - 1], layout) else line
    return 0


def _numbers_the_columns(row: list[str]) -> bool:
    """Whether it is the header that pandas gives a table: 0, 1, 2 and so on, and maybe a label."""
    numbers = [x for x in row if x.isdecimal()]
    if len(numbers) >= SHORTEST:  # samples never count up for so long, so other cells may be names
        return numbers == [str(i + int(numbers[0])) for i in range(len(numbers))]
    counting = [str(i) for i in range(len(row))]
    return len(row) > 1 and row in (counting, ["", *counting[:-1]])


def _is_hedged(row: list[str], layout: TableLayout) -> bool:
    """Whether it would be a row of samples if one cell had no word in it, as `about 0.5` has."""
    cells = [" ".join(row)] if layout.separator == " " else [cell(row, x) for x in layout.numeric]
    odd = [x for x in cells if not NUMBER.fullmatch(x)]
    if len(odd) != 1 or not (match := _HEDGED.fullmatch(odd[0])) or names.says(odd[0], "rate"):
        return False
    return len(cells) > 1 or bool(match[1])  # alone, `ch 1` is a name


def header(layout: TableLayout, first: int) -> tuple[list[str], list[str]]:
    """The row of names and the row of units: the nearest of each kind above line `first`."""
    above = [row for line in reversed(layout.rows[:first]) if (row := _aligned(line, layout))]
    if legend := _legend(layout, above):
        return legend, []
    if above and len(above[0]) > SHORTEST and _numbers_the_columns(above[0]):
        return ["" if x.isdecimal() else x for x in above[0]], []

    def cells(row: list[str]) -> list[str]:
        return [cell(row, column) for column in layout.numeric]

    def has_names(row: list[str]) -> bool:
        return all(cells(row)[1:]) and any(cells(row))

    above = [row for row in above if not any(NUMBER.fullmatch(x) for x in cells(row))]
    above = [row for row in above if any(cells(row))]
    units: list[str] = []
    repeated: list[str] = []
    for row, higher in zip(above, [*above[1:], []], strict=False):
        known = [bool(_UNIT.fullmatch(x)) for x in cells(row) if x]
        under_time = any(
            names.says(name, "time") and _UNIT.fullmatch(unit)
            for name, unit in zip(cells(higher), cells(row), strict=True)
        )
        distinct = [x for x in cells(row) if not names.says(x, "time")]
        if not units and (all(known) or (under_time and has_names(higher))):
            units = row
        elif has_names(row) and len(set(distinct)) == len(distinct):
            return row, units
        elif has_names(row):
            repeated = repeated or row
    return repeated, units


def _aligned(row: list[str], layout: TableLayout) -> list[str]:
    """A header row with one cell for each column; empty if its cells cannot be matched to them."""
    width = len(layout.tail[-1])
    if layout.separator == " " and len(row) != width and cell(row, 0).casefold() != "legend":
        row = re.findall(r"[^\s#%]+(?: [\[(].*?[\])])?", " ".join(row))
        if len(layout.stamps) == 2 and len(row) == width - 1:  # one name for a date and its time
            row.insert(layout.stamps[0], "")
        if len(row) != width:
            return []
    return [x.lstrip("#% ") or x for x in row]


def _legend(layout: TableLayout, above: list[list[str]]) -> list[str]:
    """The names in a row that begins with "Legend". The time's name has a line of its own."""
    row = next((row for row in above if row[0].casefold() == "legend"), [])
    given = [x for x in row[1:] if x]
    if given and len(given) == len(layout.numeric) - 1:
        given.insert(0, " ".join(above[0]).strip() if names.says(above[0][0], "time") else "")
    if len(given) != len(layout.numeric):
        return []
    placed = dict(zip(layout.numeric, given, strict=True))
    return [placed.get(column, "") for column in range(max(placed) + 1)]


def stated_rates(lines: list[str], kind: str) -> tuple[float, ...]:
    """Hz, from lines such as `Sample rate: 25.6 kHz`. The `kind` is "rate" or "step"."""
    rates = []
    for match in (match for line in lines for match in _SETTING.finditer(line)):
        name, value = f"{match['name']} {match['unit'] or ''}", match["value"]
        # 12,000 and 12.000 are twelve thousand to some and twelve to others.
        doubtful = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", value) and "k" not in name.lower()
        if not names.says(name, kind) or doubtful:
            continue
        rate = names.stated_rate(name, float(value.replace(",", ".")))
        if rate and kind == "step" and re.fullmatch(r"0[.,]\d{6}0*", value):
            rate = names.before_rounding(rate)
        # "FS" may also mean full scale, so a low value counts only if the name is clearer.
        if rate and (rate >= names.SLOWEST or re.search("samp|hz|delta", name.lower())):
            rates.append(rate)
    return tuple(rates)
