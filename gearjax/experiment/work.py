"""Trains and tests what a run directory lacks, and saves each result as it comes.

Training takes the main thread. Beside it, all programs compile from the start, the next training's
windows are denoised and viewed, and the last training is tested.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from gearjax.evaluation import cost
from gearjax.evaluation.evaluate import evaluate, fit_head, validate
from gearjax.evaluation.heads import Classifier
from gearjax.evaluation.novelty_metrics import NoveltyMetrics, ReferenceKey
from gearjax.experiment import watching
from gearjax.experiment.plan import Plan
from gearjax.report import spreadsheets
from gearjax.runs import fingerprints
from gearjax.runs.blocks import Block, History, Tested, TrialFolder, Weights
from gearjax.runs.records import Card, Entry, Environment
from gearjax.runs.run import Run
from gearjax.runs.stored import history_rows
from gearjax.runtime import cluster, devices, programs
from gearjax.runtime.console import Console
from gearjax.training.fit import Fitted, fit, prepare
from gearjax.training.learner import Curves, Progress
from gearjax.training.trial import Trial

# Bytes of weights and moments in one training. All hosts must group alike, so it is a constant.
_GROUP_BYTES = 2**30


class Task(NamedTuple):
    """A block of seeds that lacks its training or some scores."""

    trial: Trial
    folder: TrialFolder
    block: Block
    entries: list[Entry]  # the variants that it serves
    is_trained: bool
    resume: Progress | None  # its checkpoint


Group = list[Task]  # tasks that are trained as one, such as the settings of a sweep


@dataclass(frozen=True)
class Worker:
    plan: Plan
    run: Run
    console: Console
    environment: Environment
    on_epoch: watching.Watcher | None = None
    # It is called with each trial's first seeds, as soon as they are trained.
    on_trained: Callable[[Fitted], None] = lambda fitted: None
    _novelties: dict[ReferenceKey, NoveltyMetrics] = field(default_factory=dict, init=False)

    def carry_out(self) -> None:
        groups = list(_groups(self._tasks()))
        cluster.wait_for_all_hosts()  # so that all have seen the same directory
        with devices.background() as preparing, devices.background() as testing:
            try:
                self._look_ahead(preparing, groups)
                self._compile(groups)
                tested: list[Future] = []
                for number, group in enumerate(groups, 1):
                    self._look_ahead(preparing, groups[number:])
                    trained = self._train(group, f"[{number}/{len(groups)}]")
                    for earlier in tested:  # this raises its errors, and bounds the memory
                        earlier.result()
                    tested = [testing(self._test_group, group, trained, groups[number:])]
                for last in tested:
                    last.result()
                self._measure_costs()
            finally:
                programs.cancel_waiting()

    def _tasks(self) -> list[Task]:
        """Lists them fold by fold, so that a fold's denoised windows serve all its trials."""
        tasks = []
        for trial, folder, entries in self._trials():
            if cluster.leads():
                folder.describe(Card.of(trial), Tested.of(trial.fold.test))
                folder.save_seen(trial)
            for entry in entries:
                if self.run.model(entry).is_finished and not entry.candidate:
                    self.console.say(f"{entry.variant}, {entry.fold}: already finished")
            for block in folder.blocks(max(entry.settings.seeds for entry in entries)):
                served = [x for x in entries if block.seeds.start < x.settings.seeds]
                is_whole = block.is_trained and all(block.has_all_of(x) for x in served)
                if not (is_whole and folder.has_reference):
                    state = block.is_trained, block.checkpoint()
                    tasks.append(Task(trial, folder, block, served, *state))
        folds = self.plan.folds
        return sorted(tasks, key=lambda x: (folds.index(x.trial.data), x.block.seeds.start))

    def _trials(self) -> Iterator[tuple[Trial, TrialFolder, list[Entry]]]:
        """Each trial that is asked for, with its folder and the variants that share it."""
        by_folder: dict[str, list[Entry]] = defaultdict(list)
        asked = {entry.key for entry in self.plan.entries}
        for entry in self.run.manifest.entries:
            if entry.key in asked:
                by_folder[entry.folder].append(entry)
        for entries in by_folder.values():
            yield self.plan.trials[entries[0].trial], self.run.model(entries[0]).folder, entries

    def _compile(self, groups: list[Group]) -> None:
        """Starts every compilation, and records the code that the results will come from."""
        with self.console.stage("compiling"):
            started = []
            for group in groups:
                if not group[0].is_trained:
                    started += prepare(*(task.trial for task in group), seeds=group[0].block.seeds)
            for trial, folder, _ in self._trials() if cluster.leads() else ():
                if trial.settings.plugins or not fingerprints.is_unchanged(folder.code()):
                    folder.save_code(fingerprints.Code.of(trial))
            for trial, _ in self._lacking_costs():
                started.append(cost.prepare(trial.preprocess, trial.network))
            if devices.on_cpu():  # training now would take the compiler's cores, and blur its time
                wait(started)

    def _lacking_costs(self) -> Iterator[tuple[Trial, TrialFolder]]:
        for trial, folder, entries in self._trials() if cluster.leads() else ():
            if not (entries[0].candidate or folder.cost()):
                yield trial, folder

    def _measure_costs(self) -> None:
        """It comes last, when no training competes with the timing."""
        measure = functools.cache(cost.measure)
        with self.console.stage("testing"):
            for trial, folder in self._lacking_costs():
                folder.save_cost(measure(trial.preprocess, trial.network))

    def _look_ahead(self, start: Callable[..., Future], groups: list[Group]) -> None:
        """Starts on the first group's inputs, and on the denoising for all that share its fold.

        The results are kept by the fold. An error is raised again when the training asks for them.
        """
        trials = [x[0].trial for x in groups if x[0].trial.data is groups[0][0].trial.data]
        for trial in trials[:1]:
            start(trial.data.scalers, trial.preprocess)
        for trial in trials:
            for split in ("train", "validation", "test") if trial.preprocess.rank else ():
                start(trial.data.denoised, trial.preprocess, split)

    def _train(self, group: Group, counter: str) -> list[Fitted]:
        """Returns nothing if the group is trained already, or on a host that does not test."""
        first, names = group[0], _title([x for task in group for x in task.entries])
        fold = first.trial.fold.name
        if first.is_trained:
            return []

        def save(each: list[Progress]) -> None:
            for task, progress in zip(group, each, strict=True) if cluster.leads() else ():
                task.block.save_checkpoint(progress)

        with watching.tensorboard(self.run.directory / "tensorboard") as board:
            trained = fit(
                *(task.trial for task in group),
                seeds=first.block.seeds,
                resume=[task.resume for task in group if task.resume],
                save=save,
                console=self.console,
                title=f"{counter} {names}" + ("" if fold == "clean" else f" ({fold})"),
                watch=self._watcher(group, board),
            )
        if not cluster.leads():
            return []
        with self.console.stage("saving"):
            for task, fitted in zip(group, trained, strict=True):
                own = fitted.ensemble
                history = History(fitted.history, fitted.seconds, self.environment, fitted.curves)
                task.block.save_training(Weights(own.variables, own.scalers, own.finite), history)
                if task.block.seeds.start == 0:
                    self.on_trained(fitted)
        return trained

    def _watcher(self, group: Group, board: watching.Watcher) -> Callable | None:
        """Hands each epoch's rows to `on_epoch` and to TensorBoard; None if neither wants them."""
        shown = {x.key for x in self.plan.entries if x.settings.train.tensorboard}
        shown &= {entry.key for task in group for entry in task.entries}

        def watch(each: list[tuple[np.ndarray, Curves]]) -> None:
            tables = []
            for task, (values, curves) in zip(group, each, strict=True):
                for entry in task.entries:
                    place = task.block.seeds.start, values.shape[1] - 1
                    rows = history_rows(entry, values, curves, *place)
                    tables.append(rows.assign(variant=f"{entry.variant} {entry.candidate}".strip()))
                    if entry.key in shown:
                        board(tables[-1])
            if self.on_epoch:
                self.on_epoch(pd.concat(tables, ignore_index=True))

        return watch if (shown or self.on_epoch) and cluster.leads() else None

    def _test_group(self, group: Group, trained: list[Fitted], later: list[Group]) -> None:
        """Tests each task, and then frees what none of the `later` groups needs."""
        for index, task in enumerate(group) if cluster.leads() else ():
            self._test(task, trained[index] if trained else task.block.fitted(task.trial))
        trial = group[0].trial
        needed = [x[0].trial.preprocess for x in later if x[0].trial.data is trial.data]
        if not needed:
            self._novelties.clear()
        if trial.preprocess not in needed:
            trial.data.forget(trial.preprocess if needed else None)
        if later and cluster.leads() and not group[0].entries[0].candidate:
            with self.console.stage("saving"):
                spreadsheets.write_results(self.run)

    def _test(self, task: Task, fitted: Fitted) -> None:
        trial, folder, block, entries, *_ = task
        with self.console.stage("novelty"):
            # The first seeds decide this, so that a run that grew has a fresh run's reference.
            key = ReferenceKey.of(
                folder.blocks(1)[0].fitted(trial) if block.seeds.start else fitted
            )
            novelty = self._novelties.setdefault(key, NoveltyMetrics(key))
            if not folder.has_reference:
                folder.save_reference(novelty.reference)
        for entry in entries:
            head = entry.settings.head
            with self.console.stage("heads"):
                if not block.has("head", entry.head):
                    block.save_head(entry.head, fit_head(fitted, head).states)
                if not block.has("fingerprints", entry.head):
                    block.save_fingerprints(
                        entry.head, fingerprints.of_model(fitted.ensemble, head)
                    )
                classifier = Classifier(head, block.head(entry.head))
                validated, validation_metrics = validate(fitted, classifier)
                if not block.has("validation", entry.head):
                    block.save_validation(entry.head, validated)
            for digest in entry.tests.values():
                if not block.has("scores", entry.head, digest):
                    test = self.plan.tests[entry.data, digest]
                    with self.console.stage("testing"):
                        scores = evaluate(fitted, test, classifier)
                    with self.console.stage("novelty"):
                        scores.metrics.update(novelty.metrics(fitted, test))
                    if test.perturb is None:
                        scores.metrics.update(validation_metrics)
                    block.save_scores(entry.head, digest, scores)


def _title(entries: list[Entry]) -> str:
    names = list(dict.fromkeys(entry.variant for entry in entries))
    listed = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
    return f"{listed}, tuning" if entries[0].candidate else listed


def _groups(tasks: list[Task]) -> Iterator[Group]:
    alike: dict[Hashable, Group] = defaultdict(list)
    for task in tasks:
        epochs = task.resume.history.shape[1] if task.resume else 0
        stage = task.block.seeds, task.is_trained, epochs
        alike[task.trial.data, task.trial.program, stage].append(task)
    for group in alike.values():
        size = max(1, _GROUP_BYTES // (group[0].trial.state_bytes * len(group[0].block.seeds)))
        yield from (group[at : at + size] for at in range(0, len(group), size))
