"""From the bytes of a file to its recordings."""

import math
import os
from pathlib import Path

from gearjax.data.recording import Recording, Sensors
from gearjax.errors import InputError
from gearjax.io import readers


def read(
    path: str | os.PathLike, sensors: Sensors = (), sample_rate: float | None = None
) -> list[Recording]:
    """The recordings in a file, labelled by its label column if it has one.

    `sensors` are names, or positions from 0. `sample_rate` (Hz) replaces the file's own.
    """
    if sample_rate is not None and not 0 < sample_rate < math.inf:
        raise InputError(f"The sample rate is {sample_rate}, but must be a positive number of Hz.")
    sensors = [sensors] if isinstance(sensors, str | int) else sensors
    return [
        x.choose(sensors, x.label, sample_rate=sample_rate) for x in readers.read_all(Path(path))
    ]
