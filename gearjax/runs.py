"""What a run directory holds. docs/runs.md describes the format."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from gearjax import identity, storage
from gearjax.errors import InputError, blaming

FORMAT = 1
MANIFEST = "run.json"
HISTORY = ("train_loss", "train_accuracy", "validation_loss", "validation_accuracy")
_LOCK = ".lock"
_HARMLESS = {_LOCK, MANIFEST + storage.PARTIAL, ".DS_Store"}


@dataclass(frozen=True)
class StoredModel:
    """All seeds of one variant on one fold."""

    folder: Path

    @cached_property
    def card(self) -> dict[str, Any]:
        """Its settings, classes, sensors and scores."""
        fix = f"Restore it, or delete {self.folder} and repeat the run's command to train it again."
        storage.verify(self.folder, fix)
        return storage.read_json(self.folder / "model.json", fix)

    @cached_property
    def records(self) -> dict[str, np.ndarray]:
        """Its history, and its predictions with the test windows' origins."""
        assert self.card
        with np.load(self.folder / "records.npz", allow_pickle=False) as records:
            return dict(records)

    def arrays(self) -> dict[str, Any]:
        assert self.card
        return storage.load_tree(self.folder / "arrays")

    def save(self, card: dict[str, Any], records: dict[str, Any], arrays: dict[str, Any]) -> None:
        with storage.atomically(self.folder) as partial:
            partial.mkdir()
            (partial / "model.json").write_text(json.dumps(card, indent=1))
            np.savez_compressed(partial / "records.npz", **records)
            storage.save_tree(partial / "arrays", arrays)
            storage.seal(partial)


class Run(os.PathLike):
    """A run directory, finished or not."""

    def __init__(self, directory: str | os.PathLike) -> None:
        self.directory = Path(directory)
        path = self.directory / MANIFEST
        if not path.is_file():
            raise InputError(
                f"{directory} is not a run directory: it has no {MANIFEST}. Check the path."
            )
        fix = "Restore it from a copy, or start again in another directory."
        self.manifest = storage.read_json(path, fix)
        with blaming(f"{path} is not gearjax's", fix):
            if self.manifest["format"] > FORMAT:
                raise InputError(
                    f"{directory} has format {self.manifest['format']}, and this gearjax reads up "
                    f"to {FORMAT}. Upgrade gearjax."
                )
            self.variants: list[str] = self.manifest["variants"]
        self.reference: str = self.manifest["config"]["reference"] or self.variants[0]
        self.exhibits = self.directory / "exhibits.npz"

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    def model(self, variant: str, fold: str) -> StoredModel:
        return StoredModel(self.directory / "models" / self._name(variant, fold))

    def models(self) -> list[StoredModel]:
        """The finished ones, by variant and then by fold."""
        models = [self.model(*pair) for pair in self.manifest["models"]]
        return [model for model in models if model.folder.exists()]

    def featured(self) -> StoredModel:
        """The model that the report shows in detail: the reference's first, once it is finished."""
        return min(self.models(), key=lambda model: model.card["variant"] != self.reference)

    @property
    def results(self) -> pd.DataFrame:
        """A row for each variant, test and seed. A test with several folds is their mean."""
        rows = pd.DataFrame([row for model in self.models() for row in model.card["results"]])
        if rows.empty:
            raise InputError(
                f"{self.directory} has no finished model yet. Repeat the run's command to go on."
            )
        numbers = ["accuracy", "loss", "macro_f1", "softmax_accuracy", "train_seconds"]
        rows[numbers] = rows[numbers].astype(float)
        keys = ["variant", "test", "seed"]
        grouped = rows.groupby(keys, sort=False)
        results = grouped.first()
        results[numbers] = grouped[numbers].mean()
        results["status"] = grouped["status"].min()  # "failed" sorts before "ok"
        results.loc[results["status"] != "ok", numbers[:4]] = np.nan
        return results.reset_index()

    def checkpoint(self, variant: str, fold: str) -> Path:
        return self.directory / "checkpoints" / f"{self._name(variant, fold)}.npz"

    def _name(self, variant: str, fold: str) -> str:
        return f"{self.manifest['models'].index([variant, fold]):02d}-{slug(variant)}-{slug(fold)}"


def slug(text: str) -> str:
    """Safe as part of a file name."""
    return re.sub(r"[^A-Za-z0-9_.=-]+", "_", text)[:60].strip("._")


def default_directory(manifest: Mapping[str, Any]) -> Path:
    """The directory under runs/ that holds this very run, or else a new one.

    It is found by its content, since a new config key changes the digest in the name, and a
    fingerprint, which is equal only up to rounding, cannot be part of a digest.
    """
    config = manifest["config"]
    prefix = f"{slug(config['name'])}-{slug(config['data.dataset'])}-"
    taken = set()
    for directory in sorted(Path("runs").glob(prefix + "[0-9a-f]" * 10 + "*")):
        with suppress(InputError):
            stored = Run(directory).manifest
            if stored["variants"] == manifest["variants"] and not (
                identity.config_changes(stored["config"], config)
                or identity.content_changes(stored, manifest)
            ):
                return directory
            taken.add(directory)
    name = prefix + identity.digest(manifest)
    directory, number = Path("runs", name), 1
    while directory in taken:
        number += 1
        directory = Path("runs", f"{name}-{number}")
    return directory


def refuse_foreign(
    directory: Path, config: Mapping[str, Any], manifest: Mapping[str, Any] | None = None
) -> None:
    """Passes only if the directory is new, empty, or this very run's.

    Without the `manifest`, which needs the data, only the config is compared.
    """
    fix = "Choose another --workdir, or leave it out to get a new one."
    if (directory / MANIFEST).exists():
        stored = Run(directory).manifest
        if changes := identity.config_changes(stored["config"], config):
            raise InputError(
                f"{directory} holds a run of another config: {'; '.join(changes[:5])}. {fix}"
            )
        if manifest is not None and (changes := identity.content_changes(stored, manifest)):
            raise InputError(
                f"{directory} holds a run on other data or code: {'; '.join(changes[:5])}. {fix}"
            )
    elif directory.is_file():
        raise InputError(f"{directory} is a file, not a directory. {fix}")
    elif directory.exists() and (
        others := sorted({x.name for x in directory.iterdir()} - _HARMLESS)
    ):
        raise InputError(
            f"{directory} holds files that are not a run's, such as {others[0]}. {fix}"
        )


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other processes out. The system frees the lock however this process ends."""
    lock = FileLock(directory / _LOCK, blocking=False)
    with blaming(f"{directory} cannot be written", "Choose another --workdir."):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is running in {directory}. Wait for it, or stop it."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim(directory: Path, manifest: dict[str, Any]) -> Iterator[Run]:
    """Starts a run in the directory, or goes on with the same run."""
    refuse_foreign(directory, manifest["config"], manifest)
    with locked(directory):
        refuse_foreign(directory, manifest["config"], manifest)
        if not (directory / MANIFEST).exists():
            storage.write_text(
                directory / MANIFEST, json.dumps({"format": FORMAT} | manifest, indent=1)
            )
        yield Run(directory)
