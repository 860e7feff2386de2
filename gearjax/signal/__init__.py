"""Pure, compiled functions over (..., time). They compose with `jit` and `vmap`."""

from gearjax.signal.hankel import auto_rank, difference_spectrum, hankel_denoise, singular_values
from gearjax.signal.noise import add_noise
from gearjax.signal.spectral import envelope, spectrum, stft, stft_image, welch
from gearjax.signal.wavelets import wavelet_packets

__all__ = [
    "add_noise",
    "auto_rank",
    "difference_spectrum",
    "envelope",
    "hankel_denoise",
    "singular_values",
    "spectrum",
    "stft",
    "stft_image",
    "wavelet_packets",
    "welch",
]
