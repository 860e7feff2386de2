"""Branches, matched sizes, tuning and costs: what makes a comparison of fusions fair."""

import jax
import numpy as np
import pytest

import gearjax
from gearjax.config import dotted, variants
from gearjax.evaluation import cost
from gearjax.experiment import plan, work
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import build, layout
from gearjax.report import page, wording
from gearjax.report.findings import Findings

SENSORS = ["x", "y", "z", "amps", "mic"]
CONV = dict(target="gearjax.models:ConvStack", features=[4], kernels=9, pools=8)
QUIET = dict(verbose=False, report=False)


def settings_of(**model):
    return dotted.checked(dict(model=model, data=dict(window=256)))


@pytest.mark.parametrize(
    ("level", "branches"),
    [
        ("data", [dict(sensors=SENSORS)]),
        ("feature", [dict(sensors=x) for x in SENSORS]),
        ("decision", [dict(sensors=x, tower=i) for i, x in enumerate(SENSORS)]),
    ],
)
def test_a_level_is_the_short_way_to_write_branches(level, branches):
    short, spelt = settings_of(fusion_level=level), settings_of(branches=branches)
    assert layout.of(short.model, SENSORS) == layout.of(spelt.model, SENSORS)


@pytest.mark.parametrize("fusion", ["concatenate", "cross_attention", "graph"])
def test_each_tower_hears_its_own_sensors_and_none_that_is_silent(fusion, random):
    branches = [
        dict(sensors=["x", "y", "z"]),
        dict(sensors="amps", view="spectrum", encoder=None),
        dict(sensors="mic", view="scalogram", tower=1),
    ]
    settings = settings_of(branches=branches, encoder=CONV, fusion=fusion)
    network, steps = build.network(settings, SENSORS, 3), Preprocess.of(settings, SENSORS)

    @jax.jit
    def logits(windows):
        inputs = steps.inputs(steps.neutral_scalers(), windows)
        outputs = network.init_with_output(jax.random.key(0), *inputs)[0]
        return outputs.logits[0], outputs.weights[0]

    windows = random.normal(size=(1, 5, 256)).astype("f4")
    for sensor, tower in [(1, 0), (3, 0), (4, 1)]:
        changed = windows.copy()
        changed[0, sensor] = random.normal(size=256)
        moved = np.abs(logits(changed)[0] - logits(windows)[0]).max(1) > 1e-6
        assert moved.tolist() == [tower == 0, tower == 1]
    windows[0, 3] = 0
    assert logits(windows)[1][0] == pytest.approx([1 / 3] * 3 + [0, 0], abs=1e-5)


def test_a_learnt_vote_joins_the_towers_and_changes_none(tiny, tmp_path):
    config = tiny(seeds=1, model__fusion_level="decision", train__epochs=20, model__dropout=0.0)
    config.model.views, config.model.encoder = "welch", None
    config.variants = {name: {"model.fusion": name} for name in ("mean", "gating")}
    run = gearjax.run(config, tmp_path, **QUIET)
    fixed, learnt = (x.weights.variables["params"] for x in run.models())
    assert learnt.keys() - fixed.keys() == {"vote_0", "logits_vote"}
    towers = {name: learnt[name] for name in fixed}
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), fixed, towers)
    assert run.results["accuracy"].min() > 0.6


def test_the_ablation_adds_mixed_levels_and_subsets_and_matches_their_sizes(random):
    recordings = gearjax.from_arrays(random.normal(size=(2, 3, 4000)), ["ok", "bad"], 1000, "abc")
    config = gearjax.load_config("ablation_fusion_level")
    config.data.dataset, config.data.windows_per_class, config.data.window = "arrays", None, 256
    config.subsets, config.tune.grid = True, {}
    made = plan.make(variants.resolve(dotted.checked(config)), recordings)
    mixed = ["data+feature", "data+decision", "feature+decision"]
    subsets = [f"only_{x}" for x in ("a", "b", "c", "a+b", "a+c", "b+c")]
    assert made.variants == ["data", "feature", "decision", *mixed, *subsets]
    sizes = np.array([made.trials[x.trial].parameters for x in made.entries])
    np.testing.assert_allclose(sizes, sizes[1], rtol=0.1)


def test_the_ablation_takes_a_users_config_as_its_base(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gearjax\n"
        "def get_config(dataset='simulated'):\n"
        "    config = gearjax.load_config('wdcnn', dataset)\n"
        "    config.model.fusion, config.train.learning_rate = 'gating', 0.006\n"
        "    return config\n"
    )
    study = dotted.checked(gearjax.load_config(f"ablation_fusion_level:{tmp_path}/mine.py:seu"))
    feature = variants.resolve(study)["feature"]
    assert (feature.data.dataset, feature.model.fusion.name) == ("seu", "gating")
    assert feature.tune.grid == {"train.learning_rate": [0.002, 0.006, 0.018]}


def test_each_variant_chooses_its_rate_by_validation_once(tiny, tmp_path, monkeypatch):
    config = tiny(goal="compare", tune__seeds=2, test__protocols="sensor_lost", train__epochs=10)
    config.tune.grid = {"train.learning_rate": [1e-7, 0.01]}
    config.model.views, config.model.encoder = "welch", None
    config.variants = {"both": {}, "only_{sensor}": {}}
    run = gearjax.run(config, tmp_path, **QUIET)
    assert [x.settings.train.learning_rate for x in run.entries] == [0.01] * 3
    assert len(run.results) == 3 * 3 * 2  # the candidates are in no result
    findings = Findings.of(run)
    assert wording.finding(findings)[0].startswith("On simulated data (clean), both scores")
    alone = run.results.query("test == 'clean' and variant == 'only_far'")["accuracy"].mean()
    assert findings.sensor_worth().loc["far", "alone"] == pytest.approx(alone)

    page.write(run)
    assert {"cost", "sensor_worth"} <= {x.stem for x in tmp_path.glob("figures/*.png")}
    assert r"\label{" in (tmp_path / "tables/summary.tex").read_text("utf-8")
    monkeypatch.setattr(work, "fit", None)
    assert gearjax.run(config, tmp_path, **QUIET).results.equals(run.results)


def test_the_cost_counts_what_the_layers_define():
    settings = settings_of(encoder=CONV, hidden=8)
    found = cost.measure(Preprocess.of(settings, "ab"), build.network(settings, "ab", 3))
    convolutions, dense = 2 * 256 * 9 * 4, 2 * 32 * 4 * 8 + 8 * 3
    assert found.flops == 2 * (convolutions + dense)
    assert found.bytes == 4 * (2 * (9 * 4 + 4) + dense + 8 + 3)
    assert found.latency_ms > 0
