"""Where public recordings are kept, and fetching the missing ones."""

import csv
import os
from pathlib import Path
from urllib.parse import quote

import pooch

from gearjax.errors import InputError, blaming
from gearjax.io import readers

RETRIES = 2  # pooch waits a second before the first, and a second longer each time


def folder(root: str | None, name: str) -> Path:
    """`data.root` if given, else `$GEARJAX_DATA/name`, else `name` in the user's cache."""
    if root:
        return Path(root)
    return Path(os.environ.get("GEARJAX_DATA") or pooch.os_cache("gearjax")).expanduser() / name


def catalogue(name: str) -> list[dict[str, str]]:
    """The rows of the CSV file beside this module that lists a public dataset's files."""
    return list(csv.DictReader(Path(__file__).with_name(f"{name}.csv").read_text().splitlines()))


def fetch(directory: Path, name: str, base_url: str, sha256: str | None) -> Path:
    """The file, downloaded if it is missing, and checked if its checksum is known."""
    path, url = directory / name, base_url + quote(name)
    fix = f"Move it away, and it will be downloaded again from {url}"
    if not path.exists():
        fix = f"Download {url} on another machine, and save it as {path}"
        with blaming(f"{name} is missing and cannot be downloaded", fix):
            # Files are fetched in threads, and pooch fails if two of them make one folder.
            path.parent.mkdir(parents=True, exist_ok=True)
            source = pooch.create(
                directory,
                base_url,
                urls={name: url},
                registry={name: sha256},
                retry_if_failed=RETRIES,
            )
            source.fetch(name, downloader=_download)
        return path
    readers.refuse_stand_in(path)
    if sha256 and pooch.file_hash(str(path)) != sha256:
        raise InputError(f"{path} is not the publisher's file: its checksum differs. {fix}")
    if _is_web_page(path):
        raise InputError(f"{path} is a web page, not the publisher's file. {fix}")
    return path


def _download(url: str, output_file: str, source: pooch.Pooch, check_only: bool = False) -> None:
    """Downloads to pooch's temporary file. After a ValueError, pooch deletes it and retries."""
    pooch.HTTPDownloader()(url, output_file, source)
    if _is_web_page(Path(output_file)):
        raise ValueError("the server sent a web page in its place")


def _is_web_page(path: Path) -> bool:
    """Whether it is HTML. A proxy may send a login or error page, with the status 200, instead."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(1024).lstrip().startswith("<")
