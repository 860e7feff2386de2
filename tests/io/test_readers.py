import tracemalloc
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from nptdms import ChannelObject, TdmsWriter

import gearjax
from gearjax import InputError
from gearjax.io import readers
from gearjax.runtime import limits

X = (np.random.default_rng(0).normal(size=(2, 500)) / 8).astype("f4")
TABLE = pd.DataFrame({"Time [s]": np.arange(500) / 4000, "a": X[0], "b": X[1]})


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in dict(a=X[:1], b=X[1:], Fs=[[4000.0]]).items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def tdms(path):
    with TdmsWriter(path) as writer:
        writer.write_segment(
            [
                ChannelObject("g", name, x, {"wf_increment": 1 / 4000})
                for name, x in zip("ab", X, strict=True)
            ]
        )


def workbook(path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Notes": ["Rig", "Load"], "Value": [3, 50]}).to_excel(
            writer, sheet_name="About"
        )
        TABLE.to_excel(writer, sheet_name="Data", startrow=3, startcol=1)


WRITERS = {
    "x.csv": lambda path: TABLE.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "x.TSV": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "x.zip": lambda path: TABLE.to_csv(path, index=False),
    "x.xlsx": workbook,
    "text.xls": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "2003.10.22.12.06.24": lambda path: TABLE.to_csv(path, sep="\t", index=False, header=False),
    "x.parquet": lambda path: TABLE.set_index("Time [s]").to_parquet(path),
    "dates.parquet": lambda path: (
        TABLE[["a", "b"]]
        .set_index(pd.date_range("2020", periods=500, freq="250us", tz="UTC"))
        .to_parquet(path)
    ),
    "decimals.parquet": lambda path: TABLE.map(lambda x: Decimal(f"{x:.6f}")).to_parquet(path),
    "struct.mat": lambda path: scipy.io.savemat(
        path, dict(rig=dict(a=X[0], b=X[1], sr=4000, note="hi"))
    ),
    "matrix.mat": lambda path: scipy.io.savemat(path, dict(data=TABLE.to_numpy(), fs=4000)),
    "hdf5.mat": matlab_73,
    "x.npz": lambda path: np.savez(path, time=TABLE["Time [s]"], a=X[0], b=X[1]),
    "x.npy": lambda path: np.save(path, TABLE.to_records(index=False)),
    "x.wav": lambda path: scipy.io.wavfile.write(path, 4000, np.round(X.T * 2**15).astype("i2")),
    "x.tdms": tdms,
}


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_samples_and_the_rate(tmp_path, name):
    WRITERS[name](tmp_path / name)
    recording = readers.read(tmp_path / name).choose((), "")
    np.testing.assert_allclose(recording.signal, X, atol=2e-5)
    assert recording.sample_rate == 4000


@pytest.mark.parametrize("suffix", readers.READERS)
def test_a_damaged_file_is_named(tmp_path, suffix):
    (path := tmp_path / f"x{suffix}").write_bytes(b"not a recording")
    with pytest.raises(InputError, match=path.name):
        readers.read(path)


@pytest.mark.parametrize("name", ["a.csv", "a.mat", "a.zip", "2003.10.22"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
    )
    assert readers.is_recording(tmp_path / name)
    with pytest.raises(InputError, match="git lfs pull"):
        readers.read(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(layout="row"), "must be auto or rows or sensors"),
        (dict(encoding="ansi9"), "must be an encoding"),
        (dict(sample_rate=-1), "must be a number above 0"),
        (dict(labels_column="a"), "Did you mean label_column"),
        (dict(label_column="c"), "has no column 'c'"),
        (dict(layout="rows"), "rows cannot be examples"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(tmp_path, options, message):
    TABLE.to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=message):
        gearjax.read(tmp_path / "a.csv", **options)


@pytest.mark.parametrize("decimals", [0, 5])
def test_the_check_of_memory_allows_for_what_reading_takes(tmp_path, monkeypatch, random, decimals):
    values = 9 * random.normal(size=(50000, 4))
    np.savetxt(tmp_path / "a.csv", values, f"%.{decimals}f", ",", header="a,b,c,d")
    allowed = []
    monkeypatch.setattr(limits, "require_host_memory", lambda needed, *_: allowed.append(needed))
    tracemalloc.start()
    gearjax.read(tmp_path / "a.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allowed[0] / 2 < peak < allowed[0] + 2**20


def test_a_mono_sound_on_two_channels_is_one_sensor(tmp_path):
    scipy.io.wavfile.write(tmp_path / "a.wav", 4000, (X[[0, 0]].T * 2**15).astype("i2"))
    (recording,) = gearjax.read(tmp_path / "a.wav")
    assert (recording.sensors, recording.left_out[0][1]) == (("sensor0",), "a copy of sensor0")


def test_each_sheet_is_a_recording(tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as writer:
        for name in "ab":
            TABLE[[name]].to_excel(writer, sheet_name=name)
    found = readers.read_all(tmp_path / "x.xlsx")
    assert [(x.part, x.sensors) for x in found] == [("a", ["a"]), ("b", ["b"])]
    with pytest.raises(InputError, match="holds 2 recordings"):
        readers.read(tmp_path / "x.xlsx")


def test_a_file_with_no_extension_is_a_recording_if_it_is_a_table(tmp_path):
    TABLE.to_csv(tmp_path / "2003.10.22")
    TABLE.to_csv(tmp_path / "table.bak")
    (tmp_path / "NOTES").write_text("The rig ran for 3 hours.\nThen it stopped.\n" * 20)
    assert [x.name for x in tmp_path.iterdir() if readers.is_recording(x)] == ["2003.10.22"]


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(InputError, match="allow_pickle"):
        readers.read(tmp_path / "x.npy")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "x.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(InputError, match="limit is 2 GiB"):
        readers.read(tmp_path / "x.csv")


def test_a_cwru_file_with_a_stray_recording_gives_its_own(tmp_path):
    scipy.io.savemat(tmp_path / "99.mat", dict(X098_DE_time=X[0], X099_DE_time=X[1]))
    channels = readers.read(tmp_path / "99.mat")
    np.testing.assert_array_equal(channels.samples["DE"], X[1])
    assert channels.rates["DE"] == (48000,)


@pytest.mark.parametrize(
    ("name", "rate", "sensors", "length"),
    [
        ("formats/cooling tower pump.tdms", 5000, ["MIH", "MIA", "MIV"], 10000),
        ("formats/Sample_UFF58b_bin.uff", 65536, ["Mic 01.0Scalar"], 79292),
        ("formats/InnerRaceFault_vload_1.mat", 48828, ["gs"], 146484),
        ("formats/SEU_Miss_20_0.first20.csv", None, [f"Channel{i}" for i in range(1, 9)], 4),
        ("spectraquest/broken/b30hz0.csv", None, ["a1", "a2", "a3", "a4"], 88320),
        ("cwru/174.mat", 48000, ["DE", "FE"], 63788),
    ],
)
def test_real_files(real, name, rate, sensors, length):
    recording = readers.read(real / name).choose((), "")
    assert (recording.sample_rate, list(recording.sensors)) == (rate, sensors)
    assert recording.signal.shape[1] == length
