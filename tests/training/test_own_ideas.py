"""What a user's method, augmentation or module can rely on. Little here is compiled."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.utils.class_weight import compute_class_weight

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants
from gearjax.experiment import plan
from gearjax.models import layer_table
from gearjax.runs import identity
from gearjax.runtime import tracing
from gearjax.training import contrastive, fit, step

SMALL = {"data.dataset": "arrays", "data.window": 64, "train.epochs": 2, "seeds": 1}
RECORDINGS = [
    gearjax.Recording(np.random.default_rng(seed).normal(size=(2, 640)), label)
    for seed, label in enumerate("aaabbb")
]


def trial_of(**changes):
    changes = {key.replace("__", "."): x for key, x in changes.items()}
    study = dotted.changed(dotted.checked(SMALL), changes)
    return next(iter(plan.make(variants.resolve(study), RECORDINGS).trials.values()))


def places(windows):
    return set(zip(windows.recording.tolist(), windows.start.tolist(), strict=True))


@pytest.mark.parametrize(
    "changes",
    [
        dict(data__train_windows=3),
        dict(data__train_windows="b=2"),
        dict(test__protocols="few_shot"),
        dict(test__protocols="few_shot", data__train_windows=2),
    ],
)
def test_the_withheld_windows_are_the_rest_of_the_training_split(changes):
    whole, few = trial_of().fold, trial_of(**changes).fold
    assert places(few.withheld) == places(whole.train) - places(few.train)
    assert set(few.withheld.label) == {-1}
    assert whole.withheld is None


def test_a_redraw_has_the_same_windows_and_its_own_augmentation():
    def marked(windows, key):  # only the first sample changes
        return windows.at[..., 0].set(jax.random.normal(key, windows.shape[:2]))

    class Comparing:
        uses_withheld = True

        def init(self, key, sizes):
            return (), ()

        def loss(self, params, state, step):
            for name, batch in dict(batch=step.batch, withheld=step.withheld).items():
                draws = jnp.stack([x.inputs[0] for x in (batch, *map(step.redraw, [batch] * 2))])
                step.log(f"{name}_marks", jnp.diff(jnp.sort(draws[..., 0, 0], 0), axis=0).min())
                step.log(f"{name}_rest", jnp.ptp(draws[..., 1:, 0], 0).max())
            return 0.0, None, state

    trial = trial_of(data__train_windows=3, train__method=Comparing, augment__transforms=marked)
    saved = []
    (fitted,) = fit.fit(trial, seeds=range(1), save=saved.append)
    for name in ("batch", "withheld"):
        assert (fitted.curves[f"{name}_marks"] > 0).all()
        assert not fitted.curves[f"{name}_rest"].any()
    (resumed,) = fit.fit(trial, seeds=range(1), resume=saved[0])
    np.testing.assert_equal(resumed.curves, fitted.curves)


def test_the_pairing_loss_is_optaxs_without_the_filling(random):
    x, weight = random.normal(size=(8, 5)).astype("f4"), np.tile([1.0, 1, 1, 0], 2)
    expected = jax.jit(optax.ntxent)(x[weight > 0], np.tile(np.arange(3), 2), 0.2)
    found = jax.jit(contrastive.pairing_loss)(x, weight, 0.2)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_class_weights_are_scikit_learns_and_weigh_the_loss():
    trial = trial_of(data__train_windows={"b": 2}, train__class_weight="balanced")
    labels = trial.fold.train.label
    expected = compute_class_weight("balanced", classes=np.arange(2), y=labels)
    np.testing.assert_allclose(trial.class_weights, expected)
    np.testing.assert_allclose(trial_of(train__class_weight="b=3").class_weights, [0.5, 1.5])

    # With no kernel and this bias, every window of class a or b has the probability 0.8 or 0.2.
    layer = dict(kernel=np.zeros((128, 2), "f4"), bias=np.log([0.8, 0.2], dtype="f4"))
    state = step.State(0, dict(params=dict(logits_0=layer)), (), (), ())
    draw = step.Draw(np.arange(len(labels)), np.ones(len(labels)), jax.random.key(0), 0)
    sources = fit.make_sources([trial], trial.data.scalers(trial.preprocess))
    arguments = trial.learner.recipe, state, trial.member(0).hyper, sources, draw
    loss, _ = jax.jit(step.objective, static_argnums=1)(state.trained, *arguments)
    np.testing.assert_allclose(loss, -np.log([0.8, 0.2]).mean(), rtol=1e-5)


def test_only_keys_that_change_a_training_change_its_digest():
    def digest(changes):
        return identity.of_trial(dotted.checked(changes), "clean", "data")

    assert digest({"choose_by": "macro_f1", "train.tensorboard": True}) == digest({})
    best = {"train.select": "best"}
    assert digest(best | {"choose_by": "macro_f1"}) != digest(best)


def test_an_nnx_module_can_be_a_fusion_or_a_temporal_layer():
    class Summed(nnx.Module):
        def __init__(self, in_features, rngs):
            self.each = nnx.List(nnx.Linear(size, 3, rngs=rngs) for size in in_features)

        def __call__(self, branches, present, train):
            return sum(layer(x) for layer, x in zip(self.each, branches, strict=True))

    temporal = dict(target="flax.nnx:Linear", out_features=5)
    layers = trial_of(model__fusion=Summed, model__temporal=temporal).layers
    assert [(x.kind, x.shape, x.parameters) for x in layers[1:3]] == [
        ("Summed", (64, 3), 12),
        ("Linear", (64, 5), 20),
    ]


def test_the_built_in_layers_have_forward_gradients_for_debugging():
    encoder = dict(target="gearjax.models:ConvStack", features=[3])
    trial = trial_of(
        model__encoder=encoder, model__temporal=dict(target="gearjax.models:GRU", features=2)
    )
    views = trial.preprocess.shapes()

    def slopes(variables, views):
        return jax.jvp(lambda x: trial.network.apply(variables, x).logits, [views], [views])[1]

    variables = layer_table.variable_shapes(trial.network, *views)
    with tracing.as_written(), tracing.eagerly(), jax.disable_jit():
        assert "custom_vjp" not in str(jax.make_jaxpr(slopes)(variables, views))


class Misshapen(nn.Module):
    def __call__(self, x, train):
        return x @ jnp.ones((5, 5))


class Unflagged(nn.Module):
    def __call__(self, x):
        return x


def test_an_error_names_the_users_line_and_keeps_its_cause():
    shown = r"encoder_0 \(Misshapen\) .* \(1, 64, 1\) .*test_own_ideas.py:\d+ \(`return x @ jnp"
    with pytest.raises(InputError, match=shown) as caught:
        trial_of(model__encoder=Misshapen)
    assert isinstance(caught.value.__cause__, TypeError)
    with pytest.raises(InputError, match=r"called as module\(x, train=...\)"):
        trial_of(model__encoder=Unflagged)


def test_a_nan_in_the_first_gradient_is_not_blamed_on_the_learning_rate():
    class Rooted:
        def init(self, key, sizes):
            return jnp.zeros(()), ()

        def loss(self, own, state, step):
            return jnp.sqrt(own**2), None, state

    trial = trial_of(train__method=Rooted)
    with pytest.raises(InputError, match="the learning rate is not the cause"):
        fit.fit(trial, seeds=range(1))
    with pytest.raises(InputError, match=r"step 1 gives NaN at .*`return jnp.sqrt\(own"):
        gearjax.debug(trial.settings, recordings=RECORDINGS)


def test_a_view_that_gives_nan_is_refused():
    trial = trial_of(model__views=lambda x: jnp.log(x)[..., None])
    with pytest.raises(InputError, match="gives NaN or infinity for 20 of 20 training windows"):
        trial.data.scalers(trial.preprocess)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(data__train_windows="c=2"), "names c, which is no class"),
        (dict(train__class_weight="a=much"), "must be balanced, or a dict"),
        (dict(train__method="contrastive", model__hidden=4), "without augmentation"),
        (dict(augment__transforms=lambda x, key: x[..., 1:]), "windows of the same shape"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        trial_of(**changes)
