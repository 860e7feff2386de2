"""How numbers are written in a table's cells."""

import re
from collections.abc import Iterable

import pandas as pd

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GAP = re.compile(r"|[-+]?(nan|inf\w*)|n/?a|null|none|#.+[!?a]|-+", re.IGNORECASE)
SMALL_WHOLE = re.compile(r"[-+]?\d{1,3}")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ",."}


def is_sample(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or GAP.fullmatch(cell))


def prove_decimal(cells: Iterable[str], mark: str) -> bool:
    """Whether the mark is in a number where it cannot group thousands, as in 0,125 or 1,25."""
    return any(mark in x and NUMBER.fullmatch(x) and not _GROUPED[mark].fullmatch(x) for x in cells)


def is_ambiguous(cell: str) -> bool:
    return bool(_GROUPED[","].fullmatch(cell))


def numbers(cells: pd.Series, comma: bool) -> pd.Series:
    """NaN for each cell that is no number. `comma` says that decimals follow a comma."""
    if cells.dtype.kind in "iuf":
        return cells
    written = cells.astype(object).fillna("").astype(str).str.strip()
    for mark in ",.":
        if _groups_thousands(written[written != ""], mark):
            return pd.to_numeric(written.str.replace(mark, ""), errors="coerce")
    if not comma and prove_decimal(written[written.str.contains(",")][:1000], ","):
        comma = not written.str.contains(".", regex=False).any()
    if comma:  # a point beside decimal commas may group thousands: no guessing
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
