import jax
import numpy as np
import pytest
import scipy.signal

import gearjax
from gearjax import signal
from gearjax.inputs.views import signature

TIME = np.arange(2048)


@pytest.mark.parametrize("length", [101, 5000])
def test_cross_spectra_match_scipy(random, length):
    x, segment = random.normal(size=(3, length)), min(length, 2048)
    options = dict(window=("tukey", 0.25), nperseg=segment, detrend=False, scaling="spectrum")
    for ours, other in zip(signal.cross_spectra(x), [x, x[[1, 2, 0]]], strict=True):
        expected = scipy.signal.csd(other, x, return_onesided=False, **options)[1]
        np.testing.assert_allclose(ours, expected[:, : segment // 2], rtol=1e-3, atol=1e-7)


def test_bands_are_means_under_triangles():
    powers = 2.0 ** np.arange(5)
    np.testing.assert_allclose(signal.pool_bands(powers, bands=3), [4 / 3, 4.5, 40 / 3], rtol=1e-6)
    centres = signal.pool_bands(np.arange(1024), bands=256, widening=True)
    band = np.arange(256)
    np.testing.assert_allclose(centres[:-1], (band + 768 * (band / 255) ** 3)[:-1], atol=0.1)


def test_impulsiveness_matches_scipy(random):
    x = random.standard_t(3, size=(2, 1000))
    power = scipy.signal.spectrogram(x, window="hann", nperseg=64, noverlap=32, detrend=False)[2]
    kurtosis = np.mean(power**2, -1) / power.mean(-1) ** 2
    flatness = np.exp(np.log(power).mean(-1)) / power.mean(-1)
    expected = np.log([kurtosis, 1 / flatness])[..., :32]
    np.testing.assert_allclose(signal.impulsiveness(x), expected, atol=2e-3)


def test_envelope_correlation_matches_a_plain_sum_and_finds_the_period(random):
    x = random.normal(size=2048) * (0.1 + np.exp(-(TIME % 320) / 20))
    envelope = np.log((np.diff(x)[:2040].reshape(255, 8) ** 2).mean(1))
    envelope -= envelope.mean()
    sums = np.array([envelope[lag:] @ envelope[:-lag] for lag in range(1, 65)])
    found = np.asarray(signal.envelope_correlation(x))
    np.testing.assert_allclose(found, sums / 255 / (envelope.var() + 0.01), atol=1e-4)
    assert 11 + found[10:].argmax() == 320 / 8


def test_a_gain_only_lifts_the_signatures_spectra(random):
    x = random.normal(size=(2, 2048))
    change = np.subtract(*map(jax.jit(signature), [x * [[3], [1]], x]))[..., 0]
    expected = np.zeros_like(change)
    expected[0, :512] = np.log(9) / 4
    np.testing.assert_allclose(change, expected, atol=1e-3)


def test_two_sensors_signatures_hold_the_phase_between_them():
    phase = 2 * np.pi * 20 * TIME / 2048
    x = np.stack([np.cos(phase), 5 * np.cos(phase - 0.5)])
    coherence = jax.jit(lambda x: signature(x, 0, 1, 0, 0))(x)[:, 512 + 20, 0]
    np.testing.assert_allclose(coherence, np.cos(0.5) + np.sin([0.5, -0.5]), atol=1e-3)


def test_the_signature_and_its_gradient_are_finite_on_silence_and_tones():
    tone = np.sin(2 * np.pi * TIME[:256] / 8)
    x = np.array([[0 * tone, 0 * tone], [tone, 0 * tone], [tone, 1e3 * tone]], "f4")
    total, gradient = jax.jit(jax.value_and_grad(lambda x: (signature(x) ** 2).sum()))(x)
    assert np.isfinite(total) and np.isfinite(gradient).all()


@pytest.mark.parametrize(("sensors", "length"), [(1, 64), (2, 65), (3, 1000), (64, 2**17)])
def test_the_signature_is_small_for_any_window(sensors, length):
    shape = jax.eval_shape(signature, jax.ShapeDtypeStruct((5, sensors, length), "f4")).shape
    assert shape[:2] == (5, sensors) and 32 < shape[2] < 1000


def test_the_recipe_tells_apart_two_levels_of_one_noise(random, tmp_path):
    signals = [gain * random.normal(size=6000) for gain in (1, 1.5)]
    config = gearjax.load_config("robust")
    config.seeds, config.train.epochs, config.data.window = 1, 2, 256
    config.data.windows_per_class = 100
    recordings = gearjax.from_arrays(signals, ["quiet", "loud"], 1000)
    run = gearjax.run(config, tmp_path, recordings=recordings, report=False, verbose=False)
    assert run.results.accuracy[0] > 0.95


def test_a_flat_sensor_leaves_the_others_the_signature_that_they_have_alone(random):
    x = random.normal(size=(4, 512)) + random.normal(size=512)
    without, alone = map(jax.jit(signature), [x * [[1], [0], [1], [1]], x[[0, 2, 3]]])
    np.testing.assert_allclose(np.delete(without, 1, 0), alone, atol=1e-4)
