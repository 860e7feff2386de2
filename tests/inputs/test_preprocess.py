import jax
import numpy as np
import pytest

from gearjax.config.sections import ModelSection
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import layout


@pytest.mark.parametrize(("by_position", "shared"), [(False, (0, 2)), (True, 0)])
def test_views_are_centred_by_channel_or_by_position(random, by_position, shared):
    x = (random.normal(size=(300, 2, 64)) * np.linspace(1, 3, 64) + np.arange(64)).astype("f4")
    steps = Preprocess((0, 1), 64, None, layout.of(ModelSection(), "ab").views, by_position)
    (scalers, fitted), centred = steps.fit(x), x - x.mean(shared, keepdims=True)
    expected = centred / centred.std((0, 2), keepdims=True)
    for inputs in (fitted, steps.inputs(scalers, x), jax.jit(steps.inputs)(scalers, x)):
        np.testing.assert_allclose(inputs.views[0][..., 0], expected, atol=1e-4)


def test_centred_by_position_a_silent_sensor_reads_as_zeros(random):
    x = random.normal(5, size=(20, 2, 64)).astype("f4")
    steps = Preprocess((0, 1), 64, None, layout.of(ModelSection(), "ab").views, by_position=True)
    scalers, _ = steps.fit(x)
    whole, failed = (steps.inputs(scalers, each).views[0] for each in (x, x * [[1], [0]]))
    np.testing.assert_allclose(failed, whole * np.array([1, 0])[:, None, None], atol=1e-6)
