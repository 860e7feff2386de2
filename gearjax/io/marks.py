"""Columns that mark which recording each row belongs to: labels, runs and the like."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from gearjax.errors import InputError
from gearjax.io import names, stamps
from gearjax.io.column import SHORTEST, Column, run_lengths


class Stretch(NamedTuple):
    """Rows over which no label, run or other mark changes."""

    columns: Sequence[Column]
    label: str
    marks: str  # the label with the others
    roles: dict[int, str]  # of the columns that hold them, by position


def cut(columns: Sequence[Column], rows: np.ndarray, length: int) -> list[list[Column]]:
    """Only the columns of that length are cut."""
    return [
        [replace(x, values=x.values[start:stop]) if len(x.values) == length else x for x in columns]
        for start, stop in pairwise([0, *rows, length])
    ]


def stretches(source: str, columns: Sequence[Column]) -> list[Stretch]:
    """The columns, cut wherever a mark changes."""
    marks = {
        at: x for at, column in enumerate(columns) if (x := _marks(source, column)) is not None
    }
    lengths = [len(x.values) for at, x in enumerate(columns) if x.numeric and at not in marks]
    length = max((len(x) for x in marks.values() if len(x) in lengths), default=0)
    roles = dict.fromkeys(marks, "a mark of which recording a row belongs to")
    marks = {at: x for at, x in marks.items() if len(x) == length}
    if not marks:
        return [Stretch(columns, "", "", roles)]
    labels = [at for at in marks if names.says(columns[at].name, "label")]
    labels = labels or [at for at in marks if not names.says(columns[at].name, "run")]
    plain = [at for at in labels if columns[at].name.strip().lower() in ("label", "class")]
    labels = plain or labels
    roles |= dict.fromkeys(labels, "the label")
    changes = np.any([x.codes[1:] != x.codes[:-1] for x in marks.values()], axis=0)
    rows = np.flatnonzero(changes) + 1

    def written(row: int, positions: Iterable[int]) -> str:
        return " ".join(marks[at][row] for at in positions).strip()

    return [
        Stretch(piece, written(row, labels), written(row, marks), roles)
        for piece, row in zip(cut(columns, rows, length), [0, *rows], strict=True)
    ]


def _marks(source: str, column: Column) -> pd.Categorical | None:
    """Each row's label or run, if that is what the column holds."""
    named, cells = names.says(column.name, "label", "run"), column.values
    if column.values.dtype.kind in "mMS" or (column.numeric and not named):
        return None
    if not named and stamps.STAMP.match(str(cells[0])):
        return None
    codes, values = pd.factorize(cells)
    if not 0 < len(values) <= max(1, len(cells) / 16) or (not named and codes.min() < 0):
        return None
    # A merged cell fills only its first row.
    codes = codes[np.maximum.accumulate(np.where(codes < 0, 0, np.arange(len(codes))))]
    spellings: dict[str, str] = {}
    texts = [f"{x:.15g}" if column.numeric else str(x).strip() for x in values]
    texts = [unicodedata.normalize("NFC", x) for x in texts]
    texts = [spellings.setdefault(x.casefold(), x) for x in texts]
    marks = pd.Categorical([*texts, ""]).take(codes)
    runs = run_lengths(marks.codes)
    if (named and len(runs) == 1) or (len(runs) > 1 and runs.min() >= SHORTEST):
        return marks
    if column.numeric and (len(values) > 16 or (len(values) > 2 and values.min() < 0)):
        return None  # a sensor that is named after its fault
    if named and np.median(runs) >= SHORTEST:
        row = runs[: runs.argmin()].sum()
        raise InputError(
            f"{source}: the column {column.name} says {marks[row]!r} from sample {row + 1} to "
            f"{row + runs.min()} only: too few for a recording. Mend or remove those rows."
        )
    if named or len(runs) > max(1, len(cells) / 3):
        raise InputError(
            f"{source}: the column {column.name or 'of words'} changes every few rows "
            f"({', '.join(texts[:3])}), so the rows are not one signal's samples in order. Give "
            "each sensor a column, and keep the rows of each recording together."
        )
    return None
