import jax
import numpy as np
import pytest
import pywt
import scipy.signal

from gearjax import signal


@pytest.mark.parametrize("length", [64, 1000, 1024, 4096])
def test_stft_and_its_image_match_scipy(random, length):
    x = random.normal(size=(2, 3, length))
    window = scipy.signal.get_window("hann", 128)
    transform = scipy.signal.ShortTimeFFT(
        window, length // 64, 1, scale_to="magnitude", phase_shift=None
    )
    expected = transform.stft(x, p0=0, p1=64)
    np.testing.assert_allclose(signal.stft(x)[..., :64], expected, atol=1e-6)
    image = jax.vmap(signal.stft_image)(x)
    np.testing.assert_allclose(image, np.log(np.abs(expected[..., :64, :]) + 1e-3), atol=1e-4)


def test_many_images_at_once_match_those_under_jit(random):
    x = random.normal(size=(3, 101, 64))
    np.testing.assert_allclose(signal.stft_image(x), jax.jit(signal.stft_image)(x), atol=1e-4)


def test_spectrum_reads_a_tone_at_its_amplitude():
    amplitudes = signal.spectrum(3 * np.sin(2 * np.pi * 40 * np.arange(512) / 512))
    assert amplitudes.argmax() == 40
    assert amplitudes.max() == pytest.approx(3, rel=1e-4)


def test_welch_matches_scipy(random):
    x = random.normal(size=(2, 2048))
    expected = scipy.signal.welch(
        x, nperseg=512, detrend=False, scaling="spectrum", return_onesided=False
    )[1]
    np.testing.assert_allclose(signal.welch(x), expected[:, :256], rtol=1e-4)


@pytest.mark.parametrize("length", [255, 256])
def test_envelope_matches_scipy(random, length):
    x = random.normal(size=(2, length))
    np.testing.assert_allclose(signal.envelope(x), np.abs(scipy.signal.hilbert(x)), atol=1e-5)


def test_inverse_transforms_get_real_edge_bins_as_cufft_demands(random, monkeypatch):
    irfft, edges = jax.numpy.fft.irfft, []

    def watched(bins, *length):
        jax.debug.callback(edges.append, abs(bins[..., [0, -1]].imag).max())
        return irfft(bins, *length)

    monkeypatch.setattr(jax.numpy.fft, "irfft", watched)
    x = 1 + random.normal(size=(1, 22))  # a shape that no other test compiles
    for function in (signal.envelope, lambda x: signal.hankel_denoise(x, rank="auto")):
        edges.clear()
        jax.jit(function)(x)
        jax.effects_barrier()
        assert max(edges) == 0


@pytest.mark.parametrize(
    ("wavelet", "level", "length"), [("db4", 3, 2048), ("db4", 3, 1001), ("haar", 2, 64)]
)
def test_wavelet_packets_match_pywavelets(random, wavelet, level, length):
    x = random.normal(size=(2, length))
    nodes = pywt.WaveletPacket(x[1], wavelet, "periodization").get_level(level, "freq")
    bands = signal.wavelet_packets(x, wavelet=wavelet, level=level)[1]
    np.testing.assert_allclose(bands, [node.data for node in nodes], atol=1e-5)


def test_noise_has_the_asked_snr_in_every_window_whatever_its_offset(random):
    x = random.normal(size=(2, 20000)) * [[1], [50]] + 100
    added = signal.add_noise(x, random.normal(size=x.shape), -4) - x
    np.testing.assert_allclose(10 * np.log10(x.var(1) / added.var(1)), -4, atol=0.1)


@pytest.mark.parametrize("wavelet", ["cmor1.5-1.0", "morl"])
@pytest.mark.parametrize("length", [100, 1024])
def test_the_continuous_transform_and_the_scalogram_match_pywavelets(random, wavelet, length):
    x, scales = random.normal(size=(3, 2, length)), (2.5, 7.0, 40.0)
    expected = np.moveaxis(pywt.cwt(x, scales, wavelet)[0], 0, -2)
    np.testing.assert_allclose(signal.cwt(x, scales=scales, wavelet=wavelet), expected, atol=1e-4)
    frames = np.abs(expected.reshape(3, 2, 3, 4, -1)) ** 2
    found = signal.scalogram(x, scales=scales, frames=4, wavelet=wavelet)
    np.testing.assert_allclose(found, np.sqrt(frames.mean(-1)), atol=1e-4)
