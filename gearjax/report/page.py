"""Writes a run's report.html, its figures and its tables."""

import itertools
import shlex
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gearjax.errors import blaming
from gearjax.report import (
    fonts,
    labels,
    model_figures,
    output,
    result_figures,
    signal_figures,
    tables,
    trade_off_figures,
)
from gearjax.report.findings import Findings
from gearjax.report.output import Picture
from gearjax.report.style import Drawing, Subject
from gearjax.runs import files, identity
from gearjax.runs.records import Card
from gearjax.runs.run import Run
from gearjax.runs.stored import StoredModel


def write(
    run: Run,
    variants: Sequence[str] = (),
    findings: Findings | None = None,
    signals: Sequence[Picture] = (),
) -> None:
    """Draws what is finished. Needs only the run directory.

    `variants` get figures of their own, as do those that got them before. `signals` are the
    figures from `write_signals`, if those are drawn already.
    """
    findings, models = findings or Findings.of(run), run.scored_models()
    config, featured, summary = run.manifest.config, run.featured(), findings.summary
    title = f"{config.name} on {' and '.join(summary['data'].unique())}"
    sheets = [
        *tables.choices(findings),
        *tables.by_test(findings),
        tables.summary(findings, title),
        tables.costs(findings),
        *tables.tuning(run.candidates),
        *tables.metrics(findings),
        tables.recall(findings),
        tables.by_seed(findings),
        *tables.layers(models),
    ]
    output.write_tables(sheets, run.directory / "tables")

    folders = _folders(run)
    drawn = [
        [model for model in models if model.entry.variant == name]
        for name in findings.results["variant"].unique()
        if name == featured.entry.variant
        or name in variants
        or (run.directory / "figures" / folders[name]).is_dir()
    ]
    drawn.sort(key=lambda own: own[0].entry != featured.entry)
    tests = [*summary["test"], *(own[0].entry.fold for own in drawn)]
    lettering = fonts.choose(
        {
            "class": dict.fromkeys(x for own in drawn for x in own[0].card.classes),
            "sensor": dict.fromkeys(x for model in models for x in model.card.sensors),
            "variant": run.variants,
            "test": dict.fromkeys(map(labels.readable, tests)),
        }
    )

    def drawings() -> Iterator[Drawing | Picture]:
        of_results = result_figures.draw(findings, lettering)
        yield from itertools.islice(of_results, 1)  # the page opens with this one
        yield from trade_off_figures.draw(findings, lettering)
        yield from of_results
        yield from _of_variant(drawn[0], lettering, with_signals=not signals)
        yield from signals
        for own in drawn[1:]:
            folder = folders[own[0].entry.variant]
            yield from (x._replace(name=f"{folder}/{x.name}") for x in _of_variant(own, lettering))

    output.write_page(
        "page.html",
        findings,
        lettering,
        run.directory,
        title=title,
        sheets=sheets,
        figures=output.write_figures(drawings(), lettering, run.directory / "figures"),
        # The data are described by one variant, which matters only if others have their own.
        mixed=(findings.results.groupby("test")["test_set"].nunique() > 1).any(),
        first=run.variants[0],
        config=config,
        card=featured.card,
        entry=featured.entry,
        command=run.manifest.command,
        name=shlex.quote(run.directory.resolve().name),
        environment=featured.history.environment,
        unfinished=sum(not run.model(entry).is_finished for entry in run.manifest.entries),
        data=pd.DataFrame(run.manifest.data),
    )


def write_signals(
    run: Run, variant: str, card: Card, denoises: bool, exhibits: dict[str, np.ndarray]
) -> list[Picture]:
    """Draws the figures of the data, which need no trained model."""
    lettering = fonts.choose({"class": card.classes, "sensor": card.sensors})
    drawings = signal_figures.draw(_subject(variant, "", card, denoises, lettering), exhibits)
    return output.write_figures(drawings, lettering, run.directory / "figures")


def _subject(
    variant: str, fold: str, card: Card, denoises: bool, lettering: fonts.Lettering
) -> Subject:
    classes, sensors = ([*map(lettering.shown, x)] for x in (card.classes, card.sensors))
    names = lettering.shown(variant), lettering.shown(labels.readable(fold))
    return Subject(*names, classes, sensors, card.sample_rate, denoises)


def _folders(run: Run) -> dict[str, str]:
    """Under figures/, by variant. A name that is no safe file name gets its digest too."""
    slugs = {name: files.slug(name) for name in run.variants}
    taken = [slug.casefold() for slug in slugs.values()]
    for name, slug in slugs.items():
        if not slug or not name.isascii() or taken.count(slug.casefold()) > 1:
            slugs[name] = f"{slug}_{identity.digest(name)[:6]}"
    return slugs


def _of_variant(
    models: list[StoredModel], lettering: fonts.Lettering, with_signals: bool = True
) -> Iterator[Drawing]:
    """From its first protocol's folds; the exhibits are of the first fold."""
    model, entry = models[0], models[0].entry
    denoises = entry.settings.denoise.rank != "off"
    subject = _subject(entry.variant, entry.fold, model.card, denoises, lettering)
    protocol, classes = model.entry.fold.split()[0], set(model.card.classes)
    folds = [x for x in models if x.entry.fold.split()[0] == protocol]
    folds = [x for x in folds if set(x.card.classes) == classes]
    yield from model_figures.draw(subject, folds)
    if not model.folder.exhibits.exists():
        return
    fix = "Delete it, and repeat the run's command."
    with (
        blaming(f"{model.folder.exhibits} is damaged", fix),
        np.load(model.folder.exhibits) as file,
    ):
        exhibits = dict(file)
    if "maps" in exhibits:
        yield model_figures.maps(subject, exhibits)
    if with_signals:
        yield from signal_figures.draw(subject, exhibits)
