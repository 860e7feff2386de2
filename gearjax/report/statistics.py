"""Means, intervals and paired comparisons over seeds."""

import numpy as np
import pandas as pd
from scipy import stats


def summarise(results: pd.DataFrame, reference: str) -> pd.DataFrame:
    """A row for each test and variant. Accuracies are from 0 to 1; failed seeds are only counted.

    Differences are from the reference variant, paired by seed, for the variants that have its
    `test_set` (see `origins.describe`). Holm's correction runs over those of one test. What one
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


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction; NaNs are no tests."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _describe(rows: pd.DataFrame) -> dict[str, float]:
    accuracy = rows["accuracy"].dropna()
    margin = stats.t.ppf(0.975, len(accuracy) - 1) * accuracy.sem()
    return dict(
        seeds=len(accuracy),
        failed=len(rows) - len(accuracy),
        mean=accuracy.mean(),
        std=accuracy.std(),
        low=np.clip(accuracy.mean() - margin, 0, 1),
        high=np.clip(accuracy.mean() + margin, 0, 1),
        **rows[["loss", "macro_f1", "parameters", "train_seconds"]].mean(),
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
