"""Every variant of every bundled study is built and trained for a moment."""

from pathlib import Path

import numpy as np
import pytest

import gearjax
from gearjax.config import dotted, variants
from gearjax.evaluation.evaluate import evaluate
from gearjax.experiment import plan
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import build, layer_table
from gearjax.runtime import programs
from gearjax.training.fit import fit

STUDIES = sorted(x.stem for x in (Path(__file__).parent.parent / "configs").glob("[!_]*.py"))
SMALL = {
    "seeds": 1,
    "data.speeds": [],
    "data.window": 512,
    "data.windows_per_class": 10,
    "data.shares": [0.6, 0.2, 0.2],
    "model.crop": None,
    "train.epochs": 8,
    "train.min_epoch_windows": 0,
    "test.protocols": ["clean"],
    "test.snr_db": [],
    "tune.grid": {},
    "match_parameters": "",
    "goal": "choose",
}
ADAPTING = {"test.protocols": ["transfer"], "data.speeds": [12, 15]}
# For variants that add a method or a fusion to a model that another variant trains whole.
BARE = {"model.views": "waveform", "model.encoder": None, "model.temporal": None, "model.hidden": 8}
NORMED = {"model.encoder": dict(target="gearjax.models:ConvStack", features=[2], batch_norm=True)}


# These keep every kind of layer that the deep networks have, and repeat them less often.
SHALLOW = dict(resnet=dict(features=[64, 64], blocks=1), inception_time=dict(features=8, depth=3))


@pytest.fixture(autouse=True)
def hardly_optimised(monkeypatch):
    """These programs run for a moment, so even light optimising would take most of the time."""
    options = programs.compiler_options
    monkeypatch.setattr(programs, "compiler_options", lambda x, _, alone: options(x, "once", alone))


def variants_of(study, dataset=None):
    return variants.resolve(dotted.checked(gearjax.load_config(study, dataset)))


def distinct_variants():
    """Studies share many variants, and each is trained once."""
    cases = {}
    for study in STUDIES:
        for name, own in variants_of(study).items():
            if name == "{mixed}":  # the simulator has too few sensors for it
                continue
            changes = SMALL | {"name": "", "reference": "", "data.min_sensors": 1}
            if study == "self_supervised":  # tests/test_experimenting.py trains its two stages
                continue
            if own.train.method.name != "supervised":
                changes |= ADAPTING | {"train.epochs": 24}
                if own.model.last_layer == "dense":
                    changes |= BARE | (NORMED if name == "adabn" else {})
            if study in SHALLOW:
                changes["model.encoder"] = dict(target=own.model.encoder[0].name, **SHALLOW[study])
            if study == "orders":  # its evidence needs many turns of the shaft
                changes |= {"data.resample_to": 25600, "data.window": 16384, "augment.noise": 0}
            if own.model.fusion.name != "concatenate":
                changes |= BARE
            own = dotted.changed(
                own, changes | ({"model.sensors": 0} if "{sensor}" in name else {})
            )
            cases.setdefault(own.model_dump_json(), pytest.param(own, id=f"{study}-{name}"))
    return list(cases.values())


@pytest.mark.parametrize("settings", distinct_variants())
def test_every_variant_trains(settings):
    trial, *_ = plan.make({"variant": settings}).trials.values()
    (fitted,) = fit(trial, seeds=range(1))
    assert np.isfinite(evaluate(fitted, gearjax.Test("clean")).metrics["accuracy"]).all()
    assert np.isfinite(fitted.history).all()
    losses, chance = fitted.history[0, :, 0], np.log(len(trial.fold.classes))
    if settings.model.last_layer == "discriminant":
        assert losses[0] < chance / 2
    else:
        assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("study", SHALLOW)
def test_a_deep_network_is_built_whole(study):
    settings = dotted.checked(gearjax.load_config(study))
    shapes = Preprocess.of(settings, "ab").shapes()
    layers = layer_table.trace(build.network(settings, "ab", 4), *shapes)
    assert sum(x.parameters for x in layers) > 400_000


def test_the_fusion_level_ablation_names_its_levels_and_each_sensor():
    work = plan.make(variants_of("ablation_fusion_level_papers"))
    assert work.variants[:5] == ["data", "feature", "decision", "only_drive", "only_far"]
    assert work.trials[work.entries[1].trial].parameters == 48276
    assert len(work.folds) == 1


def test_variants_that_differ_only_in_their_classifier_share_a_training():
    work = plan.make(variants_of("ablation_denoising"))
    assert [list(work.trials).index(x.trial) for x in work.entries] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("dataset", "protocols"),
    [
        ("phm09", ["clean", "unseen_condition", "few_shot"]),
        ("cwru12", ["clean", *["unseen_size"] * 3]),
    ],
)
def test_stress_runs_the_tests_that_a_dataset_supports(real, dataset, protocols):
    work = plan.make({"robust": variants_of("stress", dataset)["robust"]})
    assert [x.fold.protocol for x in work.folds] == protocols
    noises = ["noise_-4db", "noise_0db", "noise_4db", "noise_10db"]
    assert list(work.entries[0].tests) == ["clean", *noises]
