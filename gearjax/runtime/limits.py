"""Stated limits, and refusing quickly what would run out of memory."""

import psutil

from gearjax.errors import InputError

MIN_WINDOW, MAX_WINDOW = 64, 2**17
MAX_DENOISED_WINDOW = 2**14
MAX_AUTO_RANK_WINDOW = 2**13  # it needs every singular value
MAX_RANK = 1024
MAX_SEEDS = 1000
MAX_FILE_BYTES = 2**31


def require_memory(needed: float, free: float, what: str, fix: str) -> None:
    """Refuses work whose estimate, in bytes, is more than is free."""
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 2**30:.1f} GiB of memory, and {free / 2**30:.1f} GiB "
            f"is free. {fix}"
        )


def require_host_memory(needed: float, what: str, fix: str) -> None:
    require_memory(needed, psutil.virtual_memory().available, what, fix)


def require_file_size(path: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB; the limit is {MAX_FILE_BYTES >> 30} GiB a file. "
            "Split it into several recordings."
        )
