import json
import shutil

import numpy as np
import pandas as pd

import gearjax
from gearjax.config import paths
from gearjax.datasets.simulated import simulated


def test_a_run_holds_no_absolute_path_and_moves_with_its_data(tiny, tmp_path, monkeypatch):
    home = tmp_path / "home"
    for folder in ("data", "lists"):
        (home / folder).mkdir(parents=True)
    rows = []
    for x in simulated():
        rows.append(dict(file=home / "data" / f"{x.name}.npy", label=x.label))
        np.save(rows[-1]["file"], x.signal.T)
    manifest = home / "lists/manifest.csv"
    pd.DataFrame(rows).to_csv(manifest, index=False)
    study = tiny(data__dataset="folder", data__root=str(manifest))
    study.variants = {"own": {"data.root": str(manifest)}}
    monkeypatch.chdir(home)
    command = f"python -m gearjax.main --workdir {home / 'run'} --config.data.root={manifest}"
    run = gearjax.run(study, home / "run", verbose=False, report=False, command=command)

    held = [x.read_bytes() for x in run.directory.rglob("*") if x.is_file()]
    assert not any(tmp_path.name.encode() in x for x in held)
    assert run.predictions["recording"].str.startswith("data/").all()
    stored = json.loads((run.directory / "run.json").read_text())
    assert stored["command"].endswith("--workdir run --config.data.root=lists/manifest.csv")

    monkeypatch.chdir(tmp_path)
    config = gearjax.load_config(shutil.move(home, tmp_path / "moved") / "run")
    moved = str(tmp_path / "moved/lists/manifest.csv")
    assert config.data.root == config.variants["own"]["data.root"] == moved


def test_only_absolute_names_are_shortened():
    names = ["/rig/worn/1.csv", "near.csv", "/rig/new/1.csv (Sheet1)"]
    assert paths.short_names(names) == ["rig/worn/1.csv", "near.csv", "rig/new/1.csv (Sheet1)"]
    assert paths.short_names(["/a/1.csv", "/b/1.csv"]) == ["a/1.csv", "b/1.csv"]
