import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax.errors import InputError

TONES = dict(good=0.5, worn=1.5)


def signal(random, label, hum=0.0):
    """Either sensor tells the class."""
    time = np.arange(6400)
    tones = np.sin(np.outer([1, 1.3], TONES[label] * time)) + hum * np.sin(2.7 * time)
    return tones + 0.3 * random.normal(size=tones.shape)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has learnt to do without a sensor, and has adapted to a hum."""
    random = np.random.default_rng(1)
    signals = [signal(random, label, hum) for hum in (0, 3) for label in TONES]
    recordings = gearjax.from_arrays(signals, [*TONES, None, None], 1000, ["near", "far"])
    config = gearjax.config.default_config("study")
    config.seeds, config.data.window, config.model.views = 1, 64, "spectrum"
    config.train.epochs, config.train.learning_rate, config.train.method = 20, 0.03, "matching"
    config.augment.drop_sensor = 0.3
    directory = tmp_path_factory.mktemp("run")
    return gearjax.load(
        gearjax.run(config, directory, recordings=recordings, verbose=False, report=False)
    )


@pytest.mark.parametrize("label", TONES)
def test_a_dead_or_missing_sensor_is_done_without_and_named(model, random, tmp_path, label):
    near, far = signal(random, label)
    pd.DataFrame(dict(Far=far, near=2.5)).to_csv(tmp_path / "dead.csv", index=False)
    pd.DataFrame(dict(Far=far)).to_csv(tmp_path / "missing.csv", index=False)
    flat = np.stack([np.full_like(far, 2.5), far])
    verdicts = [
        model.predict(tmp_path / "dead.csv"),
        model.predict(tmp_path / "missing.csv"),
        model.predict(far, sensors=["none", 0]),
        model.predict(flat.reshape(2, -1, 64).swapaxes(0, 1)),
        model.explain(flat).diagnosis,
    ]
    for verdict in verdicts:
        assert (verdict.label, verdict.lost_sensors) == (label, ("near",))
        assert "without sensor near" in verdict.reason
        assert verdict.probabilities == pytest.approx(verdicts[0].probabilities, abs=1e-4)
    whole = model.predict(np.stack([near, far]))
    assert (whole.label, whole.lost_sensors, whole.reason) == (label, (), None)


def test_what_leaves_doubt_or_nothing_is_refused(model, random, tmp_path):
    near, far = signal(random, "good")
    pd.DataFrame(dict(far=far, other=near)).to_csv(tmp_path / "renamed.csv", index=False)
    for unclear in (tmp_path / "renamed.csv", far):
        with pytest.raises(InputError, match="the run needs near, far"):
            model.predict(unclear)
    with pytest.raises(InputError, match="near is dead and sensor far is dead"):
        model.predict(np.ones((2, 1000)))


def test_another_model_refuses(finished, random):
    with pytest.raises(InputError, match="far is missing, and the model was not trained for that"):
        gearjax.load(finished).predict(random.normal(size=1000), sensors=[0, "none"])


def test_the_condition_that_a_model_adapted_to_is_known(model, random):
    assert [model.predict(signal(random, x, hum=3)).label for x in TONES] == [*TONES]
    assert model.predict(random.normal(size=(2, 6400))).label == "unknown"
