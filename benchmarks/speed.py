"""gearjax against its peers, interleaved: python -m benchmarks.speed [--short]"""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gearjax
from benchmarks import ours, output
from benchmarks.race import Contender, Result, printed_accuracy, race, time_command
from benchmarks.worker import Task
from gearjax.runtime import devices

# A title, and the count and length of the windows that keep a race short on a CPU.
BACKBONES = dict(
    own_1d=("A user's small 1D ResNet", 800, 1024),
    own_2d=("A user's small 2D ResNet", 800, 1024),
    resnet=("ResNet-18", 96, 1024),
    inception_time=("InceptionTime", 128, 256),
    transformer=("Transformer", 512, 1024),
)


def trainers(task: Task) -> list[Contender]:
    """Each peer in the forms that are its best on this device."""
    torch, flax = "benchmarks.torch_peers:", "benchmarks.flax_peer:"
    # Keras is several times faster with oneDNN on one network, and without it on the other.
    onednn = (("TF_ENABLE_ONEDNN_OPTS", "1" if task["study"] == "fusion" else "0"),)
    keras = Contender("Keras", "benchmarks.keras_peers:fit", ("keras", "tensorflow"), True, onednn)
    on_cpu = [
        *([] if str(task["study"]) in BACKBONES else [keras]),
        Contender("Plain Flax", flax + "loop"),
        Contender("PyTorch", torch + "loop", ("torch",), per_core=True),
    ]
    on_gpu = [
        Contender("Plain Flax, vmap and scan", flax + "vmapped"),
        Contender("PyTorch, vmap in a CUDA graph", torch + "vmapped_graph", ("torch",)),
        Contender("PyTorch, a CUDA graph and stream a seed", torch + "graphs", ("torch",)),
        Contender("PyTorch, a loop", torch + "loop", ("torch",)),
    ]
    return [
        Contender("gearjax", "benchmarks.ours:train"),
        *(on_cpu if devices.on_cpu() else on_gpu),
    ]


def in_bfloat16(task: Task) -> list[Contender]:
    """gearjax with `train.precision=bfloat16`, and PyTorch's best form under autocast."""
    cpu = devices.on_cpu()
    target = f"benchmarks.torch_peers:{'loop' if cpu else 'graphs'}"
    return [trainers(task)[0], Contender("PyTorch, autocast", target, ("torch",), per_core=cpu)]


def denoisers() -> list[Contender]:
    on_gpu = Contender("PyTorch Gram eigh", "benchmarks.torch_peers:denoise", ("torch",))
    return [
        Contender("gearjax.hankel_denoise", "benchmarks.ours:denoise"),
        Contender("SciPy Gram eigh, float32", "benchmarks.scipy_peers:gram", per_core=True),
        *([] if devices.on_cpu() else [on_gpu]),
        Contender("NumPy SVD loop", "benchmarks.scipy_peers:svd", per_core=True),
    ]


def transformers(function: str, peer: str, target: str) -> list[Contender]:
    """`target` names the entry of each, in `ours` and in `scipy_peers`."""
    return [
        Contender(f"gearjax.signal.{function}", f"benchmarks.ours:{target}"),
        Contender(peer, f"benchmarks.scipy_peers:{target}", per_core=True),
    ]


def whole_study(seeds: int, epochs: int) -> list[Result]:
    """From process start to exit, once each. gearjax starts with no compiled program."""
    peer = Contender("The papers' pipeline", "", ("keras", "tensorflow"))
    with tempfile.TemporaryDirectory() as folder:
        study = f"-m gearjax.main --config configs/fusion.py --config.seeds={seeds}".split()
        study += [f"--config.train.epochs={epochs}", f"--workdir={folder}/run"]
        results = [time_command("gearjax", study, XDG_CACHE_HOME=folder)]
    if peer.absent:
        results.append(Result(peer.name, note="skipped: Keras not installed"))
    else:
        pipeline = ["-m", "benchmarks.papers_pipeline", str(seeds), str(epochs)]
        results.append(time_command(peer.name, pipeline))
    for result in results:
        if result.seconds:
            print(*re.findall(r"^Time: .*", result.note, re.MULTILINE))
            result.note = f"{printed_accuracy(result.note)} %, simulated"
    return results


def sweep(rounds: int) -> list[Result]:
    """PCNN-GRU for ten epochs from start to exit, with no compiled program, in turns."""
    grid = {"train.learning_rate": (3e-4, 1e-3, 3e-3), "model.dropout": (0.2, 0.4)}
    commands = {
        "12 seeds of one setting": ["--config.seeds=12"],
        "2 seeds of six settings": ["--config.seeds=2", f"--config.variants={gearjax.sweep(grid)}"],
    }
    results = {name: Result(name) for name in commands}
    for name, changes in [*commands.items()] * rounds:
        with tempfile.TemporaryDirectory() as folder:
            study = "-m gearjax.main --config pcnn_gru --no-report --config.train.epochs=10".split()
            lap = time_command(
                name, [*study, *changes, f"--workdir={folder}/run"], XDG_CACHE_HOME=folder
            )
        results[name].seconds += lap.seconds
        results[name].memory = lap.memory or results[name].memory
    return list(results.values())


def described(work: str, results: list[Result]) -> pd.DataFrame:
    """A row for each contender; ratios are to the first."""
    own, rows = np.median(results[0].seconds or np.nan), []
    for x in results:
        row = {"Work": work if x is results[0] else "", "Contender": x.contender}
        if x.seconds:
            row["Median (s)"] = f"{np.median(x.seconds):.3g}"
            row["Range (laps)"] = f"{min(x.seconds):.3g}-{max(x.seconds):.3g} ({len(x.seconds)})"
            row["Ratio"] = f"{np.median(x.seconds) / own:.2f}"
            row["First lap (s)"] = f"{x.first:.3g}" if x.first else ""
            row["Peak (GB)"] = f"{x.memory / 1e9:.2f}"
        rows.append(row | {"Check": x.note})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    names = ["pcnn_gru", "fusion", *BACKBONES, "bfloat16", "denoise", "stft", "scalogram"]
    names += ["order_track", "study", "sweep"]
    parser.add_argument("--short", action="store_true", help="fewer laps, and a five-epoch study")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--dataset", default="simulated", help="of the windows to transform")
    parser.add_argument("--out", type=Path, default=Path("runs/speed.md"))
    flags = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders need the device too
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)  # first laps and commands start cold
    laps, seeds, epochs = (3, 5) if flags.short else (5, 16), flags.seeds, 5 if flags.short else 50

    def training(study: str, seeds: int, count: int | None = None, **typed: str) -> list[Result]:
        task = ours.training_task(study, seeds, count, **typed)
        return race(task, trainers(task), *laps)

    def half_precision() -> list[Result]:
        task = ours.training_task("fusion", seeds) | {"precision": np.array("bfloat16")}
        return race(task, in_bfloat16(task), *laps)

    def transform(contenders: list[Contender], count: int) -> list[Result]:
        return race(ours.windows_task(flags.dataset, count), contenders, *laps)

    works: dict[str, tuple[str, Callable[[], list[Result]]]] = dict(
        pcnn_gru=(f"PCNN-GRU, an epoch of {seeds} seeds", lambda: training("pcnn_gru", seeds)),
        fusion=(f"Fusion CNN, an epoch of {seeds} seeds", lambda: training("fusion", seeds)),
        bfloat16=(f"Fusion CNN in bfloat16, an epoch of {seeds} seeds", half_precision),
        sweep=("A sweep, start to exit", lambda: sweep(2 if devices.on_cpu() else 1)),
        denoise=(f"Denoising 256 windows of {flags.dataset}", lambda: transform(denoisers(), 256)),
        stft=(
            "2800 STFT images",
            lambda: transform(transformers("stft_image", "SciPy", "images"), 2800),
        ),
        scalogram=(
            "1024 scalograms",
            lambda: transform(transformers("scalogram", "PyWavelets", "wavelet_images"), 1024),
        ),
        order_track=(
            "Order tracking of 2800 windows",
            lambda: transform(transformers("order_track", "SciPy", "tracked_windows"), 2800),
        ),
        study=(
            f"configs/fusion.py, {epochs} epochs, start to exit",
            lambda: whole_study(seeds, epochs),
        ),
    )
    for name, (title, count, length) in BACKBONES.items():
        if devices.on_cpu():
            few = min(seeds, devices.cores())
            work = partial(training, name, few, count, **{"data.window": str(length)})
            works[name] = f"{title}, {few} seeds on {count} windows of {length}", work
        else:
            works[name] = f"{title}, an epoch of {seeds} seeds", partial(training, name, seeds)
    tables = []
    for name in flags.only:
        title, measure = works[name]
        print(f"{title} ...", flush=True)
        tables.append(described(title, measure()))
        print(tables[-1].iloc[:, 1:].fillna("").to_string(index=False), flush=True)
        output.write(pd.concat(tables).fillna(""), flags.out)  # so that a later crash loses nothing


if __name__ == "__main__":
    main()
