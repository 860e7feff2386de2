"""Kills a study at random moments, and compares its end with an undisturbed run's.

python -m benchmarks.kills
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gearjax.runs.run import Run

_STUDY = """-m gearjax.main --config configs/ablation_denoising.py --config.seeds=2
    --config.data.window=256 --config.data.windows_per_class=100 --config.train.epochs=40"""
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def start(workdir: Path) -> subprocess.Popen:
    """Returns once the run has read its data, from when on it writes."""
    command = [sys.executable, *_STUDY.split(), "--workdir", str(workdir)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stdout if line.startswith("Run directory"))
    return process


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="at least this many")
    wanted, chance, kills, runs = parser.parse_args().kills, random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        started, whole = time.perf_counter(), Path(folder, "whole")
        start(whole).communicate()
        # Long enough to reach a checkpoint, or the run would never end.
        longest = (time.perf_counter() - started) / 2
        while kills < wanted:
            stopped, runs = Path(folder, f"stopped{runs}"), runs + 1
            while True:
                process = start(stopped)
                try:
                    errors = process.communicate(timeout=chance.uniform(0, longest))[1]
                except subprocess.TimeoutExpired:
                    process.send_signal(chance.choice(_SIGNALS))
                    errors = process.communicate()[1]
                if process.returncode == 0:
                    break
                assert process.returncode in (-9, -15, -2, 143, 130), errors
                kills += 1
            for one, other in zip(Run(whole).models(), Run(stopped).models(), strict=True):
                np.testing.assert_equal(one.weights, other.weights)
                np.testing.assert_equal(one.classifier().states, other.classifier().states)
                np.testing.assert_equal(one.history.values, other.history.values)
                np.testing.assert_equal(one.scores, other.scores)
            assert (stopped / "report.html").exists()
    print(f"{kills} kills in {runs} runs: weights, SVCs, history and predictions are the same.")


if __name__ == "__main__":
    main()
