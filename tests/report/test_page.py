import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from PIL import Image

import gearjax
from gearjax.datasets.simulated import simulated
from gearjax.inputs import preprocess
from gearjax.report import output, page, result_figures, signal_figures
from gearjax.report.findings import Findings
from gearjax.report.style import Subject
from gearjax.training.descent import GradientDescent

FIGURES = "confusion curves seeds settings snr spectra stft tsne variants waveforms".split()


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
    for file in folder.glob("**/*.csv"):
        assert read(file).count(f"'{name}") == read(file).count(name) > 0
    for file in folder.glob("figures/*.pdf"):
        assert b"/FontFile2" in file.read_bytes()
        assert b"/Type3" not in file.read_bytes()
        with Image.open(file.with_suffix(".png")) as image:
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)
            assert image.width in (1050, 2148)

    shutil.rmtree(folder / "figures")
    (folder / "report.html").unlink()
    assert command("gearjax.report", folder)[0] == 0
    assert read("report.html") == html


def test_variants_on_two_datasets_are_named_so_and_not_paired(stored, rewrite, undrawn):
    rewrite(stored, 1, {"data.dataset": "phm09"}, data="other")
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
    stored, rewrite, monkeypatch, settings, shift, test_sets
):
    rewrite(stored, 1, settings)
    models = stored.models()
    models[1].tested.start[:] += shift
    monkeypatch.setattr(stored, "models", lambda: models)
    assert Findings.of(stored).results["test_set"].nunique() == test_sets


def test_variants_on_two_folders_are_told_apart(stored, rewrite):
    for index, root in enumerate(["/rigs/old", "/rigs/new"]):
        rewrite(stored, index, {"data.dataset": "folder", "data.root": root}, data=root)
    results = Findings.of(stored).results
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
    labels, write = {}, output._write_png

    def record(drawing, *others):
        labels[drawing.name] = [x.get_text() for x in drawing.figure.axes[0].get_yticklabels()]
        return write(drawing, *others)

    monkeypatch.setattr(output, "_write_png", record)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        page.write(stored)
    assert labels["confusion"] == ["class #1", "class #2", "の", "износ"]
    key = "class #1 is 正常; class #2 is 磨损."
    assert key in caplog.text
    assert key in (stored.directory / "report.html").read_text("utf-8")


def test_another_variant_is_drawn_without_training(tiny, tmp_path, monkeypatch, caplog, undrawn):
    study, recordings = tiny(), simulated()
    study.variants = {"plain": {}, "a/b": {"denoise.rank": 4}}
    # The real denoiser takes long to compile.
    monkeypatch.setattr(preprocess, "hankel_denoise", lambda windows, rank: windows / 2)
    run = gearjax.run(study, tmp_path, recordings=recordings, verbose=False, report=False)
    monkeypatch.delattr(GradientDescent, "fit")
    with pytest.raises(gearjax.InputError, match="Did you mean plain"):
        gearjax.redraw(run, ["plane"])

    gearjax.redraw(run, ["a/b"], recordings=recordings[1:])
    assert "not those that it was trained on" in caplog.text
    assert [x for x in undrawn if "/" in x] == ["a_b/curves", "a_b/confusion"]

    gearjax.redraw(run, ["a/b"], recordings=recordings)
    titles = [axis.get_title() for axis in undrawn["a_b/tsne"].axes]
    assert titles[1:3] == [
        "(b) sensor far,\nbefore the network",
        "(c) sensor drive,\nafter the encoder",
    ]
    assert "a_b/denoising" in undrawn
    figures = undrawn["a_b/stft"], undrawn["a_b/stft_denoised"]
    assert len({image.get_clim() for x in figures for axis in x.axes for image in axis.images}) == 1


def test_a_spectrum_shows_a_sines_amplitude_in_decibels():
    sine = 0.1 * np.sin(2 * np.pi * 32 * np.arange(256) / 256)
    exhibits = dict(examples=np.broadcast_to(sine, (1, 8, 1, 256)), sensor=0)
    subject = Subject("a", "clean", ["worn"], ["x"], 1000, denoises=False)
    _, spectra, _ = signal_figures.draw(subject, exhibits)
    frequencies, levels = spectra.figure.axes[0].lines[0].get_data()
    assert (frequencies[levels.argmax()], levels.max()) == pytest.approx((0.125, -20))


def test_one_variant_under_long_titles_keeps_room_for_its_marks():
    results = pd.DataFrame(dict(variant="a", number=0, accuracy=[0.8, 0.9]))
    figure = result_figures.by_variant(results, pd.Series(["short", "a long title " * 3])).figure
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().height * figure.get_figheight() > 0.1


def test_further_metrics_get_a_table_and_weights_a_figure(stored, rescore, undrawn):
    rescore(stored, 1, weight_near=[0.2, 0.4], weight_far=[0.8, 0.6])
    page.write(stored)
    table = (stored.directory / "tables/metrics.md").read_text("utf-8")
    assert table.endswith("| clean | svc | 0.700 ± 0.141 | 0.300 ± 0.141 |\n")
    bars = undrawn["sensor_weights"].axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([0.7, 0.3])
    assert stored.results["weight_far"].isna().tolist() == [True, True, False, False]


def test_an_old_run_gets_its_layers_and_loses_an_outdated_figure(stored, undrawn):
    outdated = stored.directory / "figures/denoising.png"
    outdated.parent.mkdir()
    outdated.touch()
    page.write(stored)
    assert not outdated.exists()
    layers = pd.read_csv(stored.directory / "tables/layers.csv")
    assert layers.groupby("variant")["parameters"].sum().tolist() == [158, 158]
