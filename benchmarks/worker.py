"""One contender's process: it sets up once, then works and is timed whenever it is told to.

A contender is a function `(task, share) -> (answer, work)`. `task` holds the inputs; `share` is
(index, count) among the contender's processes; `answer` is checked against the reference's; and
`work()` does this process's share once.
"""

import pkgutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Task = dict[str, np.ndarray]
Share = tuple[int, int]
Entry = tuple[np.ndarray, Callable[[], object]]


def part(items: np.ndarray, share: Share) -> np.ndarray:
    return np.array_split(items, share[1])[share[0]]


def main(target: str, task_file: str, answer_name: str, index: str, count: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # libraries print
    with np.load(task_file) as stored:
        task = dict(stored)
    answer, work = pkgutil.resolve_name(target)(task, (int(index), int(count)))
    if index == "0":
        np.save(Path(task_file).with_name(answer_name), answer)
    print(0, file=replies, flush=True)  # ready
    for _ in sys.stdin:
        started = time.perf_counter()
        work()
        print(time.perf_counter() - started, file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
