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
    """Whether the mark is in a number where it cannot group thousands, as in 0,125 or 1,25."""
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
    """The cells as numbers, with NaN for each that is none.

    `comma` says that the table has decimal commas, and `decimal` is the user's key.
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
    if comma:  # a point beside decimal commas may group thousands, so it is refused
        written = written.str.replace(".", "?").str.replace(",", ".")
    return pd.to_numeric(written, errors="coerce")


def _groups_thousands(written: pd.Series, mark: str) -> bool:
    """Among 950 and 627, 1,200 is twelve hundred, unless a 1,2 or a 0,125 is there too."""
    marked = written.str.contains(mark, regex=False)
    if not marked.any() or not written[marked].str.fullmatch(_GROUPED[mark].pattern).all():
        return False
    plain = written[~marked]
    hundreds = plain.str.fullmatch(r"[-+]?[1-9]\d\d")
    return bool(hundreds.any() and plain.str.fullmatch(SMALL_WHOLE.pattern).all())
