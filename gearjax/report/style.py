"""The sizes, colours, panels and legends that all figures share."""

import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

COLUMN, PAGE = 3.5, 7.16  # inches, in a two-column journal
DPI = 300

# Paul Tol's "muted" scheme, made for colour-blind readers; markers tell series apart as well.
_COLOURS = "#332288 #CC6677 #117733 #88CCEE #882255 #DDCC77 #44AA99 #999933 #AA4499 #000000".split()
_MARKERS = "os^vDPX"

RC: Any = {
    "text.parse_math": False,  # a $ in a class's name must not start a formula
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType; publishers refuse Type 3
    "savefig.bbox": None,  # no cropping, so that a figure is exactly a column or a page wide
    "figure.dpi": DPI,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # fixed, since placing it automatically measures every tick label again
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
}


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


class Subject(NamedTuple):
    """The model that the figures show in detail. Its names are ones that the fonts can draw."""

    variant: str
    fold: str
    classes: list[str]
    sensors: list[str]
    sample_rate: float | None  # Hz
    denoises: bool


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def series(index: int) -> dict[str, Any]:
    return dict(color=colour(index), marker=_MARKERS[index % len(_MARKERS)])


def panels(
    titles: Sequence[str],
    width: float,
    height: float,
    columns: int = 4,
    extra: float = 0,
    **options: Any,
) -> tuple[Figure, np.ndarray]:
    """A figure with one panel for each title, lettered (a), (b) and so on if there are several.

    Sizes are in inches: `width` is the figure's, `height` is each row's, and `extra` is added
    height for shared labels. A row has at most `columns` panels. `options` go to `subplots`.
    """
    rows = math.ceil(len(titles) / columns)
    columns = math.ceil(len(titles) / rows)
    figure = Figure((width, rows * height + extra), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for index in range(len(titles), len(axes)):
        axes[index].remove()
        axes[index - columns].xaxis.set_tick_params(labelbottom=True)
    for index, (axis, title) in enumerate(zip(axes, titles, strict=False)):
        laps, place = divmod(index, len(string.ascii_lowercase))
        letter = string.ascii_lowercase[place] * (laps + 1)
        axis.set_title(f"({letter}) {title}" if len(titles) > 1 else title)
    return figure, axes[: len(titles)]


def legend(figure: Figure, marks: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """Puts a legend below the panels, in as many columns as fit, and makes the figure taller."""
    width, height = figure.get_size_inches()
    entry = 0.45 + 0.055 * max(map(len, names))  # inches
    columns = int(np.clip(width // entry, 1, len(names)))
    figure.set_size_inches(width, height + 0.1 + 0.17 * math.ceil(len(names) / columns))
    figure.legend(marks, names, loc="outside lower center", ncols=columns, **options)
