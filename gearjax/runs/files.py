"""Writing files so that a crash leaves the old content or the new, and reading them back."""

import errno
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from pydantic import BaseModel

from gearjax.errors import InputError, blaming

PARTIAL = ".partial"
_OUTLINE, _ARRAY = "outline.json", "$array"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write a file to, which then takes `path`'s place in one step."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as opened:
            os.fsync(opened.fileno())
        partial.replace(path)
    except OSError as error:
        fix = "Free some disk space"
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Close any program that has it open, and check that you may write there"
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). Earlier results are whole. "
            f"{fix}, then run the same command again."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, "utf-8")


def read_json(path: Path, fix: str) -> Any:
    with blaming(f"{path} is damaged", fix):
        return json.loads(path.read_text("utf-8"))


def slug(text: str) -> str:
    """The text, shortened and with its odd characters replaced, for use in a file name."""
    return re.sub(r"[^A-Za-z0-9_.=-]+", "_", text)[:60].strip("._")


def save_tree(path: Path, tree: Any, compress: bool = False) -> None:
    """Saves nested dicts and lists as one NPZ file: arrays by their paths, the rest as JSON."""
    arrays: dict[str, Any] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump()
        if isinstance(value, Mapping):
            return {key: outline(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [outline(item, f"{name}/{index}") for index, item in enumerate(value)]
        if hasattr(value, "dtype"):
            arrays[name] = np.asarray(value)
            return {_ARRAY: name}
        return value

    arrays[_OUTLINE] = np.bytes_(json.dumps(outline(tree, "tree")))
    with atomically(path) as partial, partial.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


def load_tree(path: Path, fix: str) -> Any:
    """Reads what `save_tree` wrote. Nothing is unpickled, and the zip's CRC shows any damage."""
    with blaming(f"{path} is missing or damaged", fix), np.load(path) as stored:

        def filled(node: dict[str, Any]) -> Any:
            if _ARRAY not in node:
                return node
            array = stored[node[_ARRAY]]
            # NumPy has no bfloat16, and so stores it as two raw bytes.
            return array.view(jnp.bfloat16) if array.dtype == "V2" else array

        return json.loads(stored[_OUTLINE].item(), object_hook=filled)
