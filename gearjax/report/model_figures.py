"""Figures of one variant: its training curves, its confusion matrix and its t-SNE maps."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from gearjax.report.style import COLUMN, PAGE, Drawing, Subject, colour, legend, panels, series
from gearjax.runs.stored import StoredModel


def draw(subject: Subject, folds: Sequence[StoredModel]) -> Iterator[Drawing]:
    """Yields the first fold's curves, and the confusion over all `folds` of one protocol."""
    counts = np.zeros((len(subject.classes), len(subject.classes)))
    for model in folds:
        predictions, metrics = model.own_scores
        # The folds have the same classes, but perhaps in another order.
        places = np.array([*map(folds[0].card.classes.index, model.card.classes)])
        sound = predictions[np.isfinite(metrics["accuracy"])]
        np.add.at(counts, (places[model.tested.label], places[sound]), 1)
    if (finite := np.isfinite(folds[0].own_scores.metrics["accuracy"])).any():
        yield _curves(subject, folds[0].history.values[finite])
        yield _confusion(subject, counts, len(folds))


def _curves(subject: Subject, history: np.ndarray) -> Drawing:
    """`history` is (seeds, epochs, 4): loss and accuracy, of training and then of validation."""
    history = history * [1, 100, 1, 100]
    epochs = np.arange(history.shape[1]) + 1
    figure, axes = panels(["Loss", "Accuracy (%)"], COLUMN, 1.6)
    marks = {}
    for column, axis in enumerate(axes):
        for index, split in enumerate(["training", "validation"]):
            values = history[..., 2 * index + column]
            if np.isfinite(values).any():
                line = series(index) | dict(markersize=1.5, linewidth=0.8)
                (marks[split],) = axis.plot(epochs, values.mean(0), **line)
                band = dict(color=colour(index), alpha=0.2, linewidth=0)
                axis.fill_between(epochs, values.min(0), values.max(0), **band)
        axis.set_xlabel("Epoch")
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    legend(figure, [*marks.values()], [*marks])
    caption = (
        f"Training of {subject.variant}, scored by the network's own softmax. Lines show the mean "
        "over seeds, and bands their range."
    )
    return Drawing("curves", caption, figure)


def _confusion(subject: Subject, counts: np.ndarray, folds: int) -> Drawing:
    """`counts` are (true classes, predicted classes)."""
    classes = subject.classes
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    width = COLUMN if len(classes) <= 10 else PAGE
    figure, (axis,) = panels([""], width, 0.8 * width)
    edges = np.arange(len(classes) + 1) - 0.5
    shown = axis.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=100)
    layout = ".1f" if len(classes) <= 6 else ".0f"
    for row, column in np.argwhere(counts) if len(classes) <= 20 else ():
        share = shares[row, column]
        text = "<1" if share < 1 and layout == ".0f" else format(share, layout)
        ink = "white" if share > 55 else "black"
        axis.text(column, row, text, ha="center", va="center", color=ink, size=7, in_layout=False)
    axis.set_xticks(range(len(classes)), classes, rotation=40, ha="right", rotation_mode="anchor")
    axis.set_yticks(range(len(classes)), classes)
    axis.set(xlabel="Predicted class", ylabel="True class", ylim=edges[[-1, 0]])
    figure.colorbar(shown, label="Share of the true class (%)", ticks=[0, 50, 100], aspect=30)
    over = f"all seeds and {folds} folds" if folds > 1 else f"all seeds ({subject.fold})"
    return Drawing("confusion", f"Confusion matrix of {subject.variant}, over {over}.", figure)


def maps(subject: Subject, exhibits: dict[str, np.ndarray]) -> Drawing:
    titles = [
        "before the network" if x == "input" else f"after the {x}" for x in exhibits["stages"]
    ]
    for place, sensor in enumerate(exhibits.get("map_sensors", ())):
        if sensor >= 0:
            titles[place] = f"sensor {subject.sensors[sensor]},\n{titles[place]}"
    width = COLUMN if len(titles) <= 2 else PAGE
    figure, axes = panels(titles, width, 1.8)
    for axis, points in zip(axes, exhibits["maps"], strict=True):
        marks = []
        for index in range(len(subject.classes)):
            own = points[exhibits["map_labels"] == index]
            marks += axis.plot(*own.T, linestyle="", markersize=2.2, mew=0, **series(index))
        axis.set(xticks=[], yticks=[])
    legend(figure, marks, subject.classes, markerscale=2)
    caption = (
        f"t-SNE maps of test windows at each stage of {subject.variant}, for one seed. Points "
        "that lie close together are alike at that stage. The axes have no unit."
    )
    return Drawing("tsne", caption, figure)
