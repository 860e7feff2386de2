import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import jax.numpy as jnp
import numpy as np
import pytest

import gearjax
from gearjax import InputError, main
from gearjax.errors import blaming, device_memory
from gearjax.runs import files
from gearjax.runtime import cli, limits
from gearjax.training import fit
from gearjax.training.ensemble import Ensemble


def exhaust(*_):
    """XLA's own error: no machine can address a pebibyte."""
    jnp.zeros(2**50, "u1").block_until_ready()


def test_a_device_without_memory_is_a_clear_error(
    tiny_flags, finished, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(fit, "make_sources", exhaust)
    monkeypatch.setattr(Ensemble, "infer", exhaust)
    monkeypatch.setattr(signal, "signal", Mock())
    with pytest.raises(SystemExit, match="1"):
        cli.exit_with(lambda: main.main([*tiny_flags, "--workdir", str(tmp_path)]))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: The device ran out of memory")
    assert "lower train.seed_group" in line
    with pytest.raises(MemoryError, match="JAX_PLATFORMS=cpu"):
        gearjax.load(finished).predict(np.ones((1, 2, 256)))


def test_memory_is_not_blamed_on_the_input_nor_a_full_disk_on_memory():
    with pytest.raises(MemoryError), device_memory(""), blaming("The model", ""):
        exhaust()
    with pytest.raises(InputError), device_memory(""), blaming("The file", ""):
        raise ValueError("RESOURCE_EXHAUSTED: No space left on device")


COMPILE = """
import os, pathlib, resource, sys
os.environ |= dict(JAX_COMPILATION_CACHE_DIR=sys.argv[1], JAX_PLATFORMS="cpu")
import jax
from gearjax.runtime import compilations
compilations.cache()

def compiled():
    jax.clear_caches()
    jax.jit(lambda x: x + 1)(1.0)
    return list(pathlib.Path(sys.argv[1]).iterdir())

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))  # as on a full disk
assert compiled() == []
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
(entry,) = compiled()
entry.write_bytes(entry.read_bytes()[:9])
assert compiled() == [entry] and entry.stat().st_size > 9
"""


def test_a_broken_cache_entry_neither_stays_nor_warns(tmp_path):
    pytest.importorskip("resource")
    arguments = [sys.executable, "-B", "-c", COMPILE, tmp_path]
    done = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Warning" not in done.stderr


def test_names_that_the_console_cannot_encode_are_escaped(finished, command, tmp_path, random):
    run = shutil.copytree(finished.directory, tmp_path / "run")
    (card,) = run.glob("trials/*/card.json")
    names = dict(classes=[f"磨损{x}" for x in range(4)])
    card.write_text(json.dumps(json.loads(card.read_text()) | names))
    np.save(tmp_path / "new.npy", random.normal(size=(2, 600)))
    code, output, _ = command(
        "gearjax.predict", run, tmp_path / "new.npy", PYTHONIOENCODING="cp1252"
    )
    assert code == 0
    assert r"(nearest \u78e8\u635f" in output


@pytest.mark.parametrize(
    ("listing", "folder", "held"),
    [
        (
            "0::/job/step",
            "job",
            {"memory.max": 900, "memory.current": 500, "memory.stat": "file 100"},
        ),
        (
            "5:cpu:/other\n4:memory:/job",
            "memory",
            {
                "memory.limit_in_bytes": 900,
                "memory.usage_in_bytes": 500,
                "memory.stat": "total_cache 100",
            },
        ),
    ],
)
def test_a_jobs_own_memory_limit_counts(tmp_path, listing, folder, held):
    assert limits.free_host_memory(tmp_path) > 10**6
    held = {f"sys/fs/cgroup/{folder}/{name}": x for name, x in held.items()}
    for name, content in (held | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert limits.free_host_memory(tmp_path) == 500


def test_a_file_that_is_open_elsewhere_is_not_blamed_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "replace", Mock(side_effect=PermissionError(13, "Access is denied")))
    with pytest.raises(InputError, match=r"results\.csv cannot be written .* Close any program"):
        files.write_text(tmp_path / "results.csv", "")
