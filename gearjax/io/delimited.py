"""Tables: delimited text, LabVIEW's measurement files, workbooks and Parquet."""

import importlib.util
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gearjax.data.recording import Channels
from gearjax.errors import InputError
from gearjax.io import cells, layout, names, sorting
from gearjax.io.column import SHORTEST, Column
from gearjax.io.layout import HEAD_LINES, Layout, NoTable, cell
from gearjax.runtime import limits

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x09\x08")
_STAMP_BYTES = "S48"  # as strings, stamps take twice as long to read
_SEGMENT_HEADER = re.compile(r"^Channels[\t,](?:.*\n){1,40}?X_Value.*\n", re.MULTILINE)


def text(path: Path) -> list[Channels]:
    return parse(str(path), path.read_text("utf-8-sig", "replace"))


def zipped(path: Path) -> list[Channels]:
    with zipfile.ZipFile(path) as archive:
        members = [x for x in archive.infolist() if not x.is_dir() and "__MACOSX" not in x.filename]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one table. Unzip it.")
        limits.require_file_size(path, members[0].file_size)
        content = io.TextIOWrapper(archive.open(members[0]), "utf-8-sig", "replace").read()
    return parse(str(path), content)


def workbook(path: Path) -> list[Channels]:
    """Each sheet of samples is a recording."""
    with path.open("rb") as file:
        if not file.read(4).startswith(_WORKBOOK_SIGNATURES):
            return text(path)  # which acquisition programs call .xls, so that Excel opens it
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, engine="calamine", keep_default_na=False
    )
    long = {name: sheet for name, sheet in sheets.items() if len(sheet) >= SHORTEST}
    found = {}
    for name, sheet in (long or sheets).items():
        content = sheet.replace(r"[\r\n]+", " ", regex=True).to_csv(
            sep="\t", header=False, index=False, lineterminator="\n"
        )
        try:
            source = f"{path}, sheet {name}" if len(sheets) > 1 else str(path)
            found[name] = parse(source, content.replace('\n""\n', "\n\n"))
        except NoTable:
            continue
    if not found:
        raise NoTable(
            f"{path} has no sheet of samples among {', '.join(sheets)}. "
            "Save one row a sample and one column a sensor."
        )
    rest = {f"sheet {name}": "holds no table of samples" for name in sheets if name not in found}
    return [
        replace(x, source=str(path), left_out=x.left_out | rest) for x in sorting.as_parts(found)
    ]


def parquet(path: Path) -> list[Channels]:
    if not importlib.util.find_spec("pyarrow"):
        raise InputError(f"{path} needs pyarrow to be read. Install gearjax[parquet].")
    frame = pd.read_parquet(path)
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index()
    columns = []
    for name, values in frame.items():
        if isinstance(values.dtype, pd.DatetimeTZDtype):
            values = values.dt.tz_convert(None)
        if values.dtype.kind in "iufb":
            values = values.astype(np.float64)
        # The names that pandas invents are none.
        columns.append(Column("" if str(name).isdecimal() else str(name), values.to_numpy()))
    return sorting.recordings(str(path), columns)


def is_table(head: str) -> bool:
    """Whether text that begins so holds columns of numbers."""
    lines = head.split("\n", HEAD_LINES)[:-1]
    try:
        return "\0" not in head and len(lines) >= 16 and bool(layout.find("", lines))
    except InputError as error:
        return not isinstance(error, NoTable)


def parse(source: str, content: str) -> list[Channels]:
    """The recordings in a delimited table."""
    if "\0" in content[:1000]:
        raise InputError(f'{source} is not UTF-8 text. Save it as "CSV UTF-8".')
    content = content.replace("\u2212", "-")
    segments = _labview_segments(content) if content.startswith("LabVIEW Meas") else [content]
    return sorting.as_parts({f"segment {i + 1}": _table(source, x) for i, x in enumerate(segments)})


def _labview_segments(content: str) -> list[str]:
    """LabVIEW may repeat its header for each block. Only a time column shows that blocks join."""
    headers, bodies = _SEGMENT_HEADER.findall(content), _SEGMENT_HEADER.split(content)
    if len(headers) < 2:
        return [content]
    timed = not bodies[1].startswith(("\t", ","))
    if timed and len({x.splitlines()[-1] for x in headers}) == 1:
        return [bodies[0] + headers[0] + "".join(x.rstrip() + "\n" for x in bodies[1:])]
    return [header + body for header, body in zip(headers, bodies[1:], strict=True)]


def _table(source: str, content: str) -> list[Channels]:
    head = content[: 2**22].split("\n", HEAD_LINES)[:HEAD_LINES]
    shape = layout.find(source, head)
    first = layout.first_sample(shape)
    body = [row for row in shape.rows[first:] if any(row)]
    comma = cells.prove_decimal((x for row in body for x in row), ",")
    frame = _frame(source, content.split("\n", first)[-1], first, shape, comma)
    blank = frame.drop(columns=shape.stamps).isna().all(axis=1).to_numpy()
    if blank.any():
        frame = frame[~blank]

    # A sensor that was silent where the layout was read still counts: its gaps are then refused.
    known = {*shape.numeric, *shape.stamps}
    late = [x for x in frame if x not in known and _ends_in_numbers(frame[x], comma)]
    notes = [x for x in late if frame[x].count() < min(SHORTEST, len(frame) / 16)]
    shape = replace(shape, numeric=sorted({*shape.numeric, *late} - {*notes}))
    titles, units = layout.header(shape, first)
    _refuse_ambiguous_commas(source, shape, titles)

    columns, left_out, preamble = [], {}, head[:first]
    for at, written in frame.items():
        name, unit = cell(titles, at), cell(units, at).strip("[]()")
        if at in shape.stamps:
            columns.append(Column(name, np.asarray(written, _STAMP_BYTES)))
        elif at in shape.numeric and not names.says(name, "label", "run"):
            columns.append(_numeric(Column(name, np.empty(0), unit), written, first, comma))
        elif at in notes and not names.says(name, "label"):
            left_out[name or f"column {at + 1}"] = "holds only a few values"
            preamble.append(f"{name}: {written.dropna().iloc[0]}")
        elif written.notna().any():
            columns.append(Column(name, written.to_numpy(), unit))
        elif name:
            left_out[name] = "empty"
    timed = any(names.says(x.name, "time") for x in columns)
    if not timed and not shape.stamps:
        _refuse_empty_rows(source, content, blank, first)
    # A header's step is often rounded, so a time column is better.
    rates = layout.stated_rates(preamble, "rate")
    rates = rates or (() if timed else layout.stated_rates(preamble, "step"))
    return sorting.recordings(source, [replace(x, rates=rates) for x in columns], left_out)


def _ends_in_numbers(written: pd.Series, comma: bool) -> bool:
    last = written.iloc[np.flatnonzero(written.notna())[-50:]]
    return bool(len(last) and cells.numbers(last, comma).notna().any())


def _numeric(column: Column, written: pd.Series, first: int, comma: bool) -> Column:
    """The column with the numbers in its cells, which are indexed by line from line `first`."""
    values, problem = cells.numbers(written, comma), ""
    if len(bad := values.index[values.isna()]):
        culprit, line = written[bad[0]], first + bad[0] + 1
        problem = (
            f"has {'no value' if pd.isna(culprit) else f'{culprit!r} for a number'} on line "
            f"{line} ({len(bad)} missing samples in all). "
            "Mend or remove such lines, or export the recording again."
        )
        if cells.is_ambiguous(str(culprit)):
            problem = (
                f"has {culprit!r} on line {line}, where the comma may mark decimals or thousands. "
                "Save the numbers with decimal points and no thousands separators."
            )
    return replace(column, values=values.to_numpy(np.float64), problem=problem)


def _refuse_empty_rows(source: str, content: str, blank: np.ndarray, first: int) -> None:
    """A few empty rows, or evenly spread ones, are spacing. Others stand for lost samples."""
    filled = np.flatnonzero(~blank)
    breaks = np.flatnonzero(np.diff(filled) > 1)
    if not len(breaks):
        return
    lengths = np.diff(filled)[breaks] - 1
    scattered = len(breaks) > 8 and np.ptp(np.diff(breaks)) > 1
    written_out = '\n""\n' in content.rstrip('"\n')  # how pandas and R write a lone missing value
    if lengths.max() > 4 or scattered or written_out:
        raise InputError(
            f"{source} has {lengths.sum()} rows of missing values among its samples, as on line "
            f"{first + filled[breaks[lengths.argmax()]] + 2}. Cut the recording there or, if no "
            "sample was lost, remove those rows."
        )


def _refuse_ambiguous_commas(source: str, shape: Layout, titles: list[str]) -> None:
    """The text 1,25 is one number or two. Only a header with a name for each can tell."""
    rows = [[cell(row, column) for column in shape.numeric] for row in shape.tail]
    whole = all(re.fullmatch(r"[-+]?\d*([eE][-+]?\d+)?", x) for row in rows for x in row)
    unsigned_last = not any(row[-1].startswith("-") for row in rows)
    if shape.separator == "," and len(rows[0]) > 1 and whole and unsigned_last and not any(titles):
        raise InputError(
            f"{source}: in {','.join(shape.tail[-1])!r} the commas may be decimal commas or "
            "separators. Save it with decimal points, or add a header that names each column."
        )


def _frame(source: str, body: str, first: int, shape: Layout, comma: bool) -> pd.DataFrame:
    """The rows of `body`, which begins on line `first`, with a column to spare."""
    rows, encoded = shape.rows[first:], body.encode()
    width = max(map(len, rows))
    decimal = "," if comma and shape.separator != "," else "."

    def read(types: dict[int, str]) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(encoded),
            sep=r"\s+" if shape.separator == " " else shape.separator,
            decimal=decimal,
            names=range(width + 1),
            dtype=types | dict.fromkeys(shape.stamps, _STAMP_BYTES),
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=len(types) > width,  # which guesses types chunk by chunk
        )

    types = dict.fromkeys(range(width + 1), "category")
    try:
        try:  # twice as fast, if every cell that should be a number is one
            frame = read(types | dict.fromkeys([*shape.numeric, width], "float64"))
        except ValueError:
            frame = read({})
    except pd.errors.ParserError as error:
        raise InputError(
            f"{source} has rows of different lengths ({str(error).strip()}; counting from line "
            f"{first + 1}). Mend that row, or export the recording again."
        ) from error
    if len(extra := frame.index[frame[width].notna()]):
        raise InputError(
            f"{source} has an extra cell on line {first + extra[0] + 1}. Mend or remove that line."
        )

    # Fractions among whole numbers may be thousands, as in 950 and 1.200: only the text can tell.
    mixed = []
    for at in shape.numeric:
        seen = [cell(row, at) for row in rows]
        whole = any(map(cells.SMALL_WHOLE.fullmatch, seen))
        doubtful = whole and frame[at].dtype.kind == "f" and not cells.prove_decimal(seen, decimal)
        if doubtful and (frame[at] % 1 > 0).any():
            mixed.append(at)
    return read(dict.fromkeys(mixed, "object")) if mixed else frame
