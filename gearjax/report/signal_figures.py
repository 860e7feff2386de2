"""Figures of the data and of what the network makes of it, from a run's exhibits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gearjax.report.style import Drawing, Subject, colour, panels, series

_MOST_SENSORS, _MOST_CLASSES = 4, 20


def draw(subject: Subject, exhibits: dict[str, np.ndarray]) -> Iterator[Drawing]:
    """`subject` is that of the model which the exhibits come from."""
    for figure in (_waveforms, _spectra, _denoising, _spectrograms):
        yield figure(subject, exhibits)
    if "maps" in exhibits:
        yield _maps(subject, exhibits)


def _time(subject: Subject, samples: int) -> tuple[np.ndarray, str]:
    if rate := subject.sample_rate:
        return np.arange(samples) * 1000 / rate, "Time (ms)"
    return np.arange(samples), "Time (samples)"


def _nyquist(subject: Subject) -> tuple[float, str]:
    if rate := subject.sample_rate:
        return rate / 2000, "Frequency (kHz)"
    return 0.5, "Frequency (cycles per sample)"


def _stacked(subject: Subject, x: np.ndarray, label: str, traces: np.ndarray, quantity: str) -> Any:
    """One panel a sensor, with the classes of (classes, sensors, x) one below the other."""
    classes, sensors = subject.classes[:_MOST_CLASSES], subject.sensors[:_MOST_SENSORS]
    figure, axes = panels(len(sensors), 1 + 0.42 * len(classes), columns=2)
    for axis, sensor, rows in zip(axes, sensors, traces.swapaxes(0, 1), strict=False):
        spacing = float(f"{np.ptp(rows):.2g}")
        for index, row in enumerate(rows[: len(classes)]):
            axis.plot(x, row - index * spacing, color=colour(index), linewidth=0.5)
        axis.set_yticks(-spacing * np.arange(len(classes)), classes)
        axis.set(title=f"{sensor}: {quantity.format(spacing)}", xlabel=label, xlim=(x[0], x[-1]))
    return figure


def _waveforms(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    windows = exhibits["examples"][:, 0]
    quantity = "amplitude, rows {:g} sensor units apart"
    figure = _stacked(subject, *_time(subject, windows.shape[-1]), windows, quantity)
    return Drawing("waveforms", "A training window of each class and sensor.", figure)


def _spectra(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    spectra, (top, label) = exhibits["spectra"], _nyquist(subject)
    frequencies = np.linspace(0, top, spectra.shape[-1], endpoint=False)
    figure = _stacked(
        subject, frequencies, label, spectra, "amplitude, rows {:g} sensor units apart"
    )
    return Drawing("spectra", "Amplitude spectra, averaged over eight training windows.", figure)


def _denoising(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    figure, (values, differences, window) = panels(3, 2.6)
    rank, denoised = int(exhibits["rank"]), exhibits["denoised"]
    for axis, key, label in [
        (values, "singular_values", "Singular value (sensor units)"),
        (differences, "differences", "Energy difference (share)"),
    ]:
        axis.plot(np.arange(len(exhibits[key])) + 1, exhibits[key], color=colour(0))
        axis.axvline(rank, color=colour(1), linestyle="--", label=f"rank {rank}")
        axis.set(xlabel="Order", ylabel=label)
        axis.legend(loc="upper right")
    differences.set_xlim(0, min(max(2 * rank, 20), len(exhibits["differences"])))
    time, label = _time(subject, min(len(denoised), 256))
    before = exhibits["examples"][-1, 0, exhibits["sensor"]]
    window.plot(time, before[: len(time)], color=colour(3), label="before")
    window.plot(time, denoised[: len(time)], color=colour(0), linewidth=0.7, label="after")
    window.set(xlabel=label, ylabel="Amplitude (sensor units)")
    window.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), borderaxespad=0)
    caption = f"SVD denoising of a window of {subject.classes[-1]}."
    if not subject.denoises:
        caption += (
            f" {subject.variant} does not denoise; this is what the automatic rank would keep."
        )
    return Drawing("denoising", caption, figure)


def _spectrograms(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    classes, images = subject.classes[:_MOST_CLASSES], exhibits["images"]
    (time, across), (top, up) = (
        _time(subject, exhibits["examples"].shape[-1] // 64 * 64),
        _nyquist(subject),
    )
    figure, axes = panels(len(classes), 2.1, columns=4 if len(classes) % 4 == 0 else 5)
    for axis, name, image in zip(axes, classes, images, strict=False):
        shown = axis.imshow(
            image,
            "viridis",
            origin="lower",
            aspect="auto",
            interpolation="none",
            extent=(0, time[-1], 0, top),
            vmin=images.min(),
            vmax=images.max(),
        )
        axis.set_title(name)
        axis.label_outer()
    figure.supxlabel(across, size="medium")
    figure.supylabel(up, size="medium")
    figure.colorbar(shown, ax=axes, label="Log magnitude")
    return Drawing(
        "stft",
        f"STFT images from sensor {subject.sensors[exhibits['sensor']]}, as recorded.",
        figure,
    )


def _maps(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    figure, axes = panels(len(exhibits["stages"]), 2.7 + 0.2 * -(-len(subject.classes) // 5))
    for axis, stage, points in zip(axes, exhibits["stages"], exhibits["maps"], strict=True):
        marks = [
            axis.plot(
                *points[exhibits["map_labels"] == index].T,
                linestyle="",
                markersize=2.5,
                **series(index),
            )[0]
            for index in range(len(subject.classes))
        ]
        axis.set(title=stage if stage == "input" else f"after the {stage}", xticks=[], yticks=[])
    figure.legend(marks, subject.classes, loc="outside lower center", ncols=5, markerscale=2)
    return Drawing(
        "tsne",
        f"t-SNE of test windows through one seed of {subject.variant}. The axes have no unit.",
        figure,
    )
