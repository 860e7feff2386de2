import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from gearjax import InputError
from gearjax.config.sections import Data
from gearjax.data import assembly
from gearjax.datasets.folder import folder


@pytest.fixture
def save(tmp_path, random):
    def write(name, columns="ab"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame(random.normal(size=(300, len(columns))), columns=list(columns))
        table.to_csv(path, index=False)
        return table

    return write


def load(root, sensors=(), **rates):
    return assembly.assemble(
        folder(str(root), sensors), any(type(x) is int for x in sensors), **rates
    )


def test_a_folder_a_class_with_stray_files(tmp_path, save):
    for name in ("good/10.csv", "good/9.csv", "worn/1.CSV"):
        save(name)
    for stray in (
        ".DS_Store",
        "README.txt",
        "good/notes.txt",
        "good/._9.csv",
        "worn/photo.jpg",
        "worn/~$1.xlsx",
    ):
        (tmp_path / stray).write_text("Measured by the lab, on rig 3.\n")
    data = load(tmp_path)
    assert [(x.name, x.label) for x in data.recordings] == [
        ("good/9.csv", "good"),
        ("good/10.csv", "good"),
        ("worn/1.CSV", "worn"),
    ]
    assert data.sample_rate is None


def test_a_file_a_class_with_sensors_matched_by_name_or_position(tmp_path, save):
    save("good.csv", "ab")
    swapped = save("worn.csv", "BA")
    np.testing.assert_allclose(
        load(tmp_path).recordings[1].signal, swapped[["A", "B"]].T, atol=1e-6
    )
    np.testing.assert_allclose(
        load(tmp_path, [0]).recordings[1].signal, swapped[["A"]].T, atol=1e-6
    )
    renamed = save("worn.csv", "yx")
    np.testing.assert_allclose(
        load(tmp_path, [0]).recordings[1].signal, renamed[["y"]].T, atol=1e-6
    )


def test_a_manifest_as_a_spreadsheet_saves_it(tmp_path, save):
    for name in ("x/1.csv", "x/2.csv", "x/3.csv"):
        save(name)
    lines = ["Rig 3;;;;", "", "File;Label;Rate (Hz);Condition;SPLIT", "x\\1.csv;NA;2000;low;Train"]
    lines += [";;;;", "x/2.csv; worn ;4 kHz;low;val", "x/3.csv;Worn;2000,0;high;test"]
    (tmp_path / "Manifest.csv").write_text("\r\n".join(lines), "utf-8-sig")
    data = load(tmp_path)
    assert [(x.label, x.condition, x.split, x.signal.shape[1]) for x in data.recordings] == [
        ("NA", "low", "train", 300),
        ("worn", "low", "validation", 150),
        ("worn", "high", "test", 300),
    ]


def test_differing_rates_are_brought_to_the_lowest(tmp_path):
    for rate, hz in [(8000, 500), (44100, 1000)]:
        wavfile.write(tmp_path / f"{hz}.wav", rate, np.sin(2 * np.pi * hz * np.arange(rate) / rate))
    data = load(tmp_path)
    assert data.sample_rate == 8000
    assert [np.abs(np.fft.rfft(x.signal[0])).argmax() for x in data.recordings] == [500, 1000]


@pytest.mark.parametrize(
    ("clocks", "expected", "warning"),
    [
        (["1000", "2000"], (5000,), "data.sample_rate=5000 overrules"),
        (["1000 with a gap", "1000"], (1000, 5000), "keeps its own rate"),
        (["1000 with a gap", "2000 with a gap"], (5000,), ""),
        (["5050", "5000"], (5000,), ""),
        (["2500", "5000"], (2500, 5000), "keeps its own rate"),
        (["2500", ""], (2500, 5000), ""),
    ],
)
def test_a_given_rate(tmp_path, random, caplog, clocks, expected, warning):
    for name, clock in zip("ab", clocks, strict=True):
        rows = np.arange(600) + 50 * ("gap" in clock) * (np.arange(600) > 99)
        times = dict(time=rows / int(clock.split()[0])) if clock else {}
        pd.DataFrame(times | dict(x=random.normal(size=600))).to_csv(tmp_path / f"{name}.csv")
    data = assembly.load(Data(dataset="folder", root=str(tmp_path), sample_rate=5000.0), None)
    assert data.source_rates == expected
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_a_reading_key_is_refused_where_no_file_is_read():
    with pytest.raises(InputError, match=r"data\.label_column does not apply to simulated"):
        assembly.load(Data(label_column=0), None)


def listed(root, *lines):
    (root / "manifest.csv").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root, save: (root / "empty").mkdir(), "empty is an empty class"),
        (lambda root, save: shutil.rmtree(root / "worn"), "at least two"),
        (lambda root, save: save("worn/2.csv", "ac"), "worn/2.csv has the sensors a, c"),
        (
            lambda root, save: save("worn/2.csv").assign(b=0.5).to_csv(root / "worn/2.csv"),
            "b is constant: a setting or a dead sensor",
        ),
        (lambda root, save: (root / "worn/2.csv").touch(), "2.csv has no columns"),
        (
            lambda root, save: save("good/2.csv")[:250].round(4).to_csv(root / "worn/2.csv"),
            "the same recording",
        ),
        (
            lambda root, save: save("worn/2.csv").eval("b = -2 * a").to_csv(root / "worn/2.csv"),
            "a and b are copies",
        ),
        (
            lambda root, save: listed(root, "file,label", "good/1.csv,a", "gone.csv,b"),
            "line 3 lists .*gone.csv",
        ),
        (
            lambda root, save: listed(root, "file,label", "good/1.csv,", "worn/1.csv,b"),
            "good/1.csv has no label",
        ),
        (lambda root, save: listed(root, "file", "good/1.csv"), "Nothing says which class"),
        (
            lambda root, save: listed(root, "file;label;rate", "good/1.csv;a;12.000"),
            "the rate '12.000'",
        ),
        (
            lambda root, save: listed(root, "file,label,rate", "good/1.csv,a,100", "worn/1.csv,b,"),
            "worn/1.csv states no sampling rate",
        ),
    ],
)
def test_refusals_name_the_file(tmp_path, save, spoil, message):
    save("good/1.csv")
    save("worn/1.csv")
    spoil(tmp_path, save)
    with pytest.raises(InputError, match=message):
        load(tmp_path)
