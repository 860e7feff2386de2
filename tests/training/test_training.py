from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

import gearjax
from gearjax import signal
from gearjax.config import dotted, sections, variants
from gearjax.config.plugins import Part
from gearjax.experiment import plan
from gearjax.inputs.preprocess import Inputs
from gearjax.runtime import devices
from gearjax.training import ensemble, fit, loop, step
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trainer import Hyper, Trainer

SETTINGS = dotted.checked(
    {
        "model.encoder": dict(target="gearjax.models:ConvStack", features=[4], batch_norm=True),
        "model.temporal": dict(target="gearjax.models:GRU", features=3),
        "model.dropout": 0.4,
        "model.hidden": 8,
        "train.epochs": 3,
        "train.batch_size": 16,
        "train.decay": 0.02,
    }
)
TRAINER, HYPER = Trainer.of(SETTINGS, classes=3), Hyper.of(SETTINGS)


@pytest.fixture(scope="module")
def sources():
    x = np.random.default_rng(0).normal(size=(37, 1, 32, 1)).astype("f4")
    inputs = Inputs((jnp.asarray(x),), jnp.ones((37, 1), bool))
    return Sources(Source(Prepared(inputs), np.arange(37) % 3, np.zeros(37, int)))


def train(sources, count, group, trainer=TRAINER, **options):
    members = [(seed, HYPER) for seed in range(count)]
    return loop.train(trainer, members, group, sources, ([], np.zeros(0)), **options)


def test_a_seed_among_others_matches_that_seed_alone(sources):
    together, alone = train(sources, 3, group=3), train(sources, 3, group=1)
    np.testing.assert_allclose(together.history[..., 0], alone.history[..., 0], atol=1e-4)
    np.testing.assert_array_equal(train(sources, 2, group=1).history, alone.history[:2])
    assert len(np.unique(alone.history[:, 0, 0])) == 3


def test_settings_in_one_vmap_match_each_alone(sources):
    changes = [{"train.learning_rate": 0.03, "model.dropout": 0.5}, {"model.dropout": 0}]
    changes += [{"train.weight_decay": 9, "train.label_smoothing": 0.3, "train.decay": 0}]
    members = [(0, Hyper.of(dotted.changed(SETTINGS, x))) for x in changes]
    together, alone = (
        loop.train(TRAINER, members, group, sources, ([], np.zeros(0))).history[..., 0]
        for group in (3, 1)
    )
    np.testing.assert_allclose(together, alone, atol=1e-4)
    assert len(np.unique(alone[:, -1].round(3))) == 3


def test_seeds_differ_in_weights_order_and_dropout(sources):
    first, second = jax.jit(
        lambda: [step.initialise(TRAINER, (jnp.int32(seed), HYPER), sources) for seed in (0, 1)]
    )()
    assert not np.allclose(*(x.variables["params"]["hidden_0"]["kernel"] for x in (first, second)))

    def losses_from_the_same_weights(trainer, hyper):
        def loss(seed):
            return step.train_epoch(trainer, (first._replace(seed=seed), hyper), sources, 0)[1][0]

        return list(map(jax.jit(loss), (0, 1)))

    only_order = TRAINER, HYPER._replace(dropout=0.0)
    only_dropout = replace(TRAINER, batch_size=37), HYPER
    for case in (only_order, only_dropout):
        assert abs(np.diff(losses_from_the_same_weights(*case))) > 1e-4


@pytest.mark.parametrize(
    ("windows", "least", "times"), [(37, 0, 1), (32, 0, 1), (5, 0, 1), (10, 30, 3)]
)
def test_an_epoch_weighs_every_window_equally(windows, least, times):
    draws = step.draws(replace(TRAINER, min_epoch_windows=least), 0, 0, windows)
    assert np.bincount(draws.indices[draws.weight > 0]).tolist() == [times] * windows


def test_the_rate_decays_as_in_keras():
    optimizer = TRAINER.make_optimizer(HYPER, 37)
    state, sizes = optimizer.init(jnp.zeros(())), []
    for _ in range(4):
        update, state = optimizer.update(jnp.ones(()), state, jnp.zeros(()))
        sizes.append(-update)
    np.testing.assert_allclose(sizes, 1e-3 / (1 + 0.02 * np.arange(4)), rtol=1e-4)


def test_the_cosine_loss_and_label_smoothing_have_their_values():
    logits, labels = np.array([[[3.0, 4, 0]], [[0, 0, -2]]]), np.array([1, 2])
    cosine = replace(TRAINER, loss="cosine").losses(logits, labels, 0)
    np.testing.assert_allclose(cosine, [[1 - 4 / 5], [2]], rtol=1e-6)
    targets = np.array([[[0.1, 0.8, 0.1]], [[0.1, 0.1, 0.8]]])
    expected = -(targets * log_softmax(logits, -1)).sum(-1)
    np.testing.assert_allclose(TRAINER.losses(logits, labels, 0.3), expected, rtol=1e-6)


def test_bfloat16_multiplies_in_it_and_keeps_float32_weights(sources):
    half = replace(TRAINER, precision="bfloat16")
    plain, rounded = train(sources, 2, 1), train(sources, 2, 1, half)
    assert {x.dtype for x in jax.tree.leaves(rounded.variables)} == {np.dtype("f4")}
    assert 0 < np.abs(plain.history[..., 0] - rounded.history[..., 0]).max() < 0.02


def test_resuming_equals_not_stopping(sources):
    saved = []
    whole = train(sources, 3, 1, save=saved.append)
    assert saved[0].history.shape[1] == 1
    resumed = train(sources, 3, 1, resume=saved[0])
    jax.tree.map(np.testing.assert_array_equal, whole[:2], resumed[:2])


def test_a_diverged_seed_spoils_no_other(sources):
    saved = []
    whole = train(sources, 3, 3, save=saved.append)
    state = {path: np.array(leaf) for path, leaf in saved[0].state.items()}
    for leaf in state.values():
        if leaf.dtype == np.float32:
            leaf[1] = np.nan
    spoiled = train(sources, 3, 3, resume=saved[0]._replace(state=state))
    assert np.isfinite(spoiled.history[:, -1, 0]).tolist() == [True, False, True]
    np.testing.assert_array_equal(spoiled.history[::2], whole.history[::2])


def test_groups_shrink_to_fit_an_accelerator(sources, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    groups = []
    for free in (1, 2**23, 2**33):
        monkeypatch.setattr(devices, "free_memory", lambda free=free: free)
        groups.append(loop.fitting_group(TRAINER, HYPER, sources))
    assert 1 == groups[0] < groups[1] < 1000 < groups[2]


@pytest.mark.parametrize("study", ["pcnn_gru", "fusion", "robust"])
def test_training_lowers_for_cuda_and_tpu(study, monkeypatch):
    small = {"data.windows_per_class": "10", "denoise.rank": "off"}
    settings = variants.override(gearjax.load_config(study), small)
    (trial,) = plan.make({study: settings}).trials.values()
    steps, trainer, windows = (
        trial.preprocess,
        trial.trainer,
        trial.data.split(trial.preprocess, "train"),
    )
    scalers = steps.fit(windows)
    sources, chunk = fit.make_sources([trial], scalers), next(steps.input_chunks(scalers, windows))
    monkeypatch.setattr(devices, "on_cpu", lambda: False)

    def everything(seed, sources, chunk):
        state = step.initialise(trainer, (seed, trial.hyper), sources)
        state = step.train_epoch(trainer, (state, trial.hyper), sources, 0)[0]
        return ensemble.infer_chunk(trainer.network, state.variables, chunk)

    program = jax.jit(jax.vmap(everything, (0, None, None)))
    exported = jax.export.export(program, platforms=["cuda", "tpu"])(jnp.arange(10), sources, chunk)
    assert exported.out_avals[0].shape == (10, 256, 1, 4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_signal_functions_lower_for_cuda_and_tpu(platform):
    def everything(x):
        ranks = signal.auto_rank(signal.singular_values(x))
        denoised = signal.hankel_denoise(x), signal.hankel_denoise(x, rank="auto")
        return ranks, denoised, [Part.of(name, sections.VIEWS).call(x) for name in sections.VIEWS]

    exported = jax.export.export(jax.jit(everything), platforms=[platform])(jnp.zeros((4, 1024)))
    assert "lapack" not in exported.mlir_module()
