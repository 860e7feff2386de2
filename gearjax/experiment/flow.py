"""Runs a config: the only place that knows the whole flow.

files -> recordings -> folds -> inputs -> fit -> evaluate -> store -> report
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from gearjax.config import dotted, load_config, variants
from gearjax.config.sections import DATASETS, Settings
from gearjax.data import summary
from gearjax.data.recording import Recording
from gearjax.errors import InputError, device_memory, suggest
from gearjax.experiment import figure_data, plan, replay, templates, watching
from gearjax.experiment.work import Worker
from gearjax.report import spreadsheets, terminal
from gearjax.report.findings import Findings, SummarisedRun
from gearjax.runs import directories
from gearjax.runs.records import Environment, Manifest
from gearjax.runs.run import Run
from gearjax.runtime import cluster, devices
from gearjax.runtime.console import Console
from gearjax.training.trial import Trial


@device_memory(
    "Stop other programs on it or lower train.seed_group, and the run goes on; or start anew with "
    "a lower train.batch_size or data.windows_per_class."
)
def run(
    config: ConfigDict | Settings | Mapping[str, Any] | str,
    workdir: str | os.PathLike | None = None,
    *,
    recordings: Sequence[Recording] | None = None,
    verbose: bool = True,
    report: bool = True,
    command: str | None = None,
    on_epoch: watching.Watcher | None = None,
) -> SummarisedRun:
    """Trains and tests every variant of a study, as far as its run directory lacks them.

    Args:
        config: a config, or what `load_config` takes.
        workdir: the run directory; by default one under `runs/`, named by the config and the data.
        recordings: data from memory, in place of the config's dataset.
        verbose: whether to print the data, the progress and the results.
        report: whether to draw the report.
        command: how the run was started, for the record.
        on_epoch: is called after each epoch of each training, with its new rows of `run.history`.
    """
    study = settings_of(config, recordings)
    asked = list(variants.resolve(study))
    if workdir is not None:
        study = directories.grown_study(Path(workdir), study)

    console = Console(verbose and cluster.leads())
    console.say(f"Device: {devices.describe()}")
    with console.stage("reading"):
        # Stored variants are planned too, even if not asked for: they stand in the same tables.
        whole = plan.make(variants.resolve(study), recordings)
        work = whole.only(asked)
        manifest = _manifest(study, work, command)
    _show_data(work, console)
    with console.stage("checking"):
        check = partial(replay.refuse_edits, plan=whole)
        if workdir is None:
            directory = directories.default(manifest, check)
        else:
            directories.refuse_conflicts(directory := Path(workdir), manifest, check)
    console.say(f"Run directory: {directory}")

    with ExitStack() as stack:
        cluster.wait_for_all_hosts()  # so that all have chosen the same directory
        if cluster.leads():
            stack.enter_context(directories.claim(directory, manifest))
        cluster.wait_for_all_hosts()
        worker_for = partial(
            Worker, console=console, environment=manifest.environment, on_epoch=on_epoch
        )
        *earlier, last = work.stages()
        for stage in earlier:
            stage = _ready(stage, directory, manifest, worker_for)
            worker_for(stage, Run(directory)).carry_out()
            cluster.wait_for_all_hosts()
        last, stored = _ready(last, directory, manifest, worker_for), SummarisedRun(directory)
        worker, early = worker_for(last, stored), None
        if report and cluster.leads() and (trial := _featured_trial(work, stored)):
            start = stack.enter_context(devices.background())
            early = figure_data.EarlyFigures(start, stored, stored.reference, trial)
            worker = replace(worker, on_trained=early.add_maps)
        worker.carry_out()
        if cluster.leads():
            _finish(stored, console, report, early)
        cluster.wait_for_all_hosts()
    return stored


def settings_of(config: Any, recordings: Sequence[Recording] | None) -> Settings:
    """The study that `run`'s arguments of those names describe."""
    study = dotted.checked(load_config(config) if isinstance(config, str | Path) else config)
    if recordings is None:
        return study
    counts = {"data.windows_per_class": None} if study.data.dataset in DATASETS else {}
    return dotted.changed(study, {"data.dataset": "arrays"} | counts)


def dry_run(study: Settings) -> None:
    """Prints how each file is read and split."""
    work, console = plan.make(variants.resolve(study)), Console(verbose=True)
    for dataset in {id(x.dataset): x.dataset for x in work.folds}.values():
        folds = [x.fold for x in work.folds if x.dataset is dataset]
        console.say("\n".join(summary.files(dataset, folds)))
    _show_data(work, console)


def _ready(
    work: plan.Plan, directory: Path, manifest: Manifest, worker_for: Callable[..., Worker]
) -> plan.Plan:
    """Loads a stage's first weights, validates its candidates of `tune.grid`, and records each
    variant with its winner."""
    work = work.started(Run(directory))
    if not work.candidates().entries:
        return work
    worker_for(work.candidates(), Run(directory)).carry_out()
    cluster.wait_for_all_hosts()
    chosen = Run(directory).candidates.query("chosen")[["variant", "fold", "candidate"]]
    work = work.tuned(chosen.itertuples(index=False, name=None))
    if cluster.leads():
        entries = [*manifest.entries, *(x for x in work.entries if x not in manifest.entries)]
        directories.record(directory, manifest.model_copy(update=dict(entries=entries)))
    cluster.wait_for_all_hosts()
    return work


def _show_data(work: plan.Plan, console: Console) -> None:
    for number, data in enumerate(work.folds):
        own = next(x.settings.data for x in work.trials.values() if x.data is data)
        if number == 0 or data.fold.name in ("clean", "clean 1"):
            console.say("\n".join(summary.overview(own.dataset, data.dataset, data.fold)))
        sizes = summary.sizes(data.dataset, data.fold, own.window)
        console.say(f"{data.fold.name}, {own.split} split, windows of {own.window}: {sizes}")
    for variant, trial in {x.variant: work.trials[x.trial] for x in work.entries}.items():
        if start := trial.start:
            parts = dict.fromkeys(x.name.partition("/")[0] for x in trial.layers if x.parameters)
            new = ", ".join(x for x in parts if x not in start.parts)
            console.say(f"{variant} starts from {start.name}" + (new and f", with a new {new}"))


def _featured_trial(work: plan.Plan, stored: Run) -> Trial | None:
    """The trial that the report shows in detail, if what its figures need is not stored yet."""
    entry = next((x for x in stored.entries if x.variant == stored.reference), None)
    if entry is None or stored.model(entry).folder.exhibits.exists():
        return None
    return work.trials.get(entry.trial)


def _finish(
    stored: Run, console: Console, report: bool, early: figure_data.EarlyFigures | None
) -> None:
    with console.stage("saving"):
        spreadsheets.write(stored)
        findings = Findings.of(stored)
    if report:
        with console.stage("report"):
            from gearjax.report import page  # Matplotlib is slow to import

            if early:
                early.save(stored.featured())
            page.write(stored, findings=findings, signals=early.pictures.result() if early else ())
    console.say("Time: " + ", ".join(f"{name} {x:.1f} s" for name, x in console.seconds.items()))
    console.say(f"Results: {stored.directory / ('report.html' if report else 'results.csv')}\n")
    console.say("\n".join(terminal.lines(findings)))


def _manifest(study: Settings, work: plan.Plan, command: str | None) -> Manifest:
    known = [*work.variants, *(name for name in study.variants if not templates.is_template(name))]
    if study.reference and study.reference not in known:
        raise InputError(
            f"reference is {study.reference}, which is no variant. "
            f"{suggest(study.reference, work.variants)}"
        )
    first = work.folds[0]
    return Manifest(
        command=command,
        environment=_environment(),
        config=study,
        variants=work.variants,
        entries=work.entries,
        data=summary.class_table(first.dataset, first.fold).to_dict("list"),
        recordings=work.recordings,
    )


def _environment() -> Environment:
    precision = jax.default_matmul_precision.value or "default"
    return Environment(
        versions=devices.versions(),
        device=devices.describe(),
        precision=f"{precision} matrix precision",
    )
