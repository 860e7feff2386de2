"""Where public recordings are kept, and fetching the missing ones."""

import csv
import os
from pathlib import Path
from urllib.parse import quote

import pooch

from gearjax.errors import InputError, blaming


def folder(root: str | None, name: str) -> Path:
    """`data.root` if given, else `$GEARJAX_DATA/name`, else `name` in the user's cache."""
    if root:
        return Path(root)
    return Path(os.environ.get("GEARJAX_DATA") or pooch.os_cache("gearjax")).expanduser() / name


def catalogue(name: str) -> list[dict[str, str]]:
    """What is known of each of a dataset's files."""
    return list(csv.DictReader(Path(__file__).with_name(f"{name}.csv").read_text().splitlines()))


def fetch(directory: Path, name: str, base_url: str, sha256: str | None) -> Path:
    """The file, downloaded if it is missing, and checked if its checksum is known."""
    path, url = directory / name, base_url + quote(name)
    if not path.exists():
        fix = f"Download {url} on another machine, and save it as {path}"
        with blaming(f"{name} is missing and cannot be downloaded", fix):
            path.parent.mkdir(parents=True, exist_ok=True)
            pooch.retrieve(url, sha256 and f"sha256:{sha256}", path.name, path.parent)
    elif sha256 and pooch.file_hash(str(path)) != sha256:
        raise InputError(
            f"{path} is not the publisher's file: its checksum differs. "
            f"Move it away, and it will be downloaded again from {url}"
        )
    return path
