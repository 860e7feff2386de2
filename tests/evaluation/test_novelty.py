import re

import numpy as np
import pytest
from scipy.signal import firwin, lfilter, welch
from scipy.special import softmax

from gearjax.diagnosis.verdict import Words, outvoted, unknown_label
from gearjax.evaluation import heads, profiles, references

RATE, WINDOW = 12000, 1024
CLASSES = dict(healthy=300, worn=900)
RANDOM = np.random.RandomState()


@pytest.fixture(autouse=True)
def seeded():
    RANDOM.seed(0)


def machine(hz, count=40):
    """(2, time): a tone in noise, and the same behind a casing."""
    time = np.arange(count * WINDOW) / RATE
    near, far = np.sin(2 * np.pi * hz * time) + RANDOM.normal(size=(2, len(time)))
    return np.stack([near, far + lfilter([0.5], [1, -0.9, 0.81], far)])


def profile(signal):
    return profiles.describe(signal.reshape(len(signal), -1, WINDOW).swapaxes(0, 1))


def examples(count, make=machine):
    each = enumerate(CLASSES.values())
    return [references.Example(label, "", profile(make(hz, count))) for label, hz in each]


@pytest.fixture(scope="module")
def reference():
    RANDOM.seed(1)
    return references.fit(examples(60), examples(20), WINDOW)


def test_the_shape_is_welchs_spectrum():
    signal = machine(300, 1) + 5
    options = dict(nperseg=256, detrend=False, return_onesided=False)
    logs = 10 * np.log10(welch(signal - signal.mean(1, keepdims=True), **options)[1][:, :128])
    found = profile(signal)
    np.testing.assert_allclose(found.shape[0], logs - logs[:, :100].mean(1)[:, None], atol=0.01)
    np.testing.assert_allclose(found.level[0], 10 * np.log10(signal.var(1)), atol=0.01)


@pytest.mark.parametrize("shots", [1, 5, 60])
def test_known_recordings_of_any_length_are_known_with_no_validation_set(shots):
    reference = references.fit(examples(shots), [], WINDOW)
    for count in [1] * 20 + [2, 8, 100]:
        assert reference.judge(profile(machine(900, count))).novelty < 1
    assert reference.judge(profile(machine(2500) - machine(4000))).novelty > 1


def said(finding, reference):
    words = Words(list(CLASSES), ["near", "far"], RATE, WINDOW)
    return words.reason(finding, reference, "healthy", np.zeros(999, int))


def hum(x):
    return x + 10 * np.sin(2 * np.pi * 50 * np.arange(x.shape[1]) / RATE)


def dropouts(x):
    return x * (np.arange(x.shape[1]) % WINDOW >= 256)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: machine(3000), "above (healthy|worn) near 3000 Hz"),
        (lambda x: x * 9.81, "is 20 dB louder than healthy"),
        (lambda x: x / 2**15, "is 90 dB quieter than healthy"),
        (lambda x: x[::-1], "sensors near and far look swapped"),
        (hum, "mains hum"),
        (lambda x: 0.3 * x + x.std(1)[:, None] * RANDOM.normal(size=x.shape), "as with noise"),
        (dropouts, "every window has a silent stretch"),
        (np.zeros_like, "a flat line"),
    ],
)
def test_strangers_are_novel_and_the_reason_says_why(reference, change, words):
    finding = reference.judge(profile(change(machine(300))))
    assert finding.novelty > 1
    assert re.search(words, said(finding, reference))


def test_silence_is_left_out_of_a_recording_and_of_the_reference(reference):
    def paused(hz, count):
        return np.c_[machine(hz, count), np.full((2, 2 * count * WINDOW), 0.3)]

    found = profile(np.c_[paused(300, 10), 1e-3 * machine(2000, 5)])
    assert reference.audible(found.lull).tolist() == [True] * 10 + [False] * 25
    for each in (reference, references.fit(examples(40, paused), [], WINDOW)):
        assert each.judge(found).novelty < 1 < each.judge(profile(machine(3000))).novelty


def test_a_recording_may_pass_between_known_states_but_not_into_a_strange_one():
    def loud(hz):
        return machine(hz) + 3 * np.sin(2 * np.pi * hz * np.arange(40 * WINDOW) / RATE)

    states = [machine(300), machine(400), machine(500), machine(600), loud(5000)]
    train = [references.Example(label, "", profile(x)) for label, x in enumerate(states)]
    reference = references.fit(train, [], WINDOW)
    for start in (40, 27):
        passing = profile(np.c_[machine(300, start), loud(5000)])
        assert reference.judge(passing, classes=[0, 4]).novelty < 1
    assert reference.judge(profile(np.c_[machine(300), machine(3000)]), classes=[0, 4]).novelty > 1


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda n: machine(900, n), "it is like worn, not healthy"),
        (lambda n: machine(3000, n), "its spectrum is unlike every trained class"),
        (lambda n: 5 * machine(300, n), r"\w+ (is 14 dB louder|has impacts)"),
    ],
    ids=["trained", "untrained", "louder"],
)
@pytest.mark.parametrize(("start", "stop"), [(70, 100), (0, 15), (45, 55)])
def test_a_fault_in_any_stretch_is_found_and_placed(reference, odd, words, start, stop):
    signal = machine(300, 100)
    signal[:, start * WINDOW : stop * WINDOW] = odd(stop - start)
    finding = reference.judge(profile(signal), classes=[0])
    assert finding.novelty > 1
    assert [finding.stretch.start, finding.stretch.stop] == pytest.approx([start, stop], abs=6)
    assert re.match(rf"from [\d.]+ to [\d.]+ s, {words}", said(finding, reference))


def test_one_hard_impact_is_found_and_placed(reference):
    signal = machine(300, 600)
    signal[0, 333 * WINDOW + 5] = 30
    finding = reference.judge(profile(signal))
    assert finding.stretch == range(333, 334)
    assert "near has impacts of up to 24 times" in said(finding, reference)


def test_steady_recordings_raise_no_alarm_in_simulation(reference):
    lengths = [8, 30, 100] * 30 + [2000]
    assert max(reference.judge(profile(machine(300, x))).novelty for x in lengths) < 1


def test_the_models_own_votes_show_a_change_but_scattered_errors_do_not(reference, random):
    finding, voting = reference.judge(profile(machine(300))), np.ones(300, bool)
    noisy = (random.random((200, 300)) < 0.3).astype(int)
    assert not any(outvoted(finding, votes, voting, [0]) for votes in noisy)
    assert outvoted(finding, np.repeat([0, 1], [260, 40]), voting, [0]).stretch == range(260, 300)


def test_a_missing_sensor_can_be_ignored(reference):
    near = reference.of(np.array([True, False]))
    known, strange = (near.judge(profile(machine(hz)[:1])) for hz in (300, 3000))
    assert known.novelty < 1 < strange.novelty
    assert reference.judge(profile(machine(300) * [[1], [0]])).novelty > 1


def test_a_resamplers_edge_is_no_novelty(reference):
    filtered = profile(lfilter(firwin(101, 0.9), 1, machine(300)))
    assert reference.judge(filtered).novelty < 1
    whistling = profile(machine(300) + 2 * np.sin(2.9 * np.arange(40 * WINDOW)))
    assert reference.judge(whistling, whole_band=False).novelty < 1
    assert reference.judge(whistling).novelty > 1


def test_recordings_may_differ_as_much_as_those_of_the_validation_set():
    def remounted(hz, count):
        return lfilter([1, -0.4], 1, machine(hz, count))

    train, new = examples(60), profile(remounted(300, 60))
    assert references.fit(train, examples(20), WINDOW).judge(new).novelty > 1
    assert references.fit(train, examples(20, remounted), WINDOW).judge(new).novelty < 1


def test_a_class_named_unknown_keeps_its_name_to_itself():
    assert unknown_label(["healthy", "worn"]) == "unknown"
    assert unknown_label(["healthy", "Unknown"]) == "unknown (no trained class)"


def test_calibration_finds_the_true_temperature_and_is_never_certain(random):
    logits = 2 * random.normal(size=(4000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert heads.temperature(5 * logits, labels) == pytest.approx(5, rel=0.1)
    flawless = np.eye(2)[np.arange(48) % 2]
    sure = softmax(flawless[0] / heads.temperature(flawless, flawless.argmax(1)))
    assert sure[0] == pytest.approx(49 / 50, abs=0.01)
