"""Figures of what accuracy costs, what each sensor is worth, and what each setting does."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from gearjax.report import labels
from gearjax.report.findings import Findings
from gearjax.report.fonts import Lettering
from gearjax.report.style import COLUMN, PAGE, Drawing, colour, legend, panels, series

_COSTS = dict(parameters="Parameters", flops="Operations a window", latency_ms="Latency (ms)")
_MOST_NAMED = 16  # variants in a legend
_MOST_SETTINGS = 8


def draw(findings: Findings, lettering: Lettering) -> Iterator[Drawing]:
    rows = findings.headline.dropna(subset="mean")
    if not len(rows):
        return
    numbers = {name: at for at, name in enumerate(findings.results["variant"].unique())}
    first = rows[rows["test"] == rows["test"].iloc[0]]
    if first["parameters"].nunique() > 1 or first["flops"].nunique() > 1:
        yield _against_cost(first, numbers, lettering)
    if (worth := findings.sensor_worth()).notna().any(axis=None):
        yield _sensor_worth(worth.dropna(axis=1, how="all"), findings.reference, lettering)
    if first["chosen"].any() and len(findings.settings.columns):
        yield _against_settings(first, findings.settings)


def _against_cost(rows: pd.DataFrame, numbers: dict[str, int], lettering: Lettering) -> Drawing:
    costs = {key: label for key, label in _COSTS.items() if (rows[key] > 0).all()}
    figure, axes = panels([""] * len(costs), PAGE, 2.0, sharey=True)
    for axis, (key, label) in zip(axes, costs.items(), strict=True):
        marks = []
        for _, row in rows.iterrows():
            spread, style = 100 * np.nan_to_num(row["std"]), series(numbers[row["variant"]])
            bars = axis.errorbar(row[key], 100 * row["mean"], spread, markersize=4, lw=0.6, **style)
            marks.append(bars.lines[0])
        axis.set_xlabel(label)
        if rows[key].max() > 10 * rows[key].min():
            axis.set_xscale("log")
            axis.xaxis.set(major_locator=LogLocator(), minor_formatter=NullFormatter())
        else:  # from zero, so that equal costs look equal
            axis.set_xlim(0, 1.1 * rows[key].max())
            axis.locator_params(axis="x", nbins=4)
        axis.xaxis.set_major_formatter("{x:g}" if key == "latency_ms" else EngFormatter(sep=" "))
        axis.grid(axis="y", alpha=0.3, linewidth=0.5)
    axes[0].set_ylabel("Accuracy (%)")
    if len(rows) <= _MOST_NAMED:
        legend(figure, marks, [lettering.shown(name) for name in rows["variant"]])
    caption = (
        f"Accuracy ({labels.readable(rows['test'].iloc[0])}) against the cost of one window. Marks "
        "are means, and bars are standard deviations over seeds."
    )
    return Drawing("cost", caption, figure)


def _sensor_worth(worth: pd.DataFrame, reference: str, lettering: Lettering) -> Drawing:
    """`worth` has a row for each sensor, and some of the columns of `Findings.sensor_worth`."""
    meanings = dict(
        alone=("Alone", "Accuracy (%)", "a model of that sensor alone"),
        added=("When added", "Gain (points)", "the mean gain of the models that add it"),
        lost=("When it fails", "Loss (points)", f"what {reference} loses when it goes flat"),
    )
    shown = [meanings[column] for column in worth]
    width, height = COLUMN if len(shown) == 1 else PAGE, 0.75 + 0.2 * len(worth)
    figure, axes = panels([x[0] for x in shown], width, height, sharey=True)
    for axis, column, (_, unit, _) in zip(axes, worth, shown, strict=True):
        values = 100 * worth[column].astype(float)
        bars = axis.barh(range(len(worth)), values.fillna(0), 0.6, color=colour(3))
        axis.bar_label(
            bars, ["" if np.isnan(x) else labels.number(round(x, 1) + 0) for x in values], padding=2
        )
        axis.margins(x=0.15)
        axis.set_xlabel(unit)
    axes[0].set_yticks(range(len(worth)), map(lettering.shown, worth.index))
    axes[0].set_ylim(len(worth) - 0.4, -0.6)
    caption = f"The worth of each sensor, as means over seeds: {'; '.join(x[2] for x in shown)}."
    return Drawing("sensor_worth", caption, figure)


def _against_settings(rows: pd.DataFrame, settings: pd.DataFrame) -> Drawing:
    own = settings.loc[rows["variant"]].iloc[:, :_MOST_SETTINGS]
    scores, chosen = 100 * rows["validation_accuracy"].to_numpy(), rows["chosen"].to_numpy()
    figure, axes = panels(
        [""] * own.shape[1], COLUMN if own.shape[1] == 1 else PAGE, 1.9, sharey=True
    )
    for axis, key in zip(axes, own, strict=True):
        places = pd.to_numeric(own[key], errors="coerce").to_numpy(float)
        if np.isnan(places).any():
            places, names = pd.factorize(own[key])
            short = [x if len(x) < 14 and x.isascii() else f"#{i + 1}" for i, x in enumerate(names)]
            axis.set_xticks(range(len(names)), short, rotation=30, ha="right")
            axis.margins(x=0.2)
        elif places.max() > 10 * places.min() > 0:
            axis.set_xscale("log")
            axis.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axis.plot(places, scores, linestyle="", **series(0))
        axis.plot(places[chosen], scores[chosen], "o", ms=8, mfc="none", color=colour(1))
        axis.set_xlabel(key)
    axes[0].set_ylabel("Validation accuracy (%)")
    caption = (
        "Each variant's mean validation accuracy against its settings. A ring marks the variant "
        "that validation chose."
    )
    return Drawing("settings", caption, figure)
