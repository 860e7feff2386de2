"""Chooses a study's run directory, checks that the study may add to it, and locks it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gearjax.config import paths
from gearjax.config.loading import MANIFEST
from gearjax.config.sections import Settings
from gearjax.errors import InputError, blaming
from gearjax.runs import files, growth, identity
from gearjax.runs.records import Manifest
from gearjax.runs.run import Run

_LOCK = ".lock"
_HARMLESS = {_LOCK, MANIFEST + files.PARTIAL, ".DS_Store"}
_FIX = "Choose another --workdir, or leave it out to get a new one."


def default(wanted: Manifest, check: Callable[[Run], None]) -> Path:
    """The directory under runs/ that already holds the most of this run, or else a new one.

    `check` raises a `Conflict` if a stored run was written by code that has since been edited.
    """
    config = wanted.config
    prefix = f"{files.slug(config.name)}-{files.slug(config.data.dataset)}-"
    parts, taken = [], set()
    for directory in sorted(Path("runs").glob(f"{prefix}*")):
        if re.fullmatch(r"[0-9a-f]{10}(-\d+)?", directory.name.removeprefix(prefix)):
            with suppress(InputError):
                stored = Run(directory).manifest
                taken.add(directory)
                grown = growth.manifest(stored, wanted)
                if grown.config == config:
                    size = sum(x.settings.seeds * len(x.tests) for x in stored.entries)
                    parts.append((size, directory))
    for _, directory in sorted(parts, reverse=True):
        with suppress(growth.Conflict):
            check(Run(directory))
            return directory
    name = prefix + identity.digest([entry.trial for entry in wanted.entries])[:10]
    directory, number = Path("runs", name), 1
    while directory in taken:
        number += 1
        directory = Path("runs", f"{name}-{number}")
    return directory


def grown_study(directory: Path, wanted: Settings) -> Settings:
    """The wanted study, plus all that earlier commands asked of the directory. No data is read."""
    stored = _stored(directory)
    with _naming(directory):
        return growth.study(stored.manifest.config, wanted) if stored else wanted


def refuse_conflicts(directory: Path, wanted: Manifest, check: Callable[[Run], None]) -> None:
    """Refuses a directory whose stored numbers this run would change. It writes nothing."""
    if stored := _grown(directory, wanted)[0]:
        with _naming(directory):
            check(stored)


@contextmanager
def claim(directory: Path, wanted: Manifest) -> Iterator[None]:
    """Starts a run in the directory, or adds to the one that is there."""
    with locked(directory):
        record(directory, wanted)
        yield


def record(directory: Path, wanted: Manifest) -> None:
    """Adds to the manifest of a directory that this process has claimed."""
    stored, grown = _grown(directory, wanted)
    if stored and stored.earlier:
        stored.earlier.upgrade()
    if not stored or stored.earlier or grown != stored.manifest:
        content = paths.stored(grown.model_dump(mode="json"), directory)
        files.write_text(directory / MANIFEST, json.dumps(content, indent=1, ensure_ascii=False))


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other processes out. Most file systems free the lock however this process ends."""
    lock = FileLock(directory / _LOCK, blocking=False)
    with blaming(f"{directory} cannot be written", "Choose another --workdir."):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is running in {directory}. Wait for it, or stop it. If none is, "
                f"a killed process has left its lock behind: delete {directory / _LOCK}."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _grown(directory: Path, wanted: Manifest) -> tuple[Run | None, Manifest]:
    """The stored run, if there is one, and its manifest with what is `wanted` added."""
    stored = _stored(directory)
    with _naming(directory):
        return stored, growth.manifest(stored.manifest, wanted) if stored else wanted


def _stored(directory: Path) -> Run | None:
    """The run in the directory; None if it is new or empty. Any other directory is refused."""
    if (directory / MANIFEST).exists():
        return Run(directory)
    if directory.is_file():
        raise InputError(f"{directory} is a file, not a directory. {_FIX}")
    if others := sorted({x.name for x in directory.glob("*")} - _HARMLESS):
        raise InputError(
            f"{directory} holds files that are not a run's, such as {others[0]}. {_FIX}"
        )
    return None


@contextmanager
def _naming(directory: Path) -> Iterator[None]:
    """Turns a `Conflict` into an `InputError` that names the directory and says what to do."""
    try:
        yield
    except growth.Conflict as conflict:
        own = f"To go on with its own settings, give --config {directory} --workdir {directory}."
        if "other code" in str(conflict):
            own = "To go on with it, restore the code."
        raise InputError(f"{directory} holds {conflict}. {_FIX} {own}") from None
