"""Redraws a run's report without training: python -m gearjax.report RUN_DIR"""

import argparse

from gearjax.runtime import cli


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m gearjax.report", description="Redraws a run's report, figures and tables."
    )
    parser.add_argument("run", metavar="RUN_DIR")
    directory = parser.parse_args().run

    from gearjax.report import page, spreadsheets
    from gearjax.runs import directories
    from gearjax.runs.run import Run

    run = Run(directory)
    with directories.locked(run.directory):
        page.write(run)
        spreadsheets.write(run)
    print(run.directory / "report.html")
    return 0


if __name__ == "__main__":
    cli.exit_with(main)
