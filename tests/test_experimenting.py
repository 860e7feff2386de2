"""Runs the examples of docs/experimenting.md, on a model and a dataset that take only a moment."""

import functools
import re
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax import InputError, main
from gearjax.config import dotted
from gearjax.datasets import simulated
from gearjax.experiment.work import Worker
from gearjax.report import tables, trade_off_figures
from gearjax.report.findings import Findings
from gearjax.runs.run import ranked

PAGE = (Path(__file__).parent.parent / "docs" / "experimenting.md").read_text("utf-8")
SIMULATED = functools.cache(simulated.simulated)


def example(word, language="python"):
    (found,) = [x for x in re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL) if word in x]
    return found


@pytest.fixture
def names(tiny, tmp_path, monkeypatch):
    """A notebook's variables, in an empty folder, where `pcnn_gru` stands for the tiny study."""
    small = dotted.flatten(tiny())

    def load_config(study, dataset=None):
        config = gearjax.config.load_config(study)
        config.update_from_flattened_dict(small)
        return config

    monkeypatch.setattr(gearjax, "load_config", load_config, raising=False)
    monkeypatch.setattr(gearjax, "run", functools.partial(gearjax.run, report=False), raising=False)
    monkeypatch.setattr(simulated, "simulated", lambda speeds=(): SIMULATED(0, tuple(speeds)))
    monkeypatch.setattr(Worker, "_lacking_costs", lambda self: ())  # one compilation less
    monkeypatch.chdir(tmp_path)
    return {"__name__": "notebook"}


def run_example(word, names):
    # Three epochs are those of the tiny study, whose compiled programs other tests share.
    exec(example(word).replace("= 2, 5", "= 2, 3"), names)
    return names["run"]


def test_fine_tuning_changes_all_but_the_frozen_parts(names, finished):
    shutil.copytree(finished, "runs/source")
    run_example("runs/source", names)
    exec(example("model.save"), names)
    before, after = gearjax.load("runs/source").variables["params"], names["model"].variables
    np.testing.assert_equal(after["params"]["encoder_1"], before["encoder_1"])
    moved = np.abs(after["params"]["hidden_0"]["kernel"] - before["hidden_0"]["kernel"])
    assert moved.max() > 0.01

    exec(example("checkpointer.restore"), plain := {})
    np.testing.assert_equal(plain["variables"], jax.tree.map(lambda x: x[0], after))
    assert '"model.init_from": "../source"' in Path("runs/tuned/run.json").read_text()


def test_the_second_stage_starts_from_the_first(names):
    config = gearjax.config.load_config("self_supervised")
    config.update_from_flattened_dict({"seeds": 1, "data.window": 256, "data.speeds": [15]})
    config.model.encoder = dict(config.model.encoder, features=[4], kernels=16, strides=4)
    config.train.epochs, config.model.hidden = 4, 8
    config.variants = {name: config.variants[name] for name in ("pretrained", "frozen")}
    config.variants["pretrained"] |= {"train.min_epoch_windows": 640, "model.classifier": "softmax"}
    config.reference, config.augment.noise = "frozen", 0
    run = gearjax.run(config, verbose=False, report=False)

    first, second = (x.weights.variables for x in run.models())
    for collection in ("params", "batch_stats"):
        np.testing.assert_equal(second[collection]["encoder_0"], first[collection]["encoder_0"])
    history = run.history.query("variant == 'pretrained'")
    assert history["train_loss"].iloc[-1] < history["train_loss"].iloc[0]
    assert history["train_accuracy"].isna().all()


def test_a_method_redraws_withheld_windows_and_logs_its_loss(names):
    run = run_example("Consistent", names)
    assert pd.read_csv(run.directory / "history.csv")["disagreement"].between(1e-4, 2).all()


def test_an_nnx_encoder_trains_and_loads(names):
    run = run_example("nnx.Module", names)
    assert (run.history.groupby("seed")["train_loss"].agg(np.ptp) > 0.1).all()
    model = gearjax.load(run)  # this also checks that the stored weights give the same outputs
    statistics = model.variables["batch_stats"]["encoder_0"]["layers"]["layers"]["1"]
    assert (statistics["var"] != 1).all()


def test_rare_faults_choose_their_epoch_by_macro_f1(names):
    run = run_example("class_weight", names)
    assert sorted(run.manifest.data["train"]) == [3, 6, 24, 24]
    best = run.history.groupby("seed")["validation_macro_f1"].max()
    np.testing.assert_allclose(run.results["validation_macro_f1"], best)


def test_the_macro_f1_ranks_only_rows_that_all_have_it():
    rows = pd.DataFrame(dict(validation_accuracy=[0.9, 0.8], validation_loss=0.5))
    assert ranked(rows.assign(validation_macro_f1=[0.5, 0.7])).index[0] == 1
    assert ranked(rows.assign(validation_macro_f1=[np.nan, 0.7])).index[0] == 0


def test_each_epoch_reaches_the_callback_and_tensorboard(names, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.util.tensor_util import make_ndarray

    history = run_example("on_epoch", names).history
    means = history.groupby("epoch")["validation_accuracy"].mean()
    assert "".join(f"{epoch} {x}\n" for epoch, x in means.items()) in capsys.readouterr().out
    stored = events.EventAccumulator("runs/watched/tensorboard/pcnn_gru/clean/seed_1").Reload()
    curve = [make_ndarray(x.tensor_proto) for x in stored.Tensors("train_loss")]
    np.testing.assert_allclose(curve, history.query("seed == 1")["train_loss"], rtol=1e-6)


def test_a_search_shows_each_variants_settings(names):
    run = run_example("loguniform", names)
    (choice,) = tables.choices(findings := Findings.of(run))
    assert choice.numbers["train.learning_rate"].astype(float).between(1e-4, 1e-2).sum() == 4
    (drawing,) = trade_off_figures.draw(findings, None)
    assert {x.get_xlabel() for x in drawing.figure.axes} == set(names["ranges"])
    assert list(gearjax.sweep(names["ranges"], draws=9))[:4] == run.variants
    with pytest.raises(InputError, match="Give it draws="):
        gearjax.sweep(names["ranges"])


def test_debugging_prints_values_and_names_the_line_of_a_nan(names, capsys, monkeypatch):
    Path("my_bug.py").write_text(example("Compressed"))
    monkeypatch.setattr(sys, "path", [*sys.path])  # a config's folder is added to it
    with pytest.raises(InputError) as caught:
        main.main(example("my_bug.py", "sh").split()[3:])
    assert f"error: {caught.value}\n" == example("my_bug.py", "text")
    assert re.search(r"lowest value: -\d", capsys.readouterr().out)
    assert not Path("runs").exists()
