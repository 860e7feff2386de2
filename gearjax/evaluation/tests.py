"""Tests that perturb the clean test windows, and so need no training of their own.

A config names a function `(sensors, **arguments) -> list[Test]`, which gets the sensors' names.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.errors import InputError
from gearjax.signal import add_noise

Perturb = Callable[[np.ndarray, np.random.Generator], ArrayLike]


class Test(NamedTuple):
    """A way to perturb the test windows, as returned by a function in `test.protocols`.

    Args:
        name: what the results call the test.
        perturb: takes the raw (windows, sensors, time) and a seeded NumPy generator, and returns an
            array of that shape. None leaves the windows as they are.

    Example:
        >>> clipped = Test("clipped", lambda windows, random: windows.clip(-1, 1))
    """

    name: str
    perturb: Perturb | None = None


def noise(sensors: Sequence[str], snr_db: float) -> list[Test]:
    """White noise for each window and sensor."""
    return [Test(f"noise_{snr_db:g}db", partial(_noisy, snr_db=snr_db))]


def sensor_lost(sensors: Sequence[str]) -> list[Test]:
    """Each sensor in turn gives a flat line."""
    return _each_sensor("lost", sensors, lambda x, random: np.zeros_like(x))


def sensor_noisy(sensors: Sequence[str], snr_db: float = 0.0) -> list[Test]:
    """Each sensor in turn gets white noise."""
    return _each_sensor("noisy", sensors, partial(_noisy, snr_db=snr_db))


def make(part: Part, sensors: Sequence[str]) -> list[Test]:
    tests = part.call(sensors)
    if not isinstance(tests, list) or not all(isinstance(x, Test) for x in tests):
        raise InputError(
            f"{part.name} in test.protocols returns a {type(tests).__name__}. "
            "Return a list of gearjax.Test(name, perturb)."
        )
    return tests


def _noisy(windows: np.ndarray, random: np.random.Generator, snr_db: float) -> ArrayLike:
    return add_noise(windows, random.standard_normal(windows.shape, "f4"), snr_db)


def _each_sensor(state: str, sensors: Sequence[str], fail: Perturb) -> list[Test]:
    if len(sensors) < 2:
        raise InputError(
            f"The sensor_{state} test needs two or more sensors, and the data has only "
            f"{sensors[0]}. Choose more with data.sensors, or leave the test out."
        )

    def perturb(index: int, windows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        failed = windows.copy()
        failed[:, [index]] = fail(windows[:, [index]], random)
        return failed

    return [Test(f"{state}_{name}", partial(perturb, i)) for i, name in enumerate(sensors)]
