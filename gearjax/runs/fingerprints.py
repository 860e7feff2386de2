"""What a model computed on a fixed probe, in a few numbers that another machine can compare."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

_SKETCH_SIZE = 16


class Fingerprint(BaseModel):
    sketches: dict[str, list[float]]  # by what they sum up, such as "outputs"
    tolerance: float  # for rounding, as a share of a sketch's length
    program: str = ""  # the SHA-256 of the traced program
    tracer: str = ""  # the versions and the backend that traced it


def sketch(arrays: Iterable[ArrayLike]) -> list[float]:
    """Sums of all values under random signs, which keep the distances between arrays."""
    values = np.concatenate([np.zeros(0), *(np.ravel(x).astype(float) for x in arrays)])
    values = np.where(np.isfinite(values), values, 1.0)
    # NumPy promises never to change RandomState's stream.
    draws = np.random.RandomState(0).randint(2 * _SKETCH_SIZE, size=len(values), dtype="i4")
    sums = np.bincount(draws, values, 2 * _SKETCH_SIZE)
    return (sums[:_SKETCH_SIZE] - sums[_SKETCH_SIZE:]).tolist()


def change(old: Fingerprint, new: Fingerprint) -> str | None:
    """What differs by more than rounding, if anything.

    The program shows even the edits that the probe misses, but each release and each backend
    writes it in its own way, so it counts only between equal tracers.
    """
    for name, before in old.sketches.items():
        distance = np.linalg.norm(np.subtract(new.sketches[name], before))
        if distance > old.tolerance * np.linalg.norm(before):
            return name
    if old.tracer == new.tracer and old.program != new.program:
        return "operations"
    return None
