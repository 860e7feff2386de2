import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gearjax.report import intervals, ranks, statistics
from gearjax.report.intervals import Sample


def summary(**accuracies):
    others = dict(test="clean", loss=0.1, macro_f1=0.9, parameters=5, train_seconds=1)
    others |= dict(data="simulated", split="disjoint", test_set="one")
    rows = [
        dict(variant=name, seed=seed, accuracy=x, **others)
        for name, values in accuracies.items()
        for seed, x in enumerate(values)
    ]
    return statistics.summarise(pd.DataFrame(rows), "a").set_index("variant", drop=False)


def test_intervals_and_paired_tests_match_scipy():
    a, b = [0.80, 0.85, 0.83, 0.78], [0.82, 0.89, 0.84, 0.81]
    row = summary(a=a, b=b, c=a[::-1]).loc["b"]
    interval = stats.ttest_1samp(b, 0).confidence_interval()
    assert (row.low, row.high) == pytest.approx(tuple(interval))
    assert row.p_holm == pytest.approx(2 * stats.ttest_rel(b, a).pvalue)
    assert row.difference == pytest.approx(0.025)


def test_holm_steps_down():
    adjusted = statistics.holm(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])


def test_ties_one_seed_and_failed_seeds():
    assert summary(a=[1, 1], b=[1, 1]).loc["b", "p_holm"] == 1
    single = summary(a=[0.5], b=[0.75])
    assert single["mean"].tolist() == [0.5, 0.75]
    assert single[["std", "p_holm"]].isna().all(axis=None)
    row = summary(a=[0.5, np.nan, 0.7]).loc["a"]
    assert (row["mean"], row.seeds, row.failed) == pytest.approx((0.6, 2, 1))


def sample(hits, hop=16):
    """`hits` are (recordings, windows); the recordings are of two classes in turn."""
    recording, place = np.indices(hits.shape).reshape(2, -1)
    names, weight = recording.astype(str), np.full(hits.size, 1 / hits.size)
    return Sample(recording % 2, names, hop * place, hop * place + 16, weight, hits.ravel() * 1.0)


def test_independent_windows_get_the_exact_binomial_interval():
    hits = np.ones((400, 1))
    exact = stats.binomtest(400, 400).proportion_ci()
    assert intervals.over_both(np.ones(5), sample(hits)) == pytest.approx(tuple(exact), abs=1e-5)


def test_few_or_overlapping_windows_give_a_wide_interval():
    assert intervals.over_both(np.ones(10), sample(np.ones((1, 8))))[0] < 0.64
    apart, overlapping = (sample(np.ones((8, 160)), hop) for hop in (16, 1))
    assert (apart.disjoint(), overlapping.disjoint()) == (1280, 80)
    assert (
        intervals.over_recordings(1, overlapping)[0] < 0.95 < intervals.over_recordings(1, apart)[0]
    )


def test_the_interval_covers_the_truth_when_recordings_differ(random):
    covered = []
    for _ in range(200):
        hits = random.random((12, 100)) < random.beta(8, 2, (12, 1))
        low, high = intervals.over_both(np.array([hits.mean()]), sample(hits))
        covered.append(low < 0.8 < high)
    assert 0.92 < np.mean(covered) < 1


def test_ranks_match_scipy_and_the_published_critical_difference(random):
    scores = pd.DataFrame(random.integers(0, 5, (4, 14)) + np.arange(4)[:, None], list("abcd"))
    ranking = ranks.rank(scores)
    assert ranking.p == pytest.approx(stats.friedmanchisquare(*scores.to_numpy()).pvalue)
    assert ranking.critical == pytest.approx(1.25, abs=0.005)  # 2.569 * sqrt(4 * 5 / (6 * 14))
    assert ranking.means.index[0] == "d"
    spread = ranking._replace(means=pd.Series([1, 2, 2.1, 3.3]))
    assert spread.alike() == [(1, 2.1), (2.1, 3.3)]
    assert spread._replace(p=0.2).alike() == [(1, 3.3)]


def test_ranks_leave_out_gaps_and_few_columns_get_no_test():
    scores = pd.DataFrame([[1, 2, 3], [2, 1, 1], [9, np.nan, np.nan]], list("abc"))
    ranking = ranks.rank(scores)
    assert ranking.means.to_dict() == pytest.approx(dict(a=4 / 3, b=5 / 3))
    assert ranking.critical is None
