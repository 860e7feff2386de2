"""Draws the README's figure of the fusion levels from the reports of ablations, with its table.

python docs/figures/ablation.py "PHM09 spur=runs/spur" "CWRU=runs/cwru"
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

LEVELS = dict(data=("#0072b2", "o"), feature=("#444444", "s"), decision=("#d55e00", "D"))
TESTS = dict(
    clean="clean",
    noise_0db="noise at 0 dB",
    unseen_condition="unseen condition",
    sensor_noisy="one sensor noisy",
    sensor_lost="one sensor lost",
)


def summary(folder: str) -> pd.DataFrame:
    rows = pd.read_csv(Path(folder, "tables/summary.csv")).query("test in @TESTS")
    return rows.assign(differs=rows["p_holm"] < 0.05, place=rows["test"].map(list(TESTS).index))


def draw(summaries: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure((9.3, 2.9), dpi=150, layout="constrained")
    (axes,) = figure.subplots(1, len(summaries), sharex=True, sharey=True, squeeze=False)
    for axis, (title, rows) in zip(axes, summaries.items(), strict=True):
        for shift, (level, (colour, marker)) in enumerate(LEVELS.items(), -1):
            own = rows[rows["variant"] == level]
            x, y = 100 * own["mean"], own["place"] + 0.25 * shift
            axis.errorbar(x, y, xerr=100 * own["std"], fmt="none", ecolor=colour, elinewidth=1)
            faces = [colour if differs else "white" for differs in own["differs"]]
            axis.scatter(x, y, 22, faces, marker=marker, edgecolors=colour, zorder=3, clip_on=False)
        for place in range(len(TESTS)):
            if place % 2:
                axis.axhspan(place - 0.5, place + 0.5, color="#f3f3f3", linewidth=0)
            if place not in set(rows["place"]):
                axis.text(57, place, "only one condition", ha="center", va="center", color="grey")
        axis.set(title=title, xlim=(10, 103), ylim=(len(TESTS) - 0.5, -0.5), xlabel="Accuracy (%)")
        axis.set_yticks(range(len(TESTS)), TESTS.values())
        axis.spines[["top", "right"]].set_visible(False)
    marks = [Line2D([], [], color=c, marker=m, mfc="white", ls="") for c, m in LEVELS.values()]
    marks.append(Line2D([], [], color="grey", marker="o", ls=""))
    labels = [*(f"{x} level" for x in LEVELS), "filled: differs from the feature level (p < 0.05)"]
    figure.legend(marks, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def table(rows: pd.DataFrame) -> pd.DataFrame:
    cells = [
        f"{100 * x.mean:.1f} ± {100 * x.std:.1f}{' *' if x.differs else ''}"
        for x in rows.itertuples()
    ]
    return rows.assign(cell=cells).pivot_table("cell", "variant", "place", "first", sort=False)


if __name__ == "__main__":
    summaries = {title: summary(x) for title, x in (pair.split("=") for pair in sys.argv[1:])}
    draw(summaries).savefig(path := Path(__file__).with_suffix(".png"))
    Image.open(path).convert("RGB").quantize(64).save(path, optimize=True)
    for title, rows in summaries.items():
        print(title, table(rows).sort_index(axis=1).to_csv(sep="|"), sep="\n")
