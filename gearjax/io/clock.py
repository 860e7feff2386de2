"""Tells time and index columns from sensors, and reads a sampling rate off the time."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gearjax.data.recording import Channels, unnamed
from gearjax.errors import InputError

_TIME = re.compile(r"(t|time|times|timestamp|seconds?|zeit|temps|x_value)(\b|_).*", re.IGNORECASE)
_INDEX = re.compile(r"index|idx|row|sample|no\.?|#|unnamed: 0", re.IGNORECASE)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3, "ns": 1e-9, "microsecond": 1e-6}
_SECONDS |= dict.fromkeys(["us", "µs", "μs"], 1e-6)
_SLOWEST = 200  # Hz. Below it, a time with no unit is more likely in milliseconds.


def channels_from_columns(
    source: str,
    columns: Sequence[np.ndarray],
    names: Sequence[str],
    sample_rate: float | None = None,
    problems: Mapping[int, str] | None = None,
    titles: Sequence[str] | None = None,
) -> Channels:
    """Sorts (time,) columns into sensors and clocks.

    `names` may be empty strings; `titles` are the names with their units; `problems` say, by
    position, why a column cannot be used.
    """
    kept = []
    for position, (column, title) in enumerate(zip(columns, titles or names, strict=True)):
        if not _is_clock(column, names[position]):
            kept.append(position)
        elif problems and position in problems:
            raise InputError(f"{source}: the time or index column {problems[position]}")
        else:
            _refuse_gaps(source, column)
            sample_rate = sample_rate or _rate(column, title)
    if not kept:
        raise InputError(f"{source} holds only time or index columns. Export its sensors too.")
    chosen = [names[position] for position in kept]
    if not all(chosen) or len(set(chosen)) < len(chosen):
        chosen = list(unnamed(len(kept)))
    named = dict(zip(kept, chosen, strict=True))
    with np.errstate(over="ignore"):  # what overflows is refused as non-finite, if it is chosen
        samples = {name: columns[position].astype(np.float32) for position, name in named.items()}
    reasons = {named[at]: why for at, why in (problems or {}).items() if at in named}
    return Channels(source, samples, sample_rate, reasons)


def _is_clock(column: np.ndarray, name: str) -> bool:
    """Vibration falls about as often as it rises; a clock falls only where it restarts."""
    steps = np.diff(column[:20000].astype(np.float64))
    rises, falls = np.sum(steps > 0), np.sum(steps < 0)
    if _TIME.fullmatch(name) or _INDEX.fullmatch(name):
        return bool(falls <= rises / 10)
    return bool(rises > 0 and falls <= rises / 200)


def _refuse_gaps(source: str, clock: np.ndarray) -> None:
    """Rare long steps are lost samples. Frequent ones only show a rounded time."""
    steps = np.diff(clock.astype(np.float64))
    if not np.any(steps > 0):
        return
    jumps = np.flatnonzero(steps > 1.75 * np.median(steps[steps > 0]))
    if 0 < len(jumps) < len(steps) / 100:
        raise InputError(
            f"{source} has missing samples: its time or index jumps from {clock[jumps[0]]:.10g} to "
            f"{clock[jumps[0] + 1]:.10g}. Cut the recording there or, if no sample was lost, "
            "remove that column."
        )


def _rate(clock: np.ndarray, title: str) -> float | None:
    """Hz, to five digits. Only a column that calls itself time is trusted."""
    clock = clock.astype(np.float64)
    if not _TIME.fullmatch(title) or clock[-1] <= clock[0] or not np.all(np.diff(clock) >= 0):
        return None
    words = [
        word.removesuffix("s") if len(word) > 3 else word
        for word in re.findall(r"[^\W_]+", title.lower())
    ]
    unit = next((_SECONDS[word] for word in words if word in _SECONDS), 1)
    rate = 1 / (unit * np.polyfit(np.arange(len(clock)), clock - clock[0], 1)[0])
    stated = unit != 1 or not {"s", "sec", "second"}.isdisjoint(words)
    return float(f"{rate:.5g}") if stated or rate >= _SLOWEST else None
