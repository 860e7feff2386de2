"""Reads the formats in which each channel states its own step: WAV, TDMS and UFF."""

import math
import threading
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data import copies
from gearjax.data.recording import Channels, key
from gearjax.errors import InputError
from gearjax.io import column_roles, names
from gearjax.io.clocks import Clock
from gearjax.io.column import SHORTEST, Column

_WARNINGS = threading.Lock()  # all threads share the filters of `warnings`
_LATEST_START = 0.1  # seconds by which the modules of one recorder may differ
_UFF_TIME_AXES = (0, 1, 17)  # unknown, general, time
_UFF_UNITS = {5: "temperature", 12: "acceleration", 19: "rpm"}  # by the ordinate's data type


def wav(path: Path, options: ReadOptions) -> list[Channels]:
    from scipy.io import wavfile

    with _WARNINGS, warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, samples = wavfile.read(path)
    if not len(samples):
        raise InputError(f"{path} holds no samples. Record it again.")
    if samples.dtype.kind in "iu":  # to full scale, so that bit depths agree
        limits = np.iinfo(samples.dtype)
        samples = (samples - float(limits.min)) / (limits.max - limits.min + 1) * 2 - 1
    columns = [Column("", x, rates=(float(rate),)) for x in np.atleast_2d(samples.T)]
    # Recorders often save one microphone or accelerometer as two channels.
    repeats = {
        f"sensor{b}": f"a copy of sensor{a}" for a, b in copies.pairs(np.atleast_2d(samples.T))
    }
    return column_roles.recordings(str(path), columns, options, repeats)


def tdms(path: Path, options: ReadOptions) -> list[Channels]:
    """Each group is a recording if all have the same channels and they did not start together."""
    from nptdms import TdmsFile

    file = TdmsFile.read(path)
    statuses = (file.file_status.channel_statuses or {}).values()
    if any(x.read_length < x.expected_length for x in statuses):
        raise InputError(f"{path} is cut short: its last samples are missing. Copy it again.")
    channels = [x for group in file.groups() for x in group.channels()]
    least = max(1, min(SHORTEST, max(map(len, channels), default=0)))
    found, left_out = [], {}
    for x in channels:
        axis = f"{x.properties.get('wf_xname', '')} {x.properties.get('wf_xunit_string', '')}"
        if len(x) < least:
            left_out[f"{x.group_name}/{x.name}"] = "holds only a few values" if len(x) else "empty"
        elif names.says(axis, "spectrum axis"):
            left_out[f"{x.group_name}/{x.name}"] = "a spectrum"
        else:
            found.append(x)
    groups = {x.group_name: [y for y in found if y.group_name == x.group_name] for x in found}
    starts = {x.properties.get("wf_start_time") for x in found}
    repeated = len({frozenset(x.name for x in group) for group in groups.values()}) == 1
    if not repeated or (len(starts) == 1 and None not in starts):
        groups = {"": found}

    def recordings(group: list[Any]) -> list[Channels]:
        unique = len({x.name for x in group}) == len(group)
        named = {x.name if unique else f"{x.group_name}/{x.name}": x for x in group}
        columns = [
            Column(
                name,
                x[:],
                str(x.properties.get("unit_string", "")),
                _rates(x.properties.get("wf_increment"), x.properties.get("wf_xunit_string", "")),
            )
            for name, x in named.items()
        ]
        return [
            replace(
                x, undecided=x.undecided or _late_start([named[y] for y in x.sensors if y in named])
            )
            for x in _recordings(path, columns, options, left_out)
        ]

    return column_roles.as_parts({name: recordings(group) for name, group in groups.items()})


def _late_start(channels: list[Any]) -> str:
    """Why TDMS channels were not recorded together; empty if they were, or if they do not say."""
    dated = [x for x in channels if {"wf_start_time", "wf_increment"} <= x.properties.keys()]
    for x in dated[1:]:
        own, first = x.properties, dated[0].properties
        late = (own["wf_start_time"] - first["wf_start_time"]) / np.timedelta64(1, "s")
        late += own.get("wf_start_offset", 0) - first.get("wf_start_offset", 0)
        if abs(late) > min(_LATEST_START, len(x) * own["wf_increment"] / 20):
            return (
                f"{x.name} and {dated[0].name} start {abs(late):g} s apart, so they are not "
                f"sensors of one recording. Choose with {key('sensors')}."
            )
    return ""


def uff(path: Path, options: ReadOptions) -> list[Channels]:
    import pyuff

    file = pyuff.UFF(str(path))
    # pyuff 2.8 renamed both methods, but needs Python 3.13.
    kinds = (getattr(file, "get_dataset_types", None) or file.get_set_types)()
    read = getattr(file, "read_datasets", None) or file.read_sets
    if len(kinds) and not path.read_bytes().rstrip(b" \r\n\0\x1a").endswith(b"  -1"):
        raise InputError(f"{path} is cut short: its last data set has no end. Copy it again.")
    columns, left_out = [], {}
    for index in np.flatnonzero(np.equal(kinds, 58)):
        function = read(int(index))
        name, unit = function["id1"].strip(), function["abscissa_axis_units_lab"].strip()
        in_time = function["abscissa_spec_data_type"] in _UFF_TIME_AXES and "hz" not in unit.lower()
        if function["func_type"] in (0, 1) and in_time and np.isrealobj(function["data"]):
            columns.append(_uff_column(name, function, unit))
        else:
            left_out[f"{name} (data set {index + 1})"] = "not a function of time"
    return _recordings(path, columns, options, left_out)


def _uff_column(name: str, function: dict[str, Any], time_unit: str) -> Column:
    count = function["num_pts"]
    values, times = function["data"][:count], function["x"][:count]  # the last line may be padded
    step, problem = function["abscissa_inc"], ""
    if not function["abscissa_spacing"]:
        step = np.ptp(times) / (len(times) - 1)
        if fault := Clock(range(0), times, is_time=True).fault():
            problem = f"is unevenly sampled: {fault}"
    if len(values) < count:
        problem = f"is cut short: it has {len(values)} of its {count} samples. Export it again."
    unit = _UFF_UNITS.get(function["ordinate_spec_data_type"], function["ordinate_axis_units_lab"])
    return Column(name, values, unit.strip(), _rates(step, time_unit), problem)


def _rates(step: float | None, unit: str) -> tuple[float, ...]:
    """The rate in Hz that a time step gives. A step of 1 s is only a default, and gives none."""
    seconds = 1.0 if unit.lower() in ("", "none", "time") else names.seconds_in(unit)
    if not step or not seconds or not 0 < step * seconds != 1:
        return ()
    return (names.rounded(1 / (step * seconds)),)


def _recordings(
    path: Path, columns: list[Column], options: ReadOptions, left_out: dict[str, str]
) -> list[Channels]:
    if not any(x.numeric for x in columns):
        raise InputError(f"{path} holds no time signal. Export the waveforms, not their spectra.")
    return column_roles.recordings(
        str(path), [_trimmed(x, columns) for x in columns], options, left_out
    )


def _trimmed(column: Column, columns: list[Column]) -> Column:
    """Trims a channel to others of its rate, since a logger may stop them a few samples apart."""
    lengths = [
        len(x.values)
        for x in columns
        if math.isclose(sum(x.rates), sum(column.rates), rel_tol=1e-3)
        and len(x.values) >= 0.95 * len(column.values)
    ]
    return replace(column, values=column.values[: min(lengths)]) if column.rates else column
