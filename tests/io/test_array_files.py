import numpy as np
import pytest
import scipy.io

import gearjax
from gearjax import InputError
from gearjax.datasets import downloads
from gearjax.io import cwru_files

X = np.random.default_rng(0).normal(size=(4, 500)).astype("f4")
LONG = X.ravel()


@pytest.fixture
def read(tmp_path):
    def through_a_file(variables, name="a.mat", **options):
        scipy.io.savemat(tmp_path / name, variables)
        return gearjax.read(tmp_path / name, **options)

    return through_a_file


def cell(items):
    array = np.empty(len(items), object)
    array[:] = list(items)
    return array


def structs(**fields):
    return np.rec.fromarrays([cell(x) for x in fields.values()], names=list(fields))


@pytest.mark.parametrize(
    ("variables", "rate"),
    [
        (dict(rig=dict(sr=50000, x=X[0], rate=30)), 50000),
        (dict(rig=dict(rate=300, x=X[0], sr=50000)), 50000),
        (dict(x=X[0], rate=25), None),
        (dict(x=X[0], fs=24.93), None),
        (dict(x=X[0], rate=12000), 12000),
        (dict(x=X[0], Head=dict(SampFreq=12800, XInc=7.8125e-05)), 12800),
        (dict(x=X[0], Head=dict(SampleFrequency="12800")), 12800),
        (dict(x=X[0], dt=1 / 5120), 5120),
        (dict(x=X[0], fs_kHz=25.6), 25600),
        (dict(fast=dict(x=X[0], fs=10000), slow=dict(p=LONG, fs=100)), 10000),
        (dict(fast=dict(x=X[0]), slow=dict(p=LONG, fs=100)), None),
        (dict(x=X[0], fs=10000, tach=LONG, fs_tach=40000), 10000),
        (dict(x=X[0], t=np.arange(500) / 4000, p=LONG, t_p=np.arange(2000) / 400), 4000),
        (dict(x=X[0], f=np.arange(251.0), power=X[1, :251] ** 2, fs=500), 500),
        (dict(vib=X[0], p=LONG), None),
        (dict(x=X[0], valid=X[1] > 0, rig=dict(vib_ok=X[2] > -2)), None),
        (dict(x=X[0], taps=X[1, :64]), None),
    ],
)
def test_the_vibration_is_taken_with_its_own_rate(read, variables, rate):
    (recording,) = read(variables)
    np.testing.assert_array_equal(recording.signal, X[:1])
    assert recording.sample_rate == rate


def test_a_slow_channel_that_is_named_has_its_own_rate(read):
    variables = dict(fast=dict(x=X[0], fs=10000), slow=dict(p=LONG, fs=100))
    assert "2000 samples at 100 Hz" in dict(read(variables)[0].left_out)["p"]
    assert read(variables, sensors="p")[0].sample_rate == 100


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (dict(x=X[0], fs=1000, sr=2000), "rates 1000 and 2000 Hz"),
        (dict(good=X[0], worn=X[1, :400]), "not sensors of one recording"),
        (dict(x=np.zeros((70, 500))), "shape"),
        (dict(note="hello", n=3), "no array"),
    ],
)
def test_what_cannot_be_decided_is_refused(read, variables, message):
    with pytest.raises(InputError, match=message):
        read(variables)


def test_a_struct_array_of_named_channels(read):
    times = structs(Name=["", ""], Data=[np.arange(50) / 400, np.arange(500) / 4000])
    channels = structs(Name=["force", "current", "vibration_1"], Data=[X[2, :50], X[0], X[1]])
    (recording,) = read(dict(run=dict(Info=dict(Id=1), X=times, Y=channels)))
    assert (recording.sensors, recording.sample_rate) == (("current", "vibration_1"), 4000)
    np.testing.assert_array_equal(recording.signal, X[:2])
    assert {"force", "Id"} < dict(recording.left_out).keys()


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        (dict(examples=cell(X)), [""] * 4),
        (dict(examples=cell(X), labels=cell("abab")), list("abab")),
        (dict(runs=structs(x=X, label="abab", name="pqrs")), list("abab")),
        ({f"run{i}": dict(x=X[i], fault="ab"[i % 2]) for i in range(4)}, list("abab")),
        (dict(X=X, y=[0, 1, 0, 1]), list("0101")),
    ],
)
def test_several_recordings_in_one_file(read, variables, labels):
    found = read(variables | dict(fs=4000))
    np.testing.assert_array_equal([x.signal[0] for x in found], X)
    assert [(x.label, x.sample_rate) for x in found] == [(label, 4000) for label in labels]


@pytest.mark.parametrize(
    ("name", "numbers", "rate"),
    [
        ("282.mat", [282], 12000),
        ("3001.mat", [56], 12000),
        ("OR007@3_0.mat", [148], 48000),
        ("Normal_2.mat", [99, 98], 48000),
        ("175.mat", [175, 217], 48000),
    ],
)
def test_cwru_files_give_their_own_recording_and_rate(read, name, numbers, rate):
    variables = {f"X{number:03}_DE_time": x for number, x in zip(numbers, X, strict=False)}
    (recording,) = read(variables | dict(X099RPM=1750), name)
    np.testing.assert_array_equal(recording.signal, X[:1])
    assert (recording.sensors, recording.sample_rate) == (("DE",), rate)
    assert len(recording.left_out) == len(numbers)


def test_the_cwru_datasets_list_the_same_rates():
    files = downloads.catalogue("cwru")
    assert [cwru_files.RATES[int(x["number"])] for x in files] == [int(x["rate"]) for x in files]
