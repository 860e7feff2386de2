import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun
from scipy.special import log_softmax

import gearjax
from gearjax import signal
from gearjax.config import dotted, sections, variants
from gearjax.config.plugins import Part
from gearjax.experiment import plan
from gearjax.inputs.preprocess import Inputs
from gearjax.models import build
from gearjax.runtime import devices, tracing
from gearjax.training import fit, step
from gearjax.training.descent import GradientDescent
from gearjax.training.learner import Hyper, Job, Member
from gearjax.training.sources import Prepared, Source, Sources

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
HYPER = Hyper.of(SETTINGS)


def learner(**changes):
    settings = dotted.changed(SETTINGS, {f"train.{key}": x for key, x in changes.items()})
    views = (jax.ShapeDtypeStruct((1, 1, 32, 1), "f4"),)
    return GradientDescent.of(settings, build.network(settings, ["a"], classes=3), views, 37)


@pytest.fixture(scope="module")
def sources():
    x = np.random.default_rng(0).normal(size=(37, 1, 32, 1)).astype("f4")
    inputs = Inputs((jnp.asarray(x),), jnp.ones((37, 1), bool))
    return Sources(Source(Prepared(inputs), np.arange(37) % 3, np.zeros(37, int)))


def train(sources, count, group, changes=None, **options):
    members = [Member(np.int32(seed), HYPER) for seed in range(count)]
    return learner(**changes or {}).fit(Job(members, group, sources, **options))


def test_a_seed_among_others_matches_that_seed_alone(sources):
    together, alone = train(sources, 3, group=3), train(sources, 3, group=1)
    np.testing.assert_allclose(together.history[..., 0], alone.history[..., 0], atol=1e-4)
    np.testing.assert_array_equal(train(sources, 2, group=1).history, alone.history[:2])
    assert len(np.unique(alone.history[:, 0, 0])) == 3


def test_settings_in_one_vmap_match_each_alone(sources):
    changes = [{"train.learning_rate": 0.03, "model.dropout": 0.5}, {"model.dropout": 0}]
    changes += [{"train.weight_decay": 9, "train.label_smoothing": 0.3, "train.decay": 0}]
    members = [Member(np.int32(0), Hyper.of(dotted.changed(SETTINGS, x))) for x in changes]
    together, alone = (
        learner().fit(Job(members, group, sources)).history[..., 0] for group in (3, 1)
    )
    np.testing.assert_allclose(together, alone, atol=1e-4)
    assert len(np.unique(alone[:, -1].round(3))) == 3


def test_seeds_differ_in_weights_order_and_dropout(sources):
    saved = []
    train(sources, 3, 1, save=saved.append, last_epoch=1)
    assert not np.allclose(*saved[0].state["variables|params|hidden_0|kernel"][:2], atol=0.05)
    first, second = (step.draws(SETTINGS.train, Member(x, HYPER), 0, 37) for x in (0, 1))
    assert (first.indices != second.indices).any()

    # From the same weights, and on windows that are all the same, only dropout can differ.
    state = {path: x if path == "seed" else x[[0, 0, 0]] for path, x in saved[0].state.items()}
    same = jax.tree.map(lambda x: np.asarray(x)[[0] * 37], sources)
    losses = train(same, 3, 1, resume=saved[0]._replace(state=state)).history[:, 1, 0]
    assert abs(losses[0] - losses[1]) > 1e-4


@pytest.mark.parametrize(
    ("windows", "least", "times"), [(37, 0, 1), (32, 0, 1), (5, 0, 1), (10, 30, 3)]
)
def test_an_epoch_weighs_every_window_equally(windows, least, times):
    draws = step.draws(learner(min_epoch_windows=least).recipe.train, Member(0, HYPER), 0, windows)
    assert np.bincount(draws.indices[draws.weight > 0]).tolist() == [times] * windows


def test_the_rate_decays_as_in_keras():
    optimizer = step.make_optimizer(SETTINGS.train, HYPER, 37)
    state, sizes = optimizer.init(jnp.zeros(())), []
    for _ in range(4):
        update, state = optimizer.update(jnp.ones(()), state, jnp.zeros(()))
        sizes.append(-update)
    np.testing.assert_allclose(sizes, 1e-3 / (1 + 0.02 * np.arange(4)), rtol=1e-4)


def test_the_cosine_loss_and_label_smoothing_have_their_values():
    logits, labels = np.array([[[3.0, 4, 0]], [[0, 0, -2]]]), np.array([1, 2])
    cosine = step.losses("cosine", logits, labels, 0)
    np.testing.assert_allclose(cosine, [[1 - 4 / 5], [2]], rtol=1e-6)
    targets = np.array([[[0.1, 0.8, 0.1]], [[0.1, 0.1, 0.8]]])
    expected = -(targets * log_softmax(logits, -1)).sum(-1)
    np.testing.assert_allclose(
        step.losses("cross_entropy", logits, labels, 0.3), expected, rtol=1e-6
    )


def test_bfloat16_multiplies_in_it_and_keeps_float32_weights(sources):
    half = dict(precision="bfloat16")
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


@pytest.fixture
def backend(monkeypatch):
    """Makes gearjax choose the forms and sizes of another backend."""

    def choose(name):
        monkeypatch.setattr(devices, "backend", lambda: name)
        tracing.forget()

    yield choose
    tracing.forget()


def small_trial(study):
    small = {"data.windows_per_class": "10", "denoise.rank": "off"}
    (trial,) = plan.make(
        {study: variants.override(gearjax.load_config(study), small)}
    ).trials.values()
    return trial


def test_groups_shrink_to_fit_an_accelerator(backend, monkeypatch):
    trial, groups = small_trial("pcnn_gru"), []
    backend("gpu")
    for free in (1, 2**30, 2**36):
        monkeypatch.setattr(devices, "free_memory", lambda free=free: free)
        groups.append(fit.group_size(trial))
    assert 1 == groups[0] < groups[1] < 100 < groups[2]


@pytest.mark.parametrize(("name", "platform"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_accelerators_own_forms_lower_for_it(backend, name, platform):
    def signal_functions(x):
        ranks = signal.auto_rank(signal.singular_values(x))
        denoised = signal.hankel_denoise(x), signal.hankel_denoise(x, rank="auto")
        told = dict(speed=x / 100, orders=dict(inner=x[:, 0]))
        parts = [Part.of(name, sections.VIEWS) for name in sections.VIEWS]
        views = [part.call(x, **{k: v for k, v in told.items() if part.takes(k)}) for part in parts]
        return ranks, denoised, views

    trials = [small_trial(study) for study in ("pcnn_gru", "fusion", "robust")]
    backend(name)
    programs = [x for trial in trials for x in trial.traced]
    programs.append(jax.make_jaxpr(signal_functions)(jnp.zeros((4, 1024))))
    for program in programs:
        seeds = [jax.ShapeDtypeStruct((10, *x.shape), x.dtype) for x in program.in_avals]
        function = jax.jit(jax.vmap(jaxpr_as_fun(program)))
        text = function.trace(*seeds).lower(lowering_platforms=(platform,)).as_text()
        assert "lapack" not in text
        if program is trials[0].traced[1]:  # the CPU's form of this step is full of barriers
            assert "dot_general" in text and "optimization_barrier" not in text
