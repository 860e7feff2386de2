"""Figures of the data: waveforms, spectra, denoising and spectrograms.

They show the example windows that a run keeps in exhibits.npz. NumPy computes them, so that nothing
has to be compiled.
"""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.lib.stride_tricks import sliding_window_view

from gearjax.report import labels
from gearjax.report.style import COLUMN, PAGE, Drawing, Subject, colour, legend, panels

_MOST_SENSORS, _MOST_CLASSES = 4, 20
_SEGMENT, _FRAMES = 128, 64  # as in the spectrogram view
_DEEPEST = 80  # dB below the peak


def draw(subject: Subject, exhibits: dict[str, np.ndarray]) -> Iterator[Drawing]:
    """Yields each figure. `exhibits` are the stored arrays of the model that is the `subject`."""
    examples = exhibits["examples"][:_MOST_CLASSES]  # (classes, windows, sensors, time)
    yield _waveforms(subject, examples[:, 0, :_MOST_SENSORS])
    yield _spectra(subject, examples[:, :, :_MOST_SENSORS])
    if subject.denoises:
        yield _denoising(subject, exhibits)
    windows = {"stft": examples[:, 0, exhibits["sensor"]]}
    if "denoised_examples" in exhibits:
        denoised = exhibits["denoised_examples"][:_MOST_CLASSES]
        windows = {"stft": windows["stft"][:, : denoised.shape[-1]], "stft_denoised": denoised}
    levels = _decibels(np.stack([_spectrogram(x) for x in windows.values()]))
    limits = np.percentile(levels, 2), levels.max()
    for name, images in zip(windows, levels, strict=True):
        figure = _spectrograms(subject, images, windows[name].shape[-1], limits)
        state = "as recorded" if name == "stft" else "denoised, on the same colour scale"
        sensor = subject.sensors[exhibits["sensor"]]
        caption = f"STFT of one window of each class from sensor {sensor}, {state}."
        yield Drawing(name, caption, figure)


def _amplitudes(frames: np.ndarray) -> np.ndarray:
    """Amplitude spectra (..., time // 2) under a Hann window, as `signal.spectrum` gives them."""
    taper = np.hanning(frames.shape[-1] + 1)[:-1]
    return 2 * np.abs(np.fft.rfft(frames * taper))[..., : len(taper) // 2] / taper.sum()


def _spectrogram(windows: np.ndarray) -> np.ndarray:
    """(classes, frequencies, frames) from (classes, time)."""
    padded = np.pad(windows, [(0, 0), (_SEGMENT // 2, _SEGMENT // 2)])
    centres = np.linspace(0, windows.shape[-1], _FRAMES, endpoint=False).astype(int)
    return _amplitudes(sliding_window_view(padded, _SEGMENT, -1)[:, centres]).mT


def _decibels(amplitudes: np.ndarray) -> np.ndarray:
    floor = (amplitudes.max() or 1) * 10 ** (-_DEEPEST / 20)
    return 20 * np.log10(np.maximum(amplitudes, floor))


def _time(subject: Subject, samples: int) -> tuple[np.ndarray, str]:
    if rate := subject.sample_rate:
        return np.arange(samples) * 1000 / rate, "Time (ms)"
    return np.arange(samples), "Time (samples)"


def _nyquist(subject: Subject) -> tuple[float, str]:
    if rate := subject.sample_rate:
        return rate / 2000, "Frequency (kHz)"
    return 0.5, "Frequency (cycles per sample)"


def _stacked(subject: Subject, x: np.ndarray, traces: np.ndarray, names: tuple[str, str]) -> Figure:
    """A panel for each sensor, with the classes of (classes, sensors, x) one above another.

    The classes share one Matplotlib axis, which is several times faster to draw than one each.
    `names` are the labels of the horizontal and the vertical axis.
    """
    classes, sensors = subject.classes[: len(traces)], subject.sensors[: traces.shape[1]]
    width = COLUMN if len(sensors) == 1 else PAGE
    height = 0.5 + min(0.42, 8 / len(classes) / ((len(sensors) + 1) // 2)) * len(classes)
    figure, axes = panels([f"sensor {x}" for x in sensors], width, height, columns=2)
    for axis, rows, (low, high) in zip(axes, traces.swapaxes(0, 1), _limits(traces), strict=True):
        spacing = 1.3 * (high - low)
        offsets = -spacing * np.arange(len(classes))
        for index, (name, row, offset) in enumerate(zip(classes, rows, offsets, strict=True)):
            axis.plot(x, row + offset, color=colour(index), linewidth=0.35)
            axis.text(
                x[-1], high + offset, name, ha="right", va="baseline", size=7, in_layout=False
            )
        ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
        ticks = ticks[(low <= ticks) & (ticks <= high)][[0, -1]]
        if ticks[0] < 0 < ticks[1]:
            ticks = np.abs(ticks).min() * np.array([-1, 1])
        texts = [labels.number(tick) for tick in ticks] * len(classes)
        axis.set_yticks((offsets[:, None] + ticks).ravel(), texts, size=7)
        axis.set(xlabel=names[0], ylabel=names[1], xlim=(x[0], x[-1]))
        axis.set_ylim(low + offsets[-1] - 0.05 * spacing, high + 0.2 * spacing)
    return figure


def _limits(traces: np.ndarray) -> np.ndarray:
    """Each sensor's (low, high). All get the same, unless their sizes suggest different units."""
    lows, highs = traces.min((0, 2)), traces.max((0, 2))
    if np.ptp(traces) <= 4 * np.min(highs - lows):
        lows[:], highs[:] = traces.min(), traces.max()
    return np.stack([lows, np.where(highs > lows, highs, lows + 1)], 1)


def _waveforms(subject: Subject, windows: np.ndarray) -> Drawing:
    time, label = _time(subject, windows.shape[-1])
    figure = _stacked(subject, time, windows, (label, "Amplitude (sensor units)"))
    return Drawing("waveforms", "A training window of each class and sensor.", figure)


def _spectra(subject: Subject, examples: np.ndarray) -> Drawing:
    spectra, (top, label) = np.sqrt(np.mean(_amplitudes(examples) ** 2, 1)), _nyquist(subject)
    levels = np.stack([_decibels(x) for x in spectra.swapaxes(0, 1)], 1)
    frequencies = np.linspace(0, top, spectra.shape[-1], endpoint=False)
    figure = _stacked(subject, frequencies, levels, (label, "Amplitude (dB re 1 sensor unit)"))
    return Drawing("spectra", "Amplitude spectra, averaged over eight training windows.", figure)


def _denoising(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    titles = ["Singular values", "Their difference spectrum", "The window"]
    figure, (values, differences, window) = panels(titles, PAGE, 1.7)
    rank, denoised = int(exhibits["rank"]), exhibits["denoised"]
    for axis, key, label in [
        (values, "singular_values", "Value (sensor units)"),
        (differences, "differences", "Share of the energy"),
    ]:
        axis.plot(np.arange(len(exhibits[key])) + 1, exhibits[key], color=colour(0))
        cut = axis.axvline(rank, color=colour(1), linestyle="--")
        axis.set(xlabel="Order", ylabel=label)
    differences.set_xlim(0, min(max(2 * rank, 20), len(exhibits["differences"])))
    time, label = _time(subject, min(len(denoised), 256))
    before = exhibits["examples"][-1, 0, exhibits["sensor"], : len(denoised)]
    before = before - before.mean()
    marks = window.plot(time, before[: len(time)], color=colour(3))
    marks += window.plot(time, denoised[: len(time)], color=colour(0), linewidth=0.5)
    window.set(xlabel=label, ylabel="Amplitude (sensor units)")
    legend(figure, [cut, *marks], [f"rank {rank}", "as recorded", "denoised"])
    caption = (
        f"SVD denoising of a window of class {subject.classes[-1]}. The singular values up to the "
        "dashed line are kept."
    )
    return Drawing("denoising", caption, figure)


def _spectrograms(
    subject: Subject, images: np.ndarray, samples: int, limits: tuple[float, float]
) -> Figure:
    (time, across), (top, up) = _time(subject, samples + 1), _nyquist(subject)
    titles = subject.classes[: len(images)]
    width, columns = (COLUMN, 2) if len(titles) <= 4 else (PAGE, 5)
    figure, axes = panels(titles, width, 1.15, columns, extra=0.3, sharex=True, sharey=True)
    for axis, image in zip(axes, images, strict=True):
        shown = axis.imshow(
            image,
            "viridis",
            origin="lower",
            aspect="auto",
            interpolation="none",
            interpolation_stage="rgba",  # colours the 64 by 64 values, not every pixel
            extent=(0, time[-1], 0, top),
            clim=limits,
        )
    for scale in (axes[0].xaxis, axes[0].yaxis):
        scale.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    figure.supxlabel(across, size="medium")
    figure.supylabel(up, size="medium")
    figure.colorbar(shown, ax=axes, label="Amplitude (dB re 1 sensor unit)", aspect=30, pad=0.02)
    return figure
