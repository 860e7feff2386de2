from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from gearjax.config import dotted
from gearjax.errors import InputError
from gearjax.inputs.augmentation import Augmented, Kinds
from gearjax.inputs.preprocess import Inputs, Preprocess, Scalers
from gearjax.models.discriminant import Discriminant
from gearjax.training import solving, step
from gearjax.training.sources import Prepared, Source, Sources
from gearjax.training.trainer import Hyper, Trainer


def initialiser(changes):
    settings = dotted.checked({"model.last_layer": "discriminant"} | changes)
    trainer = Trainer.of(settings, classes=2)
    return trainer.network, partial(step.initialise, trainer, (np.int32(0), Hyper.of(settings)))


def source(x, labels):
    inputs = Inputs((jnp.asarray(x, "f4")[:, None, :, None],), jnp.ones((len(x), 1), bool))
    return Source(Prepared(inputs), labels, np.zeros(len(x), int))


def test_the_solution_is_that_of_a_dense_solver(random):
    labels = np.arange(600) % 3
    mixed = random.normal(size=(600, 8)) @ random.normal(size=(8, 50)) + random.normal(
        size=(600, 50)
    )
    x = (mixed + random.normal(size=(3, 50))[labels]) * np.geomspace(0.3, 3, 50) + 2
    kernel, bias = jax.jit(solving._discriminant)(x, np.eye(3)[labels])

    means = np.stack([x[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((x - means[labels]).T, bias=True)
    covariance += solving._SHRINKAGE * np.diag(np.diag(covariance))
    gaps = x[:, None] - means
    distances = np.einsum("wcf,fg,wcg->wc", gaps, np.linalg.inv(covariance), gaps)
    np.testing.assert_allclose(
        softmax((x @ kernel + bias) / 9, 1), softmax(-distances / 18, 1), atol=5e-3
    )


def test_a_rare_class_and_a_guessed_target_count_fully(random):
    labels = (np.arange(400) < 8).astype(int)
    x, target = (np.outer(labels, way) + random.normal(0, 0.01, (400, 2)) for way in np.eye(2))
    network, initialise = initialiser({"train.method": "matching"})
    variables = jax.jit(initialise)(Sources(source(x, labels), source(target, labels))).variables
    probes = np.array([[0, 0], [1, 0], [0, 1], [0.2, 0.2], [0.3, 0.3]], "f4")
    logits = network.apply(variables, [probes[:, None, :, None]]).logits
    assert logits[:, 0].argmax(-1).tolist() == [0, 1, 1, 0, 1]


@pytest.mark.parametrize("scale", [-9.0, 9.0])
def test_no_learnt_scale_changes_a_class(scale):
    params = dict(kernel=np.eye(2)[None], bias=np.zeros((1, 2)), scale=np.full((1, 1), scale))
    logits = Discriminant(2).apply({"params": params}, np.eye(2), np.ones((2, 1), bool))
    assert np.diag(jax.nn.softmax(logits)).min() > 0.501


def test_each_lost_sensor_has_weights_that_leave_it_out(random):
    changes = {"model.views": "spectrum", "augment.crop": True, "augment.drop_sensor": 0.2}
    settings = dotted.checked(changes | {"data.window": 64})
    samples = random.normal(size=(2, 8000)) * np.repeat([1, 2], 4000)
    starts, labels = np.arange(0, 7900, 100), np.arange(79) // 40
    drawn = Augmented(
        Preprocess.of(settings, ["a", "b"]),
        Kinds.of([settings.augment]),
        samples,
        starts,
        4000 * np.stack([labels, labels + 1], 1),
        np.zeros(99),
        Scalers(np.ones((2, 1)), [0.0], [1.0]),
    )
    network, initialise = initialiser(changes)
    variables = jax.jit(initialise)(Sources(Source(drawn, labels, 0 * labels))).variables
    windows = samples.reshape(2, -1, 80)[..., :64].swapaxes(0, 1)
    for live in ([1, 1], [0, 1], [1, 0]):
        inputs = drawn.preprocess.inputs(drawn.scalers, windows * np.array(live)[:, None])
        predicted = network.apply(variables, *inputs).logits[:, 0].argmax(-1)
        assert np.mean(predicted == np.arange(100) // 50) > 0.95


@pytest.mark.parametrize("method", ["mmd", "dann", "cdan"])
def test_aligning_is_refused_where_no_feature_is_learnt(method):
    labelled = source(np.ones((4, 2)), np.arange(4) % 2)
    with pytest.raises(InputError, match="takes its views as they are"):
        jax.eval_shape(initialiser({"train.method": method})[1], Sources(labelled, labelled))
