"""What each means of docs/experimenting.md adds to a run: python -m benchmarks.experimenting

Each runs in a new process with an empty compilation cache, as a command and from Python, in turns
with the others. The table gives CPU-seconds, which a busy machine changes less than the wall time.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import loguniform

import gearjax
from benchmarks import output

_PROGRAM = """
import gearjax
from gearjax.config import dotted
config = dotted.changed(dotted.checked(gearjax.load_config("pcnn_gru")), {changes!r})
gearjax.{call}
"""


def cases(source: Path) -> dict[str, dict[str, Any]]:
    """Changes to `pcnn_gru`. `source` is a finished run of it."""
    rare = {"data.train_windows": {"wear": 20}, "train.class_weight": "balanced"}
    pretrained = {"train.method": "contrastive", "augment.crop": True}
    stages = dict(pretrained=pretrained, tuned={"model.init_variant": "pretrained"})
    ranges = {"train.learning_rate": loguniform(1e-4, 1e-2)}
    return {
        "plain": {},
        "watched": {"train.tensorboard": True},
        "started": {"model.init_from": str(source)},
        "frozen": {"model.init_from": str(source), "train.freeze": "encoder"},
        "two_stages": {"variants": stages, "data.train_windows": 90},
        "linen": {"model.encoder": "benchmarks.twin_encoders:Linen"},
        "nnx": {"model.encoder": "benchmarks.twin_encoders:Nnx"},
        "rare": rare | {"choose_by": "macro_f1", "train.select": "best"},
        "search": {"variants": gearjax.sweep(ranges, draws=4)},
        "debug": {},
    }


def command(name: str, changes: dict[str, Any], workdir: Path) -> list[str]:
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    flags += ["--debug"] if name == "debug" else ["--no-report", f"--workdir={workdir}"]
    return ["-m", "gearjax.main", "--config=pcnn_gru", *flags]


def program(name: str, changes: dict[str, Any], workdir: Path) -> list[str]:
    watcher = "print" if name == "watched" else "None"
    call = f"run(config, {str(workdir)!r}, report=False, on_epoch={watcher})"
    return [
        "-c",
        _PROGRAM.format(changes=changes, call="debug(config)" if name == "debug" else call),
    ]


def cpu_seconds(arguments: list[str], cache: Path) -> float:
    environment = os.environ | dict(JAX_COMPILATION_CACHE_DIR=str(cache))
    before = os.times()
    subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    after = os.times()
    return sum(getattr(after, x) - getattr(before, x) for x in ("children_user", "children_system"))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.experimenting", description=__doc__)
    names, add = list(cases(Path())), parser.add_argument
    add("--only", nargs="+", choices=names, default=names)
    add("--seeds", type=int, default=2)
    add("--epochs", type=int, default=10)
    add("--rounds", type=int, default=1, help="how often each runs")
    add("--out", type=Path, default=Path("runs/experimenting.md"))
    flags = parser.parse_args()
    sizes = {"seeds": flags.seeds, "train.epochs": flags.epochs}
    laps: dict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        if {"started", "frozen"} & set(flags.only):
            cpu_seconds(command("plain", sizes, source), Path(scratch, "cache"))
        for _, name in itertools.product(range(flags.rounds), flags.only):
            for way, arguments in (("Command", command), ("Python", program)):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                words = arguments(name, sizes | cases(source)[name], folder / "run")
                laps[name, way].append(cpu_seconds(words, folder / "cache"))
                print(f"{name}, {way}: {laps[name, way][-1]:.1f} CPU-seconds", flush=True)
    rows = [
        {"Case": name}
        | {f"{x} (CPU s)": f"{np.median(laps[name, x]):.1f}" for x in ("Command", "Python")}
        for name in flags.only
    ]
    output.write(pd.DataFrame(rows), flags.out)


if __name__ == "__main__":
    main()
