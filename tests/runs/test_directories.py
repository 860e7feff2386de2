import errno
import json
import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import gearjax
from gearjax import InputError
from gearjax.datasets.simulated import simulated
from gearjax.runs import directories
from gearjax.runs.blocks import Block
from gearjax.runs.records import FORMAT
from gearjax.training.descent import GradientDescent

QUIET = dict(verbose=False, report=False)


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


def test_somebodys_files_are_refused(tiny, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"not a run's, such as results\.csv"):
        gearjax.run(tiny(), tmp_path, **QUIET)
    assert contents(tmp_path) == {tmp_path / "results.csv": b"mine"}


def test_a_second_process_is_refused(copy, command, tiny_flags):
    with directories.locked(copy):
        code, _, errors = command("gearjax.main", "--config", copy, "--workdir", copy)
    assert code == 2
    assert "Another process is running" in errors


def test_finished_variants_are_not_trained_again(tiny, copy, monkeypatch):
    before = contents(copy)
    monkeypatch.delattr(GradientDescent, "fit")
    gearjax.run(tiny(), copy, **QUIET)
    assert contents(copy) == before


def test_a_full_disk_leaves_earlier_results_whole(tiny, tmp_path, monkeypatch):
    study, fsync = tiny(), os.fsync
    study.variants = {"first": {}, "second": {"model.hidden": 4}}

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
    save = Block.save_checkpoint

    def save_and_stop(block, progress):
        save(block, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Block, "save_checkpoint", save_and_stop)
        gearjax.run(tiny(), tmp_path, **QUIET)
    (checkpoint,) = tmp_path.glob("trials/*/*/checkpoint.npz")
    assert Block(checkpoint.parent, range(2)).checkpoint().history.shape[1] == 1

    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=f"{checkpoint.name} is missing or damaged"):
        gearjax.run(tiny(), tmp_path, **QUIET)
    checkpoint.write_bytes(whole)
    same_weights(finished, gearjax.run(tiny(), tmp_path, **QUIET))


def test_a_damaged_model_is_named(copy):
    (file,) = copy.glob("trials/*/*/weights.npz")
    content = bytearray(file.read_bytes())
    content[content.index(b"hidden_0/kernel") + 400] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match="missing or damaged"):
        gearjax.load(copy)


def test_a_newer_format_asks_for_an_upgrade(copy):
    manifest = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(manifest | {"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade gearjax"):
        gearjax.load(copy)
