"""The summary table: means, intervals and comparisons with the reference variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gearjax.evaluation.cost import Cost
from gearjax.evaluation.evaluate import VALIDATION
from gearjax.report import intervals
from gearjax.report.intervals import TestedWindows
from gearjax.runs.run import ranked

_AVERAGED = [
    "loss",
    "macro_f1",
    "balanced_accuracy",
    "parameters",
    "train_seconds",
    *Cost._fields,
    *VALIDATION,
]


def compare(
    results: pd.DataFrame, tested: Mapping[str, TestedWindows], reference: str
) -> pd.DataFrame:
    """Summarises one test, with a row for each variant. Accuracies are from 0 to 1.

    Args:
        results: a row for each variant and seed. Seeds that failed are only counted.
        tested: each variant's test windows.
        reference: the variant that the others are compared with, if they have its `test_set`.
            Holm's correction runs over those comparisons.
    """
    baseline = results[results["variant"] == reference].set_index("seed")
    lines = []
    for variant, own in results.groupby("variant", sort=False):
        paired = set(own["test_set"]) == set(baseline["test_set"])
        difference = p = np.nan
        if paired and variant != reference:
            differences = (own.set_index("seed")["accuracy"] - baseline["accuracy"]).dropna()
            difference = differences.mean()
            p = intervals.p_value(differences.to_numpy(), tested[variant], tested[reference])
        first = own.iloc[0]
        lines.append(
            dict(test=first["test"], variant=variant, **_over_seeds(own))
            | dict(difference=difference, p=p, p_holm=np.nan)
            | dict(data=first["data"], split=first["split"], paired=paired)
            | _over_the_test_set(own["accuracy"].dropna().to_numpy(), tested[variant])
        )
    summary = pd.DataFrame(lines)
    return summary.assign(p_holm=holm(summary["p"].to_numpy()))


def chosen(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """True for the row that is best on validation in each group that has at least two rows."""
    rivals = ranked(rows.dropna(subset="validation_accuracy")).groupby(by)["variant"]
    first = (rivals.cumcount() == 0) & (rivals.transform("count") > 1)
    return first.reindex(rows.index, fill_value=False)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's correction of p-values. A NaN stands for a comparison that was not made."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _over_seeds(rows: pd.DataFrame) -> dict[str, float]:
    accuracy = rows["accuracy"].dropna()
    margin = intervals.seed_margin(accuracy.to_numpy())
    return dict(
        seeds=len(accuracy),
        failed=len(rows) - len(accuracy),
        mean=accuracy.mean(),
        std=accuracy.std(),
        low=np.clip(accuracy.mean() - margin, 0, 1),
        high=np.clip(accuracy.mean() + margin, 0, 1),
        **rows.reindex(columns=_AVERAGED).mean(),
    )


def _over_the_test_set(accuracies: np.ndarray, tested: TestedWindows) -> dict[str, Any]:
    low, high = intervals.interval(accuracies, tested)
    return dict(
        test_low=low,
        test_high=high,
        covers=tested.covers,
        same_recordings=tested.same_recordings,
        windows=tested.disjoint(),
        recordings=len(np.unique(tested.recording)),
    )
