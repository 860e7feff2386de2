"""The gear set of Southeast University's drivetrain simulator."""

import itertools
from collections.abc import Sequence

from gearjax.data.recording import Recording, Sensors
from gearjax.datasets import downloads
from gearjax.errors import InputError
from gearjax.io import readers
from gearjax.runtime import devices

URL = "https://raw.githubusercontent.com/cathysiyu/Mechanical-datasets/master/gearbox/gearset/"
_RATE = 5120.0  # not published: the header's 2000 Hz limit, times the usual 2.56
_FAULTS = ("Health", "Chipped", "Miss", "Root", "Surface")
_LOAD_AT = {20: 0, 30: 2}


def seu(
    root: str | None = None, sensors: Sensors = (1, 2, 3), speeds: Sequence = (20, 30)
) -> list[Recording]:
    """Five classes; the default sensors are the three axes of the planetary gearbox."""
    if not set(speeds) <= set(_LOAD_AT):
        raise InputError(f"data.speeds is {tuple(speeds)}. SEU has 20 and 30 (Hz).")

    def recording(choice: tuple[str, int]) -> Recording:
        fault, speed = choice
        # Labels come from file names: some titles inside the files are wrong.
        name = f"{fault}_{speed:g}_{_LOAD_AT[speed]}.csv"
        channels = readers.read(downloads.fetch(downloads.folder(root, "seu"), name, URL, None))
        return channels.choose(
            sensors, fault.lower(), name=name, sample_rate=_RATE, condition=f"{speed:g} Hz"
        )

    return devices.in_threads(recording, itertools.product(_FAULTS, sorted(set(speeds))))
