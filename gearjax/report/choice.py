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
    """For a row of the summary."""
    recordings = "1 recording" if row.recordings == 1 else f"{row.recordings} recordings"
    return (
        f"95 % interval {100 * row.test_low:.1f} to {100 * row.test_high:.1f}, "
        f"from {row.windows} windows of {recordings}"
    )
