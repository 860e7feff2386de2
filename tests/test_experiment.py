from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted, variants
from gearjax.datasets.simulated import simulated
from gearjax.evaluation.evaluate import perturbed
from gearjax.experiment import plan
from gearjax.training import step

QUIET = dict(verbose=False, report=False)


def test_the_files_of_a_run_agree(finished):
    results, history, predictions = (
        pd.read_csv(finished.directory / f"{x}.csv") for x in ("results", "history", "predictions")
    )
    assert results[["variant", "test", "seed"]].to_numpy().tolist() == [
        ["pcnn_gru", "clean", 0],
        ["pcnn_gru", "clean", 1],
    ]
    hits = [np.mean(predictions[f"seed_{x}"] == predictions["label"]) for x in (0, 1)]
    np.testing.assert_allclose(results["accuracy"], hits)
    assert history["epoch"].tolist() == [1, 2, 3] * 2
    assert finished.manifest.environment.versions["gearjax"] == gearjax.__version__
    pd.testing.assert_frame_equal(finished.history, history, check_dtype=False)
    pd.testing.assert_frame_equal(finished.predictions, predictions, check_dtype=False)
    assert f"{100 * results['accuracy'].mean():.1f}" in finished._repr_html_()


def test_a_run_repeats_from_its_own_directory(finished, tmp_path, same_weights):
    same_weights(finished, gearjax.run(str(finished.directory), tmp_path, **QUIET))


def test_nothing_learns_from_the_test_recordings(tiny, tmp_path):
    recordings = simulated()
    scaled = [replace(x, signal=x.signal * (9 if x.name[-1] in "89" else 1)) for x in recordings]
    study = tiny(model__classifier="svc", augment__crop=True, test__snr_db=[0])
    one, other = (
        gearjax.run(study, tmp_path / name, recordings=data, **QUIET)
        for name, data in dict(one=recordings, other=scaled).items()
    )
    np.testing.assert_equal(*(x.models()[0].weights for x in (one, other)))
    np.testing.assert_equal(*(x.models()[0].classifier().states for x in (one, other)))
    assert not np.allclose(one.results["loss"], other.results["loss"])


def test_noise_reaches_the_test_windows_at_its_snr(tiny):
    work = plan.make(variants.resolve(dotted.checked(tiny(test__snr_db=-4))))
    (trial,) = work.trials.values()
    clean, noisy = (perturbed(trial, test) for test in work.tests.values())
    snr = 10 * np.log10(clean.var(-1) / (noisy - clean).var(-1))
    assert snr.mean() == pytest.approx(-4, abs=0.2)


def test_a_diverged_seed_is_reported_and_spoils_no_other(tiny, finished, tmp_path, monkeypatch):
    initialise = step.initialise

    @partial(jax.jit, static_argnums=0)
    def poisoned(trainer, member):
        state = initialise(trainer, member)
        state.variables["params"]["logits_0"]["bias"] /= state.seed != 0
        return state

    monkeypatch.setattr(step, "initialise", poisoned)
    study = tiny(train__seed_group=2)
    study.variants = {"softmax": {}, "svc": {"model.classifier": "svc"}}
    results = gearjax.run(study, tmp_path, **QUIET).results
    assert results["status"].tolist() == ["failed", "ok"] * 2
    assert results["accuracy"].isna().tolist() == [True, False] * 2
    assert results["loss"][1] == pytest.approx(finished.results["loss"][1], rel=1e-2)
    assert gearjax.load(tmp_path, "svc").seeds == [1]


def test_work_that_cannot_fit_is_refused_with_an_estimate(tiny, tmp_path):
    with pytest.raises(InputError, match=r"needs about \d+\.\d GiB"):
        gearjax.run(tiny(data__windows_per_class=10**7, data__window=2**17), tmp_path, **QUIET)
    assert not list(tmp_path.iterdir())


def test_a_plug_in_that_is_no_flax_module_is_never_called(tiny, tmp_path):
    study = tiny(model__encoder=dict(target="os:mkdir", path=str(tmp_path / "made")))
    with pytest.raises(InputError, match="not a Flax module"):
        gearjax.run(study, tmp_path / "run", **QUIET)
    assert not list(tmp_path.iterdir())
