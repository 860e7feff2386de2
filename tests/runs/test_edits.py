import shutil
import sys
import types

import jax
import numpy as np
import pytest

import gearjax
from gearjax import InputError
from gearjax.config import dotted
from gearjax.evaluation import heads, svc
from gearjax.experiment import replay
from gearjax.inputs import views
from gearjax.runs import directories, fingerprints
from gearjax.runtime import tracing
from gearjax.training import step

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
    "code",
    [
        "RATE = 0.12",
        "MOMENTUM = 0.95",
        "INITIALISER = nn.initializers.uniform(0.3)",
        "finish = jax.lax.stop_gradient",
        "def look(x): return jnp.clip(x, -500, 500)",
    ],
)
def test_an_edit_that_only_training_or_a_rare_input_sees_is_refused(study, trained, edit, code):
    edit(code)
    with pytest.raises(InputError, match="an edit gives pcnn_gru other operations"):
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
    old = shutil.copytree(trained.directory, directories.default(trained.manifest, None))
    expected = gearjax.load(old).features(WINDOW)
    model = gearjax.load(old)
    edit("def finish(x): return -3 * x")
    np.testing.assert_array_equal(model.features(WINDOW), expected)
    with pytest.raises(InputError, match="has changed since it was loaded"):
        model.apply(WINDOW[None, None])
    again = gearjax.run(study, **QUIET)
    assert again.directory != old
    assert again.results["loss"][0] != trained.results["loss"][0]
    with pytest.raises(InputError, match="has changed since"):
        model.predict(WINDOW)

    edit("# The first code, with a comment.\n" + HELPER)
    execute("cell", "\n\n" + CELL)
    assert gearjax.run(study, **QUIET).directory == old


def test_a_plug_in_that_stored_nothing_may_be_mended(study, trained, edit, tmp_path):
    folder = shutil.copytree(trained.directory, tmp_path / "run")
    shutil.rmtree(*folder.glob("trials/*/seeds-*"))
    edit("def pool(x): return jnp.concatenate([x.mean(1), x.max(1)], 1)")
    parameters = [
        x.results["parameters"][0] for x in (trained, gearjax.run(study, folder, **QUIET))
    ]
    assert parameters[1] == parameters[0] + 4 * 8


def test_rounding_and_another_release_are_no_edit(study, trained, edit, monkeypatch):
    edit("def finish(x): return x * 1.00001")
    monkeypatch.setattr(jax, "__version__", "99")
    assert gearjax.run(study, trained, **QUIET).directory == trained.directory
    with jax.threefry_partitionable(False), jax.default_matmul_precision("bfloat16"):
        assert gearjax.load(trained).seeds == [0]


def test_an_edit_shows_in_the_numbers_after_an_upgrade_too(study, trained, edit, monkeypatch):
    edit("INITIALISER = nn.initializers.zeros")
    monkeypatch.setattr(jax, "__version__", "100")
    with pytest.raises(InputError, match="other scores in training"):
        gearjax.run(study, trained, **QUIET)


def test_a_variant_that_is_not_asked_for_is_checked_too(study, trained, edit):
    other = gearjax.load_config(trained.directory)
    other.variants = {"faster": {"train.learning_rate": 0.1}}
    edit("def finish(x): return -3 * x")
    with pytest.raises(InputError, match="an edit gives pcnn_gru other"):
        gearjax.run(other, trained, **QUIET)


def test_a_run_without_fingerprints_says_so_and_gains_them(study, trained, tmp_path, caplog):
    old = shutil.copytree(trained.directory, tmp_path / "old")
    for file in [*old.glob("trials/*/*/fingerprints-*"), *old.glob("trials/*/code.json")]:
        file.unlink()
    assert gearjax.load(old).seeds == [0]
    assert "does not record what cell:view" in caplog.text
    caplog.clear()
    gearjax.load(gearjax.run(study, old, **QUIET))
    assert not caplog.text


@pytest.fixture(scope="module")
def built_in(tiny, tmp_path_factory):
    study = tiny(model__classifier="svc")
    return study, gearjax.run(study, tmp_path_factory.mktemp("built_in"), **QUIET)


@pytest.fixture
def edited_gearjax(monkeypatch):
    """As if a source file had been saved since the import."""
    monkeypatch.setattr(gearjax, "IMPORTED_AT", 0)
    yield monkeypatch
    tracing.forget()


@pytest.mark.parametrize(
    ("owner", "name", "code", "change"),
    [
        (views, "waveform", lambda x: x[..., ::-1, None], "(operations|scores)"),
        (svc.Svc, "scores", lambda *x, old=svc.Svc.scores: -old(*x), "validation scores"),
    ],
    ids=["view", "head"],
)
def test_an_edit_of_a_built_in_part_is_noticed(built_in, edited_gearjax, owner, name, code, change):
    edited_gearjax.setattr(owner, name, code)
    with pytest.raises(InputError, match=f"an edit gives pcnn_gru other {change}"):
        gearjax.run(*built_in, **QUIET)
    with pytest.raises(InputError, match="code of gearjax has changed since"):
        gearjax.load(built_in[1])


def test_an_edit_of_gearjax_that_changes_nothing_goes_on(built_in, edited_gearjax, tmp_path):
    folder = shutil.copytree(built_in[1].directory, tmp_path / "run")
    assert gearjax.load(gearjax.run(built_in[0], folder, **QUIET)).seeds == [0, 1]


def test_unchanged_built_in_code_is_not_run_again(built_in, monkeypatch):
    monkeypatch.setattr(replay, "fit", None)
    monkeypatch.setattr(heads.Classifier, "fit", None)
    assert gearjax.load(gearjax.run(*built_in, **QUIET)).seeds == [0, 1]


def test_a_sweep_is_traced_and_replayed_once(study, tmp_path, monkeypatch):
    sweep = dotted.changed(
        dotted.checked(study), {"variants": gearjax.sweep({"train.decay": range(3)})}
    )
    traces, draws = [], step.draws
    monkeypatch.setattr(step, "draws", lambda *x: traces.append(0) or draws(*x))
    gearjax.run(sweep, tmp_path, **QUIET)
    replays, fit = [], replay.fit
    monkeypatch.setattr(replay, "fit", lambda *x, **y: replays.append(0) or fit(*x, **y))
    gearjax.run(sweep, tmp_path, **QUIET)
    assert (len(traces), len(replays)) == (2, 1)


def test_a_sketch_keeps_distances(random):
    values, noise = random.normal(size=(2, 5000))
    before, after = (np.array(fingerprints.sketch([x])) for x in (values, values + noise / 100))
    assert 0.005 < np.linalg.norm(after - before) / np.linalg.norm(before) < 0.02
