import jax
import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from gearjax import signal

RATE, LENGTH = 12800, 12800
RUN_UP = np.linspace(15, 35, LENGTH) / RATE  # turns a sample
TURNS = np.r_[0, np.cumsum((RUN_UP[1:] + RUN_UP[:-1]) / 2)]


def tone(order):
    return np.cos(2 * np.pi * order * TURNS)


def strikes(random, order, slip=0.003):
    """Impacts that ring at 3 kHz, in noise of the same power."""
    angles = np.cumsum(random.normal(1, slip, int(order * TURNS[-1]) - 1)) / order
    force = np.bincount(np.searchsorted(TURNS, angles), minlength=LENGTH)
    rung = np.convolve(force, np.exp(-np.arange(60) / 10) * np.cos(1.47 * np.arange(60)), "same")
    return rung / rung.std() + random.normal(size=LENGTH)


def test_tracking_a_run_up_matches_a_spline():
    x = np.stack([tone(7.3), tone(2) + tone(20)])
    even = np.linspace(0, TURNS[-1], LENGTH)
    tracked, step = signal.order_track(x, RUN_UP)
    expected = CubicSpline(TURNS, x, axis=1)(even)
    np.testing.assert_allclose(tracked[:, 3:-3], expected[:, 3:-3], atol=5e-3)
    assert step.item() == pytest.approx(even[1], rel=1e-5)


def test_the_spectrum_of_a_run_up_matches_a_plain_sum_over_angles():
    x, orders = 2 * tone(7.3) + 0.5 * tone(19), np.arange(1600) / 50
    weights = np.sin(np.pi * TURNS / TURNS[-1]) ** 2 * RUN_UP
    expected = 2 * np.abs(np.exp(-2j * np.pi * orders[:, None] * TURNS) @ (x * weights))
    found = signal.order_spectrum(x, RUN_UP, highest=32, bins=1600)
    np.testing.assert_allclose(found[np.array([365, 950])], [2, 0.5], rtol=0.03)
    # A bin holds its highest amplitude, which on a peak's flank is above that of its centre.
    np.testing.assert_allclose(found, expected / weights.sum(), atol=0.35)
    assert np.corrcoef(found, expected)[0, 1] > 0.99
    coarse = signal.order_spectrum(x, RUN_UP, highest=32, bins=32)
    np.testing.assert_allclose(coarse[np.array([7, 12, 19])], [2, 0, 0.5], atol=0.05)


def test_the_envelope_spectrum_gives_the_depth_of_a_modulation():
    x = (1 + 0.3 * tone(3)) * np.cos(1.3 * np.arange(LENGTH))
    found = signal.envelope_order_spectrum(5 * x, RUN_UP)
    assert (found.argmax() / 16, found.max()) == pytest.approx((3, 0.3), rel=0.03)


def test_evidence_is_at_the_struck_order_alone_whatever_the_gain_and_tones(random):
    x = strikes(random, 3.57)
    windows = np.stack([x, 1000 * (x + 5 * tone(61)), strikes(random, 1, 0), 0 * x])
    orders = np.array([3.6, 5.4, 3.02, 1])
    struck, loud, rubbing, flat = signal.order_evidence(windows, RUN_UP, orders)[..., :3].mean(-1)
    assert struck[0] > 4 > 3 > struck[1:].max()
    assert loud[0] > 4 > 3 > loud[1:].max()
    # A rub has a line within 2 % of 3.02, but that must not pass for a bearing's fault.
    assert rubbing[3] > 3 > rubbing[:3].max()
    assert flat.max() < 1


def test_each_window_has_its_own_speed_and_orders(random):
    windows = random.normal(size=(2, 1, 2048))
    speeds, orders = np.array([0.005, 0.008])[:, None, None], np.array([[[3.6]], [[5.4]]])
    each = jax.vmap(signal.order_evidence)(windows[:, 0, :], speeds[:, 0, 0], orders[:, 0])
    np.testing.assert_allclose(signal.order_evidence(windows, speeds, orders)[:, 0], each, 1e-3)
