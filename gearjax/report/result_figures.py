"""Figures that compare variants."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from gearjax.report import labels
from gearjax.report.findings import Findings
from gearjax.report.fonts import Lettering
from gearjax.report.ranks import Ranking
from gearjax.report.style import COLUMN, PAGE, Drawing, legend, panels, series


def draw(findings: Findings, lettering: Lettering) -> Iterator[Drawing]:
    """For one run."""
    results = named(findings.results, lettering)
    if not len(results):
        return
    yield by_variant(results, results["test"].map(labels.readable).map(lettering.shown))
    if results["test"].map(labels.snr_db).notna().any():
        yield _against_snr(results)
    first = results["test"].iloc[0]
    yield _by_seed(results[results["test"] == first], lettering.shown(labels.readable(first)))
    if weights := [name for name in findings.extras if name.startswith("weight_")]:
        shown = findings.results["variant"].map(lettering.shown)
        each = findings.results.assign(variant=shown).query("~test.str.startswith('sensor_')")
        yield from _sensor_weights(each, weights, lettering)


def named(results: pd.DataFrame, lettering: Lettering) -> pd.DataFrame:
    """The rows that are drawn. Each variant has a `number`, for one colour in every figure."""
    rows = results[~results["is_part"]].dropna(subset="accuracy")
    numbers = pd.factorize(rows["variant"])[0]
    return rows.assign(variant=rows["variant"].map(lettering.shown), number=numbers)


def by_variant(results: pd.DataFrame, titles: pd.Series) -> Drawing:
    """A panel for each of the rows' titles, all on one scale."""
    variants, tests = results["variant"].unique(), results.groupby(titles, sort=False)
    wrapped = [textwrap.fill(title, 24) for title, _ in tests]
    lines = max(len(title.splitlines()) for title in wrapped)
    width, height = COLUMN if len(tests) == 1 else PAGE, 0.35 + 0.16 * (lines + len(variants))
    figure, axes = panels(wrapped, width, height, extra=0.25, sharex=True, sharey=True)
    for axis, (_, rows) in zip(axes, tests, strict=True):
        for number, own in rows.groupby("number"):
            scores = 100 * own["accuracy"].to_numpy()
            heights = number + np.linspace(-0.2, 0.2, len(scores) + 2)[1:-1]
            axis.plot(scores, heights, linestyle="", alpha=0.6, mew=0, **series(number))
            axis.plot(scores.mean(), number, "|", color="black", markersize=9, mew=1.2)
            mean, at_the_right = f"{scores.mean():.1f}", axis.get_yaxis_transform()
            axis.text(1.02, number, mean, transform=at_the_right, va="center", size=7)
        axis.grid(axis="x", alpha=0.3, linewidth=0.5)
    axes[0].set(xlim=_percent_range(results["accuracy"]), ylim=(len(variants) - 0.4, -0.6))
    axes[0].xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes[0].set_yticks(range(len(variants)), variants)
    figure.supxlabel("Accuracy (%)", size="medium")
    caption = "Test accuracy. Each mark is a seed, and the black bar and the number are the mean."
    return Drawing("variants", caption, figure)


def critical_difference(ranking: Ranking, lettering: Lettering) -> Drawing:
    means, spans = ranking.means, ranking.alike()
    left = (len(means) + 1) // 2
    first_label = len(spans) * 0.5 + 1  # rows down from the axis
    bottom = first_label + left - 0.5
    width = COLUMN if len(means) <= 6 and max(map(len, means.index)) <= 14 else PAGE
    figure, (axis,) = panels([""], width, 0.55 + 0.16 * bottom)
    for place, (name, mean) in enumerate(means.items()):
        edge, row = (1, place) if place < left else (len(means), len(means) - 1 - place)
        depth = first_label + row
        axis.plot([mean, mean, edge], [0, depth, depth], color="black", linewidth=0.6)
        label, side = f" {lettering.shown(name)} ({mean:.2f}) ", "right" if edge == 1 else "left"
        axis.text(edge, depth, label, ha=side, va="center")
    for row, span in enumerate(spans):
        axis.plot(span, [0.5 + 0.5 * row] * 2, linewidth=2.5, clip_on=False, **series(1))
    axis.set(xlim=(0.97, len(means) + 0.03), ylim=(bottom, 0), yticks=[])
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.xaxis.set(ticks_position="top", label_position="top")
    axis.set_xlabel(f"Mean rank (critical difference {ranking.critical:.2f})")
    axis.spines[["left", "bottom"]].set_visible(False)
    axis.spines["top"].set_visible(True)
    caption = (
        f"Mean ranks over {ranking.columns} columns. A bar joins methods that the tests of "
        f"Friedman (p = {ranking.p:.2g}) and Nemenyi do not tell apart at 5 %. Both take the "
        "columns to be independent, which the tests of one dataset are not."
    )
    return Drawing("critical_difference", caption, figure)


def _percent_range(accuracy: pd.Series) -> tuple[float, float]:
    """Limits that never run far past 100, even when all seeds tie."""
    margin = max(5 * np.ptp(accuracy), 0.2)
    return 100 * accuracy.min() - margin, 100 * accuracy.max() + margin


def _against_snr(results: pd.DataFrame) -> Drawing:
    levels = results["test"].map(labels.snr_db).astype(float)
    ticks = sorted(levels.dropna().unique())
    beyond = ticks[-1] + max(3, (ticks[-1] - ticks[0]) / 4)  # where the clean test stands
    results = results.assign(snr=levels.mask(results["test"] == "clean", beyond))
    figure, (axis,) = panels([""], COLUMN, 2.2)
    marks = {}
    for (number, name), rows in results.dropna(subset="snr").groupby(["number", "variant"]):
        scores = 100 * rows.groupby("snr")["accuracy"].agg(["mean", "std"]).fillna(0)
        bars = axis.errorbar(scores.index, scores["mean"], scores["std"], **series(number))
        marks[name] = bars.lines[0]
    axis.set_xticks([*ticks, beyond], [*map(labels.number, ticks), "clean"])
    axis.set(xlabel="SNR of the test windows (dB)", ylabel="Accuracy (%)", ylim=(0, 102))
    axis.grid(axis="y", alpha=0.3, linewidth=0.5)
    legend(figure, [*marks.values()], [*marks])
    return Drawing(
        "snr", "Accuracy under white noise: mean and standard deviation over seeds.", figure
    )


def _by_seed(results: pd.DataFrame, test: str) -> Drawing:
    figure, (axis,) = panels([""], COLUMN, 1.9)
    marks = {
        name: axis.plot(rows["seed"], 100 * rows["accuracy"], linewidth=0.6, **series(number))[0]
        for (number, name), rows in results.groupby(["number", "variant"])
    }
    axis.set(xlabel="Seed", ylabel="Accuracy (%)", ylim=_percent_range(results["accuracy"]))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, [*marks.values()], [*marks])
    return Drawing("seeds", f"The test accuracy of each seed ({test}).", figure)


def _sensor_weights(
    results: pd.DataFrame, weights: list[str], lettering: Lettering
) -> Iterator[Drawing]:
    means = results.groupby(["variant", "test"], sort=False)[weights].mean().dropna(how="all")
    if not len(means):
        return
    variants, tests = (means.index.unique(level) for level in ("variant", "test"))
    width, height = COLUMN if len(variants) == 1 else PAGE, 0.55 + 0.18 * len(tests)
    figure, axes = panels(variants, width, height, extra=0.25, sharex=True, sharey=True)
    for axis, variant in zip(axes, variants, strict=True):
        shares = means.loc[variant].reindex(tests).fillna(0).to_numpy()
        starts = shares.cumsum(1) - shares
        bars = [
            axis.barh(range(len(tests)), share, left=start, color=series(index)["color"])
            for index, (share, start) in enumerate(zip(shares.T, starts.T, strict=True))
        ]
        axis.set_xlabel("Weight")
    axes[0].set_yticks(range(len(tests)), [lettering.shown(labels.readable(x)) for x in tests])
    axes[0].set_ylim(len(tests) - 0.4, -0.6)
    legend(figure, bars, [lettering.shown(name.removeprefix("weight_")) for name in weights])
    caption = "The weight that the fusion gives each sensor: the mean over windows and seeds."
    yield Drawing("sensor_weights", caption, figure)
