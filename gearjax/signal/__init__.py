"""Pure, compiled functions over (..., time). They compose with `jit` and `vmap`."""

from gearjax.signal.hankel import auto_rank, difference_spectrum, hankel_denoise, singular_values
from gearjax.signal.spectral import (
    add_noise,
    cross_spectra,
    envelope,
    envelope_correlation,
    impulsiveness,
    pool_bands,
    spectrum,
    stft,
    stft_image,
    welch,
)
from gearjax.signal.wavelets import cwt, scalogram, wavelet_packets

__all__ = [
    "add_noise",
    "auto_rank",
    "cross_spectra",
    "cwt",
    "difference_spectrum",
    "envelope",
    "envelope_correlation",
    "hankel_denoise",
    "impulsiveness",
    "pool_bands",
    "scalogram",
    "singular_values",
    "spectrum",
    "stft",
    "stft_image",
    "wavelet_packets",
    "welch",
]
