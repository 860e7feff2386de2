"""The CSV files of a run: results, history and predictions."""

import re

import pandas as pd

from gearjax.runs import files
from gearjax.runs.run import Run


def write(run: Run) -> None:
    write_results(run)
    _write(run, "history.csv", run.history)
    _write(run, "predictions.csv", run.predictions)


def write_results(run: Run) -> None:
    _write(run, "results.csv", run.results)


def to_csv(table: pd.DataFrame) -> str:
    """CSV text, in which a name that a spreadsheet would run as a formula gets an apostrophe."""
    table = table.copy()
    for column in table.select_dtypes(exclude="number"):
        risky = [x for x in table[column].unique() if re.match(r"[=+\-@\t\r](?![\d.]*$)", str(x))]
        if risky:
            table[column] = table[column].replace({x: f"'{x}" for x in risky})
    return table.to_csv(index=False, lineterminator="\n")


def _write(run: Run, name: str, table: pd.DataFrame) -> None:
    files.write_text(run.directory / name, to_csv(table))
