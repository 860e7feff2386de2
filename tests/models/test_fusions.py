import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import entropy

import gearjax
from gearjax.config import dotted, variants
from gearjax.errors import InputError
from gearjax.evaluation import decisions
from gearjax.models.fusions import Attention, Gating
from gearjax.models.network import Branch


@pytest.mark.parametrize("time", [(), (3,)])
@pytest.mark.parametrize("fusion", [Gating(), Attention()])
def test_a_silent_branch_has_no_say(random, fusion, time):
    branches = [random.normal(size=(3, *time, width)).astype("f4") for width in (4, 6)]
    present = np.array([[True, True], [True, False], [False, False]])
    shapes = jax.eval_shape(lambda: fusion.init(jax.random.key(0), branches, present, False))
    variables = jax.tree.map(lambda x: 0.3 * random.normal(size=x.shape).astype("f4"), shapes)
    apply = jax.jit(lambda x: fusion.apply(variables, x, present, False))
    (before, weights), (after, _) = apply(branches), apply([branches[0], branches[1] + 1])
    assert weights.shape == (3, *time, 2)
    assert np.isfinite(before).all()
    assert np.asarray(weights)[0].all()
    assert not np.asarray(weights)[1, ..., 1].any()
    assert not np.allclose(before[0], after[0])
    np.testing.assert_array_equal(before[1], after[1])


@pytest.mark.parametrize("fusion", [Gating(), Attention()])
def test_a_fusion_stands_before_the_gru(fusion):
    network = gearjax.models.Network(
        4, tuple(Branch(0, (x,)) for x in range(3)), fusion, gearjax.models.GRU(5)
    )
    views = [jax.ShapeDtypeStruct((7, 3, 16, 2), "f4")]
    outputs, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), views)
    assert (outputs.logits.shape, outputs.weights.shape) == ((7, 1, 4), (7, 1, 3))


@pytest.fixture
def towers(random):
    return random.dirichlet([0.5] * 4, (3, 5)).astype("f4"), np.ones((3, 5, 1), bool)


def test_dempster_shafer_is_the_rule_on_sets(towers):
    scores, present = towers
    everything = frozenset(range(4))
    for window, found in enumerate(decisions.dempster_shafer(scores, present)):
        masses = []
        for own in scores[:, window]:
            sure = 0.99 * (1 - entropy(own, base=4))
            singles = [(frozenset([label]), sure * x) for label, x in enumerate(own)]
            masses.append([*singles, (everything, 1 - sure)])
        expected = np.zeros(4)
        for choice in itertools.product(*masses):
            sets, values = zip(*choice, strict=True)
            if common := frozenset.intersection(*sets):
                expected[list(common)] += np.prod(values) / len(common)
        np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-3)


def test_the_mean_and_the_product_are_what_they_say(towers):
    scores, present = towers
    np.testing.assert_array_equal(decisions.mean(scores, present), scores.mean(0))
    expected = scores.prod(0) / scores.prod(0).sum(-1, keepdims=True)
    np.testing.assert_allclose(decisions.product(scores, present), expected, rtol=1e-4)


@pytest.mark.parametrize("rule", [decisions.mean, decisions.product, decisions.dempster_shafer])
def test_a_rule_leaves_out_a_silent_tower_and_survives_a_flat_contradiction(towers, rule):
    scores, present = towers
    expected = rule(scores[1:], present[1:])
    present[0] = False
    np.testing.assert_allclose(jax.jit(rule)(jnp.array(scores), present), expected, atol=1e-5)
    sure = np.eye(2, dtype="f4")[:, None]
    np.testing.assert_allclose(rule(sure, np.ones((2, 1, 1), bool)), 0.5, rtol=1e-5)


@pytest.mark.parametrize(
    ("level", "fusion", "classifier", "message"),
    [
        ("feature", "product", "softmax", "Set it to decision"),
        ("data", "gating", "softmax", "Set it to feature"),
        ("decision", "product", "svc", "joins probabilities"),
    ],
)
def test_a_fusion_is_refused_where_it_cannot_work(tiny, level, fusion, classifier, message):
    config = tiny(model__fusion_level=level, model__fusion=fusion, model__classifier=classifier)
    with pytest.raises(InputError, match=message):
        variants.resolve(dotted.checked(config))


def test_decision_rules_share_a_training_and_report_each_sensors_weight(tiny, tmp_path):
    config = tiny(model__fusion_level="decision", seeds=1, test__protocols=("sensor_lost",))
    config.model.encoder = None
    fusions = ("concatenate", "mean", "product", "dempster_shafer")
    config.variants = {name: {"model.fusion": name} for name in fusions}
    run = gearjax.run(config, tmp_path, verbose=False, report=False)
    assert len(list(tmp_path.glob("trials/*"))) == 1
    assert len({entry.head for entry in run.manifest.entries}) == 3

    results = run.results.set_index(["test", "variant"])
    weights = results[["weight_drive", "weight_far"]]
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    assert weights.loc["lost_far", "weight_far"].tolist() == [0] * 4
    assert (weights.loc["clean", "weight_far"] == 0.5).tolist() == [True, True, True, False]
    assert results.loc["lost_far", "accuracy"].nunique() == 1  # one tower is left to decide
