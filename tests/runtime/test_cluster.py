import os
import signal
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from jax.experimental import multihost_utils

from gearjax import InputError
from gearjax.runtime import cluster
from gearjax.training.seeds import Seeds

TWO_HOSTS = dict(SLURM_STEP_NUM_NODES="2", CUDA_VISIBLE_DEVICES="0,1,2,3")
ALL_GPUS, LEFT_TO_JAX = [], None


def join(monkeypatch, environment, owners=(0, 1)):
    """Joins a mock cluster, whose devices belong to `owners`. Returns its `initialize`."""
    initialize = Mock()
    with monkeypatch.context() as patch:
        patch.setattr(jax.distributed, "initialize", initialize)
        patch.setattr(jax, "devices", lambda: [Mock(process_index=x) for x in owners])
        patch.setattr(jax.config, "update", Mock())
        patch.setattr(signal, "signal", Mock())
        patch.setattr(os, "environ", environment)
        cluster.join(None)
    return initialize


@pytest.mark.parametrize(
    ("environment", "ids"),
    [
        (dict(TWO_HOSTS, SLURM_NTASKS="2"), ALL_GPUS),
        (dict(TWO_HOSTS, SLURM_NTASKS="8"), LEFT_TO_JAX),
        (dict(TWO_HOSTS, SLURM_NTASKS="4", SLURM_GPUS_PER_TASK="4"), ALL_GPUS),
        (dict(TWO_HOSTS, SLURM_NTASKS="8", CUDA_VISIBLE_DEVICES="0"), ALL_GPUS),
        (dict(TWO_HOSTS, SLURM_NTASKS="2", JAX_LOCAL_DEVICE_IDS="1"), LEFT_TO_JAX),
        ({}, LEFT_TO_JAX),
    ],
)
def test_a_slurm_task_takes_the_gpus_that_no_other_task_sees(monkeypatch, environment, ids):
    join(monkeypatch, environment).assert_called_once_with(local_device_ids=ids)


def test_unequal_numbers_of_devices_are_refused(monkeypatch):
    with pytest.raises(InputError, match=r"have \[1, 2\] devices"):
        join(monkeypatch, {}, owners=(0, 1, 1))


@pytest.mark.parametrize("count", [1, 7, 10, 15])
def test_hosts_with_different_groups_gather_every_seed_in_order(monkeypatch, count):
    sent = []

    def all_gather(part, tiled):
        sent.append(part)
        return np.stack(sent).ravel()  # refuses unequal shapes, as the real one does

    monkeypatch.setattr(multihost_utils, "process_allgather", all_gather)
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    for host, group in enumerate([2, 3, 100]):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        seeds = Seeds(count, group, all_hosts=True)
        gathered = seeds.gather(seeds.scatter(np.arange(count)))
    assert gathered.tolist() == list(range(count))
