import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

import gearjax
from gearjax.runs.run import Run

ROOT = Path(__file__).parent.parent

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # many processes share one GPU
# The tests' programs run for a moment, so optimising them would take most of their time.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_gpu_autotune_level=0 "
    "--xla_gpu_enable_triton_gemm=false",
)

gc.set_threshold(100_000)  # as in the commands: tracing makes many objects and little garbage

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for all workers and subprocesses, so that each program is compiled once."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Comparisons with float64 references would fail at an accelerator's default precision.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session")
def real():
    """The folder of real recordings."""
    if not os.environ.get("GEARJAX_DATA"):
        pytest.skip("GEARJAX_DATA is not set")
    return Path(os.environ["GEARJAX_DATA"]).resolve()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def tiny():
    """Makes the config of a study that trains in a moment."""

    def make(**changes):
        config = gearjax.load_config("pcnn_gru")
        config.seeds, config.data.window, config.data.windows_per_class = 2, 256, 40
        config.model.encoder = dict(
            target="gearjax.models:ConvStack", features=[4], kernels=9, pools=8
        )
        config.model.temporal, config.model.hidden = None, 8
        config.train.epochs, config.train.decay, config.train.learning_rate = 3, 0, 0.01
        config.update_from_flattened_dict({key.replace("__", "."): x for key, x in changes.items()})
        return config

    return make


@pytest.fixture(scope="session")
def tiny_flags():
    """The same study, as arguments of `gearjax.main`."""
    encoder = "{'target':'gearjax.models:ConvStack','features':[4],'kernels':9,'pools':8}"
    changes = f"""seeds=2 data.window=256 data.windows_per_class=40 model.encoder={encoder}
        model.temporal=None model.hidden=8 train.epochs=3 train.decay=0 train.learning_rate=0.01"""
    return ["--config=pcnn_gru", "--no-report", *(f"--config.{x}" for x in changes.split())]


@pytest.fixture(scope="session")
def start():
    """Starts `python -m MODULE ...` from this checkout."""
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]

    def popen(module, *arguments, cwd=None, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return popen


@pytest.fixture(scope="session")
def command(start):
    """Runs a command to its end. Returns its exit code, output and errors."""

    def run(*arguments, **options):
        process = start(*arguments, **options)
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
        assert "Traceback" not in errors, errors
        return process.returncode, output, errors

    return run


@pytest.fixture(scope="session")
def finished(tiny, tmp_path_factory):
    """A run of the tiny study, which tests only read."""
    return gearjax.run(tiny(), tmp_path_factory.mktemp("finished"), verbose=False, report=False)


@pytest.fixture(scope="session")
def same_weights():
    """Compares the first models of two run directories."""

    def check(one, other, tolerance=0):
        arrays = [Run(x).models()[0].weights.variables for x in (one, other)]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, tolerance), *arrays)

    return check
