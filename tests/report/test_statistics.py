import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gearjax
from gearjax.report import intervals, ranks, statistics, tables, terminal
from gearjax.report.findings import Findings
from gearjax.report.intervals import TestedWindows as Windows

TRIALS = 400


def sample(hits, hop=16, same_recordings=False):
    """`hits` are (recordings, windows); the recordings are of two classes in turn."""
    recording, place = np.indices(hits.shape).reshape(2, -1)
    names, weight = recording.astype(str), np.full(hits.size, 1 / hits.size)
    return Windows(
        recording % 2, names, hop * place, 16, weight, hits.ravel() * 1.0, same_recordings
    )


def summary(**accuracies):
    """Of variants that are as accurate on each of eight recordings."""
    others = dict(test="clean", loss=0.1, macro_f1=0.9, parameters=5, train_seconds=1)
    others |= dict(data="simulated", split="disjoint", test_set="one")
    rows = [
        dict(variant=name, seed=seed, accuracy=x, **others)
        for name, values in accuracies.items()
        for seed, x in enumerate(values)
    ]
    tested = {name: sample(np.full((8, 1), np.nanmean(x))) for name, x in accuracies.items()}
    return statistics.compare(pd.DataFrame(rows), tested, "a").set_index("variant", drop=False)


def test_with_no_noise_in_the_test_set_the_figures_are_scipys():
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


@pytest.mark.parametrize("right", [0, 13, 40])
def test_recordings_that_are_right_or_wrong_get_the_exact_binomial_interval(right):
    hits = np.arange(40)[:, None] < np.full((40, 5), right)
    exact = stats.binomtest(right, 40).proportion_ci()
    found = intervals.interval(np.array([right / 40]), sample(hits))
    assert found == pytest.approx(tuple(exact), abs=1e-6)


def test_overlapping_windows_count_once_and_too_few_recordings_give_no_interval():
    apart, overlapping = (sample(np.ones((8, 160)), hop, True) for hop in (16, 1))
    assert (apart.disjoint(), overlapping.disjoint()) == (1280, 80)
    lows = [intervals.interval(np.ones(3), x)[0] for x in (overlapping, apart)]
    assert lows[0] < 0.9 < lows[1]
    few = sample(np.ones((3, 1000)))
    assert np.isnan(
        [*intervals.interval(np.ones(3), few), intervals.p_value(np.ones(3), few, few)]
    ).all()


def bursts(random, shape):
    """Standard normal noise that stays alike for about five windows."""
    noise = random.normal(size=(*shape[:-1], shape[-1] + 4))
    return np.lib.stride_tricks.sliding_window_view(noise, 5, -1).sum(-1) / 5**0.5


@pytest.mark.parametrize(
    ("draw", "same_recordings", "widest"),
    [
        (lambda x: np.repeat(x.random((4, 1)) < 0.85, 50, 1), False, 0.75),
        (lambda x: np.repeat(x.random((100, 1)) < 0.85, 5, 1), False, 0.16),
        (lambda x: x.random((12, 100)) < x.beta(8.5, 1.5, (12, 1)), False, 0.35),
        (lambda x: x.random((4, 100)) < 0.85, True, 0.15),
        (lambda x: bursts(x, (4, 100)) < stats.norm.ppf(0.85), True, 0.18),
    ],
    ids=["few recordings flip", "many flip", "recordings vary", "windows", "bursts of errors"],
)
def test_simulated_intervals_cover_the_truth_and_are_not_idle(
    random, draw, same_recordings, widest
):
    bounds = []
    for _ in range(TRIALS):
        hits = draw(random)
        bounds.append(
            intervals.interval(np.array([hits.mean()]), sample(hits, 16, same_recordings))
        )
    low, high = np.transpose(bounds)
    assert np.mean((low <= 0.85) & (high >= 0.85)) > 0.93
    assert np.mean(high - low) < widest


@pytest.mark.parametrize(
    ("shape", "by_recording", "by_window", "by_seed", "lead"),
    [((4, 60), 0, 1, 0, 0.7), ((12, 30), 0.5, 0.5, 0, 1), ((4, 60), 0, 0.3, 0.3, 1)],
    ids=["the windows' luck", "the recordings' luck", "the seeds' luck"],
)
def test_simulated_p_values_err_rarely_either_way(
    random, shape, by_recording, by_window, by_seed, lead
):
    def variant(skill):
        """Five seeds that share most of their errors, as trained networks do."""
        luck = by_recording * random.normal(size=(shape[0], 1)) + by_window * bursts(random, shape)
        own = by_seed * random.normal(size=(5, 1, 1)) + 0.3 * random.normal(size=(5, *shape))
        hits = skill + luck + own > 0
        return hits.mean((1, 2)), sample(hits.mean(0), 16, same_recordings=not by_recording)

    def found(lead):
        pairs = [(variant(0.2 + lead), variant(0.2)) for _ in range(TRIALS)]
        return np.mean([intervals.p_value(a - b, x, y) < 0.05 for (a, x), (b, y) in pairs])

    assert found(0) < 0.08
    assert found(lead) > 0.8


def test_a_test_on_the_training_recordings_says_so_everywhere(tiny, tmp_path, random, finished):
    recordings = gearjax.from_arrays(random.normal(size=(4, 2, 12800)), list("abcd"))
    run = gearjax.run(tiny(), tmp_path, recordings=recordings, verbose=False, report=False)
    (row,) = run.summary.itertuples()
    assert (row.same_recordings, row.covers) == (True, "more windows of these recordings")
    assert finished.summary["covers"].tolist() == ["new recordings"]
    for own, is_said in [(run, True), (finished, False)]:
        findings = Findings.of(own)
        sheets = [tables.summary(findings, ""), tables.recall(findings), tables.by_seed(findings)]
        texts = [x.tables[0].caption for x in [*sheets, *tables.by_test(findings)]]
        texts.append(" ".join(terminal.lines(findings)))
        assert {"come from the same recordings" in x for x in texts} == {is_said}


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
