import numpy as np
import pytest
import scipy.signal

import gearjax
from gearjax import Recording
from gearjax.data import assembly, rates
from gearjax.datasets import cwru
from gearjax.inputs.views import spectral_shape


def decibels(signal, bands=32):
    density = scipy.signal.welch(signal, nperseg=512, window="blackmanharris")[1]
    return 10 * np.log10(density[1:].reshape(bands, -1).mean(1))


@pytest.mark.parametrize("resample_to", [None, 11000, 24000])
def test_the_spectrum_does_not_show_the_rate(random, resample_to):
    def white(rate):
        return random.normal(size=8 * rate) * np.sqrt(rate)  # the same density at any rate

    recorded = scipy.signal.decimate(white(48000), 4)  # with a recorder's own roll-off
    signals = [(white(12000), 12000), (recorded, 12000), (white(48000), 48000)]
    signals.append((white(44100), 44100))
    made = [Recording(x[None], str(i), hz, name=str(i)) for i, (x, hz) in enumerate(signals)]
    data = assembly.assemble(assembly.adopt(made, ()), resample_to=resample_to)
    spectra = [decibels(x.signal[0]) for x in data.recordings]
    assert data.band == 12000 / 2.56
    assert np.ptp(spectra, axis=0).max() < 2


@pytest.mark.parametrize(
    ("labels", "density", "levelled"), [("aabb", 0, True), ("aabb", 0.5, True), ("abab", 0, False)]
)
def test_loudness_does_not_show_a_classes_rate(random, labels, density, levelled):
    speeds = enumerate(zip(labels, (12000, 12000, 48000, 48000), strict=True))
    made = [
        Recording(random.normal(size=(1, hz)) * hz**density, label, hz, name=str(i))
        for i, (label, hz) in speeds
    ]
    data = assembly.assemble(assembly.adopt(made, ()))
    levels = [x.signal.std() for x in data.recordings]
    assert data.levelled == levelled == (max(levels) < 1.01 * min(levels))


def test_one_rate_keeps_its_samples(random):
    made = [
        Recording(random.normal(size=(1, 900)), x, 12000 + i, name=x) for i, x in enumerate("ab")
    ]
    data = assembly.assemble(assembly.adopt(made, ()))
    assert data.band is None
    assert np.array_equal(data.recordings[1].signal, made[1].signal.astype("f4"))


def test_the_band_passes_what_lies_below_it_with_no_delay():
    below, above = np.sin(2 * np.pi * np.outer([4000, 4700], np.arange(4000)) / 12000)
    passed = rates.resample(below + above, 12000, 12000, 4687.5)
    error = np.abs(np.fft.rfft((passed - below)[500:3500] * np.hanning(3000))) / 750
    assert error[:1050].max() < 1e-5 and error.max() < 1e-3  # bins of 4 Hz


def test_loudness_still_drops_out_of_the_spectral_shape(random):
    signal = random.normal(size=60000)
    loud, quiet = (spectral_shape(rates.resample(g * signal, 100, 100, 39)) for g in (1, 0.1))
    assert abs(loud[400:500].mean() - quiet[400:500].mean()) < 0.05


def test_the_band_edge_does_not_name_cwrus_normal_class(real):
    data = assembly.assemble(cwru.cwru12())
    edges = [decibels(x.signal[0] / x.signal[0].std())[-6:] for x in data.recordings]
    assert (data.sample_rate, data.levelled) == (12000, False)
    assert np.ptp(edges, axis=0).max() < 2


def test_a_new_file_gets_the_band_that_training_had(tiny, tmp_path, random):
    made = [Recording(random.normal(size=(2, hz)), str(hz), hz) for hz in (6000, 12000)]
    run = gearjax.run(tiny(), tmp_path, recordings=made, verbose=False, report=False)
    model = gearjax.load(run)
    assert run.models()[0].card.band == 6000 / 2.56
    for x in made:
        whistle = np.sin(2 * np.pi * 2500 * np.arange(x.signal.shape[1]) / x.sample_rate)
        plain, whistling = (
            model.features(signal, sample_rate=x.sample_rate)[:, 1:-1]
            for signal in (x.signal, x.signal + whistle)
        )
        np.testing.assert_allclose(plain, whistling, atol=0.05)
