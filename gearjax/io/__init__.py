"""From the bytes of a file to its recordings.

`readers` picks the reader for a format: one of the modules named `*_files`. Each of those turns the
file into a list of `Column`s. `column_roles` then decides, alike for all formats, which columns are
sensors, clocks or labels. Files that hold windows already cut, one a row, go through `examples`.
"""

import os
from pathlib import Path
from typing import Any

from gearjax.config import dotted
from gearjax.config.sections import ReadOptions
from gearjax.data import context
from gearjax.data.recording import Recording, Sensors
from gearjax.errors import InputError, suggest
from gearjax.io import readers


def read(
    path: str | os.PathLike,
    sensors: Sensors = (),
    sample_rate: float | None = None,
    **options: Any,
) -> list[Recording]:
    """Reads the recordings in a file, with the labels that the file gives them.

    Args:
        path: a file in any of the formats of docs/formats.md.
        sensors: the columns to use, by name or by position from 0; by default, every sensor.
        sample_rate: in Hz. It overrules whatever rate or clock the file has.
        options: keywords for when the reader guesses wrongly, or cannot tell.
            layout: "rows" if each row is an example; "sensors" if all were recorded together.
            label_column: the name or the position of the labels; None if there are none.
            decimal: the decimal mark of a table, "." or ",".
            encoding: of a text file, such as "cp1252"; by default, UTF-8.
            side_inputs, speed_column, pulses_per_turn, rpm, orders: as the keys of `data`.

    Returns:
        A list of `Recording`s, since a file may hold several. Each signal is (sensors, time).

    Example:
        >>> windows = gearjax.read("windows.csv", layout="rows", sample_rate=12000)
        >>> windows[0].signal.shape, windows[0].label
        ((1, 1024), 'worn')
    """
    given = read_options(sample_rate=sample_rate, **options)
    sensors = [sensors] if isinstance(sensors, str | int) else sensors
    found = readers.read_all(Path(path), given)
    chosen = (x.choose(sensors, x.label, given.sample_rate, side=given.side_columns) for x in found)
    return [context.completed(x, given) for x in chosen]


def read_options(**keys: Any) -> ReadOptions:
    """Checks the keywords of `read` and `predict` by the rules of the same keys in `data`."""
    for name in keys.keys() - ReadOptions.model_fields.keys():
        raise InputError(f"There is no option {name}. {suggest(name, ReadOptions.model_fields)}")
    return dotted.checked({"data": keys}).data
