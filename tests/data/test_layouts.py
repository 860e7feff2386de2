import json

import numpy as np
import pandas as pd
import pytest

from gearjax import InputError, main
from gearjax.datasets.folder import folder


@pytest.fixture
def root(tmp_path, random):
    """Makes a folder of recordings with the given names."""

    def make(names):
        for name in names.split():
            (path := tmp_path / f"{name}.csv").parent.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(dict(x=random.normal(size=400))).to_csv(path, index=False)
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        ("train/a/1 train/b/1", "test/a/1 test/b/1"),
        ("Training_Set/a/test1 Training_Set/b/1", "TestSet/A/1 TestSet/B/1"),
        ("train/a train/b", "test/a test/b"),
        ("train/a/1 train/b/1", "test/a test/b"),
        ("a/train/1 b/train/1", "a/test/1 b/test/1"),
        ("a/train b/train", "a/test b/test"),
        ("a/train_1 a/train_2 b/train_1", "a/test_1 b/test_1"),
        ("a_train b_train", "a_test b_test"),
        ("aTrain train-b", "aTest test-b"),
        ("a/wednesday b/wednesday", "a/test b/test"),
        ("a/1 b/1", "test/a/1 test/b/1"),
    ],
)
def test_names_give_the_split(root, trained, tested):
    found = folder(str(root(f"{trained} {tested}")))
    expected = dict.fromkeys(trained.split(), "train") | dict.fromkeys(tested.split(), "test")
    assert {x.name.removesuffix(".csv"): x.split for x in found} == expected
    assert sorted(x.lower() for x in {x.label for x in found}) == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("a/test1 a/test2 b/test1", "a b"),
        ("gear_train/test1 valve/test1 latest/1", "gear_train latest valve"),
        ("valid/1 valid/2 invalid/1", "invalid valid"),
        ("train/a/1 train/b/1", "a b"),
        ("train/a/1 train/b/1 test/unlabelled1 test/unlabelled2", "a b"),
    ],
)
def test_other_names_give_none(root, names, classes):
    found = folder(str(root(names)))
    assert {x.split for x in found} == {""}
    assert sorted({x.label for x in found}) == classes.split()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a/train a/test a/other b/train b/test", "other.csv is in no split"),
        ("train/a/test train/b/1", "both as train and as test"),
        ("train test", "Nothing says which class"),
        ("train_data/1 train_data/2 test_data/3", "which class .*3.csv.*manifest"),
    ],
)
def test_a_doubtful_layout_is_refused(root, names, message):
    with pytest.raises(InputError, match=message):
        folder(str(root(names)))


def test_no_class_hides_behind_a_run_json(root):
    top = root("a/day1/v b/day1/v c/v c/run/records runs/one/records")
    (top / "a/day1/run.json").write_text('{"rig": 2}')
    (top / "b/run.json").write_text("not JSON")
    for run in ("c/run", "runs/one"):
        (top / run / "run.json").write_text(json.dumps(dict(format=1, config={}, variants=[])))
    assert [x.name for x in folder(str(top))] == ["a/day1/v.csv", "b/day1/v.csv", "c/v.csv"]


def listed(root, heading, first, second):
    top = root("1 2")
    (top / "manifest.csv").write_text(f"file,label,{heading}\n1.csv,a,{first}\n2.csv,b,{second}")
    return folder(str(top))


@pytest.mark.parametrize("heading", ["Split", "set", "Usage", "train/test", "Teil"])
def test_a_column_of_splits_is_used_by_any_name(root, heading):
    assert [x.split for x in listed(root, heading, "Testing", "train")] == ["test", "train"]


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("Sampling Rate (Hz)", 12800),
        ("SampleRate", 12800),
        ("sampling_freq", 12800),
        ("Fs [kHz]", 12.8),
        ("Sample rate (kS/s)", 12.8),
        ("rate (kHz)", "12800 Hz"),
    ],
)
def test_a_rate_is_used_by_its_usual_names(root, heading, value):
    assert [x.sample_rate for x in listed(root, heading, value, value)] == [12800, 12800]


@pytest.mark.parametrize(
    ("heading", "first", "second", "message"),
    [
        ("fold", 1, 2, "fold looks like a split"),
        ("is_test", "yes", "no", "is_test looks like a split"),
        ("split", "train", "later", "line 3 has the split 'later'"),
        ("split,set", "train,test", "test,train", "two split columns"),
        ("Abtastrate", 12800, 12800, "Abtastrate looks like a sampling rate"),
        ("frequency", "12 kHz", "12 kHz", "frequency looks like a sampling rate"),
        ("dt (ms)", 0.1, 0.1, "looks like a sampling rate"),
        ("fs,rate", "100,200", "100,200", "two rate columns"),
    ],
)
def test_a_doubtful_column_is_refused(root, heading, first, second, message):
    with pytest.raises(InputError, match=message):
        listed(root, heading, first, second)


def test_other_columns_are_named_as_unused(root, caplog):
    found = listed(root, "Shaft rate (Hz),notes", "30,new", "40,")
    assert [x.sample_rate for x in found] == [None, None]
    assert "Shaft rate (Hz), notes" in caplog.text


def test_a_dry_run_shows_each_file_and_writes_nothing(root, random, monkeypatch, capsys):
    top = root("data/train/a/1 data/train/b/1 data/test/a/1 data/test/b/1")
    wider = dict(time=np.arange(800) / 2000, y=random.normal(size=800), x=random.normal(size=800))
    pd.DataFrame(wider).to_csv(top / "data/test/b/1.csv", index=False)
    before = set(top.rglob("*"))
    monkeypatch.chdir(top)
    settings = "root=data sensors=x sample_rate=1000 window=64".split()
    flags = [f"--config.data.{x}" for x in settings]
    assert (
        main.main(["--config=wdcnn:folder", "--config.model.encoder=None", "--dry-run", *flags])
        == 0
    )
    lines = capsys.readouterr().out.splitlines()
    own = lines[lines.index("test/b/1.csv: class b, 2000 Hz") :]
    assert own[1] == "  sensors: x"
    assert any(x.startswith("  left out: y (not ") for x in own[2:4])
    assert "  windows in clean: test 6" in own[3:5]
    assert any(x.startswith("Left out: y (not ") for x in lines)
    assert set(top.rglob("*")) == before
