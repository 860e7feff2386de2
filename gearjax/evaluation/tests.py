"""Tests that perturb the clean test windows, and so need no training of their own.

A config names a function `(sensors, **arguments) -> list[Test]`, which gets the sensors' names.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gearjax.config.plugins import Part
from gearjax.errors import InputError
from gearjax.signal import add_noise


class Test(NamedTuple):
    name: str  # in the results
    # From raw (windows, sensors, time) and a seeded generator, to windows of the same shape.
    perturb: Callable[[np.ndarray, np.random.Generator], ArrayLike] | None = None


def noise(sensors: Sequence[str], snr_db: float) -> list[Test]:
    """White noise for each window and sensor."""

    def perturb(windows: np.ndarray, random: np.random.Generator) -> ArrayLike:
        return add_noise(windows, random.standard_normal(windows.shape, "f4"), snr_db)

    return [Test(f"noise_{snr_db:g}db", perturb)]


def make(part: Part, sensors: Sequence[str]) -> list[Test]:
    tests = part.call(sensors)
    if not isinstance(tests, list) or not all(isinstance(x, Test) for x in tests):
        raise InputError(
            f"{part.name} in test.protocols returns a {type(tests).__name__}. "
            "Return a list of gearjax.Test(name, perturb)."
        )
    return tests
