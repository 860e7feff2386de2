"""Finds the encoders, views and datasets that a config names as "module:name"."""

import hashlib
import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gearjax.errors import blaming


def resolve(path: str) -> Any:
    """Imports the module and returns the named object."""
    module, _, name = path.partition(":")
    fix = 'Write "module:name", with the module in the working directory or on PYTHONPATH.'
    with blaming(f"{path} cannot be imported", fix):
        return getattr(importlib.import_module(module), name)


def in_model(settings: Mapping[str, Any]) -> list[str]:
    """The views, encoders and temporal layer of a variant that are not gearjax's own."""
    specs = [*settings["model.encoder"], settings["model.temporal"]]
    paths = [*settings["model.views"], *(spec["target"] for spec in specs if spec)]
    return [x for x in dict.fromkeys(paths) if ":" in x and not x.startswith("gearjax.")]


def source_checksum(path: str) -> str:
    """The SHA-256 of the file that defines a plug-in; empty if it has none, as in a notebook."""
    file = getattr(inspect.getmodule(resolve(path)), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else ""
