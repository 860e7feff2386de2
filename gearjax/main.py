"""Runs a study: python -m gearjax.main --config configs/fusion.py[:DATASET] [--config.KEY=VALUE]"""

import argparse
import shlex
import sys
from collections.abc import Sequence

from gearjax.config import dotted, load_config, variants
from gearjax.config.sections import DATASETS
from gearjax.errors import InputError
from gearjax.runtime import cli, cluster, compilations


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m gearjax.main",
        description="Trains and tests every variant of a study, and writes results and a report. "
        "The same command goes on with a run that was stopped.",
        epilog="Change any setting with --config.KEY=VALUE, as in --config.seeds=3 "
        f"--config.data.sensors=DE,FE. Datasets: {', '.join(DATASETS)}. "
        f"Keys: {', '.join(dotted.FIELDS)}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="STUDY.py[:DATASET]",
        help="a config file, a bundled study, or a run directory to repeat",
    )
    add("--workdir", metavar="DIR", help="the run directory (default: a new one under runs/)")
    add("--dry-run", action="store_true", help="show how each file is read and split; do no more")
    add(
        "--debug",
        action="store_true",
        help="take a few steps as plain Python, stop at the first NaN, and save nothing",
    )
    add("--no-report", action="store_true", help="write the results, but draw nothing")
    add(
        "--distributed",
        action="store_true",
        help="share the seeds among the hosts of a TPU pod or a SLURM job",
    )
    add(
        "--cluster",
        nargs=3,
        metavar=("HOST:PORT", "COUNT", "INDEX"),
        help="the same, with the coordinator, the number of processes and this one's index given",
    )
    arguments, typed = list(arguments), {}
    command = shlex.join(["python", "-m", "gearjax.main", *arguments])
    others = []
    while arguments:
        word = arguments.pop(0)
        if not word.startswith("--config."):
            others.append(word)
            continue
        key, has_value, value = word.removeprefix("--config.").partition("=")
        if not has_value and (not arguments or arguments[0].startswith("--")):
            raise InputError(f"{word} has no value. Write {word}=VALUE.")
        typed[key] = value if has_value else arguments.pop(0)
    flags = parser.parse_args(others)

    study = variants.override(load_config(flags.config), typed)
    variants.resolve(study)
    # Imported late, so that --help and a mistyped setting do not wait for JAX.
    from gearjax.experiment import debugging, flow

    if flags.dry_run:
        flow.dry_run(study)
        return 0
    compilations.cache()
    if flags.debug:
        debugging.debug(study)
        return 0
    if flags.distributed or flags.cluster:
        cluster.join(flags.cluster)
    run = flow.run(study, flags.workdir, report=not flags.no_report, command=command)
    survived = (run.results["status"] == "ok").groupby(run.results["variant"]).any()
    if cluster.leads() and not survived.all():
        failed = ", ".join(survived.index[~survived])
        return cli.complain(f"Every seed of {failed} diverged. Lower train.learning_rate.", 1)
    return 0


if __name__ == "__main__":
    cli.exit_with(lambda: main(sys.argv[1:]))
