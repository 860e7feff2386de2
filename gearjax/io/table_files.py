"""Reads tables: delimited text, LabVIEW's measurement files, workbooks and Parquet."""

import csv
import datetime
import importlib.util
import io
import itertools
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels, key
from gearjax.errors import InputError
from gearjax.io import array_files, cells, column_roles, examples, names, table_layout
from gearjax.io.column import SHORTEST, Column
from gearjax.io.table_layout import HEAD_LINES, NoTable, TableLayout, cell
from gearjax.runtime import limits

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x09\x08")
_STAMP_BYTES = "S48"  # as strings, time stamps take twice as long to read
_SEGMENT_HEADER = re.compile(rb"^Channels[\t,](?:.*\n){1,40}?X_Value.*\n", re.MULTILINE)
_MOST_COLUMNS = 128  # a wider table is not parsed until its layout is given


def text(path: Path, options: ReadOptions) -> list[Channels]:
    return parse(str(path), _as_utf8(path.open("rb"), options), options)


def zipped(path: Path, options: ReadOptions) -> list[Channels]:
    with zipfile.ZipFile(path) as archive:
        members = [x for x in archive.infolist() if not x.is_dir() and "__MACOSX" not in x.filename]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one table. Unzip it.")
        limits.require_file_size(path, members[0].file_size)
        return parse(str(path), _as_utf8(archive.open(members[0]), options), options)


def _as_utf8(file: IO[bytes], options: ReadOptions) -> bytes:
    """Bytes that do not decode become U+FFFD, which is refused wherever it matters."""
    with io.TextIOWrapper(file, options.encoding, "replace") as decoded:
        return decoded.read().removeprefix("\ufeff").encode()


def sheets(path: Path, most_rows: int | None = None) -> dict[str, list[list[str]]]:
    """The cells of each sheet of a workbook, as text."""

    def written(value: Any) -> str:
        if type(value) is datetime.date:  # a time stamp at midnight
            return f"{value} 00:00:00"
        is_whole = isinstance(value, float) and value.is_integer()
        return str(int(value)) if is_whole else " ".join(str(value).splitlines())

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        found = {
            x.name: book.get_sheet_by_name(x.name, load_merged_cells=False)
            for x in book.sheets_metadata
            if x.typ == SheetTypeEnum.WorkSheet
        }
    rows = {name: x.to_python(skip_empty_area=False, nrows=most_rows) for name, x in found.items()}
    return {name: [list(map(written, row)) for row in rows[name]] for name in rows}


def workbook(path: Path, options: ReadOptions) -> list[Channels]:
    """Each sheet of samples is a recording."""
    with path.open("rb") as file:
        if not file.read(4).startswith(_WORKBOOK_SIGNATURES):
            return text(path, options)  # acquisition programs call text .xls, for Excel to open it
    every = sheets(path)
    long = {name: x for name, x in every.items() if x and max(len(x), len(x[0])) >= SHORTEST}
    found = {}
    for name, rows in (long or every).items():
        csv.writer(content := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
        table = content.getvalue().replace('\n""\n', "\n\n").encode()
        with suppress(NoTable):
            source = f"{path}, sheet {name}" if len(every) > 1 else str(path)
            found[name] = parse(source, table, options)
    if not found:
        raise NoTable(
            f"{path} has no sheet of samples among {', '.join(every)}. "
            "Save one row a sample and one column a sensor."
        )
    rest = {f"sheet {name}": "holds no table of samples" for name in every if name not in found}
    return [
        replace(x, source=str(path), left_out=x.left_out | rest)
        for x in column_roles.as_parts(found)
    ]


def parquet(path: Path, options: ReadOptions) -> list[Channels]:
    if not importlib.util.find_spec("pyarrow"):
        raise InputError(f"{path} needs pyarrow to be read. Install gearjax[parquet].")
    frame = pd.read_parquet(path)
    if frame.index.names != [None] or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index()
    columns = []
    for name, values in frame.items():
        if isinstance(values.dtype, pd.DatetimeTZDtype):
            values = values.dt.tz_convert(None)
        if values.dtype.kind in "iufb" or pd.api.types.infer_dtype(values) == "decimal":
            values = values.astype(np.float64)
        # pandas numbers the columns that have no name.
        columns.append(Column("" if str(name).isdecimal() else str(name), values.to_numpy()))
    return _recordings(str(path), columns, options, {})


def is_table(head: str) -> bool:
    """Whether a text with this beginning holds columns of numbers."""
    lines = head.split("\n", HEAD_LINES)[:-1]
    try:
        return "\0" not in head and len(lines) >= 16 and bool(table_layout.find("", lines))
    except InputError as error:
        return not isinstance(error, NoTable)


def parse(source: str, content: bytes, options: ReadOptions) -> list[Channels]:
    """The recordings in a delimited table, which is given as UTF-8."""
    if b"\0" in content[:1000]:
        raise _wrong_encoding(source, options, "it holds zero bytes, as UTF-16 does")
    content = content.replace("\u2212".encode(), b"-")  # a typeset minus
    segments = _labview_segments(content) if content.startswith(b"LabVIEW Meas") else [content]
    found = {f"segment {i + 1}": _table(source, x, options) for i, x in enumerate(segments)}
    return column_roles.as_parts(found)


def _wrong_encoding(source: str, options: ReadOptions, sign: str) -> InputError:
    return InputError(
        f'{source} is not {options.encoding.upper()} text: {sign}. Save it as "CSV UTF-8", or give '
        f"its encoding, such as cp1252, gbk or utf-16, with {key('encoding')}."
    )


def _labview_segments(content: bytes) -> list[bytes]:
    """LabVIEW may repeat its header for each block. Blocks that follow each other are joined."""
    headers, (preamble, *bodies) = _SEGMENT_HEADER.findall(content), _SEGMENT_HEADER.split(content)
    if len(headers) < 2:
        return [content]
    timed = not bodies[0].startswith((b"\t", b","))  # then the time column shows any gap
    segments = [[preamble * timed, headers[0], bodies[0].rstrip(), b"\n"]]
    for before, header, body in zip(headers, headers[1:], bodies[1:], strict=False):
        same_channels = before.splitlines()[-1] == header.splitlines()[-1]
        if not (same_channels and (timed or _follows(before, header))):
            segments.append([header])
        segments[-1] += [body.rstrip(), b"\n"]
    return [b"".join(x) for x in segments]


def _follows(before: bytes, header: bytes) -> bool:
    """Whether a LabVIEW block begins where the block before it ended."""

    def value(header: bytes, name: bytes) -> float:
        found = re.search(rb"\n%b(?:\t([-+\d.,E]+)|,([-+\d.E]+))" % name, header, re.IGNORECASE)
        return float((found[1] or found[2]).replace(b",", b".")) if found else np.nan

    step, count = value(before, b"Delta_X"), value(before, b"Samples")
    late = value(header, b"X0") - value(before, b"X0") - count * step
    # The step is rounded to a microsecond, and that error adds up over a block.
    return step == value(header, b"Delta_X") and abs(late) < step / 2 + count * 5e-7


def _table(source: str, content: bytes, options: ReadOptions) -> list[Channels]:
    file = io.BytesIO(content)
    head: list[str] = []
    while (
        len(head) < HEAD_LINES
        and (file.tell() < 2**22 or len(head) < 4)
        and (line := file.readline())
    ):
        head.append(line.decode().removesuffix("\n"))
    shape = table_layout.find(source, head, options.decimal)
    if len(shape.numeric) > _MOST_COLUMNS and options.layout == "auto":
        raise InputError(f"{source}: {_too_wide(len(shape.numeric))}")
    first = table_layout.first_sample(shape)
    comma = options.decimal == ","
    if options.decimal == "auto":
        comma = cells.prove_decimal((x for row in shape.rows[first:] for x in row), ",")
    frame = _frame(source, content, first, shape, comma, options.decimal)
    blank = frame.drop(columns=shape.stamps).isna().all(axis=1).to_numpy()
    if blank.any():
        frame = frame[~blank]

    def ends_in_numbers(written: pd.Series) -> bool:
        last = written.iloc[np.flatnonzero(written.notna())[-50:]]
        return bool(len(last) and cells.numbers(last, comma, options.decimal).notna().any())

    # A column that is empty in the first lines may still be a sensor. Counting it as one makes its
    # gaps an error, where otherwise it would be dropped unnoticed.
    known = {*shape.numeric, *shape.stamps}
    late = [x for x in frame if x not in known and ends_in_numbers(frame[x])]
    notes = [x for x in late if frame[x].count() < min(SHORTEST, len(frame) / 16)]
    numeric = {*shape.numeric, *late} - {*notes}
    shape = replace(shape, numeric=sorted(numeric))
    titles, units = table_layout.header(shape, first)
    if options.decimal == "auto" and not any(titles) and ", " not in "".join(head[first:]):
        _refuse_ambiguous_commas(source, shape)

    axes = next((row for row in shape.rows[:first] if cell(row, 0) == "X_Dimension"), [])
    columns, left_out, preamble = [], {}, head[:first]
    for at, written in frame.items():
        name, unit = cell(titles, at), cell(units, at).strip("[]()")
        if cell(axes, at) == "Frequency":  # LabVIEW's header says so
            left_out[name] = "a spectrum"
        elif at in shape.stamps:
            columns.append(Column(name, np.asarray(written, _STAMP_BYTES)))
        elif at in numeric and not names.says(name, "label", "run"):
            values = cells.numbers(written, comma, options.decimal)
            columns.append(_numeric(Column(name, values.to_numpy(float), unit), written, first))
        elif at in notes and not names.says(name, "label"):
            left_out[name or f"column {at + 1}"] = "holds only a few values"
            preamble.append(f"{name}: {written.dropna().iloc[0]}")
        elif written.notna().any():
            columns.append(Column(name, written.to_numpy(), unit))
        elif name:
            left_out[name] = "empty"
    if "Frequency" in axes and "Time" not in axes:
        raise InputError(f"{source} holds a spectrum. Export the waveforms, not their spectra.")
    words = (pd.unique(x.values) for x in columns if x.values.dtype.kind == "O")
    for word in itertools.chain(titles, units, *words):
        if "\ufffd" in str(word):
            raise _wrong_encoding(source, options, f"{word!r} has bytes that make no letter")
    timed = any(names.says(x.name, "time") for x in columns)
    if not timed and not shape.stamps:
        _refuse_empty_rows(source, content, blank, first)
    # A header's step is often rounded, so a time column is better.
    rates = table_layout.stated_rates(preamble, "rate")
    rates = rates or (() if timed else table_layout.stated_rates(preamble, "step"))
    return _recordings(source, [replace(x, rates=rates) for x in columns], options, left_out)


def _recordings(
    source: str, columns: list[Column], options: ReadOptions, left_out: dict[str, str]
) -> list[Channels]:
    count = sum(x.numeric for x in columns)
    if options.layout == "rows" and count >= SHORTEST:
        arrays, options = examples.table_as_arrays(source, columns, options)
        return array_files.recordings(source, arrays, options, left_out, columns[0].rates)
    doubtful = options.layout == "auto" and count >= limits.MIN_WINDOW
    return column_roles.recordings(source, columns, options, left_out, _too_wide(count) * doubtful)


def _too_wide(count: int) -> str:
    return f"it has {count} columns, so its samples may run along the rows. {examples.LAYOUT_FIX}"


def _numeric(column: Column, written: pd.Series, first: int) -> Column:
    """Records a column's first bad cell as its `problem`. `written` starts at line `first`."""
    bad = written[np.isnan(column.values)]
    if not len(bad):
        return column
    culprit, line = bad.iloc[0], first + bad.index[0] + 1
    problem = (
        f"has {'no value' if pd.isna(culprit) else f'{culprit!r} for a number'} on line {line} "
        f"({len(bad)} missing samples in all). Mend or remove such lines, or export it again."
    )
    if cells.is_ambiguous(str(culprit)):
        problem = (
            f"has {culprit!r} on line {line}, where the comma may mark decimals or thousands. "
            f"Give the decimal mark with {key('decimal')}."
        )
    garbled = not all(cells.GAP.fullmatch(str(x)) for x in bad.dropna())
    return replace(column, problem=problem, garbled=garbled)


def _refuse_empty_rows(source: str, content: bytes, blank: np.ndarray, first: int) -> None:
    """Refuses empty rows that stand for lost samples. A few, or evenly spread ones, are spacing."""
    filled = np.flatnonzero(~blank)
    breaks = np.flatnonzero(np.diff(filled) > 1)
    if not len(breaks):
        return
    lengths = np.diff(filled)[breaks] - 1
    scattered = len(breaks) > 8 and np.ptp(np.diff(breaks)) > 1
    written_out = b'\n""\n' in content.rstrip(b'"\n')  # how pandas and R write a missing value
    if lengths.max() > 4 or scattered or written_out:
        raise InputError(
            f"{source} has {lengths.sum()} rows of missing values among its samples, as on line "
            f"{first + filled[breaks[lengths.argmax()]] + 2}. Cut the recording there or, if no "
            "sample was lost, remove those rows."
        )


def _refuse_ambiguous_commas(source: str, shape: TableLayout) -> None:
    """The text 1,25 is one number or two. Only a header with a name for each can tell."""
    rows = [[cell(row, column) for column in shape.numeric] for row in shape.tail]
    whole = all(re.fullmatch(r"[-+]?\d*([eE][-+]?\d+)?", x) for row in rows for x in row)
    unsigned_last = not any(row[-1].startswith("-") for row in rows)
    if shape.separator == "," and len(rows[0]) > 1 and whole and unsigned_last:
        raise InputError(
            f"{source}: in {','.join(shape.tail[-1])[:60]!r} the commas may be decimal commas or "
            f"separators. Give the decimal mark with {key('decimal')}, or add a header."
        )


def _frame(
    source: str, content: bytes, first: int, shape: TableLayout, comma: bool, given_decimal: str
) -> pd.DataFrame:
    """Parses the rows from line `first` on. One spare column catches rows with a cell too many."""
    rows = shape.rows[first:]
    width = max(map(len, rows))
    decimal = "," if comma and shape.separator != "," else "."

    def read(types: dict[int, str]) -> pd.DataFrame:
        file = io.BytesIO(content)
        for _ in range(first):
            file.readline()
        return pd.read_csv(
            file,
            sep=r"\s+" if shape.separator == " " else shape.separator,
            decimal=decimal,
            names=range(width + 1),
            dtype=types | dict.fromkeys(shape.stamps, _STAMP_BYTES),
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=len(types) > width,  # with low_memory, pandas guesses types chunk by chunk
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
    for at in shape.numeric if given_decimal == "auto" else ():
        seen = [cell(row, at) for row in rows]
        whole = any(map(cells.SMALL_WHOLE.fullmatch, seen))
        doubtful = whole and frame[at].dtype.kind == "f" and not cells.prove_decimal(seen, decimal)
        if doubtful and (frame[at] % 1 > 0).any():
            mixed.append(at)
    return read(dict.fromkeys(mixed, "object")) if mixed else frame
