"""One column or variable as a file holds it, and what its values look like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

SHORTEST = 32  # an array with fewer values is a setting, not a signal
_HEAD = 2**18  # this many first samples are enough to show what kind of signal a column is


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file, as every reader returns it, before it is known to be a sensor."""

    name: str  # may be empty
    values: np.ndarray  # (time,) numbers, dates, stamps as bytes, or text as objects
    unit: str = ""
    rates: tuple[float, ...] = ()  # every rate that the file states for it, in Hz
    problem: str = ""  # why its numbers cannot be used
    garbled: bool = False  # whether the problem is text such as "Total", not just empty cells

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"


def as_text(value: Any) -> str:
    """A label or a setting as text. The number 3.0 becomes "3"."""
    if isinstance(value, float | np.floating):
        return f"{float(value):.15g}"
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def is_signal(array: np.ndarray) -> bool:
    return array.dtype.kind in "iuf" and max(array.shape, default=0) >= SHORTEST


def run_lengths(values: np.ndarray) -> np.ndarray:
    """How long each stretch of equal values is."""
    starts = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.diff(starts, prepend=0, append=len(values))


def is_stepwise(values: np.ndarray) -> bool:
    """Whether it is constant, or typically holds each value for 16 samples or more."""
    changes = np.count_nonzero(values[1:] != values[:-1])
    return bool(changes < len(values) / 16 and np.median(run_lengths(values)) >= 16)


def is_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.round(values)))


def rises(values: np.ndarray, per_fall: int) -> bool:
    """Whether it rises at least `per_fall` times for each fall, as a clock does."""
    for stretch in (values[:20000], values):  # the first rows rule most sensors out quickly
        later, earlier = stretch[1:], stretch[:-1]
        if np.count_nonzero(later < earlier) > np.count_nonzero(later > earlier) / per_fall:
            return False
    return True


def is_pulse_train(values: np.ndarray) -> bool:
    """Whether it switches between two levels at a steady pace, as a tachometer's signal does."""
    x = values[:_HEAD].astype(np.float32)
    middle, span = (x.min() + x.max()) / 2, np.ptp(x)
    if not 0 < span < np.inf:
        return False
    above = x > middle
    clear = np.flatnonzero(np.abs(x - middle) > span / 8)  # noise on a slow edge is no new edge
    periods = np.diff(clear[1:][above[clear[1:]] & ~above[clear[:-1]]])
    if len(periods) < 3 or np.mean(np.abs(np.diff(periods)) <= 1 + periods[1:] / 10) < 0.9:
        return False
    low, high = np.median(x[~above]), np.median(x[above])
    off_level = np.abs(x - np.where(above, high, low)) / (high - low)
    # A clipped tone also has two levels, but they lie on both sides of zero. If the low level is
    # near zero, more samples may lie between the levels, as they do for a fast encoder.
    on_edges = 0.25 if abs(low) < (high - low) / 4 else 0.05
    flat = max(np.median(off_level[~above]), np.median(off_level[above])) < 0.1
    return bool(flat and np.mean(off_level > 0.2) < on_edges)
