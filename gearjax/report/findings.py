"""The numbers of one run or of several, from which all tables and figures are made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gearjax.evaluation.evaluate import METRICS, VALIDATION
from gearjax.report import intervals, labels, origins, statistics
from gearjax.report.intervals import Sample
from gearjax.runs.run import Run, mean_over_folds, metric_columns
from gearjax.runs.stored import StoredModel


class Key(NamedTuple):
    """Names a row of the summary."""

    data: str
    split: str
    test: str
    variant: str


KEY = list(Key._fields)


@dataclass(frozen=True)
class Findings:
    """A transfer is there twice: as a test for each pair of conditions, and as their mean."""

    reference: str
    by_fold: pd.DataFrame  # a row for each key, fold and seed
    results: pd.DataFrame  # a row for each key and seed
    summary: pd.DataFrame  # a row for each key
    samples: dict[Key, Sample]
    extras: list[str]  # the metrics that only some tests or models have

    @classmethod
    def of(cls, *runs: Run, reference: str | None = None) -> "Findings":
        models = [run.scored_models() for run in runs]
        data = origins.data_names(models)
        names = _variant_names(runs, models, data)
        reference = reference or names[0].get(runs[0].reference, runs[0].reference)

        tables, folds = [], defaultdict(list)
        for own_models, own_data, own_names in zip(models, data, names, strict=True):
            for model, source in zip(own_models, own_data, strict=True):
                rows = _rows(model, source, own_names[model.entry.variant])
                tables.append(rows)
                for row in rows[rows["seed"] == 0].itertuples():
                    key = Key(row.data, row.split, row.test, row.variant)
                    folds[key].append((model, row.stored_as))
        by_fold = pd.concat(tables, ignore_index=True)
        results = mean_over_folds(by_fold, KEY)
        test_sets = by_fold.groupby(KEY)["test_set"].agg(lambda x: " ".join(sorted(set(x))))
        results = results.drop(columns="test_set").join(test_sets, on=KEY)

        samples = {key: Sample.of(each) for key, each in folds.items()}
        # One run compares all with its reference; several runs, only those of one dataset.
        parts = (
            [results] if len(runs) == 1 else [x for _, x in results.groupby(KEY[:2], sort=False)]
        )
        summary = pd.concat([statistics.summarise(x, reference) for x in parts], ignore_index=True)
        summary = summary.join(_evidence(results, samples), on=KEY)
        summary["chosen"] = statistics.chosen(summary, KEY[:3])
        extras = [x for x in metric_columns(results) if x not in (*METRICS, *VALIDATION)]
        return cls(reference, by_fold, results, summary, samples, extras)

    @property
    def headline(self) -> pd.DataFrame:
        """The summary without the single transfers, whose mean stands for them."""
        return self.summary[~self.summary["is_pair"]]

    def chosen_by_fold(self, data: str, split: str, test: str) -> float | None:
        """The test accuracy if each fold chooses a variant by its own validation set.

        One fold's validation set is another's test set, so their mean has seen the test.
        """
        rows = self.by_fold[(self.by_fold[KEY[:3]] == [data, split, test]).all(axis=1)]
        scores = ["accuracy", "validation_accuracy", "validation_loss"]
        means = rows.groupby(["fold", "variant"], sort=False)[scores].mean().reset_index()
        winners = means[statistics.chosen(means, ["fold"])]
        return winners["accuracy"].mean() if len(winners) > 1 else None


def _rows(model: StoredModel, data: str, variant: str) -> pd.DataFrame:
    rows = model.result_rows()
    rows = rows.assign(
        variant=variant,
        data=data,
        fold=model.entry.fold,
        test_set=origins.test_set(model, data),
        stored_as=rows["test"],
        is_pair=False,
        is_perturbed=rows["test"] != next(iter(model.scores)),
    )
    if mean := labels.mean_over_pairs(model.entry.fold):
        return pd.concat([rows.assign(test=mean), rows.assign(test=model.entry.fold, is_pair=True)])
    return rows


def _evidence(results: pd.DataFrame, samples: dict[Key, Sample]) -> pd.DataFrame:
    """By key: how much was tested, and the interval that follows."""
    lines = []
    for key, rows in results.groupby(KEY, sort=False):
        sample = samples[Key(*key)]
        low, high = intervals.over_both(rows["accuracy"].dropna().to_numpy(), sample)
        counts = dict(windows=sample.disjoint(), recordings=len(np.unique(sample.recording)))
        kinds = rows[["is_pair", "is_perturbed"]].iloc[0].to_dict()
        lines.append(Key(*key)._asdict() | dict(test_low=low, test_high=high) | counts | kinds)
    return pd.DataFrame(lines).set_index(KEY)


def _variant_names(
    runs: Sequence[Run], models: list[list[StoredModel]], data: list[list[str]]
) -> list[dict[str, str]]:
    """For each run. Variants of one name are one method, unless they meet in a test."""
    meetings = defaultdict(set)
    for run, (own_models, own_data) in enumerate(zip(models, data, strict=True)):
        for model, source in zip(own_models, own_data, strict=True):
            for test in model.scores:
                key = Key(source, model.entry.settings.data.split, test, model.entry.variant)
                meetings[key].add(run)

    marks = [run.manifest.config.name for run in runs]
    if any(len({marks[run] for run in met}) < len(met) for met in meetings.values()):
        marks = origins.numbered([run.directory.resolve().name for run in runs])
    names = [{x.entry.variant: x.entry.variant for x in each} for each in models]
    for key, met in meetings.items():
        for run in met if len(met) > 1 else ():
            names[run][key.variant] = f"{key.variant} ({marks[run]})"
    return names
