"""A seeded physical model of the papers' rig: a two-stage gearbox at 900 r/min, sampled at 6 kHz.

The fault is on the input pinion. Its size and the casing's resonances are plausible, not measured.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from gearjax.data.machines import gear_orders
from gearjax.data.recording import Recording

SAMPLE_RATE = 6000.0
SHAFT_HZ = 15.0
TEETH = (22, 77, 18, 81)  # pinion and wheel of the first stage, then of the second
CLASSES = ("normal", "broken tooth", "pitting", "wear")

_REPEATS, _LENGTH = 10, 102400  # enough for the papers' windows with no overlap
_SNR_DB = 5
# For each sensor: its delay in s, and the casing's modes on the way to it as (Hz, damping, gain).
_PATHS = (
    (0.0, ((820, 0.05, 1.0), (1900, 0.03, 0.8))),
    (0.0007, ((560, 0.06, 0.8), (1350, 0.04, 1.0), (2450, 0.03, 0.5))),
)


def simulated(seed: int = 0, speeds: Sequence[float] = ()) -> list[Recording]:
    """Ten recordings of each class from two sensors, 17 s each; or one at each speed, in Hz."""
    shafts = sorted(set(speeds)) or [SHAFT_HZ] * _REPEATS
    # The classes share these gains, so loudness says nothing about the class.
    gains = np.random.default_rng(seed).uniform(0.8, 1.25, (len(shafts), len(_PATHS), 1))
    paths = _transfer_functions()
    recordings = []
    for number, label in enumerate(CLASSES):
        for repeat, (gain, shaft_hz) in enumerate(zip(gains, shafts, strict=True)):
            random = np.random.default_rng([seed, number, repeat])
            signal = fft.irfft(fft.rfft(_mesh_force(label, shaft_hz, random)) * paths)
            signal /= signal.std(-1, keepdims=True)
            signal += random.standard_normal(signal.shape, np.float32) * 10 ** (-_SNR_DB / 20)
            signal = (gain * signal).astype(np.float32)
            name, condition = f"{label} {repeat}", f"{shaft_hz:g} Hz" if speeds else ""
            told: Any = dict(condition=condition, speed=shaft_hz, orders=gear_orders(TEETH))
            recordings.append(Recording(signal, label, SAMPLE_RATE, ("drive", "far"), name, **told))
    return recordings


def _mesh_force(label: str, shaft_hz: float, random: np.random.Generator) -> np.ndarray:
    """(time,): mesh harmonics of both stages, modulated once a turn, and the fault's impacts."""
    knots = np.arange(0, _LENGTH + 1500, 1500)
    jitter = np.interp(np.arange(_LENGTH), knots, random.normal(0, 0.002, len(knots)))
    speed = shaft_hz * (1 + random.uniform(-0.005, 0.005) + jitter)
    turns = random.uniform() + np.cumsum(speed) / SAMPLE_RATE

    def tone(per_turn: float) -> np.ndarray:
        cycles = per_turn * turns + random.uniform()
        return np.cos(2 * np.pi * (cycles - np.floor(cycles)).astype(np.float32))

    # Wear flattens every tooth's profile, which lifts the higher harmonics.
    roll_off = 0.7 if label == "wear" else 0.45
    mesh = sum(roll_off**order * tone(TEETH[0] * (order + 1)) for order in range(6))
    second_mesh = TEETH[0] / TEETH[1] * TEETH[2]
    force = 0.2 * tone(1) + 0.4 * tone(second_mesh) + 0.2 * tone(2 * second_mesh)

    damage = np.zeros(TEETH[0], np.float32)  # of each tooth
    if label == "broken tooth":
        damage[0] = 1.0
    elif label == "pitting":
        damage[[0, 1, 7, 13]] = 0.3, 0.25, 0.3, 0.2
    tooth = (turns * TEETH[0]).astype(int)
    in_mesh = damage[tooth % TEETH[0]]
    force += mesh * (1 + 0.05 * tone(1) + in_mesh)
    engaging = np.flatnonzero(np.diff(tooth)) + 1
    force[engaging] += 12 * in_mesh[engaging] * random.uniform(0.7, 1.3, len(engaging))
    return force


def _transfer_functions() -> np.ndarray:
    """(sensors, frequency): a direct path and damped resonances, behind a delay."""
    hz = fft.rfftfreq(_LENGTH, 1 / SAMPLE_RATE)
    paths = []
    for delay, modes in _PATHS:
        ringing = sum(
            gain * (hz / mode) ** 2 / (1 - (hz / mode) ** 2 + 2j * damping * hz / mode)
            for mode, damping, gain in modes
        )
        paths.append((1 + ringing) * np.exp(-2j * np.pi * hz * delay))
    return np.array(paths, np.complex64)
