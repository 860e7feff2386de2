"""Mean ranks of methods over several tests, as in Demšar (2006)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_FEWEST_COLUMNS = 5  # below this, the chi-squared approximation and the diagram say little


class Ranking(NamedTuple):
    means: pd.Series  # by method, from the best, whose rank is 1
    columns: int
    p: float | None = None  # Friedman's; None if there is too little to test
    critical: float | None = None  # Nemenyi's critical difference at 5 %

    def alike(self) -> list[tuple[float, float]]:
        """The longest spans of mean ranks within which no two methods differ significantly."""
        means, spans = self.means.to_numpy(), list[tuple[float, float]]()
        reach = self.critical if self.p is not None and self.p < 0.05 else np.inf
        for first, mean in enumerate(means):
            last = np.flatnonzero(means - mean < reach)[-1]
            if last > first and (not spans or means[last] > spans[-1][1]):
                spans.append((mean, means[last]))
        return spans


def rank(scores: pd.DataFrame) -> Ranking | None:
    """Ranks the methods (rows of `scores`) in each test (columns); None if there are too few.

    A rank needs every method's score, so only the largest part of the table with no gap is used.
    """
    parts = [scores.loc[:, held].dropna() for held in scores.notna().to_numpy()]
    parts = [x for x in parts if len(x) > 1 and x.size]
    if not parts:
        return None
    ranks = max(parts, key=lambda x: x.size).round(10).rank(ascending=False)
    methods, columns = ranks.shape
    ranking = Ranking(ranks.mean(axis=1).sort_values(kind="stable"), columns)
    if columns < _FEWEST_COLUMNS:
        return ranking
    from scipy import stats  # it is slow to import

    # Friedman's statistic with ties, which unlike SciPy's also takes two methods.
    centred = ranks.to_numpy() - (methods + 1) / 2
    statistic = (methods - 1) * np.sum(centred.sum(1) ** 2) / max(np.sum(centred**2), 1e-12)
    quantile = stats.studentized_range.ppf(0.95, methods, np.inf) / np.sqrt(2)
    return ranking._replace(
        p=stats.chi2.sf(statistic, methods - 1),
        critical=quantile * np.sqrt(methods * (methods + 1) / (6 * columns)),
    )
