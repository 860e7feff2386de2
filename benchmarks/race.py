"""Times contenders in turn, each in processes of its own, so that drift hits all alike."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.worker import Task
from gearjax.runtime import devices

_TOLERANCE = 1e-3
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], "1"
)
# Peers gain when glibc keeps freed memory. gearjax runs with no settings at all.
KEEP_MEMORY = dict.fromkeys(["MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"], str(2**31))


class Contender(NamedTuple):
    name: str
    target: str  # "module:function", as `worker` describes it
    needs: tuple[str, ...] = ()
    per_core: bool = False  # one single-threaded process for each core
    environment: tuple[tuple[str, str], ...] = ()

    @property
    def absent(self) -> list[str]:
        return [name for name in self.needs if importlib.util.find_spec(name) is None]


@dataclass
class Result:
    contender: str
    seconds: list[float] = field(default_factory=list)  # a lap each
    first: float | None = None  # seconds of the first lap, which compiles
    memory: float | None = None  # bytes on the host
    note: str = ""  # the check of its answer, or why it has no time


def race(task: Task, contenders: list[Contender], rounds: int, patience: float) -> list[Result]:
    """A result for each contender. The last is the reference that all answers must match.

    A contender sits out further rounds once it has worked for `patience` seconds. One that
    fails, or computes something else, is marked and has no time.
    """
    results = {x: Result(x.name) for x in contenders}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        np.savez(file := Path(folder, "task.npz"), **task)
        teams: dict[Contender, list[subprocess.Popen]] = {}
        for number, contender in enumerate(contenders):
            if contender.absent:
                results[contender].note = f"skipped: {' and '.join(contender.absent)} not installed"
            else:
                team = _start(contender, file, f"answer{number}", task.get("seeds"))
                teams[contender] = [stack.enter_context(process) for process in team]
        _drop_failed(teams, results, lambda _, team: _replies(team))

        def first_lap(result: Result, team: list[subprocess.Popen]) -> None:
            result.first = _lap(team)

        def lap(result: Result, team: list[subprocess.Popen]) -> None:
            if sum(result.seconds) < patience:
                result.seconds.append(_lap(team))

        for action in [first_lap, *[lap] * rounds]:
            _drop_failed(teams, results, action)
        answers = [np.load(file.with_name(f"answer{contenders.index(x)}.npy")) for x in teams]
        for (contender, team), answer in zip(teams.items(), answers, strict=True):
            result, error = results[contender], _error(answer, answers[-1])
            result.memory = sum(peak_memory(process.pid) for process in team)
            result.note = "reference" if answer is answers[-1] else f"{error:.0e}"
            if not error <= _TOLERANCE:
                result.seconds, result.note = [], f"failed: its answer is off by {error:.0e}"
    return list(results.values())


def _drop_failed(teams: dict, results: dict[Contender, Result], action: Callable) -> None:
    """Applies `action(result, team)` to each contender that is still in the race."""
    for contender, team in list(teams.items()):
        try:
            action(results[contender], team)
        except (ValueError, BrokenPipeError):
            results[contender] = Result(contender.name, note="failed: see its error above")
            del teams[contender]


def time_command(name: str, arguments: list[str], **environment: str) -> Result:
    """`python ARGUMENTS` from start to exit. The note is its output."""
    with tempfile.TemporaryFile("w+") as output:
        started, memory = time.perf_counter(), 0.0
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=output, stderr=output, env=os.environ | environment
        )
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                memory = max(memory, peak_memory(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        print(text, file=sys.stderr)
        return Result(name, note="failed: see its error above")
    return Result(name, [seconds], memory=memory, note=text)


def printed_accuracy(printed: str) -> str:
    """The first test accuracy, in %, that a command has printed."""
    found = re.search(r"(?:scores|accuracy(?: is)?)\s+(\d+\.\d\d)", printed)
    return found[1] if found else ""


def peak_memory(pid: int) -> float:
    """Bytes of host memory: the high-water mark on Linux, and the present use elsewhere."""
    status = Path(f"/proc/{pid}/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM"):
            return 1024 * float(line.split()[1])
    return psutil.Process(pid).memory_info().rss


def _start(
    contender: Contender, file: Path, answer: str, seeds: np.ndarray | None
) -> list[subprocess.Popen]:
    count = min(devices.cores(), seeds or np.inf) if contender.per_core else 1
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    environment |= contender.environment
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # where set, they slow SciPy
        environment.pop(name, None)
    environment |= _ONE_THREAD if contender.per_core else {}
    environment |= {} if contender.name.startswith("gearjax") else KEEP_MEMORY
    command = [sys.executable, "-m", "benchmarks.worker", contender.target, str(file), answer]
    pipes: dict[str, Any] = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return [
        subprocess.Popen([*command, str(index), str(count)], env=environment, **pipes)
        for index in range(count)
    ]


def _lap(team: list[subprocess.Popen]) -> float:
    for process in team:
        print(file=process.stdin, flush=True)
    return max(_replies(team))


def _replies(team: list[subprocess.Popen]) -> list[float]:
    """Raises ValueError if a process has ended."""
    return [float(process.stdout.readline()) for process in team]


def _error(answer: np.ndarray, reference: np.ndarray) -> float:
    """The worst row's distance from the reference, relative to the reference."""
    answer, reference = (x.reshape(len(x), -1) for x in (answer, reference))
    distances = np.linalg.norm(answer - reference, axis=1) / np.linalg.norm(reference, axis=1)
    return float(distances.max())
