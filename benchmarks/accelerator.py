"""An accelerator's checks and races in one go: python -m benchmarks.accelerator

Each result is written as it comes, and a part that fails does not stop the others.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

_RACES = ["pcnn_gru", "fusion", "bfloat16", "denoise"]
# The tests that compute on the device. The others read files, draw, or start commands.
_CHECKS = [
    *(f"tests/{name}" for name in ("signal", "models", "inputs", "training", "evaluation", "runs")),
    *(
        f"tests/test_{name}.py"
        for name in ("studies", "experiment", "seams", "diagnosis", "verdicts")
    ),
]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"), help="a folder")
    parser.add_argument("--rehearse", action="store_true", help="a little of each, for a CPU")
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    whole, races, checks = list[str](), ["--only", *_RACES], _CHECKS
    if flags.rehearse:
        whole = ["--seeds=2", "--epochs=1", "--only", "pcnn_gru"]
        races, checks = ["--short", "--seeds=2", "--only", "pcnn_gru"], ["tests/signal"]
    parts = {
        "whole_runs": ["benchmarks.whole_runs", f"--out={flags.out / 'whole_runs.md'}", *whole],
        "races": ["benchmarks.speed", f"--out={flags.out / 'races.md'}", *races],
        "checks": ["pytest", "-v", "--tb=short", "-n=auto", "--maxprocesses=16", *checks],
    }
    codes = [_run(arguments, flags.out / f"{name}.log") for name, arguments in parts.items()]
    return max(codes)


def _run(arguments: list[str], log: Path) -> int:
    print(f"python -m {' '.join(arguments)} > {log}", flush=True)
    started = time.perf_counter()
    with log.open("w") as file:
        command = [sys.executable, "-u", "-m", *arguments]
        code = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT).returncode
    seconds = time.perf_counter() - started
    print(f"  {'failed' if code else 'done'} after {seconds:.0f} s", flush=True)
    return 1 if code else 0


if __name__ == "__main__":
    sys.exit(main())
