"""Whole commands from start to exit, report included: python -m benchmarks.whole_runs

Each study runs with an empty compilation cache and then with a warm one, in turns with its peer.
"""

import argparse
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gearjax
from benchmarks import output
from benchmarks.race import KEEP_MEMORY, Contender, printed_accuracy, time_command
from gearjax.runtime import devices


class Command(NamedTuple):
    name: str
    arguments: list[str]  # after `python`; {folder} stands for a scratch folder
    environment: dict[str, str]


def cold_and_warm(name: str, study: str, *changes: str, **environment: str) -> Iterator[Command]:
    """The two share a compilation cache, which the first finds empty."""
    for state in ("first run", "warm cache"):
        arguments = ["-P", "-m", "gearjax.main", f"--config={study}"]
        arguments += [f"--workdir={{folder}}/{name} {state}", *changes]
        cache = dict(XDG_CACHE_HOME=f"{{folder}}/{name}", PYTHONPATH=str(Path.cwd()))
        yield Command(f"{name}, {state}", arguments, cache | environment)


def paper(study: str, seeds: int, epochs: int) -> Iterator[Command]:
    changes = f"--config.seeds={seeds}", f"--config.train.epochs={epochs}"
    yield from cold_and_warm("gearjax", study, *changes)
    if not Contender("", "", ("torch",)).absent:
        script = ["-m", "benchmarks.torch_script", study, str(seeds), str(epochs)]
        yield Command("a PyTorch script", script, KEEP_MEMORY)


def ablation(seeds: int, epochs: int, earlier: Path | None) -> Iterator[Command]:
    """The seven variants with the papers' own settings, which earlier releases have too."""
    changes = f"--config.seeds={seeds}", f"--config.train.epochs={epochs}"
    yield from cold_and_warm("gearjax", "ablation_fusion_level_papers", *changes)
    if earlier:
        source = str(earlier.resolve())
        yield from cold_and_warm(earlier.name, "ablation_fusion_level", *changes, PYTHONPATH=source)


def sweeps() -> Iterator[Command]:
    """Thirty settings of one small network, as the built-in class and as a user's subclass."""
    grid = {"train.learning_rate": np.geomspace(3e-4, 3e-2, 10).round(5).tolist()}
    variants = gearjax.sweep(grid | {"model.dropout": (0, 0.2, 0.4)})
    changes = ["--config.seeds=2", "--config.train.epochs=3", f"--config.variants={variants}"]
    for name, target in [("built in", "gearjax.models"), ("a user's", "benchmarks.own_model")]:
        encoder = dict(target=f"{target}:ResNet", features=[8, 16], blocks=1)
        yield from cold_and_warm(name, "resnet", *changes, f"--config.model.encoder={encoder}")


def race(work: str, commands: list[Command], rounds: int, is_one_model: bool) -> pd.DataFrame:
    laps: dict[str, list] = {x.name: [] for x in commands}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            for name, arguments, environment in commands:
                words = [x.replace("{folder}", folder) for x in arguments]
                settings = {key: x.replace("{folder}", folder) for key, x in environment.items()}
                laps[name].append(time_command(name, words, **settings))
    rows = []
    for name, results in laps.items():
        row = {"Work": "" if rows else work, "Command": name, "Accuracy (%)": "failed"}
        if seconds := [x for result in results for x in result.seconds]:
            row |= {
                "Median (s)": f"{np.median(seconds):.1f}",
                "Range (laps)": f"{min(seconds):.1f}-{max(seconds):.1f} ({len(seconds)})",
                "Accuracy (%)": printed_accuracy(results[-1].note) if is_one_model else "",
                "By stage": "".join(re.findall(r"^Time: (.*)", results[-1].note, re.MULTILINE)),
            }
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_runs", description=__doc__)
    names, add = ["fusion", "pcnn_gru", "ablation", "sweep"], parser.add_argument
    add("--only", nargs="+", choices=names, default=names)
    add("--seeds", type=int, default=10)
    add("--epochs", type=int, default=50)
    add("--rounds", type=int, default=1, help="how often each command runs")
    add("--earlier", type=Path, metavar="DIR", help="a checkout to race the ablation against")
    add("--out", type=Path, default=Path("runs/whole_runs.md"))
    flags = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the commands need the device too
    for name in ("JAX_COMPILATION_CACHE_DIR", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)  # the first would be warm, and the others slow SciPy
    seeds, epochs = flags.seeds, flags.epochs
    brief = 1 if devices.on_cpu() else epochs  # a CPU would otherwise time nothing but training
    works = dict(
        fusion=(f"fusion, {seeds} seeds, {epochs} epochs", paper("fusion", seeds, epochs)),
        pcnn_gru=(f"pcnn_gru, {seeds} seeds, {epochs} epochs", paper("pcnn_gru", seeds, epochs)),
        ablation=(f"seven variants, epochs={brief}", ablation(seeds, brief, flags.earlier)),
        sweep=("thirty settings of an encoder", sweeps()),
    )
    tables = []
    for name in flags.only:
        title, commands = works[name]
        print(f"{title} ...", flush=True)
        tables.append(race(title, list(commands), flags.rounds, name in ("fusion", "pcnn_gru")))
        print(tables[-1].iloc[:, 1:].to_string(index=False), flush=True)
        output.write(pd.concat(tables), flags.out)  # so that a later crash loses nothing


if __name__ == "__main__":
    main()
