"""Runs a config: the only place that knows the whole flow.

recordings -> split -> windows -> denoise -> views -> network (x seeds) -> SVC -> results -> report
"""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

import gearjax
from gearjax import config as configs
from gearjax import devices, exhibits, plan, runs, settings
from gearjax.console import Console, class_table
from gearjax.data.recording import Recording
from gearjax.errors import InputError, device_memory, suggest
from gearjax.jobs import Worker
from gearjax.report import spreadsheets
from gearjax.training import checkpoints

_RECORDED = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "scikit-learn")


@device_memory(
    "Stop other programs on it or lower train.seed_group, and the run goes on; or start anew with "
    "a lower train.batch_size or data.windows_per_class."
)
def run(
    config: ConfigDict | Mapping[str, Any] | str,
    workdir: str | os.PathLike | None = None,
    *,
    recordings: Sequence[Recording] | None = None,
    verbose: bool = True,
    report: bool = True,
    command: str | None = None,
) -> runs.Run:
    """Trains and tests every variant of a study, or goes on from where the same call stopped.

    Args:
        config: a config, or what `load_config` takes.
        workdir: the run directory; by default one under `runs/`, named by the config and the data.
        recordings: data from memory, in place of the config's dataset.
        verbose: whether to print the data, the progress and the results.
        report: whether to draw the report.
        command: how the run was started, for the record.
    """
    config = configs.load_config(config) if isinstance(config, str | Path) else config
    study = settings.checked(configs.flatten(config))
    if recordings is not None:
        built_in = study["data.dataset"] in settings.DATASETS
        study |= {"data.dataset": "arrays"} | ({"data.windows_per_class": None} if built_in else {})
    variants = configs.variants(study)
    if workdir is not None:
        runs.refuse_foreign(Path(workdir), study)

    leads = jax.process_index() == 0  # with several hosts, one prints and writes
    console = Console(verbose and leads)
    console.say(f"Device: {devices.describe()}")
    with console.stage("reading"):
        work = plan.make(variants, recordings)
        manifest = _manifest(study, work, command)
    console.show_data(work)
    directory = Path(workdir) if workdir is not None else runs.default_directory(manifest)
    console.say(f"Run directory: {directory}")

    with ExitStack() as stack:
        if leads:
            stack.enter_context(runs.claim(directory, manifest))
        _wait_for_all_hosts()
        stored = runs.Run(directory)
        _carry_out(work, stored, console, leads)
        if leads:
            with console.stage("saving"):
                spreadsheets.write(stored)
            if report:
                with console.stage("report"):
                    from gearjax.report import page  # Matplotlib is slow to import

                    exhibits.save(
                        stored, next(x for x in work.jobs if stored.reference in x.variants)
                    )
                    page.write(stored)
            console.show_results(stored.results)
            console.say(f"Results: {directory / ('report.html' if report else 'results.csv')}")
        _wait_for_all_hosts()
    return stored


def _carry_out(work: plan.Plan, stored: runs.Run, console: Console, leads: bool) -> None:
    def missing(job: plan.Job) -> list[str]:
        return [x for x in job.variants if not stored.model(x, job.fold.name).folder.exists()]

    for model in stored.models():
        console.say(f"{model.card['variant']}, {model.card['fold']}: already finished")
    pending = [(job, missing(job)) for job in work.jobs]
    _wait_for_all_hosts()  # so that all have seen the same directory
    worker = Worker(console)
    for number, (job, wanted) in enumerate(pending, 1):
        checkpoint = stored.checkpoint(next(iter(job.variants)), job.fold.name)
        if wanted:
            title = f"[{number}/{len(pending)}] {', '.join(job.variants)}"
            title += "" if job.fold.name == "clean" else f" ({job.fold.name})"
            save = partial(checkpoints.save, checkpoint) if leads else lambda progress: None
            resume = checkpoints.load(checkpoint)
            _wait_for_all_hosts()
            outcome = worker.train(job, title, resume, save)
            for variant, card, records, arrays in worker.test(job, *outcome) if leads else ():
                if variant in wanted:
                    with console.stage("saving"):
                        card["environment"] = _environment()
                        stored.model(variant, job.fold.name).save(card, records, arrays)
                        spreadsheets.write_results(stored)
        if leads:
            checkpoint.unlink(missing_ok=True)


def _manifest(study: settings.Settings, work: plan.Plan, command: str | None) -> dict[str, Any]:
    if study["reference"] and study["reference"] not in work.variants:
        raise InputError(
            f"reference is {study['reference']}, which is no variant. "
            f"{suggest(study['reference'], work.variants)}"
        )
    return dict(
        command=command,
        environment=_environment(),
        config=study,
        variants=work.variants,
        models=[
            [name, job.fold.name]
            for name in work.variants
            for job in work.jobs
            if name in job.variants
        ],
        data=class_table(work.jobs[0]).to_dict("list"),
        checksums=work.checksums(),
        sources=work.sources(),
        fingerprints=work.fingerprints(),
    )


def _environment() -> dict[str, Any]:
    precision = jax.default_matmul_precision.value or "default"
    versions = {"python": platform.python_version(), "gearjax": gearjax.__version__}
    return dict(
        versions=versions | {name: metadata.version(name) for name in _RECORDED},
        device=devices.describe(),
        precision=f"float32, {precision} matrix precision",
    )


def _wait_for_all_hosts() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("gearjax")
