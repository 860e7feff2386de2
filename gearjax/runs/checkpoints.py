"""Weights as an Orbax checkpoint, which any Flax program can write and read."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from gearjax.errors import InputError, blaming


def save(path: Path, tree: Any, about: dict[str, Any]) -> None:
    """Writes a tree of arrays to a new directory. `about` is plain data, kept as JSON."""
    import orbax.checkpoint as ocp  # it is slow to import

    if path.exists():
        raise InputError(f"{path} exists already. Delete it, or choose another path.")
    fix = "Check that you may write there, and that the disk has room."
    with (
        blaming(f"{path} cannot be written", fix),
        _checkpointer(ocp.StandardCheckpointHandler) as checkpointer,
    ):
        checkpointer.save(path.resolve(), tree, custom_metadata=about)


def restore(path: Path) -> tuple[Any, dict[str, Any]]:
    """The tree as NumPy's arrays, whichever devices it was saved from, and its `about`."""
    import orbax.checkpoint as ocp

    with _checkpointer(ocp.PyTreeCheckpointHandler) as checkpointer:
        metadata = checkpointer.metadata(path.resolve())
        on_host = jax.tree.map(
            lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata.item_metadata.tree
        )
        tree = checkpointer.restore(path.resolve(), restore_args=on_host)
    return tree, metadata.custom_metadata or {}


def _checkpointer(handler: Any) -> Any:
    """One that does not wait for the other hosts of a cluster."""
    import orbax.checkpoint as ocp

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(handler(multiprocessing_options=alone), multiprocessing_options=alone)
