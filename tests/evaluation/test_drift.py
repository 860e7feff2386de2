"""Both kinds of error of a verdict under drift and at a new condition, in simulation."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gearjax.diagnosis.verdict import Words
from gearjax.evaluation import circumstances, profiles, references
from gearjax.evaluation.circumstances import Circumstances

RATE, WINDOW = 12000, 1024
RESONANCES = dict(healthy=800, worn=1700, chipped=2600, bent=3500, untrained=4400)  # Hz


def profile(random, label, speed=30.0, snr_db=np.inf, count=40, more=0):
    """One sensor. The class sets a resonance, and the speed sets the tones of a gear's mesh."""
    time = np.arange(count * WINDOW) / RATE
    pole = [1, -1.9 * np.cos(2 * np.pi * RESONANCES[label] / RATE), 0.9]
    x = lfilter([0.3], pole, random.normal(size=len(time))) + more
    x += sum(np.sin(2 * np.pi * 23 * speed * k * time) / k**2 for k in (1, 2, 3))
    x += x.std() * 10 ** (-snr_db / 20) * random.normal(size=len(time))
    return profiles.describe(x.reshape(count, 1, WINDOW))


def trained(speeds):
    random, labels = np.random.default_rng(1), list(RESONANCES)[:4]
    train, validation = (
        [
            references.Example(number, f"{x} Hz", profile(random, label, x), (x, x))
            for number, label in enumerate(labels)
            for x in speeds
        ]
        for _ in "12"
    )
    return references.fit(train, validation, WINDOW)


@pytest.fixture(scope="module")
def reference():
    return trained([30, 50])


@pytest.mark.parametrize(("speed", "snr_db"), [(30, 20), (30, 0), (30.6, np.inf), (49, 10)])
def test_drift_keeps_the_class_and_hides_no_new_fault(reference, random, speed, snr_db):
    for number, label in enumerate(RESONANCES):
        for _ in range(3):
            drifted = profile(random, label, speed, snr_db)
            found = reference.judge(drifted, classes=[number % 4], lowest_snr_db=0)
            assert (found.novelty > 1) == (label == "untrained")


def test_more_noise_than_training_had_is_still_unknown(reference, random):
    assert reference.judge(profile(random, "healthy", snr_db=20)).novelty < 1
    assert reference.judge(profile(random, "healthy", snr_db=0)).novelty > 1


def test_a_train_of_impacts_does_not_pass_for_noise(reference, random):
    impacts = 14.0 * (np.arange(40 * WINDOW) % 400 == 0)
    assert reference.judge(profile(random, "healthy", more=impacts), lowest_snr_db=-6).novelty > 1


def test_the_reason_speaks_of_the_class_that_the_model_chose(reference, random):
    words = Words(list(RESONANCES)[:4], ["x"], RATE, WINDOW)
    for number, label in enumerate(words.classes):
        finding = reference.judge(profile(random, "untrained"), classes=[number])
        reason = words.reason(finding, reference, label, np.zeros(40, int))
        assert [x for x in words.classes if x in reason] == [label]


@pytest.mark.parametrize("told", [Circumstances(speed=40), Circumstances("brisk")])
def test_told_the_condition_a_new_one_is_not_taken_for_a_new_fault(reference, random, told):
    suited = circumstances.adjusted(reference, told, by_orders=False)
    assert suited.note.endswith("is untrained")
    for number, label in enumerate(RESONANCES):
        for _ in range(3):
            found = suited.reference.judge(profile(random, label, 40), classes=[number % 4])
            assert (found.novelty > 1) == (label == "untrained")


@pytest.mark.parametrize(
    "told", [(), ("30 hz",), ("", 50.9), ("1800 rpm", 30), ("", np.nan, "another machine")]
)
def test_a_trained_or_untold_condition_changes_nothing(reference, told):
    suited = circumstances.adjusted(reference, Circumstances(*told), by_orders=False)
    assert suited.reference is reference and suited.untrained is None


def test_with_one_trained_condition_the_limits_stay():
    reference = trained([30])
    suited = circumstances.adjusted(reference, Circumstances(speed=40), by_orders=False)
    assert suited.reference is reference and suited.untrained == "speed"
