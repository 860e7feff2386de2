import itertools

import numpy as np
import pytest
from scipy.io import savemat

import gearjax
from gearjax import InputError, Recording
from gearjax.data import assembly, copies
from gearjax.datasets.folder import folder


@pytest.mark.parametrize("chosen", [(), (0,), (2, 0), ("y", 0)])
def test_positions_count_in_the_first_recording(random, chosen):
    level = dict(x=10, y=20, z=30)
    made = [
        Recording([level[x] + random.normal(size=99) for x in order], order, sensors=tuple(order))
        for order in ("xyz", "zxy", "yzx")
    ]
    data = assembly.assemble(assembly.adopt(made, chosen), by_position=bool(chosen))
    for x in data.recordings:
        np.testing.assert_allclose(x.signal.mean(1), [level[x] for x in data.sensors], atol=1)


@pytest.mark.parametrize("shape", [(300,), (300, 2)])
def test_a_lone_array_needs_no_common_name(tmp_path, random, shape):
    signals = dict(good=random.normal(size=shape), worn=random.normal(size=shape))
    for name, signal in signals.items():
        savemat(tmp_path / f"{name}.mat", {name: signal})
    data = assembly.assemble(folder(str(tmp_path)))
    np.testing.assert_allclose(data.recordings[1].signal.squeeze(), signals["worn"].T, atol=1e-6)


def test_predict_takes_a_lone_vector_by_any_name(tiny, tmp_path, random):
    made = [Recording(random.normal(size=2000), x, sensors=(x,)) for x in ("good", "worn")]
    model = gearjax.load(
        gearjax.run(tiny(), tmp_path, recordings=made, verbose=False, report=False)
    )
    savemat(tmp_path / "new.mat", dict(new=made[0].signal))
    np.testing.assert_array_equal(
        model.features(tmp_path / "new.mat"), model.features(made[0].signal)
    )
    savemat(tmp_path / "two.mat", dict(x=made[0].signal, y=made[1].signal))
    with pytest.raises(InputError, match="Say which to take"):
        model.predict(tmp_path / "two.mat")


def test_copied_sensors_are_those_that_correlate_fully(random):
    signals = random.normal(size=(12, 500)).astype("f4")
    signals[5], signals[9] = 3 - 2 * signals[1], signals[7].round(3)
    signals[11] = signals[0] + 0.01 * signals[11]
    plain = [
        [a, b]
        for a, b in itertools.combinations(range(12), 2)
        if abs(np.corrcoef(signals[a], signals[b])[0, 1]) > 0.99999
    ]
    assert copies.pairs(signals) == plain == [[1, 5], [7, 9]]


@pytest.mark.parametrize("zeros", [40, 3000, 70000])
def test_leading_zeros_before_an_offset_make_no_copies(random, zeros):
    signals = np.pad(5000 + random.normal(size=(3, 3000)), ((0, 0), (zeros, 0))).astype("f4")
    signals[2] = 2 * signals[0]
    assert copies.pairs(signals) == [[0, 2]]


def test_nameless_sensors_are_not_mixed_up_when_different_ones_are_dead(tmp_path, random):
    for dead, name in enumerate("ab"):
        np.save(tmp_path / name, random.normal(size=(2, 300)) * (np.arange(2) != dead)[:, None])
    with pytest.raises(InputError, match="dead sensor"):
        assembly.assemble(folder(str(tmp_path)))


@pytest.mark.parametrize("labels", [np.eye(3)[[2, 0]], [[0, 0, 1], [1, 0, 0]], [[2], [0]]])
def test_labels_of_arrays_may_be_one_hot_or_a_column(labels):
    assert [x.label for x in gearjax.from_arrays(np.ones((2, 99)), labels)] == ["2", "0"]


@pytest.mark.parametrize(
    ("signals", "labels", "message"),
    [
        (np.ones((2, 99)), ["chip", ["chip", "inner"]], "recording 1 has the labels"),
        (np.ones((2, 99)), np.array([[1, 1], [0, 1]]), "recording 0 has the labels"),
        ([[np.ones(99), np.ones(80)]], ["a"], "sensors of different lengths"),
    ],
)
def test_bad_arrays_are_refused(signals, labels, message):
    with pytest.raises(InputError, match=message):
        gearjax.from_arrays(signals, labels)
