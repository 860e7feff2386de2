import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gearjax
from gearjax import InputError
from gearjax.io import read_options, table_files

VALUES = np.random.default_rng(0).normal(size=(600, 2)).round(5)
LINES = [f"{a},{b}" for a, b in VALUES]


def parse_all(lines, source="file.csv", **options):
    return table_files.parse(source, "\n".join([*lines, ""]).encode(), read_options(**options))


def parse(lines, **options):
    return parse_all(lines, **options)[0].choose((), "")


@given(
    separator=st.sampled_from([",", ";", "\t", " ", "   ", "|", ", "]),
    comma=st.booleans(),
    sensors=st.integers(1, 4),
    named=st.booleans(),
    clock=st.sampled_from([None, "time", "index"]),
    title=st.sampled_from(
        [[], ["Gearbox rig 3, run of 12 May"], ["Operator: lab", "", "Rate;2500"], ["# Site: Riga"]]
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
        (["x,y", "about 0.5,1.0", *LINES], "'about 0.5' for a number on line 2"),
        (["x", "about 0.5", *map(str, VALUES[:, 0])], "on line 2"),
        (["t,x,y", *[f"{i / 100} s,{x}" for i, x in enumerate(LINES)]], "no units"),
        (["x,y", "0.5*,1.0", *LINES], "for a number on line 2"),
        (
            ["t,x,y", *[f"{i},{x}" for i, x in enumerate(LINES)], "Mean,0.1,0.2"],
            "column has 'Mean'",
        ),
        (["x,y", *LINES, "inf,1.0"], "non-finite"),
        (["x,y", *LINES, "Total,1.0"], "'Total' for a number on line 602"),
        (["x,y", *LINES, "1.0,2.0,3.0"], "extra cell on line 602"),
        (["x,y", *[f"{a}," for a in VALUES[:, 0]], *LINES], "sensor y has no value on line 2"),
        (["x,acc y", *[f"{a},3.5" for a in VALUES[:, 0]]], "sensor acc y is dead"),
        (["y", *["3.5"] * 99], "sensor y is dead"),
        (["t,x,y", *[f"{i + (i > 99)},{x}" for i, x in enumerate(LINES)]], "jumps from 99 to 101"),
        ([f"{i % 7 + 1},{i % 5 + 11}" for i in range(99)], "or separators.*data.decimal"),
        (["x;y", *[f"{a};1 {i % 7}00.5" for i, a in enumerate(VALUES[:, 0])]], "thousands"),
        ([",".join(map(str, row)) for row in VALUES.T], "along the rows.*data.layout"),
        (["Dear colleague,", "the rig is down."], "no columns of numbers"),
        ([], "no columns of numbers"),
        (["x\0,\0y\0"], "not UTF-8.*data.encoding"),
    ],
)
def test_refusals_name_the_cause(lines, message):
    with pytest.raises(InputError, match=f"file.csv.*{message}"):
        parse(lines)


def test_no_row_is_lost_to_a_number_that_looks_like_a_date():
    lines = [f"{a:.7e} {b:.7e}" for a, b in np.abs(VALUES) / 100]
    np.testing.assert_allclose(parse(lines).signal.T, np.abs(VALUES) / 100, atol=1e-6)


@pytest.mark.parametrize(("separator", "mark"), [("\t", ","), (";", "."), (";", ",")])
@pytest.mark.parametrize("quiet", [0, 500])
def test_thousands_are_not_decimals(separator, mark, quiet):
    counts = np.r_[np.arange(quiet) % 7 * 100, np.round(VALUES[:, 0] * 1500)].astype(int)
    lines = [f"{x:,}{separator}{i % 9 - 4}".replace(",", mark) for i, x in enumerate(counts)]
    np.testing.assert_array_equal(parse([f"a{separator}b", *lines]).signal[0], counts)


def test_a_comma_that_may_be_either_is_refused_unless_another_cell_tells():
    gravity = [f"{9.5 + a / 10:.3f}".replace(".", ",") for a in VALUES[:, 0]]
    with pytest.raises(InputError, match="decimals or thousands"):
        parse(["z;n", *[f"{z};{i % 9 - 4}" for i, z in enumerate(gravity)]])
    told = parse(["z;x", *[f"{z};0,{i % 9}" for i, z in enumerate(gravity)]])
    np.testing.assert_allclose(told.signal[0], 9.5 + VALUES[:, 0] / 10, atol=1e-3)


def test_settings_beside_the_first_samples_cost_none():
    lines = ["Record Length,600,," + LINES[0], *[",,," + line for line in LINES[1:]]]
    np.testing.assert_allclose(parse(lines).signal.T, VALUES, atol=1e-6)


def test_a_typeset_minus_is_a_minus():
    lines = [line.replace("-", "\u2212") for line in LINES]
    np.testing.assert_allclose(parse(lines).signal.T, VALUES, atol=1e-6)


@pytest.mark.parametrize(
    "lines",
    [
        ["x", *map(str, VALUES[:300, 0]), '""', *map(str, VALUES[300:, 0])],
        ["x", *map(str, VALUES[:300, 0]), *[""] * 50, *map(str, VALUES[300:, 0])],
        ["x,y", *LINES[:300], *[","] * 50, *LINES[300:]],
        ["x,y", *["," if a > 1.5 else line for a, line in zip(VALUES[:, 0], LINES, strict=True)]],
    ],
)
def test_rows_of_missing_values_are_not_spliced_out(lines):
    with pytest.raises(InputError, match="rows of missing values"):
        parse(lines)


@pytest.mark.parametrize(
    ("title", "rate"),
    [
        (["Sample rate: 25600", "Speed: 1800"], 25600),
        (["Sampling Frequency (Hz),12800"], 12800),
        (["Sampling Frequency (Hz),12800,"], 12800),
        (["# rig 3, fs = 25.6 kHz"], 25600),
        (["Sampling interval,0.05,ms"], 20000),
        (["Sample rate: 12,000"], None),
        (["Frequency Limit,2000", "Shaft rate,25", "FS: 10 V", "Sr. No: 4711"], None),
    ],
)
def test_a_rate_above_the_table(title, rate):
    recording = parse([*title, "x,y", *LINES])
    assert (recording.sensors, recording.sample_rate) == (("x", "y"), rate)


def test_a_legend_names_the_sensors_and_blocks_are_one_recording():
    head = ["Legend\tX\tY", "On/Off\tON\tON", "Volts/Unit\t0.1\t0.1", "Time (seconds) and Data"]
    lines = [f"{i % 200 / 1000}\t{a}\t{b}" for i, (a, b) in enumerate(VALUES)]
    recording = parse(head + lines)
    assert (recording.sensors, recording.sample_rate) == (("X", "Y"), 1000)
    np.testing.assert_allclose(recording.signal.T, VALUES, atol=1e-6)


@pytest.mark.parametrize(
    ("lines", "decimal", "expected"),
    [
        (["z;n", "9,512;1", "9,488;-2"], ",", [9.512, 9.488]),
        (["z;n", "9,512;1", "9,488;-2"], ".", [9512, 9488]),
        (["z;n", "950;1", "1.200;-2"], ".", [950, 1.2]),
        (["z;n", "950;1", "1.200;-2"], ",", [950, 1200]),
        (["z;n", "1.200,5;1", "-3,25;-2"], ",", [1200.5, -3.25]),
        (["z,n", '"1,200.5",1', '"-12,003.25",-2'], ".", [1200.5, -12003.25]),
        (["", "3,15", "4,12"], ",", [3.15, 4.12]),
        (["", "3,15", "4,12"], ".", [3, 4]),
        (["", "3, 15", "4, 12"], "auto", [3, 4]),
    ],
)
def test_a_given_decimal_mark_settles_any_number(lines, decimal, expected):
    recording = parse([lines[0], *lines[1:] * 30], decimal=decimal)
    np.testing.assert_allclose(recording.signal[0], expected * 30, rtol=1e-6)


@pytest.mark.parametrize(
    ("encoding", "header", "label"),
    [
        ("cp1252", "x,Öl (°C),label", "a"),
        ("gbk", "x,温度,label", "a"),
        ("gbk", "x,T,label", "磨损"),
    ],
)
def test_names_that_do_not_decode_are_refused(tmp_path, encoding, header, label):
    path, lines = tmp_path / "a.csv", [f"{a},{40 + b},{label}" for a, b in VALUES]
    path.write_text("\n".join([header, *lines]), encoding)
    with pytest.raises(InputError, match=r"not UTF-8.*data\.encoding"):
        gearjax.read(path)
    (recording,) = gearjax.read(path, encoding=encoding)
    assert (recording.columns, recording.label) == (tuple(header.split(",")[:2]), label)


@pytest.mark.parametrize(("written", "given"), [("cp1252", "utf-8"), ("utf-16", "utf-16")])
def test_a_title_need_not_decode(tmp_path, written, given):
    (tmp_path / "a.csv").write_text("\n".join(["Prüfstand 3", "x,y", *LINES]), written)
    assert gearjax.read(tmp_path / "a.csv", encoding=given)[0].sensors == ("x", "y")


def labview(x_columns="No", starts=(0,), step="0.000250", dimension="Time"):
    """A file of a segment for each start, which is in seconds."""
    lines = ["LabVIEW Measurement\t", f"X_Columns\t{x_columns}", "***End_of_Header***\t"]
    gap = "\t\t" if x_columns == "Multi" else "\t"
    for start, rows in zip(starts, np.array_split(np.arange(600), len(starts)), strict=True):
        settings = dict(Samples=len(rows), Date="2020/01/02", Y_Unit_Label="g")
        settings |= dict(X_Dimension=dimension, X0=f"{start:.16E}", Delta_X=step)
        lines += ["\t", "Channels\t2\t\t", *(f"{k}\t{x}{gap}{x}\t" for k, x in settings.items())]
        between = "\tX_Value\t" if x_columns == "Multi" else "\t"
        lines += ["***End_of_Header***\t\t\t", f"X_Value\tleft{between}right\tComment"]
        for i in rows:
            time = "" if x_columns == "No" else f"{i / 4000:.6f}"
            a, b = VALUES[i]
            lines.append(f"{time}\t{a}{between.replace('X_Value', time)}{b}")
    return [x.choose((), "") for x in parse_all(lines, "x.lvm")]


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("starts", [[0], [0, 0.05, 0.1]])
def test_labview(x_columns, starts):
    (recording,) = labview(x_columns, starts)
    assert (recording.sensors, recording.sample_rate) == (("left", "right"), 4000)
    np.testing.assert_allclose(recording.signal.T, VALUES, atol=1e-6)


@pytest.mark.parametrize(
    ("starts", "step", "lengths"),
    [
        ([0, 0, 0], "0.000250", [200] * 3),
        ([0, 0.05, 0.101], "0.000250", [400, 200]),
        (np.arange(3) * 200 / 25600, "0.000039", [600]),
    ],
)
def test_labview_segments_join_only_if_they_follow_each_other(starts, step, lengths):
    assert [x.signal.shape[1] for x in labview("No", starts, step)] == lengths


@pytest.mark.parametrize("rate", [1000, 5120, 12000, 12800, 25600, 44100, 48000, 50000])
def test_a_step_that_is_rounded_gives_the_true_rate(rate):
    assert labview(step=f"{1 / rate:.6f}")[0].sample_rate == rate


@pytest.mark.parametrize("x_columns", ["No", "One"])
def test_a_labview_spectrum_is_refused(x_columns):
    with pytest.raises(InputError, match="holds a spectrum"):
        labview(x_columns, dimension="Frequency")
