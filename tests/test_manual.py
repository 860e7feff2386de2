import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import gearjax
from gearjax.config import dotted, sections
from gearjax.inputs.preprocess import Preprocess
from gearjax.models import build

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


def outputs_of_config(study, sensors, random):
    """Random weights and inputs for a bundled study's network, and its outputs for them."""
    settings = dotted.checked(gearjax.load_config(study))
    network, steps = build.network(settings, sensors, 4), Preprocess.of(settings, sensors)
    views = [random.normal(size=(3, *x.shape[1:])).astype("f4") for x in steps.shapes()]
    shapes = jax.eval_shape(network.init, jax.random.key(0), views)
    variables = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype("f4"), shapes)
    ours = variables["params"]
    convolutions = [x for name in ("encoder_0", "encoder_1") for x in ours[name].values()]
    plain = {f"Conv_{number}": x for number, x in enumerate(convolutions)}
    plain |= dict(Dense_0=ours["hidden_0"], Dense_1=ours["logits_0"])
    return ours, plain, views, jax.jit(network.apply)(variables, views)


def test_the_manuals_pcnn_gru_is_the_configs(random):
    exec(block("method.md", "python"), names := {"__name__": __name__})
    ours, plain, views, expected = outputs_of_config("pcnn_gru", "ab", random)
    kernel, recurrent, bias = (
        np.split(ours["temporal_0"][x], 3) for x in ("kernel", "recurrent", "bias")
    )
    cell = {f"i{gate}": dict(kernel=kernel[i].T, bias=bias[i]) for i, gate in enumerate("zrn")}
    cell |= {f"h{gate}": dict(kernel=recurrent[i].T) for i, gate in enumerate("zrn")}
    cell["hn"]["bias"] = np.zeros(16)
    logits = jax.jit(names["PcnnGru"](4).apply)({"params": plain | {"GRUCell_0": cell}}, *views)
    np.testing.assert_allclose(logits, expected.logits[:, 0], atol=1e-4)


def test_the_manuals_fusion_cnn_is_the_configs(random):
    exec(block("method.md", "python", 1), names := {"__name__": __name__})
    _, plain, views, expected = outputs_of_config("fusion", "a", random)
    found = jax.jit(names["FusionCnn"](4).apply)({"params": plain}, *(x[:, 0] for x in views))
    np.testing.assert_allclose(found[0], expected.logits[:, 0], atol=1e-4)
    np.testing.assert_allclose(found[1], expected.features[0], atol=1e-4)


def test_the_examples_of_branches_and_orders_run(capsys):
    exec(block("fusion.md", "python"), names := {})
    sensors = ["x", "y", "z", "current", "microphone"]
    branches = build.network(dotted.checked(names["config"]), sensors, 3).branches
    assert [(x.sensors, x.tower) for x in branches] == [((0, 1, 2), 0), ((3,), 0), ((4,), 1)]
    exec(block("orders.md", "python"), {})
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx([5.415, 16], 1e-3)
