"""Dates and times of day in text. The order of day and month is never needed, so never guessed."""

import re

import numpy as np
import pandas as pd

STAMP = re.compile(r"\d+[-/.](\d+|[A-Za-z]{3})[-/.]\d|\d+:\d|[\w ,.]{0,24} \d+:\d\d:\d\d")
HALF_DAY = 43200  # seconds; clocks wrap at midnight, and some at noon
_TIME_OF_DAY = r"(?:(\d+):)?(\d+):(\d\d?)(?:[.,:](\d+))?"


def seconds(stamps: np.ndarray) -> np.ndarray:
    """From (time,) bytes: NaN for a stamp that is no time, and zero for bare dates."""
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
    """Many times faster, where hh:mm:ss stands at the same place in every stamp."""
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
