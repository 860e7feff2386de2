import jax
import numpy as np
import pytest

from gearjax.config import dotted, variants
from gearjax.config.sections import Augment, ModelSection
from gearjax.experiment import plan
from gearjax.inputs import preprocess
from gearjax.inputs.augmentation import Augmented, Kinds, Strengths
from gearjax.inputs.preprocess import Preprocess, Scalers
from gearjax.models import layout
from gearjax.training import fit


def drawn(samples, indices, kinds=None, **options):
    """(windows, 2, 64) from the blocks 0-300 and 300-364 of a signal."""
    augment = Augment(**options)
    scalers = Scalers(np.ones((2, 1)), [0.0], [1.0])
    starts, blocks = np.array([0, 236, 300]), np.array([[0, 300], [0, 300], [300, 364]])
    noise = np.random.default_rng(1).normal(size=9999)
    steps, kinds = (
        Preprocess((0, 1), 64, None, layout.of(ModelSection(), "ab").views),
        kinds or Kinds.of([augment]),
    )
    source = Augmented(
        steps, kinds, 0, samples, starts, blocks, noise, scalers, steps.needs.neutral(3), None
    )
    inputs = jax.jit(Augmented.draw)(source, indices, jax.random.key(0), Strengths.of(augment))
    windows = np.asarray(inputs.views[0][..., 0])
    np.testing.assert_array_equal(inputs.present, windows.any(-1))
    return windows


@pytest.mark.parametrize("augment", [{}, dict(stretch=0.3, gain_db=3, noise=0.5, drop_sensor=0.3)])
def test_augmentation_reads_nothing_outside_a_windows_block(random, augment):
    for windows, other_block in [([0, 1], slice(300, None)), ([2, 2], slice(300))]:
        samples = random.normal(size=(2, 364))
        samples[:, other_block] = np.nan
        batch = drawn(samples, np.repeat(windows, 200), crop=True, **augment)
        assert np.isfinite(batch).all()
        assert windows == [2, 2] or len(np.unique(batch[:, 0, 0])) > 50


def test_augmentation_stays_in_its_ranges():
    tone = np.tile(np.sin(2 * np.pi * np.arange(364) / 4), (2, 1))

    def draw(**options):
        return drawn(tone, np.zeros(400, int), **options)

    peaks = np.abs(np.fft.rfft(draw(stretch=0.25))).argmax(-1)
    assert (peaks.min(), peaks.max()) == (13, 20)
    gains = 10 * np.log10(2 * draw(gain_db=6).var(-1))
    assert -6.01 < gains.min() < -5.5 and 5.5 < gains.max() < 6.01
    added = (draw(noise=0.5, snr_db=[0, 0]) - tone[:, :64]).var(-1)
    assert np.mean(added > 0.01) == pytest.approx(0.5, abs=0.1)
    assert added[added > 0.01].mean() == pytest.approx(0.5, abs=0.05)
    kept = draw(noise=0.5, snr_db=[-6, 0], keep_level=1)
    np.testing.assert_allclose(np.percentile(kept.var(-1), [25, 75]), 0.5, atol=0.02)
    lone = (draw(noise=1, snr_db=[0, 0], lone_noise=0.3) - tone[:, :64]).var(-1) > 0.01
    assert lone.any(1).all() and (~lone).mean(0) == pytest.approx([0.15, 0.15], abs=0.05)
    silent = (draw(drop_sensor=0.4).std(-1) == 0).sum(1)
    assert silent.max() == 1 and silent.mean() == pytest.approx(0.4, abs=0.1)


def test_a_kind_of_strength_zero_changes_nothing(random):
    samples, indices = random.normal(size=(2, 364)), np.arange(30) % 3
    alone = drawn(samples, indices, crop=True)
    among_others = drawn(samples, indices, Kinds(True, True, True, True), crop=True)
    np.testing.assert_allclose(among_others, alone, atol=1e-6)


def test_a_model_that_denoises_draws_from_copies_that_were_denoised_once(tiny, monkeypatch):
    study = tiny(denoise__rank=4, augment__noise=1, augment__snr_db=[0, 0], augment__gain_db=6)
    (trial,) = plan.make(variants.resolve(dotted.checked(study))).trials.values()
    seen, scalers = [], trial.preprocess.neutral_scalers()
    monkeypatch.setattr(preprocess, "hankel_denoise", lambda x, rank: seen.append(x) or np.sign(x))
    source = fit.make_sources([trial], scalers).labelled.windows
    assert jax.tree.map(np.shape, source) == jax.tree.map(
        np.shape, trial.source_shapes().labelled.windows
    )

    (noisy,), clean = seen, trial.preprocess.centre(trial.data.raw(trial.fold.train))
    assert (noisy - clean.repeat(4, 0)).var() == pytest.approx(clean.var(), rel=0.05)
    draw = jax.jit(source.draw)(np.full(200, 7), jax.random.key(0), trial.member(0).hyper.strengths)
    windows = np.asarray(draw.views[0][..., 0])
    assert {x.tobytes() for x in np.sign(windows)} == {x.tobytes() for x in np.sign(noisy[28:32])}
    assert np.abs(windows).max() > 1.9 and len(seen) == 1
