"""Times the command on sizes that nobody tuned for: python -m benchmarks.wide"""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import output
from benchmarks.race import time_command

_PCNN_GRU = "pcnn_gru --no-report train.epochs=10"
_LONG = "fusion:folder --no-report data.root={root}/long seeds=1 train.epochs=1"
CASES = {
    "fusion.py, one epoch, first run": "fusion train.epochs=1",
    "quick.py, first run": "quick",
    "quick.py, second run": "quick",
    **{f"PCNN-GRU, seeds={x}": f"{_PCNN_GRU} seeds={x}" for x in (1, 3, 30)},
    **{
        f"PCNN-GRU, 4 seeds, {change}": f"{_PCNN_GRU} seeds=4 {change}"
        for change in [
            *(f"train.batch_size={x}" for x in (16, 256)),
            *(f"data.window={x}" for x in (512, 1000, 4096)),
        ]
    },
    "PCNN-GRU, 4 seeds, four sensors from CSV": "pcnn_gru:folder --no-report train.epochs=10 "
    "seeds=4 data.root={root}/four",
    **{
        f"Fusion, an epoch, {4 * x} windows": f"{_LONG} data.windows_per_class={x}"
        for x in (2500, 25000)
    },
}


def write_recordings(root: Path) -> None:
    """Noisy tones: 300 windows a class of four sensors as CSV, and longer ones of one sensor."""
    random = np.random.default_rng(0)
    for folder, sensors, length in [("four", 4, 300 * 2048), ("long", 1, 4_000_000)]:
        (root / folder).mkdir()
        for label in range(4):
            rates = random.uniform(0.05, 3, (sensors, 30))
            tones = [sum(np.sin(x * np.arange(length)) for x in row) for row in rates]
            signal = np.float32(tones + random.normal(size=(sensors, length))).T
            if sensors > 1:
                np.savetxt(root / folder / f"{label}.csv", signal, "%.5f", ",")
            else:
                np.save(root / folder / f"{label}.npy", signal)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--out", type=Path, default=Path("runs/wide.md"))
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        write_recordings(Path(root))
        timings = [time_command("--help", ["-m", "gearjax.main", "--help"])]
        for name in filter(re.compile(flags.only).search, CASES):
            print(f"{name} ...", flush=True)
            words = [f"--config.{x}" if "=" in x else x for x in CASES[name].split()]
            arguments = ["-m", "gearjax.main", f"--workdir={root}/run", "--config"]
            arguments += [word.format(root=root) for word in words]
            if "first run" in name:
                shutil.rmtree(f"{root}/gearjax", ignore_errors=True)  # the compilation cache
            timings.append(time_command(name, arguments, XDG_CACHE_HOME=root))
            shutil.rmtree(f"{root}/run")
    rows = [
        {
            "Case": timing.contender,
            "Start to exit (s)": f"{timing.seconds[0]:.1f}",
            "Peak (GB)": f"{timing.memory / 1e9:.2f}",
            "By stage": "".join(re.findall(r"^Time: (.*)", timing.note, re.MULTILINE)),
        }
        for timing in timings
    ]
    output.write(pd.DataFrame(rows), flags.out)


if __name__ == "__main__":
    main()
