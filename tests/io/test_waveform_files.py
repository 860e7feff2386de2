import numpy as np
import pytest
import pyuff
from nptdms import ChannelObject, TdmsWriter

import gearjax
from gearjax import InputError

pytestmark = pytest.mark.filterwarnings("error:UFF:DeprecationWarning")
X = np.random.default_rng(0).normal(size=(4, 600)).round(4)


def tdms(path, *channels):
    with TdmsWriter(path / "a.tdms") as writer:
        writer.write_segment(
            [ChannelObject(*x[:3], dict(*x[4:], wf_increment=x[3])) for x in channels],
        )
    return path / "a.tdms"


def test_steps_that_differ_in_rounding_are_one_rate(tmp_path):
    step = float(np.float32(1 / 5120))
    path = tdms(tmp_path, ("g", "a", X[0], 1 / 5120), ("g", "b", X[1, :-3], step))
    (recording,) = gearjax.read(path)
    np.testing.assert_allclose(recording.signal, X[:2, :-3], atol=1e-6)
    assert recording.sample_rate == 5120


def test_a_longer_slower_channel_is_left_out(tmp_path):
    (recording,) = gearjax.read(tdms(tmp_path, ("g", "p", X.ravel(), 0.1), ("g", "a", X[0], 1e-4)))
    assert (recording.sensors, recording.sample_rate) == (("a",), 10000)
    assert "10 Hz" in dict(recording.left_out)["p"]


def test_groups_of_the_same_channels_are_recordings(tmp_path):
    found = gearjax.read(tdms(tmp_path, ("one", "a", X[0], 1e-4), ("two", "a", X[1], 1e-4)))
    np.testing.assert_allclose([x.signal[0] for x in found], X[:2], atol=1e-6)


@pytest.mark.parametrize("axis", [dict(wf_xname="Frequency"), dict(wf_xunit_string="Hz")])
def test_a_tdms_spectrum_is_no_waveform(tmp_path, axis):
    spectrum = ("g", "power", X[1] ** 2, 0.5, axis)
    assert gearjax.read(tdms(tmp_path, spectrum, ("g", "a", X[0], 1e-4)))[0].sensors == ("a",)
    with pytest.raises(InputError, match="not their spectra"):
        gearjax.read(tdms(tmp_path, spectrum))


def test_channels_that_start_apart_are_not_one_recording(tmp_path):
    def file(milliseconds):
        starts = np.datetime64("2020-01-01", "us") + np.array([0, 1000 * milliseconds])
        return tdms(
            tmp_path, *[("g", "ab"[i], X[i], 1e-3, dict(wf_start_time=starts[i])) for i in (0, 1)]
        )

    assert gearjax.read(file(2))[0].sensors == ("a", "b")
    with pytest.raises(InputError, match=r"start 3 s apart.*data\.sensors"):
        gearjax.read(file(3000))


def uff(path, *changes):
    for index, change in enumerate(changes):
        function = dict(
            type=58,
            binary=0,
            id1="ab"[index],
            func_type=1,
            rsp_node=1,
            rsp_dir=1,
            ref_node=1,
            ref_dir=1,
            abscissa_spacing=1,
            abscissa_spec_data_type=17,
            ordinate_spec_data_type=12,
            orddenom_spec_data_type=0,
            x=np.arange(600) / 5000,
            data=X[index],
        )
        file = pyuff.UFF(str(path / "a.uff"))
        (getattr(file, "write_datasets", None) or file.write_sets)(function | change, mode="add")
    return path / "a.uff"


@pytest.mark.parametrize(
    "change",
    [
        {},
        dict(x=np.arange(600) / 5, abscissa_axis_units_lab="ms"),
        dict(x=np.arange(600) / 5000.02),
        dict(abscissa_spacing=0),
    ],
)
def test_uff_steps_in_any_unit(tmp_path, change):
    (recording,) = gearjax.read(uff(tmp_path, {}, change))
    np.testing.assert_allclose(recording.signal, X[:2], atol=1e-6)
    assert (recording.sensors, recording.sample_rate) == (("a", "b"), 5000)


@pytest.mark.parametrize(
    "change", [dict(func_type=0, abscissa_spec_data_type=18), dict(ordinate_spec_data_type=19)]
)
def test_uff_spectra_and_speeds_are_left_out(tmp_path, change):
    (recording,) = gearjax.read(uff(tmp_path, {}, change))
    assert (recording.sensors, len(recording.left_out)) == (("a",), 1)


def test_uneven_uff_is_refused(tmp_path):
    with pytest.raises(InputError, match="unevenly sampled"):
        gearjax.read(uff(tmp_path, dict(abscissa_spacing=0, x=np.r_[:300, 400:700] / 5000)))


@pytest.mark.parametrize(
    ("write", "damage"),
    [
        (lambda path: uff(path, {}, {}), lambda x: x[:-2000]),
        (lambda path: uff(path, {}), lambda x: b"\n".join(np.delete(x.split(b"\n"), [30, 31]))),
        (lambda path: tdms(path, ("g", "a", X[0], 1e-4)), lambda x: x[:-2000]),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, write, damage):
    path = write(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="cut short"):
        gearjax.read(path)
