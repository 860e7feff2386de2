"""Joins this process to the other hosts of a run."""

import os
import signal
from collections import Counter
from collections.abc import Sequence

from gearjax.errors import InputError, blaming


def join(place: Sequence[str] | None) -> None:
    """`place` is HOST:PORT, COUNT and INDEX; without it, JAX asks the TPU pod or SLURM."""
    import jax

    # The service takes SIGTERM for a notice, and lets the process run on.
    jax.config.update("jax_enable_preemption_service", False)
    # Python's handlers do not run while a host waits for another, and its exit waits for all.
    # Every file is written atomically, so stopping on the spot loses nothing.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    # JAX takes an empty list as no restriction, and None as one GPU for each SLURM task.
    ids: list[int] | None = [] if _owns_every_visible_gpu() else None
    fix = "Outside a TPU pod or SLURM, give --cluster HOST:PORT COUNT INDEX."
    with blaming("The cluster cannot be joined", fix):
        if place:
            jax.distributed.initialize(place[0], int(place[1]), int(place[2]), local_device_ids=ids)
        else:
            jax.distributed.initialize(local_device_ids=ids)
    counts = list(Counter(device.process_index for device in jax.devices()).values())
    if len(set(counts)) > 1:
        raise InputError(
            f"The cluster's processes have {counts} devices, and JAX needs equal numbers. "
            "Give each the same number with JAX_LOCAL_DEVICE_IDS."
        )


def leads() -> bool:
    """Of several hosts, the first alone prints and writes."""
    import jax

    return jax.process_index() == 0


def wait_for_all_hosts() -> None:
    import jax
    from jax.experimental import multihost_utils

    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("gearjax")


def _owns_every_visible_gpu() -> bool:
    """Whether this is a SLURM task that is alone on its host, or was given GPUs of its own."""
    environment = os.environ
    if "JAX_LOCAL_DEVICE_IDS" in environment or "SLURM_STEP_NUM_NODES" not in environment:
        return False
    alone = environment.get("SLURM_NTASKS") == environment["SLURM_STEP_NUM_NODES"]
    visible = environment.get("CUDA_VISIBLE_DEVICES", "")
    only_one = bool(visible) and "," not in visible
    return alone or only_one or "SLURM_GPUS_PER_TASK" in environment
