import numpy as np
import pytest
from sklearn.manifold import TSNE, trustworthiness

from gearjax.evaluation import tsne


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_it_keeps_neighbours_as_well_as_scikit_learn_does(random, unit):
    values = 3 * random.normal(size=(6, 20)).repeat(20, 0) + random.normal(size=(120, 20))
    reference = TSNE(max_iter=400, init="random", random_state=0).fit_transform(values)
    ours = tsne.embed((unit * values).astype("f4"))
    assert trustworthiness(values, ours) > trustworthiness(values, reference) - 0.01


def test_points_that_are_all_alike_get_finite_places():
    assert np.isfinite(tsne.embed(np.ones((8, 3), "f4"))).all()
