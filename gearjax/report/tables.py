"""The tables of a report, from its findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gearjax.evaluation.evaluate import VALIDATION
from gearjax.models.layer_table import Layer
from gearjax.report import labels, wording
from gearjax.report.findings import KEY, Findings, Key
from gearjax.report.ranks import Ranking
from gearjax.report.typesetting import Table
from gearjax.runs.run import criterion
from gearjax.runs.stored import StoredModel

_BOLD = "Bold marks the highest test score."
_CHOSEN = "The model was chosen on the validation set."
_LONGEST_SETTING = 24  # characters; the CSV file has the longer ones too


class Sheet(NamedTuple):
    """What is saved under one name."""

    name: str
    title: str
    tables: list[Table]
    numbers: pd.DataFrame  # for the CSV file, unrounded


def table(
    caption: str, names: pd.DataFrame, texts: pd.DataFrame, bold: pd.DataFrame | None = None
) -> Table:
    """Names and texts side by side, without the columns that have nothing to say."""
    marks = np.zeros(texts.shape, bool) if bold is None else bold.to_numpy(bool)
    cells = np.hstack([names.to_numpy(object), texts.to_numpy(object)])
    marks = np.hstack([np.zeros(names.shape, bool), marks])
    header, kept = np.array([*names.columns, *texts.columns]), (cells != "").any(0)
    count = int(kept[: names.shape[1]].sum())
    return Table(caption, header[kept].tolist(), cells[:, kept], marks[:, kept], count)


def text(values: pd.Series, layout: str, before: str = "") -> pd.Series:
    texts = ["" if pd.isna(x) else before + format(x, layout) for x in values]
    return pd.Series(texts, values.index, object)


def choices(findings: Findings) -> Iterator[Sheet]:
    tables, contests = [], wording.contests(findings)
    for title, rows, verdict in contests:
        settings = findings.settings.loc[rows["variant"]].set_axis(rows.index)
        brief = [key for key in settings if settings[key].str.len().max() <= _LONGEST_SETTING]
        texts = {
            **settings[brief],
            "Validation (%)": text(100 * rows["validation_accuracy"], ".2f"),
            "Validation macro F1": text(rows["validation_macro_f1"], ".3f"),
            "Validation loss": text(rows["validation_loss"], ".3f"),
            "Test (%)": _spread(rows).where(rows["chosen"], ""),
        }
        bold = pd.DataFrame(dict.fromkeys(texts, rows["chosen"]))
        names = pd.DataFrame({"Variant": rows["variant"]})
        caption = _noted(f"Validation scores of the variants ({title}). {verdict}", rows)
        tables.append(table(caption, names, pd.DataFrame(texts), bold))
    if contests:
        columns = [*KEY, *VALIDATION, "chosen"]
        numbers = pd.concat(x.rows[columns] for x in contests).join(findings.settings, on="variant")
        yield Sheet("choice", "Choice by validation", tables, numbers)


def summary(findings: Findings, title: str) -> Sheet:
    rows, reference = findings.summary, findings.reference
    caption = (
        f"{title} data, {' and '.join(rows['split'].unique())} split. Accuracy is the mean and "
        "standard deviation over seeds. The intervals and p-values also count the test set's own "
        f"noise, and hold for {_scope(rows)}. Tested gives the numbers of windows without overlap "
        "and of recordings."
    )
    if rows["chosen"].any():
        caption += " The variant in bold was chosen on the validation set."
    if rows["difference"].notna().any():
        caption += f" Differences are from {reference}, in points."
    compared = rows["test"].isin(rows.loc[rows["variant"] == reference, "test"])
    unpaired = compared & ~rows["paired"] & (rows["variant"] != reference)
    if apart := ", ".join(rows.loc[unpaired, "variant"].unique()):
        caption += f" Not compared with {reference}, as the data or the split differs: {apart}."
    failed = [f" (+{count} failed)" if count else "" for count in rows["failed"]]
    texts = {
        "Seeds": text(rows["seeds"], "d") + failed,
        "Validation (%)": text(100 * rows["validation_accuracy"], ".2f"),
        "Accuracy (%)": _spread(rows),
        "95 % interval": bounds(rows),
        "Tested": text(rows["windows"], "d") + text(rows["recordings"], "d", " / "),
        "Difference": text(100 * rows["difference"], "+z.2f"),
        "p (Holm)": text(rows["p_holm"], ".2g"),
        "Loss": text(rows["loss"], ".3f"),
        "Balanced (%)": text(100 * rows["balanced_accuracy"], ".2f"),
        "Macro F1": text(rows["macro_f1"], ".3f"),
    }
    made = table(_noted(caption, rows), _names(rows), pd.DataFrame(texts))
    made.bold[:, made.header.index("Variant")] = rows["chosen"]
    return Sheet("summary", "All scores", [made], findings.published)


def costs(findings: Findings) -> Sheet:
    rows = findings.headline.drop_duplicates("variant")
    texts = {
        "Parameters": text(rows["parameters"], ",.0f"),
        "Size (kB)": text(rows["bytes"] / 1e3, ",.0f"),
        "MFLOP": text(rows["flops"] / 1e6, ",.2f"),
        "Latency (ms)": text(rows["latency_ms"], ".2f"),
        "Training (s/seed)": text(rows["train_seconds"], ".1f"),
    }
    caption = (
        "The cost of each model. Operations and latency are those of the views and the network for "
        "one window, without denoising and the SVC. The training time leaves compilation out."
    )
    numbers = rows[["variant", "parameters", "bytes", "flops", "latency_ms", "train_seconds"]]
    made = table(caption, pd.DataFrame({"Variant": rows["variant"]}), pd.DataFrame(texts))
    return Sheet("cost", "Cost", [made], numbers)


def tuning(candidates: pd.DataFrame) -> Iterator[Sheet]:
    """`candidates` are those of a run."""
    if not len(candidates):
        return
    score = candidates[criterion(candidates)]
    rows = candidates.assign(column=candidates["candidate"], text=text(100 * score, ".2f"))
    texts, bold = (pivot(rows, ["variant", "fold"], x) for x in ("text", "chosen"))
    names = texts.index.to_frame().assign(fold=lambda x: x["fold"].map(labels.readable))
    what = "macro F1" if score.name == "validation_macro_f1" else "accuracy"
    caption = f"Mean validation {what} of each setting, in %. Each variant took the one in bold."
    made = table(
        caption,
        names.rename(columns=str.capitalize),
        texts.astype(object).fillna(""),
        bold.eq(True),
    )
    yield Sheet("tuning", "Settings chosen by validation", [made], candidates)


def by_test(findings: Findings) -> Iterator[Sheet]:
    """One run's variants by test, by SNR, by pair of conditions and by failed sensor."""
    rows = findings.headline
    yield wide("accuracy", "Accuracy by test", rows, rows["test"].map(labels.readable))
    levels = rows["test"].map(labels.snr_db).astype(float)
    if levels.notna().any():
        levels = levels.mask(rows["test"] == "clean", np.inf).dropna().sort_values(kind="stable")
        columns = levels.map(lambda x: "clean" if x == np.inf else f"{labels.number(x)} dB")
        yield wide("snr", "Accuracy by SNR", rows.loc[levels.index], columns)
    parts = findings.summary.query("is_part")
    for mean, own in parts.groupby(parts["test"].map(labels.mean_of)):
        own = pd.concat([own, rows[rows["test"] == mean]])
        columns = own["test"].str.replace(r"^(transfer\w* |lost_|noisy_)", "", regex=True)
        by = "pair of conditions" if mean.startswith("transfer") else "sensor"
        title = f"Accuracy by {by} ({labels.readable(mean).removesuffix(' (mean)')})"
        yield wide(mean, title, own, columns.mask(own["test"] == mean, "mean"))


def wide(
    name: str, title: str, rows: pd.DataFrame, columns: pd.Series, by: Sequence[str] = KEY[:2]
) -> Sheet:
    """Rows of the summary, each in its column. Only variants that agree in `by` are compared."""
    rows = rows.assign(column=columns, text=_spread(rows))
    best = rows.groupby([*by, "column"])["mean"].transform("max")
    rivals = rows.groupby([*by, "column"])["mean"].transform("count")
    rows["best"] = (rows["mean"] > best - 1e-9) & (rivals > 1)
    index = [*by, "variant"]
    means, texts, bold = (pivot(rows, index, x) for x in ("mean", "text", "best"))
    caption = (
        f"{title} on {' and '.join(rows['data'].unique())} data, in %: mean and standard deviation "
        "over seeds. The tests have "
        f"{_span(rows['windows'])} windows without overlap, of {_span(rows['recordings'])} "
        f"recordings. {_example_interval(rows)}"
    )
    if rows["best"].any():
        caption += f" {_BOLD}" + f" {_CHOSEN}" * bool(rows["chosen"].any())
    names = _names(means.index.to_frame())
    made = table(_noted(caption, rows), names, texts.astype(object).fillna(""), bold.eq(True))
    return Sheet(name, title, [made], means.reset_index(allow_duplicates=True))


def with_ranks(sheet: Sheet, ranking: Ranking) -> Sheet:
    """Adds a last column to a `wide` sheet whose only names are the variants."""
    (old,), means = sheet.tables, sheet.numbers["variant"].map(ranking.means)
    made = old._replace(
        caption=f"{old.caption} Ranks are over {ranking.columns} columns.",
        header=[*old.header, "Mean rank"],
        cells=np.column_stack([old.cells, text(means, ".2f")]),
        bold=np.column_stack([old.bold, means == means.min()]),
    )
    return sheet._replace(tables=[made], numbers=sheet.numbers.assign(mean_rank=means))


def pivot(rows: pd.DataFrame, index: list[str], values: str) -> pd.DataFrame:
    """By `column`, with rows and columns in the order of their first appearance."""
    grid = rows.pivot(index=index, columns="column", values=values)
    order = rows.sort_index().set_index(index).index.unique()
    return grid.reindex(index=order, columns=rows["column"].unique())


def recall(findings: Findings) -> Sheet:
    """A table for each dataset, since each has its own classes."""
    tables, numbers = [], []
    for data, rows in findings.headline.groupby("data", sort=False):
        tested = [findings.tested[Key(*key)] for key in rows[KEY].to_numpy()]
        recalls = pd.DataFrame([x.recalls() for x in tested], rows.index)
        rivals = recalls.groupby([rows["split"], rows["test"]])
        bold = (recalls > rivals.transform("max") - 1e-9) & (rivals.transform("count") > 1)
        caption = f"Recall of each class of {data}, in %, over all seeds."
        caption += f" {_BOLD}" if bold.any(axis=None) else ""
        texts = recalls.apply(lambda column: text(100 * column, ".1f"))
        tables.append(table(_noted(caption, rows), _names(rows), texts, bold))
        long = recalls.set_axis(pd.MultiIndex.from_frame(rows[KEY])).rename_axis(columns="class")
        numbers.append(long.stack().dropna().reset_index(name="recall"))
    return Sheet("recall", "Recall by class", tables, pd.concat(numbers))


def metrics(findings: Findings) -> Iterator[Sheet]:
    grouped = findings.results.groupby(KEY, sort=False)[findings.extras]
    if findings.extras and len(means := grouped.mean().dropna(how="all")):
        spreads = grouped.std().loc[means.index]
        texts = {
            name.replace("_", " "): text(means[name], ".3f") + text(spreads[name], ".3f", " ± ")
            for name in findings.extras
        }
        caption = _noted(
            "Further metrics: mean and standard deviation over seeds.", findings.summary
        )
        made = table(caption, _names(means.index.to_frame()), pd.DataFrame(texts))
        yield Sheet("metrics", "Further metrics", [made], means.reset_index())


def by_seed(findings: Findings) -> Sheet:
    """One run's first test. A lone variant also has its loss, as in the papers."""
    test = findings.results["test"].iloc[0]
    rows = findings.results[findings.results["test"] == test]
    grid = 100 * pivot(rows.assign(column=rows["variant"]), ["seed"], "accuracy")
    layouts = dict.fromkeys(grid.columns, ".2f")
    if grid.shape[1] == 1:
        layouts = {"Accuracy (%)": ".2f", "Loss": ".4f"}
        grid = grid.set_axis(["Accuracy (%)"], axis=1).assign(Loss=rows["loss"].to_numpy())
    grid = pd.concat([grid.rename(index=str), grid.mean().to_frame("mean").T])
    texts = pd.DataFrame({name: text(grid[name], layout) for name, layout in layouts.items()})
    caption = f"Accuracy of each seed, in %. Test: {labels.readable(test)}."
    caption = _noted(caption, findings.summary[findings.summary["test"] == test])
    made = table(caption, pd.DataFrame({"Seed": grid.index}), texts)
    return Sheet("seeds", "Accuracy by seed", [made], rows[["variant", "seed", "accuracy", "loss"]])


def layers(models: Sequence[StoredModel]) -> Iterator[Sheet]:
    """Each network's layers, as on its first fold. Variants with one network share a table."""
    firsts: dict[str, StoredModel] = {}
    for model in models:
        firsts.setdefault(model.entry.variant, model)
    networks = defaultdict(list)
    for variant, model in firsts.items():
        if listed := model.card.layers:
            networks[listed].append(variant)

    made, numbers = [], []
    for listed, variants in networks.items():
        rows = pd.DataFrame(listed)
        rows["shape"] = [" \N{MULTIPLICATION SIGN} ".join(map(str, x)) for x in rows["shape"]]
        names = pd.DataFrame({"Layer": rows["name"], "Kind": rows["kind"]})
        texts = {"Output": rows["shape"], "Parameters": text(rows["parameters"], ",d")}
        caption = (
            f"The network of {', '.join(variants)}: {rows['parameters'].sum():,} parameters. "
            "Outputs are for one window, with the channels last."
        )
        made.append(table(caption, names, pd.DataFrame(texts)))
        numbers += [
            rows.assign(variant=variant)[["variant", *Layer._fields]] for variant in variants
        ]
    if made:
        yield Sheet("layers", "Layers", made, pd.concat(numbers))


def _names(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns that tell the rows apart."""
    names = {"Test": rows["test"].map(labels.readable)} if "test" in rows else {}
    names["Variant"] = rows["variant"]
    for key in ("data", "split"):
        if key in rows and rows[key].nunique() > 1:
            names[key.capitalize()] = rows[key]
    return pd.DataFrame(names)


def _spread(rows: pd.DataFrame) -> pd.Series:
    return text(100 * rows["mean"], ".2f") + text(100 * rows["std"], ".2f", " ± ")


def _span(counts: pd.Series) -> str:
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))


def _noted(caption: str, rows: pd.DataFrame) -> str:
    """A table may be copied into a paper alone, so each one carries the warning itself."""
    return f"{caption} {wording.same_recordings(rows)}".strip()


def bounds(rows: pd.DataFrame) -> pd.Series:
    """Each row's interval, or why it has none."""
    span = text(100 * rows["test_low"], ".1f") + text(100 * rows["test_high"], ".1f", " to ")
    span = span.mask(span == "0.0 to 100.0", "seeds too unlike")
    return span.mask(rows["test_low"].isna() & (rows["seeds"] > 0), "too little tested")


def _scope(rows: pd.DataFrame) -> str:
    """What the rows' intervals cover."""
    if rows["covers"].nunique() == 1:
        return rows["covers"].iloc[0]
    return "new recordings or, where a test shares them with training, more windows of those"


def _example_interval(rows: pd.DataFrame) -> str:
    """That of the best score in the first test that has one, to show how far scores may be off."""
    known = rows[bounds(rows).str.contains(" to ")]
    if not len(known):
        return "That is too little for a confidence interval."
    row = known[known["test"] == known["test"].iloc[0]].nlargest(1, "mean")
    name = f"{row['variant'].item()} ({labels.readable(row['test'].item())})"
    return f"The 95 % interval of {name} is {bounds(row).item()}, for {_scope(row)}."
