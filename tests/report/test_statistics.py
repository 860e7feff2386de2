import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gearjax.report import statistics, tables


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
    single = tables.readable(summary(a=[0.5], b=[0.75]))
    assert single["Accuracy (%)"].tolist() == ["50.00", "75.00"]
    assert "p (Holm)" not in single
    row = summary(a=[0.5, np.nan, 0.7]).loc["a"]
    assert (row["mean"], row.seeds, row.failed) == pytest.approx((0.6, 2, 1))
