"""Finds the columns that tell the time or count the rows, with their rate and their gaps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gearjax.io import names
from gearjax.io.column import Column, is_stepwise, is_whole, rises

STAMP = re.compile(r"\d+[-/.](\d+|[A-Za-z]{3})[-/.]\d|\d+:\d|[\w ,.]{0,24} \d+:\d\d:\d\d")
HALF_DAY = 43200  # seconds; clocks wrap at midnight, and some at noon
_TIME_OF_DAY = r"(?:(\d+):)?(\d+):(\d\d?)(?:[.,:](\d+))?"


@dataclass(frozen=True, eq=False)
class Clock:
    """A time axis or a counter of rows. It may span columns, such as hours, minutes and seconds."""

    positions: range  # of its columns
    times: np.ndarray  # (time,)
    seconds: float | None = None  # how long one unit of `times` is, if the file says
    is_time: bool = False  # False for a counter of rows
    role: str = "a counter"  # what messages call it
    named: bool = True  # False if only its values, and not its name, suggest a clock

    def rate(self) -> float | None:
        """The rate in Hz. Times with no unit are taken as seconds only if that is plausible."""
        # A coarse clock repeats its value, so the step is fitted only to rows where it changes.
        rows = np.flatnonzero(np.diff(self.times) > 0) + 1
        if not self.is_time or len(rows) < 2:
            return None
        centred = rows - rows.mean()
        step = np.sum(centred * (self.times[rows] - self.times[0])) / np.sum(centred**2)
        if not step > 0:
            return None
        rate = names.rounded(1 / (step * (self.seconds or 1)))
        return rate if self.seconds or rate >= names.SLOWEST else None

    def restarts(self) -> np.ndarray:
        """The rows at which the time begins anew."""
        back = np.flatnonzero(np.diff(self.times) < 0) + 1
        anew = self.is_time and np.all(self.times[back] <= self.times[0])
        spaced = np.all(np.diff(back, prepend=0, append=len(self.times)) > 16)
        return back if anew and spaced else back[:0]

    def fault(self) -> str:
        """Why the rows are not evenly spaced samples; empty if they are."""
        times, steps = self.times, np.diff(self.times)
        if len(missing := np.flatnonzero(~np.isfinite(times))):
            return f"the time or index of sample {missing[0] + 1} is missing. Mend that row."
        back = steps < 0
        if not self.is_time:
            back &= times[1:] > times.min() + np.ptp(times) / 100  # a counter may wrap
        if back.any():
            row = back.argmax()
            return (
                f"its time or index goes back from {times[row]:.10g} to {times[row + 1]:.10g} "
                f"after sample {row + 1}. Put the rows in order, or cut the recording there."
            )
        if not self.named and _is_irregular(steps):
            return ""
        if (gap := _first_gap(times, steps)) is not None:
            return (
                f"samples are missing: its time or index jumps from {times[gap]:.15g} to "
                f"{times[gap + 1]:.15g} after sample {gap + 1}. Cut the recording there."
            )
        if self.is_time and steps.any() and _wander(times) > 3 * steps.max() + np.ptp(times) / 50:
            return "its sampling rate changes along the way. Export it at one rate."
        return ""


def find_clocks(columns: Sequence[Column]) -> list[Clock]:
    """The clocks among a file's columns."""
    clocks: list[Clock] = []
    for position in reversed(range(len(columns))):
        if not clocks or position not in clocks[-1].positions:
            found = _in_parts(columns, position) or _alone(columns, position)
            clocks += [found] if found else []
    return clocks[::-1]


def _alone(columns: Sequence[Column], position: int) -> Clock | None:
    """The clock in the column at `position`, if that column is one by itself."""
    column, place = columns[position], range(position, position + 1)
    if not column.numeric:
        return _from_stamps(column.values, place)
    title, values = column.title, column.values
    if names.says(title, "vibration", "speed", "temperature") and not names.says(title, "time"):
        return None
    unit = names.seconds_in(title)
    timed = names.says(title, "time") or unit is not None
    counted = title == "#" or names.says(title, "counter", "calendar")
    if timed or counted:
        if not rises(values, 10) and not _is_shuffled(values):
            return None
    elif len(values) < 16 or not rises(values, 200) or is_stepwise(values):
        return None
    times = values.astype(np.float64)
    named = timed or counted
    if not named:
        if np.any(np.diff(times) < 0) and not is_whole(times):  # an angle, or a drift
            return Clock(place, np.zeros(len(times)), role="a ramp")
        leads = all(len(x.values) != len(values) for x in columns[:position] if x.numeric)
        timed = leads and not is_whole(times)
    if timed and not unit and (stated := re.search(r"[\[(](.+)[\])]", title)):
        role = f"a clock in the unknown unit {stated[1]!r}"
        return Clock(place, times, role=role)
    if timed:
        unit = unit or _epoch_unit(times)
        return Clock(place, _across_blocks(times), unit, True, "a clock", named)
    return Clock(place, times, named=named)


def _is_shuffled(values: np.ndarray) -> bool:
    """Whether it would be about evenly spaced once sorted, like a clock with rows out of order."""
    steps = np.diff(np.sort(values).astype(np.float64))
    return bool(len(steps) > 16 and steps.min() > steps.max() / 3)


def _across_blocks(times: np.ndarray) -> np.ndarray:
    """Makes one running time of a time that starts again, alike, in every block of rows."""
    starts = np.flatnonzero(np.diff(times) < 0) + 1
    if not len(starts) or (size := starts[0]) < 2:
        return times
    if not np.array_equal(times, np.resize(times[:size], len(times))):
        return times
    return times + np.arange(len(times)) // size * np.ptp(times) * size / (size - 1)


def _epoch_unit(times: np.ndarray) -> float | None:
    """Seconds in one unit, if the times look like Unix time stamps from 2001 to 2096."""
    for unit in (1, 1e-3, 1e-6, 1e-9):
        if 1e9 < times[0] * unit < 4e9 and np.ptp(times) * unit < len(times) / 10:
            return unit
    return None


def _in_parts(columns: Sequence[Column], last: int) -> Clock | None:
    """A clock whose hours, minutes and seconds have a column each, with the finest at `last`."""
    finest, first = columns[last], last
    if not finest.numeric or not rises(finest.values, 10) or is_stepwise(finest.values):
        return None
    while first > 0 and _is_part(columns[first - 1], len(finest.values)):
        first -= 1
    parts, fine = columns[first:last], finest.values.astype(np.float64)
    unit = names.seconds_in(finest.title)
    if not finest.name:
        unit = 1e-3 if fine.max() < 1000 else 1e-6
        if fine.max() <= 60 and not is_whole(fine):
            unit = 1
    weights = (60, 3600) if unit == 1 else (1, 60, 3600)
    if not unit or unit > 1 or fine.max() * unit > weights[0]:
        return None
    if not parts or (not finest.name and len(parts) < len(weights)):
        return None
    times = fine * unit
    for weight, part in zip(weights, reversed(parts), strict=False):
        times = times + part.values * float(weight)
    times = np.unwrap(times, period=HALF_DAY)
    return Clock(range(first, last + 1), times, 1, True, "a part of the clock")


def _is_part(column: Column, length: int) -> bool:
    named = names.seconds_in(column.title) or names.says(column.title, "calendar")
    if not column.numeric or len(column.values) != length or (column.name and not named):
        return False
    return is_stepwise(column.values) and is_whole(column.values)


def _from_stamps(values: np.ndarray, place: range) -> Clock | None:
    if values.dtype.kind in "mM":
        return Clock(place, (values - values[0]) / np.timedelta64(1, "s"), 1, True, "a clock")
    if values.dtype.kind != "S":
        if not STAMP.match(str(values[len(values) // 2]).strip()):
            return None
        values = np.char.encode(values.astype(str))
    return Clock(place, _stamp_seconds(values), 1, True, "a clock")


def _is_irregular(steps: np.ndarray) -> bool:
    """Whether the steps vary so much that no long one is a sign of lost samples."""
    usual = np.median(steps)
    return bool(np.mean(np.isclose(steps, usual, 0.01, 0)) < 0.4 and steps.max() < 50 * usual)


def _first_gap(times: np.ndarray, steps: np.ndarray) -> int | None:
    """The row after which samples were lost, if any. Rounding and jitter are not losses."""
    forward = steps[steps > 0]
    if not len(forward):
        return None
    usual = np.median(forward)
    long = np.flatnonzero(steps > 1.75 * usual)
    if not len(long):
        return None
    if np.count_nonzero((steps >= 0) & (steps < 0.6 * usual)) < len(long) / 2:
        # No short steps make up for the long ones, so this is not jitter. Samples were lost, unless
        # the times were only rounded to a last digit.
        digit = steps.max() / 2
        on_grid = any(abs(x - round(x)) < 0.005 for x in (np.log10(digit), np.log2(digit)))
        # Rounding spreads its long steps evenly even if the clock drifts. Losses come at random.
        apart = np.diff(long, prepend=0, append=len(steps))
        evenly = np.isclose(usual, digit, 0.01, 0) and apart.std() < apart.mean() / 2
        rounded = on_grid and len(long) >= len(steps) / 100
        rounded = rounded and (evenly or _wander(times) < 1.1 * digit)
        return None if rounded else int(long[0])

    # A jittering clock soon catches up after a late stamp. After a loss, every stamp stays late.
    mean, tick = forward.sum() / len(steps), np.quantile(forward, 0.9, method="lower")
    span = int(max(32, 2 * tick / mean))
    delays = pd.Series(times - times[0] - mean * np.arange(len(times)))
    shifts = delays.rolling(span).min().diff(span).dropna()
    if len(shifts) > 2 * span and shifts.max() - shifts.median() < max(0.9 * tick, 1.5 * mean):
        return None
    return int(steps.argmax())


def _wander(times: np.ndarray) -> float:
    """The width of the band around a straight line that holds every time."""
    rows, elapsed = np.arange(len(times)) - (len(times) - 1) / 2, times - times[0]
    return float(np.ptp(elapsed - rows * (np.sum(rows * elapsed) / np.sum(rows**2))))


def _stamp_seconds(stamps: np.ndarray) -> np.ndarray:
    """The time of day of (time,) stamps, in seconds; NaN for a non-stamp, 0 for a bare date."""
    times = _of_aligned(stamps)
    return _of_any(stamps) if times is None else np.unwrap(times, period=HALF_DAY)


def _of_any(stamps: np.ndarray) -> np.ndarray:
    parts = pd.Series(np.char.decode(stamps, errors="replace")).str.extract(_TIME_OF_DAY)
    if parts[1].isna().all():
        return np.zeros(len(stamps))
    hours, minutes, whole = (parts[i].astype(float).to_numpy() for i in range(3))
    times = 60 * minutes + whole + ("0." + parts[3].fillna("0")).astype(float).to_numpy()
    if not np.isnan(hours).all():
        return np.unwrap(3600 * hours + times, period=HALF_DAY)
    # 12:34.5 has minutes and seconds, and 12:34 hours and minutes.
    return np.unwrap(times, period=3600) if parts[3].notna().any() else np.zeros(len(stamps))


def _of_aligned(stamps: np.ndarray) -> np.ndarray | None:
    """As `_of_any` but many times faster, if hh:mm:ss stands at one place in every stamp."""
    match = re.search(rb"\d\d:\d\d:\d\d", stamps[0])
    if not match:
        return None
    width = match.end() + 10  # a point and up to nine decimals
    text = stamps.astype(f"S{width}").view(np.uint8).reshape(-1, width)
    digits = np.ascontiguousarray(text[:, match.start() :].T) - np.uint8(ord("0"))
    clock = digits[[0, 1, 3, 4, 6, 7]]
    if np.any(clock > 9) or np.any(digits[[2, 5]] != ord(":") - ord("0")):
        return None
    times = np.zeros(len(stamps))
    for weight, digit in zip((36000.0, 3600.0, 600.0, 60.0, 10.0, 1.0), clock, strict=True):
        times += weight * digit
    in_fraction = np.isin(text[:, match.end()], list(b".,:"))
    for place, digit in enumerate(digits[9:], 1):
        in_fraction &= digit <= 9
        times += 10.0**-place * (digit * in_fraction)
    return times
