"""A run directory, as users read it. docs/runs.md describes the format."""

import os
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gearjax.config import paths
from gearjax.config.loading import MANIFEST
from gearjax.errors import InputError, blaming
from gearjax.evaluation.cost import Cost
from gearjax.evaluation.evaluate import VALIDATION
from gearjax.runs import files, migration
from gearjax.runs.blocks import TrialFolder
from gearjax.runs.records import FORMAT, Entry, Manifest
from gearjax.runs.stored import StoredModel


class Run(os.PathLike):
    """Finished or not. Reading it writes nothing there, whatever its format."""

    def __init__(self, directory: str | os.PathLike) -> None:
        self.directory = Path(directory)
        path = self.directory / MANIFEST
        if not path.is_file():
            raise InputError(
                f"{directory} is not a run directory: it has no {MANIFEST}. Check the path."
            )
        fix = "Restore it from a copy, or start again in another directory."
        stored = files.read_json(path, fix)
        with blaming(f"{path} is not gearjax's", fix):
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{directory} has format {stored['format']}, and this gearjax reads up "
                    f"to {FORMAT}. Upgrade gearjax."
                )
            stored = paths.restored(stored, self.directory)
            self.earlier = migration.reader(self.directory, stored)
            self.manifest = self.earlier.manifest if self.earlier else Manifest(**stored)
        self._finished: dict[tuple[str, ...], StoredModel] = {}
        self.variants = self.manifest.variants
        self.reference = self.manifest.config.reference or self.variants[0]

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    @property
    def entries(self) -> list[Entry]:
        """Each variant on each fold, without the candidates of `tune.grid`."""
        return [entry for entry in self.manifest.entries if not entry.candidate]

    def model(self, entry: Entry) -> StoredModel:
        if entry.key in self._finished:
            return self._finished[entry.key]
        trials = self.directory / "trials"
        if self.earlier:
            trials = Path(self._scratch.name)
            self.earlier.copy_trial(entry.folder, trials)
        model = StoredModel(entry, TrialFolder(trials / entry.folder))
        if model.is_finished:  # its files will not change, so each is read only once
            self._finished[entry.key] = model
        return model

    def models(self) -> list[StoredModel]:
        """Those that have scores, by variant and then by fold."""
        return [model for model in map(self.model, self.entries) if model.blocks]

    def featured(self) -> StoredModel:
        """The model that the report shows in detail: the reference's first, once it has scores."""
        return min(self.scored_models(), key=lambda model: model.entry.variant != self.reference)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each variant, test and seed. A test with several folds is their mean."""
        rows = pd.concat(model.result_rows() for model in self.scored_models())
        return mean_over_folds(rows, ["variant", "test"])

    @property
    def history(self) -> pd.DataFrame:
        """A row for each variant, fold, seed and epoch."""
        return pd.concat((x.history_rows() for x in self.scored_models()), ignore_index=True)

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each variant, test and window, with its origin and a column for each seed."""
        return pd.concat((x.prediction_rows() for x in self.scored_models()), ignore_index=True)

    @property
    def candidates(self) -> pd.DataFrame:
        """A row for each variant, fold and point of `tune.grid`, with its mean validation scores.

        A seed that diverged counts as wrong on every window.
        """
        rows, keys = [], ["variant", "fold", "candidate"]
        for model in map(self.model, self.manifest.entries):
            if model.entry.candidate and model.blocks:
                scores = {
                    name: np.nan_to_num(x, nan=np.inf if name.endswith("loss") else 0).mean()
                    for name, x in model.validation.items()
                }
                rows.append(dict(zip(keys, model.entry.key, strict=True)) | scores)
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*keys, *VALIDATION[:2]])
        best = ranked(table).drop_duplicates(["variant", "fold"])
        return table.assign(chosen=table.index.isin(best.index))

    def scored_models(self) -> list[StoredModel]:
        """As `models`, but refuses a run that has none."""
        if models := self.models():
            return models
        raise InputError(
            f"{self.directory} has no finished model yet. Repeat the run's command to go on."
        )

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory(prefix="gearjax-")


def criterion(rows: pd.DataFrame) -> str:
    """The column that chooses among rows. They have a macro F1 only with `choose_by=macro_f1`."""
    accuracy, _, f1 = VALIDATION
    validated = rows.reindex(columns=VALIDATION).dropna(subset=accuracy)
    return f1 if len(validated) and validated[f1].notna().all() else accuracy


def ranked(rows: pd.DataFrame) -> pd.DataFrame:
    """Sorts by validation alone: the highest score first, and among equals the lowest loss."""
    by = [criterion(rows), "validation_loss"]
    return rows.sort_values(by, ascending=[False, True], key=lambda x: x.round(10))


def metric_columns(rows: pd.DataFrame) -> list[str]:
    return list(
        rows.select_dtypes("floating").columns.difference(
            ["train_seconds", *Cost._fields], sort=False
        )
    )


def mean_over_folds(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Of result rows, for each seed. A seed that failed in any fold has no scores."""
    grouped, metrics = rows.groupby([*by, "seed"], sort=False), metric_columns(rows)
    results = grouped.first()
    averaged = [*metrics, "train_seconds"]
    results[averaged] = grouped[averaged].mean()
    results["status"] = grouped["status"].min()  # "failed" sorts before "ok"
    results.loc[results["status"] != "ok", metrics] = np.nan
    return results.reset_index()
