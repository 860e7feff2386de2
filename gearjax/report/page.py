"""Writes a run's report.html, its figures and its tables."""

import base64
import logging
import shlex
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
import pandas as pd

from gearjax.errors import blaming
from gearjax.report import (
    fonts,
    origins,
    result_figures,
    signal_figures,
    spreadsheets,
    statistics,
    style,
    tables,
)
from gearjax.runs import files
from gearjax.runs.run import Run


def write(run: Run) -> None:
    """Draws what is finished. Needs only the run directory."""
    config, model = run.manifest.config, run.featured()
    results = origins.describe(run)
    summary = statistics.summarise(results, run.reference)
    table = tables.readable(summary)
    title = f"{config.name} on {' and '.join(summary['data'].unique())}"
    caption = (
        f"{title} data, {' and '.join(summary['split'].unique())} "
        "split. Accuracy is the mean and standard deviation over seeds."
    )
    if "Difference" in table:
        caption += f" Differences are from {run.reference}, in points, paired by seed."
    compared = summary["test"].isin(summary.loc[summary["variant"] == run.reference, "test"])
    if apart := ", ".join(summary.loc[compared & ~summary["paired"], "variant"].unique()):
        caption += f" Not compared with {run.reference}, as the data or the split differs: {apart}."
    files.write_text(run.directory / "tables/summary.md", tables.markdown(table, caption))
    files.write_text(run.directory / "tables/summary.tex", tables.latex(table, caption))
    files.write_text(run.directory / "tables/summary.csv", spreadsheets.to_csv(summary))

    lettering = fonts.choose(
        {
            "class": model.card.classes,
            "sensor": model.card.sensors,
            "variant": run.variants,
            "test": [*results["test"].unique(), model.entry.fold],
        }
    )
    with matplotlib.rc_context(style.RC | {"font.family": lettering.families}):
        drawings = _draw(run, results, summary, lettering)
        figures = [(x.caption, _save(x, run.directory / "figures")) for x in drawings]
    font_notice = ""
    if key := "; ".join(f"{shown} is {name}" for name, shown in lettering.stand_ins.items()):
        font_notice = (
            f"No installed font can draw some names, so the figures number them: {key}. Install "
            "a font for their script, such as Noto Sans, and run python -m gearjax.report RUN_DIR."
        )
        logging.getLogger(__name__).warning(font_notice)

    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True
    )
    page = template.render(
        title=title,
        simulated=_subject(results, results["dataset"] == "simulated"),
        random=_subject(results, results["split"] == "random"),
        font_notice=font_notice,
        # The data are described by one variant, which matters only if others have their own.
        mixed=bool(apart) or summary["data"].nunique() > 1,
        first=run.variants[0],
        config=config,
        card=model.card,
        entry=model.entry,
        command=run.manifest.command,
        folder=shlex.quote(run.directory.resolve().name),
        environment=model.history.environment,
        unfinished=sum(not run.model(entry).is_finished for entry in run.manifest.entries),
        caption=caption,
        summary=table,
        name_columns=tables.name_columns(table),
        data=pd.DataFrame(run.manifest.data),
        figures=figures,
    )
    files.write_text(run.directory / "report.html", page)


def _subject(results: pd.DataFrame, chosen: pd.Series) -> str:
    """How a notice names the chosen rows; empty if there are none."""
    if chosen.all():
        return "These results"
    variants = ", ".join(results.loc[chosen, "variant"].unique())
    return f"The results of {variants}" if variants else ""


def _draw(
    run: Run, results: pd.DataFrame, summary: pd.DataFrame, lettering: fonts.Lettering
) -> list[style.Drawing]:
    model, shown = run.featured(), lettering.shown
    subject = style.Subject(
        shown(model.entry.variant),
        shown(model.entry.fold),
        [shown(name) for name in model.card.classes],
        [shown(name) for name in model.card.sensors],
        model.card.sample_rate,
        model.entry.settings.denoise.rank != "off",
    )
    results, summary = (
        rows.assign(variant=rows["variant"].map(shown), test=rows["test"].map(shown))
        for rows in (results, summary)
    )
    drawings = list(result_figures.draw(subject, model, results, summary))
    if model.folder.exhibits.exists():
        fix = "Delete it, and repeat the run's command."
        with (
            blaming(f"{model.folder.exhibits} is damaged", fix),
            np.load(model.folder.exhibits) as stored,
        ):
            exhibits = dict(stored)
        drawings += signal_figures.draw(subject, exhibits)
    return drawings


def _save(drawing: style.Drawing, folder: Path) -> str:
    """Writes the PNG and the PDF, and returns the PNG in base 64."""
    for kind in ("png", "pdf"):
        with files.atomically(folder / f"{drawing.name}.{kind}") as partial:
            drawing.figure.savefig(partial, format=kind, dpi=130)
        drawing.figure.set_layout_engine(None)  # laying out takes longer than drawing
    return base64.b64encode((folder / f"{drawing.name}.png").read_bytes()).decode()
