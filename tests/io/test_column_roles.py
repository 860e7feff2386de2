import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter, resample_poly

import gearjax
from gearjax import InputError

COUNT = 6000
ROWS = np.arange(COUNT)
X, NOISE = np.random.default_rng(0).normal(size=(2, COUNT)).round(4)
TONE = np.sin(ROWS / 7)
IMPACTS = lfilter([1], [1, -1.2, 0.8], ROWS % 200 == 0)


@pytest.fixture
def read(tmp_path):
    def through_a_file(columns, header=True, **options):
        pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False, header=header)
        return gearjax.read(tmp_path / "a.csv", **options)

    return through_a_file


NO_SENSORS = [
    ("Tacho", NOISE),
    ("shaftSpeed", 30 + NOISE),
    ("n [rpm]", 1800 + NOISE),
    ("Ch2 (rpm)", 1800 + NOISE),
    ("Temperature", 40 + NOISE),
    ("speed_motor", 30 + NOISE),
    ("Shaft speed [Hz]", 30 + NOISE),
    ("shaft angle", ROWS % 300 / 50 - 3),
    ("oil temp sensor", 40 + NOISE),
    ("setpoint", np.full(COUNT, 2.5)),
    ("valid", (NOISE > 0).astype(int)),
    ("load", np.full(COUNT, 2)),
    ("p", 1.5 + ROWS // 500 % 3 / 7),
    ("ch2", 5 * (TONE > 0) + NOISE / 20),
    ("ch2", np.clip(2.5 + 20 * np.sin(ROWS / 99), 0, 5) + NOISE / 7),
    ("ch2", 5.0 * (ROWS % 997 == 5)),
    ("ch2", 4.5 * (ROWS % 800 < 60) - 0.6 + NOISE / 20),
    ("ch2", resample_poly(5.0 * (np.sin(np.arange(8 * COUNT) / 12) > 0), 1, 8)),
    ("ch2", 5.0 * (np.sin(ROWS / 20 + (ROWS / 400) ** 2) > 0)),
]


@pytest.mark.parametrize(("name", "values"), NO_SENSORS)
def test_what_is_no_sensor_is_left_out_but_keeps_its_position(read, name, values):
    (recording,) = read({name: values, "x": X})
    assert (recording.sensors, list(dict(recording.left_out))) == (("x",), [name])
    assert read({name: values, "x": X}, sensors=[1])[0].sensors == ("x",)


@pytest.mark.parametrize("sensor", ["TACH", 1, "time"])
def test_what_the_user_names_is_a_sensor(read, sensor):
    columns = dict(time=ROWS / 1000, x=X, tach=5.0 * (TONE > 0))
    (recording,) = read(columns, sensors=[sensor])
    np.testing.assert_allclose(recording.signal[0], columns["time" if sensor == "time" else "tach"])
    assert dict(recording.left_out)["x"] == "not chosen"


SENSORS = [
    ("velocity", NOISE),
    ("Vibration speed (mm/s)", NOISE),
    ("HighSpeedShaft", NOISE),
    ("bearing_1500rpm", NOISE),
    ("speed_30", NOISE),
    ("intermediate speed shaft", 512 + NOISE),
    ("speed reducer", NOISE),
    ("tacho side bearing", NOISE),
    ("bearing near encoder", NOISE),
    ("right angle drive X", 9.8 + NOISE),
    ("high temp bearing", NOISE),
    ("DE_time", NOISE),
    ("X-Axis", NOISE),
    ("fault", NOISE),
    ("fault", np.round(NOISE * 9)),
    ("load", NOISE),
    ("s", NOISE),
    ("b", np.round(NOISE / 2)),
    ("b", np.round(NOISE / 5)),
    ("b", np.clip(NOISE, -0.05, 0.05)),
    ("b", np.clip(TONE + NOISE / 10, -0.4, 0.4)),
    ("b", np.round(512 + 20 * TONE + NOISE)),
    ("b", TONE),
    ("b", np.abs(TONE)),
    ("b", IMPACTS + NOISE / 100),
    ("b", np.round(IMPACTS * 9)),
    ("b", np.where(ROWS < 5000, 0, NOISE)),
]


@pytest.mark.parametrize(("name", "values"), SENSORS)
def test_vibration_is_never_left_out(read, name, values):
    (recording,) = read({"x": X, name: values})
    np.testing.assert_allclose(recording.signal, [X, values], atol=1e-6)


@pytest.mark.parametrize("values", [TONE, np.sign(TONE), 5.0 * (TONE > 0), ROWS % 300 / 300])
def test_a_files_only_signal_is_its_sensor(read, values):
    np.testing.assert_allclose(read({"b": values})[0].signal[0], values, atol=1e-6)


def test_a_file_of_only_a_speed_has_no_sensor(read):
    with pytest.raises(InputError, match="no sensor: speed is a tachometer"):
        read({"speed": 1800 + NOISE})


def test_a_nameless_tachometer_is_found_by_its_pulses(read):
    (recording,) = read({0: 5 * (TONE > 0) + NOISE / 20, 1: X}, header=False)
    assert (recording.sensors, recording.columns) == (("sensor1",), ("sensor0", "sensor1"))


STATES = np.repeat(["good", "worn", "good"], 2000)


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        (dict(fault=STATES), ["good", "worn", "good"]),
        (dict(bearing=STATES), ["good", "worn", "good"]),
        (dict(Class=ROWS // 2000), ["0", "1", "2"]),
        (dict(label=np.where(ROWS % 2000, "", STATES)), ["good", "worn", "good"]),
        (dict(label=np.repeat(["Good", "worn", "good "], 2000)), ["Good", "worn", "Good"]),
        (dict(label=np.repeat(["0.007", "0.014", "normal"], 2000)), ["0.007", "0.014", "normal"]),
        (dict(label="worn", run=ROWS // 2000), ["worn"] * 3),
        (dict(label=STATES, time=ROWS / 500 + ROWS // 2000 * 60), ["good", "worn", "good"]),
    ],
)
def test_a_label_column_parts_the_recordings(read, columns, labels):
    found = read(dict(x=X) | columns)
    assert [(x.label, x.sensors) for x in found] == [(label, ("x",)) for label in labels]
    assert len({x.name for x in found}) == 3
    np.testing.assert_allclose([x.signal[0] for x in found], X.reshape(3, -1), atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (dict(y=ROWS // 3000), "y holds a few whole numbers.*data.label_column"),
        (dict(label=(NOISE > 0).astype(int)), "changes every few rows"),
        (dict(label=np.where(ROWS == 9, "good.", STATES)), "'good.' from sample 10 to 10"),
        (dict(axis=np.resize(["x", "y", "z"], COUNT)), "changes every few rows"),
    ],
)
def test_what_cannot_be_decided_is_refused(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(dict(x=X) | columns)


@pytest.mark.parametrize(
    ("columns", "given", "labels"),
    [
        (dict(y=ROWS // 3000), "Y", ["0", "1"]),
        (dict(y=ROWS // 3000), -1, ["0", "1"]),
        (dict(y=ROWS // 3000), None, [""]),
        (dict(label=STATES), None, [""]),
        (dict(label=(NOISE > 0).astype(int)), None, [""]),
        (dict(label=STATES, gear=ROWS // 3000), "gear", ["0", "1"]),
        (dict(label=STATES, ok=NOISE > 0), "auto", ["good", "worn", "good"]),
    ],
)
def test_a_given_label_column_overrules_the_guess(read, columns, given, labels):
    found = read(dict(x=X) | columns, label_column=given)
    assert [(x.label, x.sensors) for x in found] == [(label, ("x",)) for label in labels]


def test_every_column_is_accounted_for(read):
    note = ["first run", *[""] * (COUNT - 1)]
    rate = [2000, *[None] * (COUNT - 1)]
    columns = dict(No=ROWS, x=X, rig="A", Comment=note, spare="", rpm=1800, label="worn", fs=rate)
    (recording,) = read(columns)
    assert {*recording.sensors, *dict(recording.left_out)} == columns.keys()
    assert (recording.sensors, recording.label, recording.sample_rate) == (("x",), "worn", 2000)
