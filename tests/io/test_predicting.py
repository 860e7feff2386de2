"""Which of a file's channels a stored model takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import predict

STORED = Path(__file__).parent.parent / "stored/format1"
X = np.random.default_rng(0).normal(size=4096).round(4)
PULSES = 5.0 * (np.arange(4096) % 50 < 25)


@pytest.fixture(scope="module")
def model():
    return gearjax.load(STORED)


@pytest.mark.parametrize(
    ("trained", "header"),
    [(["x", "tach"], True), (["sensor0", "sensor1"], False), (["sensor0", "sensor1"], True)],
)
def test_a_model_that_was_trained_on_a_tachometer_gets_it(
    model, monkeypatch, tmp_path, trained, header
):
    card = model._cutter.card.model_copy(update=dict(sensors=trained, columns=tuple(trained)))
    monkeypatch.setattr(model, "_cutter", replace(model._cutter, card=card))
    pd.DataFrame(dict(x=X, tach=PULSES)).to_csv(tmp_path / "a.csv", index=False, header=header)
    np.testing.assert_array_equal(model.features(tmp_path / "a.csv"), model.features([X, PULSES]))


def test_any_other_model_is_spared_it(model, tmp_path):
    np.save(tmp_path / "a.npy", [PULSES, X, X[::-1]])
    np.testing.assert_array_equal(model.features(tmp_path / "a.npy"), model.features([X, X[::-1]]))


def test_a_file_of_several_recordings_gets_no_single_verdict(model, tmp_path):
    pd.DataFrame(dict(drive=X, far=-X, label=np.arange(4096) // 2048)).to_csv(tmp_path / "a.csv")
    with pytest.raises(gearjax.InputError, match="holds 2 recordings"):
        model.predict(tmp_path / "a.csv")


def test_rows_of_examples_are_diagnosed_as_windows(model, tmp_path):
    windows = np.stack([X, X[::-1]]).reshape(2, -1, model.window).swapaxes(0, 1)
    np.save(tmp_path / "X.npy", windows)
    np.save(tmp_path / "y.npy", np.arange(len(windows)) % 2)
    with pytest.raises(gearjax.InputError, match="--layout"):
        model.predict(tmp_path / "X.npy")
    found = model.features(tmp_path / "X.npy", layout="rows")
    np.testing.assert_array_equal(found, model.features([X, X[::-1]]))


def test_the_flags_overrule_the_readers(tmp_path, monkeypatch, capsys):
    rows = np.arange(4096)
    table = dict(time=rows + 99 * (rows > 9), drive=X, far=X[::-1], label=rows % 2, Öl=0)
    pd.DataFrame(table).to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="cp1252")
    flags = "--sample-rate=6000 --label-column=none --decimal=, --encoding=cp1252 --layout=sensors"
    monkeypatch.setattr("sys.argv", ["", str(STORED), str(tmp_path / "a.csv"), *flags.split()])
    monkeypatch.setattr(predict.compilations, "cache", lambda: None)
    assert predict.main() == 0
    assert "sensors drive, far" in capsys.readouterr().out


def test_a_clock_that_training_overruled_is_overruled_here_too(model, monkeypatch, tmp_path):
    pd.DataFrame(dict(time=np.arange(4096) / 1000, drive=X, far=-X[::-1])).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(gearjax.InputError, match="is at 1000 Hz"):
        model.predict(tmp_path / "a.csv")
    card = model._cutter.card.model_copy(update=dict(overruled=((1000, 6000),)))
    monkeypatch.setattr(model, "_cutter", replace(model._cutter, card=card))
    assert model.predict(tmp_path / "a.csv").sample_rate == 6000
