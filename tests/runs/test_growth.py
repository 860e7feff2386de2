import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import gearjax
from gearjax import InputError
from gearjax.config import dotted
from gearjax.runs import directories, files, growth, identity
from gearjax.runs.run import Run
from gearjax.training.descent import GradientDescent

QUIET = dict(verbose=False, report=False)


@pytest.fixture
def trained(monkeypatch):
    """The seeds of each training."""
    train, calls = GradientDescent.fit, []

    def watched(learner, job):
        calls.append([member.seed for member in job.members])
        return train(learner, job)

    monkeypatch.setattr(GradientDescent, "fit", watched)
    return calls


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished.directory, tmp_path / "copy"))


@pytest.fixture(scope="module")
def larger(tiny):
    study = tiny(seeds=4, test__snr_db=0)
    study.variants = {"pcnn_gru": {}, "svc": {"model.classifier": "svc"}}
    return study


@pytest.fixture(scope="module")
def fresh(larger, tmp_path_factory):
    return gearjax.run(larger, tmp_path_factory.mktemp("fresh"), **QUIET)


def accept(run):
    """A check that finds no edit."""


def stored_files(folder):
    return {x: (x.stat().st_mtime_ns, x.read_bytes()) for x in folder.glob("trials/**/*.*")}


def assert_same(one, other):
    results = [x.results.drop(columns=["train_seconds", "latency_ms"]) for x in (one, other)]
    pd.testing.assert_frame_equal(*results, atol=1e-4)
    pd.testing.assert_frame_equal(one.history, other.history, atol=1e-4)
    pd.testing.assert_frame_equal(one.predictions, other.predictions)


def test_a_grown_run_trains_only_the_new_seeds_and_equals_a_fresh_one(larger, fresh, copy, trained):
    before = stored_files(copy)
    grown = gearjax.run(larger, copy, **QUIET)
    assert trained == [[2, 3]]
    assert before.items() <= stored_files(copy).items()
    assert_same(grown, fresh)
    window = np.sin(np.arange(512.0)).reshape(1, 2, 256)
    models = [gearjax.load(x, "svc") for x in (grown, fresh)]
    np.testing.assert_allclose(*(x.features(window) for x in models), atol=1e-4)
    assert len({x.predict(window, seed=3).windows[0] for x in models}) == 1


def test_a_stop_after_any_file_loses_nothing(larger, fresh, finished, copy, monkeypatch):
    save = files.save_tree

    def save_and_stop(*arguments, **options):
        save(*arguments, **options)
        if arguments[0].stem != "history":  # it is written again with the weights
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "save_tree", save_and_stop)
    for _ in range(30):
        try:
            assert_same(gearjax.run(larger, copy, **QUIET), fresh)
            return
        except KeyboardInterrupt:
            pd.testing.assert_frame_equal(Run(copy).results[:2], finished.results)
            assert gearjax.load(copy).seeds[:2] == [0, 1]
    pytest.fail("it never ends")


def test_asking_for_less_or_for_others_keeps_all(tiny, fresh, tmp_path, trained):
    folder = shutil.copytree(fresh.directory, tmp_path / "run")
    run = gearjax.run(tiny(test__snr_db=4), folder, **QUIET)
    assert trained == []
    counts = run.results.groupby(["variant", "test"], sort=False).size().to_dict()
    tests = [("pcnn_gru", x) for x in ("clean", "noise_0db", "noise_4db")]
    assert counts == dict.fromkeys([*tests, ("svc", "clean"), ("svc", "noise_0db")], 4)
    assert gearjax.run(folder, folder, **QUIET).manifest.entries == run.manifest.entries


def test_the_default_directory_grows_but_never_holds_more_than_is_asked(
    finished, fresh, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    small = shutil.copytree(finished.directory, directories.default(finished.manifest, accept))
    assert directories.default(fresh.manifest, accept) == small
    shutil.copy(fresh.directory / "run.json", small)
    assert directories.default(finished.manifest, accept) != small


def test_a_sweep_is_one_training_and_each_setting_has_its_own_numbers(
    tiny, finished, tmp_path, trained
):
    study = tiny()
    study.variants = gearjax.sweep({"train.learning_rate": (0.1, 0.01), "model.dropout": (0, 0.4)})
    losses = gearjax.run(study, tmp_path, **QUIET).results["loss"]
    assert trained == [[0, 1] * 4]
    np.testing.assert_allclose(losses[-2:], finished.results["loss"], atol=1e-4)
    assert losses.nunique() == 8


@pytest.mark.parametrize("changes", [{"svc.c": 3}, {"name": "other"}, {"data.window": 512}])
def test_what_would_change_a_number_is_refused(tiny, changes):
    stored = dotted.checked(tiny())
    with pytest.raises(InputError, match=f"{next(iter(changes))} is .* there"):
        growth.study(stored, dotted.changed(stored, changes))


def test_a_trials_digest_covers_what_it_trains_and_no_default():
    def digest(fold="few_shot", **changes):
        settings = dotted.checked({key.replace("__", "."): x for key, x in changes.items()})
        return identity.of_trial(settings, fold, "data")

    assert digest() == identity.digest([{}, "few_shot", "data", []])
    assert digest() == digest(seeds=3, test__snr_db=0, model__classifier="svc", train__decay=0)
    assert digest("clean") == digest("clean", test__shots=9)
    assert len({digest(), digest("clean"), digest(test__shots=9), digest(train__decay=1)}) == 4


def test_macro_f1_is_the_mean_over_classes(finished):
    rows = finished.predictions
    counts = confusion_matrix(rows["label"], rows["seed_0"])
    by_class = 2 * np.diag(counts) / (counts.sum(0) + counts.sum(1))
    assert finished.results["macro_f1"][0] == pytest.approx(by_class.mean())
    assert by_class.mean() != pytest.approx(finished.results["accuracy"][0])
