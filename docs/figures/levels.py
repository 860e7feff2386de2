"""Draws the three fusion levels for the README: python docs/figures/levels.py"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from PIL import Image

INK, PLAIN, ACCENT = "#222222", "#E8ECF2", "#332288"
SENSOR_COLOURS = "#117733", "#CC6677"
FUSIONS = "stack", "join", "vote"
# Each level's steps, from the sensors down. Those above the fusion exist once for each sensor.
LEVELS = {
    "Data level": ("stack", "encoder", "classifier"),
    "Feature level": ("encoder", "join", "classifier"),
    "Decision level": ("encoder", "classifier", "vote"),
}
LANES = -1.0, 1.0  # where the two sensors lie, left and right of the middle
HALF_WIDTH, HALF_HEIGHT = 0.82, 0.27  # of a box; rows are 1 apart


def draw_sensor(axis: Axes, x: float, number: int) -> None:
    time = np.linspace(0, 1, 400, endpoint=False)
    impacts = np.exp(-5 * (3 * time % 1)) * np.sin(130 * time)
    tones = 0.6 * np.sin(50 * time) + 0.3 * np.sin(140 * time)
    wave = (impacts, tones)[number]
    colour = SENSOR_COLOURS[number]
    axis.plot(x + HALF_WIDTH * (2 * time - 1), -0.24 * wave, color=colour, linewidth=1.1)
    axis.text(x, -0.5, f"sensor {number + 1}", color=colour, ha="center", va="center", size=11)


def draw_box(axis: Axes, x: float, row: int, name: str) -> None:
    """The step at which the sensors meet is dark, and spans both lanes."""
    fuses = name in FUSIONS
    half = HALF_WIDTH + (LANES[1] if fuses else 0)
    box = FancyBboxPatch(
        (x - half, row - HALF_HEIGHT),
        2 * half,
        2 * HALF_HEIGHT,
        "round,pad=0,rounding_size=0.08",
        facecolor=ACCENT if fuses else PLAIN,
        linewidth=0,
    )
    axis.add_patch(box)
    ink, weight = ("white", "bold") if fuses else (INK, "normal")
    axis.text(x, row, name, color=ink, weight=weight, ha="center", va="center", size=12)


def draw_arrow(axis: Axes, x: float, row: int) -> None:
    """From the row above into this one."""
    style = dict(arrowstyle="-|>", color=INK, linewidth=1, shrinkA=1, shrinkB=1)
    axis.annotate("", (x, row - HALF_HEIGHT), (x, row - 1 + HALF_HEIGHT), arrowprops=style)


def draw_level(axis: Axes, title: str, steps: tuple[str, ...]) -> None:
    axis.text(0, -1.1, title, color=INK, weight="bold", ha="center", va="center", size=14)
    for number, x in enumerate(LANES):
        draw_sensor(axis, x, number)
    lanes: tuple[float, ...] = LANES
    for row, name in enumerate(steps, 1):
        for x in lanes:
            draw_arrow(axis, x, row)
        if name in FUSIONS:
            lanes = (0,)
        for x in lanes:
            draw_box(axis, x, row, name)
    draw_arrow(axis, 0, len(steps) + 1)
    axis.text(0, len(steps) + 0.95, "class", color=INK, ha="center", va="center", size=12)
    axis.set(xlim=(-2.25, 2.25), ylim=(4.3, -1.5))
    axis.set_axis_off()


def main() -> None:
    figure = Figure((10, 3.4), dpi=140, facecolor="white")
    axes = figure.subplots(1, 3, gridspec_kw=dict(left=0, right=1, bottom=0, top=1, wspace=0))
    for axis, (title, steps) in zip(axes, LEVELS.items(), strict=True):
        draw_level(axis, title, steps)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    # A palette keeps the file small.
    image = image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
