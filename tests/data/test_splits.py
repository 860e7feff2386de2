import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearjax import InputError, Recording
from gearjax.data.protocols import Protocols


def numbered(specs):
    """Recordings whose every sample is its own serial number."""
    recordings, first = [], 0
    for length, details in specs:
        recordings.append(
            Recording(np.arange(first, first + length)[None], name=f"r{first}", **details)
        )
        first += length
    return recordings


def samples(recordings, windows, length):
    return set(windows.cut(recordings, length).ravel())


@given(
    lengths=st.lists(
        st.lists(st.integers(800, 2000), min_size=1, max_size=6), min_size=2, max_size=3
    ),
    window=st.integers(8, 64),
    per_class=st.sampled_from([None, 30, 100]),
    shares=st.sampled_from([(0.6, 0.2, 0.2), (0.7, 0.2, 0.1)]),
)
def test_no_sample_lies_in_two_splits(lengths, window, per_class, shares):
    recordings = numbered((n, dict(label=str(i))) for i, own in enumerate(lengths) for n in own)
    (fold,) = Protocols(recordings, window, shares, windows_per_class=per_class).folds(["clean"])
    parts = fold.train, fold.validation, fold.test
    for a, b in itertools.combinations(parts, 2):
        assert samples(recordings, a, window).isdisjoint(samples(recordings, b, window))
    for part, share in zip(parts, shares, strict=True):
        assert [recordings[i].label for i in part.recording] == [
            fold.classes[i] for i in part.label
        ]
        assert (np.diff(part.cut(recordings, window)) == 1).all()
        assert (part.block_start <= part.start).all() and (
            part.start + window <= part.block_stop
        ).all()
        if per_class:
            assert np.bincount(part.label).tolist() == [round(per_class * share)] * len(lengths)
        else:
            assert (
                part.disjoint(window)
                == len(part)
                == len(samples(recordings, part, window)) / window
            )
    for label, own in enumerate(lengths):
        trained, tested = (set(x.recording[x.label == label]) for x in (fold.train, fold.test))
        assert trained.isdisjoint(tested) == (len(own) > 1)


def test_the_random_split_is_the_papers_and_leaks():
    recordings = numbered((2000, dict(label=x)) for x in "ab")
    (fold,) = Protocols(recordings, 100, (0.7, 0.2, 0.1), "random", 100).folds(["clean"])
    assert [len(x) for x in (fold.train, fold.validation, fold.test)] == [140, 40, 20]
    assert samples(recordings, fold.train, 100) & samples(recordings, fold.test, 100)


GRID = numbered(
    (1000, dict(label=label, condition=f"{speed} Hz", split=split))
    for label, speed, split in itertools.product("ab", (30, 40, 50), ("train", "test"))
)


def origins(windows):
    return {(GRID[i].condition, GRID[i].split) for i in windows.recording}


@pytest.mark.parametrize(
    ("held_out", "unseen"), [(None, "40 Hz"), (30, "30 Hz"), ("50 hz", "50 Hz")]
)
def test_the_unseen_condition_is_unseen(held_out, unseen):
    (fold,) = Protocols(GRID, 50, held_out=held_out).folds(["unseen_condition"])
    assert origins(fold.test) == {(unseen, "test")}
    others = {(f"{speed} Hz", "train") for speed in (30, 40, 50)} - {(unseen, "train")}
    assert origins(fold.train) == origins(fold.validation) == others


def test_few_shot_sees_only_the_first_windows():
    (fold,) = Protocols(GRID, 50).folds(["few_shot"])
    assert (len(fold.train), len(fold.validation), len(fold.test)) == (30, 0, 120)
    assert set(fold.train.block_stop) == {250}


def test_a_given_number_of_training_windows_hides_the_rest_from_augmentation():
    (fold,) = Protocols(GRID, 50, train_windows=6).folds(["clean"])
    assert np.bincount(fold.train.label).tolist() == [6, 6]
    assert len(set(fold.train.recording)) == 6
    assert set(fold.train.block_stop - fold.train.block_start) == {50}


def test_each_size_is_left_out_once():
    faults = [dict(label=f + s, fault=f, size=s) for f in ("inner", "ball") for s in "123"]
    recordings = numbered((1000, x) for x in [dict(label="normal", fault="normal"), *faults])
    clean, *folds = Protocols(recordings, 50).folds(["supported"])
    assert len(clean.classes) == 7
    for fold, size in zip(folds, "123", strict=True):
        assert fold.classes == ("inner", "ball")
        assert {recordings[i].size for i in fold.test.recording} == {size}
        assert {
            recordings[i].size for i in [*fold.train.recording, *fold.validation.recording]
        } == set("123") - {size}


@pytest.mark.parametrize(
    ("options", "protocol", "message"),
    [
        (dict(window=1200), "clean", "r0 has 1000 samples.*Lower data.window"),
        (dict(window=50, held_out=45), "unseen_condition", "test.held_out is 45"),
        (dict(window=50), "unseen_size", "two or more sizes"),
        (dict(window=50, train_windows=99), "clean", "class a has 45"),
    ],
)
def test_refusals(options, protocol, message):
    with pytest.raises(InputError, match=message):
        Protocols(GRID, **options).folds([protocol])


@pytest.mark.parametrize(
    ("listed", "middle"),
    [
        (["100 Hz", "20 Hz", "30 Hz"], "30 Hz"),
        (["0.5 hp", "2 hp", "0.25 hp"], "0.5 hp"),
        (["5 C", "-10 C", "-5 C"], "-5 C"),
        (["load-10", "load-0", "load-5"], "load-5"),
        (["Medium", "high", "low"], "Medium"),
        (["red", "green", "blue"], "green"),
    ],
)
def test_the_middle_condition_is_by_value(listed, middle):
    recordings = numbered((1000, dict(label=x, condition=at)) for x in "ab" for at in listed)
    (fold,) = Protocols(recordings, 50).folds(["unseen_condition"])
    assert {recordings[i].condition for i in fold.test.recording} == {middle}
    assert bool(fold.decisions) == (middle != listed[1])


def test_no_class_goes_untested(caplog):
    untested = [x for x in GRID if (x.label, x.split) != ("b", "test")]
    with pytest.raises(InputError, match="class b has no test windows"):
        Protocols(untested, 50).folds(["clean"])

    gap = [x for x in GRID if (x.label, x.condition) != ("b", "40 Hz")]
    with pytest.raises(InputError, match=r"class b has no test windows.*test\.held_out"):
        Protocols(gap, 50).folds(["unseen_condition"])
    assert [x.name for x in Protocols(gap, 50).folds(["supported"])] == ["clean", "few_shot"]
    assert "class b has no test windows" in caplog.text

    faults = [dict(label=x, fault=x[0], size=x[1]) for x in ("a1", "a2", "a3", "b1", "b2")]
    folds = Protocols(numbered((1000, x) for x in faults), 50).folds(["unseen_size"])
    assert [x.name for x in folds] == ["unseen_size 1", "unseen_size 2"]


def test_a_recording_of_three_windows_gives_each_split_one(random):
    recordings = [Recording(random.normal(size=(1, 3 * 256 + 9)), x) for x in "ab"]
    (fold,) = Protocols(recordings, 256).folds(["clean"])
    assert [x.start.tolist() for x in fold.parts.values()] == [[0, 0], [265, 265], [521, 521]]
