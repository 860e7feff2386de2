"""Users' own parts, passed as they are."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants
from gearjax.evaluation.evaluate import perturbed
from gearjax.experiment import plan
from gearjax.inputs.preprocess import Inputs
from gearjax.models import build
from gearjax.runs import files
from gearjax.training import step
from gearjax.training.descent import GradientDescent
from gearjax.training.learner import Hyper, Member
from gearjax.training.sources import Prepared, Source, Sources

QUIET = dict(verbose=False, report=False)
EDITED = {"gain": 1.0, "sign": -1.0}


def one_epoch(target=False, **changes):
    """Two steps. Returns the states before and after, and the loss."""
    changes = {key.replace("__", "."): x for key, x in changes.items()}
    settings = dotted.checked({"train.batch_size": 4, "train.epochs": 1} | changes)
    recipe = GradientDescent.of(
        settings,
        build.network(settings, ["a"], 2),
        (jax.ShapeDtypeStruct((1, 1, 4, 1), "f4"),),
        8,
        3,
    ).recipe
    hyper = Hyper.of(settings)
    inputs = Inputs((jnp.arange(32.0).reshape(8, 1, 4, 1) / 32,), jnp.ones((8, 1), bool))
    source = Source(Prepared(inputs), np.arange(8) % 2, np.arange(8) % 3)
    sources = Sources(source, source._replace(label=np.full(8, -1)) if target else None)

    @jax.jit
    def run(sources):
        before = step.initialise(recipe, Member(0, hyper))
        after, ((loss, _), _) = step.train_epoch(recipe, (before, hyper), sources, 0)
        return before, after, loss

    return run(sources)


def test_a_method_has_parameters_state_conditions_and_a_target():
    class Counting:
        def init(self, key, sizes):
            return jnp.zeros(sizes.features), (jnp.zeros(sizes.conditions), 0)

        def loss(self, params, state, step):
            logits = step.forward(step.batch).logits
            counts = state[0].at[step.batch.condition].add(1), state[1] + step.target.label.sum()
            return step.supervised(logits, step.batch) + params.sum(), logits, counts

    _, after, _ = one_epoch(target=True, train__method=Counting)
    np.testing.assert_allclose(after.method_params, [-2e-3] * 4, rtol=1e-4)
    assert (after.method_state[0].tolist(), after.method_state[1]) == ([3, 3, 2], -8)


def test_a_sown_loss_is_added_and_not_stored():
    class Penalised(nn.Module):
        weight: float

        @nn.compact
        def __call__(self, x, train):
            self.sow("losses", "size", self.weight * self.param("size", nn.initializers.ones, ()))
            self.sow("losses", "nothing", 0 * x)
            return x

    plain, penalised = (one_epoch(model__encoder=dict(target=Penalised, weight=x)) for x in (0, 5))
    assert penalised[2] - plain[2] == pytest.approx(5, abs=0.01)
    assert list(penalised[1].variables) == ["params"]
    assert penalised[1].variables["params"]["encoder_0"]["size"] == pytest.approx(0.998, abs=1e-5)


def test_an_optimiser_gets_the_schedule_and_its_arguments():
    def marching(learning_rate, size):
        constant = optax.stateless(lambda updates, _: jax.tree.map(jnp.ones_like, updates))
        return optax.chain(constant, optax.scale(size), optax.scale_by_schedule(learning_rate))

    _, after, _ = one_epoch(train__optimizer=dict(target=marching, size=10), train__decay=1)
    np.testing.assert_allclose(after.variables["params"]["logits_0"]["bias"], 0.015, rtol=1e-5)
    with pytest.raises(InputError, match="sgd takes no weight_decay"):
        one_epoch(train__optimizer="sgd", train__weight_decay=0.1)


@dataclass
class NearestMean:
    power: int

    def fit(self, tower, labels):
        return {"means": [tower.features[labels == x].mean(0) for x in np.unique(labels)]}

    def scores(self, state, tower):
        distances = np.abs(tower.features[:, None] - state["means"]) ** self.power
        return EDITED["sign"] * distances.sum(-1)


def gains(sensors, by):
    return [gearjax.Test(f"times_{by}", lambda windows, random: by * EDITED["gain"] * windows)]


def test_a_head_and_a_test_need_no_training_and_an_edit_is_refused(
    tiny, finished, tmp_path, monkeypatch
):
    study = tiny(test__protocols=["clean", dict(target=gains, by=1), dict(target=gains, by=0)])
    study.variants = {
        "pcnn_gru": {},
        "mean": {"model.classifier": dict(target=NearestMean, power=2)},
    }
    run = gearjax.run(study, tmp_path, **QUIET)
    accuracy = run.results.groupby(["variant", "test"])["accuracy"].mean()
    assert (
        accuracy["mean", "clean"]
        == accuracy["mean", "times_1"]
        > accuracy["mean", "times_0"]
        == 0.25
    )
    assert len(list(tmp_path.glob("trials/*"))) == 1
    assert gearjax.load(run, "mean").predict(np.eye(2, 256)[None]).windows

    for edit, change in [
        ({"gain": 2}, "results in the times_1"),
        ({"sign": 1}, "validation scores"),
    ]:
        with monkeypatch.context() as patch:
            patch.setitem(EDITED, *edit.popitem())
            with pytest.raises(InputError, match=f"an edit gives .* other {change}"):
                gearjax.run(study, tmp_path, **QUIET)
    monkeypatch.setitem(EDITED, "sign", 1)
    with pytest.raises(InputError, match=r"NearestMean.* has changed since"):
        gearjax.load(run, "mean")


class Weighted(NearestMean):
    """On seeded clusters of equal size, its edit would not show."""

    def fit(self, tower, labels):
        shift = EDITED["gain"] * (len(labels) != 256)
        return super().fit(tower._replace(features=tower.features + shift), labels)


def test_a_head_is_checked_on_the_runs_own_data(tiny, finished, tmp_path, monkeypatch):
    study = tiny(model__classifier=dict(target=Weighted, power=2))
    gearjax.run(study, tmp_path, **QUIET)
    monkeypatch.setitem(EDITED, "gain", 0)
    with pytest.raises(InputError, match="an edit gives pcnn_gru other validation scores"):
        gearjax.run(study, tmp_path, **QUIET)


def test_two_lambdas_are_two_parts():
    first, second = (lambda x: x), (lambda x: -x)
    views = dotted.checked({"model.views": [first, second, first]}).model.views
    assert [view.call(1) for view in views] == [1, -1, 1]


def test_an_equal_lambda_is_the_same_part_and_another_closure_is_not():
    def view(gain):
        return dotted.checked({"model.views": lambda x: gain * x}).model.views

    assert view(2.5) == view(2.5) != view(3.5)
    with pytest.raises(InputError, match="argument act is code"):
        dotted.checked({"model.encoder": dict(target=nn.Dense, act=nn.gelu)})


def test_a_class_in_a_config_file_has_the_name_that_imports_it(tmp_path):
    (file := tmp_path / "own_study.py").write_text(
        "class Own: pass\ndef get_config(): return {'model.encoder': Own}"
    )
    for _ in range(2):
        assert dotted.checked(gearjax.load_config(file)).model.encoder[0].path == "own_study:Own"


def test_a_head_that_returns_labels_is_refused_before_training(tiny, tmp_path):
    class Labels:
        def scores(self, state, tower):
            return tower.logits.argmax(1)

    with pytest.raises(InputError, match=r"gives scores \(256,\)"):
        gearjax.run(tiny(model__classifier=Labels), tmp_path, **QUIET)


def test_a_sensors_test_finds_it_in_each_variants_own_data(tiny):
    study = tiny(test__protocols="sensor_lost")
    study.variants = {"one": {"data.sensors": [0, 1]}, "other": {"data.sensors": [1, 0]}}
    work = plan.make(variants.resolve(dotted.checked(study)))
    for entry, silent in zip(work.entries, (0, 1), strict=True):
        test = work.tests[entry.data, entry.tests["lost_drive"]]
        assert not perturbed(work.trials[entry.trial], test)[:, silent].any()


@pytest.mark.parametrize("key", ["model__classifier", "train__method"])
def test_a_stored_config_cannot_call_any_function(tiny, tmp_path, key):
    study = tiny(**{key: dict(target="os:mkdir", path=str(tmp_path / "made"))})
    with pytest.raises(InputError, match="Make it a class"):
        gearjax.run(study, tmp_path / "run", **QUIET)
    assert not list(tmp_path.iterdir())


def test_any_weights_are_stored_as_they_are(tmp_path):
    tree = {"a": [np.arange(3).astype(jnp.bfloat16), {}], "b": {"c": np.int32(2), "d": None}}
    files.save_tree(tmp_path / "tree.npz", tree)
    np.testing.assert_equal(files.load_tree(tmp_path / "tree.npz", ""), tree)
