"""Reports on runs without training: python -m gearjax.report RUN [RUN ... --out DIR]"""

import argparse
from pathlib import Path

from gearjax.errors import InputError
from gearjax.runtime import cli


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m gearjax.report",
        description="Redraws a run's report, figures and tables, or joins several runs into one.",
    )
    add = parser.add_argument
    add("runs", metavar="RUN_DIR", nargs="+")
    add(
        "--variant",
        action="append",
        default=[],
        metavar="NAME",
        help="also draw this variant in detail; repeat it for several",
    )
    add("--out", metavar="DIR", type=Path, help="the folder for a report that joins the runs")
    add("--reference", metavar="NAME", help="with --out: the method that the others are tested on")
    flags = parser.parse_args()
    if not flags.out and (len(flags.runs) > 1 or flags.reference):
        raise InputError("A report that joins runs needs a folder of its own. Add --out DIR.")
    if flags.out and flags.variant:
        raise InputError("--variant draws into one run's own report. Leave out --out.")

    from gearjax.runs.run import Run

    runs = [Run(directory) for directory in flags.runs]
    if flags.out:
        from gearjax.report import joined

        joined.write(runs, flags.out, flags.reference)
    else:
        from gearjax.experiment import redraw

        redraw.redraw(runs[0], flags.variant)
    print((flags.out or runs[0].directory) / "report.html")
    return 0


if __name__ == "__main__":
    cli.exit_with(main)
