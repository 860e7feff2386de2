import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from gearjax import InputError
from gearjax.report import joined, typesetting
from gearjax.report.findings import Findings


def test_runs_are_joined_by_dataset_and_test(copied, rewrite, rescore, tmp_path, undrawn):
    runs = copied("one"), copied("two")
    for index in (0, 1):
        rewrite(runs[1], index, {"data.dataset": "phm09"}, data="other")
        for run in runs:
            for test in ("noise_-4db", "lost_far"):
                rescore(run, index, test, accuracy=[0.9 - index / 2] * 2)
    joined.write(runs, tmp_path / "all")
    header, _, first, second = (
        (tmp_path / "all/tables/comparison.md").read_text("utf-8").splitlines()[2:]
    )
    assert "SNR \N{MINUS SIGN}4 dB | simulated, a sensor lost | phm09, clean |" in header
    assert first.startswith("| softmax | 28.12 ± 4.42 | **90.00 ± 0.00** |")
    assert (first[-13:], second[-9:]) == (" | **1.33** |", " | 1.67 |")
    assert list(undrawn) == ["critical_difference", "variants"]
    summary = pd.read_csv(tmp_path / "all/tables/summary.csv")
    assert summary["p"].notna().tolist() == (summary["variant"] == "svc").tolist()


@pytest.mark.parametrize(
    ("settings", "content", "columns", "paired"),
    [
        ({"train.epochs": 9}, "same", 1, True),
        ({"data.window": 128}, "same", 1, False),
        ({"data.split": "random"}, "same", 1, False),
        ({"data.sensors": [1]}, "other", 1, True),
        ({}, "other", 2, False),
    ],
)
def test_only_the_same_data_and_split_are_paired(
    copied, rewrite, settings, content, columns, paired
):
    one, two = copied("one"), copied("two")
    del one.manifest.entries[1], two.manifest.entries[0]
    rewrite(one, 0, {}, data="same")
    rewrite(two, 0, settings, data=content)
    summary = Findings.of(one, two).summary
    assert (summary["data"].nunique(), summary["p"].notna().any()) == (columns, paired)


def test_namesakes_in_one_test_are_told_apart(copied):
    findings = Findings.of(copied("one"), copied("two"))
    assert findings.reference == "softmax (one)"
    assert findings.summary["variant"].tolist()[1:] == ["svc (one)", "softmax (two)", "svc (two)"]


def test_no_other_files_are_overwritten(stored, tmp_path, undrawn):
    with pytest.raises(InputError, match="is a run directory"):
        joined.write([stored], stored.directory)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv is no part of a joined report"):
        joined.write([stored], tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_and_fits_a_two_column_page(tmp_path):
    name, texts = r"[=<b>$\x$ & 5%|_^~#{* " + "\N{MINUS SIGN}", []
    for rows, columns in [(2, 1), (100, 25)]:
        cells = np.array([[name] + ["100.00 ± 10.00"] * columns] * rows, object)
        table = typesetting.Table(name, [name] * (columns + 1), cells, cells != "", 1)
        texts.append(typesetting.latex(table))
    assert [text.splitlines()[0] for text in texts] == [r"\begin{table}", r"\begin{table*}"]
    assert texts[1].count("100.00") == 2500
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text."
        + "".join(texts)
        + r"\end{document}",
        "utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
    assert "too large" not in done.stdout


def test_a_title_breaks_at_its_comma_and_not_before_a_unit():
    cells, header = np.array([["a", "99.96 ± 0.02"]]), ["Variant", "phm09, 30 Hz to 40 Hz"]
    table = typesetting.Table("", header, cells, np.zeros((1, 2), bool), 1)
    assert r"phm09,\\30 Hz to\\40 Hz" in typesetting.latex(table)
