import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gearjax.config import dotted, sections

DOCS = Path(__file__).parent.parent / "docs"


def block(page, language, number=0):
    text = (DOCS / page).read_text("utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[number]


def test_every_key_and_view_is_documented():
    page = (DOCS / "config.md").read_text("utf-8")
    assert [name for name in [*dotted.FIELDS, *sections.VIEWS] if f"`{name}`" not in page] == []


def test_the_plug_in_example_trains_and_loads(command, tmp_path, random):
    (tmp_path / "my_study.py").write_text(block("extending.md", "python"))
    arguments = block("extending.md", "sh").split()[2:]
    assert command(*arguments, "--no-report", cwd=tmp_path)[0] == 0
    (run,) = tmp_path.glob("runs/*")
    assert pd.read_csv(run / "results.csv")["status"].tolist() == ["ok"] * 4
    np.save(tmp_path / "new.npy", random.normal(size=(2, 5000)))
    assert "; 2 windows" in command("gearjax.predict", run, "new.npy", cwd=tmp_path)[1]


@pytest.mark.parametrize("number", [1, 2], ids=["method", "fusion"])
def test_the_examples_of_a_method_and_a_fusion_learn(number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block("extending.md", "python", number), names := {"__name__": "notebook"})
    assert names["run"].results["accuracy"].min() > 0.6


def test_the_python_example_names_the_fault_and_exports_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(block("diagnosis.md", "python"), names := {})
    assert capsys.readouterr().out.endswith("worn (2, 29, 640)\n(4, 65, 65)\n")

    pytest.importorskip("flatbuffers")
    exec(block("diagnosis.md", "python", 1), names)
    alone = "import sys; sys.modules['gearjax'] = None\n" + block("diagnosis.md", "python", 2)
    done = subprocess.run([sys.executable, "-c", alone], capture_output=True, text=True)
    assert done.stdout == "[1 1 1]\n", done.stderr
