import shutil
from dataclasses import replace

import gearjax
from gearjax.datasets.simulated import simulated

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
    page = read("report.html")
    assert page.count('src="data:image/png') == page.count("src=") == len(FIGURES)
    assert "<b>" not in page
    assert "=&lt;b&gt;" in page
    assert r"\$\textbackslash{}x\$ \& 5\%\textbar{}\_" in read("tables/summary.tex")
    assert r"=\<b\>\$\\x\$ \& 5%\|\_" in read("tables/summary.md")
    for file in ("results.csv", "predictions.csv", "history.csv", "tables/summary.csv"):
        assert read(file).count(f"'{name}") == read(file).count(name) > 0

    shutil.rmtree(folder / "figures")
    (folder / "report.html").unlink()
    assert command("gearjax.report", folder)[0] == 0
    assert read("report.html") == page
