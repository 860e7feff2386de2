"""The two-stage gearbox of the PHM Society's 2009 Data Challenge."""

import itertools
from collections.abc import Sequence

import numpy as np

from gearjax.data.machines import gear_orders, speed_from_pulses
from gearjax.data.recording import Channels, Recording, Sensors
from gearjax.datasets import downloads
from gearjax.errors import InputError
from gearjax.io import readers
from gearjax.runtime import devices

URL = (
    "https://raw.githubusercontent.com/mingzhangPHD/Supplementary-Dataset/"
    "10a5e62dab2a00e8dbbe82423af8fa30e12aee65/"
    "PHM2009%20Gearbox/PHM_Society_2009_Competition_Expanded_txt/"
)
_RATE = 200000 / 3
_COLUMNS = ("input", "output", "tachometer")
_PULSES_A_TURN = 10
_TEETH = dict(spur=(32, 96, 48, 80), helical=(16, 48, 24, 40))


def phm09(
    root: str | None = None,
    sensors: Sensors = _COLUMNS[:2],
    loads: Sequence = ("high",),
    speeds: Sequence = (30, 40, 50),
) -> list[Recording]:
    """The eight spur-gear cases. Repeat 2 is the test set."""
    return _load([f"spur {case}" for case in range(1, 9)], root, sensors, loads, speeds)


def phm09_helical(
    root: str | None = None,
    sensors: Sensors = _COLUMNS[:2],
    loads: Sequence = ("high",),
    speeds: Sequence = (30, 40, 50),
) -> list[Recording]:
    """The six helical-gear cases. Repeat 2 is the test set."""
    return _load([f"helical {case}" for case in range(1, 7)], root, sensors, loads, speeds)


def _load(
    cases: list[str], root: str | None, sensors: Sensors, loads: Sequence, speeds: Sequence
) -> list[Recording]:
    if not set(speeds) <= {30, 35, 40, 45, 50}:
        raise InputError(f"data.speeds is {tuple(speeds)}. PHM09 has 30, 35, 40, 45 and 50 (Hz).")
    levels = sorted({str(load).capitalize() for load in loads})
    if not set(levels) <= {"High", "Low"}:
        raise InputError(f"data.loads is {tuple(loads)}. PHM09 has high and low.")
    checksums = {file["path"]: file["sha256"] for file in downloads.catalogue("phm09")}

    def recording(choice: tuple[str, int, str, int]) -> Recording:
        case, speed, load, repeat = choice
        name = f"{case}/{case}_{speed:g}hz_{load}_{repeat}.zip"
        channels = readers.read(
            downloads.fetch(downloads.folder(root, "phm09"), name, URL, checksums[name])
        )
        named = dict(zip(_COLUMNS, channels.samples.values(), strict=True))
        return Channels(channels.source, named, left_out={"tachometer": "a tachometer"}).choose(
            sensors,
            case,
            name=name,
            sample_rate=_RATE,
            condition=f"{speed:g} Hz",
            split="train" if repeat == 1 else "test",
            speed=_speed(named["tachometer"], speed),
            orders=gear_orders(_TEETH[case.split()[0]]),
        )

    return devices.in_threads(
        recording, itertools.product(cases, sorted(set(speeds)), levels, (1, 2))
    )


def _speed(pulses: np.ndarray, nominal: float) -> np.ndarray | float:
    """In Hz. A poor tachometer must not cost the recording, since most models never read it."""
    try:
        return speed_from_pulses(pulses, _RATE, _PULSES_A_TURN)
    except InputError:
        return nominal
