"""Writes the page that explains one verdict."""

import base64
import io
from collections.abc import Callable
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from gearjax.diagnosis.explanation import Explanation
from gearjax.report import fonts, style
from gearjax.runs import files

Shown = Callable[[str], str]  # a name as the fonts can draw it
_LISTED_BANDS, _DRAWN_CLASSES = 5, 8


def write(explanation: Explanation, title: str, path: Path) -> None:
    """One HTML file that holds its own figures."""
    diagnosis = explanation.diagnosis
    names = {"class": list(diagnosis.probabilities), "sensor": explanation.sensors}
    names["order"] = list(explanation.in_orders.named if explanation.in_orders else ())
    lettering = fonts.choose(names)
    with matplotlib.rc_context(style.RC | {"font.family": lettering.families}):
        timeline, spectra, drivers = (
            _png(draw(explanation, lettering.shown)) for draw in (_timeline, _spectra, _drivers)
        )
        in_orders = explanation.in_orders and _png(_in_orders(explanation, lettering.shown))
    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True
    )
    page = template.render(
        title=title,
        verdict=diagnosis,
        is_unknown=diagnosis.label != diagnosis.nearest,
        shown_class=explanation.spectra.against,
        rival=explanation.drivers.against,
        bands=_strongest(explanation),
        stand_ins=lettering.stand_ins,
        timeline=timeline,
        spectra=spectra,
        drivers=drivers,
        in_orders=in_orders,
    )
    files.write_text(path, page)


def _timeline(explanation: Explanation, shown: Shown) -> Figure:
    (probabilities, edges, novelty), rate = explanation.timeline, explanation.sample_rate
    step = explanation.window / rate if rate else 1
    titles = [""] if explanation.diagnosis.novelty is None else ["", ""]
    figure, axes = style.panels(titles, style.PAGE, 1.4, columns=1, sharex=True)
    top = axes[0]
    names = list(explanation.diagnosis.probabilities)
    times = step * np.arange(len(probabilities) + 1)
    order = np.argsort(-np.nanmean(probabilities, 0))[:_DRAWN_CLASSES]
    likeliest = order[np.nanmax(probabilities, 0)[order] > 0.01]
    floor, patches = np.zeros(len(probabilities)), []
    for rank, label in enumerate(likeliest):
        upper = floor + np.nan_to_num(probabilities[:, label])
        options = dict(baseline=floor, fill=True, color=style.colour(rank), linewidth=0)
        patches.append(top.stairs(upper, times, **options))
        floor = upper
    top.legend(patches, [shown(names[x]) for x in likeliest], loc=2, bbox_to_anchor=(1, 1.08))
    top.set(ylim=(0, 1), xlim=times[[0, -1]], ylabel="Probability")
    for bottom in axes[1:]:
        bottom.stairs(novelty, step * edges, baseline=None, color="black", linewidth=1.5)
        bottom.axhline(1, color=style.colour(1), linestyle="--", label="unknown above")
        bottom.legend(loc=2, bbox_to_anchor=(1, 1))
        bottom.set(ylim=(0, 1.2 * np.nanmax([1, *novelty])), ylabel="Novelty")
    axes[-1].set(xlabel="Time (s)" if rate else "Window")
    return figure


def _spectra(explanation: Explanation, shown: Shown) -> Figure:
    spectra, sensors = explanation.spectra, explanation.sensors
    columns = 1 if len(sensors) <= 2 else 2
    figure, axes = style.panels([*map(shown, sensors)], style.PAGE, 1.7, columns, sharex=True)
    edges = _edges(explanation, spectra.recording.shape[-1])
    for index, axis in enumerate(axes):
        low, high = spectra.low[index], spectra.high[index]
        usual = axis.fill_between(edges[:-1], low, high, color=style.colour(3), linewidth=1.5)
        (own,) = axis.plot(edges[:-1], spectra.recording[index], color="black", linewidth=0.9)
        axis.set(ylabel="Power (dB)", xlim=edges[[0, -1]])
    labels = ["this recording", shown(spectra.against)]
    figure.legend([own, usual], labels, loc="outside upper right", ncols=2)
    figure.supxlabel(_frequency_label(explanation), size="medium")
    return figure


def _in_orders(explanation: Explanation, shown: Shown) -> Figure:
    assert explanation.in_orders
    (orders, depths, named), sensors = explanation.in_orders, explanation.sensors
    columns = 1 if len(sensors) <= 2 else 2
    figure, axes = style.panels([*map(shown, sensors)], style.PAGE, 1.9, columns, sharex=True)
    marks = {}
    for axis, depth in zip(axes, depths, strict=True):
        for number, (name, order) in enumerate(named.items()):
            options = dict(color=style.colour(number + 1), linestyle="--", linewidth=0.8)
            lines = [axis.axvline(harmonic * order, **options) for harmonic in (1, 2, 3)]
            marks[f"{shown(name)} ({order:.4g})"] = lines[0]
        axis.plot(orders, 100 * depth, color="black", linewidth=0.9)
        axis.set(ylabel="Envelope swing (%)", xlim=(0, orders[-1]), ylim=(0, None))
    if marks:
        figure.legend(marks.values(), marks, loc="outside upper right", ncols=min(5, len(marks)))
    figure.supxlabel("Order (events a turn of the shaft)", size="medium")
    return figure


def _drivers(explanation: Explanation, shown: Shown) -> Figure:
    weights, sensors = explanation.drivers.weights, explanation.sensors
    figure, (axis,) = style.panels([""], style.PAGE, 0.9 + 0.25 * len(sensors))
    edges, limit = _edges(explanation, weights.shape[1]), np.abs(weights).max() or 1
    rows = np.arange(len(sensors) + 1) - 0.5
    mesh = axis.pcolormesh(edges, rows, weights, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axis.set_yticks(range(len(sensors)), map(shown, sensors))
    axis.invert_yaxis()
    axis.set(xlabel=_frequency_label(explanation))
    figure.colorbar(mesh, pad=0.02, aspect=8)
    return figure


def _strongest(explanation: Explanation) -> list[tuple[str, str, float]]:
    """(sensor, band, weight), of those that speak for the verdict."""
    weights = explanation.drivers.weights
    edges = _edges(explanation, weights.shape[1])
    form = "{:.0f} to {:.0f} Hz" if explanation.sample_rate else "{:.3f} to {:.3f} of the rate"
    places = np.unravel_index(np.argsort(-weights, None)[:_LISTED_BANDS], weights.shape)
    return [
        (explanation.sensors[sensor], form.format(*edges[band:]), weights[sensor, band])
        for sensor, band in zip(*places, strict=True)
        if weights[sensor, band] > 0
    ]


def _edges(explanation: Explanation, count: int) -> np.ndarray:
    return np.linspace(0, (explanation.sample_rate or 1) / 2, count + 1)


def _frequency_label(explanation: Explanation) -> str:
    return "Frequency (Hz)" if explanation.sample_rate else "Frequency / sampling rate"


def _png(figure: Figure) -> str:
    """In base 64."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    return base64.b64encode(buffer.getvalue()).decode()
