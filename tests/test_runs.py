import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError, runs, settings
from gearjax.datasets.simulated import simulated
from gearjax.jobs import Worker
from gearjax.report import page, spreadsheets
from gearjax.training import checkpoints

QUIET = dict(verbose=False, report=False)
STORED = sorted(Path(__file__).with_name("stored").glob("format*"))


def contents(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file() and x.name != ".lock"}


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.directory, tmp_path / "copy")


def test_another_config_is_refused_with_the_difference(tiny, copy):
    before = contents(copy)
    with pytest.raises(InputError, match=r"train\.epochs is 3 there and 4 here"):
        gearjax.run(tiny(train__epochs=4), copy, **QUIET)
    assert contents(copy) == before


def test_other_data_is_refused_and_gets_another_default_directory(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, *others = simulated()
    run = gearjax.run(tiny(), recordings=[first, *others], **QUIET)
    changed = [replace(first, signal=2 * first.signal), *others]
    with pytest.raises(InputError, match="normal 0 has changed"):
        gearjax.run(tiny(), run, recordings=changed, **QUIET)
    assert gearjax.run(tiny(), recordings=changed, **QUIET).directory != run.directory


def test_a_new_key_leaves_an_unfinished_run_to_go_on(tiny, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = shutil.copytree(finished.directory, runs.default_directory(finished.manifest))
    shutil.rmtree(old / "models")
    monkeypatch.setitem(settings.SCHEMA, "test.novel", ((1, 2), settings.rule_for("test.snr_db")))
    assert gearjax.run(tiny(), **QUIET).directory == old
    assert len(gearjax.run(tiny(), old, **QUIET).models()) == 1
    with pytest.raises(InputError, match=r"test\.novel is \[1, 2\] there and \[3\] here"):
        gearjax.run(tiny(test__novel=[3]), old, **QUIET)


def test_a_released_runs_default_directory_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = shutil.copytree(STORED[0], Path("runs/stored-simulated-0123456789"))
    assert gearjax.run(str(STORED[0]), **QUIET).directory == old


def test_somebodys_files_are_refused(tiny, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"not a run's, such as results\.csv"):
        gearjax.run(tiny(), tmp_path, **QUIET)
    assert contents(tmp_path) == {tmp_path / "results.csv": b"mine"}


def test_a_second_process_is_refused(copy, command, tiny_flags):
    with runs.locked(copy):
        code, _, errors = command("gearjax.main", "--config", copy, "--workdir", copy)
    assert code == 2
    assert "Another process is running" in errors


def test_finished_variants_are_not_trained_again(tiny, copy, monkeypatch):
    before = contents(copy)
    monkeypatch.delattr(Worker, "train")
    gearjax.run(tiny(), copy, **QUIET)
    assert contents(copy) == before


def test_a_full_disk_leaves_earlier_results_whole(tiny, tmp_path, monkeypatch):
    study, fsync = tiny(), os.fsync
    study.variants = {"first": {}, "second": {"model.classifier": "svc"}}

    def until_full(descriptor):
        if (tmp_path / "results.csv").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", until_full)
        gearjax.run(study, tmp_path, **QUIET)
    assert set(pd.read_csv(tmp_path / "results.csv")["variant"]) == {"first"}
    assert not list(tmp_path.rglob("*.partial"))
    assert set(gearjax.run(study, tmp_path, **QUIET).results["variant"]) == {"first", "second"}


def test_resuming_is_exact_and_a_damaged_checkpoint_is_named(
    tiny, finished, tmp_path, monkeypatch, same_weights
):
    save = checkpoints.save

    def save_and_stop(path, progress):
        save(path, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_stop)
        gearjax.run(tiny(), tmp_path, **QUIET)
    (checkpoint,) = tmp_path.glob("checkpoints/*")
    assert checkpoints.load(checkpoint).history.shape[1] == 1

    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=f"{checkpoint.name} is damaged"):
        gearjax.run(tiny(), tmp_path, **QUIET)
    checkpoint.write_bytes(whole)
    same_weights(finished, gearjax.run(tiny(), tmp_path, **QUIET))


def test_a_damaged_model_is_named(copy):
    file = max((x for x in copy.glob("models/*/arrays/**/*") if x.is_file()), key=os.path.getsize)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="missing or damaged"):
        gearjax.load(copy)


def test_a_newer_format_asks_for_an_upgrade(copy):
    manifest = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(manifest | {"format": runs.FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade gearjax"):
        gearjax.load(copy)


def test_every_format_has_a_stored_run():
    assert [x.name for x in STORED] == [f"format{x + 1}" for x in range(runs.FORMAT)]


@pytest.mark.parametrize("stored", STORED, ids=lambda x: x.name)
def test_stored_runs_keep_opening(stored, tmp_path):
    """Never write these fixtures anew: they stand for the runs on users' disks."""
    run = runs.Run(shutil.copytree(stored, tmp_path / "run"))
    expected = pd.read_csv(stored / "results.csv")
    pd.testing.assert_frame_equal(run.results, expected, check_dtype=False)
    spreadsheets.write(run)
    page.write(run)
    assert (run.directory / "report.html").read_text("utf-8").count("<img") >= 9

    signals = {x.name: x.signal for x in simulated()}
    for variant, rows in pd.read_csv(stored / "predictions.csv").groupby("variant"):
        model = gearjax.load(run, variant)
        cuts = zip(rows["recording"], rows["start"], strict=True)
        windows = np.stack([signals[name][:, at : at + model.window] for name, at in cuts])
        assert model.predict(windows, seed=1).windows == rows["seed_1"].tolist()
