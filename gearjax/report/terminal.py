"""A run's results as the console shows them: what was found, and then one table."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from gearjax.report import labels, tables, wording
from gearjax.report.findings import Findings

_WIDTH, _WIDEST = 100, 120  # characters


def lines(findings: Findings) -> Iterator[str]:
    rows = findings.headline
    notes = [*wording.finding(findings), wording.same_recordings(rows), wording.failures(rows)]
    yield from (textwrap.fill(note, _WIDTH) for note in notes if note)
    is_one = rows["variant"].nunique() == 1
    if is_one:  # there is room for the parts of its tests, such as each machine
        rows = findings.summary
    table = _by_test(rows) if is_one else _by_variant(rows, _accuracy(rows))
    if not is_one and len(table.to_string().partition("\n")[0]) > _WIDTH:
        table = _by_variant(rows, _accuracy(rows).str.partition(" +-")[0])  # the means alone
    yield ""
    yield table.rename_axis(index=None, columns=None).to_string(line_width=_WIDEST)


def _by_test(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "accuracy (%)": _accuracy(rows),
        "95 % interval": tables.bounds(rows),
        "loss": tables.text(rows["loss"], ".4f"),
        "macro F1": tables.text(rows["macro_f1"], ".4f"),
        "seeds": rows["seeds"],
    }
    return pd.DataFrame(columns).set_axis(rows["test"].map(labels.readable))


def _by_variant(rows: pd.DataFrame, texts: pd.Series) -> pd.DataFrame:
    """Accuracies in %. Validation comes first, since a choice must rest on it."""
    names = rows["variant"].mask(
        rows.groupby("variant")["chosen"].transform("any"), lambda x: x + " *"
    )
    own = rows.assign(variant=names, column=rows["test"].map(labels.readable), text=texts)
    table = tables.pivot(own, ["variant"], "text").astype(object).fillna("")
    firsts = own.drop_duplicates("variant").set_index("variant")
    validation = tables.text(100 * firsts["validation_accuracy"], ".2f")
    table.insert(0, "validation", validation, allow_duplicates=True)
    table.insert(0, "parameters", tables.text(firsts["parameters"], ",.0f"), allow_duplicates=True)
    return table


def _accuracy(rows: pd.DataFrame) -> pd.Series:
    spread = tables.text(100 * rows["mean"], ".2f") + tables.text(100 * rows["std"], ".2f", " +- ")
    return spread.mask(rows["seeds"] == 0, "failed")
