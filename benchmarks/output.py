"""A benchmark's table, with the hardware and the versions that it was measured on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pandas as pd

from gearjax.report import tables, typesetting
from gearjax.runs import files
from gearjax.runtime import devices

_PACKAGES = (
    "jax",
    "flax",
    "numpy",
    "scipy",
    "torch",
    "keras",
    "tensorflow",
    "tensorflow-cpu",
    "aeon",
)


def write(table: pd.DataFrame, path: Path) -> None:
    versions = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    caption = f"{devices.describe()}, {processor}; {', '.join(versions)}."
    made = tables.table(caption, table.iloc[:, :1], table.iloc[:, 1:])
    files.write_text(path, typesetting.markdown(made))
    print(f"Written to {path}", flush=True)
