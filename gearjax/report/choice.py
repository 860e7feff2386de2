"""Which variant wins by validation, in words."""

from typing import Any, NamedTuple

import pandas as pd

from gearjax.report import labels, statistics
from gearjax.report.findings import KEY, Findings


class Contest(NamedTuple):
    """The variants that have one test on the same data."""

    title: str
    rows: pd.DataFrame  # of the summary, from the winner down
    verdict: str


def contests(findings: Findings) -> list[Contest]:
    """A test that only perturbs the windows shares its fold's validation set, so it has none."""
    summary, found = findings.headline, []
    several = len(summary[KEY[:2]].drop_duplicates()) > 1
    for (data, split, test), rows in summary[~summary["is_perturbed"]].groupby(KEY[:3], sort=False):
        if not rows["chosen"].any():
            continue
        rows = statistics.ranked(rows)
        winner = next(rows.itertuples())
        verdict = f"Chosen by validation: {winner.variant}"
        tied = rows.loc[rows["validation_accuracy"] > winner.validation_accuracy - 1e-9, "variant"]
        if len(tied) > 1:
            verdict += f" (as accurate there as {', '.join(tied.iloc[1:])})"
        verdict += f". Its test accuracy is {100 * winner.mean:.2f} % ({evidence(winner)})."
        if (nested := findings.chosen_by_fold(data, split, test)) is not None:
            verdict += (
                " Folds validate on what other folds test; choosing within each fold gives "
                f"{100 * nested:.2f} %."
            )
        title = labels.readable(test) + (f" on {data}, {split} split" if several else "")
        found.append(Contest(title, rows, verdict))
    return found


def evidence(row: Any) -> str:
    """Says how much a row of the summary rests on, and what its interval covers."""
    recordings = "1 recording" if row.recordings == 1 else f"{row.recordings} recordings"
    tested = f"{row.windows} windows of {recordings}"
    if pd.isna(row.test_low):
        return f"{tested} are too few for an interval"
    bounds = f"{100 * row.test_low:.1f} to {100 * row.test_high:.1f}"
    return f"95 % interval {bounds} for {row.covers}, from {tested}"


def same_recordings(rows: pd.DataFrame) -> str:
    """Warns of those rows of the summary that tested on recordings which they learnt from."""
    shared = rows[rows["same_recordings"]]
    if not len(shared):
        return ""
    where = ""
    for column in ("data", "test", "variant"):
        if len(shared) < len(rows) and rows[column].isin(shared[column]).sum() < len(rows):
            names = shared[column].map(labels.readable if column == "test" else str).unique()
            where = f" ({', '.join(names)})"
            break
    return (
        f"Training and test windows come from the same recordings{where}. A model can then score "
        "by recognising the recording, so this does not show how it does on a new one."
    )
