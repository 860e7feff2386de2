"""Pure, compiled functions over (..., time). They compose with `jit` and `vmap`."""

from gearjax.signal.hankel import auto_rank, difference_spectrum, hankel_denoise, singular_values
from gearjax.signal.orders import (
    band_envelopes,
    envelope_order_spectrum,
    order_evidence,
    order_spectrum,
    order_track,
)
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
    "band_envelopes",
    "cross_spectra",
    "cwt",
    "difference_spectrum",
    "envelope",
    "envelope_correlation",
    "envelope_order_spectrum",
    "hankel_denoise",
    "impulsiveness",
    "order_evidence",
    "order_spectrum",
    "order_track",
    "pool_bands",
    "scalogram",
    "singular_values",
    "spectrum",
    "stft",
    "stft_image",
    "wavelet_packets",
    "welch",
]
