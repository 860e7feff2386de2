"""Means, intervals and paired comparisons over seeds."""

import numpy as np
import pandas as pd
from scipy import stats

from gearjax.evaluation.evaluate import VALIDATION
from gearjax.report import intervals

_AVERAGED = ["loss", "macro_f1", "parameters", "train_seconds", *VALIDATION]


def summarise(results: pd.DataFrame, reference: str) -> pd.DataFrame:
    """A row for each test and variant. Accuracies are from 0 to 1; failed seeds are only counted.

    Differences are from the reference variant, paired by seed, for the variants that have its
    `test_set` (see `origins.test_set`). Holm's correction runs over those of one test. What one
    seed cannot give is NaN.
    """
    summaries = []
    for test, rows in results.groupby("test", sort=False):
        baseline = rows[rows["variant"] == reference].set_index("seed")
        lines = []
        for variant, own in rows.groupby("variant", sort=False):
            paired = set(own["test_set"]) == set(baseline["test_set"])
            differences = own.set_index("seed")["accuracy"] - baseline["accuracy"]
            lines.append(
                dict(test=test, variant=variant, **_describe(own))
                | _compare(differences if paired and variant != reference else differences[:0])
                | dict(data=own["data"].iloc[0], split=own["split"].iloc[0], paired=paired)
            )
        summary = pd.DataFrame(lines)
        summary.insert(summary.columns.get_loc("p") + 1, "p_holm", holm(summary["p"].to_numpy()))
        summaries.append(summary)
    return pd.concat(summaries, ignore_index=True)


def ranked(rows: pd.DataFrame) -> pd.DataFrame:
    """By validation alone: the highest accuracy first, and among equals the lowest loss."""
    return rows.sort_values(list(VALIDATION), ascending=[False, True], key=lambda x: x.round(10))


def chosen(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """For each row, whether it is the first of two or more that have validation scores."""
    rivals = ranked(rows.dropna(subset="validation_accuracy")).groupby(by)["variant"]
    first = (rivals.cumcount() == 0) & (rivals.transform("count") > 1)
    return first.reindex(rows.index, fill_value=False)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction; NaNs are no tests."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _describe(rows: pd.DataFrame) -> dict[str, float]:
    accuracy = rows["accuracy"].dropna()
    margin = intervals.over_seeds(accuracy.to_numpy())
    return dict(
        seeds=len(accuracy),
        failed=len(rows) - len(accuracy),
        mean=accuracy.mean(),
        std=accuracy.std(),
        low=np.clip(accuracy.mean() - margin, 0, 1),
        high=np.clip(accuracy.mean() + margin, 0, 1),
        **rows.reindex(columns=_AVERAGED).mean(),
    )


def _compare(differences: pd.Series) -> dict[str, float]:
    differences = differences.dropna()
    if len(differences) < 2:
        p = np.nan
    elif np.ptp(differences) > 1e-12:
        p = stats.ttest_1samp(differences, 0).pvalue
    else:
        # With no spread the t statistic is undefined: a tie is no evidence, and a steady
        # difference gets the sign test's value.
        p = 1.0 if abs(differences.mean()) < 1e-12 else 2.0 ** (1 - len(differences))
    return dict(difference=differences.mean(), p=p)
