"""Windows that the user has cut, with their labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import gearjax
from gearjax import InputError
from gearjax.config.sections import Data
from gearjax.data import assembly
from gearjax.data.protocols import Protocols

BOTH = np.random.default_rng(0).normal(size=(30, 2, 64)).round(3)
X, Y = BOTH[:, 0], np.arange(30) % 3
WORDS = np.array(["good", "worn", "chipped"])[Y]
SPLIT = dict(x_train=X[:24], y_train=Y[:24], x_test=X[24:], y_test=Y[24:])


def save(folder, files):
    """Writes {name: a dict of arrays, an array or a table}, and gives the first file."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, pd.DataFrame | pd.Series):
            getattr(content, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path)
        elif path.suffix == ".npz":
            np.savez(path, **content)
        else:
            {".mat": savemat, ".npy": np.save}.get(path.suffix, np.savetxt)(path, content)
    return folder / next(iter(files))


def check(found, signals, labels):
    np.testing.assert_allclose([x.signal for x in found], signals.reshape(30, -1, 64), atol=1e-6)
    assert [x.label for x in found] == [str(x) for x in labels]


@pytest.mark.parametrize(
    ("files", "signals", "labels"),
    [
        ({"a.npz": dict(X=X, y=WORDS)}, X, WORDS),
        ({"a.npz": dict(X=X[..., None], y=Y[:, None])}, X, Y),
        ({"a.npz": dict(data=BOTH, labels=np.eye(3)[Y], classes=[0, 1])}, BOTH, Y),
        ({"a.npz": dict(X=BOTH.swapaxes(1, 2), y=WORDS.astype("S"))}, BOTH, WORDS),
        ({"a.npz": dict(left=X, right=BOTH[:, 1], y=Y, rpm=900 + Y)}, BOTH, Y),
        ({"a.mat": dict(X=X.T, Y=np.eye(3)[Y].T)}, X, Y),
        ({"a.mat": dict(X=X, labels=WORDS)}, X, WORDS),
        ({"a.mat": SPLIT}, X, Y),
        ({"X.npy": BOTH, "y.npy": np.eye(3, dtype=bool)[Y]}, BOTH, Y),
        ({"Xtrain.npy": X, "Ytrain.npy": WORDS, "Ytest.npy": Y[:5]}, X, WORDS),
        ({"train_data.mat": dict(a=X), "train_labels.mat": dict(b=Y)}, X, Y),
        ({"X.txt": X, "y.txt": np.eye(3)[Y]}, X, Y),
        ({"X.csv": pd.DataFrame(X), "y.csv": pd.Series(WORDS)}, X, WORDS),
    ],
)
def test_windows_with_labels_need_no_option(tmp_path, files, signals, labels):
    check(gearjax.read(save(tmp_path, files)), signals, labels)


NAMED = pd.DataFrame(BOTH.reshape(30, -1), columns=[f"{x}{i}" for x in "ab" for i in range(64)])
COUNTS = np.round(X * 500)


@pytest.mark.parametrize(
    ("files", "signals", "labels"),
    [
        ({"a.npy": X}, X, [""] * 30),
        ({"a.npy": BOTH}, BOTH, [""] * 30),
        ({"a.npy": np.c_[X, Y]}, X, Y),
        ({"a.npy": np.c_[Y, COUNTS]}, COUNTS, Y),
        ({"a.npz": {f"arr_{i}": x for i, x in enumerate(X)}}, X, [""] * 30),
        ({"a.npz": dict(t=np.arange(64) / 500, a=X, rpm=Y + 0.5)}, X, [""] * 30),
        ({"a.npz": {f"run{i}": x.T for i, x in enumerate(BOTH)}}, BOTH, [""] * 30),
        ({"a.tsv": np.c_[Y, X]}, X, Y),
        ({"a.csv": pd.DataFrame(X).assign(fault=WORDS)}, X, WORDS),
        ({"a.csv": NAMED.assign(load=2, label=Y)}, BOTH, Y),
        ({"a.csv": NAMED.assign(y_0=1 * (Y == 0), y_1=1 * (Y == 1), y_2=1 * (Y == 2))}, BOTH, Y),
        ({"a.xlsx": pd.DataFrame(X).assign(label=Y)}, X, Y),
        ({"a.parquet": NAMED.assign(kind=WORDS)}, BOTH, WORDS),
    ],
)
def test_other_rows_are_refused_until_the_layout_is_given(tmp_path, files, signals, labels):
    path = save(tmp_path, files)
    with pytest.raises(InputError, match=r"data\.layout"):
        gearjax.read(path)
    check(gearjax.read(path, layout="rows"), signals, labels)


@pytest.mark.parametrize("files", [{"a.npy": X}, {"a.npz": {f"arr_{i}": X[i] for i in range(30)}}])
def test_the_layout_may_also_say_that_they_are_sensors(tmp_path, files):
    (recording,) = gearjax.read(save(tmp_path, files), layout="sensors")
    np.testing.assert_allclose(recording.signal, X, atol=1e-6)


@pytest.mark.parametrize(
    ("files", "given"),
    [({"a.npz": dict(arr_0=X, arr_1=Y)}, "arr_1"), ({"a.txt": np.c_[X[:, :9], Y, X[:, 9:]]}, 9)],
)
def test_labels_by_any_name_or_position(tmp_path, files, given):
    check(gearjax.read(save(tmp_path, files), layout="rows", label_column=given), X, Y)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"X.npy": X, "y.npy": Y[1:]}, "30 examples, but .*y.npy holds 29 labels"),
        ({"a.npz": dict(X=X, y=Y[1:])}, "30 examples, but y holds 29 labels"),
        ({"X.npy": X, "y.npy": WORDS.astype(object)}, r"astype\(str\)"),
        ({"X.npy": X, "y.npy": np.where(Y == 2, np.nan, Y)}, "example 3 has no label"),
        ({"a.npy": np.c_[Y, X, Y]}, "first and the last column.*data.label_column"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        gearjax.read(save(tmp_path, files), layout="rows")


def test_a_file_of_labels_as_a_spreadsheet_saves_it(tmp_path):
    lines = ["label;", *(f"{x};" for x in WORDS[:-1]), ";", "Chipped ;", " "]
    (tmp_path / "y.csv").write_text("\r\n".join(lines), "utf-8-sig")
    check(gearjax.read(save(tmp_path, {"X.npy": X})), X, WORDS)


def test_a_silent_example_is_read_but_a_dead_sensor_is_refused(tmp_path):
    signals = BOTH.copy()
    signals[0] = 0
    check(gearjax.read(save(tmp_path, {"a.npz": dict(X=signals, y=Y)})), signals, Y)
    signals[1, 1] = 0
    with pytest.raises(InputError, match=r"row 2\): sensor X_1 is dead"):
        gearjax.read(save(tmp_path, {"a.npz": dict(X=signals, y=Y)}))


def dataset(root, **keys):
    return assembly.load(Data(dataset="folder", root=str(root), **keys), None)


@pytest.mark.parametrize(
    "files",
    [
        {"a.npz": SPLIT},
        {"a.npz": dict(X=X, y=Y, split=np.repeat(["train", "test"], [24, 6]))},
        {f"{name}.npy": x for name, x in SPLIT.items()},
        {"{1}/{0}.npy".format(*name.split("_")): x for name, x in SPLIT.items()},
        {"train.npz": dict(X=X[:24], y=Y[:24]), "test.npz": dict(X=X[24:], y=Y[24:])},
    ],
)
def test_a_given_split_is_kept_and_whole_windows_validate(tmp_path, files):
    save(tmp_path, files)
    data = dataset(tmp_path)
    (fold,) = Protocols(data.recordings, 64).folds(["clean"])
    assert [len(x) for x in fold.parts.values()] == [18, 6, 6]
    assert sorted(fold.validation.label) == [0, 0, 1, 1, 2, 2]
    tested = fold.test.cut(data.recordings, 64)[:, 0]
    np.testing.assert_allclose(tested, X[24:][np.argsort(Y[24:], kind="stable")], atol=1e-6)


@pytest.mark.parametrize(
    "files",
    [
        {f"{name}.npy": X[name == WORDS] for name in set(WORDS)},
        {"all.npz": {name: X[name == WORDS] for name in set(WORDS)}},
    ],
)
def test_a_matrix_of_examples_for_each_class(tmp_path, files):
    save(tmp_path, files)
    found = dataset(tmp_path, layout="rows").recordings
    assert sorted((x.label, x.signal[0, 0]) for x in found) == sorted(
        zip(WORDS, X[:, 0].astype("f4"), strict=True)
    )


def test_a_window_that_was_drawn_twice_counts_once(tmp_path, caplog):
    save(tmp_path, {"X.npy": np.r_[X, X[:4]], "y.npy": np.r_[Y, Y[:4]]})
    check(dataset(tmp_path).recordings, X, Y)
    assert "Skipped 4 examples" in caplog.text


def test_files_named_x_and_y_may_be_classes(tmp_path):
    save(tmp_path, {"x.npy": COUNTS[:15].ravel(), "y.npy": COUNTS[15:].ravel()})
    assert [(x.label, x.signal.size) for x in dataset(tmp_path).recordings] == [
        ("x", 960),
        ("y", 960),
    ]
