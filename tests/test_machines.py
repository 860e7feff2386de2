"""Speeds and orders, from the files that state them to the verdict on another machine."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants
from gearjax.data import assembly, machines
from gearjax.data.protocols import Protocols
from gearjax.datasets import phm09
from gearjax.datasets.cwru import cwru12
from gearjax.datasets.simulated_bearings import simulated_bearings
from gearjax.experiment import plan
from gearjax.report import verdict_page

QUIET = dict(verbose=False, report=False)


def study():
    config = gearjax.load_config("orders")
    config.seeds = 1
    return config


@pytest.fixture(scope="module")
def bearings():
    return simulated_bearings()


@pytest.fixture(scope="module")
def model(bearings, tmp_path_factory):
    """It knows the fan and the pump, and has never heard a run-up."""
    known = [x for x in bearings if x.machine != "hoist"]
    return gearjax.load(
        gearjax.run(study(), tmp_path_factory.mktemp("run"), recordings=known, **QUIET)
    )


def test_orders_are_those_that_are_published():
    published = dict(inner=5.4152, outer=3.5848, ball=4.7135, cage=0.39828)  # CWRU's drive end
    assert gearjax.bearing_orders(9, 0.3126, 1.537) == pytest.approx(published, rel=1e-4)
    stages = dict(shaft_1=1, mesh_1=32, shaft_2=1 / 3, mesh_2=16, shaft_3=0.2)
    assert gearjax.gear_orders([32, 96, 48, 80]) == pytest.approx(stages)
    with pytest.raises(InputError, match="No bearing"):
        gearjax.bearing_orders(9, 1.537, 0.3126)


def test_a_tachometer_gives_a_run_up_despite_noise_and_a_missed_pulse(random):
    speed = np.linspace(20, 30, 40000)
    pulses = 5.0 * (np.cumsum(speed) / 10000 * 4 % 1 < 0.3)
    pulses[20000:20100] = 0
    found = machines.speed_from_pulses(pulses + 0.1 * random.normal(size=40000), 10000, 4)
    np.testing.assert_allclose(found, np.linspace(20, 30, len(found)), rtol=0.015)
    with pytest.raises(InputError, match="no steady train"):
        machines.speed_from_pulses(random.normal(size=40000), 10000)


def test_a_manifest_and_a_column_give_speeds_and_orders(tmp_path, random):
    for name in "ab":
        columns = dict(x=random.normal(size=3000), n=np.linspace(600, 1200, 3000))
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "manifest.csv").write_text(
        "File;Label;Rate;RPM;Machine;Order_Inner\na.csv;ok;1000;1800;fan;5,4\nb.csv;bad;1000;;;\n"
    )
    keys = dict(dataset="folder", root=str(tmp_path), sensors="x")
    data = dotted.checked(dict(data=keys | dict(rpm=900, orders=dict(inner=4)))).data
    told = [(x.speed, x.orders, x.machine) for x in assembly.load(data, None).recordings]
    assert told == [(30, dict(inner=5.4), "fan"), (15, dict(inner=4), "")]
    data = dotted.checked(dict(data=keys | dict(speed_column="N"))).data
    assert assembly.load(data, None).recordings[1].speed[[0, -1]] == pytest.approx([10, 20])


def test_each_machine_is_tested_whole_and_never_learnt_from(bearings):
    folds = Protocols(bearings, 8192).folds(["unseen_machine"])
    for fold, name in zip(folds, ["fan", "pump", "hoist"], strict=True):
        learnt = np.r_[fold.train.recording, fold.validation.recording]
        assert {bearings[x].machine for x in learnt} == {"fan", "pump", "hoist"} - {name}
        assert [bearings[x].machine for x in set(fold.test.recording)] == [name] * 9
    with pytest.raises(InputError, match="two or more machines"):
        Protocols(bearings[:9], 8192).folds(["unseen_machine"])


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (dict(speed=None), "has no speed.*rpm"),
        (dict(orders={}), "bearing_orders"),
        (dict(speed=0.5), "0.5 turns.*longer data.window"),
    ],
)
def test_the_recipe_says_what_it_lacks(bearings, model, change, advice):
    lacking = [replace(bearings[0], **change), *bearings[1:9]]
    settings = dotted.changed(dotted.checked(study()), {"data.dataset": "arrays"})
    with pytest.raises(InputError, match=advice):
        plan.make(variants.resolve(settings), lacking)
    with pytest.raises(InputError, match=advice):
        model.predict(lacking[0])


def test_faults_are_named_on_another_machine_as_it_runs_up(bearings, model):
    for recording in bearings[18:]:
        verdict = model.predict(replace(recording, signal=1e-3 * recording.signal))
        assert (verdict.label, verdict.untrained) == (recording.label, "machine")
        assert verdict.novelty is None and "machine is untrained" in verdict.reason


def test_a_trained_machine_is_still_checked_for_strangers(bearings, model):
    healthy = bearings[2]
    told = dict(sample_rate=healthy.sample_rate, speed=healthy.speed, orders=healthy.orders)
    verdict = model.predict(healthy.signal, **told)
    assert (verdict.label, verdict.reason) == ("normal", None)
    whistle = 3 * np.sin(np.arange(healthy.signal.shape[1]))
    assert model.predict(healthy.signal + whistle, **told).label == "unknown"


def test_the_explanation_peaks_at_the_faults_order(bearings, model, tmp_path):
    explained = model.explain(outer := bearings[-1])
    orders, (depth,), named = explained.in_orders
    assert orders[depth.argmax()] == pytest.approx(outer.orders["outer"], rel=0.01)
    assert named == outer.orders
    verdict_page.write(explained, "hoist", tmp_path / "page.html")
    assert "Envelope spectrum in orders" in (tmp_path / "page.html").read_text("utf-8")


def test_what_is_learnt_on_one_real_rig_holds_on_another(real, tmp_path):
    if not (files := sorted(real.glob("hit_mfs/*.npy"))):
        pytest.skip("There are no recordings of the second rig")
    rig = [replace(x, label=x.fault) for x in cwru12(sensors=["DE"]) if x.fault != "ball"]
    model = gearjax.load(gearjax.run(study(), tmp_path, recordings=rig, **QUIET))
    told = dict(sample_rate=51200, orders=dict(inner=5.43, outer=3.59, ball=4.71))
    for file in files:
        verdict = model.predict(file, speed=int(file.stem.split("_")[1]) / 60, **told)
        assert verdict.label == dict(N="normal", I="inner", O="outer")[file.name[0]], file.name


def test_phm09_falls_back_on_the_nominal_speed():
    assert phm09._speed(np.zeros(5000), 40) == 40
