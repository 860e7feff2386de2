"""The numbers of one run or of several, from which all tables and figures are made."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gearjax.config import dotted
from gearjax.config.sections import METHOD_KEYS
from gearjax.evaluation.evaluate import METRICS, VALIDATION
from gearjax.models import layout
from gearjax.report import data_names, labels, statistics
from gearjax.report.intervals import TestedWindows
from gearjax.runs.run import Run, mean_over_folds, metric_columns
from gearjax.runs.stored import StoredModel


class Key(NamedTuple):
    """Names a row of the summary."""

    data: str
    split: str
    test: str
    variant: str


KEY = list(Key._fields)
_USUAL = (*METRICS, "balanced_accuracy")


@dataclass(frozen=True)
class Findings:
    """Some tests are there twice: in parts, for each pair of conditions or each failed sensor, and
    as the mean of those."""

    reference: str
    by_fold: pd.DataFrame  # a row for each key, fold and seed
    results: pd.DataFrame  # a row for each key and seed
    summary: pd.DataFrame  # a row for each key
    tested: dict[Key, TestedWindows]
    extras: list[str]  # the metrics that only some tests or models have
    settings: pd.DataFrame  # as text by variant, for the keys in which the variants differ
    sensors: dict[str, frozenset[str]]  # of the variants that are the reference on some sensors

    @classmethod
    def of(cls, *runs: Run, reference: str | None = None) -> "Findings":
        models = [run.scored_models() for run in runs]
        data = data_names.of_models(models)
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

        tested = {key: TestedWindows.of(each) for key, each in folds.items()}
        # One run compares every variant with its reference. Joined runs compare within a dataset.
        groups = results.groupby(["test"] if len(runs) == 1 else KEY[:3], sort=False)
        summary = pd.concat([_summary(rows, tested, reference) for _, rows in groups])
        summary = summary.reset_index(drop=True)
        is_choice = any(run.manifest.config.goal == "choose" for run in runs)
        summary["chosen"] = statistics.chosen(summary, KEY[:3]) & is_choice
        extras = [x for x in metric_columns(results) if x not in (*_USUAL, *VALIDATION)]
        firsts = {
            own_names[x.entry.variant]: x
            for own_models, own_names in zip(models, names, strict=True)
            for x in own_models[::-1]
        }
        about = _differing_settings(firsts), _sensor_subsets(runs[0], firsts)
        return cls(reference, by_fold, results, summary, tested, extras, *about)

    @property
    def published(self) -> pd.DataFrame:
        """The summary as users get it, in `run.summary` and `tables/summary.csv`."""
        return self.summary.drop(columns=["is_part", "is_perturbed"])

    @property
    def headline(self) -> pd.DataFrame:
        """The summary without the parts of tests, whose means stand for them."""
        return self.summary[~self.summary["is_part"]]

    def sensor_worth(self) -> pd.DataFrame:
        """Accuracies from 0 to 1 by sensor, on the first test. What the run cannot say is NaN.

        `alone` is that of a model of the sensor alone. `added` is the mean gain of each model over
        one that lacks only this sensor. `lost` is what the reference loses if the sensor fails.
        """
        means = self.summary.groupby(["test", "variant"], sort=False)["mean"].mean()
        first = self.headline["test"].iloc[0]
        scores = {own: means.get((first, name), np.nan) for name, own in self.sensors.items()}
        rows = {}
        for sensor in sorted(frozenset().union(*scores)):
            gains = [
                x - scores[own - {sensor}]
                for own, x in scores.items()
                if sensor in own and own - {sensor} in scores
            ]
            whole, failed = (
                means.get((x, self.reference), np.nan) for x in ("clean", f"lost_{sensor}")
            )
            alone = scores.get(frozenset([sensor]), np.nan) if len(scores) > 1 else np.nan
            rows[sensor] = alone, np.mean(gains or np.nan), whole - failed
        return pd.DataFrame(rows, ["alone", "added", "lost"]).T

    def chosen_by_fold(self, data: str, split: str, test: str) -> float | None:
        """The test accuracy if each fold chooses a variant by its own validation set.

        One fold's validation set is another's test set, so their mean has seen the test.
        """
        rows = self.by_fold[(self.by_fold[KEY[:3]] == [data, split, test]).all(axis=1)]
        scores = ["accuracy", *rows.columns.intersection(VALIDATION)]
        means = rows.groupby(["fold", "variant"], sort=False)[scores].mean().reset_index()
        winners = means[statistics.chosen(means, ["fold"])]
        return winners["accuracy"].mean() if len(winners) > 1 else None


class SummarisedRun(Run):
    """What `gearjax.run` returns: a run directory, with its statistics too."""

    @property
    def summary(self) -> pd.DataFrame:
        """The rows of `tables/summary.csv`: each test and variant, with its interval and p."""
        return Findings.of(self).published

    def _repr_html_(self) -> str | None:
        """A notebook shows the main columns of the summary, with accuracies in %."""
        if not self.models():
            return None
        table = self.summary.set_index(["test", "variant"])
        percent = 100 * table[["validation_accuracy", "mean", "std", "test_low", "test_high"]]
        others = table[["covers", "same_recordings", "p_holm", "loss", "macro_f1", "seeds"]]
        return percent.rename(columns={"mean": "accuracy"}).join(others).round(3).to_html(na_rep="")


def _rows(model: StoredModel, data: str, variant: str) -> pd.DataFrame:
    rows = model.result_rows()
    rows = rows.assign(
        variant=variant,
        data=data,
        fold=model.entry.fold,
        test_set=data_names.test_set(model, data),
        stored_as=rows["test"],
        is_part=False,
        is_perturbed=rows["test"] != next(iter(model.scores)),
    )
    if mean := labels.mean_of(model.entry.fold):
        return pd.concat([rows.assign(test=mean), rows.assign(test=model.entry.fold, is_part=True)])
    of_a_sensor = [f"{state}_{x}" for state in ("lost", "noisy") for x in model.card.sensors]
    parts = rows["test"].isin(of_a_sensor)
    means = rows[parts].assign(test=rows.loc[parts, "test"].map(labels.mean_of))
    return pd.concat([rows[~parts], means, rows[parts].assign(is_part=True)])


def _differing_settings(models: dict[str, StoredModel]) -> pd.DataFrame:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(text, value))
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    rows = {name: dotted.flatten(model.entry.settings) for name, model in models.items()}
    texts = {name: {key: text(x) for key, x in row.items()} for name, row in rows.items()}
    table = pd.DataFrame(texts).T
    return table[
        [x for x in table if x.startswith((*METHOD_KEYS, "data.")) and table[x].nunique() > 1]
    ]


def _sensor_subsets(run: Run, models: dict[str, StoredModel]) -> dict[str, frozenset[str]]:
    """The sensors of the reference, and of each variant that a name with {sensor} stands for."""
    templates = [x.split("{sensor}") for x in run.manifest.config.variants if "{sensor}" in x][:1]
    patterns = [".+".join(map(re.escape, parts)) for parts in templates]
    subsets = {}
    for name, model in models.items():
        if name == run.reference or any(re.fullmatch(x, name) for x in patterns):
            used = layout.of(model.entry.settings.model, model.card.sensors).sensors
            subsets[name] = frozenset(model.card.sensors[x] for x in used)
    return subsets


def _summary(rows: pd.DataFrame, tested: dict[Key, TestedWindows], reference: str) -> pd.DataFrame:
    """Summarises the result rows of one test."""
    firsts = rows.drop_duplicates("variant").set_index("variant", drop=False)
    by_variant = {key[-1]: tested[Key(*key)] for key in firsts[KEY].to_numpy()}
    summary = statistics.compare(rows, by_variant, reference)
    return summary.join(firsts[["is_part", "is_perturbed"]], on="variant")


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
        marks = data_names.numbered([run.directory.resolve().name for run in runs])
    names = [{x.entry.variant: x.entry.variant for x in each} for each in models]
    for key, met in meetings.items():
        for run in met if len(met) > 1 else ():
            names[run][key.variant] = f"{key.variant} ({marks[run]})"
    return names
