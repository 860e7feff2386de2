import itertools

import numpy as np
import pytest

from gearjax import InputError, Recording
from gearjax.config import dotted, variants
from gearjax.data.assembly import assemble
from gearjax.data.protocols import Protocols

WINDOW, LENGTH = 16, 960


def made(signals, count, **options):
    recordings = [
        Recording(x[None].astype("f4"), name[0], name=name, sensors=("x",))
        for name, x in signals.items()
    ]
    dataset = assemble(recordings)
    protocols = Protocols(
        dataset.recordings, WINDOW, places=dataset.places, fold_count=count, **options
    )
    return dataset.recordings, protocols.folds(["clean"])


def samples(recordings, windows):
    """Every value in these tests is unique, so it names its sample."""
    return set(windows.cut(recordings, WINDOW).ravel().tolist())


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("repeats", [1, 2, 5, 7])
def test_every_sample_is_tested_once_and_no_split_shares_one(random, count, repeats):
    names = [f"{label}{repeat}" for label in "ab" for repeat in range(repeats)]
    values = random.permutation(len(names) * LENGTH).reshape(-1, LENGTH)
    recordings, folds = made(dict(zip(names, values, strict=True)), count)
    assert [x.name for x in folds] == [f"clean {x + 1}" for x in range(count)]
    for fold in folds:
        parts = [samples(recordings, x) for x in fold.parts.values()]
        assert all(parts)
        assert not any(a & b for a, b in itertools.combinations(parts, 2))
        shared = set(fold.train.recording) & set(fold.test.recording)
        assert bool(shared) == (repeats < count)
    tested = np.concatenate([x.test.cut(recordings, WINDOW).ravel() for x in folds])
    assert len(set(tested.tolist())) == len(tested) > 0.9 * values.size


def test_overlapping_recordings_stay_in_one_split(random):
    long, *others = random.normal(size=(6, 8 * LENGTH))
    signals = dict(zip(["a2", "a3", "b0", "b1", "b2"], others, strict=True))
    signals |= dict(a0=long[: 6 * LENGTH], a1=long[2 * LENGTH :])
    recordings, folds = made(signals, 3, windows_per_class=60)
    for fold in folds:
        tested = {recordings[index].name for index in fold.test.recording}
        assert ("a0" in tested) == ("a1" in tested)
        assert len(fold.test) == 2 * 20


@pytest.mark.parametrize("other", [{"data.split": "random"}, {"test.protocols": "few_shot"}])
def test_folds_that_would_not_apply_are_refused(other):
    with pytest.raises(InputError, match=r"data\.folds cross-validates the clean test"):
        variants.resolve(dotted.checked({"data.folds": 3} | other))
