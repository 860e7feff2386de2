import shutil
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import plugins
from gearjax.datasets.simulated import simulated
from gearjax.runs import directories, files, fingerprints, probes
from gearjax.runs.run import Run

QUIET = dict(verbose=False, report=False)
HELPER = """
import flax.linen as nn, jax, jax.numpy as jnp
RATE, MOMENTUM, INITIALISER = 0.1, 0.9, nn.initializers.normal(0.3)
def look(x): return x
def finish(x): return x
def pool(x): return x.mean(1)
"""
CELL = """
import flax.linen as nn, jax, helper

@jax.jit
def view(x):
    return helper.look(x).reshape(*x.shape[:-1], -1, 16)

class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(4, kernel_init=helper.INITIALISER)(x)
        x = nn.BatchNorm(not train, momentum=helper.MOMENTUM)(x)
        return helper.finish(nn.Dropout(helper.RATE, deterministic=not train)(x))

class Temporal(nn.Module):
    def __call__(self, x, train):
        return helper.pool(x)
"""
WINDOW = np.sin(np.arange(256.0))


def execute(name, code):
    """As a notebook does: the module has no file, and its other objects stay the same."""
    exec(code, vars(sys.modules.setdefault(name, types.ModuleType(name))))


@pytest.fixture(scope="module")
def study(tiny):
    execute("helper", HELPER)
    execute("cell", CELL)
    yield tiny(
        seeds=1,
        train__epochs=1,
        data__sensors=[0],
        model__views="cell:view",
        model__encoder="cell:Encoder",
        model__temporal="cell:Temporal",
    )
    del sys.modules["helper"], sys.modules["cell"]


@pytest.fixture(scope="module")
def trained(study, tmp_path_factory):
    return gearjax.run(study, tmp_path_factory.mktemp("plugged"), **QUIET)


@pytest.fixture
def edit(trained):
    yield lambda code: execute("helper", code)
    execute("helper", HELPER)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("RATE = 0.12", "(outputs in training|losses)"),
        ("MOMENTUM = 0.95", "running statistics"),
        ("INITIALISER = nn.initializers.uniform(0.3)", "initial weights"),
        ("finish = jax.lax.stop_gradient", "operations"),
    ],
)
def test_an_edit_that_only_training_sees_is_refused(study, trained, edit, code, change):
    edit(code)
    with pytest.raises(InputError, match=f"edited plug-in gives pcnn_gru other {change}\\."):
        gearjax.run(study, trained, **QUIET)


@pytest.mark.parametrize(
    "code",
    [
        "def look(x): return jnp.clip(x, -5, 5)",
        "def finish(x): return 1.02 * x",
        "def pool(x): return x.max(1)",
        "def pool(x): return x",
    ],
)
def test_old_weights_do_not_run_in_edited_code(trained, edit, code):
    edit(code)
    with pytest.raises(InputError, match="cell:Temporal has changed since"):
        gearjax.load(trained)


def test_an_edit_trains_again_and_never_reaches_a_loaded_model(
    study, trained, edit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    old = shutil.copytree(trained.directory, directories.default(trained.manifest))
    expected = gearjax.load(old).features(WINDOW)
    model = gearjax.load(old)
    edit("def finish(x): return -3 * x")
    np.testing.assert_array_equal(model.features(WINDOW), expected)
    again = gearjax.run(study, **QUIET)
    assert again.directory != old
    assert again.results["loss"][0] != trained.results["loss"][0]
    with pytest.raises(InputError, match="has changed since"):
        model.predict(WINDOW)

    edit("# The first code, with a comment.\n" + HELPER)
    execute("cell", "\n\n" + CELL)
    assert gearjax.run(study, **QUIET).directory == old


def test_a_plug_in_that_stored_nothing_may_be_mended(trained, tmp_path):
    shutil.copy(trained.directory / "run.json", tmp_path)
    ((digest, old),) = trained.manifest.fingerprints.items()
    other = {digest: old.model_copy(update={"program": "mended"})}
    with directories.claim(tmp_path, trained.manifest.model_copy(update={"fingerprints": other})):
        assert Run(tmp_path).manifest.fingerprints == other


def test_rounding_and_another_release_are_no_edit(study, trained, edit, monkeypatch):
    edit("def finish(x): return x * 1.00001")
    monkeypatch.setattr(jax, "__version__", "99")
    assert gearjax.run(study, trained, **QUIET).directory == trained.directory
    with jax.threefry_partitionable(False), jax.default_matmul_precision("bfloat16"):
        assert gearjax.load(trained).seeds == [0]


def test_a_released_run_is_known_by_its_plug_ins_files(
    study, trained, tmp_path, monkeypatch, caplog
):
    source = tmp_path / "cell.py"
    source.write_text(CELL)
    monkeypatch.setattr(sys.modules["cell"], "__file__", str(source), raising=False)
    old = Path(shutil.copytree(trained.directory, tmp_path / "old"))
    sources = {"cell:view": plugins.source_checksum("cell:view")}
    migrated = trained.manifest.model_copy(update=dict(fingerprints={}, sources=sources))
    (old / "run.json").write_text(migrated.model_dump_json())
    (weights,) = old.glob("trials/*/*/weights.npz")
    files.save_tree(weights, files.load_tree(weights, "") | {"probe": None})
    again = shutil.copytree(old, tmp_path / "again")
    assert len(gearjax.run(study, again, **QUIET).models()) == 1

    source.write_text(CELL + "# edited")
    with pytest.raises(InputError, match="cell:view has changed"):
        gearjax.run(study, old, **QUIET)
    assert gearjax.load(old).seeds == [0]
    assert "The file of cell:view has changed" in caplog.text


def test_built_in_models_are_never_probed(tiny, finished, monkeypatch):
    for name in ("forget_traces", "of_training", "of_inference"):
        monkeypatch.setattr(probes, name, lambda *_: pytest.fail("probed"))
    assert gearjax.run(tiny(), finished, **QUIET).manifest.fingerprints == {}
    assert gearjax.load(finished).predict(simulated()[0].signal[:, :256]).windows


def test_a_sketch_keeps_distances(random):
    values, noise = random.normal(size=(2, 5000))
    before, after = (np.array(fingerprints.sketch([x])) for x in (values, values + noise / 100))
    assert 0.005 < np.linalg.norm(after - before) / np.linalg.norm(before) < 0.02
