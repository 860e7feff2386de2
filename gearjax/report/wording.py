"""What a run found, in sentences."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from gearjax.report import labels
from gearjax.report.findings import KEY, Findings
from gearjax.runs.run import criterion, ranked

_LEVEL = 0.05
_MOST_SENTENCES, _MOST_NAMES = 4, 6


class Contest(NamedTuple):
    """The variants that have one test on the same data."""

    title: str
    rows: pd.DataFrame  # of the summary, from the winner down
    verdict: str


def finding(findings: Findings) -> list[str]:
    """The sentences that open a report. The first is about its first test."""
    if found := contests(findings):
        return [x.verdict if len(found) == 1 else f"For {x.title}: {x.verdict}" for x in found][
            :_MOST_SENTENCES
        ]
    tests = [x for _, x in findings.headline.dropna(subset="mean").groupby("test", sort=False)]
    if not tests:
        return []
    first, *others = tests
    row = next(
        first.sort_values(
            "variant", key=lambda x: x != findings.reference, kind="stable"
        ).itertuples()
    )
    opening = (
        f"On {row.data} data ({labels.readable(row.test)}), {row.variant} scores "
        f"{100 * row.mean:.2f} %"
    )
    compared = "; ".join(_differences(first, all_of_them=True))
    later = [
        f"Against {findings.reference} ({labels.readable(rows['test'].iloc[0])}), {text}."
        for rows in others
        if (text := "; ".join(_differences(rows, all_of_them=False)))
    ]
    if not compared:
        return [f"{opening} ({evidence(row)}).", *later][:_MOST_SENTENCES]
    basis = f"Differences are in points, by paired tests at 5 % that hold for {row.covers}."
    return [f"{opening}; {compared}.", *later[:_MOST_SENTENCES], basis]


def _differences(rows: pd.DataFrame, all_of_them: bool) -> Iterator[str]:
    """Which variants the paired tests tell from the reference, by how many points."""
    rows = rows.dropna(subset="difference")
    differs = rows["p_holm"] < _LEVEL
    groups = {
        "{names} {is} better": differs & (rows["difference"] > 0),
        "{names} {is} worse": differs & (rows["difference"] < 0),
        "the test cannot tell {names} from it": all_of_them & (rows["p_holm"] >= _LEVEL),
        "too little was tested to compare {names}": all_of_them & rows["p_holm"].isna(),
    }
    for phrase, chosen in groups.items():
        names = [f"{x.variant} ({100 * x.difference:+z.1f})" for x in rows[chosen].itertuples()]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} more"]
        if names:
            listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            yield phrase.format_map({"names": listed, "is": "is" if len(names) == 1 else "are"})


def failures(rows: pd.DataFrame) -> str:
    """Says which variants among those rows of the summary had seeds that diverged."""
    worst = rows[rows["failed"] > 0].sort_values("failed").drop_duplicates("variant", keep="last")
    counts = [
        f"{x.variant}: {x.failed} of {x.seeds + x.failed} seeds failed" for x in worst.itertuples()
    ]
    return "; ".join(counts) + "." * bool(counts)


def contests(findings: Findings) -> list[Contest]:
    """A test that only perturbs the windows shares its fold's validation set, so it has none."""
    summary, found = findings.headline, []
    several = len(summary[KEY[:2]].drop_duplicates()) > 1
    for (data, split, test), rows in summary[~summary["is_perturbed"]].groupby(KEY[:3], sort=False):
        if not rows["chosen"].any():
            continue
        rows = ranked(rows)
        winner = next(rows.itertuples())
        score = rows[criterion(rows)]
        by = "validation macro F1" if score.name == "validation_macro_f1" else "validation"
        verdict = f"Chosen by {by}: {winner.variant}"
        tied = rows.loc[score > score.max() - 1e-9, "variant"]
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
