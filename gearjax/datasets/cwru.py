"""Drive-end bearing faults from the Case Western Reserve University Bearing Data Center."""

from collections.abc import Sequence

from gearjax.data.machines import bearing_orders
from gearjax.data.recording import Recording, Sensors
from gearjax.datasets import downloads
from gearjax.errors import InputError
from gearjax.io import readers

URL = "https://engineering.case.edu/sites/default/files/"
_FAULTS = ("normal", "inner", "ball", "outer")
_RPM = (1797, 1772, 1750, 1730)  # at each load
_ORDERS = {x: bearing_orders(9, 0.3126, 1.537)[x] for x in _FAULTS[1:]}  # of the drive-end bearing


def cwru48(
    root: str | None = None, sensors: Sensors = ("DE",), loads: Sequence = (0,)
) -> list[Recording]:
    """Ten classes at 48 kHz. In several of its files FE is only a copy of DE."""
    return _load(48000, root, sensors, loads)


def cwru12(
    root: str | None = None, sensors: Sensors = ("DE", "FE"), loads: Sequence = (0,)
) -> list[Recording]:
    """Ten classes at 12 kHz, with two real sensors. Normal runs exist only at 48 kHz."""
    return _load(12000, root, sensors, loads)


def _load(rate: int, root: str | None, sensors: Sensors, loads: Sequence) -> list[Recording]:
    wanted = {str(load) for load in loads}
    if not wanted <= set("0123"):
        raise InputError(f"data.loads is {tuple(loads)}. CWRU has 0, 1, 2 and 3 (horsepower).")
    files = downloads.catalogue("cwru")
    recordings = []
    for file in sorted(files, key=lambda file: (_FAULTS.index(file["fault"]), file["size"])):
        if file["load"] in wanted and (int(file["rate"]) == rate or file["fault"] == "normal"):
            name = f"{file['number']}.mat"
            path = downloads.fetch(
                downloads.folder(root, "cwru"), name, URL, file["sha256"] or None
            )
            recording = readers.read(path).choose(
                sensors,
                f"{file['fault']} {file['size']}".strip(),
                name=name,
                sample_rate=float(file["rate"]),
                condition=f"{file['load']} hp",
                fault=file["fault"],
                size=file["size"],
                speed=_RPM[int(file["load"])] / 60,
                orders=_ORDERS,
            )
            recordings.append(recording)
    return recordings
