"""Stated limits, and refusing quickly what would run out of memory."""

from contextlib import suppress
from pathlib import Path

import psutil

from gearjax.errors import InputError

MIN_WINDOW, MAX_WINDOW = 64, 2**17
MAX_DENOISED_WINDOW = 2**14
MAX_AUTO_RANK_WINDOW = 2**13  # it needs every singular value
MAX_RANK = 1024
MAX_SEEDS = 1000
MAX_FILE_BYTES = 2**31
# Where versions 2 and 1 of Linux's control groups keep a limit, the usage, and the file cache.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def free_host_memory(root: Path = Path("/")) -> int:
    """Bytes that this process can still get, which a SLURM job or a container may have limited."""
    free = [psutil.virtual_memory().available]
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in _CGROUP_FILES:
            top = root / "sys/fs/cgroup" / controllers
            for part in (Path(group), *Path(group).parents):  # each one's limit holds
                with suppress(OSError, ValueError, KeyError):  # there is no limit at this level
                    free.append(_free_in(top / part.relative_to("/"), *_CGROUP_FILES[controllers]))
    return min(free)


def _free_in(group: Path, limit: str, usage: str, cache: str) -> int:
    """The usage counts cached files, which the kernel gives back when memory is needed."""
    statistics = dict(x.split() for x in (group / "memory.stat").read_text().splitlines())
    used = int((group / usage).read_text()) - int(statistics[cache])
    return int((group / limit).read_text()) - used


def require_memory(needed: float, free: float, what: str, fix: str) -> None:
    """Refuses work whose estimate, in bytes, is more than is free."""
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB "
            f"is free. {fix}"
        )


def require_host_memory(needed: float, what: str, fix: str) -> None:
    require_memory(needed, free_host_memory(), what, fix)


def require_file_size(path: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES >> 30} GiB a file. "
            "Split it into several recordings."
        )
