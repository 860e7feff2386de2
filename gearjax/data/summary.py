"""Describes how the files were read and split: briefly for a run, and in full for a dry run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gearjax.data import rates
from gearjax.data.assembly import Dataset
from gearjax.data.splits import Fold

_MOST_NOTES = 6


def overview(name: str, dataset: Dataset, fold: Fold) -> Iterator[str]:
    """The sensors, the rate, the notes and the table of classes."""
    rate = f"{dataset.sample_rate:g} Hz" if dataset.sample_rate else "sampling rate unknown"
    if dataset.sample_rate and dataset.source_rates != (dataset.sample_rate,):
        rate += f" (from {', '.join(f'{x:g}' for x in dataset.source_rates)} Hz)"
    if dataset.strides:
        rate = f"{rates.listed(rates.of_sensors(dataset.recordings[0]))} Hz"
    if side := dataset.recordings[0].side:
        rate += f"; side inputs {', '.join(side)}"
    yield f"Data: {name}, sensors {', '.join(dataset.sensors)}, {rate}"
    yield from notes(dataset)
    yield class_table(dataset, fold).to_string(index=False)


def sizes(dataset: Dataset, fold: Fold, window: int) -> str:
    """How many windows each split has, and how many of them do not overlap."""
    return ", ".join(
        f"{split} {len(part)} ({part.disjoint(window, dataset.places)} disjoint)"
        for split, part in fold.all_parts.items()
    )


def class_table(dataset: Dataset, fold: Fold) -> pd.DataFrame:
    """Recordings, duration and windows of each class."""
    rate, rows = dataset.sample_rate, []
    for label, name in enumerate(fold.classes):
        own = {split: part.recording[part.label == label] for split, part in fold.parts.items()}
        used = np.unique(np.concatenate(list(own.values())))
        samples = sum(dataset.recordings[index].signal.shape[1] for index in used)
        duration = f"{samples / rate:.1f} s" if rate else f"{samples} samples"
        counts = {split: len(recordings) for split, recordings in own.items()}
        rows.append({"class": name, "recordings": len(used), "duration": duration} | counts)
    return pd.DataFrame(rows)


def notes(dataset: Dataset) -> list[str]:
    """What a user may not expect: columns left out, a narrower band, and shared samples."""
    columns: dict[str, dict[str, None]] = defaultdict(dict)  # why: the names, each once
    for recording in dataset.recordings:
        for name, why in recording.left_out:
            columns[why.partition(" (")[0]][name] = None  # without each file's own detail
    lines = [f"Left out: {_listed(list(names))} ({why})" for why, names in columns.items()]
    if len(lines) > _MOST_NOTES:
        lines[_MOST_NOTES:] = ["More was left out; --dry-run lists it all."]
    if dataset.band:
        lines.append(f"The rates differ, so only the band below {dataset.band:.0f} Hz is kept.")
    if dataset.levelled:
        lines.append(
            "The classes differ in sampling rate, and resampling made some quieter. So that this "
            "cannot give the class away, every recording is scaled to the same loudness."
        )
    if dataset.places:
        names = [dataset.recordings[index].name for index in dataset.places]
        lines.append(f"These recordings share samples with others: {_listed(names)}.")
    return lines


def files(dataset: Dataset, folds: Sequence[Fold]) -> Iterator[str]:
    """Lines that give each recording's class, rate, sensors, other columns and split."""
    counts = [
        {split: Counter(part.recording.tolist()) for split, part in fold.all_parts.items()}
        for fold in folds
    ]
    for index, (x, origin) in enumerate(zip(dataset.recordings, dataset.origins, strict=True)):
        rate = f"{origin.sample_rate:g} Hz" if origin.sample_rate else "rate unknown"
        condition = f", condition {x.condition}" if x.condition else ""
        label = f"class {x.label}" if x.label else "unlabelled"
        yield f"{x.name}: {label}{condition}, {rate}"
        yield f"  sensors: {', '.join(origin.sensors)}"
        for name, why in x.left_out:
            yield f"  left out: {name} ({why})"
        if index in dataset.places and (first := dataset.places[index].timeline) != index:
            yield f"  cut from the same recording as {dataset.recordings[first].name}"
        for fold, splits in zip(folds, counts, strict=True):
            used = [f"{split} {count[index]}" for split, count in splits.items() if count[index]]
            yield f"  windows in {fold.name}: {', '.join(used) or 'none'}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NOTES} more" if len(names) > _MOST_NOTES else ""
    return ", ".join(names[:_MOST_NOTES]) + more
