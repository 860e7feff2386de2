import jax
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from gearjax import InputError, signal
from gearjax.io.readers import read
from gearjax.runtime import devices
from gearjax.signal.krylov import start_vector

TIME = np.arange(1024)


def decompose(x):
    rows = len(x) // 2
    matrix = np.lib.stride_tricks.sliding_window_view(np.float64(x), len(x) - rows + 1)
    return np.linalg.svd(matrix, full_matrices=False)


def literal(x, rank):
    left, values, right = decompose(x)
    flipped = ((left[:, :rank] * values[:rank]) @ right[:rank])[::-1]
    return np.array([flipped.diagonal(k).mean() for k in range(1 - len(left), right.shape[1])])


def assert_near(denoised, expected, x):
    assert np.linalg.norm(denoised - expected) <= 1e-3 * np.linalg.norm(np.float64(x))


def test_matches_a_float64_svd_at_every_amplitude(random):
    noise = random.normal(size=(6, 1024))
    shapes = [
        noise[0],
        np.ones(1024),
        np.zeros(1024),
        np.sin(0.3 * TIME),
        np.sin(0.3 * TIME) + 0.003 * noise[1],  # too faint for a float32 Gram matrix
        300 + noise[2],
        noise[3] * np.exp(-TIME / 30),
        np.tile(noise[4, :128], 8),
    ]
    expected = np.array([literal(x, 80) for x in shapes])
    for amplitude in (1e-6, 1, 1e6):
        windows = amplitude * np.array(shapes)
        for each in zip(signal.hankel_denoise(windows), amplitude * expected, windows, strict=True):
            assert_near(*each)


def test_matches_a_float64_svd_on_real_windows(real):
    files = ["cwru/97.mat", "cwru/109.mat", "cwru/201.mat", "cwru/105.mat", "cwru/118.mat"]
    files += ["phm09/spur 1/spur 1_30hz_High_1.zip", "phm09/spur 5/spur 5_50hz_High_1.zip"]
    files += ["spectraquest/broken/b30hz0.csv"]
    starts = np.array([next(iter(read(real / file).samples.values()))[:2048] for file in files])
    for windows in (starts[:, :1024], starts[:, 1024:]):
        for denoised, x in zip(signal.hankel_denoise(windows), windows, strict=True):
            assert_near(denoised, literal(x, 80), x)


def hiding(share, seed, triplet=9, length=301):
    """A window with a singular vector of which Lanczos's start vector holds only `share`."""

    def excess(mix):
        vector = decompose(one + mix * other)[0][:, triplet]
        return vector @ start_vector(length // 2) * np.sign(vector @ first) - share

    random = np.random.default_rng(seed)
    while True:
        one, other = random.normal(size=(2, length))
        first = decompose(one)[0][:, triplet]
        if excess(0) * excess(0.1) < 0:
            mix = scipy.optimize.brentq(excess, 0, 0.1)
            if abs(excess(mix)) < 1e-9:
                return one + mix * other


@pytest.mark.parametrize("share", [0, 1e-7])
def test_finds_a_triplet_that_the_start_vector_lacks(share):
    # With these seeds it is unfound, or only half found, when the residuals have become small.
    windows = np.array([hiding(share, seed) for seed in (25, 35, 39, 42, 43)])
    for denoised, x in zip(signal.hankel_denoise(windows, rank=10), windows, strict=True):
        assert_near(denoised, literal(x, 10), x)


def test_an_accelerators_sizes_give_the_same_answers(monkeypatch):
    hard = [hiding(1e-7, seed) for seed in (25, 35, 39)]
    windows = np.array([*hard, np.sin(TIME[:301]), np.zeros(301)])
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    results = jax.jit(lambda x: signal.hankel_denoise(x, rank=10))(windows)
    for denoised, x in zip(results, windows, strict=True):
        assert_near(denoised, literal(x, 10), x)


@pytest.mark.parametrize(("length", "rank"), [(7, 2), (301, 10), (100, 50), (100, 500)])
def test_any_length_and_leading_axes(random, length, rank):
    x = random.normal(size=(2, 31, length))  # at length 301, more than one chunk
    denoised = signal.hankel_denoise(x, rank=rank)
    for index in [(0, 0), (1, 30)]:
        assert_near(denoised[index], literal(x[index], rank), x[index])


@given(
    seed=st.integers(0, 2**32),
    tones=st.integers(0, 9),
    noise=st.integers(-5, 1),
    power=st.integers(-6, 6),
)
def test_any_mix_of_tones_and_noise(seed, tones, noise, power):
    random = np.random.default_rng(seed)
    x = random.normal(size=tones) @ np.sin(random.uniform(0, 3, (tones, 1)) * TIME[:200] + 1)
    x = np.float32((x + 10.0**noise * random.normal(size=200)) * 10.0**power)
    assert_near(signal.hankel_denoise(x, rank=12), literal(x, 12), x)


def test_composes_with_jit_and_vmap_and_keeps_windows_apart(random):
    x = random.normal(size=(3, 200))
    x[1, 5] = np.nan
    mapped = jax.jit(jax.vmap(lambda row: signal.hankel_denoise(row, rank=12)))(x)
    assert np.isnan(mapped[1]).all()
    for row in (0, 2):
        assert_near(mapped[row], literal(x[row], 12), x[row])


def test_takes_known_windows_under_jit(random):
    x = random.normal(size=200)
    doubled = jax.jit(lambda gain: gain * signal.hankel_denoise(x, rank=12))(2)
    assert_near(doubled / 2, literal(x, 12), x)


def test_stays_in_float32_when_jax_is_set_to_float64(random):
    x = random.normal(size=200)
    with jax.enable_x64():
        assert jax.eval_shape(lambda x: signal.hankel_denoise(x, rank=12), x).dtype == "f4"


def test_auto_rank_is_the_last_significant_peak_not_the_largest(random):
    x = np.sin(0.2 * TIME[:256]) + 0.3 * np.sin(1.1 * TIME[:256]) + 0.02 * random.normal(size=256)
    exact = decompose(x)[1]
    values = signal.singular_values(x)
    drops = signal.difference_spectrum(values)
    np.testing.assert_allclose(values, exact, atol=1e-3)
    np.testing.assert_allclose(drops[:-1], -np.diff(exact**2) / np.sum(exact**2), atol=1e-5)
    assert (drops.argmax() + 1, signal.auto_rank(values)) == (2, 4)

    windows = np.array([x, random.normal(size=256), np.ones(256), np.zeros(256)])
    ranks = signal.auto_rank(signal.singular_values(windows))
    for denoised, window, rank in zip(
        signal.hankel_denoise(windows, rank="auto"), windows, ranks, strict=True
    ):
        assert_near(denoised, literal(window, rank), window)


@pytest.mark.parametrize("rank", [0, -3, 2.5, "best"])
def test_refuses_an_impossible_rank(rank):
    with pytest.raises(InputError, match="rank must be"):
        signal.hankel_denoise(np.ones(64), rank=rank)


def test_the_gradient_is_that_of_a_plain_svd(random):
    x, weights, step = random.normal(size=(3, 32))

    def plain(x):
        u, values, vt = np.linalg.svd(x[np.arange(16)[:, None] + np.arange(17)])
        sums = sum(np.convolve(u[:, i] * values[i], vt[i]) for i in range(4))
        return weights @ (sums / np.convolve(np.ones(16), np.ones(17)))

    gradient = jax.jit(jax.grad(lambda x: signal.hankel_denoise(x, rank=4) @ weights))(x)
    expected = (plain(x + 1e-6 * step) - plain(x - 1e-6 * step)) / 2e-6
    assert gradient @ step == pytest.approx(expected, rel=1e-2)
