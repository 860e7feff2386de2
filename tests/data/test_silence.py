import numpy as np
import pytest

import gearjax
from gearjax.config import dotted
from gearjax.experiment import plan

WINDOW = 64


def fold_of(signals):
    recordings = gearjax.from_arrays(signals, list("ab") * (len(signals) // 2))
    settings = dotted.checked({"data.dataset": "arrays", "data.window": WINDOW})
    return plan.make({"study": settings}, recordings).folds[0].fold


@pytest.mark.parametrize("floor", [0, 1e-3])
def test_windows_before_the_machine_starts_are_neither_trained_on_nor_scored(random, floor):
    level = np.repeat([floor, 1], [30 * WINDOW, 20 * WINDOW])
    fold = fold_of(3 + level * random.normal(size=(6, 2, 50 * WINDOW)))
    for part in fold.parts.values():
        assert (len(part), part.start.min()) == (40, 30 * WINDOW)
    assert fold.decisions == ("180 silent windows are left out",)


def test_one_silent_sensor_or_rare_impacts_drop_nothing(random):
    signals = random.normal(size=(6, 2, 50 * WINDOW))
    signals[:, 0, : 30 * WINDOW] = 0
    signals[..., ::500] = 1000
    fold = fold_of(signals)
    assert (len(fold.test), fold.decisions) == (100, ())


def test_a_split_of_only_silence_is_refused(random):
    signals = random.normal(size=(2, 50 * WINDOW)) * (np.arange(50 * WINDOW) < 39 * WINDOW)
    with pytest.raises(gearjax.InputError, match="Class a has only silence in its test split"):
        fold_of(signals)
