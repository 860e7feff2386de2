"""Never write the runs under tests/stored anew: they stand for the runs on users' disks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError
from gearjax.datasets.simulated import simulated
from gearjax.report import page, spreadsheets
from gearjax.runs import directories
from gearjax.runs.records import FORMAT
from gearjax.runs.run import Run
from gearjax.training.descent import GradientDescent

QUIET = dict(verbose=False, report=False)
STORED = Path(__file__).parent.parent / "stored"
FORMATS = sorted(STORED.glob("format*"))


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def assert_holds(results, file, **tolerance):
    expected = pd.read_csv(file).drop(columns=["train_seconds", "latency_ms"], errors="ignore")
    pd.testing.assert_frame_equal(
        results[expected.columns], expected, check_dtype=False, **tolerance
    )


def test_every_format_has_a_stored_run():
    assert [x.name for x in FORMATS] == [f"format{x + 1}" for x in range(FORMAT)]


@pytest.mark.parametrize("stored", FORMATS, ids=lambda x: x.name)
def test_stored_runs_keep_opening(stored, tmp_path):
    run = Run(shutil.copytree(stored, tmp_path / "run"))
    assert_holds(run.results, stored / "results.csv")
    predictions = pd.read_csv(stored / "predictions.csv")
    pd.testing.assert_frame_equal(run.predictions, predictions, check_dtype=False)

    signals = {x.name: x.signal for x in simulated()}
    for variant, rows in predictions.groupby("variant"):
        model = gearjax.load(run, variant)
        cuts = zip(rows["recording"], rows["start"], strict=True)
        windows = np.stack([signals[name][:, at : at + model.window] for name, at in cuts])
        assert model.predict(windows, seed=1).windows == rows["seed_1"].tolist()
    assert contents(run.directory) == contents(stored)

    spreadsheets.write(run)
    page.write(run)
    assert (run.directory / "report.html").read_text("utf-8").count("<img") >= 9


@pytest.mark.parametrize("stored", FORMATS, ids=lambda x: x.name)
def test_a_stored_run_is_found_and_takes_a_test_without_training(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gearjax.experiment.work.fit", None)
    old = shutil.copytree(stored, Path("runs/stored-simulated-0123456789"))
    study = gearjax.load_config(old)
    study.test.snr_db = 0
    run = gearjax.run(study, **QUIET)
    assert (run.directory, run.earlier) == (old, None)
    clean = run.results.query("test == 'clean'").reset_index(drop=True)
    assert_holds(clean, stored / "results.csv")
    assert len(run.results) == 2 * len(clean)
    assert not run.summary["same_recordings"].any()
    assert contents(old / "models") == contents(stored / "models")


def test_an_unfinished_format_1_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    run = Run(shutil.copytree(STORED / "stopped1", tmp_path / "run"))
    assert_holds(run.results, STORED / "stopped1/results.csv")
    train, resumed = GradientDescent.fit, []

    def watched(learner, job):
        resumed.extend([job.resume.history.shape[1]] if job.resume else [])
        return train(learner, job)

    monkeypatch.setattr(GradientDescent, "fit", watched)
    run = gearjax.run(run.directory, run.directory, **QUIET)
    assert resumed == [1]
    assert_holds(run.results, STORED / "stopped1_finished.csv", atol=1e-4)


def test_a_damaged_format_1_model_is_named_and_stops_the_upgrade(tmp_path):
    folder = shutil.copytree(STORED / "format1", tmp_path / "run")
    (folder / "models/01-svc-clean/records.npz").write_bytes(b"")
    run = Run(folder)
    with pytest.raises(InputError, match=r"01-svc-clean/records\.npz is missing or damaged"):
        directories.claim(folder, run.manifest).__enter__()
    assert json.loads((folder / "run.json").read_text())["format"] == 1


def test_variants_that_format_1_trained_apart_stay_apart(tmp_path):
    manifest = json.loads((STORED / "format1/run.json").read_text())
    manifest["config"]["variants"]["svc"]["train.seed_group"] = 2
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    softmax, svc = Run(tmp_path).manifest.entries
    assert softmax.trial == svc.trial and softmax.folder != svc.folder
