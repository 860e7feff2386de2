"""A run directory holds no absolute path, so that it can be shared, and moved with its data."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

_FOLDER_KEYS = (".data.root", ".model.init_from")


def stored(manifest: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """run.json's content as it is written: folders are relative to the run directory."""
    relative = _with_roots(manifest, lambda root: _relative(root, directory.resolve()))
    return relative | {"command": manifest["command"] and _command(manifest["command"])}


def restored(manifest: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """The inverse of `stored`. An absolute path stays as it is."""
    return _with_roots(manifest, lambda root: os.path.normpath(directory.resolve() / root))


def short_names(names: Sequence[str]) -> list[str]:
    """Names of recordings. Absolute paths begin at the last folder that they all share."""
    unrooted = {name: Path(*Path(name).parts[1:]) for name in names if os.path.isabs(name)}
    if not unrooted:
        return list(names)
    above = Path(os.path.commonpath([x.parent for x in unrooted.values()])).parent
    return [unrooted[x].relative_to(above).as_posix() if x in unrooted else x for x in names]


def _with_roots(node: Any, change: Callable[[str], str], key: str = "") -> Any:
    """Finds the folders in the config, in its variants, and in each entry's settings."""
    if isinstance(node, Mapping):
        return {name: _with_roots(x, change, f"{key}.{name}") for name, x in node.items()}
    if isinstance(node, list):
        return [_with_roots(x, change, key) for x in node]
    is_root = key.startswith((".config.", ".entries.")) and key.endswith(_FOLDER_KEYS)
    return change(node) if is_root and node and isinstance(node, str) else node


def _command(command: str) -> str:
    """The same command for the folder that it was typed in."""
    words = []
    for word in shlex.split(command):
        flag = re.match(r"(--[^=]*=)?", word)
        assert flag
        value = word[flag.end() :]
        words.append(flag[0] + _relative(value, Path.cwd()) if os.path.isabs(value) else word)
    return shlex.join(words)


def _relative(path: str, start: Path) -> str:
    try:
        return Path(os.path.relpath(os.path.expanduser(path), start)).as_posix()
    except ValueError:  # on another drive, to which no relative path leads
        return path
