"""What every bundled study would launch and write on an H100, with no GPU needed.

pip install -e ".[launches]" && python -m benchmarks.launches
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"  # the CUDA plugin is there to compile, not to run

import jax
import numpy as np
import pandas as pd

from benchmarks import h100, ours, output
from gearjax import InputError, signal
from gearjax.config import variants
from gearjax.experiment import plan
from gearjax.runtime import devices
from gearjax.training import ensemble, fit, loop, step
from gearjax.training.trial import Trial

_STUDIES = sorted(file.stem for file in Path(__file__).parent.parent.glob("configs/[!_]*.py"))
_SEEDS, _DENOISED = 10, 256


class Program(NamedTuple):
    name: str
    function: Callable
    arguments: tuple
    use: devices.Use
    steps: int = 1  # its counts are divided by this


def programs(trial: Trial) -> list[Program]:
    steps, trainer = trial.preprocess, trial.trainer
    windows = steps.centre(trial.data.raw(trial.data.fold.train))
    scalers = steps.fit(windows)
    with mock.patch.object(type(steps), "denoise", lambda _, x: x):  # only shapes matter
        sources = fit.make_sources([trial], scalers)
    members = loop.stacked([(seed, trial.hyper) for seed in range(_SEEDS)])
    state = jax.eval_shape(jax.vmap(partial(step.initialise, trainer), (0, None)), members, sources)
    epoch = jax.vmap(partial(step.train_epoch, trainer), (0, None, None))
    count = len(step.draws(trainer, np.int32(0), np.int32(0), len(windows)).indices)
    infer = jax.vmap(partial(ensemble.infer_chunk, trainer.network), (0, None))
    chunk = next(steps.input_chunks(scalers, windows))
    found = [
        Program(
            "a training step", epoch, ((state, members[1]), sources, np.int32(0)), "alone", count
        ),
        Program("inference on 256 windows", infer, (state.variables, chunk), "once"),
    ]
    if steps.rank is not None:
        denoise = partial(signal.hankel_denoise, rank=steps.rank)
        rows = np.zeros((_DENOISED, steps.length), "f4")
        name = f"denoising {_DENOISED} windows" + ("" if steps.rank == "auto" else ", one round")
        found.append(Program(name, denoise, (rows,), "preparing"))
    return found


def measure(program: Program) -> dict[str, Any]:
    sharding = jax.sharding.SingleDeviceSharding(h100.device())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        jax.eval_shape(lambda *same: same, *program.arguments),
    )
    jax.clear_caches()  # they hold traces at the CPU's sizes
    with mock.patch.object(devices, "backend", lambda: "gpu"):
        options = devices.compiler_options(program.use)
        compiled = jax.jit(program.function, compiler_options=options).lower(*shapes).compile()
    cost = h100.cost(compiled.as_text())
    return {
        "Program": program.name,
        "Launches": f"{cost.launches / program.steps:.0f}",
        "Written (MB)": f"{cost.written / program.steps / 1e6:.0f}",
        "Temporaries (MB)": f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:.0f}",
    }


def distinct_trials(studies: list[str], precision: str) -> Iterator[tuple[str, Trial]]:
    """The first trial of each variant, unless an earlier one has the same programs."""
    seen = set()
    for study in studies:
        try:
            work = plan.make(
                variants.resolve(ours.settings_of(study, **{"train.precision": precision}))
            )
        except InputError as error:
            print(f"{study} is left out: {error}")
            continue
        for entry in work.entries:
            trial = work.trials[entry.trial]
            if (key := trial.program[1:]) not in seen:
                seen.add(key)
                yield study if entry.variant == study else f"{study}: {entry.variant}", trial


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_STUDIES, default=_STUDIES)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--out", type=Path, default=Path("runs/launches.md"))
    flags = parser.parse_args()
    rows = []
    for name, trial in distinct_trials(flags.only, flags.precision):
        for program in programs(trial):
            rows.append({"Study": name} | measure(program))
            print(*rows[-1].values(), sep="; ", flush=True)
        output.write(pd.DataFrame(rows), flags.out)


if __name__ == "__main__":
    main()
