"""A seeded model of three machines with bearing faults. They share no rate, bearing or resonance.

Impacts ring a resonance at the fault's order, with the slip of real bearings. Each machine also has
tones, a rub once a turn, and noise. All values are plausible, not measured.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from gearjax.data.machines import bearing_orders
from gearjax.data.recording import Recording

CLASSES = ("normal", "inner", "outer")
_SECONDS, _REPEATS = 4, 3


class _Machine(NamedTuple):
    sample_rate: float  # Hz
    speeds: tuple[float, float]  # Hz, at the start and at the end of a recording
    bearing: tuple[int, float, float]  # balls, their diameter, and the pitch diameter
    resonance: float  # Hz


_MACHINES = dict(
    fan=_Machine(12000, (29, 29), (9, 7.94, 39.04), 3300),
    pump=_Machine(20000, (48, 48), (8, 6.75, 28.5), 6100),
    hoist=_Machine(51200, (12, 30), (13, 9.5, 54), 9800),  # it runs up
)


def simulated_bearings(seed: int = 0) -> list[Recording]:
    """Three recordings of each class on each machine, from one sensor and 4 s long."""
    return [
        _recording(name, label, repeat, np.random.default_rng([seed, number, kind, repeat]))
        for number, name in enumerate(_MACHINES)
        for kind, label in enumerate(CLASSES)
        for repeat in range(_REPEATS)
    ]


def _recording(name: str, label: str, repeat: int, random: np.random.Generator) -> Recording:
    rate, speeds, bearing, resonance = _MACHINES[name]
    orders = {x: bearing_orders(*bearing)[x] for x in CLASSES[1:]}
    speed = np.linspace(*speeds, int(_SECONDS * rate)) * random.uniform(0.95, 1.05)
    turns = np.cumsum(speed) / rate

    def rung(force: np.ndarray, hertz: float) -> np.ndarray:
        ratio = fft.rfftfreq(len(force), 1 / rate) / hertz
        response = fft.irfft(fft.rfft(force) / (1 - ratio**2 + 0.06j * ratio))
        return response / response.std()

    def impacts(order: float, slip: float, load_swing: float) -> np.ndarray:
        angles = np.cumsum(random.normal(1, slip, int(order * turns[-1]))) / order
        angles, force = angles[angles < turns[-1]], np.zeros(len(turns))
        load = 1 + load_swing * np.cos(2 * np.pi * angles)
        force[np.searchsorted(turns, angles)] = load * random.uniform(0.7, 1.3, len(angles))
        return force

    signal = random.standard_normal(len(turns)) + 0.25 * rung(impacts(1, 0, 0), resonance / 3)
    for order in (1, 2, 23, 46):
        signal += random.uniform(0.3, 1) * np.cos(2 * np.pi * (order * turns + random.uniform()))
    if label in orders:  # an inner race carries its fault through the loaded zone once a turn
        force = impacts(orders[label], 0.005, 0.9 * (label == "inner"))
        signal += random.uniform(0.3, 0.6) * rung(force, resonance)
    return Recording(
        signal[None].astype(np.float32),
        label,
        rate,
        ("housing",),
        f"{name} {label} {repeat}",
        condition=name,
        speed=speed[50::100],
        orders=orders,
        machine=name,
    )
