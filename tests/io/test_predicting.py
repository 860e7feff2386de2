"""Which of a file's channels a stored model takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gearjax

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
