"""What a run tells its user while it works."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from tqdm import tqdm

from gearjax.data import summary
from gearjax.plan import Job, Plan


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

    def show_data(self, plan: Plan) -> None:
        for job in {id(job.fold): job for job in plan.jobs}.values():
            dataset, fold, window = job.dataset, job.fold, job.settings["data.window"]
            rate = dataset.sample_rate
            sizes = ", ".join(
                f"{name} {len(part)} ({part.disjoint(window, dataset.places)} disjoint)"
                for name, part in dict(
                    train=fold.train, validation=fold.validation, test=fold.test
                ).items()
            )
            if job is plan.jobs[0] or fold.protocol == "clean":
                sources = ", ".join(f"{x:g}" for x in dataset.source_rates)
                origin = f" (from {sources} Hz)" if dataset.source_rates != (rate,) else ""
                self.say(
                    f"Data: {job.settings['data.dataset']}, sensors {', '.join(dataset.sensors)}, "
                    + (f"{rate:g} Hz{origin}" if rate else "sampling rate unknown")
                )
                for note in summary.notes(dataset):
                    self.say(note)
                self.say(class_table(job).to_string(index=False))
            self.say(
                f"{fold.name}, {job.settings['data.split']} split, windows of {window}: {sizes}"
            )

    def show_files(self, plan: Plan) -> None:
        for dataset in {id(job.dataset): job.dataset for job in plan.jobs}.values():
            folds = {id(job.fold): job.fold for job in plan.jobs if job.dataset is dataset}
            self.say("\n".join(summary.files(dataset, list(folds.values()))))

    def show_results(self, results: pd.DataFrame) -> None:
        for (variant, test), rows in results.groupby(["variant", "test"], sort=False):
            good = rows[rows["status"] == "ok"]
            by_seed = " ".join(
                "failed" if np.isnan(x) else f"{100 * x:.2f}" for x in rows["accuracy"]
            )
            spread = f" +- {100 * good['accuracy'].std():.2f}" if len(good) > 1 else ""
            failed = f", {len(rows) - len(good)} of {len(rows)} seeds failed" * (
                len(good) < len(rows)
            )
            self.say(
                f"{variant}, {test}: accuracy {100 * good['accuracy'].mean():.2f}{spread} %, "
                f"test loss {good['loss'].mean():.4f}, macro F1 "
                f"{good['macro_f1'].mean():.4f}{failed}\n"
                f"  by seed: {by_seed}"
            )
        self.say("Time: " + ", ".join(f"{name} {x:.1f} s" for name, x in self.seconds.items()))


def class_table(job: Job) -> pd.DataFrame:
    """Recordings, duration and windows of each class in a job's fold."""
    fold, rate, rows = job.fold, job.dataset.sample_rate, []
    parts = dict(train=fold.train, validation=fold.validation, test=fold.test)
    for label, name in enumerate(fold.classes):
        used = {int(x) for part in parts.values() for x in part.recording[part.label == label]}
        samples = sum(job.dataset.recordings[index].signal.shape[1] for index in used)
        duration = f"{samples / rate:.1f} s" if rate else f"{samples} samples"
        counts = {split: int(np.sum(part.label == label)) for split, part in parts.items()}
        rows.append({"class": name, "recordings": len(used), "duration": duration} | counts)
    return pd.DataFrame(rows)
