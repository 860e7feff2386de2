import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearjax import InputError
from gearjax.io import tables

VALUES = np.random.default_rng(0).normal(size=(600, 2)).round(5)
LINES = [f"{a},{b}" for a, b in VALUES]


def parse(lines):
    return tables.parse("file.csv", "\n".join(lines) + "\n")[0].choose((), "")


@given(
    separator=st.sampled_from([",", ";", "\t", " ", "   ", "|", ", "]),
    comma=st.booleans(),
    sensors=st.integers(1, 4),
    named=st.booleans(),
    clock=st.sampled_from([None, "time", "index"]),
    title=st.sampled_from(
        [[], ["Gearbox rig 3, run of 12 May"], ["Operator: lab", "", "Rate;2500"]]
    ),
    trailing=st.booleans(),
    blank_every=st.sampled_from([None, 1, 17]),
    layout=st.sampled_from([".5f", ".5e", "+.5f"]),
    rows=st.sampled_from([90, 700]),
)
def test_any_ordinary_saving_gives_the_same_samples(
    separator, comma, sensors, named, clock, title, trailing, blank_every, layout, rows
):
    values = np.random.default_rng(rows).normal(size=(rows, sensors)).round(5)
    table = [[format(x, layout) for x in row] for row in values]
    header = [f"a{i}" for i in range(sensors)]
    if clock:
        header.insert(0, clock)
        for i, row in enumerate(table):
            row.insert(0, f"{i / 2500:.4f}" if clock == "time" else str(i))
    lines = [separator.join(row) + separator * trailing for row in [header] * named + table]
    if comma and "," not in separator:
        lines = [line.replace(".", ",") for line in lines]
    if blank_every:
        lines = [line + "\n" * (i % blank_every == 0) for i, line in enumerate(lines)]
    recording = parse(title + lines)
    np.testing.assert_allclose(recording.signal.T, values, atol=1e-6)
    if named:
        assert recording.sensors == tuple(header[bool(clock) :])
        assert recording.sample_rate == (2500 if clock == "time" else None)


@pytest.mark.parametrize(
    ("header", "clock", "rate"),
    [
        (["Time (ms),x,y"], lambda i: i / 12, 12000),
        (["t,x,y", "ms,g,g"], lambda i: i / 12, 12000),
        (["TIME_us,x,y"], lambda i: i * 50, 20000),
        (["time,x,y"], lambda i: round(1000 + i / 5120, 5), 5120),
        (["time,x,y"], lambda i: i / 12, None),  # seconds or milliseconds?
        (["stamp,x,y", ""], lambda i: f"2020-01-01 10:00:00.{i:03d}", 1000),
        ([",x,y"], lambda i: i, None),
    ],
)
def test_a_clock_is_never_a_sensor(header, clock, rate):
    recording = parse(header + [f"{clock(i)},{line}" for i, line in enumerate(LINES)])
    assert (recording.sensors, recording.sample_rate) == (("x", "y"), rate)
    np.testing.assert_allclose(recording.signal.T, VALUES, atol=1e-6)


def test_the_header_that_pandas_invents_is_not_a_sample():
    np.testing.assert_allclose(parse(["0,1", *LINES]).signal.T, VALUES, atol=1e-6)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["x,y", *LINES[:9], "0.5,", *LINES], "sensor y has no value on line 11"),
        (["x,y", "NaN,1.0", *LINES], "sensor x has 'NaN' for a number on line 2"),
        (["x,y", "0.5*,1.0", *LINES], "for a number on line 2"),
        (
            ["t,x,y", *[f"{i},{x}" for i, x in enumerate(LINES)], "Mean,0.1,0.2"],
            "column has 'Mean'",
        ),
        (["x,y", *LINES, "inf,1.0"], "non-finite"),
        (["x,y", *LINES, "Total,1.0"], "'Total' for a number on line 602"),
        (["x,y", *LINES, "1.0,2.0,3.0"], "extra cell on line 602"),
        (["x,y", *[f"{a}," for a in VALUES[:, 0]], *LINES], "sensor y has no value on line 2"),
        (["x,y", *[f"{a},3.5" for a in VALUES[:, 0]]], "sensor y is dead"),
        (["t,x,y", *[f"{i + (i > 99)},{x}" for i, x in enumerate(LINES)]], "jumps from 99 to 101"),
        ([f"{i % 7 + 1},{i % 5 + 11}" for i in range(99)], "decimal commas or separators"),
        (["x;y", *[f"{a};1 {i % 7}00.5" for i, a in enumerate(VALUES[:, 0])]], "thousands"),
        ([",".join(map(str, row)) for row in VALUES.T], "along the rows"),
        (["Dear colleague,", "the rig is down."], "no columns of numbers"),
        ([], "no columns of numbers"),
        (["x\0,\0y\0"], "not UTF-8"),
    ],
)
def test_refusals_name_the_cause(lines, message):
    with pytest.raises(InputError, match=f"file.csv.*{message}"):
        parse(lines)
