"""JAX's cache of compiled programs on disk, kept free of broken entries."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

_FAILURE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def cache() -> None:
    """Turns the cache on, unless the user has set it up or no folder can be made."""
    import jax
    import pooch

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):
            folder = pooch.os_cache("gearjax") / "compiled"
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    if chosen := jax.config.values["jax_compilation_cache_dir"]:
        _remove_broken_entries(Path(chosen))


def _remove_broken_entries(folder: Path) -> None:
    """JAX writes an entry in place and never replaces it, so a full disk or a kill breaks it for
    good. A warning is all that JAX tells of it, and that names the function, not the entry."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        failure = re.match(_FAILURE, str(message))
        if not failure:
            show(message, *arguments, **options)
            return
        action, function = failure.groups()
        with suppress(OSError):
            suspects = sorted(folder.glob(f"{function}-*-cache"), key=os.path.getmtime)
            for entry in suspects[-1:] if action == "writing" else suspects:
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _FAILURE)
    warnings.showwarning = remove_or_show
