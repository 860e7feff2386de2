"""Sets of examples: windows that the user has cut, one a row, and the labels that go with them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gearjax.config.sections import ReadOptions
from gearjax.data.recording import Channels, is_one_hot, key, unnamed
from gearjax.data.splits import SPLIT_WORDS
from gearjax.errors import InputError
from gearjax.io import label_columns, names
from gearjax.io.column import SHORTEST, Column, as_text, is_signal, is_whole, rises
from gearjax.runtime.limits import MIN_WINDOW

LAYOUT_FIX = (
    f"Set {key('layout')} to rows if each row or variable is an example, or to sensors if they "
    "were all recorded together."
)
_MOST_SENSORS = 64
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes", "onehot"}
_SAMPLE_WORDS = {"x", "data", "signal", "signals", "samples", "windows", "features", "inputs"}

Arrays = dict[str, np.ndarray]


class Examples(NamedTuple):
    """Arrays that have one example in each row."""

    name: str  # tells it from the file's other sets; empty if there are none
    signals: Arrays  # each is (examples, time), or has a third axis of sensors
    labels: np.ndarray | None = None  # (examples,)


def find(source: str, arrays: Arrays, options: ReadOptions) -> tuple[list[Examples], Arrays]:
    """The sets of examples among a file's arrays, and the arrays that are left.

    Arrays hold examples if labels for their rows lie beside them, or if `layout` says so.
    """
    labels = {} if options.layout == "sensors" else _label_arrays(arrays, options)
    signals = {name: x for name, x in arrays.items() if is_signal(x)}
    paired: dict[str, Arrays] = defaultdict(dict)
    for name in [x for x in signals if x not in labels]:
        if found := _fitting_labels(name, signals[name], labels, options):
            paired[found[0]][name] = found[1]
    used = {*paired, *(name for own in paired.values() for name in own)}
    sets = [Examples("", own, labels[label]) for label, own in paired.items()]
    if len(sets) > 1:  # x_train and x_test hold the same sensor
        sets = [
            Examples(min(own), {_without_split(name): x for name, x in own.items()}, own_labels)
            for _, own, own_labels in sets
        ]
    if not sets and options.layout == "rows":
        # The rows of matrices are the examples. Without such matrices, each variable is one.
        matrices = {name: x for name, x in signals.items() if max([0, *x.shape[1:]]) >= SHORTEST}
        whole = {name: x[None] for name, x in signals.items() if x.ndim > 1 or not rises(x, 200)}
        if len(whole) == 1 and next(iter(whole.values())).ndim > 2:  # one (time, sensors) matrix
            whole = {}
        used = {*(matrices or whole)}
        for name, x in (matrices or whole).items():
            for label in labels if matrices else ():
                raise count_mismatch(f"{source}: {name}", len(x), label, len(labels[label]))
            rows, own_labels = _label_in_column(source, x, options) if matrices else (x, None)
            own = ("", {name: rows}) if len(used) == 1 else (name, {"": rows})
            sets.append(Examples(*own, own_labels))
    return sets, {name: x for name, x in arrays.items() if name not in used}


def recordings(
    source: str, examples: Examples, others: Arrays, read: Callable[[Arrays], Channels]
) -> Iterator[Channels]:
    """A recording for each example. `others` are the file's other arrays, such as its rate.

    `read` is called on one example, the one with the widest swing, to decide which channels are
    sensors. That decision holds for all examples.
    """
    stacks = [x for name, array in examples.signals.items() for x in by_sensor(source, name, array)]
    titles = [name.rpartition(".")[2] for name, _ in stacks]
    if not all(titles) or len(set(titles)) < len(titles):
        titles = list(unnamed(len(titles)))
    rows = {name: x.astype("f4", copy=False) for name, (_, x) in zip(titles, stacks, strict=True)}
    count = len(stacks[0][1])
    unused = {name: x for name, x in others.items() if x.ndim > 1 or x.shape == (count,)}
    shared = {name: x for name, x in others.items() if name not in unused}
    liveliest = np.min([np.ptp(x, axis=1) for x in rows.values()], 0).argmax()
    first = read({name: x[liveliest] for name, x in rows.items()} | shared)
    left_out = first.left_out | dict.fromkeys(unused, "neither labelled examples nor their labels")

    labels = [""] * count if examples.labels is None else label_texts(source, examples.labels)
    splits = [split_of(examples.name)] * count
    for words in (x for x in unused.values() if x.ndim == 1 and x.dtype.kind in "OU"):
        if all(said := [SPLIT_WORDS.get(as_text(x).lower(), "") for x in words]):
            splits = said
    for row in range(count):
        yield replace(
            first,
            samples={
                name: rows[name][row] if name in rows else x for name, x in first.samples.items()
            },
            left_out=left_out,
            part=f"{examples.name} row {row + 1}".strip() if count > 1 else examples.name,
            label=labels[row],
            split=splits[row],
            is_example=True,
        )


def by_sensor(source: str, name: str, rows: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each sensor's name and (examples, time). Of an example's two axes, the longer is time."""
    if rows.ndim == 2:
        return [(name, rows)]
    if rows.ndim > 3 or min(rows.shape[1:]) > _MOST_SENSORS:
        raise InputError(f"{source}: {unclear_shape(name, rows.squeeze())}")
    sensors = np.moveaxis(rows, 2 if rows.shape[1] > rows.shape[2] else 1, 0)
    return [(name and f"{name}_{i}", x) for i, x in enumerate(sensors)]


def unclear_shape(name: str, array: np.ndarray) -> str:
    return (
        f"{name or 'the array'} has shape {array.shape}. A recording has up to {_MOST_SENSORS} "
        "sensors; examples are (examples, time) or (examples, sensors, time), with a label for "
        f"each in y beside X, or in y.npy beside X.npy. {LAYOUT_FIX}"
    )


def count_mismatch(source: str, rows: int, labels: object, count: int) -> InputError:
    return InputError(
        f"{source} holds {rows} examples, but {labels} holds {count} labels. Give each example one."
    )


def as_labels(array: np.ndarray) -> np.ndarray:
    """Turns one-hot rows, or MATLAB's one-hot columns, into indices. Other arrays are unchanged."""
    return next((x.argmax(1) for x in (array, array.T) if is_one_hot(x)), array)


def label_texts(source: str, labels: np.ndarray) -> list[str]:
    texts = names.one_spelling(map(as_text, labels))
    if missing := [row for row, x in enumerate(texts, 1) if x in ("", "nan")]:
        raise InputError(f"{source}: example {missing[0]} has no label. Label it, or remove it.")
    return texts


def split_of(name: str) -> str:
    """The split in a name such as x_train or Ytest; empty if there is none."""
    return next((SPLIT_WORDS[x] for x in _words(name) if x in SPLIT_WORDS), "")


@lru_cache(2**14)
def names_labels(file_name: str) -> bool:
    """Whether a file's name, such as y_train or labels, says that it holds labels."""
    return not _LABEL_WORDS.isdisjoint(_words(file_name))


def subject(name: str) -> tuple[str, ...]:
    """The words that pair a file of samples with its labels: "train" for x_train and y_train."""
    neutral = _LABEL_WORDS | _SAMPLE_WORDS
    return tuple(SPLIT_WORDS.get(x, x) for x in _words(name) if x not in neutral)


def table_as_arrays(
    source: str, columns: Sequence[Column], options: ReadOptions
) -> tuple[Arrays, ReadOptions]:
    """Turns a table with one example a row into arrays, and adapts the options to those arrays.

    Columns such as x0, x1, ... and y0, y1, ... are the samples of the sensors x and y.
    """
    label = label_columns.given_position(source, [x.name for x in columns], options)
    by_stem = defaultdict(list)
    for at, x in enumerate(columns):
        is_index = at == 0 and x.numeric and np.array_equal(x.values, np.arange(len(x.values)))
        if x.numeric and at != label and not is_index:
            by_stem[re.sub(r"[\W\d_]+$", "", x.name)].append(x)
    sensors = {stem: own for stem, own in by_stem.items() if len(own) >= SHORTEST}
    sampled = {x for own in sensors.values() for x in own}
    for problem in (x.problem for x in columns if x in sampled and x.problem):
        raise InputError(f"{source} {problem}")
    arrays = {
        x.name or f"column {at + 1}": x.values for at, x in enumerate(columns) if x not in sampled
    }
    named = [x for name, x in arrays.items() if _is_label_name(name)]
    words = [x for name, x in arrays.items() if x.dtype == "O" and not names.says(name, "run")]
    if label is not None:
        arrays["label"] = columns[label].values
    elif options.label_column == "auto" and named and is_one_hot(np.transpose(named)):
        arrays["label"] = np.argmax(named, 0)
    elif options.label_column == "auto" and (named or words):
        arrays.setdefault("label", (named or words)[0])
    if "label" in arrays and options.label_column is not None:
        options = options.model_copy(update=dict(label_column="label"))
    stacked = {
        stem: np.stack([x.values for x in own], 1, dtype="f4") for stem, own in sensors.items()
    }
    return arrays | stacked, options


def _words(name: str) -> list[str]:
    """As `names.words`, but xtrain and testy are two words each."""
    splits = "|".join(SPLIT_WORDS)
    return names.words(re.sub(rf"(?i)^([xy])({splits})|^({splits})([xy])$", r"\1\3 \2\4", name))


def _without_split(name: str) -> str:
    return "_".join(x for x in _words(name) if x not in SPLIT_WORDS)


def _is_label_name(name: str) -> bool:
    leaf = name.rpartition(".")[2]
    return "y" in _words(leaf) or names.says(leaf, "label")


def _label_arrays(arrays: Arrays, options: ReadOptions) -> Arrays:
    """The arrays that may hold a label for each example, each as a vector."""
    given = options.label_column
    if given == "auto":
        found = {name: as_labels(x) for name, x in arrays.items() if _is_label_name(name)}
        # Text that never repeats may be the sensors' names, and fractions may be a signal.
        return {
            name: x
            for name, x in found.items()
            if x.ndim == 1
            and (len(set(x.tolist())) < len(x) or (x.dtype.kind in "iuf" and is_whole(x)))
        }
    return {
        name: as_labels(x)
        for name, x in arrays.items()
        if name.casefold() == str(given).casefold() and as_labels(x).ndim == 1
    }


def _fitting_labels(
    name: str, array: np.ndarray, labels: Arrays, options: ReadOptions
) -> tuple[str, np.ndarray] | None:
    """The name of the labels that fit an array best, and the array as (examples, ...)."""
    fitting = [x for x in labels if split_of(x) in (split_of(name), "") and array.ndim > 1]
    fitting.sort(key=lambda x: subject(x) != subject(name))
    for rows in (array, np.moveaxis(array, -1, 0)):  # MATLAB's examples are often its columns
        # Rows shorter than this are not examples: each holds one sample of every sensor, and the
        # labels then belong to single samples.
        least = SHORTEST if options.layout == "rows" else min(len(rows), MIN_WINDOW)
        for label in fitting:
            if len(rows) == len(labels[label]) and max(rows.shape[1:]) >= max(least, SHORTEST):
                return label, rows
    return None


def _label_in_column(
    source: str, rows: np.ndarray, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray | None]:
    """Takes the labels out of (examples, time), if the first or the last column holds them."""
    if rows.ndim > 2:
        return rows, None
    at = label_columns.given_position(source, [""] * rows.shape[1], options)

    def is_label(own: np.ndarray, samples: np.ndarray) -> bool:
        return is_whole(own) and (not is_whole(samples) or 2 * len({*own}) <= len({*samples}))

    if options.label_column == "auto":
        ends = [x for x, inner in ((0, 1), (-1, -2)) if is_label(rows[:, x], rows[:, inner])]
        if len(ends) > 1:
            raise InputError(
                f"{source}: both the first and the last column may hold the labels. Set "
                f"{key('label_column')} to 0 for the first, or to -1 for the last."
            )
        at = next(iter(ends), None)
    return (rows, None) if at is None else (np.delete(rows, at, 1), rows[:, at])
