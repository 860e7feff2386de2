import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError
from gearjax.io import clocks

COUNT = 3000
ROWS = np.arange(COUNT)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, COUNT)).round(4)
DATES = pd.date_range("2020-01-31 23:59:59", periods=COUNT, freq="1ms")
JITTER = RANDOM.uniform(0, 1.4, COUNT).cumsum() % 0.9


@pytest.fixture
def read(tmp_path):
    def through_a_file(times, header=True, keep=ROWS, **options):
        table = pd.DataFrame({**times, "x": X[0], "y": X[1]}).iloc[keep]
        table.to_csv(tmp_path / "a.csv", index=False, header=header)
        return gearjax.read(tmp_path / "a.csv", **options)

    return through_a_file


def in_parts(start):
    micros = np.round(start * 1e6 + ROWS * 1e6 / 25600).astype(int)
    whole = micros // 10**6
    rounded = [float(f"{x:.5g}") for x in micros % 10**6]
    return dict(hour=whole // 3600 % 24, minute=whole // 60 % 60, second=whole % 60, us=rounded)


CLOCKS = {
    "elapsed": ({"Elapsed Time (s)": ROWS / 100}, 100),
    "minutes": ({"time [min]": ROWS / 6000}, 100),
    "axis": ({"X-Axis": ROWS / 5120}, 5120),
    "other language": ({"Czas": ROWS / 5120}, 5120),
    "microseconds": ({"Time (µs)": ROWS * 100}, 10000),
    "whole and drifting": (
        {"millis": RANDOM.uniform(1.05, 1.25, COUNT).cumsum() // 1},
        1000 / 1.15,
    ),
    "rounded": ({"t": np.round(ROWS / 8000, 4)}, 8000),
    "coarser than a step": ({"t": np.round(ROWS / 2560, 3)}, 2560),
    "jittering": ({"Time (s)": (ROWS + JITTER) / 400}, 400),
    "in packets": ({"Time (s)": ROWS // 20 / 20 + JITTER[ROWS // 20] / 500}, 400),
    "since 1970": ({"time": 17 * 10**17 + ROWS * 10**7, "seconds_elapsed": ROWS / 100}, 100),
    "since 1970, in ms": ({"timestamp": 17 * 10**11 + ROWS * 10}, 100),
    "ISO": ({"when": DATES}, 1000),
    "with a zone": ({"when": [x.isoformat() for x in DATES.tz_localize("Etc/GMT-1")]}, 1000),
    "day first": ({"when": DATES.strftime("%d.%m.%Y %H:%M:%S,%f")}, 1000),
    "month name": ({"when": DATES.strftime("%d %b %Y %H:%M:%S.%f")}, 1000),
    "twelve hours": ({"when": DATES.strftime("%m/%d/%y %I:%M:%S.%f %p")}, 1000),
    "date and time": ({"day": DATES.date, "time": DATES.strftime("%H:%M:%S.%f")}, 1000),
    "whole seconds": ({"when": (DATES + (DATES - DATES[0])).floor("s")}, 500),
    "minutes and seconds": ({"when": DATES.strftime("%M:%S.%f")}, 1000),
    "named parts": (in_parts(3599.95), 25600),
    "seconds and nanoseconds": ({"sec": 5 + ROWS // 500, "nsec": ROWS % 500 * 2 * 10**6}, 500),
    "index and time": ({"No": ROWS + 1, "t_ms": ROWS / 12}, 12000),
    "unknown unit": ({"Time (ticks)": ROWS / 1000}, None),
    "counter that wraps": ({"counter": ROWS % 256}, None),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_clocks_give_the_rate_and_have_no_position(read, name):
    times, rate = CLOCKS[name]
    (recording,) = read(times)
    assert (recording.columns, recording.sensors) == (("x", "y"), ("x", "y"))
    assert recording.sample_rate == (
        rate and pytest.approx(rate, rel=4e-3 if "drift" in name else 1e-3)
    )
    assert list(dict(recording.left_out)) == list(times)


@pytest.mark.parametrize("name", CLOCKS)
def test_every_clock_shows_a_gap(read, name):
    lost = 1100 if name == "whole seconds" else 70
    with pytest.raises(InputError, match="samples are missing"):
        read(CLOCKS[name][0], keep=np.r_[:1100, 1100 + lost : COUNT])


@pytest.mark.parametrize("start", [25503.12, 25503.96, 25559.96, 86399.96, 0])
def test_positions_do_not_shift_when_a_nameless_clock_rolls_over(read, start):
    (recording,) = read(in_parts(start), header=False, sensors=[0])
    np.testing.assert_allclose(recording.signal, X[:1], atol=1e-6)
    assert recording.sample_rate == 25600


@pytest.mark.parametrize(
    ("rate", "keep", "message"),
    [
        (200, ROWS[RANDOM.random(COUNT) > 0.1], "samples are missing"),
        (1000, ROWS[RANDOM.random(COUNT) > 0.1], "samples are missing"),
        (1000, np.delete(ROWS, 3 * RANDOM.choice(999, 60, replace=False)), "samples are missing"),
        (5120, ROWS[ROWS % 10 > 0], "samples are missing"),
        (5120, ROWS[ROWS % 200 < 100], "samples are missing"),
        (5120, np.r_[:2000, 2000:COUNT:2], "samples are missing"),
        (5120, np.r_[:2400:2, 2400:COUNT], "rate changes"),
        (5120, ROWS[::-1], "goes back"),
        (5120, RANDOM.permutation(COUNT), "goes back"),
        (5120, np.r_[:2000, 1900:COUNT], "goes back"),
    ],
)
def test_uneven_samples_are_refused_unless_the_rate_is_given(read, rate, keep, message):
    with pytest.raises(InputError, match=f"{message}.*data.sample_rate"):
        read({"Time (s)": ROWS / rate}, keep=keep)
    (recording,) = read({"Time (s)": ROWS / rate}, keep=keep, sample_rate=777)
    assert recording.sample_rate == 777
    np.testing.assert_allclose(recording.signal, X[:, keep], atol=1e-6)


def test_a_given_rate_excuses_missing_times_but_no_row_of_totals(read):
    times = (ROWS / 1000).astype(object)
    times[5:9] = None
    assert read({"time": times}, sample_rate=1000)[0].signal.shape == (2, COUNT)
    times[-1] = "Total"
    with pytest.raises(InputError, match="time or index column has"):
        read({"time": times}, sample_rate=1000)


def test_a_time_that_begins_anew_begins_a_recording(read):
    found = read({"time": np.r_[:1000, :2000] / 5000})
    assert [(x.signal.shape[1], x.sample_rate) for x in found] == [(1000, 5000), (2000, 5000)]


def test_two_clocks_that_disagree_are_refused_unless_the_rate_is_given(read):
    times = {"time (s)": ROWS / 1000, "device time (s)": ROWS / 2000}
    with pytest.raises(InputError, match="rates 1000 and 2000 Hz"):
        read(times)
    assert read(times, sample_rate=2000)[0].sample_rate == 2000


def test_a_spectrum_is_no_recording(read):
    with pytest.raises(InputError, match="holds a spectrum"):
        read({"Frequency (Hz)": ROWS / 2})
    assert read({"Frequency (Hz)": ROWS / 2}, layout="sensors")[0].sensors == ("x", "y")


@pytest.mark.parametrize("name", ["ISO", "with a zone", "day first", "twelve hours"])
def test_aligned_stamps_read_as_any_others(name):
    written = np.array([str(x) for x in CLOCKS[name][0]["when"]], "S")
    fast = np.unwrap(clocks._of_aligned(written), period=clocks.HALF_DAY)
    np.testing.assert_allclose(fast, clocks._of_any(written), rtol=0, atol=1e-9)
