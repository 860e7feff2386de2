"""Writes one report over several runs: methods by dataset and test."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from gearjax.config.loading import MANIFEST
from gearjax.errors import InputError, suggest
from gearjax.report import fonts, labels, output, ranks, result_figures, spreadsheets, tables
from gearjax.report.findings import KEY, Findings
from gearjax.report.style import Drawing
from gearjax.runs import files
from gearjax.runs.run import Run

_MARK = "tables/comparison.csv"  # shows that a folder holds a joined report


def write(runs: Sequence[Run], folder: Path, reference: str | None = None) -> None:
    """Reads the runs and changes none. `reference` is by default that of the first."""
    _refuse_other_files(folder)
    runs = list({run.directory.resolve(): run for run in runs}.values())
    findings = Findings.of(*runs, reference=reference)
    variants, rows = list(findings.results["variant"].unique()), findings.headline
    if reference and reference not in variants:
        raise InputError(f"These runs have no variant {reference}. {suggest(reference, variants)}")

    columns = _columns(rows, rows)
    comparison = tables.wide("comparison", "Accuracy by dataset and test", rows, columns, by=())
    ranking = ranks.rank(tables.pivot(rows.assign(column=columns), ["variant"], "mean"))
    title = f"{len(variants)} methods on {' and '.join(rows['data'].unique())}"
    sheets = [
        tables.with_ranks(comparison, ranking) if ranking else comparison,
        *tables.choices(findings),
        tables.summary(findings, title),
        tables.costs(findings),
        *tables.metrics(findings),
        tables.recall(findings),
    ]
    output.write_tables(sheets, folder / "tables")
    scores = list(dict.fromkeys(x for run in runs for x in run.results.columns))
    files.write_text(
        folder / "results.csv", spreadsheets.to_csv(findings.results[["data", *scores]])
    )

    lettering = fonts.choose({"variant": variants, "column": columns.unique()})

    def drawings() -> Iterator[Drawing]:
        if ranking and ranking.critical:
            yield result_figures.critical_difference(ranking, lettering)
        if len(results := result_figures.named(findings.results, lettering)):
            yield result_figures.by_variant(results, _columns(results, rows).map(lettering.shown))

    output.write_page(
        "base.html",
        findings,
        lettering,
        folder,
        title=title,
        runs=[run.directory.resolve().name for run in runs],
        unfinished=sum(not run.model(x).is_finished for run in runs for x in run.manifest.entries),
        sheets=sheets,
        figures=output.write_figures(drawings(), lettering, folder / "figures"),
    )


def _columns(rows: pd.DataFrame, everything: pd.DataFrame) -> pd.Series:
    """Such as "phm09, SNR 0 dB". The split is named only if there are several."""
    data, split, test = (rows[key] for key in KEY[:3])
    if everything["split"].nunique() > 1:
        data = data + ", " + split
    return data + ", " + test.map(labels.readable)


def _refuse_other_files(folder: Path) -> None:
    fix = "Choose a new folder with --out."
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} is a run directory, whose own report would be lost. {fix}")
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a directory. {fix}")
    ours = [x for x in ("report.html", "results.csv", "figures", "tables") if (folder / x).exists()]
    if ours and not (folder / _MARK).exists():
        raise InputError(f"{folder / ours[0]} is no part of a joined report. {fix}")
