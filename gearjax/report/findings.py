"""The numbers of one run or of several, from which all tables and figures are made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from gearjax.evaluation.evaluate import METRICS, VALIDATION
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


@dataclass(frozen=True)
class Findings:
    """A transfer is there twice: as a test for each pair of conditions, and as their mean."""

    reference: str
    by_fold: pd.DataFrame  # a row for each key, fold and seed
    results: pd.DataFrame  # a row for each key and seed
    summary: pd.DataFrame  # a row for each key
    tested: dict[Key, TestedWindows]
    extras: list[str]  # the metrics that only some tests or models have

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
        summary["chosen"] = statistics.chosen(summary, KEY[:3])
        extras = [x for x in metric_columns(results) if x not in (*METRICS, *VALIDATION)]
        return cls(reference, by_fold, results, summary, tested, extras)

    @property
    def published(self) -> pd.DataFrame:
        """The summary as users get it, in `run.summary` and `tables/summary.csv`."""
        return self.summary.drop(columns=["is_pair", "is_perturbed"])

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
    rows = model.result_rows
    rows = rows.assign(
        variant=variant,
        data=data,
        fold=model.entry.fold,
        test_set=data_names.test_set(model, data),
        stored_as=rows["test"],
        is_pair=False,
        is_perturbed=rows["test"] != next(iter(model.scores)),
    )
    if mean := labels.mean_over_pairs(model.entry.fold):
        return pd.concat([rows.assign(test=mean), rows.assign(test=model.entry.fold, is_pair=True)])
    return rows


def _summary(rows: pd.DataFrame, tested: dict[Key, TestedWindows], reference: str) -> pd.DataFrame:
    """Summarises the result rows of one test."""
    firsts = rows.drop_duplicates("variant").set_index("variant", drop=False)
    by_variant = {key[-1]: tested[Key(*key)] for key in firsts[KEY].to_numpy()}
    summary = statistics.compare(rows, by_variant, reference)
    return summary.join(firsts[["is_pair", "is_perturbed"]], on="variant")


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
