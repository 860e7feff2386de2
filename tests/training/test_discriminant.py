from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import gearjax
from gearjax.config import dotted
from gearjax.data.context import Needs
from gearjax.errors import InputError
from gearjax.experiment import plan
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Inputs, Preprocess, Scalers
from gearjax.models import build
from gearjax.training import discriminant
from gearjax.training.learner import Hyper, Job, Member
from gearjax.training.sources import Prepared, Source, Sources


def solved(changes, sources, sensors=1):
    settings = dotted.checked({"model.last_layer": "discriminant"} | changes)
    network = build.network(settings, "ab"[:sensors], classes=2)
    one = np.zeros(1, "i4"), jax.random.key(0), Hyper.of(settings).strengths
    views = jax.eval_shape(sources.labelled.windows.draw, *one).views
    members = [Member(np.int32(seed), Hyper.of(settings)) for seed in (0, 1)]
    trained = discriminant.ClosedForm.of(settings, network, views).fit(Job(members, 1, sources))
    return partial(network.apply, jax.tree.map(lambda x: x[1], trained.variables)), trained


def source(x, labels):
    inputs = Inputs((jnp.asarray(x, "f4")[:, None, :, None],), jnp.ones((len(x), 1), bool))
    return Source(Prepared(inputs), labels, np.zeros(len(x), int))


def test_the_solution_is_that_of_a_dense_solver(random):
    labels = np.arange(600) % 3
    mixed = random.normal(size=(600, 8)) @ random.normal(size=(8, 50)) + random.normal(
        size=(600, 50)
    )
    x = (mixed + random.normal(size=(3, 50))[labels]) * np.geomspace(0.3, 3, 50) + 2
    kernel, bias = jax.jit(discriminant._discriminant)(x, np.eye(3)[labels])

    means = np.stack([x[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((x - means[labels]).T, bias=True)
    covariance += discriminant._SHRINKAGE * np.diag(np.diag(covariance))
    gaps = x[:, None] - means
    distances = np.einsum("wcf,fg,wcg->wc", gaps, np.linalg.inv(covariance), gaps)
    np.testing.assert_allclose(
        softmax((x @ kernel + bias) / 9, 1), softmax(-distances / 18, 1), atol=5e-3
    )


def test_a_rare_class_and_a_guessed_target_count_fully(random):
    labels = (np.arange(400) < 8).astype(int)
    x, target = (np.outer(labels, way) + random.normal(0, 0.01, (400, 2)) for way in np.eye(2))
    apply, _ = solved(
        {"train.method": "matching"}, Sources(source(x, labels), source(target, labels))
    )
    probes = np.array([[0, 0], [1, 0], [0, 1], [0.2, 0.2], [0.3, 0.3]], "f4")
    logits = apply([probes[:, None, :, None]]).logits
    assert logits[:, 0].argmax(-1).tolist() == [0, 1, 1, 0, 1]


def test_the_temperature_gives_the_true_odds_and_fixed_windows_are_solved_once(random):
    labels = np.arange(4000) % 2
    apply, trained = solved({}, Sources(source(random.normal(2 * labels)[:, None], labels)))
    logits = apply([np.array([0, 1, 2], "f4").reshape(3, 1, 1, 1)]).logits[:, 0]
    np.testing.assert_allclose(np.diff(logits)[:, 0], [-2, 0, 2], atol=0.25)
    assert trained.history[:, 0, 1] == pytest.approx([0.84] * 2, abs=0.02)
    np.testing.assert_array_equal(*trained.variables["params"]["logits_0"]["kernel"])


def test_each_lost_sensor_has_weights_that_leave_it_out(random):
    changes = {"model.views": "spectrum", "augment.crop": True, "augment.drop_sensor": 0.2}
    settings = dotted.checked(changes | {"data.window": 64})
    samples = random.normal(size=(2, 8000)) * np.repeat([1, 2], 4000)
    starts, labels = np.arange(0, 7900, 100), np.arange(79) // 40
    drawn = Augmented(
        Preprocess.of(settings, ["a", "b"]),
        Kinds.of([settings.augment]),
        0,
        samples,
        starts,
        4000 * np.stack([labels, labels + 1], 1),
        np.zeros(99),
        Scalers(np.ones((2, 1)), [np.zeros(1)], [np.ones(1)]),
        Needs().neutral(79),
        None,
    )
    sources = jax.device_put(Sources(Source(drawn, labels, 0 * labels)))
    apply, _ = solved(changes, sources, sensors=2)
    windows = samples.reshape(2, -1, 80)[..., :64].swapaxes(0, 1)
    for live in ([1, 1], [0, 1], [1, 0]):
        inputs = drawn.preprocess.inputs(drawn.scalers, windows * np.array(live)[:, None])
        predicted = apply(*inputs).logits[:, 0].argmax(-1)
        assert np.mean(predicted == np.arange(100) // 50) > 0.95


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.hidden": 8}, "hidden_0 would keep its random weights"),
        ({"model.encoder": "gearjax.models:Transformer"}, "encoder_0.* would keep its random"),
        ({"model.fusion": "gating"}, "fusion_0.* would keep its random"),
        ({"train.method": "mmd"}, "takes its views as they are"),
        ({"train.method": "dann", "model.last_layer": "dense"}, "takes its views as they are"),
    ],
)
def test_what_would_learn_nothing_is_refused_in_the_plan(changes, message):
    changes |= {"test.protocols": "transfer", "data.speeds": [12, 15]}
    settings = dotted.changed(dotted.checked(gearjax.load_config("robust")), changes)
    with pytest.raises(InputError, match=message):
        plan.make({"robust": settings})
