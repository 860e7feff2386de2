"""Trains and tests what a run directory lacks, and saves each result as it comes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gearjax.config.plugins import Part
from gearjax.data.overlap import place_of
from gearjax.data.splits import Windows
from gearjax.evaluation.evaluate import evaluate, fit_head, validate
from gearjax.evaluation.heads import Classifier
from gearjax.evaluation.novelty_metrics import NoveltyMetrics, ReferenceKey
from gearjax.experiment.plan import Plan
from gearjax.report import spreadsheets
from gearjax.runs import fingerprints
from gearjax.runs.blocks import Block, History, Tested, Weights
from gearjax.runs.fingerprints import Code, Fingerprint
from gearjax.runs.records import Card, Entry, Environment
from gearjax.runs.run import Run
from gearjax.runtime import cluster
from gearjax.runtime.console import Console
from gearjax.training.ensemble import Ensemble
from gearjax.training.fit import fit
from gearjax.training.learner import Progress
from gearjax.training.trial import Trial

# Bytes of weights and moments in one training. All hosts must group alike, so it is a constant.
_GROUP_BYTES = 2**30


class Task(NamedTuple):
    """A block of seeds that lacks its training or some scores."""

    trial: Trial
    block: Block
    entries: list[Entry]  # the variants that it serves
    resume: Progress | None  # its checkpoint


@dataclass(frozen=True)
class Worker:
    plan: Plan
    run: Run
    console: Console
    environment: Environment
    _novelties: dict[ReferenceKey, NoveltyMetrics] = field(default_factory=dict, init=False)

    def carry_out(self) -> None:
        groups = list(self._groups(self._tasks()))
        cluster.wait_for_all_hosts()  # so that all have seen the same directory
        for number, group in enumerate(groups, 1):
            first = group[0]
            names = ", ".join(entry.variant for task in group for entry in task.entries)
            fold = first.trial.data.fold.name
            title = f"[{number}/{len(groups)}] {names}" + ("" if fold == "clean" else f" ({fold})")
            is_trained = first.block.is_trained
            cluster.wait_for_all_hosts()
            if not is_trained:
                self._train(group, title, [x.resume for x in group if x.resume])
            if cluster.leads():
                for task in group:
                    self._test(task)
            if all(later[0].trial.data is not first.trial.data for later in groups[number:]):
                first.trial.data.forget()
                self._novelties.clear()

    def _tasks(self) -> list[Task]:
        """Fold by fold, so that a fold's denoised windows serve all its trials."""
        by_folder: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.run.manifest.entries:
            if entry.variant in self.plan.variants and entry.trial in self.plan.trials:
                by_folder[entry.folder].append(entry)
        tasks = []
        for entries in by_folder.values():
            trial, folder = self.plan.trials[entries[0].trial], self.run.model(entries[0]).folder
            if cluster.leads():
                folder.describe(*_description(trial))
                if trial.settings.plugins or not fingerprints.is_unchanged(folder.code()):
                    folder.save_code(Code.of(trial))
            for entry in entries:
                if self.run.model(entry).is_finished:
                    self.console.say(f"{entry.variant}, {entry.fold}: already finished")
            for block in folder.blocks(max(entry.settings.seeds for entry in entries)):
                served = [x for x in entries if block.seeds.start < x.settings.seeds]
                is_whole = block.is_trained and all(_is_scored(block, x) for x in served)
                if not (is_whole and folder.has_reference):
                    tasks.append(Task(trial, block, served, block.checkpoint()))
        folds = self.plan.folds
        return sorted(tasks, key=lambda x: (folds.index(x.trial.data), x.block.seeds.start))

    def _groups(self, tasks: list[Task]) -> Iterator[list[Task]]:
        """Tasks that can be trained as one, such as the settings of a sweep."""
        alike: dict[Hashable, list[Task]] = defaultdict(list)
        for task in tasks:
            epochs = task.resume.history.shape[1] if task.resume else 0
            stage = task.block.seeds, task.block.is_trained, epochs
            alike[task.trial.data, task.trial.program, stage].append(task)
        for group in alike.values():
            size = max(1, _GROUP_BYTES // (group[0].trial.state_bytes * len(group[0].block.seeds)))
            yield from (group[at : at + size] for at in range(0, len(group), size))

    def _train(self, group: list[Task], title: str, resume: list[Progress]) -> None:
        def save(each: list[Progress]) -> None:
            if cluster.leads():
                for task, progress in zip(group, each, strict=True):
                    task.block.save_checkpoint(progress)

        trials, seeds = [task.trial for task in group], group[0].block.seeds
        trained = fit(
            *trials, seeds=seeds, resume=resume, save=save, console=self.console, title=title
        )
        if cluster.leads():
            with self.console.stage("saving"):
                for task, fitted in zip(group, trained, strict=True):
                    history = History(fitted.history, fitted.seconds, self.environment)
                    own = fitted.ensemble
                    task.block.save_training(
                        Weights(own.variables, own.scalers, own.finite), history
                    )

    def _test(self, task: Task) -> None:
        trial, block = task.trial, task.block
        fitted, folder = block.fitted(trial), self.run.model(task.entries[0]).folder
        # By the first seeds, so that a run that grew has the reference of a fresh one.
        key = ReferenceKey.of(folder.blocks(1)[0].fitted(trial) if block.seeds.start else fitted)
        novelty = self._novelties.setdefault(key, NoveltyMetrics(key))
        if not folder.has_reference:
            with self.console.stage("novelty"):
                folder.save_reference(novelty.reference)
        for entry in task.entries:
            head = entry.settings.head
            if not block.has_head(entry.head):
                with self.console.stage("heads"):
                    block.save_head(entry.head, fit_head(fitted, head).states)
            classifier = Classifier(head, block.head(entry.head))
            if not block.has_fingerprints(entry.head):
                with self.console.stage("heads"):
                    block.save_fingerprints(entry.head, _fingerprints(fitted.ensemble, head))
            with self.console.stage("heads"):
                validated, validation_metrics = validate(fitted, classifier)
            if not block.has_validation(entry.head):
                block.save_validation(entry.head, validated)
            for digest in entry.tests.values():
                if not block.has_scores(entry.head, digest):
                    test = self.plan.tests[entry.data, digest]
                    with self.console.stage("testing"):
                        scores = evaluate(fitted, test, classifier)
                    with self.console.stage("novelty"):
                        scores.metrics.update(novelty.metrics(fitted, test))
                    if test.perturb is None:
                        scores.metrics.update(validation_metrics)
                    block.save_scores(entry.head, digest, scores)
            with self.console.stage("saving"):
                spreadsheets.write_results(self.run)


def _is_scored(block: Block, entry: Entry) -> bool:
    scored = [block.has_scores(entry.head, test) for test in entry.tests.values()]
    kept = [
        has(entry.head) for has in (block.has_head, block.has_fingerprints, block.has_validation)
    ]
    return all(kept + scored)


def _fingerprints(ensemble: Ensemble, head: Part) -> dict[str, Fingerprint]:
    if not ensemble.places:
        return {}
    of_head = fingerprints.of_head(head, ensemble.output_shapes())
    return fingerprints.of_network(ensemble, ensemble.places[0]) | {"head": of_head}


def _description(trial: Trial) -> tuple[Card, Tested]:
    dataset, fold = trial.data.dataset, trial.data.fold
    used, origins = np.unique(fold.test.recording, return_inverse=True)
    learnt_from = [fold.train, *([fold.target] if fold.target and trial.adapts else [])]

    def origin(index: int) -> tuple[str, int]:
        timeline, start = place_of(dataset.places, index)
        return dataset.recordings[timeline].name, start or 0

    def sources(windows: Windows) -> set[str]:
        return {origin(index)[0] for index in np.unique(windows.recording).tolist()}

    # Only cwru12's normal runs are faster, so a new recording is taken to be at its nominal rate.
    is_nominal = trial.settings.data.dataset == "cwru12"
    card = Card(
        classes=fold.classes,
        sensors=dataset.sensors,
        columns=dataset.recordings[0].columns,
        sample_rate=dataset.sample_rate,
        source_rates=dataset.source_rates[:1] if is_nominal else dataset.source_rates,
        band=dataset.band,
        levelled=dataset.levelled,
        recordings=tuple(dataset.recordings[index].name for index in used),
        same_recordings=bool(sources(fold.test) & set().union(*map(sources, learnt_from))),
        cut_from=tuple(map(origin, used.tolist())) if dataset.places else (),
        parameters=trial.parameters,
        layers=trial.layers,
    )
    return card, Tested(fold.test.label, origins, fold.test.start)
