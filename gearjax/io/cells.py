"""How numbers are written in a table's cells."""

import re
from collections.abc import Iterable

import pandas as pd

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GAP = re.compile(r"|[-+]?(nan|inf\w*)|n/?a|null|none|#\S+[!?a]|-+", re.IGNORECASE)
SMALL_WHOLE = re.compile(r"[-+]?\d{1,3}")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ",."}


def is_sample(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or GAP.fullmatch(cell))


def prove_decimal(cells: Iterable[str], mark: str) -> bool:
    """Whether some cell proves the mark to be decimal: 0,125 and 1,25 do, but 1,250 does not."""
    return any(mark in x and NUMBER.fullmatch(x) and not _GROUPED[mark].fullmatch(x) for x in cells)


def is_ambiguous(cell: str) -> bool:
    return bool(_GROUPED[","].fullmatch(cell))


def ungrouped(cell: str, decimal: str) -> str:
    """The cell without its thousands separators, if the user has said which mark is the decimal."""
    if decimal == "auto":
        return cell
    mark = "," if decimal == "." else "."
    return cell.replace(mark, "") if _GROUPED[mark].fullmatch(cell.partition(decimal)[0]) else cell


def numbers(cells: pd.Series, comma: bool, decimal: str) -> pd.Series:
    """The cells as numbers, with NaN for each cell that is not one.

    `comma` says that the table has decimal commas, and `decimal` is the setting `data.decimal`.
    """
    if cells.dtype.kind in "iuf":
        return cells
    written = cells.astype(object).fillna("").astype(str).str.strip()
    if decimal != "auto":
        written = written.map(lambda x: ungrouped(x, decimal))
    elif mark := next((x for x in ",." if _groups_thousands(written[written != ""], x)), ""):
        return pd.to_numeric(written.str.replace(mark, ""), errors="coerce")
    elif not comma and prove_decimal(written[written.str.contains(",")][:1000], ","):
        comma = not written.str.contains(".", regex=False).any()
    if comma:  # a point may then group thousands; "?" makes such a cell NaN, to be refused
        written = written.str.replace(".", "?").str.replace(",", ".")
    return pd.to_numeric(written, errors="coerce")


def _groups_thousands(written: pd.Series, mark: str) -> bool:
    """Whether the mark groups thousands, as in 1,200 among 950 and 627, with no 1,2 or 0,125."""
    marked = written.str.contains(mark, regex=False)
    if not marked.any() or not written[marked].str.fullmatch(_GROUPED[mark].pattern).all():
        return False
    plain = written[~marked]
    hundreds = plain.str.fullmatch(r"[-+]?[1-9]\d\d")
    return bool(hundreds.any() and plain.str.fullmatch(SMALL_WHOLE.pattern).all())
