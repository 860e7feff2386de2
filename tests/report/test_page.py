import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from matplotlib import font_manager

import gearjax
from gearjax.config import dotted
from gearjax.datasets.simulated import simulated
from gearjax.report import origins, page
from gearjax.runs import directories
from gearjax.runs.run import Run

FIGURES = "confusion curves denoising seeds snr spectra stft tsne variants waveforms".split()


def test_the_report_has_every_figure_keeps_names_as_text_and_redraws(tiny, tmp_path, command):
    study, name = tiny(test__snr_db=[0]), r"=<b>$\x$ & 5%|_"
    study.variants = {name: {}, "svc": {"model.classifier": "svc"}}
    recordings = [replace(x, label=x.label.replace("wear", name)) for x in simulated()]
    folder = gearjax.run(study, tmp_path / "run", recordings=recordings, verbose=False).directory

    def read(file):
        return (folder / file).read_text("utf-8")

    for kind in ("png", "pdf"):
        assert sorted(x.stem for x in folder.glob(f"figures/*.{kind}")) == FIGURES
    html = read("report.html")
    assert html.count('src="data:image/png') == html.count("src=") == len(FIGURES)
    assert "<b>" not in html
    assert "=&lt;b&gt;" in html
    assert r"\$\textbackslash{}x\$ \& 5\%\textbar{}\_" in read("tables/summary.tex")
    assert r"=\<b\>\$\\x\$ \& 5%\|\_" in read("tables/summary.md")
    for file in ("results.csv", "predictions.csv", "history.csv", "tables/summary.csv"):
        assert read(file).count(f"'{name}") == read(file).count(name) > 0

    shutil.rmtree(folder / "figures")
    (folder / "report.html").unlink()
    assert command("gearjax.report", folder)[0] == 0
    assert read("report.html") == html


@pytest.fixture
def stored(tmp_path):
    """A run of the variants "softmax" and "svc" on simulated data, without its exhibits."""
    source = Path(__file__).parent.parent / "stored/format1"
    run = Run(shutil.copytree(source, tmp_path / "run", ignore=lambda *_: ["exhibits.npz"]))
    with directories.claim(run.directory, run.manifest):
        return Run(run.directory)


def rewrite(run, index, settings):
    """As if that model had been trained so."""
    entry = run.manifest.entries[index]
    changed = dotted.changed(entry.settings, settings)
    run.manifest.entries[index] = entry.model_copy(update={"settings": changed})


def test_variants_on_two_datasets_are_named_so_and_not_paired(stored):
    rewrite(stored, 1, {"data.dataset": "phm09"})
    page.write(stored)
    html = (stored.directory / "report.html").read_text("utf-8")
    assert "<h1>stored on simulated and phm09</h1>" in html
    assert "The results of softmax are on simulated data" in html
    assert "as the data or the split differs: svc." in html
    assert "| clean | svc | phm09 |" in (stored.directory / "tables/summary.md").read_text("utf-8")
    summary = pd.read_csv(stored.directory / "tables/summary.csv")
    assert summary[["difference", "p", "p_holm"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("settings", "shift", "test_sets"),
    [
        ({"data.sensors": [0], "train.epochs": 9}, 0, 1),
        ({"data.seed": 1}, 0, 2),
        ({"data.split": "random"}, 0, 2),
        ({"data.root": "moved"}, 0, 1),
        ({}, 1, 2),
    ],
)
def test_only_the_same_test_windows_are_one_test_set(
    stored, monkeypatch, settings, shift, test_sets
):
    rewrite(stored, 1, settings)
    models = stored.models()
    models[1].tested.start[:] += shift
    monkeypatch.setattr(stored, "models", lambda: models)
    assert origins.describe(stored)["test_set"].nunique() == test_sets


def test_variants_on_two_folders_are_told_apart(stored):
    for index, root in enumerate(["/rigs/old", "/rigs/new"]):
        rewrite(stored, index, {"data.dataset": "folder", "data.root": root})
    stored.manifest.config.variants["svc"]["data.root"] = "/rigs/new"
    results = origins.describe(stored)
    assert results["data"].unique().tolist() == ["folder (old)", "folder (new)"]
    assert results["test_set"].nunique() == 2


def test_names_get_a_font_that_has_them_or_a_number(stored, monkeypatch, caplog):
    # Of Matplotlib's own fonts, STIX has the kana, and none has the Chinese characters.
    manager = font_manager.fontManager
    own = [x for x in manager.ttflist if Path(x.fname).is_relative_to(matplotlib.get_data_path())]
    monkeypatch.setattr(manager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    (card,) = stored.directory.glob("trials/*/card.json")
    names = dict(classes=["正常", "磨损", "の", "износ"])
    card.write_text(json.dumps(json.loads(card.read_text()) | names))
    labels, save = {}, page._save

    def record(drawing, folder):
        labels[drawing.name] = [x.get_text() for x in drawing.figure.axes[0].get_yticklabels()]
        return save(drawing, folder)

    monkeypatch.setattr(page, "_save", record)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        page.write(stored)
    assert labels["confusion"] == ["class #1", "class #2", "の", "износ"]
    key = "class #1 is 正常; class #2 is 磨损."
    assert key in caplog.text
    assert key in (stored.directory / "report.html").read_text("utf-8")
