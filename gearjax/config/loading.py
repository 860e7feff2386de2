"""Configs as users write them: the defaults, the bundled studies, files and run directories."""

import copy
import json
import re
import runpy
import sys
from collections.abc import Mapping
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gearjax.config import dotted, paths
from gearjax.config.sections import METHOD_KEYS, Settings
from gearjax.errors import InputError, blaming, suggest

MANIFEST = "run.json"


def default_config(
    name: str, dataset: str = "simulated", paper_windows: int | None = None
) -> ConfigDict:
    """A locked config with every key at its default.

    `paper_windows` is a count of windows a class. It holds for the datasets that stand in for the
    papers' own; the others give all their disjoint windows.
    """
    count = paper_windows if dataset in ("simulated", "cwru48", "cwru12") else None
    return _nested({"name": name, "data.dataset": dataset, "data.windows_per_class": count})


def load_config(spec: str | Path, dataset: str | None = None) -> ConfigDict:
    """The config of "FILE.py[:DATASET]", of a bundled "STUDY[:DATASET]", or of a run directory."""
    directory = Path(spec).parent if Path(spec).name == MANIFEST else Path(spec)
    # Studies build on each other by name, which a run directory of that name must not capture.
    if spec not in _studies() and (directory / MANIFEST).is_file():
        with blaming(f"{directory / MANIFEST} is damaged", "Restore it from a copy."):
            stored = json.loads((directory / MANIFEST).read_text("utf-8"))
            config = paths.restored(stored, directory)["config"]
        return _nested(dotted.flatten(dotted.checked(config)))
    # A file's path may hold a colon, and so may what follows a bundled study's name.
    name, _, after = str(spec).partition(":")
    if name not in _studies() and (match := re.fullmatch(r"(.*?\.py)(?::(.*))?", str(spec))):
        name, after = match.groups()
    path, dataset = _config_file(name), dataset or after
    # As for a script, so that a config's plug-ins may lie beside it.
    if (beside := str(path.parent.resolve())) not in sys.path and path.parent != _bundled():
        sys.path.append(beside)
    with blaming(f"{path} failed", "It must define get_config(dataset), which returns a config."):
        return _run(path)["get_config"](*[dataset] if dataset else [])


def is_config(spec: str) -> bool:
    """Whether a text is something that `load_config` takes, and not the name of a dataset."""
    is_file = re.search(r"\.py(:|$)", spec) or Path(spec, MANIFEST).is_file()
    return bool(is_file) or spec.partition(":")[0] in _studies()


def method_of(study: str, base: ConfigDict) -> dict[str, Any]:
    """The variant of `base` that has another study's method: all but its data and its tests."""
    ours, theirs = dotted.flatten(base), dotted.flatten(load_config(study))
    return {key: x for key, x in theirs.items() if key.startswith(METHOD_KEYS) and x != ours[key]}


def _run(path: Path) -> dict[str, Any]:
    """The file's names. It becomes its module, so that its classes can be found again."""
    spec = find_spec(path.stem) if path.stem.isidentifier() else None
    if not (spec and spec.origin and Path(spec.origin).resolve() == path.resolve()):
        return runpy.run_path(str(path))
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)


def _nested(values: Mapping[str, Any]) -> ConfigDict:
    # Dicts stay plain, since ConfigDict would sort the variants and refuse their dotted keys.
    config = ConfigDict(type_safe=False, convert_dict=False)
    for name in dotted.SECTIONS:
        config[name] = ConfigDict(type_safe=False, convert_dict=False)
    defaults = dotted.flatten(Settings().model_dump()) | {"model.encoder": None}
    for key, default in defaults.items():
        name, _, last = key.rpartition(".")
        (config[name] if name else config)[last] = copy.deepcopy(values.get(key, default))
    return config.lock()


def _bundled() -> Path:
    """The studies lie inside an installed package, and beside the package in a checkout."""
    package = Path(__file__).parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _studies() -> list[str]:
    return sorted(file.stem for file in _bundled().glob("[!_]*.py"))


def _config_file(name: str) -> Path:
    path, studies = Path(name), _studies()
    if path.suffix == ".py" and path.is_file():
        return path
    if path.stem in studies and str(path.parent) in (".", "configs"):
        return _bundled() / f"{path.stem}.py"
    raise InputError(
        f"{name} is not a config file, a run directory or a bundled study. "
        f"{suggest(path.stem, studies)}"
    )
