"""What a study takes to compile for an H100, and what it would launch there, with no GPU needed.

pip install -e ".[launches]" && python -m benchmarks.launches
"""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"  # the CUDA plug-in is there to compile, not to run

import jax
import pandas as pd

from benchmarks import h100, ours, output
from gearjax import InputError
from gearjax.config import variants
from gearjax.experiment import plan
from gearjax.runtime import devices, tracing
from gearjax.runtime.programs import Program
from gearjax.training import fit
from gearjax.training.trial import Trial

_STUDIES = sorted(file.stem for file in Path(__file__).parent.parent.glob("configs/[!_]*.py"))
_SEEDS = 10
_NAMES = dict(
    train_epoch="training (a step)",
    solve="the closed form",
    infer_chunk="inference on 256 windows",
    initialise="the first weights, on the host",
    _denoise="denoising (a round)",
    _views="views",
)


class Lowered(NamedTuple):
    variant: str
    name: str
    program: jax.stages.Lowered
    steps: int  # its counts are divided by this


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # the assembler may be a child process


def prepare(trials: dict[str, Trial], lowered: list[Lowered] | None = None) -> None:
    """Compiles the trials' programs as a run would. Given a list, it only collects them there."""
    sharding = jax.sharding.SingleDeviceSharding(h100.device())

    def lower(program: Program, *shapes: Any) -> Any:
        name = program.jitted.__name__
        if name != "initialise":
            shapes = jax.tree.map(lambda x: x.update(sharding=sharding), shapes)
        if lowered is None:
            return program.jitted.lower(*shapes)
        steps = trial.learner.steps(len(trial.fold.train)) // trial.learner.epochs
        steps = steps if name == "train_epoch" else 1
        lowered.append(Lowered(variant, name, program.jitted.lower(*shapes), steps))
        return mock.Mock()

    tracing.forget()  # the traces so far have a CPU's sizes
    with (
        mock.patch.multiple(devices, backend=lambda: "gpu", free_memory=lambda: 80 * 2**30),
        mock.patch.object(Program, "lower", lower),
    ):
        started = []
        for variant, own in trials.items():  # noqa: B007
            trial = Trial(own.settings, own.data)
            started += fit.prepare(trial, seeds=range(_SEEDS))
        for future in wait(started).done:
            future.result()


def measure(lowered: Lowered) -> dict[str, Any]:
    started = cpu_seconds()
    compiled = lowered.program.compile()
    row = {"Variant": lowered.variant, "Program": _NAMES[lowered.name]}
    row["Compiling (CPU-s)"] = round(cpu_seconds() - started, 1)
    if lowered.name == "initialise":
        return row
    cost = h100.cost(compiled.as_text())
    return row | {
        "Launches": f"{cost.launches / lowered.steps:.0f}",
        "Written (MB)": f"{cost.written / lowered.steps / 1e6:.0f}",
        "Temporaries (MB)": f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:.0f}",
    }


def study_rows(study: str, **typed: str) -> Iterator[dict[str, Any]]:
    """A row for each program alone, and then one for all of them side by side."""
    work = plan.make(variants.resolve(ours.settings_of(study, **typed)))
    trials = {entry.variant: work.trials[entry.trial] for entry in work.entries}
    prepare(trials, lowered := [])
    rows = list(map(measure, lowered))
    yield from rows
    started = time.perf_counter()
    prepare(trials)
    seconds = time.perf_counter() - started
    yield {
        "Program": f"all {len(rows)}; side by side they take {seconds:.1f} s with their tracing",
        "Compiling (CPU-s)": round(sum(row["Compiling (CPU-s)"] for row in rows), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_STUDIES, default=_STUDIES)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--epochs", help="in place of each study's own; long work compiles longer")
    parser.add_argument("--out", type=Path, default=Path("runs/launches.md"))
    flags = parser.parse_args()
    typed = {"train.precision": flags.precision, "train.epochs": flags.epochs}
    rows = []
    for study in flags.only:
        try:
            for row in study_rows(study, **{key: x for key, x in typed.items() if x}):
                rows.append({"Study": study} | row)
                print(*rows[-1].values(), sep="; ", flush=True)
        except InputError as error:
            print(f"{study} is left out: {error}")
        output.write(pd.DataFrame(rows).fillna("").astype(str), flags.out)


if __name__ == "__main__":
    main()
