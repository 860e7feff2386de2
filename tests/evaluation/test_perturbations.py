import numpy as np
import pytest

from gearjax.errors import InputError
from gearjax.evaluation import tests

SENSORS = ["x", "y", "z"]


def test_one_sensor_is_lost_at_a_time(random):
    windows = random.normal(size=(4, 3, 64)).astype("f4")
    made = tests.sensor_lost(SENSORS)
    assert [x.name for x in made] == ["lost_x", "lost_y", "lost_z"]
    for index, test in enumerate(made):
        kept = np.arange(3) != index
        np.testing.assert_array_equal(test.perturb(windows, random), windows * kept[:, None])
    assert windows.all()


def test_one_sensor_is_noisy_at_a_time(random):
    windows = (random.normal(size=(8, 3, 2048)) * [[1], [10], [100]]).astype("f4")
    made = tests.sensor_noisy(SENSORS, snr_db=-10)
    assert [x.name for x in made] == ["noisy_x", "noisy_y", "noisy_z"]
    for index, test in enumerate(made):
        added = (test.perturb(windows, random) - windows).var((0, 2)) / windows.var((0, 2))
        np.testing.assert_allclose(added, 10 * np.eye(3)[index], rtol=0.05)


def test_a_single_sensor_cannot_be_lost():
    with pytest.raises(InputError, match="sensor_lost test needs two or more sensors"):
        tests.sensor_lost(["x"])
