"""Decides, by one rule for every format, which columns are sensors, clocks, labels or neither."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels, distinct_rates, key, unnamed
from gearjax.errors import InputError
from gearjax.io import label_columns, names
from gearjax.io.clocks import Clock, find_clocks
from gearjax.io.column import (
    SHORTEST,
    Column,
    is_pulse_train,
    is_stepwise,
    is_whole,
    rises,
    run_lengths,
)

_SPEED = "a tachometer or a speed, by its name"
_CONSTANT = "constant: a setting or a dead sensor"


@np.errstate(invalid="ignore", over="ignore")  # non-finite samples are refused later, if used
def recordings(
    source: str,
    columns: Sequence[Column],
    options: ReadOptions,
    left_out: Mapping[str, str] | None = None,
    undecided: str = "",
) -> list[Channels]:
    """The recordings in the columns: a new one begins where the label changes or time restarts.

    `left_out` and `undecided` hold what the format's reader has already found. They are added to
    the fields of those names in each `Channels`.
    """
    found = []
    for piece, label, part, roles in label_columns.stretches(source, columns, options):
        clocks = find_clocks(piece)
        timer = next((x for x in clocks if len(x.restarts())), None)
        for own in (
            label_columns.cut(piece, timer.restarts(), len(timer.times)) if timer else [piece]
        ):
            x = _channels(source, own, find_clocks(own) if timer else clocks, roles, options)
            others, doubt = {**x.left_out, **(left_out or {})}, undecided or x.undecided
            found.append(replace(x, label=label, part=part, left_out=others, undecided=doubt))
    if len(found) == 1:
        return [replace(found[0], part="")]
    return [replace(x, part=f"{i + 1} {x.part}".strip()) for i, x in enumerate(found)]


def as_parts(parts: Mapping[str, list[Channels]]) -> list[Channels]:
    """One list of the recordings in a file's sheets, cells or groups, each named for its part."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    return [replace(x, part=f"{name} {x.part}".strip()) for name in parts for x in parts[name]]


def _channels(
    source: str,
    columns: Sequence[Column],
    clocks: list[Clock],
    roles: Mapping[int, str],
    options: ReadOptions,
) -> Channels:
    """Gives each column of one recording its role. `roles` has those that are known already."""
    clocks = [x for x in clocks if x.positions[0] not in roles]
    if options.layout != "sensors":
        roles = {**roles, **_spectra(source, columns, clocks)}
    timing = {at: x.role for x in clocks for at in x.positions}
    if all(at in timing for at, x in enumerate(columns) if x.numeric):
        clocks = [x for x in clocks if x.role != "a ramp"]  # with no other column, it is the signal
        timing = {at: x.role for x in clocks for at in x.positions}
    kept = [at for at, x in enumerate(columns) if x.numeric and at not in timing]
    if not kept:
        raise InputError(f"{source} holds only time or index columns. Export its sensors too.")
    # Missing times are harmless if the user gives the rate. A row such as "Total" never is.
    for timer in clocks:
        column = columns[timer.positions[-1]]
        if column.garbled or (column.problem and not timer.named):
            raise InputError(f"{source}: the time or index column {column.problem}")
    given = [columns[at].name for at in kept]
    if not all(given) or len(set(given)) < len(given):
        given = list(unnamed(len(kept)))
    channels = {name: columns[at] for name, at in zip(given, kept, strict=True)}

    left_out, clock_values = {}, {}
    for at, column in enumerate(columns):
        name = given[kept.index(at)] if at in kept else column.name
        if at not in kept and (not name or name in channels or name in left_out):
            name = f"column {at + 1}"
        if at in roles or at not in kept:
            left_out[name] = roles.get(at) or timing.get(at, "text")
        if at in timing and column.numeric:
            clock_values[name] = column.values
    candidates = {name: x for name, x in channels.items() if name not in left_out}
    guess_labels = options.label_column == "auto"
    left_out |= _not_sensors(candidates, guess_labels)
    candidates = {name: x for name, x in candidates.items() if name not in left_out}

    rates, faults = _rates(channels, clocks)
    others, doubt = _other_rates(candidates, rates)
    return Channels(
        source,
        {name: x.values.astype(np.float32) for name, x in channels.items()},
        rates,
        {name: x.problem for name, x in channels.items() if x.problem},
        left_out | others,
        clocks=clock_values,
        uneven=faults,
        undecided=doubt or (_possible_label(candidates) if guess_labels else ""),
    )


def _spectra(source: str, columns: Sequence[Column], clocks: list[Clock]) -> dict[int, str]:
    """Columns, by position, that run along a frequency axis and along no time axis."""
    axes = [(len(x.times), names.says(columns[x.positions[0]].title, "frequency")) for x in clocks]
    lengths = {length for length, _ in axes} - {length for length, hertz in axes if not hertz}
    found = {at: "a spectrum" for at, x in enumerate(columns) if len(x.values) in lengths}
    if found and not any(x.numeric for at, x in enumerate(columns) if at not in found):
        raise InputError(
            f"{source} holds a spectrum. Export the waveforms, not their spectra. If the rising "
            f"frequency is a shaft's, and the rows are samples, set {key('layout')} to sensors."
        )
    return found


def _not_sensors(columns: Mapping[str, Column], guess_labels: bool) -> dict[str, str]:
    """The columns that are not sensors, each with the reason."""
    reasons = {name: why for name, x in columns.items() if (why := _why_not(x, guess_labels))}
    if len(reasons) < len(columns):
        return reasons
    # No sensor would be left, so only what is certain counts.
    return {
        name: why
        for name, why in reasons.items()
        if why == _SPEED or (why != _CONSTANT and np.ptp(columns[name].values) == 0)
    }


def _why_not(column: Column, guess_labels: bool) -> str:
    """Why the column is not a sensor; empty if it is one."""
    title, values = column.title, column.values
    may_be_label = guess_labels and _may_be_label(values)  # the user is then asked about it
    if values.min() == 0 and values.max() == 1 and is_whole(values) and not may_be_label:
        return "a flag or a train of pulses: only 0 and 1"
    if names.says(title, "vibration"):
        return ""
    # A word such as "speed" may only say where a sensor is mounted, so the values must agree.
    if names.says(title, "tachometer") or (
        names.begins_or_ends_with(title, "speed") and not _swings(values)
    ):
        return _SPEED
    if names.says(title, "temperature") and (title.isalpha() or not _swings(values)):
        return "a temperature, by its name"
    if is_pulse_train(values):
        return "a tachometer: a steady train of pulses"
    if not is_stepwise(values):
        return ""
    if names.says(title, "setting", "rate", "step"):
        return "a setting"
    if np.ptp(values) == 0:
        return _CONSTANT
    return "" if may_be_label else "changes too rarely to be vibration"


def _swings(values: np.ndarray) -> bool:
    """Whether it swings about zero, as vibration does and a speed or a temperature does not."""
    one_sided = values.min() >= 0 or abs(values.mean()) > values.std()
    return not (one_sided or np.isnan(values).any() or rises(values, 10))


def _may_be_label(values: np.ndarray) -> bool:
    """Whether it holds a few whole numbers, each in one or two long stretches."""
    if not is_stepwise(values) or not is_whole(values):
        return False
    runs = run_lengths(values)
    return 1 < len(runs) <= 2 * len(np.unique(values)) and runs.min() >= SHORTEST


def _possible_label(columns: Mapping[str, Column]) -> str:
    for name, column in columns.items():
        if len(columns) > 1 and _may_be_label(column.values):
            return (
                f"{name} holds a few whole numbers in long stretches, so it may be a label. Set "
                f"{key('label_column')} to its name or position if it is, or to None if not."
            )
    return ""


def _rates(
    channels: Mapping[str, Column], clocks: list[Clock]
) -> tuple[dict[str, tuple[float, ...]], dict[str, str]]:
    """For each channel, the rates that the file gives it, and why its clock is uneven if it is."""
    readings = [(x, x.rate(), x.fault()) for x in clocks]
    readings.sort(key=lambda reading: -np.count_nonzero(np.diff(reading[0].times)))  # finest first
    listed = [
        names.stated_rate(x.title, float(x.values[0]))
        for x in channels.values()
        if names.says(x.title, "rate", "step") and np.ptp(x.values) == 0
    ]
    rates, faults = {}, {}
    for name, column in channels.items():
        own = [x for x in readings if len(x[0].times) == len(column.values)]
        stated = [*column.rates, *listed, *(rate for x, rate, _ in own if x.seconds)]
        stated = stated if any(stated) else [rate for _, rate, _ in own]
        rates[name] = distinct_rates([rate for rate in stated if rate], 0.02)
        if fault := next((fault for *_, fault in own if fault), ""):
            faults[name] = fault
    return rates, faults


def _other_rates(
    columns: Mapping[str, Column], rates: Mapping[str, tuple[float, ...]]
) -> tuple[dict[str, str], str]:
    """The columns whose rate or length differs from the main sensor's, each with the reason.

    The main sensor is one whose name says vibration; among several or none, it is the fastest, and
    then the longest. If a rival is not far shorter, the second result asks the user to choose.
    """
    if not columns:
        return {}, ""
    length = {name: len(x.values) for name, x in columns.items()}
    rate = {name: max(rates[name], default=0) for name in columns}
    rivals = [name for name, x in columns.items() if names.says(x.title, "vibration")]
    rivals = rivals or list(columns)
    fastest = max(rate[name] for name in rivals)
    rivals = [x for x in rivals if rate[x] >= 0.999 * fastest or not rate[x]]
    if fastest < names.SLOWEST and not all(rate[name] for name in rivals):
        rivals = [name for name in rivals if not rate[name]]
    best = max(rivals, key=lambda name: (length[name], rate[name]))

    def described(name: str) -> str:
        return f"{length[name]} samples" + (f" at {rate[name]:g} Hz" if rate[name] else "")

    others = {
        name: f"has {described(name)}, and {best} has {described(best)}"
        for name in columns
        if length[name] != length[best]
        or (rate[name] and not math.isclose(rate[name], rate[best], rel_tol=1e-3))
    }
    for name in rivals:
        if name in others and length[name] > length[best] / 4:
            return others, (
                f"{name} {others[name]}, so they are not sensors of one recording. "
                f"Choose with {key('sensors')}, or save each in a file of its own."
            )
    return others, ""
