import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import softmax

import gearjax
from gearjax import InputError, predict
from gearjax.data import rates
from gearjax.data.protocols import Protocols
from gearjax.diagnosis import pure

RATE, WINDOW = 6400, 256
TONES = {"healthy": 0, "<b>worn</b>": 1200, "broken": 2200}
WORN = list(TONES)[1]


def machine(hz, count=40, seed=0):
    """Two sensors that hear the shaft; only the far one hears the fault."""
    time = np.arange(count * WINDOW) / RATE
    noise = np.random.default_rng([hz, seed]).normal(size=(2, len(time)))
    return noise + np.sin(2 * np.pi * 350 * time) + [[0], [2]] * np.sin(2 * np.pi * hz * time)


def recordings():
    return [
        gearjax.Recording(machine(hz, 40 + seed, seed), label, RATE, ("near", "far"), label + split)
        for label, hz in TONES.items()
        for seed, split in enumerate("abc", 1)
    ]


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    study = tiny(seeds=1, model__classifier="svc", test__protocols="unseen_fault")
    study.model.views, study.model.encoder = dict(target="welch", segment=64), None
    folder = tmp_path_factory.mktemp("verdicts")
    return gearjax.run(study, folder, recordings=recordings(), verbose=False, report=False)


@pytest.fixture(scope="module")
def model(run):
    return gearjax.load(run, fold="unseen_fault broken")


def test_each_class_is_left_out_in_folds_of_one_size():
    data = recordings()
    data[0] = replace(data[0], signal=data[0].signal[:, :-300])
    folds = Protocols(data, WINDOW).folds(["unseen_fault"])
    for fold, name in zip(folds, TONES, strict=True):
        assert {data[x].label for x in fold.strangers.recording} == {name}
        for part in fold.parts.values():
            assert [data[x].label for x in part.recording] == [fold.classes[x] for x in part.label]
    assert len({(len(x.train), x.room) for x in folds}) == 1
    with pytest.raises(InputError, match="three or more"):
        Protocols(data[:6], WINDOW).folds(["unseen_fault"])


def test_the_protocol_reports_the_rule_and_its_baselines(run):
    (row,) = run.results.itertuples()
    assert (row.test, row.known_rejected, row.unknown_caught, row.auroc) == (
        "unseen_fault",
        0,
        1,
        1,
    )
    assert 0.5 < row.auroc_neighbours <= 1


def test_the_softmax_baseline_is_the_auroc_of_the_models_own_doubt(run):
    stored = run.models()[-1]
    ensemble, highest = stored.ensemble(), {}
    for recording in recordings()[2::3]:  # the tested ones
        stretches = recording.signal[:, : 36 * WINDOW].reshape(2, 36, WINDOW).swapaxes(0, 1)
        logits = ensemble.infer_windows(ensemble.preprocess.centre(stretches)).logits[0, :, 0]
        highest[recording.label] = softmax(logits, -1).reshape(3, 12, -1).mean(1).max(1)
    unknown = highest.pop("broken")
    expected = np.mean(unknown[:, None] < np.concatenate([*highest.values()]))
    assert stored.own_scores.metrics["auroc_softmax"] == pytest.approx([expected], abs=0.12)


def test_a_left_out_fault_is_unknown_and_the_others_are_named(model):
    healthy, worn, broken = (model.predict(machine(hz)) for hz in TONES.values())
    assert (healthy.label, healthy.reason, worn.label) == ("healthy", None, WORN)
    assert worn.calibrated
    assert 0.8 < worn.probabilities[WORN] < 1
    assert (broken.label, broken.nearest in model.classes) == ("unknown", True)
    assert worn.novelty < 1 < broken.novelty
    assert "dB above healthy near 2200 Hz" in broken.reason


def test_silence_does_not_vote(model):
    found = model.predict(np.c_[machine(1200, 5), np.zeros((2, 30 * WINDOW))])
    assert (found.label, found.share, found.silent_windows) == (WORN, 1, 30)
    assert found.windows == [WORN] * 5 + ["unknown"] * 30
    assert model.predict(np.zeros((3, 2, WINDOW))).label == "unknown"


def test_a_recording_is_read_by_its_names_and_its_rate(model, monkeypatch):
    recording = gearjax.Recording(machine(1200)[::-1], "?", RATE, ("far", "near"))
    assert model.predict(recording).label == WORN
    with pytest.raises(InputError, match="lacks the top of the band"):
        model.predict(replace(recording, sample_rate=RATE / 2))
    card = model._cutter.card.model_copy(update=dict(sample_rate=None, source_rates=()))
    monkeypatch.setattr(model, "_cutter", replace(model._cutter, card=card))
    with pytest.raises(InputError, match="training data had no rate"):
        model.predict(recording)


def test_a_run_with_no_reference_says_so_and_gains_one_without_training(run, tmp_path, monkeypatch):
    old = gearjax.load(Path(__file__).parent / "stored/format1").predict(machine(0))
    assert (old.label, old.novelty, old.calibrated) == (old.nearest, None, False)
    assert "not checked" in old.reason

    folder = shutil.copytree(run, tmp_path / "run")
    for file in [*folder.rglob("reference.npz"), *folder.rglob("validation-*.npz")]:
        file.unlink()
    monkeypatch.setattr("gearjax.experiment.work.fit", None)
    gearjax.run(folder, folder, recordings=recordings(), verbose=False, report=False)
    found = gearjax.load(folder, fold="unseen_fault broken").predict(machine(2200))
    assert (found.label, found.calibrated) == ("unknown", True)


@pytest.mark.parametrize("hz", [1200, 2200], ids=["known", "unknown"])
def test_the_explanation_finds_a_planted_tone(model, hz):
    _, sensors, _, _, timeline, spectra, drivers, _ = model.explain(machine(hz))
    sensor, band = np.unravel_index(drivers.weights.argmax(), drivers.weights.shape)
    assert (sensors[sensor], drivers.against, spectra.against) == ("sensor1", "healthy", "healthy")
    assert band * 100 == hz
    assert (spectra.recording - spectra.high)[1].argmax() * 100 == hz
    assert (timeline.novelty > 1).tolist() == [hz == 2200] * 2


def test_files_of_one_name_get_a_page_each_where_names_stay_text(
    model, tmp_path, monkeypatch, capsys
):
    files = [tmp_path / folder / "new.npy" for folder in "ab"]
    for file, hz in zip(files, (1200, 2200), strict=True):
        file.parent.mkdir()
        np.save(file, machine(hz))
    monkeypatch.setattr("gearjax.diagnosis.load", lambda *names: model)
    monkeypatch.setattr(predict.compilations, "cache", lambda: None)
    arguments = ["predict", "run", *files, "--json", "--explain", tmp_path / "why"]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    assert predict.main() == 0
    worn, broken = (Path(x["page"]).read_text() for x in json.loads(capsys.readouterr().out))
    assert "new.npy: &lt;b&gt;worn" in worn
    assert "<b>" not in worn
    assert "new.npy: unknown" in broken
    assert "<td>sensor1</td><td>1200 to 1300 Hz" in worn


def test_apply_is_predict_as_a_pure_function(model):
    windows = np.stack([machine(hz, 1) + 7 for hz in TONES.values()]).astype("f4")
    expected = [list(model.predict(x).probabilities.values()) for x in windows]
    np.testing.assert_allclose(jax.jit(model.apply)(windows), expected, atol=1e-3)

    odds = jax.jit(jax.value_and_grad(lambda x: jax.numpy.log(model.apply(x)[:, 0]).sum()))
    gradient = odds(windows)[1]
    step = 0.01 * gradient / np.linalg.norm(gradient)
    change = (odds(windows + step)[0] - odds(windows - step)[0]) / 2
    assert change == pytest.approx(np.vdot(gradient, step), rel=0.05)


def test_apply_confines_a_band_as_training_did(random):
    x = random.normal(size=(1, 4096)).astype("f4")
    ours, theirs = np.asarray(pure._confined(x, 0.5)), rates.resample(x, 2, 2, band=0.5)
    difference, top = np.fft.rfft((ours - theirs)[0] * np.hanning(4096)), slice(1100, None)
    assert np.abs(difference[:900]).max() < 0.01
    fills = [np.abs(np.fft.rfft(y[0] * np.hanning(4096)))[top].mean() for y in (ours, theirs)]
    assert fills[0] == pytest.approx(fills[1], rel=0.15)
