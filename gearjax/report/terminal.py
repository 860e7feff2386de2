"""A run's results as lines of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gearjax.report import choice
from gearjax.report.findings import KEY, Findings


def lines(findings: Findings) -> Iterator[str]:
    """Where there is a choice, validation comes first, then its winner, and then the others."""
    contests = choice.contests(findings)
    for contest in contests:
        yield f"Validation accuracy for {contest.title}, to choose by:"
        for row in contest.rows.dropna(subset="validation_accuracy").itertuples():
            yield f"  {row.variant}: {100 * row.validation_accuracy:.2f} %"
        yield contest.verdict

    summary = findings.summary.join(_accuracies(findings), on=KEY)
    order = list(findings.results["variant"].unique())
    summary = summary.sort_values("variant", key=lambda x: x.map(order.index), kind="stable")
    yield from _scores(summary[summary["chosen"]])
    others = summary[~summary["chosen"]]
    if len(order) > 1 and len(others):
        yield "Other test scores, not for choosing:" if contests else "Not for choosing:"
    yield from _scores(others)
    if warning := choice.same_recordings(summary):
        yield warning


def _accuracies(findings: Findings) -> pd.Series:
    return findings.results.groupby(KEY)["accuracy"].agg(list).rename("by_seed")


def _scores(rows: pd.DataFrame) -> Iterator[str]:
    for row in rows.itertuples():
        yield _line(row)
        by_seed = ["failed" if np.isnan(x) else f"{100 * x:.2f}" for x in row.by_seed]
        yield f"  by seed: {' '.join(by_seed)}"


def _line(row: Any) -> str:
    line = f"{row.variant}, {row.test}: accuracy {100 * row.mean:.2f}"
    if row.seeds > 1:
        line += f" +- {100 * row.std:.2f}"
    line += " %"
    if row.seeds:
        line += f" ({choice.evidence(row)})"
    line += f", test loss {row.loss:.4f}, macro F1 {row.macro_f1:.4f}"
    if row.failed:
        line += f", {row.failed} of {row.seeds + row.failed} seeds failed"
    return line
