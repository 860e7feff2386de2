"""What a run tells its user while it works."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from tqdm import tqdm


class Console:
    """Prints, unless it is quiet, and adds up the time by stage."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.seconds: dict[str, float] = defaultdict(float)

    def say(self, text: str) -> None:
        if self.verbose:
            print(text, flush=True)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started

    @contextmanager
    def epochs(self, title: str, done: int, total: int) -> Iterator[Callable[[np.ndarray], None]]:
        """A progress bar with the time left. Yields a function that takes the history so far."""
        layout = "{desc}: epoch {n}/{total} {bar:20} {elapsed} gone, {remaining} left{postfix}"
        pause = 0.2 if sys.stderr.isatty() else 5
        with tqdm(
            desc=title,
            initial=done,
            total=total,
            bar_format=layout,
            mininterval=pause,
            disable=not self.verbose,
        ) as bar:

            def advance(history: np.ndarray) -> None:
                loss, _, _, accuracy = pd.DataFrame(history[:, -1]).median()
                validation = "" if np.isnan(accuracy) else f", validation {accuracy:.1%}"
                bar.set_postfix_str(f"loss {loss:.3f}{validation}", refresh=False)
                bar.update()

            yield advance
