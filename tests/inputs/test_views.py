import numpy as np
import pytest
import scipy.signal

from gearjax.inputs import views


def test_spectral_shape_is_two_centred_log_welch_spectra(random):
    x = random.normal(size=(2, 2048))
    parts = []
    for segment in (1024, 256):
        options = dict(nperseg=segment, detrend=False, scaling="spectrum", return_onesided=False)
        logs = np.log(scipy.signal.welch(x, **options)[1][:, : segment // 2])
        parts.append(logs - logs.mean(-1, keepdims=True))
    np.testing.assert_allclose(views.spectral_shape(7 * x)[..., 0], np.hstack(parts), atol=1e-3)


@pytest.mark.parametrize(("segment", "hop", "shape"), [(32, None, (16, 64)), (256, 8, (128, 128))])
def test_the_spectrogram_takes_a_segment_and_a_hop(segment, hop, shape):
    image = views.spectrogram(np.sin(np.pi / 4 * np.arange(1024)), segment, hop)[..., 0]
    assert image.shape == shape
    assert image[:, 32].argmax() == segment // 8
    assert image[:, 32].max() == pytest.approx(np.log(0.501), abs=1e-3)
