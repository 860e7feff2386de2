"""Figures of training and of the scores."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from gearjax.report.style import Drawing, Subject, colour, panels, series
from gearjax.runs.model import StoredModel


def draw(
    subject: Subject,
    model: StoredModel,
    results: pd.DataFrame,
    summary: pd.DataFrame,
) -> Iterator[Drawing]:
    """`model` is the one shown in detail, and `subject` names it."""
    results = results.dropna(subset="accuracy")
    if len(results):
        yield _boxes(results)
        if results["test"].str.startswith("noise_").any():
            yield _against_snr(summary)
        yield _by_seed(results[results["test"] == results["test"].iloc[0]])
    predictions = next(iter(model.scores.values())).predictions
    if (finite := predictions[:, 0] >= 0).any():
        yield _curves(subject, model.history.values[finite])
        yield _confusion(subject, model.tested.label, predictions[finite])


def _percent_range(accuracy: pd.Series) -> tuple[float, float]:
    """Limits that never run far past 100, even when all seeds tie."""
    margin = max(5 * np.ptp(accuracy), 0.2)
    return 100 * accuracy.min() - 2 * margin, 100 * accuracy.max() + margin


def _boxes(results: pd.DataFrame) -> Drawing:
    variants, tests = list(results["variant"].unique()), results.groupby("test", sort=False)
    figure, axes = panels(len(tests), 1 + 0.28 * len(variants), sharey=True)
    for axis, (test, rows) in zip(axes, tests, strict=True):
        scores = [100 * rows.loc[rows["variant"] == name, "accuracy"] for name in variants]
        axis.boxplot(
            scores,
            orientation="horizontal",
            widths=0.6,
            showfliers=False,
            manage_ticks=False,
            medianprops=dict(color="black"),
        )
        for index, own in enumerate(scores):
            axis.plot(own, [index + 1] * len(own), linestyle="", markersize=4, **series(index))
        axis.set(
            title=test,
            xlabel="Accuracy (%)",
            xlim=_percent_range(rows["accuracy"]),
            ylim=(len(variants) + 0.6, 0.4),
        )
        axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes[0].set_yticks(np.arange(len(variants)) + 1, variants)
    return Drawing("variants", "Test accuracy by variant; each mark is a seed.", figure)


def _against_snr(summary: pd.DataFrame) -> Drawing:
    levels = summary["test"].str.extract(r"^noise_(.+)db$")[0].astype(float)
    ticks = sorted(levels.dropna().unique())
    beyond = ticks[-1] + max(3, (ticks[-1] - ticks[0]) / 4)  # where the clean test stands
    points = summary.assign(snr=levels.mask(summary["test"] == "clean", beyond)).dropna(
        subset="snr"
    )
    figure, (axis,) = panels(1, 3.6)
    variants, marks = points.groupby("variant", sort=False), []
    for index, (_, rows) in enumerate(variants):
        rows = rows.sort_values("snr")
        marks.append(
            axis.errorbar(
                rows["snr"],
                100 * rows["mean"],
                100 * rows["std"].fillna(0),
                capsize=2,
                **series(index),
            )
        )
    axis.set_xticks([*ticks, beyond], [*(f"{x:g}" for x in ticks), "clean"])
    axis.set(xlabel="SNR of the test windows (dB)", ylabel="Accuracy (%)", ylim=(0, 102))
    axis.grid(axis="y", alpha=0.3)
    figure.legend(marks, [name for name, _ in variants], loc="outside right center")
    return Drawing(
        "snr", "Accuracy under white noise: mean and standard deviation over seeds.", figure
    )


def _by_seed(results: pd.DataFrame) -> Drawing:
    figure, (axis,) = panels(1, 2.8)
    variants = results.groupby("variant", sort=False)
    marks = [
        axis.plot(rows["seed"], 100 * rows["accuracy"], linewidth=0.6, **series(index))[0]
        for index, (_, rows) in enumerate(variants)
    ]
    axis.set(xlabel="Seed", ylabel="Accuracy (%)", ylim=_percent_range(results["accuracy"]))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(marks, [name for name, _ in variants], loc="outside right center")
    return Drawing("seeds", f"Accuracy of each seed on the {results['test'].iloc[0]} test.", figure)


def _curves(subject: Subject, history: np.ndarray) -> Drawing:
    """`history` is (seeds, epochs, 4): loss and accuracy, of training and then of validation."""
    history = history * [1, 100, 1, 100]
    epochs = np.arange(history.shape[1]) + 1
    figure, axes = panels(2, 2.8)
    for column, (axis, label) in enumerate(zip(axes, ["Loss", "Accuracy (%)"], strict=True)):
        for index, split in enumerate(["training", "validation"]):
            values = history[..., 2 * index + column]
            if np.isfinite(values).any():
                axis.plot(epochs, values.mean(0), label=split, markersize=2, **series(index))
                axis.fill_between(
                    epochs,
                    values.min(0),
                    values.max(0),
                    color=colour(index),
                    alpha=0.2,
                    linewidth=0,
                )
        axis.set(xlabel="Epoch", ylabel=label)
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[0].legend(loc="upper right")
    return Drawing(
        "curves",
        f"Training of {subject.variant}, by its softmax: mean and range over seeds.",
        figure,
    )


def _confusion(subject: Subject, labels: np.ndarray, predictions: np.ndarray) -> Drawing:
    """`labels` are (windows,), and `predictions` (seeds, windows)."""
    classes = subject.classes
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (labels, predictions), 1)
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure, (axis,) = panels(1, min(2.6 + 0.25 * len(classes), 9))
    shown = axis.imshow(shares, "Blues", vmin=0, vmax=100, interpolation="none")
    for row, column in np.argwhere(counts) if len(classes) <= 20 else ():
        share = shares[row, column]
        ink = "white" if share > 55 else "black"
        axis.text(column, row, f"{share:.1f}", ha="center", va="center", color=ink, size=7)
    axis.set_xticks(range(len(classes)), classes, rotation=40, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(len(classes)), classes)
    axis.set(xlabel="Predicted class", ylabel="True class")
    figure.colorbar(
        shown, cax=axis.inset_axes((1.04, 0, 0.04, 1)), label="Share of the true class (%)"
    )
    caption = f"Confusion of {subject.variant} on the {subject.fold} test, over all seeds."
    return Drawing("confusion", caption, figure)
