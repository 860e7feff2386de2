"""Writes the curves of a training for TensorBoard, while it runs."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gearjax.errors import InputError
from gearjax.runs import files, identity

Watcher = Callable[[pd.DataFrame], object]  # takes one epoch's rows of a run's history


def require_tensorboard() -> None:
    if not importlib.util.find_spec("tensorboard"):
        raise InputError(
            "train.tensorboard needs TensorBoard, which is not installed. Install gearjax's extra "
            '"tensorboard", or run: pip install tensorboard'
        )


@contextmanager
def tensorboard(directory: Path) -> Iterator[Watcher]:
    """Yields a watcher that writes each seed's curves to DIRECTORY/VARIANT/FOLD/seed_N."""
    writers: dict[Path, Any] = {}

    def write(rows: pd.DataFrame) -> None:
        from tensorboard.summary import Writer

        for row in rows.to_dict("records"):
            variant, fold, seed, epoch = map(row.pop, ("variant", "fold", "seed", "epoch"))
            folder = directory / _folder_name(variant) / _folder_name(fold) / f"seed_{seed}"
            if folder not in writers:
                writers[folder] = stack.enter_context(closing(Writer(str(folder))))
            for name, value in row.items():
                if not np.isnan(value):  # such as the validation of a fold that has none
                    writers[folder].add_scalar(name, value, epoch)
            writers[folder].flush()

    with ExitStack() as stack:
        yield write


def _folder_name(name: str) -> str:
    """A name that loses more than its spaces gets a digest, so that no two share a folder."""
    slug = files.slug(name)
    return slug if slug == name.replace(" ", "_") else f"{slug}-{identity.digest(name)[:6]}"
