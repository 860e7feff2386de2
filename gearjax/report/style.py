"""What all figures share."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

# Paul Tol's "muted" scheme, made for colour-blind readers; markers tell series apart as well.
_COLOURS = "#332288 #CC6677 #117733 #88CCEE #882255 #DDCC77 #44AA99 #999933 #AA4499 #000000".split()
_MARKERS = "os^vDPX"

RC: Any = {
    "text.parse_math": False,  # names stay text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
}


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure


class Subject(NamedTuple):
    """The model that figures show in detail, by names that the fonts can draw."""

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
    count: int, height: float, columns: int = 4, **options: Any
) -> tuple[Figure, np.ndarray]:
    """A page-wide figure of `count` axes, each `height` inches high."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((9, rows * height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]
