import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from gearjax.evaluation.heads import Tower
from gearjax.evaluation.svc import Svc


@pytest.mark.parametrize(("classes", "gamma"), [(2, 0.14), (3, "scale"), (10, 3.0)])
def test_stored_arrays_predict_as_scikit_learn_does(random, classes, gamma):
    labels = np.arange(900) % classes
    features = (random.normal(size=(900, 6)) * 20 + labels[:, None] * 5).astype("f4")
    features[:, 0] = 0  # a dead unit
    reference = make_pipeline(MinMaxScaler(), SVC(C=0.75, gamma=gamma)).fit(
        features[:300], labels[:300]
    )
    svc = Svc(0.75, gamma)
    state = svc.fit(Tower(features[:300], None), labels[:300])
    predicted = svc.decide(svc.scores(state, Tower(features[300:], None)))
    np.testing.assert_array_equal(predicted, reference.predict(features[300:]))
