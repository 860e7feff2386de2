"""Columns that say which recording each row of a table belongs to: labels, runs and the like."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import key
from gearjax.errors import InputError, suggest
from gearjax.io import names
from gearjax.io.clocks import STAMP
from gearjax.io.column import SHORTEST, Column, as_text, run_lengths


class LabelledRows(NamedTuple):
    """Consecutive rows that have the same label and belong to the same run."""

    columns: Sequence[Column]
    label: str
    name: str  # the label, the run and whatever else tells it from the file's other stretches
    roles: dict[int, str]  # what each of those columns holds, by its position


def given_position(source: str, titles: Sequence[str], options: ReadOptions) -> int | None:
    """The position of the column that the option `label_column` names; None if it names none."""
    given = options.label_column
    if given in ("auto", None):
        return None
    for at, title in enumerate(titles):
        if given in (at, at - len(titles)) or (title and str(given).casefold() == title.casefold()):
            return at
    raise InputError(
        f"{source} has no column {given!r} for {key('label_column')} among its {len(titles)}. "
        + suggest(str(given), [x for x in titles if x][:20] or ["0", "-1"])
    )


def cut(columns: Sequence[Column], rows: np.ndarray, length: int) -> list[list[Column]]:
    """Splits the columns that have this `length` before each of `rows`; others join every piece."""
    return [
        [replace(x, values=x.values[start:stop]) if len(x.values) == length else x for x in columns]
        for start, stop in pairwise([0, *rows, length])
    ]


def stretches(source: str, columns: Sequence[Column], options: ReadOptions) -> list[LabelledRows]:
    """The columns, cut wherever a label or a run changes."""
    given = given_position(source, [x.name for x in columns], options)
    guessing = options.label_column == "auto"
    found = {
        at: _row_names(source, column, at == given, refuse=guessing or at == given)
        for at, column in enumerate(columns)
        if guessing or at == given or names.says(column.name, "run")
    }
    marks = {at: x for at, x in found.items() if x is not None}
    lengths = [len(x.values) for at, x in enumerate(columns) if x.numeric and at not in marks]
    length = max((len(x) for x in marks.values() if len(x) in lengths), default=0)
    roles = dict.fromkeys(marks, "says which recording a row belongs to")
    marks = {at: x for at, x in marks.items() if len(x) == length}
    if not marks:
        return [LabelledRows(columns, "", "", roles)]
    labels = (
        [at for at in marks if at == given]
        or [at for at in marks if columns[at].name.strip().lower() in ("label", "class")]
        or [at for at in marks if names.says(columns[at].name, "label")]
        or [at for at in marks if not names.says(columns[at].name, "run")]
    )
    roles |= dict.fromkeys(labels, "the label")
    changes = np.any([x.codes[1:] != x.codes[:-1] for x in marks.values()], axis=0)
    rows = np.flatnonzero(changes) + 1

    def written(row: int, positions: Iterable[int]) -> str:
        return " ".join(marks[at][row] for at in positions).strip()

    return [
        LabelledRows(piece, written(row, labels), written(row, marks), roles)
        for piece, row in zip(cut(columns, rows, length), [0, *rows], strict=True)
    ]


def _row_names(source: str, column: Column, given: bool, refuse: bool) -> pd.Categorical | None:
    """Each row's label or run, if the column holds those; else None.

    `given` means that the user named it as the label. With `refuse`, a column that looks like
    labels but changes too often raises an error.
    """
    named, cells = given or names.says(column.name, "label", "run"), column.values
    if cells.dtype.kind in "mMS" or (column.numeric and not named):
        return None
    if not named and STAMP.match(str(cells[0])):
        return None
    codes, values = pd.factorize(cells)
    if not given and not 0 < len(values) <= max(1, len(cells) / 16):
        return None
    if not named and codes.min() < 0:
        return None
    # A merged cell of a spreadsheet fills only its first row.
    codes = codes[np.maximum.accumulate(np.where(codes < 0, 0, np.arange(len(codes))))]
    texts = names.one_spelling(unicodedata.normalize("NFC", as_text(x)) for x in values)
    marks = pd.Categorical([*texts, ""]).take(codes)
    runs = run_lengths(marks.codes)
    if (named and len(runs) == 1) or (len(runs) > 1 and runs.min() >= SHORTEST):
        return marks
    # A sensor may be named after its fault, and a column of true and false is only a flag.
    is_sensor = column.numeric and (len(values) > 16 or (len(values) > 2 and values.min() < 0))
    is_flag = not named and {x.lower() for x in texts} <= {"true", "false"}
    if not refuse or (not given and (is_sensor or is_flag)):
        return None
    otherwise = f"If the label is another column or there is none, set {key('label_column')}."
    if named and np.median(runs) >= SHORTEST:
        row = runs[: runs.argmin()].sum()
        raise InputError(
            f"{source}: the column {column.name} says {marks[row]!r} from sample {row + 1} to "
            f"{row + runs.min()} only: too few for a recording. Mend those rows. {otherwise}"
        )
    if named or len(runs) > max(1, len(cells) / 3):
        raise InputError(
            f"{source}: the column {column.name or 'of words'} changes every few rows "
            f"({', '.join(texts[:3])}), so the rows are not one signal's samples in order. Give "
            "each sensor a column, and keep the rows of each recording together. If each row is an "
            f"example, set {key('layout')} to rows. {otherwise}"
        )
    return None
