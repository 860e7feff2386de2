import itertools
from dataclasses import replace

import numpy as np
import pytest

import gearjax
from gearjax.config import dotted, variants
from gearjax.data import assembly
from gearjax.data.protocols import Protocols
from gearjax.datasets.folder import folder
from gearjax.errors import InputError
from gearjax.experiment import plan

WINDOW = 64


def made(random, conditions="abc", labels=("worn", "healthy", "cracked"), windows=100, split=""):
    """The conditions' recordings differ in length."""
    return [
        gearjax.Recording(
            random.normal(size=(1, WINDOW * (windows - 5 * number))).astype("f4"),
            label,
            name=f"{label} {condition} {split} {random.integers(10**9)}",
            condition=condition,
            split=split,
        )
        for number, condition in enumerate(conditions)
        for label in labels
    ]


def samples(windows):
    return {(x.recording, at) for x in windows.blocks() for at in range(x.start, x.stop)}


@pytest.mark.parametrize("per_class", [None, 200])
def test_every_ordered_pair_has_one_size_and_shares_no_sample(random, per_class):
    recordings = made(random)
    folds = Protocols(recordings, WINDOW, windows_per_class=per_class).folds(["transfer"])
    pairs = list(itertools.permutations("abc", 2))
    assert [x.name for x in folds] == [f"transfer {a} to {b}" for a, b in pairs]
    assert len({(len(x.train), len(x.target), x.room) for x in folds}) == 1
    for fold, (source, target) in zip(folds, pairs, strict=True):
        parts = [fold.train, fold.validation, fold.target, fold.test]
        conditions = [{recordings[i].condition for i in x.recording} for x in parts]
        assert conditions == [{source}, {source}, {target}, {target}]
        seen, tested = samples(fold.target), samples(fold.test)
        assert not seen & tested
        assert len(seen) == 4 * len(tested)
        assert set(fold.target.label) == {-1}
        truth = [recordings[i].label for i in fold.test.recording]
        assert [fold.classes[x] for x in fold.test.label] == truth


def test_recordings_kept_for_testing_serve_only_where_a_condition_has_no_others(random):
    recordings = made(random, "ab", split="train") + made(random, "abc", split="test")
    folds = Protocols(recordings, WINDOW).folds(["transfer"])
    assert [x.name[9:] for x in folds] == ["a to b", "a to c", "b to a", "b to c"]
    used = {i for fold in folds for x in fold.all_parts.values() for i in x.recording}
    assert used == {*range(6), 12, 13, 14}


def test_files_of_one_window_are_held_back_whole(random):
    recordings = [x for c in "ab" for _ in range(10) for x in made(random, c, windows=1)]
    fold, _ = Protocols(recordings, WINDOW).folds(["transfer"])
    assert (len(fold.target), len(fold.test)) == (24, 6)
    assert not set(fold.target.recording) & set(fold.test.recording)


def test_a_healthy_target_is_four_fifths_healthy(random):
    recordings = made(random, "ab", windows=205)
    for fold in Protocols(recordings, WINDOW).folds(["transfer_healthy"]):
        for part in (fold.target, fold.test):
            labels = np.array([recordings[i].label for i in part.recording])
            assert (labels == "healthy").mean() == pytest.approx(0.8, abs=0.01)
            assert len(set(labels)) == 3
        readable = [recordings[i].label == "healthy" for i, _ in samples(fold.target)]
        assert np.mean(readable) == pytest.approx(0.8, abs=0.01)


def test_one_condition_is_refused(random):
    with pytest.raises(InputError, match="transfer test needs two or more conditions"):
        Protocols(made(random, "a"), WINDOW).folds(["transfer"])


@pytest.mark.parametrize("protocol", ["clean", "transfer"])
def test_unlabelled_recordings_are_the_target_without_what_is_tested(random, protocol):
    known = made(random, "a")
    copy = replace(known[0], signal=known[0].signal[:, -2000:], label="", name="copy")
    data = assembly.assemble(assembly.adopt([copy, *made(random, "b", [""]), *known], ()))
    (fold,) = Protocols(data.recordings, WINDOW, places=data.places).folds([protocol])
    assert (fold.name, fold.classes) == ("clean", ("worn", "healthy", "cracked"))
    assert {data.recordings[i].condition for i in fold.target.recording} == {"b"}
    assert len(fold.target) == 100


@pytest.mark.parametrize(
    "manifest",
    [
        None,
        "file,label\nunlabeled/1.npy,\ngood/1.npy,good\nworn/1.npy,worn",
        "file,label,condition,split\nunlabeled/1.npy,Unlabelled,,\n"
        "good/1.npy,good,a,train\nworn/1.npy,worn,a,train",
    ],
)
def test_a_folder_or_a_manifest_lists_unlabelled_files(tmp_path, random, manifest):
    for name in ("good", "unlabeled", "worn"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", random.normal(size=1000))
    if manifest:
        (tmp_path / "manifest.csv").write_text(manifest)
    labels = {x.name: x.label for x in folder(str(tmp_path))}
    assert labels == {"good/1.npy": "good", "unlabeled/1.npy": "", "worn/1.npy": "worn"}


@pytest.mark.parametrize(
    ("method", "labels", "message"),
    [
        ("supervised", ["a", "b", None], "recording 2 has no label. Give it its class"),
        ("mmd", ["a", "b", "b"], "mmd adapts to unlabelled windows, and the clean test has none"),
    ],
)
def test_a_method_and_unlabelled_files_need_each_other(random, method, labels, message):
    study = dotted.checked(gearjax.config.default_config("study", "arrays"))
    study = dotted.changed(study, {"train.method": method, "data.window": WINDOW})
    recordings = gearjax.from_arrays(random.normal(size=(3, 1000)), labels)
    with pytest.raises(InputError, match=message):
        plan.make(variants.resolve(study), recordings)
