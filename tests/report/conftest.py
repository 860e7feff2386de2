import shutil
from pathlib import Path

import numpy as np
import pytest

from gearjax.config import dotted
from gearjax.report import output
from gearjax.runs import directories
from gearjax.runs.run import Run


@pytest.fixture(scope="session")
def upgraded(tmp_path_factory):
    source, folder = Path(__file__).parent.parent / "stored/format1", tmp_path_factory.mktemp("old")
    run = Run(shutil.copytree(source, folder / "run", ignore=lambda *_: ["exhibits.npz"]))
    with directories.claim(run.directory, run.manifest):
        return run.directory


@pytest.fixture
def copied(upgraded, tmp_path):
    """Makes a run of the variants "softmax" and "svc" on simulated data, without its exhibits."""
    return lambda name: Run(shutil.copytree(upgraded, tmp_path / name))


@pytest.fixture
def stored(copied):
    return copied("run")


@pytest.fixture
def rewrite():
    """As if that model had been trained so."""

    def change(run, index, settings, **fields):
        entry = run.manifest.entries[index]
        changed = dotted.changed(entry.settings, settings)
        run._finished.clear()
        run.manifest.entries[index] = entry.model_copy(update={"settings": changed} | fields)

    return change


@pytest.fixture
def rescore():
    """As if that model had scored so, on its own test or on a new one."""

    def change(run, index, test=None, **metrics):
        entry = run.manifest.entries[index]
        model = run.model(entry)
        scores = model.own_scores
        scores.metrics.update({name: np.array(x, float) for name, x in metrics.items()})
        test = test or next(iter(entry.tests))
        model.blocks[0].save_scores(entry.head, entry.tests.setdefault(test, test), scores)
        run._finished.clear()

    return change


@pytest.fixture
def undrawn(monkeypatch):
    """Gathers the latest report's figures by name, and spares the time to render them."""
    figures = {}

    def gather(drawings, lettering, folder):
        figures.clear()
        figures.update({x.name: x.figure for x in drawings})
        return write([], lettering, folder)

    write = output.write_figures
    monkeypatch.setattr(output, "write_figures", gather)
    return figures
