import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from scipy.io import wavfile

import gearjax
from gearjax import InputError
from gearjax.datasets.simulated import simulated

QUIET = dict(verbose=False, report=False)


@pytest.fixture(scope="module")
def samples():
    return simulated()[-1].signal[:, :5000]


@pytest.fixture(scope="module")
def model(finished):
    return gearjax.load(finished)


def test_a_moved_run_predicts_what_training_recorded(tiny, tmp_path):
    study = tiny(denoise__rank=20, model__fusion_level="decision", model__classifier="svc")
    gearjax.run(study, tmp_path / "here", **QUIET)
    moved = shutil.move(tmp_path / "here", tmp_path / "there")
    recorded, signals = (
        pd.read_csv(moved / "predictions.csv"),
        {x.name: x.signal for x in simulated()},
    )
    cuts = zip(recorded["recording"], recorded["start"], strict=True)
    windows = np.stack([signals[name][:, at : at + 256] for name, at in cuts])
    for seed in (0, 1):
        predicted = gearjax.load(moved).predict(windows, seed=seed).windows
        assert predicted == recorded[f"seed_{seed}"].tolist()


def test_sensors_are_matched_by_name_and_offsets_ignored(model, samples, tmp_path):
    table = pd.DataFrame({"FAR": samples[1] + 5, "spare": 0.0, "Drive": samples[0]})
    table.to_csv(file := tmp_path / "new.csv", index=False)
    np.testing.assert_allclose(model.features(file), model.features(samples), atol=1e-4)
    assert model.features(file).shape == (2, 19, 8)


def test_another_rate_is_resampled(model, tmp_path):
    slow, fast = (np.sin(np.outer([1, 2.3], np.arange(0, 5120, step) / 3)) for step in (1, 0.5))
    wavfile.write(file := tmp_path / "new.wav", 12000, fast.T.astype("f4"))
    np.testing.assert_allclose(
        model.features(file)[:, 1:-1], model.features(slow)[:, 1:-1], atol=0.05
    )


def test_a_long_recording_goes_through_in_chunks(model, samples):
    short = model.predict(samples[:, :1280])
    assert model.predict(np.tile(samples[:, :1280], 300)).windows == short.windows * 300


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:, :100], "shorter than a window"),
        (lambda x: x[0], "the run needs drive, far"),
        (lambda x: x * [[1], [0]], "dead"),
        (lambda x: x * np.nan, "non-finite"),
    ],
)
def test_unusable_samples_are_refused(model, samples, change, message):
    with pytest.raises(InputError, match=message):
        model.predict(change(samples))


def test_one_bad_file_loses_no_other(command, finished, model, samples, tmp_path):
    np.save(good := tmp_path / "good.npy", samples)
    (bad := tmp_path / "bad.csv").write_text("no samples")
    code, output, errors = command("gearjax.predict", finished.directory, bad, good, "--json")
    assert code == 2
    assert "bad.csv" in errors
    verdicts = [(x["file"], x["label"]) for x in json.loads(output)]
    assert verdicts == [(str(bad), None), (str(good), model.predict(samples).label)]


def test_training_from_arrays(tiny, tmp_path, random):
    def recording(hz):
        return scipy.signal.square(2 * np.pi * hz * np.arange(9000) / 1000) + random.normal(
            size=9000
        )

    recordings = gearjax.from_arrays([recording(31), recording(203)], ["slow", "fast"])
    model = gearjax.load(
        gearjax.run(tiny(train__epochs=30), tmp_path, recordings=recordings, **QUIET)
    )
    assert [model.predict(recording(hz)).label for hz in (31, 203)] == ["slow", "fast"]


@pytest.mark.parametrize("study", ["pcnn_gru", "robust"])
def test_spectraquest_at_load_0_diagnoses_load_50(real, tmp_path, study):
    files = sorted((real / "spectraquest").glob("*/*.csv"))
    unloaded = [x for x in files if not x.stem.endswith("50")]
    manifest = dict(file=unloaded, label=[x.parent.name for x in unloaded])
    pd.DataFrame(manifest).to_csv(tmp_path / "manifest.csv")
    config = gearjax.load_config(study, "folder")
    config.seeds, config.data.root = 2, tmp_path
    config.train.min_epoch_windows //= 8
    model = gearjax.load(gearjax.run(config, tmp_path / "run", **QUIET))
    loaded = [x for x in files if x not in unloaded]
    assert len(loaded) == 2
    assert [model.predict(x).nearest for x in loaded] == [x.parent.name for x in loaded]
